//! The first half of a binding cycle: writing a reservation, waiting until it is ready, and undoing it if need be.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use stowage_framework::Progress;
use stowage_framework::host::Read;
use stowage_model::Uid;

use super::cycle::{Barrier, CycleState};
use super::{BindingCycles, Request, Rollback};
use crate::failure::Failure;
use crate::guard::guard;
use crate::handle::Handle;
use crate::outbox::Outbox;
use crate::pending::PodState;
use crate::protocol::{Command, Ticket, WriteOutcome};
use crate::queue::PodId;

impl BindingCycles {
    /// Has the reservations checked again for which `read` was made.
    pub fn read_changed(&mut self, read: Read) {
        let readers = self.readers.extract_if((read, PodId::FIRST)..=(read, PodId::LAST), |_| true);
        self.runnable.extend(readers.map(|(_, id)| id));
    }

    /// Takes the reply to the writes of a reservation or of a rollback. Any other reply is ignored.
    pub fn written(&mut self, ticket: Ticket, outcome: &WriteOutcome, handle: &mut Handle<'_>) {
        match self.requests.remove(&ticket) {
            Some(Request::Reserve { pod, overlays, abandoned }) => {
                self.window.free_slot(handle.now);
                handle.evaluator.cache_mut().change_objects(|store| {
                    for overlay in &overlays {
                        store.settle(overlay.id, &overlay.object, outcome.versions.get(overlay.write).copied());
                    }
                });
                match abandoned {
                    Some(rollback) => self.go_on_rolling_back(ticket, &pod, rollback, handle),
                    None => self.reservation_written(&pod, outcome.error.as_deref(), handle),
                }
            }
            Some(Request::RollBack(pod, Rollback { writes, retry_at })) => {
                // One write that fails, as it does when its object is gone, must not keep the rest from being made.
                let writes = writes.into_iter().skip(outcome.versions.len() + 1).collect();
                self.go_on_rolling_back(ticket, &pod, Rollback { writes, retry_at }, handle);
            }
            Some(other) => _ = self.requests.insert(ticket, other),
            None => {}
        }
    }

    pub(super) fn write_reservation(&mut self, id: PodId, handle: &mut Handle<'_>) {
        let Some((writes, overlays)) = self.cycle(id).reserved.take_writes() else {
            return self.check_reservation(id, handle);
        };
        let ticket = handle.outbox.ask(|ticket| Command::Write { ticket, writes });
        let pod = handle.pods.pod(id).uid.clone();
        self.requests.insert(ticket, Request::Reserve { pod, overlays, abandoned: None });
        self.window.take_slot(handle.now);
        self.cycle(id).state = CycleState::Writing(ticket);
    }

    fn reservation_written(&mut self, pod: &Uid, error: Option<&str>, handle: &mut Handle<'_>) {
        let Some(id) = handle.pods.id(pod) else { return };
        self.cycle(id).state = CycleState::AwaitingChecks(Vec::new());
        match error {
            Some(error) => self.abort(id, Some(Failure::error(error)), Duration::ZERO, handle),
            None => self.runnable.push_back(id),
        }
    }

    /// Asks each plugin whether what it reserved is ready.
    pub(super) fn check_reservation(&mut self, id: PodId, handle: &mut Handle<'_>) {
        self.forget_reads(id);
        let reads = RefCell::default();
        let objects = handle.cache().store().objects_into(&reads);
        let worse = |so_far, progress| match (so_far, progress) {
            (failed @ Progress::Failed(_), _) | (failed, Progress::Ready) | (_, failed) => failed,
        };
        let cycle = self.cycle(id);
        cycle.state = CycleState::AwaitingChecks(Vec::new());
        let progress =
            guard(|| cycle.reserved.checks().iter().map(|check| check(objects)).fold(Progress::Ready, worse));
        match progress.unwrap_or_else(|panic| Progress::Failed(handle.evaluator.panicked(&panic))) {
            Progress::Ready => {
                cycle.state = CycleState::AwaitingGang;
                match cycle.barrier.clone() {
                    Some(barrier) => self.member_is_ready(&barrier, handle),
                    None => self.make_ready(id, handle),
                }
            }
            Progress::Failed(cause) => self.abort(id, Some(Failure::error(cause)), Duration::ZERO, handle),
            Progress::Waiting => {
                self.readers.extend(reads.borrow().iter().map(|read| (*read, id)));
                self.cycle(id).state = CycleState::AwaitingChecks(reads.take());
            }
        }
    }

    pub(super) fn forget_reads(&mut self, id: PodId) {
        if let CycleState::AwaitingChecks(reads) = &mut self.cycle(id).state {
            for read in std::mem::take(reads) {
                self.readers.remove(&(read, id));
            }
        }
    }

    /// Lets a gang be bound once its last member is ready.
    pub(super) fn member_is_ready(&mut self, barrier: &Rc<Barrier>, handle: &mut Handle<'_>) {
        barrier.unready.update(|members| members - 1);
        if barrier.unready.get() > 0 {
            return;
        }
        // A node can go bad during the wait, and then none of them may be bound.
        let members = self.behind(barrier, handle);
        match members.iter().find(|id| !self.still_suits(**id, handle)) {
            Some(&id) => self.abort(id, Some(Failure::error("its node no longer suits it")), Duration::ZERO, handle),
            None => members.into_iter().for_each(|id| self.make_ready(id, handle)),
        }
    }

    /// The members that still wait behind `barrier`.
    pub(super) fn behind(&self, barrier: &Rc<Barrier>, handle: &Handle<'_>) -> Vec<PodId> {
        let barrier_of = |id| self.get(id)?.barrier.as_ref();
        let members = barrier.members.iter().filter_map(|uid| handle.pods.id(uid));
        members.filter(|id| barrier_of(*id).is_some_and(|own| Rc::ptr_eq(own, barrier))).collect()
    }

    /// Issues the writes of a rollback, if it has any.
    pub(super) fn roll_back(&mut self, pod: &Uid, rollback: Rollback, outbox: &mut Outbox) -> Option<Ticket> {
        if rollback.writes.is_empty() {
            return None;
        }
        let ticket = outbox.ask(|ticket| Command::Write { ticket, writes: rollback.writes.clone() });
        self.requests.insert(ticket, Request::RollBack(pod.clone(), rollback));
        Some(ticket)
    }

    /// Makes what is left of a rollback, whether or not its pod still exists. With nothing left, the pod is queued.
    fn go_on_rolling_back(&mut self, answered: Ticket, pod: &Uid, rest: Rollback, handle: &mut Handle<'_>) {
        let retry_at = rest.retry_at;
        let next = self.roll_back(pod, rest, handle.outbox);
        if let Some(id) = handle.pods.id_in(pod, PodState::RollingBack(answered)) {
            match next {
                Some(ticket) => handle.pods.take_out(id, PodState::RollingBack(ticket)),
                None => handle.pods.activate_at(id, retry_at),
            }
        }
    }
}
