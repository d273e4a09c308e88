//! The parts of the engine that most jobs need together.

use stowage_framework::Slot;
use stowage_framework::host::Read;
use stowage_model::{Condition, Uid};

use crate::cache::SchedulerCache;
use crate::evaluator::Evaluator;
use crate::extenders::ExtenderCalls;
use crate::failure::Failure;
use crate::gangs::Standing;
use crate::outbox::Outbox;
use crate::pending::PendingPods;
use crate::protocol::Time;
use crate::queue::{ClassId, PodId};

/// Lent by the engine for one of its calls, as kube-scheduler lends its plugins a handle. It has no state of its own,
/// and each part changes only through its own methods.
pub(crate) struct Handle<'a> {
    pub now: Time,
    pub evaluator: &'a mut Evaluator,
    pub pods: &'a mut PendingPods,
    pub extenders: &'a mut ExtenderCalls,
    pub outbox: &'a mut Outbox,
}

impl Handle<'_> {
    pub fn cache(&self) -> &SchedulerCache {
        self.evaluator.cache()
    }

    /// Nominates one of our pods to a node, or to none. Its next report says so.
    pub fn nominate(&mut self, id: PodId, slot: Option<Slot>) {
        let node = slot.map(|slot| self.cache().node(slot).name.clone());
        self.evaluator.cache_mut().nominate(self.pods.pod(id), node.as_ref());
    }

    /// Brings the nomination of a pod that is not assumed to the cluster, and `condition` if there is one.
    pub fn report(&mut self, id: PodId, condition: Option<Condition>) {
        let nominated = self.cache().nominations().node_of(&self.pods.pod(id).uid).cloned();
        self.pods.report(id, condition, nominated, self.outbox);
    }

    /// Tells a pod what went wrong, and has it tried again after a delay.
    pub fn back_off(&mut self, id: PodId, Failure(condition): Failure) {
        self.pods.forget_answers(id);
        self.report(id, Some(condition));
        let until = self.pods.count_failure(id, self.now);
        self.pods.activate_at(id, until);
    }

    pub fn park(&mut self, ids: &[PodId], class: ClassId, reads: &[Read], condition: Option<Condition>) {
        self.pods.park(ids, class, reads, condition, self.now, self.evaluator.cache(), self.outbox);
    }

    /// Tells the pod's group that it is ours to place.
    pub fn mark_pending(&mut self, id: PodId) {
        let pod = self.pods.pod(id);
        let ready = pod.spec().gates.is_empty();
        let standing = if ready { Standing::Pending(self.pods.arrival(id), id) } else { Standing::Aside };
        let gangs = &mut self.evaluator.cache_mut().gangs;
        gangs.set(pod, standing);
        let first = crate::gangs::GangKey::of(pod).and_then(|key| gangs.get(&key)).is_some_and(|it| it.partial);
        self.pods.set_goes_first(id, first);
    }

    /// Drops all that is known of a pod. Its binding cycle, if it had one, must have ended.
    pub fn remove_pod(&mut self, uid: &Uid) {
        if let Some(id) = self.pods.id(uid) {
            self.pods.remove(id);
        }
        self.evaluator.cache_mut().remove(uid);
    }
}
