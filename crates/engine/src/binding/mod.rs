//! The binding cycles: all that happens to a pod between its decision and the watch showing it bound.
//!
//! This file starts and ends cycles. `preparing` writes reservations and waits for them, and `sending` binds.

mod cycle;
mod preparing;
mod sending;
mod window;

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use slab::Slab;
use stowage_framework::host::Read;
use stowage_framework::{Slot, Write};
use stowage_model::{Condition, Pod, Uid};

use crate::failure::Failure;
use crate::handle::Handle;
use crate::pending::{Notice, PodState};
use crate::protocol::{Ticket, Time};
use crate::queue::PodId;
use crate::reservation::{Overlay, Reserved};
use crate::settings::Settings;
use crate::stats::Stats;
use cycle::{Barrier, BindingCycle, CycleState};

/// A decision: a pod, its node, and what it needs there.
pub(crate) struct Assignment {
    pub id: PodId,
    pub slot: Slot,
    pub reserved: Reserved,
}

/// A command that has not been answered. It outlives its pod, since its reply frees a slot or settles overlays.
enum Request {
    /// With the extender that binds, if one does, and when it was sent.
    Bind(Uid, Option<usize>, Time),
    /// The writes of a reservation.
    Reserve {
        pod: Uid,
        overlays: Vec<Overlay>,
        abandoned: Option<Rollback>,
    },
    RollBack(Uid, Rollback),
}

/// The writes that undo a reservation, and the time before which its pod is not tried again.
struct Rollback {
    writes: Vec<Write>,
    retry_at: Time,
}

/// The cycle of every assumed pod.
#[derive(Default)]
pub(crate) struct BindingCycles {
    cycles: Slab<BindingCycle>,
    /// By pod id, the key of its cycle. Only the entries of assumed pods mean anything.
    keys: Vec<Option<u32>>,
    requests: HashMap<Ticket, Request>,
    window: window::Window,
    /// Pods whose next step waits for a slot. An entry that has lost its meaning is skipped.
    runnable: VecDeque<PodId>,
    timers: BTreeSet<(Time, PodId)>,
    /// What the checks of reservations have read.
    readers: BTreeSet<(Read, PodId)>,
    /// Pods that are pending again, until the engine's next step.
    returned: Vec<Uid>,
    refused: u64,
    unknown: u64,
    expiries: u64,
}

impl BindingCycles {
    pub fn new(settings: &Settings) -> Self {
        Self { window: window::Window::new(settings.binding_slots, settings.most_binding_slots()), ..Self::default() }
    }

    pub fn has_free_slot(&self) -> bool {
        self.window.free_slots() > 0
    }

    /// Whether [`BindingCycles::advance`] has anything to do.
    pub fn can_advance(&self) -> bool {
        self.has_free_slot() && !self.runnable.is_empty()
    }

    /// A pod whose binding has been given up. Each is given once.
    pub fn take_returned(&mut self) -> Option<Uid> {
        self.returned.pop()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time)
    }

    /// Whether every binding that was issued is known to have landed or not.
    pub fn is_settled(&self) -> bool {
        self.requests.values().all(|request| matches!(request, Request::RollBack(..))) && self.in_doubt() == 0
    }

    /// Assumes a pod on its node, and starts its cycle.
    pub fn start(&mut self, assignment: Assignment, handle: &mut Handle<'_>) {
        let timeout = assignment.reserved.timeout();
        self.start_behind(None, assignment, timeout, handle);
    }

    /// The same for a gang. If one member must wait for a reservation, none is bound until all are ready.
    pub fn start_together(&mut self, members: Vec<Assignment>, timeout: Option<Duration>, handle: &mut Handle<'_>) {
        let barrier = members.iter().any(|member| member.reserved.delays_binding()).then(|| {
            let uids = members.iter().map(|member| handle.pods.pod(member.id).uid.clone()).collect();
            Rc::new(Barrier { members: uids, unready: Cell::new(members.len()) })
        });
        // A volume or a device gets the time that its own plugin allows, and the others wait for it at least that long.
        let slowest = members.iter().filter_map(|member| member.reserved.timeout()).max();
        self.cycles.reserve(members.len());
        self.requests.reserve(members.len().min(self.window.free_slots()));
        for member in members {
            let timeout = member.reserved.timeout().or_else(|| timeout.map(|it| it.max(slowest.unwrap_or_default())));
            self.start_behind(barrier.clone(), member, timeout, handle);
        }
    }

    fn start_behind(
        &mut self,
        barrier: Option<Rc<Barrier>>,
        Assignment { id, slot, reserved }: Assignment,
        timeout: Option<Duration>,
        handle: &mut Handle<'_>,
    ) {
        handle.pods.take_out(id, PodState::Assumed);
        handle.pods.forget_answers(id);
        let pod = handle.pods.pod(id);
        let keeps_node_if_refused = handle.cache().member(&pod.uid).is_some() || handle.cache().is_nominated(&pod.uid);
        handle.evaluator.assume(pod, slot, reserved.overlays());
        if barrier.is_some() {
            handle.evaluator.cache_mut().mark_reserving(&pod.uid, true);
        }

        let must_wait = reserved.delays_binding() || barrier.is_some();
        let key = self.cycles.insert(BindingCycle {
            node: handle.cache().node(slot).name.clone(),
            state: if must_wait { CycleState::Unwritten } else { CycleState::Ready },
            reserved,
            barrier,
            is_nominated: must_wait,
            keeps_node_if_refused,
            last_sent: None,
            announced: false,
            checked_at: Some(handle.cache().disturbances()),
            timer: None,
        });
        if self.keys.len() <= id.0 {
            self.keys.resize(id.0 + 1, None);
        }
        self.keys[id.0] = Some(key as u32);
        if must_wait {
            self.set_timer(id, timeout.map(|timeout| handle.now.saturating_add(timeout)));
            self.report(id, None, handle);
        }
        self.runnable.push_back(id);
    }

    /// Moves cycles on, for as long as there are slots.
    pub fn advance(&mut self, handle: &mut Handle<'_>) {
        while self.has_free_slot()
            && let Some(id) = self.runnable.pop_front()
        {
            match self.get(id).map(|cycle| &cycle.state) {
                Some(CycleState::Unwritten) => self.write_reservation(id, handle),
                Some(CycleState::AwaitingChecks(_)) => self.check_reservation(id, handle),
                Some(CycleState::Ready) => self.send_binding(id, handle),
                _ => {}
            }
        }
    }

    /// Acts on the pauses and timeouts that have ended, and on the confirmations that are late.
    pub fn tick(&mut self, handle: &mut Handle<'_>) {
        while let Some(&(_, id)) = self.timers.first().filter(|(time, _)| *time <= handle.now) {
            if self.cycle(id).state == CycleState::Pausing {
                self.make_ready(id, handle);
            } else {
                let message = format!("timed out waiting for {}", self.cycle(id).awaited());
                self.abort(id, Some(Failure::error(message)), Duration::ZERO, handle);
            }
        }
        while let Some(uid) = handle.evaluator.cache_mut().expire(handle.now) {
            self.confirmation_is_late(&uid, handle);
        }
    }

    /// A newer value of an assumed pod has come, still unbound.
    pub fn pod_updated(&mut self, id: PodId, template_changed: bool, handle: &mut Handle<'_>) {
        let pod = Arc::clone(handle.pods.pod(id));
        let cache = handle.evaluator.cache_mut();
        if template_changed && let Some(slot) = cache.placed(&pod.uid).map(|placed| placed.slot) {
            cache.assume(Arc::clone(&pod), slot);
        }
        let cycle = self.cycle(id);
        if template_changed || pod.terminating {
            cycle.checked_at = None;
        }
        if cycle.is_in_doubt() || cycle.state == CycleState::BeingRead {
            cycle.doubt(pod.version);
        }
        match cycle.state {
            CycleState::BeingRead => self.make_ready(id, handle),
            CycleState::Unwritten
            | CycleState::Writing(_)
            | CycleState::AwaitingChecks(_)
            | CycleState::AwaitingGang
                if pod.terminating =>
            {
                self.abort(id, None, Duration::ZERO, handle);
            }
            _ => {}
        }
    }

    /// The watch shows one of our pods bound: `as_assumed` if to the node that we assumed it on.
    pub fn pod_bound(&mut self, id: PodId, pod: &Arc<Pod>, as_assumed: bool, handle: &mut Handle<'_>) {
        if self.get(id).is_none() {
            return;
        }
        let cycle = self.cycle(id);
        // Someone else has bound it, and its gang should not be rolled back for that.
        let barrier = cycle.barrier.take().filter(|_| cycle.state != CycleState::AwaitingGang);
        if as_assumed {
            cycle.reserved.take_rollback();
            if cycle.last_sent.is_some() {
                self.announce(id, Arc::clone(pod), handle);
            }
        }
        self.end(id, "was bound", handle.now, handle);
        if let Some(barrier) = barrier {
            self.member_is_ready(&barrier, handle);
        }
    }

    /// One of our pods is gone.
    pub fn pod_deleted(&mut self, id: PodId, handle: &mut Handle<'_>) {
        if self.get(id).is_some() {
            self.end(id, "was deleted", handle.now, handle);
        }
    }

    pub fn add_stats(&self, stats: &mut Stats) {
        stats.totals.refused_bindings = self.refused;
        stats.totals.unknown_bindings = self.unknown;
        stats.totals.expiries = self.expiries;
        stats.unknown_bindings = self.in_doubt();
        stats.index_entries += self.cycles.len() + self.timers.len() + self.readers.len();
    }

    fn in_doubt(&self) -> usize {
        self.cycles.iter().filter(|(_, cycle)| cycle.is_in_doubt()).count()
    }

    fn get(&self, id: PodId) -> Option<&BindingCycle> {
        Some(&self.cycles[(*self.keys.get(id.0)?)? as usize])
    }

    fn cycle(&mut self, id: PodId) -> &mut BindingCycle {
        &mut self.cycles[self.keys[id.0].expect("an assumed pod has a cycle") as usize]
    }

    fn set_timer(&mut self, id: PodId, time: Option<Time>) {
        if let Some(old) = std::mem::replace(&mut self.cycle(id).timer, time) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(time.map(|time| (time, id)));
    }

    fn report(&mut self, id: PodId, condition: Option<Condition>, handle: &mut Handle<'_>) {
        let cycle = self.cycle(id);
        let nominated = cycle.is_nominated.then(|| cycle.node.clone());
        handle.pods.report(id, condition.map(Notice::warning), nominated, handle.outbox);
    }

    /// Gives up an assumed pod's room. It is tried again once its reservation is rolled back: at once, or after a
    /// `failure` with a delay of `at_least`.
    fn abort(&mut self, id: PodId, failure: Option<Failure>, at_least: Duration, handle: &mut Handle<'_>) {
        let now = handle.now;
        let retry_at = if failure.is_some() { handle.pods.count_failure(id, now).max(now + at_least) } else { now };
        let pod = Arc::clone(handle.pods.pod(id));
        let rolling_back = self.end(id, "could not be bound", retry_at, handle);
        handle.evaluator.cache_mut().forget(&pod.uid);
        if pod.terminating {
            return handle.remove_pod(&pod.uid);
        }
        handle.evaluator.cache_mut().mark_pending(&pod);
        self.returned.push(pod.uid.clone());
        match rolling_back {
            Some(ticket) => handle.pods.take_out(id, PodState::RollingBack(ticket)),
            None => handle.pods.activate_at(id, retry_at),
        }
        if let Some(Failure(condition)) = failure {
            handle.report(id, Some(Notice::warning(condition)));
        }
    }

    /// Ends a cycle: rolls back its reservation, and aborts the members of its gang that wait with it, telling them of
    /// its `fate`. Returns the reply that the pod must wait for before it is tried again, if any.
    fn end(&mut self, id: PodId, fate: &str, retry_at: Time, handle: &mut Handle<'_>) -> Option<Ticket> {
        self.set_timer(id, None);
        self.forget_reads(id);
        let BindingCycle { state, mut reserved, barrier, .. } = self.cycles.remove(self.keys[id.0].take()? as usize);
        if let Some(barrier) = barrier {
            let failure = Failure::error(format!("its gang was rolled back: {} {fate}", handle.pods.pod(id)));
            let peers = self.behind(&barrier, handle);
            peers.iter().for_each(|peer| self.cycle(*peer).barrier = None);
            peers.into_iter().for_each(|peer| self.abort(peer, Some(failure.clone()), Duration::ZERO, handle));
        }
        let rollback = Rollback { writes: reserved.take_rollback(), retry_at };
        match state {
            CycleState::Unwritten => {
                handle.evaluator.drop_overlays(reserved.overlays());
                None
            }
            // The rollback must not overtake the writes that it undoes.
            CycleState::Writing(ticket) => {
                if let Some(Request::Reserve { abandoned, .. }) = self.requests.get_mut(&ticket) {
                    *abandoned = Some(rollback);
                }
                Some(ticket)
            }
            _ => self.roll_back(&handle.pods.pod(id).uid, rollback, handle.outbox),
        }
    }
}
