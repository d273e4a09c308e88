//! Pods that must wait: their place in the queue, and what they are told.

use std::cmp::Reverse;
use std::sync::Arc;

use stowage_framework::host::{Read, Stage};
use stowage_model::Condition;

use super::Engine;
use crate::gangs::GangKey;
use crate::guard::guard;
use crate::queue::{ClassId, Order, PodId, WakeOn};
use crate::{Command, Report, Time};

impl Engine {
    pub(super) fn order(&self, id: PodId) -> Order {
        let entry = &self.pending[id];
        let rank = match self.settings.profiles[0].stages().first().map(|enabled| &enabled.stage) {
            // A panic here will show again, with a message, when the pod is tried.
            Some(Stage::Sort(sort)) => guard(|| sort.rank(&entry.pod)).unwrap_or(i64::MIN),
            _ => 0,
        };
        let first = GangKey::of(&entry.pod).and_then(|key| self.gangs.get(&key)).is_some_and(|members| members.partial);
        Order { first: Reverse(first), rank: Reverse(rank), arrival: entry.arrival, id }
    }

    pub(super) fn requeue(&mut self, id: PodId) {
        self.queue.push(self.order(id));
    }

    /// Counts an error, and returns when the pod may be tried again.
    pub(super) fn count_failure(&mut self, id: PodId) -> Time {
        let entry = &mut self.pending[id];
        let delay = self.settings.initial_backoff.saturating_mul(1 << entry.failures.min(30));
        entry.failures = entry.failures.saturating_add(1);
        self.now + delay.min(self.settings.max_backoff)
    }

    /// Reports `condition`, and has the pod tried again after a delay.
    pub(super) fn back_off(&mut self, id: PodId, condition: Condition) {
        (self.pending[id].answer, self.pending[id].class) = (None, 0);
        self.report(id, Some(condition));
        let until = self.count_failure(id);
        self.queue.delay(self.order(id), until);
    }

    /// Brings the pod's nomination, and its condition if one is given, to the cluster, unless they are there.
    pub(super) fn report(&mut self, id: PodId, condition: Option<Condition>) {
        let entry = &mut self.pending[id];
        let nominated_node = match &entry.flight {
            Some(flight) => flight.is_slow.then(|| flight.node.clone()),
            None => self.cache.nominations.node_of(&entry.pod.uid).cloned(),
        };
        let seen = (!entry.touched).then(|| (entry.pod.condition.clone(), entry.pod.nominated_node.clone()));
        let old = entry.reported.take().map(|status| *status).or(seen);
        // A report replaces an unsent one, so it must repeat that one's condition.
        let condition = condition.or_else(|| old.as_ref()?.0.clone());
        let status = (condition, nominated_node);
        if old.as_ref() != Some(&status) {
            let (condition, nominated_node) = status.clone();
            self.commands.push(Command::Report(Report { pod: Arc::clone(&entry.pod), condition, nominated_node }));
        }
        (entry.touched, entry.reported) = (true, Some(Box::new(status)));
    }

    /// Whether a pod that is going back to `class` needs a fresh message.
    pub(super) fn must_speak(&self, id: PodId, class: ClassId) -> bool {
        let class = self.queue.class(class);
        self.pending[id].class != class.serial || self.now >= class.quiet_until
    }

    /// Parks pods with the class's current `condition`, or with the ones that they have.
    pub(super) fn park(&mut self, ids: &[PodId], class: ClassId, mut reads: &[Read], condition: Option<Condition>) {
        let untold: Vec<_> = ids.iter().copied().filter(|id| self.must_speak(*id, class)).collect();
        for &id in ids {
            self.pending[id].answer = None;
            self.queue.park(self.order(id), class, std::mem::take(&mut reads));
        }
        let parked = self.queue.class(class);
        let (serial, due) = (parked.serial, self.now >= parked.quiet_until);
        let Some(condition) = condition else {
            if !matches!(parked.watch, WakeOn::Nothing) {
                self.queue.outdate(class);
            }
            return;
        };
        let others_differ = parked.told.as_ref() != Some(&condition);
        for member in if due { parked.members().collect() } else { untold } {
            self.pending[member].class = serial;
            self.report(member, Some(condition.clone()));
        }
        if due {
            self.queue.spoke(class, condition, self.now);
        } else if others_differ {
            self.queue.outdate(class);
        }
    }
}
