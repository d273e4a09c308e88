//! The second half of a binding cycle: the binding itself, and what each outcome proves.
//!
//! A binding whose outcome is unknown may land at any later time, so neither a refusal of the next one nor a read that
//! shows the pod unbound frees its room. Only seeing the pod bound, deleted or at a later version does: the binding
//! carries the version as a precondition. To bring that about, we change the pod's status, which *fences* the binding.

use std::sync::Arc;
use std::time::Duration;

use stowage_model::{Pod, Uid};

use super::cycle::{CycleState, SentBinding};
use super::{BindingCycles, Request};
use crate::extenders::Verb;
use crate::failure::Failure;
use crate::handle::Handle;
use crate::protocol::{BindOutcome, Binder, Command, RequestError, Ticket};
use crate::queue::PodId;

/// An extender's binding cannot be fenced. This is how long one keeps room on a node that no longer suits its pod.
const UNFENCED_WAIT: Duration = Duration::from_secs(120);

/// After this many errors a pod no longer keeps its node while it waits to be tried again.
const FAILURES_WHILE_KEEPING_NODE: u32 = 5;

impl BindingCycles {
    pub(super) fn make_ready(&mut self, id: PodId, handle: &mut Handle<'_>) {
        self.set_timer(id, None);
        let cycle = self.cycle(id);
        cycle.state = CycleState::Ready;
        if cycle.barrier.take().is_some() {
            handle.evaluator.cache_mut().mark_reserving(&handle.pods.pod(id).uid, false);
        }
        self.runnable.push_back(id);
    }

    pub(super) fn send_binding(&mut self, id: PodId, handle: &mut Handle<'_>) {
        if !self.still_suits(id, handle) {
            return self.give_up_node(id, handle);
        }
        let pod = Arc::clone(handle.pods.pod(id));
        let uid = pod.uid.clone();
        let extender = handle.extenders.serving(&pod, Verb::Bind).next();
        let cycle = self.cycle(id);
        let precondition = extender.is_none().then_some(pod.version);
        cycle.last_sent = Some(SentBinding { precondition, at: handle.now, may_land: cycle.is_in_doubt() });
        let binder = extender.map_or_else(|| Binder::Api(cycle.reserved.binding()), Binder::Extender);
        let ticket = handle.outbox.ask(|ticket| Command::Bind { ticket, pod, node: cycle.node.clone(), binder });
        cycle.state = CycleState::Sending(ticket);
        self.requests.insert(ticket, Request::Bind(uid, extender, handle.now));
        handle.pods.note_binding_sent(id);
        match extender {
            Some(extender) => handle.extenders.open_call(&[extender]),
            None => self.window.take_slot(handle.now),
        }
    }

    /// Whether the pod can still go to its node. That is worked out again only if either may have changed.
    pub(super) fn still_suits(&mut self, id: PodId, handle: &mut Handle<'_>) -> bool {
        let disturbances = Some(handle.cache().disturbances());
        let cycle = self.cycle(id);
        if cycle.checked_at != disturbances {
            let info = handle.pods.info(id);
            let slot = handle.cache().live_slot(&cycle.node).filter(|_| !info.pod.terminating);
            let suits = slot.is_some_and(|slot| handle.evaluator.still_suits(info, slot));
            cycle.checked_at = disturbances.filter(|_| suits);
        }
        cycle.checked_at.is_some()
    }

    /// The node no longer suits the pod. Its room is freed, unless an earlier binding may still put it there.
    fn give_up_node(&mut self, id: PodId, handle: &mut Handle<'_>) {
        let cycle = self.cycle(id);
        let node_is_gone = handle.cache().live_slot(&cycle.node).is_none();
        let is_past_waiting_for =
            |sent: SentBinding| sent.precondition.is_none() && (node_is_gone || sent.at + UNFENCED_WAIT <= handle.now);
        if !cycle.is_in_doubt() || cycle.last_sent.is_some_and(is_past_waiting_for) {
            self.abort(id, None, Duration::ZERO, handle);
        } else {
            self.pause(id, Duration::ZERO, handle);
            self.fence(id, "the node no longer suits the pod", handle);
        }
    }

    /// Takes the reply to a binding.
    pub fn answered(&mut self, ticket: Ticket, outcome: BindOutcome, handle: &mut Handle<'_>) {
        let uid = match self.requests.remove(&ticket) {
            Some(Request::Bind(uid, Some(extender), _)) => {
                handle.extenders.close_call(&[extender], handle.pods);
                uid
            }
            Some(Request::Bind(uid, None, sent)) => {
                let is_pushback = match &outcome {
                    BindOutcome::Bound => false,
                    BindOutcome::Refused(error) => !error.retry_after.is_zero(),
                    BindOutcome::Unknown(_) => true,
                };
                self.window.free_slot(handle.now);
                self.window.observe(handle.now.saturating_sub(sent), is_pushback);
                uid
            }
            Some(other) => {
                self.requests.insert(ticket, other);
                return;
            }
            None => return,
        };
        self.refused += u64::from(matches!(outcome, BindOutcome::Refused(_)));
        self.unknown += u64::from(matches!(outcome, BindOutcome::Unknown(_)));
        let awaits_it = |id: &PodId| self.get(*id).is_some_and(|cycle| cycle.state == CycleState::Sending(ticket));
        if let Some(id) = handle.pods.id(&uid).filter(awaits_it) {
            self.act_on(id, outcome, handle);
        }
    }

    fn act_on(&mut self, id: PodId, outcome: BindOutcome, handle: &mut Handle<'_>) {
        let pod = Arc::clone(handle.pods.pod(id));
        let cycle = self.cycle(id);
        // If the pod has moved on from the version that was sent, that explains a conflict.
        let was_stale = cycle.last_sent.is_some_and(|sent| sent.is_fenced_by(pod.version));
        match outcome {
            BindOutcome::Bound => {
                cycle.state = CycleState::Accepted;
                cycle.last_sent = cycle.last_sent.map(|sent| SentBinding { may_land: false, ..sent });
                handle.evaluator.cache_mut().await_confirmation(&pod.uid, handle.now);
                self.announce(id, pod, handle);
            }
            BindOutcome::Unknown(error) => {
                cycle.doubt(pod.version);
                // After the first error, sending the binding again is cheaper than a write to the status.
                let has_failed_before = handle.pods.failures(id) > 0;
                self.pause(id, error.retry_after, handle);
                if has_failed_before {
                    self.fence(id, &error.cause, handle);
                }
            }
            BindOutcome::Refused(error) if was_stale && error.retry_after.is_zero() => self.make_ready(id, handle),
            BindOutcome::Refused(error) if cycle.is_in_doubt() => {
                self.pause(id, error.retry_after, handle);
                self.fence(id, &error.cause, handle);
            }
            BindOutcome::Refused(RequestError { cause, retry_after }) => {
                if cycle.keeps_node_if_refused && handle.pods.failures(id) < FAILURES_WHILE_KEEPING_NODE {
                    handle.evaluator.cache_mut().nominate(&pod, Some(&cycle.node));
                }
                let failure = Failure::error(format!("binding to node {} was refused: {cause}", cycle.node));
                self.abort(id, Some(failure), retry_after, handle);
            }
        }
    }

    /// Keeps the room, and sends the binding again after a delay of `at_least`.
    fn pause(&mut self, id: PodId, at_least: Duration, handle: &mut Handle<'_>) {
        let until = handle.pods.count_failure(id, handle.now).max(handle.now + at_least);
        self.cycle(id).state = CycleState::Pausing;
        self.set_timer(id, Some(until));
    }

    /// Changes the pod's status, so that a binding that is still on its way will be refused.
    fn fence(&mut self, id: PodId, cause: &str, handle: &mut Handle<'_>) {
        // The version makes the message new, and so makes the write a change.
        let version = handle.pods.pod(id).version;
        let node = &self.cycle(id).node;
        let message = format!("binding to node {node} at resourceVersion {version} has an unknown outcome: {cause}");
        self.report(id, Some(Failure::error(message).0), handle);
    }

    /// The watch has not shown an accepted binding in time, so the server is asked.
    pub(super) fn confirmation_is_late(&mut self, uid: &Uid, handle: &mut Handle<'_>) {
        let Some(id) = handle.pods.id(uid).filter(|id| self.get(*id).is_some()) else { return };
        let cycle = self.cycle(id);
        if matches!(cycle.state, CycleState::Accepted | CycleState::BeingRead) {
            cycle.state = CycleState::BeingRead;
            self.expiries += 1;
            handle.outbox.send(Command::Read(Arc::clone(handle.pods.pod(id))));
        }
    }

    /// Issues the `Scheduled` event, once.
    pub(super) fn announce(&mut self, id: PodId, pod: Arc<Pod>, handle: &mut Handle<'_>) {
        let cycle = self.cycle(id);
        if !std::mem::replace(&mut cycle.announced, true) {
            let (waited, attempts) = handle.pods.effort(id, handle.now);
            handle.outbox.send(Command::Scheduled { pod, node: cycle.node.clone(), waited, attempts });
        }
    }
}
