//! The parts of the engine that most jobs need together.

use stowage_framework::host::Read;
use stowage_framework::{GangKey, Slot};
use stowage_model::Uid;

use crate::cache::SchedulerCache;
use crate::evaluator::Evaluator;
use crate::extenders::ExtenderCalls;
use crate::failure::Failure;
use crate::outbox::Outbox;
use crate::pending::{Notice, Parking, PendingPods};
use crate::protocol::{Command, ObjectEvent, Time};
use crate::queue::{ClassId, PodId, Unit};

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

    /// Nominates one of our pods to a node, or to none. Its next report says so. Returns whether that is a change.
    pub fn nominate(&mut self, id: PodId, slot: Option<Slot>) -> bool {
        let node = slot.map(|slot| self.cache().node(slot).name.clone());
        let is_change = self.cache().nominations().node_of(&self.pods.pod(id).uid) != node.as_ref();
        self.evaluator.cache_mut().nominate(self.pods.pod(id), node.as_ref());
        is_change
    }

    /// Brings the nomination of a pod that is not assumed to the cluster, and `notice` if there is one.
    pub fn report(&mut self, id: PodId, notice: Option<Notice>) {
        let nominated = self.cache().nominations().node_of(&self.pods.pod(id).uid).cloned();
        self.pods.report(id, notice, nominated, self.outbox);
    }

    /// Tells a pod what went wrong, and has it tried again after a delay.
    pub fn back_off(&mut self, id: PodId, Failure(condition): Failure) {
        self.retry_later(id, Some(Notice::warning(condition)));
    }

    /// The same with any notice, or none.
    pub fn retry_later(&mut self, id: PodId, notice: Option<Notice>) {
        self.pods.forget_answers(id);
        self.report(id, notice);
        let until = self.pods.count_failure(id, self.now);
        self.pods.activate_at(id, until);
    }

    /// See [`PendingPods::park`]. A gang's object gets each new message as an event.
    pub fn park(&mut self, unit: Unit, class: ClassId, reads: &[Read], notice: Option<Notice>) {
        let parking = Parking { unit, class, reads };
        let is_news = self.pods.park(parking, notice.clone(), self.now, self.evaluator.cache(), self.outbox);
        if let (Unit::Gang(gang), Some(Notice { condition, warns })) = (unit, notice.filter(|_| is_news)) {
            let reason = if warns { "FailedScheduling" } else { "Waiting" };
            self.tell_gang(&self.pods.gang_key(gang).clone(), reason, warns, || condition.message.to_string());
        }
    }

    /// Records an event about the object that stands for a gang, if there is one.
    pub fn tell_gang(&mut self, key: &GangKey, reason: &'static str, is_warning: bool, note: impl FnOnce() -> String) {
        let Some((api, regarding)) = self.cache().object_of_gang(key) else { return };
        let settings = self.evaluator.settings();
        let member = self.cache().store().gangs().get(key).and_then(|indexed| indexed.gang.members().first());
        let profile = member.and_then(|member| settings.profile_of(&member.pod)).unwrap_or(0);
        let scheduler = settings.profiles[profile].name().clone();
        let event = ObjectEvent { api, regarding, scheduler, reason, is_warning, note: note() };
        self.outbox.send(Command::Event(Box::new(event)));
    }

    /// Drops all that is known of a pod. Its binding cycle, if it had one, must have ended.
    pub fn remove_pod(&mut self, uid: &Uid) {
        if let Some(id) = self.pods.id(uid) {
            self.pods.remove(id);
        }
        self.evaluator.cache_mut().remove(uid);
    }
}
