//! An assumed pod's way from its decision to its confirmation.
//!
//! ```text
//!   Unwritten ─▶ Writing ─▶ Waiting ─▶ Held ─▶ Ready ─▶ Binding ─▶ Accepted ─▶ (the watch shows it)
//!   └── only with a reservation ──┘   (gang)     ▲         │ unknown   │ expired, and not bound after all
//!                                                └── Pausing ◀─────────┘
//! ```
//!
//! From any stage the pod can be seen bound or deleted. It gives up its room for any other cause only while no
//! binding of it is in flight or in doubt.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use stowage_framework::{Slot, Write};
use stowage_model::{Name, Pod, Uid, Version};

use super::attempt::Failure;
use super::reservation::Reserved;
use super::{Engine, Purpose};
use crate::gangs::Standing;
use crate::queue::PodId;
use crate::{Binder, Command, Ticket, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its reservation waits for a slot.
    Unwritten,
    Writing(Ticket),
    /// For the reservation's conditions.
    Waiting,
    /// For the rest of its gang.
    Held,
    /// Its binding waits for a slot.
    Ready,
    Binding(Ticket),
    /// Before its binding is sent again.
    Pausing,
    /// The server said yes. With `asked`, the watch has been too slow and the pod is being read.
    Accepted {
        asked: bool,
    },
}

pub(super) struct Flight {
    pub node: Name,
    pub stage: Stage,
    pub reserved: Reserved,
    pub barrier: Option<Rc<Barrier>>,
    /// It does not go straight to its binding, so other schedulers are told of it through a nomination.
    pub is_slow: bool,
    /// Room was made for it, or its gang has started: it keeps its node as a nomination if its binding is refused.
    pub has_claim: bool,
    /// The pod's version in the last binding, once one has been sent.
    pub sent: Option<Version>,
    pub sent_at: Time,
    /// The pod's version in the last binding that may still land. A later version fences it and all before it.
    pub doubt: Option<Version>,
    pub announced: bool,
    /// The cache's count of disturbances when the node was last known to suit it, unless the pod has changed since.
    pub checked: Option<u64>,
    pub timer: Option<Time>,
}

/// Keeps a gang's members from binding until all can.
pub(super) struct Barrier {
    pub members: Vec<Uid>,
    pub timeout: Option<Duration>,
    pub waiting: Cell<usize>,
}

impl Engine {
    /// Assumes a pod on a node, and sets it on its way.
    pub(super) fn launch(&mut self, id: PodId, slot: Slot, reserved: Reserved, barrier: Option<Rc<Barrier>>) {
        let pod = Arc::clone(&self.pending[id].pod);
        let has_claim = pod.template.group.is_some() || self.cache.nominations.node_of(&pod.uid).is_some();
        self.queue.remove(id);
        self.take_seat(&pod, slot, &reserved);
        self.gangs
            .set(&pod, if barrier.is_some() && !self.settings.offline { Standing::Held } else { Standing::Assumed });
        let node = self.cache.node(slot).name.clone();
        if self.settings.offline {
            self.apply_at_once(&reserved);
            self.pending.remove(id);
            return self.commands.push(Command::Bind { ticket: 0, pod, node, binder: Binder::Api(reserved.binding) });
        }
        let is_slow = reserved.is_slow() || barrier.is_some();
        let stage = if is_slow { Stage::Unwritten } else { Stage::Ready };
        let timeout = reserved.timeout.into_iter().chain(barrier.as_ref().and_then(|barrier| barrier.timeout)).min();
        let (sent, doubt, timer, checked) = (None, None, None, Some(self.cache.disturbances));
        let flight = Flight {
            node,
            stage,
            reserved,
            barrier,
            is_slow,
            has_claim,
            sent,
            sent_at: self.now,
            doubt,
            announced: false,
            checked,
            timer,
        };
        (self.pending[id].flight, self.pending[id].answer) = (Some(Box::new(flight)), None);
        if is_slow {
            self.set_timer(id, timeout.map(|timeout| self.now.saturating_add(timeout)));
            self.report(id, None);
        }
        self.outbox.push_back(id);
    }

    pub(super) fn flight(&mut self, id: PodId) -> &mut Flight {
        self.pending[id].flight.as_mut().expect("only assumed pods are on their way")
    }

    /// Moves the pods in the outbox on, for as long as there are slots.
    pub(super) fn send_what_waits(&mut self) {
        while self.slots_in_use < self.settings.binding_slots
            && let Some(id) = self.outbox.pop_front()
        {
            match self.pending.get(id).and_then(|entry| entry.flight.as_ref()).map(|flight| flight.stage) {
                Some(Stage::Unwritten) => self.send_steps(id),
                Some(Stage::Waiting) => self.ask_conditions(id),
                Some(Stage::Ready) => self.send_binding(id),
                _ => {}
            }
        }
    }

    /// The pod's own preparations are done.
    pub(super) fn prepared(&mut self, id: PodId) {
        self.flight(id).stage = Stage::Held;
        match self.flight(id).barrier.clone() {
            Some(barrier) => self.arrive(&barrier),
            None => self.make_ready(id),
        }
    }

    pub(super) fn make_ready(&mut self, id: PodId) {
        self.set_timer(id, None);
        (self.flight(id).stage, self.flight(id).barrier) = (Stage::Ready, None);
        self.gangs.set(&self.pending[id].pod, Standing::Assumed);
        self.outbox.push_back(id);
    }

    fn arrive(&mut self, barrier: &Rc<Barrier>) {
        barrier.waiting.update(|waiting| waiting - 1);
        if barrier.waiting.get() > 0 {
            return;
        }
        // A node can go bad during the wait, and then none of them may be bound.
        let members = self.behind(barrier);
        match members.iter().find(|id| !self.still_suits(**id)) {
            Some(&id) => self.abort(id, Some(Failure::error("its node no longer suits it")), Duration::ZERO),
            None => members.into_iter().for_each(|id| self.make_ready(id)),
        }
    }

    fn behind(&self, barrier: &Rc<Barrier>) -> Vec<PodId> {
        let own = |id: &PodId| self.pending[*id].flight.as_ref()?.barrier.as_ref().map(|own| Rc::ptr_eq(own, barrier));
        barrier.members.iter().filter_map(|uid| self.pending.id(uid)).filter(|id| own(id) == Some(true)).collect()
    }

    pub(super) fn set_timer(&mut self, id: PodId, time: Option<Time>) {
        if let Some(old) = std::mem::replace(&mut self.flight(id).timer, time) {
            self.flight_timers.remove(&(old, id));
        }
        self.flight_timers.extend(time.map(|time| (time, id)));
    }

    pub(super) fn tick_flights(&mut self) {
        while let Some(&(_, id)) = self.flight_timers.first().filter(|(time, _)| *time <= self.now) {
            if self.flight(id).stage == Stage::Pausing {
                self.make_ready(id);
            } else {
                let message = format!("timed out waiting for {}", self.flight(id).awaited());
                self.abort(id, Some(Failure::error(message)), Duration::ZERO);
            }
        }
        while let Some(uid) = self.cache.expire(self.now) {
            self.expired(&uid);
        }
    }

    /// The watch shows the pod bound, `here` on the node that it was assumed on.
    pub(super) fn landed(&mut self, id: PodId, pod: &Arc<Pod>, here: bool) {
        let Some(flight) = self.pending[id].flight.as_mut() else { return };
        let (barrier, stage) = (flight.barrier.take(), flight.stage);
        if here {
            flight.reserved.rollback.clear();
            if flight.sent.is_some() {
                self.announce(id, Arc::clone(pod));
            }
        }
        self.end_flight(id, "");
        barrier.iter().filter(|_| stage != Stage::Held).for_each(|barrier| self.arrive(barrier));
    }

    /// Gives up an assumed pod's room, and has it tried again once its reservation is rolled back: at once, or after
    /// a `failure` with a delay of `at_least`.
    pub(super) fn abort(&mut self, id: PodId, failure: Option<Failure>, at_least: Duration) {
        let until = if failure.is_some() { self.count_failure(id).max(self.now + at_least) } else { self.now };
        let pod = Arc::clone(&self.pending[id].pod);
        let rolling_back = self.end_flight_until(id, "could not be bound", until);
        self.cache.forget(&pod.uid);
        if pod.terminating {
            return self.remove_pod(&pod.uid);
        }
        self.mark_pending(id);
        (self.pending[id].awaits, self.pending[id].class) = (rolling_back, 0);
        if let Some(Failure(condition)) = failure {
            self.report(id, Some(condition));
        }
        if rolling_back.is_none() {
            self.queue.delay(self.order(id), until);
        }
    }

    /// The reply that a pod waits for has come: it goes back to the queue once `rollback` is made too.
    pub(super) fn resume_after(&mut self, ticket: Ticket, uid: &Uid, rollback: Vec<Write>, until: Time) {
        let next = self.roll_back(uid, rollback, until);
        if let Some(id) = self.take_awaiting(ticket, uid) {
            self.pending[id].awaits = next;
            if next.is_none() {
                self.queue.delay(self.order(id), until);
            }
        }
    }

    /// Ends the flight of a pod that is leaving the engine, if it has one.
    pub(super) fn end_flight(&mut self, id: PodId, fate: &str) {
        if self.pending[id].flight.is_some() {
            self.end_flight_until(id, fate, self.now);
        }
    }

    /// Rolls back the pod's reservation and takes its unbound gang with it. Returns the reply to wait for, if any.
    fn end_flight_until(&mut self, id: PodId, fate: &str, until: Time) -> Option<Ticket> {
        self.set_timer(id, None);
        self.forget_condition_reads(id);
        let Flight { stage, reserved, barrier, .. } = *self.pending[id].flight.take()?;
        let pod = Arc::clone(&self.pending[id].pod);
        let peers = barrier.map(|barrier| self.behind(&barrier)).unwrap_or_default();
        peers.iter().for_each(|peer| self.flight(*peer).barrier = None);
        for peer in peers {
            self.abort(peer, Some(Failure::error(format!("its gang was rolled back: {pod} {fate}"))), Duration::ZERO);
        }
        match stage {
            Stage::Unwritten => {
                self.drop_overlays(&reserved);
                None
            }
            Stage::Writing(ticket) => {
                if let Some(Purpose::Steps(writing)) = self.tickets.get_mut(&ticket) {
                    writing.abandoned = Some((reserved.rollback, until));
                }
                Some(ticket)
            }
            _ => self.roll_back(&pod.uid, reserved.rollback, until),
        }
    }

    fn roll_back(&mut self, uid: &Uid, writes: Vec<Write>, until: Time) -> Option<Ticket> {
        (!writes.is_empty()).then(|| {
            self.ask(Purpose::Rollback(uid.clone(), writes.clone(), until), |ticket| Command::Write { ticket, writes })
        })
    }
}

impl Flight {
    fn awaited(&self) -> String {
        match self.stage {
            Stage::Held => "the rest of its gang".to_owned(),
            _ => format!("what {} reserved on node {}", self.reserved.plugins.join(" and "), self.node),
        }
    }
}
