//! Bindings, and what each outcome proves.
//!
//! A binding whose outcome is unknown may land at any later time, so neither a refusal of the next one nor a read that
//! shows the pod unbound frees its room. Only seeing the pod bound, deleted or at a later version does: the binding
//! carries the version as a precondition. To bring that about, we change the pod's status.

use std::sync::Arc;
use std::time::Duration;

use stowage_model::{Pod, Uid, Version};

use super::attempt::Failure;
use super::flight::Stage;
use super::{Engine, Purpose};
use crate::decide::Judge;
use crate::gangs::Standing;
use crate::queue::PodId;
use crate::{BindOutcome, Binder, Command, Setback, Ticket};

/// An extender's binding has no precondition, so no later version fences it.
const NEVER_FENCED: Version = Version::MAX;

/// How long such a binding keeps room on a node that no longer suits its pod.
const UNFENCED_WAIT: Duration = Duration::from_secs(120);

/// After this many errors a pod no longer keeps its node while it waits to be tried again.
const FAILURES_WITH_A_CLAIM: u32 = 5;

impl Engine {
    pub(super) fn send_binding(&mut self, id: PodId) {
        if !self.still_suits(id) {
            let node = self.flight(id).node.clone();
            let is_over = self.flight(id).sent_at + UNFENCED_WAIT <= self.now || self.cache.live_slot(&node).is_none();
            let stuck = self.flight(id).doubt == Some(NEVER_FENCED) && is_over;
            if self.flight(id).doubt.is_none() || stuck {
                return self.abort(id, None, Duration::ZERO);
            }
            return self.pause(
                id,
                Setback { cause: "the node no longer suits the pod".into(), ..Setback::default() },
                true,
            );
        }
        let (pod, extender) = (Arc::clone(&self.pending[id].pod), self.extenders(id, |it| it.binds).next());
        let flight = self.flight(id);
        let binder = extender.map_or_else(|| Binder::Api(flight.reserved.binding.clone()), Binder::Extender);
        let node = flight.node.clone();
        flight.sent = Some(if extender.is_some() { NEVER_FENCED } else { pod.version });
        let ticket =
            self.ask(Purpose::Bind(pod.uid.clone(), extender), |ticket| Command::Bind { ticket, pod, node, binder });
        (self.flight(id).stage, self.flight(id).sent_at) = (Stage::Binding(ticket), self.now);
        (self.pending[id].touched, self.pending[id].reported) = (true, None);
        match extender {
            Some(extender) => self.open_call(&[extender]),
            None => self.slots_in_use += 1,
        }
    }

    /// Whether the pod can still go to its node, if either has changed since it was chosen.
    pub(super) fn still_suits(&mut self, id: PodId) -> bool {
        let disturbances = Some(self.cache.disturbances);
        if self.flight(id).checked == disturbances {
            return true;
        }
        let node = self.flight(id).node.clone();
        let Some(slot) = self.cache.live_slot(&node).filter(|_| !self.pending[id].pod.terminating) else {
            return false;
        };
        let plan = self.plan(id);
        let suits = self.decide(id, &plan, |_, cycle| Judge::new(cycle).still_suits(slot)).unwrap_or(false);
        self.flight(id).checked = disturbances.filter(|_| suits);
        suits
    }

    pub(super) fn binding_ended(&mut self, ticket: Ticket, uid: &Uid, outcome: BindOutcome) {
        self.totals.refused_bindings += u64::from(matches!(outcome, BindOutcome::Refused(_)));
        self.totals.unknown_bindings += u64::from(matches!(outcome, BindOutcome::Unknown(_)));
        let is_sent =
            |id: &PodId| self.pending[*id].flight.as_ref().is_some_and(|it| it.stage == Stage::Binding(ticket));
        let Some(id) = self.pending.id(uid).filter(is_sent) else { return };
        let pod = Arc::clone(&self.pending[id].pod);
        let flight = self.flight(id);
        // The pod has moved on, unbound, from the version that was sent: that explains a conflict, and fences.
        let overtaken = flight.sent.is_some_and(|sent| sent < pod.version);
        match outcome {
            BindOutcome::Bound => {
                (flight.stage, flight.doubt) = (Stage::Accepted { asked: false }, None);
                self.cache.await_confirmation(uid, self.now);
                self.announce(id, pod);
            }
            BindOutcome::Unknown(setback) => {
                flight.doubt = flight.sent.filter(|_| !overtaken);
                self.pause(id, setback, self.pending[id].failures > 0);
            }
            BindOutcome::Refused(setback) if overtaken && setback.retry_after.is_zero() => self.make_ready(id),
            BindOutcome::Refused(setback) if flight.doubt.is_some() => self.pause(id, setback, true),
            BindOutcome::Refused(setback) => self.refused(id, &setback),
        }
    }

    fn refused(&mut self, id: PodId, Setback { cause, retry_after }: &Setback) {
        let (node, has_claim) = (self.flight(id).node.clone(), self.flight(id).has_claim);
        let pod = Arc::clone(&self.pending[id].pod);
        if has_claim && self.pending[id].failures < FAILURES_WITH_A_CLAIM {
            self.cache.nominate(&pod, Some(&node));
        }
        self.abort(id, Some(Failure::error(format!("binding to node {node} was refused: {cause}"))), *retry_after);
    }

    /// Keeps the room, and sends the binding again after a delay. With `fence`, the pod's status is changed meanwhile.
    fn pause(&mut self, id: PodId, Setback { cause, retry_after }: Setback, fence: bool) {
        let until = self.count_failure(id).max(self.now + retry_after);
        self.flight(id).stage = Stage::Pausing;
        self.set_timer(id, Some(until));
        if fence {
            // The version makes the message new, and so the write a change.
            let (version, node) = (self.pending[id].pod.version, self.flight(id).node.clone());
            let message =
                format!("binding to node {node} at resourceVersion {version} has an unknown outcome: {cause}");
            self.report(id, Some(Failure::error(message).0));
        }
    }

    /// A newer value of an assumed pod has come, still unbound.
    pub(super) fn flight_updated(&mut self, id: PodId, template_changed: bool) {
        let pod = Arc::clone(&self.pending[id].pod);
        if template_changed && let Some(slot) = self.cache.placed(&pod.uid).map(|placed| placed.slot) {
            self.cache.assume(Arc::clone(&pod), slot);
            self.gangs.set(&pod, self.gangs.standing(&pod.uid).unwrap_or(Standing::Assumed));
        }
        let flight = self.flight(id);
        if template_changed || pod.terminating {
            flight.checked = None;
        }
        flight.doubt = flight.doubt.filter(|doubt| *doubt >= pod.version);
        match flight.stage {
            Stage::Accepted { asked: true } => {
                flight.doubt = flight.sent.filter(|sent| *sent >= pod.version);
                self.make_ready(id);
            }
            Stage::Unwritten | Stage::Writing(_) | Stage::Waiting | Stage::Held if pod.terminating => {
                self.abort(id, None, Duration::ZERO);
            }
            _ => {}
        }
    }

    /// The watch has not confirmed an accepted binding in time.
    pub(super) fn expired(&mut self, uid: &Uid) {
        let Some(id) = self.pending.id(uid) else { return };
        if let Some(Stage::Accepted { asked }) = self.pending[id].flight.as_mut().map(|flight| &mut flight.stage) {
            *asked = true;
            self.totals.expiries += 1;
            self.commands.push(Command::Read(Arc::clone(&self.pending[id].pod)));
        }
    }

    pub(super) fn announce(&mut self, id: PodId, pod: Arc<Pod>) {
        if !std::mem::replace(&mut self.flight(id).announced, true) {
            let (node, entry) = (self.flight(id).node.clone(), &self.pending[id]);
            let (waited, attempts) = (self.now.saturating_sub(entry.since), entry.attempts.max(1));
            self.commands.push(Command::Scheduled { pod, node, waited, attempts });
        }
    }

    /// A binding in doubt always has a timer, waits for a slot or is being sent again.
    pub(super) fn bindings_in_doubt(&self) -> usize {
        let sending = self.tickets.values().filter_map(|purpose| match purpose {
            Purpose::Bind(uid, _) => self.pending.id(uid),
            _ => None,
        });
        let ids = self.flight_timers.iter().map(|(_, id)| *id).chain(self.outbox.iter().copied()).chain(sending);
        ids.filter(|id| {
            self.pending.get(*id).and_then(|entry| entry.flight.as_ref()).is_some_and(|it| it.doubt.is_some())
        })
        .count()
    }
}
