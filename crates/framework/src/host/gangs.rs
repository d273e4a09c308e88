//! The index of gangs and their members.

use std::sync::Arc;

use ahash::HashMap;
use slab::Slab;
use stowage_model::{Pod, Template, Uid};

use super::Read;
use crate::{Gang, GangKey, Grouping, Member, MemberState, Membership, Slot};

/// A gang, with the stage that defines it.
pub struct IndexedGang {
    /// The gang.
    pub gang: Gang,
    /// The stage that said that its first member belongs to it.
    pub grouping: Arc<dyn Grouping>,
    /// Changes when a member comes, goes, or starts or stops counting towards the minimum.
    pub read: Read,
}

/// A change to one member.
pub struct GangChange {
    /// The gang.
    pub key: GangKey,
    /// The member, as it now is or last was.
    pub pod: Arc<Pod>,
    /// It can alter a decision, unlike a bound member that starts to run.
    pub matters: bool,
}

/// Every gang that has a member.
#[derive(Default)]
pub struct Gangs {
    gangs: Slab<IndexedGang>,
    by_key: HashMap<GangKey, usize>,
    /// Each member's gang, and its place there.
    by_member: HashMap<Uid, (usize, usize)>,
    arrivals: u64,
}

impl Gangs {
    /// The gang called `key`, if it has a member.
    pub fn get(&self, key: &GangKey) -> Option<&IndexedGang> {
        self.by_key.get(key).map(|id| &self.gangs[*id])
    }

    /// The gang of the pod with this UID, and the pod's entry in it.
    #[inline]
    pub fn of(&self, uid: &Uid) -> Option<(&IndexedGang, &Member)> {
        let (id, at) = self.place_of(uid)?;
        Some((&self.gangs[id], &self.gangs[id].gang.members()[at]))
    }

    /// Whether two pods are in one gang.
    #[inline]
    pub fn are_peers(&self, a: &Uid, b: &Uid) -> bool {
        self.place_of(a).is_some_and(|(ours, _)| self.place_of(b).is_some_and(|(theirs, _)| ours == theirs))
    }

    /// Every gang, in no fixed order.
    pub fn iter(&self) -> impl Iterator<Item = &IndexedGang> {
        self.gangs.iter().map(|(_, gang)| gang)
    }

    /// Every member.
    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.by_member.keys()
    }

    /// The size of its tables.
    pub fn entries(&self) -> usize {
        self.by_key.len() + self.by_member.len()
    }

    /// Records where `pod` stands, if it is in a gang. `membership` is asked if the pod is new or its template has changed.
    #[inline]
    pub fn set<'g>(
        &mut self,
        pod: &Arc<Pod>,
        (state, node): (MemberState, Option<Slot>),
        membership: impl FnOnce(&Template) -> Option<(&'g Arc<dyn Grouping>, Membership)>,
        mut changed: impl FnMut(&IndexedGang, &Arc<Pod>, bool),
    ) {
        if let Some((id, at)) = self.place_of(&pod.uid) {
            let indexed = &mut self.gangs[id];
            let old = &indexed.gang.members()[at];
            if old.pod.template == pod.template {
                let is_same = (old.state, old.node, old.pod.terminating) == (state, node, pod.terminating);
                let only_progresses = old.node == node && is_past_rollback(old.state) && is_past_rollback(state);
                indexed
                    .gang
                    .edit(at, |member| (member.pod, member.state, member.node) = (Arc::clone(pod), state, node));
                if !is_same {
                    changed(indexed, pod, !only_progresses);
                }
                return;
            }
            self.remove(&pod.uid, &mut changed);
        }
        let Some((grouping, membership)) = membership(&pod.template) else { return };
        let id = self.by_key.get(&membership.gang).copied().unwrap_or_else(|| {
            let key = &membership.gang;
            let founded =
                IndexedGang { gang: Gang::new(key.clone()), grouping: Arc::clone(grouping), read: Read::of(key) };
            let id = self.gangs.insert(founded);
            self.by_key.insert(key.clone(), id);
            id
        });
        self.arrivals += 1;
        let indexed = &mut self.gangs[id];
        self.by_member.insert(pod.uid.clone(), (id, indexed.gang.members().len()));
        indexed.gang.push(Member { state, node, ..Member::new(Arc::clone(pod), membership, self.arrivals) });
        changed(indexed, pod, true);
    }

    /// Forgets a member, and its gang if it was the last.
    #[inline]
    pub fn remove(&mut self, uid: &Uid, mut changed: impl FnMut(&IndexedGang, &Arc<Pod>, bool)) {
        let Some((id, at)) = self.place_of(uid) else { return };
        self.by_member.remove(uid);
        let indexed = &mut self.gangs[id];
        let removed = indexed.gang.swap_remove(at);
        if let Some(moved) = indexed.gang.members().get(at) {
            self.by_member.insert(moved.pod.uid.clone(), (id, at));
        }
        changed(indexed, &removed.pod, true);
        if indexed.gang.members().is_empty() {
            self.by_key.remove(self.gangs.remove(id).gang.key());
        }
    }

    #[inline]
    fn place_of(&self, uid: &Uid) -> Option<(usize, usize)> {
        if self.by_member.is_empty() { None } else { self.by_member.get(uid).copied() }
    }
}

/// Whether a member is placed, and no longer waits for the rest of its gang.
fn is_past_rollback(state: MemberState) -> bool {
    state.is_placed() && state != MemberState::Reserving
}
