//! Volumes, devices and whatever else plugins reserve for a pod before it is bound.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stowage_framework::host::{self, Read};
use stowage_framework::{Binding, Objects, Progress, Refusal, Reservation, Slot, Write};
use stowage_model::{AnyObject, Condition, Name, Pod, Reason, Uid};

use super::attempt::Failure;
use super::flight::Stage;
use super::{Engine, Purpose};
use crate::equivalence::Plan;
use crate::guard::guard;
use crate::queue::PodId;
use crate::{Command, Ticket, Time, WriteOutcome};

type Check = Box<dyn Fn(Objects<'_>) -> Progress>;

/// The reservations of all plugins for one pod, and its binding.
#[derive(Default)]
pub(super) struct Reserved {
    pub plugins: Vec<Name>,
    pub rollback: Vec<Write>,
    pub timeout: Option<Duration>,
    pub binding: Binding,
    writes: Vec<Write>,
    overlays: Vec<Overlay>,
    conditions: Vec<Check>,
    /// What the conditions last read.
    reads: Vec<Read>,
}

struct Overlay {
    id: u64,
    /// The place of its write.
    step: usize,
    object: Arc<dyn AnyObject>,
}

/// Steps that are being written. Their overlays must be settled whatever becomes of the pod.
pub(super) struct Writing {
    uid: Uid,
    overlays: Vec<Overlay>,
    /// The pod has given up: the rollback to make next, and when it may be tried again.
    pub abandoned: Option<(Vec<Write>, Time)>,
}

impl Reserved {
    pub fn is_slow(&self) -> bool {
        !self.writes.is_empty() || !self.conditions.is_empty()
    }

    fn add(&mut self, plugin: &Name, Reservation { steps, rollback, condition }: Reservation) {
        self.plugins.push(plugin.clone());
        for step in steps {
            self.overlays.extend(step.assumed.map(|object| Overlay { id: 0, step: self.writes.len(), object }));
            self.writes.push(step.write);
        }
        self.rollback.splice(..0, rollback);
        if let Some((check, timeout)) = condition {
            self.conditions.push(check);
            self.timeout = self.timeout.max(Some(timeout));
        }
    }
}

impl Engine {
    /// Asks the plugins what the pod needs on its node, and how to bind it. Nothing changes yet.
    pub(super) fn reserve(&mut self, id: PodId, plan: &Rc<Plan>, slot: Slot) -> Result<Reserved, Failure> {
        let now = SystemTime::UNIX_EPOCH + self.now;
        let mut reserved = self.decide(id, plan, |_, cycle| {
            let (node, objects) = (cycle.cache.node(slot), cycle.cache.store.objects());
            let mut reserved = Reserved::default();
            for (place, enabled) in cycle.profile.stages_from(stowage_framework::Point::Reserve) {
                plan.running.set(Some(place));
                match &enabled.stage {
                    host::Stage::Reserve(reserve) => match reserve.reserve(cycle.pod, node, objects, now) {
                        Ok(None) => {}
                        Ok(Some(reservation)) => reserved.add(&enabled.plugin, reservation),
                        Err(refusal) => return Err(reserve_failure(&enabled.plugin, &refusal)),
                    },
                    host::Stage::Bind(bind) => {
                        if let Some(binding) = bind.bind(cycle.pod, node) {
                            return Ok(Reserved { binding, ..reserved });
                        }
                    }
                    _ => {}
                }
            }
            Err(Failure::error("no plugin binds the pod"))
        })??;
        reserved.overlays.iter_mut().for_each(|overlay| overlay.id = self.next_serial());
        Ok(reserved)
    }

    /// Charges the pod and its reservation.
    pub(super) fn take_seat(&mut self, pod: &Arc<Pod>, slot: Slot, reserved: &Reserved) {
        self.decider.placements += 1;
        self.cache.assume(Arc::clone(pod), slot);
        self.cache.change_objects(|store| reserved.overlays.iter().for_each(|it| store.assume(it.id, &it.object)));
    }

    pub(super) fn drop_overlays(&mut self, reserved: &Reserved) {
        self.cache
            .change_objects(|store| reserved.overlays.iter().for_each(|it| store.settle(it.id, &it.object, None)));
    }

    /// With no cluster, the overlays become the objects.
    pub(super) fn apply_at_once(&mut self, reserved: &Reserved) {
        self.cache.change_objects(|store| reserved.overlays.iter().for_each(|it| store.put(Arc::clone(&it.object))));
        self.drop_overlays(reserved);
    }

    pub(super) fn send_steps(&mut self, id: PodId) {
        let reserved = &mut self.flight(id).reserved;
        let (writes, overlays) = (std::mem::take(&mut reserved.writes), std::mem::take(&mut reserved.overlays));
        if writes.is_empty() {
            return self.ask_conditions(id);
        }
        let writing = Writing { uid: self.pending[id].pod.uid.clone(), overlays, abandoned: None };
        self.slots_in_use += 1;
        let ticket = self.ask(Purpose::Steps(writing), |ticket| Command::Write { ticket, writes });
        self.flight(id).stage = Stage::Writing(ticket);
    }

    pub(super) fn steps_ended(
        &mut self,
        ticket: Ticket,
        writing: Writing,
        WriteOutcome { versions, error }: WriteOutcome,
    ) {
        self.slots_in_use -= 1;
        let Writing { uid, overlays, abandoned } = writing;
        self.cache.change_objects(|store| {
            overlays
                .iter()
                .for_each(|overlay| store.settle(overlay.id, &overlay.object, versions.get(overlay.step).copied()));
        });
        if let Some((rollback, until)) = abandoned {
            self.resume_after(ticket, &uid, rollback, until);
        } else if let Some(id) = self.pending.id(&uid) {
            self.flight(id).stage = Stage::Waiting;
            match error {
                Some(error) => self.abort(id, Some(Failure::error(error)), Duration::ZERO),
                None => self.outbox.push_back(id),
            }
        }
    }

    pub(super) fn ask_conditions(&mut self, id: PodId) {
        self.flight(id).stage = Stage::Waiting;
        self.forget_condition_reads(id);
        let (reads, conditions) = (RefCell::default(), std::mem::take(&mut self.flight(id).reserved.conditions));
        let objects = self.cache.store.objects_into(&reads);
        let worse = |so_far, progress| match (so_far, progress) {
            (failed @ Progress::Failed(_), _) | (failed, Progress::Ready) | (_, failed) => failed,
        };
        let progress = guard(|| conditions.iter().map(|check| check(objects)).fold(Progress::Ready, worse));
        self.totals.plugin_panics += u64::from(progress.is_err());
        match progress.unwrap_or_else(|panic| Progress::Failed(format!("a plugin panicked: {panic}"))) {
            Progress::Ready => self.prepared(id),
            Progress::Failed(cause) => self.abort(id, Some(Failure::error(cause)), Duration::ZERO),
            Progress::Waiting => {
                self.flight_readers.extend(reads.borrow().iter().map(|read| (*read, id)));
                let reserved = &mut self.flight(id).reserved;
                (reserved.conditions, reserved.reads) = (conditions, reads.take());
            }
        }
    }

    pub(super) fn forget_condition_reads(&mut self, id: PodId) {
        for read in std::mem::take(&mut self.flight(id).reserved.reads) {
            self.flight_readers.remove(&(read, id));
        }
    }
}

fn reserve_failure(plugin: &Name, refusal: &Refusal) -> Failure {
    let reason =
        if matches!(refusal, Refusal::Unschedulable(_)) { Reason::Unschedulable } else { Reason::SchedulerError };
    Failure(Condition { reason, message: format!("running Reserve plugin \"{plugin}\": {}", refusal.cause()).into() })
}
