//! All that the plugins take from one pod.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;
use stowage_framework::facet::{self, Mask};
use stowage_framework::host::{CountFilterRule, CountScoreRule, Enabled, EvictionInput, Read, Stage};
use stowage_framework::{Context, Count, Facets, Profile, Refusal};
use stowage_model::storage::Claim;
use stowage_model::{Kind, Pod, Uid};

use super::column::AnyColumn;
use super::{EquivalenceCache, FilterColumn, Ledger, ScoreColumn, SumColumn};
use crate::cache::SchedulerCache;
use crate::counts::{CountIndex, DomainCount};
use crate::guard::guard;

/// One stage's part in a plan.
pub(crate) struct PlanStep<T> {
    /// Its place in the profile.
    pub stage: usize,
    pub weight: i32,
    pub rule: T,
}

pub(crate) enum Check {
    Node(Rc<FilterColumn>),
    /// With its counts' places in [`Plan::counts`].
    Counts(Rc<Box<dyn CountFilterRule>>, Range<usize>),
}

impl Check {
    /// Whether placing another pod could make a node pass that did not.
    pub fn is_improvable(&self) -> bool {
        match self {
            Self::Node(column) => column.reads.meets(facet::Pods::MASK),
            Self::Counts(rule, _) => rule.placements_may_help(),
        }
    }
}

pub(crate) enum Rating {
    Node(Rc<ScoreColumn>),
    Counts(Box<dyn CountScoreRule>, Range<usize>),
}

impl Rating {
    /// Its column, if it has one whose keys must be normalised.
    pub fn relative(&self) -> Option<&ScoreColumn> {
        match self {
            Self::Node(column) if column.rule.normalize().is_some() => Some(column),
            _ => None,
        }
    }
}

/// A pod's plugin inputs, each joined to its column or its counts. Replicas share one for as long as nothing that was
/// read for it changes.
#[derive(Default)]
pub(crate) struct Plan {
    pub profile: usize,
    /// Why the pod cannot be placed at all. The plan is then incomplete.
    pub refusal: Option<Refusal>,
    pub filters: SmallVec<[PlanStep<Check>; 8]>,
    pub scores: SmallVec<[PlanStep<Rating>; 6]>,
    pub sum: Option<Rc<SumColumn>>,
    /// The filters' counts, then the scores'.
    pub counts: SmallVec<[Rc<DomainCount>; 4]>,
    filter_counts: usize,
    /// The sorted UIDs of its claims, or the names of absent ones.
    pub claims: SmallVec<[Uid; 1]>,
    /// The inputs of the rules about whom it may evict.
    pub eviction_rules: SmallVec<[PlanStep<Box<dyn EvictionInput>>; 1]>,
    /// What was read for it: first to find out whether and where it fits, then for its scores.
    reads: Vec<Read>,
    fit_reads: usize,
    /// What its filters see of a node.
    pub facets: Mask,
    /// A filter may change its mind with no change in the cluster.
    pub has_uncached_filter: bool,
    pub has_uncached_score: bool,
    has_other_rule_about_pods: bool,
    /// A plugin asked which pod this is.
    pub personal: bool,
    /// A plugin panicked, and the refusal says so.
    pub panicked: bool,
    /// The cache's epoch when it was last known to be current.
    epoch: Cell<u64>,
    /// The stage that ran last, to name in case of a panic.
    running: Cell<Option<usize>>,
}

/// What deriving a plan does when a plugin refuses the pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnRefusal {
    Stop,
    /// Leaves out that stage, and asks the rest.
    GoOn,
}

impl Plan {
    /// Asks the stages of the profile that are wanted.
    pub fn derive(
        pod: &Pod,
        (index, profile): (usize, &Profile),
        on_refusal: OnRefusal,
        is_wanted: impl Fn(&Stage) -> bool,
        cache: &mut SchedulerCache,
        columns: &mut EquivalenceCache,
    ) -> Rc<Self> {
        let mut shared = Rc::new(Self { profile: index, epoch: cache.epoch().into(), ..Self::default() });
        let plan = Rc::get_mut(&mut shared).expect("just made");
        let reads = RefCell::new(Vec::with_capacity(16));
        let (nodes, store, count_index) = cache.for_planning();
        let cx = Context::new(pod, nodes, store.objects_into(&reads)).among(profile.stages());
        let claims = store.keeps(Kind::of::<Claim>());
        for claim in &pod.template.claims {
            let found = claims.then(|| cx.objects().get::<Claim>(pod.namespace(), &claim.name)).flatten();
            let uid = found.map(|it| it.meta.uid.clone()).filter(|uid| !uid.is_empty());
            plan.claims.push(uid.unwrap_or_else(|| claim.name.as_str().into()));
        }
        plan.claims.sort_unstable();

        let mut filter_reads = 0;
        let prepared = guard(|| {
            for (stage, enabled) in profile.stages().iter().enumerate().filter(|(_, it)| is_wanted(&it.stage)) {
                plan.running.set(Some(stage));
                let prepared = plan.prepare(stage, enabled, &cx, count_index, columns);
                if on_refusal == OnRefusal::Stop {
                    prepared?;
                }
                if enabled.point <= stowage_framework::Point::PostFilter {
                    (filter_reads, plan.filter_counts) = (reads.borrow().len(), plan.counts.len());
                }
            }
            Ok(())
        });
        plan.panicked = prepared.is_err();
        plan.refusal = match (prepared, &pod.spec().fault) {
            (Ok(Err(hold @ Refusal::Hold(_))), _) => Some(hold),
            (_, Some(fault)) => Some(Refusal::Error(fault.to_string())),
            (Ok(prepared), None) => prepared.err(),
            (Err(panic), None) => Some(Refusal::Error(plan.blame(profile, &panic))),
        };
        plan.personal = cx.is_personal();
        plan.reads = reads.take();
        plan.fit_reads = if plan.refusal.is_none() { filter_reads } else { plan.reads.len() };
        if plan.refusal.is_none() {
            plan.sum = Some(columns.sum(plan.scores.iter().filter_map(|step| match &step.rule {
                Rating::Node(column) if column.rule.normalize().is_none() => Some((step.weight, column)),
                _ => None,
            })));
        }
        shared
    }

    fn prepare(
        &mut self,
        stage: usize,
        enabled: &Enabled,
        cx: &Context<'_>,
        count_index: &mut CountIndex,
        columns: &mut EquivalenceCache,
    ) -> Result<(), Refusal> {
        let weight = enabled.weight;
        let mut declare = |counts: Vec<Count>| {
            let first = self.counts.len();
            self.counts.extend(counts.into_iter().map(|count| count_index.declare(count)));
            first..self.counts.len()
        };
        match &enabled.stage {
            Stage::Admit(admit) => admit.admit(cx)?,
            Stage::Filter(filter) => {
                if let Some(rule) = filter.rule(cx)? {
                    self.facets |= rule.reads();
                    self.has_uncached_filter |= !rule.cached();
                    let column = columns.filter(rule);
                    self.has_other_rule_about_pods |= column.reads_other_pods() && !filter.guards_room();
                    self.filters.push(PlanStep { stage, weight, rule: Check::Node(column) });
                }
            }
            Stage::CountFilter(filter) => {
                if let Some((rule, counts)) = filter.rule(cx)? {
                    let rule = Check::Counts(columns.count_filter(rule), declare(counts));
                    self.filters.push(PlanStep { stage, weight, rule });
                }
            }
            Stage::EvictionRule(rule) => {
                self.eviction_rules.extend(rule.rule(cx)?.map(|rule| PlanStep { stage, weight, rule }));
            }
            Stage::Score(score) => {
                if let Some(rule) = score.rule(cx)? {
                    self.has_uncached_score |= !rule.cached();
                    self.scores.push(PlanStep { stage, weight, rule: Rating::Node(columns.score(rule)) });
                }
            }
            Stage::CountScore(score) => {
                if let Some((rule, counts)) = score.rule(cx)? {
                    let rule = Rating::Counts(rule, declare(counts));
                    self.scores.push(PlanStep { stage, weight, rule });
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// What was read to find out whether and where the pod fits.
    pub fn reads(&self) -> &[Read] {
        &self.reads[..self.fit_reads]
    }

    /// Whether deriving it again would give the same.
    pub fn is_current(&self, cache: &SchedulerCache) -> bool {
        let is_current = self.epoch.get() == cache.epoch() || !cache.has_changed_since(self.epoch.get(), &self.reads);
        if is_current {
            self.epoch.set(cache.epoch());
        }
        is_current
    }

    /// Notes the stage that is about to run, to name its plugin in case of a panic.
    pub fn enter_stage(&self, stage: Option<usize>) {
        self.running.set(stage);
    }

    /// The stage that ran last.
    pub fn last_stage(&self) -> Option<usize> {
        self.running.get()
    }

    /// The filters that look at no other pod, such as taints and node affinity.
    pub fn filters_of_node_alone(&self) -> impl Iterator<Item = &Rc<FilterColumn>> {
        self.filters.iter().filter_map(move |step| match self.enter(step) {
            Check::Node(column) if !column.reads_other_pods() => Some(column),
            _ => None,
        })
    }

    /// Whether all its filters that look at a node's other pods are about room that those use up.
    pub fn only_lacks_room(&self) -> bool {
        !self.has_other_rule_about_pods
    }

    pub fn has_improvable_filter(&self) -> bool {
        self.filters.iter().any(|step| step.rule.is_improvable())
    }

    /// A priority such that the pod may evict none of that priority or a higher one.
    pub fn eviction_ceiling(&self) -> i64 {
        let ceilings = self.eviction_rules.iter().map(|step| step.rule.priority_ceiling().map_or(i64::MAX, i64::from));
        ceilings.max().unwrap_or(i64::MIN)
    }

    /// Whether the two have the same profile, and the same inputs to its rules about whom a pod may evict.
    pub fn evicts_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.eviction_rules, &other.eviction_rules);
        self.profile == other.profile
            && ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(|(ours, theirs)| ours.rule.equals(theirs.rule.as_any()))
    }

    pub fn filter_counts(&self) -> &[Rc<DomainCount>] {
        &self.counts[..self.filter_counts]
    }

    /// The rule of `step`, which is about to run.
    #[inline]
    pub fn enter<'a, T>(&self, step: &'a PlanStep<T>) -> &'a T {
        self.running.set(Some(step.stage));
        &step.rule
    }

    /// The message for a panic in the stage that ran last.
    pub fn blame(&self, profile: &Profile, panic: &str) -> String {
        match self.running.get() {
            Some(stage) => format!("plugin {} panicked: {panic}", profile.stages()[stage].plugin),
            None => format!("a score plugin panicked: {panic}"),
        }
    }

    pub fn columns(&self) -> impl Iterator<Item = &dyn AnyColumn> {
        let filters = self.filters.iter().filter_map(|step| match &step.rule {
            Check::Node(column) => Some(&**column as &dyn AnyColumn),
            Check::Counts(..) => None,
        });
        let scores = self.scores.iter().filter_map(|step| match &step.rule {
            Rating::Node(column) => Some(&**column as &dyn AnyColumn),
            Rating::Counts(..) => None,
        });
        filters.chain(scores).chain(self.sum.iter().map(|sum| &**sum as &dyn AnyColumn))
    }

    /// Drops the results of all its columns, after a panic or a disagreement.
    pub fn drop_results(&self, ledger: &Ledger) {
        self.columns().for_each(|column| column.drop_results(ledger));
    }
}
