//! A gang as a victim. It may lose members beyond its minimum one by one, and otherwise goes whole.

use stowage_framework::{Gang, Member, Minimum, Objects};
use stowage_model::{Name, Pod};

use super::survivors::Shortfall;

/// A gang, and how many of its placed members are to be evicted.
#[derive(Clone)]
pub(crate) struct VictimGang<'a> {
    pub gang: &'a Gang,
    minimum: Minimum,
    lost: usize,
    /// In the order of the minimum's roles.
    lost_by_role: Vec<usize>,
}

impl<'a> VictimGang<'a> {
    /// A gang that has lost nobody, unless it has no minimum.
    pub fn of(gang: &'a Gang, objects: Objects<'a>) -> Option<Self> {
        let minimum = objects.minimum_of(gang)?;
        Some(Self { gang, lost: 0, lost_by_role: vec![0; minimum.roles.len()], minimum })
    }

    /// Counts `pod` as lost to its gang, which it adds to `gangs` if need be. Returns the gang's place there and the pod's
    /// entry; or nothing if the pod is a victim like any other, because it counts towards no minimum.
    pub fn note(pod: &Pod, gangs: &mut Vec<Self>, objects: Objects<'a>) -> Option<(usize, &'a Member)> {
        let (gang, member) = objects.gang_of(pod).filter(|(_, member)| member.state.is_placed())?;
        let at = match gangs.iter().rposition(|known| std::ptr::eq(known.gang, gang)) {
            Some(at) => at,
            None => {
                gangs.push(Self::of(gang, objects)?);
                gangs.len() - 1
            }
        };
        gangs[at].count(member, true);
        Some((at, member))
    }

    /// Counts a member as lost, or as kept after all.
    pub fn count(&mut self, member: &Member, is_lost: bool) {
        let step = |lost: &mut usize| *lost = if is_lost { *lost + 1 } else { *lost - 1 };
        step(&mut self.lost);
        if let Some(role) = self.role_of(member) {
            step(&mut self.lost_by_role[role]);
        }
    }

    /// Whether what is left can go on working. A gang that is short of its minimum already can spare nobody.
    pub fn survives(&self) -> bool {
        self.lost == 0 || !(self.lacks_members() || (0..self.minimum.roles.len()).any(|role| self.lacks_role(role)))
    }

    /// How many of the lost members it needs back.
    pub(super) fn shortfall(&self) -> Shortfall {
        let roles = self.minimum.roles.iter().zip(&self.lost_by_role);
        let by_role = roles.map(|((role, least), lost)| {
            least.saturating_add(*lost).saturating_sub(self.gang.placed_as(role)).min(*lost)
        });
        let missing = self.minimum.members.saturating_add(self.lost).saturating_sub(self.gang.placed());
        let members = if self.gang.meets(&self.minimum) { missing } else { self.lost };
        Shortfall { members, by_role: by_role.collect() }
    }

    fn lacks_members(&self) -> bool {
        self.gang.placed() - self.lost < self.minimum.members
    }

    fn lacks_role(&self, role: usize) -> bool {
        let (name, least) = &self.minimum.roles[role];
        self.gang.placed_as(name) - self.lost_by_role[role] < *least
    }

    /// The place of a member's role among the minimum's.
    pub fn role_of(&self, member: &Member) -> Option<usize> {
        let own: &Name = member.role.as_ref()?;
        self.minimum.roles.iter().position(|(role, _)| role == own)
    }
}
