//! Decisions about one pod. Nothing here changes the scheduler cache.
//!
//! There are two paths to each answer. The plain one runs every plugin on every node. The cached one combines
//! columns, and has the plain one confirm what it finds.

mod capacity;
mod cells;
mod diagnosis;
mod estimates;
mod holds;
mod judge;
mod nominees;
mod objections;
mod preemption;
mod prospect;
mod ranking;
mod scoring;
mod shortage;
mod stripped;

use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::host::Pass;
use stowage_framework::{Allowance, NodeSet, Outcome, Profile, Slot, Verdict};
use stowage_model::{Name, Pod};

pub(crate) use diagnosis::{Diagnosis, Refused, unavailable};
pub(crate) use judge::Judge;
pub(crate) use preemption::{Candidate, PreemptionOutcome};
pub(crate) use prospect::{Prospect, most_room};
pub(crate) use ranking::TrialRanking;
pub(crate) use scoring::plain_scores;
pub(crate) use shortage::Shortage;

use crate::cache::SchedulerCache;
use crate::equivalence::{Check, EquivalenceCache, Plan, PlanStep};
use crate::settings::Settings;
use crate::stats::Stats;

/// For each node that extenders were asked about, its extra score or why it will not do.
pub(crate) type ExtenderVerdicts = HashMap<Name, Result<i64, Name>>;

/// How much of each allowance a transaction has used up.
pub(crate) type Drawn = HashMap<Allowance, u32>;

/// A pod, and the world in which it is judged. The plan's counts must be ready.
#[derive(Clone, Copy)]
pub(crate) struct CycleContext<'a> {
    pub pod: &'a Arc<Pod>,
    pub plan: &'a Rc<Plan>,
    pub profile: &'a Profile,
    pub cache: &'a SchedulerCache,
    /// The node to try before all others.
    pub nominated: Option<Slot>,
    pub extender_verdicts: Option<&'a ExtenderVerdicts>,
    /// The only nodes to choose from.
    pub within: Option<&'a NodeSet>,
    /// Leave out the filters whose objections another placement could end.
    pub skips_improvable_filters: bool,
    /// What earlier evictions of the transaction have used up.
    pub drawn: Option<&'a Drawn>,
    /// The pods that are no victims, whatever the eviction rules say.
    pub spared: Option<&'a dyn Fn(&Pod) -> bool>,
}

impl<'a> CycleContext<'a> {
    /// One in which no extender has had a say.
    pub fn new(pod: &'a Arc<Pod>, plan: &'a Rc<Plan>, profile: &'a Profile, cache: &'a SchedulerCache) -> Self {
        let nominated = cache.nominated_slot(&pod.uid);
        Self {
            pod,
            plan,
            profile,
            cache,
            nominated,
            extender_verdicts: None,
            within: None,
            skips_improvable_filters: false,
            drawn: None,
            spared: None,
        }
    }

    /// The filters that apply.
    fn filters(self) -> impl Iterator<Item = &'a PlanStep<Check>> {
        self.plan.filters.iter().filter(move |step| !(self.skips_improvable_filters && step.rule.is_improvable()))
    }

    pub fn extenders_accept(&self, slot: Slot) -> bool {
        self.extender_score(slot).is_some()
    }

    /// The extenders' extra score for a node, unless they have not accepted it.
    fn extender_score(&self, slot: Slot) -> Option<i64> {
        self.extender_verdicts.map_or(Some(0), |extender_verdicts| {
            extender_verdicts.get(&self.cache.node(slot).name)?.as_ref().ok().copied()
        })
    }
}

/// The equivalence cache, and the scratch space for using it.
#[derive(Default)]
pub(crate) struct Decider {
    columns: EquivalenceCache,
    cached: bool,
    /// With the seed, this picks among equal nodes.
    placements: u64,
    disagreements: u64,
    seed: u64,
    budget: Option<usize>,
    few_nodes: usize,
    fitting: NodeSet,
    winners: NodeSet,
    cells: cells::Cells,
    scoring: scoring::Scratch,
    rankings: preemption::Rankings,
    /// By profile.
    estimates: HashMap<usize, estimates::Estimates>,
    hold_columns: holds::HoldColumns,
    closed_by_nominees: nominees::ClosedByNominees,
    capacities: capacity::Capacities,
    diagnoses: diagnosis::Diagnoses,
}

impl Decider {
    pub fn new(settings: &Settings) -> Self {
        Self {
            cached: settings.cached,
            seed: settings.seed,
            budget: settings.cache_bytes,
            few_nodes: settings.few_nodes,
            ..Self::default()
        }
    }

    pub fn is_cached(&self) -> bool {
        self.cached
    }

    /// Switches between the cached path and the plain one, and returns which it was on.
    pub fn use_cache(&mut self, cached: bool) -> bool {
        std::mem::replace(&mut self.cached, cached)
    }

    pub fn columns_mut(&mut self) -> &mut EquivalenceCache {
        &mut self.columns
    }

    pub fn placements(&self) -> u64 {
        self.placements
    }

    pub fn count_placement(&mut self) {
        self.placements += 1;
    }

    /// Forgets the placements of a transaction that was rolled back, so that it does not alter later draws.
    pub fn rewind_placements(&mut self, placements: u64) {
        self.placements = placements;
    }

    /// Drops the results of a plan's columns, which a panic may have left half made.
    pub fn drop_results(&self, plan: &Plan) {
        plan.drop_results(self.columns.ledger());
    }

    pub fn add_stats(&self, stats: &mut Stats) {
        stats.totals.disagreements = self.disagreements;
        self.columns.add_stats(stats);
    }

    /// The best node for the pod, if one fits; or a filter's error.
    pub fn choose(&mut self, cycle: CycleContext<'_>) -> Result<Option<Slot>, String> {
        let judge = Judge::new(cycle);
        if let Some(slot) = cycle.nominated.filter(|slot| cycle.extenders_accept(*slot) && judge.fits(*slot)) {
            return Ok(Some(slot));
        }
        if self.cached {
            let choice = self.choose_by(&judge, true)?;
            if choice.is_none_or(|slot| judge.fits(slot)) {
                return Ok(choice);
            }
            self.disagree(cycle, "chose a node that does not fit");
        }
        self.choose_by(&judge, false)
    }

    /// The nodes that pass every filter.
    pub fn fitting(&mut self, cycle: CycleContext<'_>) -> Result<&NodeSet, String> {
        self.find_fitting(&Judge::new(cycle), self.cached)?;
        Ok(&self.fitting)
    }

    /// Those of them that the extenders accept too.
    pub fn acceptable(&mut self, cycle: CycleContext<'_>) -> Result<&NodeSet, String> {
        self.find_acceptable(&Judge::new(cycle), self.cached)?;
        Ok(&self.fitting)
    }

    /// Drops all that is kept for pods that are no longer queued.
    pub fn clear_unused(&mut self) {
        self.drop_idle();
        self.columns.clear_unused();
    }

    /// Drops what is kept only for bursts.
    pub fn drop_idle(&mut self) {
        (self.rankings, self.estimates, self.diagnoses, self.capacities) = Default::default();
        self.closed_by_nominees = nominees::ClosedByNominees::default();
    }

    /// Counts a wrong answer of the cache, and drops the columns that gave it.
    fn disagree(&mut self, cycle: CycleContext<'_>, what: &str) {
        tracing::error!(pod = ?cycle.pod.to_string(), "the equivalence cache {what}; its columns are dropped");
        self.disagreements += 1;
        cycle.plan.drop_results(self.columns.ledger());
        self.drop_idle();
    }

    fn choose_by(&mut self, judge: &Judge<'_>, cached: bool) -> Result<Option<Slot>, String> {
        let cycle = judge.cycle;
        self.find_acceptable(judge, cached)?;
        let fitting = self.fitting.len();
        if fitting <= 1 {
            return Ok(self.fitting.first());
        }
        if self.winners.capacity() == self.fitting.capacity() {
            self.winners.clear();
        } else {
            self.winners = NodeSet::with_capacity(self.fitting.capacity());
        }
        if cached && fitting > self.few_nodes && cycle.extender_verdicts.is_none() && !cycle.plan.has_uncached_score {
            self.cells.find_winners(cycle, self.columns.ledger(), &self.fitting, fitting, &mut self.winners);
        } else {
            self.scoring.find_winners(cycle, &self.fitting, &mut self.winners);
        }
        Ok(self.winners.nth(self.draw(self.winners.len())))
    }

    /// A number below `choices`, from the seed and the number of placements so far (SplitMix64).
    fn draw(&self, choices: usize) -> usize {
        let mut bits = self.seed.wrapping_add(self.placements.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((u128::from(bits ^ (bits >> 31)) * choices as u128) >> 64) as usize
    }

    fn find_acceptable(&mut self, judge: &Judge<'_>, cached: bool) -> Result<(), String> {
        self.find_fitting(judge, cached)?;
        if judge.cycle.extender_verdicts.is_some() {
            self.fitting.retain(|slot| judge.cycle.extenders_accept(slot));
        }
        Ok(())
    }

    fn start_from_all_nodes(&mut self, cycle: CycleContext<'_>) {
        self.fitting.clone_from(cycle.cache.nodes().live());
        if let Some(within) = cycle.within {
            self.fitting.intersect(within);
        }
    }

    fn find_fitting(&mut self, judge: &Judge<'_>, cached: bool) -> Result<(), String> {
        let nodes = judge.cycle.cache.nodes();
        self.columns.turn(self.budget.unwrap_or((nodes.len() << 11).max(4 << 20)));
        self.start_from_all_nodes(judge.cycle);
        if cached && self.narrow_by_columns(judge) {
            return Ok(());
        }
        self.start_from_all_nodes(judge.cycle);
        let (mut verdict, mut failed) = (Verdict::default(), None);
        self.fitting.retain(|slot| {
            judge.judge(slot, &mut verdict);
            failed = failed.or((verdict.outcome() == Outcome::Failed).then_some(slot));
            verdict.fits()
        });
        failed.map_or(Ok(()), |slot| Err(judge.error_on(slot)))
    }

    /// Returns false if a filter failed on some node, and the plain path must decide.
    fn narrow_by_columns(&mut self, judge: &Judge<'_>) -> bool {
        let CycleContext { plan, cache, .. } = judge.cycle;
        let fitting = &mut self.fitting;
        let mut cold = smallvec::SmallVec::<[_; 8]>::new();
        for step in judge.cycle.filters() {
            match plan.enter(step) {
                Check::Node(column) => match column.passes(cache, self.columns.ledger()) {
                    Some(passes) if passes.failed => return false,
                    Some(passes) => fitting.intersect(&passes.nodes),
                    None => cold.push((step, column)),
                },
                Check::Counts(rule, counts) => {
                    for (index, count) in plan.counts[counts.clone()].iter().enumerate() {
                        for (here, nodes) in count.figures().classes() {
                            let mut verdict = Verdict::default();
                            rule.check(index, here, &judge.totals()[counts.clone()], &mut verdict);
                            match verdict.outcome() {
                                Outcome::Fits => {}
                                Outcome::Failed => return false,
                                _ => fitting.subtract(nodes),
                            }
                        }
                    }
                }
            }
        }
        // Cold filters come last, to visit only the nodes that are left.
        for (step, column) in cold {
            plan.enter(step);
            if column.rule.narrow(cache.nodes(), cache.store(), fitting) == Pass::Failed {
                return false;
            }
        }
        if !cache.holds().is_empty() && !fitting.is_empty() && !judge.holds().is_empty() {
            self.hold_columns.narrow(judge, fitting);
        }
        cache.nominations().len() == 0 || fitting.is_empty() || self.closed_by_nominees.narrow(judge, fitting).is_ok()
    }
}
