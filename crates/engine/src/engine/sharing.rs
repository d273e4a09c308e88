//! Keeps the pending pods and the holds in step with a plugin's queues.

use super::Engine;
use crate::queue::PodId;

impl Engine {
    /// Brings the accounts up to date with the queues and the nodes. That can take time in proportion to all pods, so
    /// it waits until they are needed, and a burst of events costs it once.
    #[inline]
    pub(super) fn refresh_accounts(&mut self) {
        let cache = self.evaluator.cache_mut();
        if cache.has_stale_accounts() {
            let had_accounts = cache.accounts().is_some();
            cache.reopen_accounts(|| {
                let mut pending: Vec<_> = self.pods.unplaced().collect();
                pending.sort_unstable_by_key(|id| self.pods.arrival(*id));
                pending.into_iter().map(|id| self.pods.pod(id)).collect()
            });
            if had_accounts || cache.accounts().is_some() {
                self.holds.outdate();
            }
            self.requeue_moved_pods();
        }
        self.evaluator.cache_mut().survey_for_accounts();
    }

    /// Does what the next step would before it tried a unit, so that an explanation meets the same queues and holds.
    pub(super) fn refresh_for_explaining(&mut self) {
        self.refresh_accounts();
        self.holds.plan_if_stale(&mut self.pods, &mut self.evaluator);
    }

    pub(super) fn requeue_moved_pods(&mut self) {
        while let Some(uid) = self.evaluator.cache_mut().take_moved_pod() {
            if let Some(id) = self.pods.id(&uid) {
                self.place_in_its_queue(id);
            }
        }
    }

    /// A queued pod gives up its hold when it gets a node, and has it back if the binding fails.
    #[inline]
    pub(super) fn restore_holds_of_returned_pods(&mut self) {
        while let Some(uid) = self.bindings.take_returned() {
            if let Some(id) = self.pods.id(&uid).filter(|_| self.evaluator.cache().queue_of(&uid).is_some()) {
                self.expect_hold(id);
            }
        }
    }

    /// Puts a pending pod in the line of the queue that the accounts give it.
    pub(super) fn place_in_its_queue(&mut self, id: PodId) {
        let queue = self.evaluator.cache().queue_of(&self.pods.pod(id).uid);
        self.pods.set_queue(id, queue);
        self.holds.outdate_if_needed();
        if queue.is_some() {
            self.expect_hold(id);
        }
    }

    /// Tells the holds of a pod that waits in a queue.
    pub(super) fn expect_hold(&mut self, id: PodId) {
        self.holds.expect(self.pods.pod(id), self.pods.created(id), self.evaluator.cache());
    }
}
