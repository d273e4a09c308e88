//! Which members of a victim gang stay, so that it keeps its minimum and need not go whole.

/// How many members that fit the search may take off again, to try others in their place.
const MOST_SECOND_THOUGHTS: usize = 32;

/// How many of its evicted members a gang needs back in order to survive.
#[derive(Clone)]
pub(super) struct Shortfall {
    pub members: usize,
    /// In the order of the minimum's roles.
    pub by_role: Vec<usize>,
}

/// The trial in which evicted members, named by their places, are put back.
pub(super) trait Room {
    /// Puts a member back if the incoming pods still fit beside it, and returns whether it did.
    fn put_back(&mut self, member: usize) -> bool;

    fn take_off(&mut self, member: usize);
}

impl Shortfall {
    /// Puts back members that make up for it, the earliest that will do, and returns them; or else puts back none.
    /// `roles` has each member's role.
    pub fn make_up(&self, roles: &[Option<usize>], room: &mut impl Room) -> Option<Vec<usize>> {
        let mut kept: Vec<usize> = Vec::new();
        let (mut next, mut second_thoughts) = (0, 0);
        loop {
            let left = self.after(kept.iter().map(|member| roles[*member]));
            if left.is_none() {
                return Some(kept);
            }
            if left.after(roles[next..].iter().copied()).is_none() {
                if left.is_lessened_by(roles[next]) && room.put_back(next) {
                    kept.push(next);
                }
                next += 1;
                continue;
            }
            // One member may take the room of two others, which would have been enough.
            let last = kept.pop()?;
            room.take_off(last);
            second_thoughts += 1;
            next = if second_thoughts > MOST_SECOND_THOUGHTS { roles.len() } else { last + 1 };
        }
    }

    /// What is left of it once members with these roles are back.
    fn after(&self, roles: impl Iterator<Item = Option<usize>>) -> Self {
        let mut left = self.clone();
        for role in roles {
            left.members = left.members.saturating_sub(1);
            if let Some(role) = role {
                left.by_role[role] = left.by_role[role].saturating_sub(1);
            }
        }
        left
    }

    fn is_none(&self) -> bool {
        self.members == 0 && self.by_role.iter().all(|missing| *missing == 0)
    }

    /// Whether a member with this role would help. The places that other roles must fill are not open to it.
    fn is_lessened_by(&self, role: Option<usize>) -> bool {
        self.members > self.by_role.iter().sum() || role.is_some_and(|role| self.by_role[role] > 0)
    }

    /// The earliest members that would make up for it, if all fitted.
    pub fn first_choice(&self, roles: &[Option<usize>]) -> Vec<usize> {
        let mut left = self.clone();
        let is_wanted = |member: &usize| {
            let helps = left.is_lessened_by(roles[*member]);
            if helps {
                left = left.after([roles[*member]].into_iter());
            }
            helps
        };
        (0..roles.len()).filter(is_wanted).collect()
    }
}
