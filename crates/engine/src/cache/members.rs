//! Keeps the index of gangs in step with the pods.

use std::sync::Arc;

use stowage_framework::host::{GangChange, IndexedGang};
use stowage_framework::{Facets, Member, MemberState, Slot, facet};
use stowage_model::{Phase, Pod, Uid};

use super::SchedulerCache;
use crate::membership::Groupings;

impl SchedulerCache {
    pub(crate) fn groupings(&self) -> &Groupings {
        &self.groupings
    }

    /// The gang of the pod with this UID, and the pod's entry in it.
    pub(crate) fn member(&self, uid: &Uid) -> Option<(&IndexedGang, &Member)> {
        self.store.gangs().of(uid)
    }

    /// Tells a pod's gang, if it has one, that the pod takes no room and is ours to place.
    pub(crate) fn mark_pending(&mut self, pod: &Arc<Pod>) {
        let state = if pod.spec().gates.is_empty() { MemberState::Pending } else { MemberState::Gated };
        self.set_member(pod, state, None);
    }

    /// Tells a finished pod's gang of its outcome. The pod takes no room, but its gang remembers it until it is deleted.
    pub(crate) fn finish(&mut self, pod: &Arc<Pod>) {
        self.release(&pod.uid);
        self.set_member(pod, self.state_of_bound(pod), None);
    }

    /// Tells an assumed pod's gang whether the pod still waits for its peers.
    pub(crate) fn mark_reserving(&mut self, uid: &Uid, is_reserving: bool) {
        if let Some(placed) = self.placed.get(uid).filter(|_| !self.is_being_evicted(uid)) {
            let state = if is_reserving { MemberState::Reserving } else { MemberState::Assumed };
            self.set_member(&Arc::clone(&placed.pod), state, Some(placed.slot));
        }
    }

    pub(crate) fn is_being_evicted(&self, uid: &Uid) -> bool {
        !self.being_evicted.is_empty() && self.being_evicted.contains(uid)
    }

    /// Whether a placed pod is terminating, or is about to be.
    pub(crate) fn is_leaving(&self, pod: &Pod) -> bool {
        pod.terminating || self.is_being_evicted(&pod.uid)
    }

    /// Notes that a pod's eviction is being sent. Returns false if it already was.
    pub(crate) fn mark_evicted(&mut self, uid: &Uid) -> bool {
        let is_new = self.being_evicted.insert(uid.clone());
        self.refresh_member(uid);
        // A unit of any queue may claim room that is coming free.
        if let Some(placed) = self.placed.get(uid).filter(|_| is_new && self.accounts().is_some()) {
            self.tell(placed.slot, facet::Pods::MASK, true);
        }
        is_new
    }

    /// Notes that a pod's eviction failed.
    pub(crate) fn unmark_evicted(&mut self, uid: &Uid) {
        self.being_evicted.remove(uid);
        self.refresh_member(uid);
    }

    /// Whether [`SchedulerCache::take_changed_read`] or [`SchedulerCache::take_gang_changes`] has anything, or there are
    /// accounts, which may have.
    #[inline]
    pub(crate) fn may_have_changes_to_pass_on(&self) -> bool {
        !self.news.reads.is_empty() || !self.gang_changes.is_empty() || self.books.is_in_use()
    }

    /// The real changes to gangs since the last call, oldest first.
    pub(crate) fn take_gang_changes(&mut self, changes: &mut Vec<GangChange>) {
        changes.append(&mut self.gang_changes);
    }

    pub(crate) fn set_member(&mut self, pod: &Arc<Pod>, state: MemberState, node: Option<Slot>) {
        let log = (self.transactions == 0).then_some(&mut self.gang_changes);
        let membership = |template: &_| {
            if self.last_outside_gangs.as_ref() == Some(&pod.template) {
                return None;
            }
            let membership = self.groupings.membership(template);
            self.last_outside_gangs = membership.is_none().then(|| pod.template.clone());
            membership
        };
        self.store.set_member(pod, (state, node), membership, log);
        self.account(pod, state);
        self.absorb_object_changes();
    }

    pub(super) fn remove_member(&mut self, uid: &Uid) {
        let log = (self.transactions == 0).then_some(&mut self.gang_changes);
        self.store.remove_member(uid, log);
        self.unaccount(uid);
        self.absorb_object_changes();
    }

    pub(super) fn state_of_assumed(&self, pod: &Pod) -> MemberState {
        if self.is_being_evicted(&pod.uid) {
            MemberState::Terminating
        } else if self.member(&pod.uid).is_some_and(|(_, member)| member.state == MemberState::Reserving) {
            MemberState::Reserving
        } else {
            MemberState::Assumed
        }
    }

    pub(super) fn state_of_bound(&self, pod: &Pod) -> MemberState {
        match pod.phase {
            Phase::Succeeded => MemberState::Succeeded,
            Phase::Failed => MemberState::Failed,
            _ if pod.terminating || self.is_being_evicted(&pod.uid) => MemberState::Terminating,
            Phase::Running => MemberState::Running,
            Phase::Pending => MemberState::Bound,
        }
    }

    fn refresh_member(&mut self, uid: &Uid) {
        if let Some(placed) = self.placed.get(uid) {
            let pod = Arc::clone(&placed.pod);
            let state = if placed.assumed { self.state_of_assumed(&pod) } else { self.state_of_bound(&pod) };
            let slot = placed.slot;
            self.set_member(&pod, state, Some(slot));
            // What preempting on its node costs a pod in a queue depends on who is leaving.
            self.log.record(slot, facet::Pods::MASK, self.nodes.capacity());
        }
    }
}
