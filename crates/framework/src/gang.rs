//! Gangs, as plugins see them: who belongs to one, and how far each member has come.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use stowage_model::{Name, Pod, Resources, Uid};

use crate::Slot;

/// Names a gang. It displays as its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GangKey {
    /// The namespace of its members.
    pub namespace: Name,
    /// Tells apart gangs of one name that are defined in different ways. An API group is a good choice.
    pub kind: &'static str,
    /// What messages call it.
    pub name: Name,
    /// Tells it from an earlier gang of the same name, if that is needed.
    pub uid: Uid,
}

impl GangKey {
    /// One with no UID.
    pub fn new(namespace: &Name, kind: &'static str, name: &Name) -> Self {
        Self { namespace: namespace.clone(), kind, name: name.clone(), uid: Uid::default() }
    }
}

impl fmt::Display for GangKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// What a pod says of its gang.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Membership {
    /// The gang.
    pub gang: GangKey,
    /// Its part in the gang, such as `worker`, if a [`Minimum`] may ask for so many of that part.
    pub role: Option<Name>,
    /// How large it says the gang must be, if the gang has no object to say so. See [`Gang::declared_size`].
    pub declared_size: Option<usize>,
}

impl Membership {
    /// Membership of `gang`, with no role.
    pub fn of(gang: GangKey) -> Self {
        Self { gang, role: None, declared_size: None }
    }
}

/// How far a member has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemberState {
    /// It has a scheduling gate.
    Gated,
    /// It is ours to place.
    Pending,
    /// It has a node, but its gang waits for volumes or devices and may yet be rolled back.
    Reserving,
    /// It has a node, and is being bound.
    Assumed,
    /// It is bound, and not yet running.
    Bound,
    /// It is running.
    Running,
    /// It ended well.
    Succeeded,
    /// It ended badly.
    Failed,
    /// It is being deleted or evicted, and so is of no help to its peers.
    Terminating,
}

impl MemberState {
    const COUNT: usize = Self::Terminating as usize + 1;
    const PLACED: [Self; 4] = [Self::Reserving, Self::Assumed, Self::Bound, Self::Running];

    /// Whether the member has a node and counts towards its gang's minimum.
    pub fn is_placed(self) -> bool {
        Self::PLACED.contains(&self)
    }
}

/// One pod of a gang.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Member {
    /// The pod. Its status may be out of date, but `state` is not.
    pub pod: Arc<Pod>,
    /// How far it has come.
    pub state: MemberState,
    /// The node on which it takes room.
    pub node: Option<Slot>,
    /// See [`Membership::role`].
    pub role: Option<Name>,
    /// Its number in the order in which pods joined gangs.
    pub arrival: u64,
    pub(crate) declared_size: Option<usize>,
}

impl Member {
    pub(crate) fn new(pod: Arc<Pod>, membership: Membership, arrival: u64) -> Self {
        let Membership { role, declared_size, .. } = membership;
        Self { pod, state: MemberState::Pending, node: None, role, arrival, declared_size }
    }
}

/// A gang and its members, whoever schedules them. Pending pods of other schedulers are left out.
#[derive(Debug, Default)]
pub struct Gang {
    key: GangKey,
    members: Vec<Member>,
    by_state: [usize; MemberState::COUNT],
    placed_by_role: BTreeMap<Name, usize>,
    /// How many members declare each size.
    declared_sizes: BTreeMap<usize, usize>,
    placed_requests: Resources,
}

impl Gang {
    /// One with no member.
    pub fn new(key: GangKey) -> Self {
        Self { key, ..Self::default() }
    }

    /// Its name.
    pub fn key(&self) -> &GangKey {
        &self.key
    }

    /// Its members, in no fixed order.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The members that are [placed](MemberState::is_placed).
    pub fn placed_members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| member.state.is_placed())
    }

    /// How many members are in `state`.
    pub fn count(&self, state: MemberState) -> usize {
        self.by_state[state as usize]
    }

    /// How many members are placed.
    pub fn placed(&self) -> usize {
        MemberState::PLACED.iter().map(|state| self.count(*state)).sum()
    }

    /// How many members with this role are placed.
    pub fn placed_as(&self, role: &Name) -> usize {
        self.placed_by_role.get(role).copied().unwrap_or(0)
    }

    /// The sum of the placed members' requests.
    pub fn placed_requests(&self) -> &Resources {
        &self.placed_requests
    }

    /// The largest size that a pending or placed member declares.
    pub fn declared_size(&self) -> Option<usize> {
        self.declared_sizes.last_key_value().map(|(size, _)| *size)
    }

    /// Whether its placed members make up `minimum`.
    pub fn meets(&self, minimum: &Minimum) -> bool {
        self.placed() >= minimum.members && minimum.roles.iter().all(|(role, least)| self.placed_as(role) >= *least)
    }

    pub(crate) fn push(&mut self, member: Member) {
        self.members.push(member);
        self.count_member(self.members.len() - 1, true);
    }

    /// Moves the last member into the place of the one that it removes.
    pub(crate) fn swap_remove(&mut self, at: usize) -> Member {
        self.count_member(at, false);
        self.members.swap_remove(at)
    }

    pub(crate) fn edit(&mut self, at: usize, edit: impl FnOnce(&mut Member)) {
        self.count_member(at, false);
        edit(&mut self.members[at]);
        self.count_member(at, true);
    }

    fn count_member(&mut self, at: usize, present: bool) {
        let Member { pod, state, role, declared_size, .. } = &self.members[at];
        let by_state = &mut self.by_state[*state as usize];
        *by_state = if present { *by_state + 1 } else { *by_state - 1 };
        if let Some(size) = declared_size.filter(|_| state.is_placed() || *state == MemberState::Pending) {
            count(&mut self.declared_sizes, &size, present);
        }
        if !state.is_placed() {
            return;
        }
        if let Some(role) = role {
            count(&mut self.placed_by_role, role, present);
        }
        if present {
            self.placed_requests += &pod.spec().requests;
        } else {
            self.placed_requests -= &pod.spec().requests;
        }
    }
}

fn count<K: Ord + Clone>(counts: &mut BTreeMap<K, usize>, key: &K, present: bool) {
    let count = counts.entry(key.clone()).or_default();
    *count = if present { *count + 1 } else { *count - 1 };
    if *count == 0 {
        counts.remove(key);
    }
}

/// The members that a gang needs in order to do its work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Minimum {
    /// How many in all. It is never less than the sum of `roles`.
    pub members: usize,
    /// How many of them must have each role.
    pub roles: Vec<(Name, usize)>,
}

impl Minimum {
    /// So many `members`, of whom so many have each of `roles`.
    pub fn new(members: usize, roles: impl IntoIterator<Item = (Name, usize)>) -> Self {
        let roles: Vec<_> = roles.into_iter().filter(|(_, least)| *least > 0).collect();
        Self { members: members.max(roles.iter().fold(0, |sum, (_, least)| least.saturating_add(sum))), roles }
    }
}

/// The members that must start together now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GangDemand {
    /// Pending members to choose from, the most wanted first.
    pub candidates: Vec<Arc<Pod>>,
    /// How many of them must start.
    pub needed: Minimum,
    /// How long they may hold room while their reservations are written. A volume or device that has a longer timeout
    /// of its own gets that.
    pub timeout: Option<Duration>,
}

impl GangDemand {
    /// A demand for `needed` of the pending members of `gang`: those of the highest priority first, then the oldest.
    pub fn oldest_first(gang: &Gang, needed: Minimum) -> Self {
        let mut pending: Vec<_> = gang.members().iter().filter(|it| it.state == MemberState::Pending).collect();
        pending.sort_unstable_by_key(|it| (-i64::from(it.pod.spec().priority), it.pod.created, it.arrival));
        Self { candidates: pending.into_iter().map(|member| Arc::clone(&member.pod)).collect(), needed, timeout: None }
    }
}
