//! Runs plugins on pods, against the scheduler cache. It knows nothing of the queue, and issues no command.

use std::rc::Rc;
use std::sync::Arc;

use stowage_framework::host::Stage;
use stowage_framework::{Refusal, Slot};
use stowage_model::{AnyObject, Condition, Pod, Reason};

use crate::cache::SchedulerCache;
use crate::decide::{CycleContext, Decider, Judge, unavailable};
use crate::equivalence::{AnyColumn, OnRefusal, Plan};
use crate::failure::Failure;
use crate::guard::guard;
use crate::pod_info::PodInfo;
use crate::protocol::Time;
use crate::reservation::{Overlay, Reserved};
use crate::settings::Settings;
use crate::stats::Stats;

/// The two caches, and the profiles that judge pods against them.
pub(crate) struct Evaluator {
    settings: Settings,
    cache: SchedulerCache,
    decider: Decider,
    overlays_made: u64,
    plugin_panics: u64,
}

impl Evaluator {
    pub fn new(settings: Settings) -> Self {
        let cache = SchedulerCache::for_profiles(&settings);
        Self { cache, decider: Decider::new(&settings), settings, overlays_made: 0, plugin_panics: 0 }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn cache(&self) -> &SchedulerCache {
        &self.cache
    }

    pub fn cache_mut(&mut self) -> &mut SchedulerCache {
        &mut self.cache
    }

    pub fn decider_mut(&mut self) -> &mut Decider {
        &mut self.decider
    }

    /// The pod's plan, with its counts ready for use. Replicas share one until something that was read for it changes.
    pub fn plan(&mut self, info: &PodInfo) -> Rc<Plan> {
        let is_shared = self.decider.is_cached() && !self.cache.is_summed_as_nominee(&info.pod);
        let plan = match info.replicas.plan().filter(|plan| is_shared && plan.is_current(&self.cache)) {
            Some(plan) => plan,
            None => {
                let plan = self.derive(&info.pod, info.profile, OnRefusal::Stop);
                if info.replicas.are_several() {
                    plan.columns().for_each(AnyColumn::expect_reuse);
                }
                info.replicas.share_plan((is_shared && !plan.personal).then(|| Rc::clone(&plan)));
                plan
            }
        };
        self.ready_counts(&plan);
        plan
    }

    /// Makes the counts of `plan` ready for use, as the cache now is.
    pub fn ready_counts(&mut self, plan: &Plan) {
        if self.decider.is_cached() {
            self.cache.ready_counts(&plan.counts);
        } else {
            self.cache.recount_pods(&plan.counts);
        }
    }

    /// A new plan, whose counts are not ready.
    pub fn derive(&mut self, pod: &Pod, profile: usize, on_refusal: OnRefusal) -> Rc<Plan> {
        self.derive_from(pod, profile, on_refusal, |_| true)
    }

    /// The same, of only the filters that guard room. No other plugin hears of the pod.
    pub fn derive_for_room(&mut self, info: &PodInfo) -> Rc<Plan> {
        // No decision may follow, which is when columns are usually swept.
        self.decider.columns_mut().sweep_if_crowded();
        self.derive_from(&info.pod, info.profile, OnRefusal::GoOn, Stage::guards_room)
    }

    fn derive_from(
        &mut self,
        pod: &Pod,
        profile: usize,
        on_refusal: OnRefusal,
        is_wanted: impl Fn(&Stage) -> bool,
    ) -> Rc<Plan> {
        let profile = (profile, &self.settings.profiles[profile]);
        let columns = self.decider.columns_mut();
        let derive = |cache: &mut _| Plan::derive(pod, profile, on_refusal, is_wanted, cache, columns);
        let plan = self.cache.without_own_nomination(pod, derive);
        self.plugin_panics += u64::from(plan.panicked);
        plan
    }

    /// The context in which a pod is judged, before extenders have had a say. The plan's counts must be ready.
    pub fn context<'a>(&'a self, pod: &'a Arc<Pod>, plan: &'a Rc<Plan>) -> CycleContext<'a> {
        CycleContext::new(pod, plan, &self.settings.profiles[plan.profile], &self.cache)
    }

    /// Runs plugins on a pod. A panic fails this attempt alone.
    pub fn decide<T>(
        &mut self,
        info: &PodInfo,
        plan: &Rc<Plan>,
        work: impl FnOnce(&mut Decider, CycleContext<'_>) -> T,
    ) -> Result<T, Failure> {
        let cycle = CycleContext {
            extender_verdicts: info.answers.nodes.as_deref(),
            ..CycleContext::new(&info.pod, plan, &self.settings.profiles[plan.profile], &self.cache)
        };
        guard(|| work(&mut self.decider, cycle)).map_err(|panic| {
            self.plugin_panics += 1;
            self.decider.drop_results(plan);
            Failure::error(plan.blame(cycle.profile, &panic))
        })
    }

    /// The best node for the pod, if any fits.
    pub fn choose(&mut self, info: &PodInfo, plan: &Rc<Plan>) -> Result<Option<Slot>, Failure> {
        self.decide(info, plan, |decider, cycle| decider.choose(cycle))?.map_err(Failure::error)
    }

    /// What the pod needs on the node in `slot` besides room. Nothing changes until [`Evaluator::assume`].
    pub fn reserve(&mut self, info: &PodInfo, plan: &Rc<Plan>, slot: Slot, now: Time) -> Result<Reserved, Failure> {
        let first_overlay = self.overlays_made;
        let reserved = self.decide(info, plan, |_, cycle| Reserved::for_pod(cycle, slot, now, first_overlay))??;
        self.overlays_made += reserved.overlays().len() as u64;
        Ok(reserved)
    }

    /// Charges a pod to its node, and lays its reservation over the watched objects.
    pub fn assume(&mut self, pod: &Arc<Pod>, slot: Slot, overlays: &[Overlay]) {
        self.decider.count_placement();
        self.cache.assume(Arc::clone(pod), slot);
        self.cache.change_objects(|store| overlays.iter().for_each(|it| store.assume(it.id, &it.object)));
    }

    /// Lays an object that someone else is writing over the watched one, and returns the overlay's id.
    pub fn lay_over(&mut self, object: &Arc<dyn AnyObject>) -> u64 {
        let id = self.overlays_made;
        self.overlays_made += 1;
        self.cache.change_objects(|store| store.assume(id, object));
        id
    }

    /// Takes back overlays whose writes will not be made.
    pub fn drop_overlays(&mut self, overlays: &[Overlay]) {
        self.cache.change_objects(|store| overlays.iter().for_each(|it| store.settle(it.id, &it.object, None)));
    }

    /// Whether an assumed pod can still go to the node in `slot`.
    pub fn still_suits(&mut self, info: &PodInfo, slot: Slot) -> bool {
        let mut plan = self.plan(info);
        if plan.refusal.is_some() {
            // A refusal may be due to the pod's own room or reservation, as when it has filled its quota. So it does not
            // count here; but it cut the plan short, and the filters after it must still be asked.
            plan = self.derive(&info.pod, info.profile, OnRefusal::GoOn);
            self.cache.ready_counts(&plan.counts);
        }
        !plan.panicked && self.decide(info, &plan, |_, cycle| Judge::new(cycle).still_suits(slot)).unwrap_or(false)
    }

    /// The condition that a refusal gives a pod. A hold gives none.
    pub fn condition_for(&self, refusal: &Refusal) -> Option<Condition> {
        let (reason, message) = match refusal {
            Refusal::Hold(_) => return None,
            Refusal::Unschedulable(why) => (Reason::Unschedulable, unavailable(self.cache.nodes().len(), why).into()),
            _ => (Reason::SchedulerError, refusal.cause().into()),
        };
        Some(Condition { reason, message })
    }

    /// Counts a panic that was caught outside [`Evaluator::decide`], and words it.
    pub fn panicked(&mut self, panic: &str) -> String {
        self.plugin_panics += 1;
        format!("a plugin panicked: {panic}")
    }

    /// Drops what is kept only to make the next pending pod quicker.
    pub fn rest(&mut self) {
        if self.cache.placed_pods().len() == 0 {
            self.decider.clear_unused();
        } else {
            self.decider.drop_idle();
        }
    }

    pub fn add_stats(&self, stats: &mut Stats) {
        stats.totals.plugin_panics = self.plugin_panics;
        self.cache.add_stats(stats);
        self.decider.add_stats(stats);
    }
}
