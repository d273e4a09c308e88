//! The one way to ask "what if?".
//!
//! A transaction changes the real scheduler cache and keeps an undo log. So columns, counts, sums and gangs follow it
//! as they follow any change, and plugins need no second code path. But its changes wake nobody, and all of them are
//! undone when it is dropped.

use std::rc::Rc;
use std::sync::Arc;

use stowage_framework::{Allowance, MemberState, Profile, Slot};
use stowage_model::Pod;

use crate::cache::{PodRecord, SchedulerCache};
use crate::decide::{CycleContext, Decider, Drawn};
use crate::equivalence::{OnRefusal, Plan};
use crate::evaluator::Evaluator;
use crate::failure::Failure;
use crate::pod_info::PodInfo;
use crate::protocol::Time;
use crate::reservation::{Overlay, Reserved};

/// What takes back one change.
enum Undo {
    Pod(PodRecord),
    Placement {
        pod: PodRecord,
        overlays: Vec<Overlay>,
        /// The number of placements before it, on which the choice among equal nodes depends.
        placements: u64,
    },
    Draw(Allowance),
}

/// The length of the undo log at some moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark(usize);

/// Tentative placements and evictions. While it has none, it shows the cluster as it is.
pub(crate) struct Transaction<'a> {
    evaluator: &'a mut Evaluator,
    now: Time,
    log: Vec<Undo>,
    drawn: Drawn,
}

impl<'a> Transaction<'a> {
    pub fn begin(evaluator: &'a mut Evaluator, now: Time) -> Self {
        Self { evaluator, now, log: Vec::new(), drawn: Drawn::default() }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn evaluator(&self) -> &Evaluator {
        self.evaluator
    }

    pub fn cache(&self) -> &SchedulerCache {
        self.evaluator.cache()
    }

    pub fn profile(&self, place: usize) -> &Profile {
        &self.evaluator.settings().profiles[place]
    }

    /// See [`Evaluator::plan`].
    pub fn plan(&mut self, info: &PodInfo) -> Rc<Plan> {
        self.evaluator.plan(info)
    }

    /// A plan that is only to be compared with others.
    pub fn derive(&mut self, pod: &Pod, profile: usize) -> Rc<Plan> {
        self.evaluator.derive(pod, profile, OnRefusal::Stop)
    }

    /// See [`Evaluator::derive_for_room`].
    pub fn derive_for_room(&mut self, info: &PodInfo) -> Rc<Plan> {
        self.evaluator.derive_for_room(info)
    }

    /// See [`Evaluator::ready_counts`].
    pub fn ready_counts(&mut self, plan: &Plan) {
        self.evaluator.ready_counts(plan);
    }

    /// See [`Evaluator::decide`]. Proposals see the allowances that have been drawn.
    pub fn decide<T>(
        &mut self,
        info: &PodInfo,
        plan: &Rc<Plan>,
        work: impl FnOnce(&mut Decider, CycleContext<'_>) -> T,
    ) -> Result<T, Failure> {
        let drawn = Some(&self.drawn);
        self.evaluator.decide(info, plan, |decider, cycle| work(decider, CycleContext { drawn, ..cycle }))
    }

    /// See [`Evaluator::panicked`].
    pub fn panicked(&mut self, panic: &str) -> String {
        self.evaluator.panicked(panic)
    }

    /// Assumes a pod on the node in `slot`, with what it reserves there. The caller has checked that it fits.
    pub fn place(&mut self, info: &PodInfo, plan: &Rc<Plan>, slot: Slot) -> Result<Reserved, Failure> {
        let reserved = self.evaluator.reserve(info, plan, slot, self.now)?;
        let pod = self.cache().record(&info.pod.uid);
        let placements = self.evaluator.decider_mut().placements();
        self.push(Undo::Placement { pod, overlays: reserved.overlays().to_vec(), placements });
        self.evaluator.assume(&info.pod, slot, reserved.overlays());
        Ok(reserved)
    }

    /// Assumes a pod on the node in `slot`, and reserves nothing for it.
    pub fn place_unreserved(&mut self, pod: &Arc<Pod>, slot: Slot) {
        self.save(pod);
        self.evaluator.cache_mut().assume(Arc::clone(pod), slot);
    }

    /// Takes a pod off its node, as if it had been evicted and had gone. Returns what [`Transaction::restore`] needs.
    pub fn evict(&mut self, pod: &Pod) -> Option<PodRecord> {
        self.cache().placed(&pod.uid)?;
        let record = self.cache().record(&pod.uid);
        self.push(Undo::Pod(record.clone()));
        let cache = self.evaluator.cache_mut();
        let lifted = cache.lift(&pod.uid)?;
        cache.set_member(&lifted.pod, MemberState::Terminating, None);
        cache.suppose_devices_free(&lifted.pod, lifted.slot);
        Some(record)
    }

    /// Puts an evicted pod back.
    pub fn restore(&mut self, pod: &Pod, record: PodRecord) {
        self.save(pod);
        self.evaluator.cache_mut().restore(record);
    }

    /// Makes a pod pending, whether it was placed, pending or unknown.
    pub fn make_pending(&mut self, pod: &Arc<Pod>) {
        self.save(pod);
        let cache = self.evaluator.cache_mut();
        cache.lift(&pod.uid);
        cache.mark_pending(pod);
    }

    /// Takes away a pod's nomination, and returns the node that it was to, if that exists.
    pub fn unnominate(&mut self, pod: &Arc<Pod>) -> Option<Slot> {
        let node = self.cache().nominations().node_of(&pod.uid)?;
        let slot = self.cache().live_slot(node);
        self.save(pod);
        self.evaluator.cache_mut().nominate(pod, None);
        slot
    }

    /// Takes one from an allowance, such as a disruption budget.
    pub fn draw(&mut self, allowance: Allowance) {
        *self.drawn.entry(allowance.clone()).or_default() += 1;
        self.push(Undo::Draw(allowance));
    }

    pub fn savepoint(&self) -> Mark {
        Mark(self.log.len())
    }

    /// Undoes every change since `savepoint`.
    pub fn roll_back(&mut self, Mark(length): Mark) {
        while self.log.len() > length
            && let Some(undo) = self.log.pop()
        {
            match undo {
                Undo::Pod(record) => self.evaluator.cache_mut().restore(record),
                Undo::Placement { pod, overlays, placements } => {
                    self.evaluator.drop_overlays(&overlays);
                    self.evaluator.decider_mut().rewind_placements(placements);
                    self.evaluator.cache_mut().restore(pod);
                }
                Undo::Draw(allowance) => *self.drawn.entry(allowance).or_insert(1) -= 1,
            }
            if self.log.is_empty() {
                self.evaluator.cache_mut().end_transaction();
            }
        }
    }

    fn save(&mut self, pod: &Pod) {
        self.push(Undo::Pod(self.cache().record(&pod.uid)));
    }

    fn push(&mut self, undo: Undo) {
        if self.log.is_empty() {
            self.evaluator.cache_mut().begin_transaction();
        }
        self.log.push(undo);
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // A panic that gets this far is the engine's own, and the process is about to stop.
        if !std::thread::panicking() {
            self.roll_back(Mark(0));
        }
    }
}
