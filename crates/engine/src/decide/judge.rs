//! The plain way to filter one node: every plugin in order, and no column.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use smallvec::SmallVec;
use stowage_framework::host::{NodeRef, NodeState};
use stowage_framework::{Allowance, Facets, Objects, Outcome, Slot, Supposed, Totals, Trial, Verdict, facet};
use stowage_model::{Pod, Uid};

use super::CycleContext;
use crate::cache::{HoldBinding, may_have_devices};
use crate::counts::DomainCount;
use crate::equivalence::{Check, PlanStep};

/// Judges nodes for one pod.
pub(crate) struct Judge<'a> {
    pub cycle: CycleContext<'a>,
    totals: SmallVec<[Totals; 4]>,
    holds: OnceCell<HoldBinding>,
}

/// One node as the filters see it.
struct Evidence<'a> {
    slot: Slot,
    node: NodeRef<'a>,
    /// The value here of the plan's count at some place.
    here: &'a dyn Fn(usize) -> Option<u32>,
    totals: &'a [Totals],
}

impl<'a> Judge<'a> {
    pub fn new(cycle: CycleContext<'a>) -> Self {
        let totals = cycle.plan.filter_counts().iter().map(|count| count.figures().totals()).collect();
        Self { cycle, totals, holds: OnceCell::new() }
    }

    /// The holds that keep the pod out.
    pub fn holds(&self) -> &HoldBinding {
        self.holds.get_or_init(|| self.cycle.cache.binding_of(self.cycle.pod, self.cycle.profile))
    }

    pub(super) fn totals(&self) -> &[Totals] {
        &self.totals
    }

    pub fn fits(&self, slot: Slot) -> bool {
        self.judge(slot, &mut Verdict::default()).is_none()
    }

    pub fn outcome(&self, slot: Slot) -> Outcome {
        let mut verdict = Verdict::default();
        self.judge(slot, &mut verdict);
        verdict.outcome()
    }

    /// Leaves the objections of the first filter that has any in `verdict`, and returns its stage.
    pub fn judge(&self, slot: Slot, verdict: &mut Verdict) -> Option<usize> {
        let CycleContext { cache, pod, .. } = self.cycle;
        if cache.nominations().len() > 0 && cache.rivals(&cache.node(slot).name, pod).next().is_some() {
            return self.copy_of(slot).judge(verdict);
        }
        self.with_evidence(slot, |evidence| self.first_objection(evidence, verdict))
    }

    /// Calls `each` with the stage and the verdict of every filter that objects to the node as it is.
    pub fn each_objection(&self, slot: Slot, verdict: &mut Verdict, mut each: impl FnMut(usize, &Verdict)) {
        self.with_evidence(slot, |evidence| {
            for step in self.cycle.filters() {
                verdict.reset();
                self.check(step, evidence, verdict);
                if !verdict.fits() {
                    each(step.stage, verdict);
                }
            }
        });
    }

    /// Whether the pod would fit the node that it is assumed on, if it were not there.
    ///
    /// Counts are left out, since later pods were placed with this one in mind; so are filters on other objects, which
    /// would see its own reservation.
    pub fn still_suits(&self, slot: Slot) -> bool {
        let CycleContext { cache, plan, pod, .. } = self.cycle;
        let (mut state, mut verdict) = (cache.state(slot).clone(), Verdict::default());
        cache.placed(&pod.uid).into_iter().for_each(|placed| _ = state.remove(&placed.pod));
        for step in &plan.filters {
            if let Check::Node(column) = plan.enter(step)
                && !column.reads.meets(facet::Objects::MASK)
            {
                column.rule.check(NodeRef { state: &state, objects: cache.store().objects() }, &mut verdict);
            }
        }
        verdict.fits()
    }

    /// The message for a node on which a filter fails.
    pub fn error_on(&self, slot: Slot) -> String {
        let mut verdict = Verdict::with_reasons();
        let plugin = self.judge(slot, &mut verdict).map_or("", |stage| &self.cycle.profile.stages()[stage].plugin);
        let error = verdict.findings().last().map_or("", |finding| &finding.reason);
        format!("running \"{plugin}\" filter plugin: {error}")
    }

    /// A copy of the node to try changes on.
    pub fn copy_of(&self, slot: Slot) -> NodeCopy<'a, '_> {
        let changes = SmallVec::from_elem(0, self.totals.len());
        let CycleContext { cache, plan, pod, .. } = self.cycle;
        let gone = (plan.facets.meets(facet::Objects::MASK) && cache.evicts_for_devices(pod)).then(Vec::new);
        let state = cache.state(slot).clone();
        NodeCopy { judge: self, slot, state, changes, elsewhere: Vec::new(), gone, nominees: Vec::new() }
    }

    #[inline]
    fn with_evidence<T>(&self, slot: Slot, use_it: impl FnOnce(&Evidence<'_>) -> T) -> T {
        let CycleContext { cache, plan, .. } = self.cycle;
        let here = |count: usize| plan.counts[count].figures().at(slot);
        use_it(&Evidence { slot, node: cache.nodes().node_ref(slot, cache.store()), here: &here, totals: &self.totals })
    }

    /// Leaves hope on a node that lacks only devices, if this pod may evict for those.
    pub(super) fn settle(&self, verdict: &mut Verdict) {
        verdict.settle(|| self.cycle.cache.evicts_for_devices(self.cycle.pod));
    }

    /// An error counts only on a node that no other filter turns down, whatever their order.
    fn first_objection(&self, evidence: &Evidence<'_>, verdict: &mut Verdict) -> Option<usize> {
        verdict.reset();
        let mut failed = None;
        for step in self.cycle.filters() {
            self.check(step, evidence, verdict);
            match verdict.outcome() {
                Outcome::Fits => {}
                Outcome::Rejected => return Some(step.stage),
                Outcome::Hopeless => {
                    self.settle(verdict);
                    return Some(step.stage);
                }
                Outcome::Failed => {
                    failed = failed.or(Some(step));
                    verdict.reset();
                }
            }
        }
        if self.cycle.cache.holds().is_held(evidence.slot)
            && let Some(stage) = self.check_holds(evidence.slot, evidence.node.state, verdict)
        {
            return Some(stage);
        }
        failed.inspect(|step| self.check(step, evidence, verdict)).map(|step| step.stage)
    }

    #[inline]
    fn check(&self, step: &PlanStep<Check>, evidence: &Evidence<'_>, verdict: &mut Verdict) {
        match self.cycle.plan.enter(step) {
            Check::Node(column) => column.rule.check(evidence.node, verdict),
            Check::Counts(rule, counts) => {
                for (index, count) in counts.clone().enumerate() {
                    if verdict.fits() {
                        rule.check(index, (evidence.here)(count), &evidence.totals[counts.clone()], verdict);
                    }
                }
            }
        }
    }
}

/// A copy of one node with pods added or taken away, and what that does to the counts.
pub(crate) struct NodeCopy<'a, 'j> {
    judge: &'j Judge<'a>,
    slot: Slot,
    state: NodeState,
    /// For each of the filters' counts, how many more pods are on this node.
    changes: SmallVec<[i32; 4]>,
    /// The same for other nodes: the count's place, the node and the change.
    elsewhere: Vec<(usize, Slot, i32)>,
    /// The pods that were taken away, if their devices count as free.
    gone: Option<Vec<Uid>>,
    /// The rivals that were added and may have evicted for devices.
    nominees: Vec<Arc<Pod>>,
}

impl NodeCopy<'_, '_> {
    /// The pod must fit both with and without those nominated here, since they may never come.
    fn judge(&mut self, verdict: &mut Verdict) -> Option<usize> {
        let CycleContext { cache, pod, .. } = self.judge.cycle;
        let node = &cache.node(self.slot).name;
        if cache.rivals(node, pod).next().is_some() {
            cache.rivals(node, pod).for_each(|rival| self.add(rival));
            let wants_devices = |rival: &&Arc<Pod>| may_have_devices(rival) && cache.evicts_for_devices(rival);
            self.nominees.extend(cache.rivals(node, pod).filter(wants_devices).cloned());
            let objector = self.judge_as_it_is(verdict);
            self.nominees.clear();
            cache.rivals(node, pod).for_each(|rival| _ = self.take(rival));
            if objector.is_some() {
                return objector;
            }
        }
        self.judge_as_it_is(verdict)
    }

    fn judge_as_it_is(&self, verdict: &mut Verdict) -> Option<usize> {
        let figures = |(place, count): (usize, &Rc<DomainCount>)| {
            let elsewhere = self.elsewhere.iter().filter(|it| it.0 == place).map(|(_, slot, change)| (*slot, *change));
            count.figures().with(self.slot, elsewhere.chain([(self.slot, self.changes[place])]))
        };
        let (here, totals): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) =
            self.judge.cycle.plan.filter_counts().iter().enumerate().map(figures).unzip();
        let supposed =
            Supposed { slot: self.slot, gone: self.gone.as_deref().unwrap_or_default(), nominees: &self.nominees };
        let node = NodeRef { state: &self.state, objects: self.judge.cycle.cache.store().objects_supposing(&supposed) };
        self.judge
            .first_objection(&Evidence { slot: self.slot, node, here: &|count| here[count], totals: &totals }, verdict)
    }

    fn add(&mut self, pod: &Arc<Pod>) {
        self.state.add(Arc::clone(pod));
        self.count(pod, 1);
    }

    /// Takes a pod off this node, and returns whether it was there.
    fn take(&mut self, pod: &Arc<Pod>) -> bool {
        let was_here = self.state.remove(pod);
        if was_here {
            self.count(pod, -1);
        }
        was_here
    }

    /// The node of `pod`, if that is not this one.
    fn other_node_of(&self, pod: &Arc<Pod>) -> Option<Slot> {
        let is_here = self.pods().iter().any(|own| Arc::ptr_eq(own, pod));
        let placed = if is_here { None } else { self.judge.cycle.cache.placed(&pod.uid) };
        placed.map(|placed| placed.slot).filter(|slot| *slot != self.slot)
    }

    fn count_elsewhere(&mut self, pod: &Pod, slot: Slot, sign: i32) {
        let changes = self.judge.cycle.plan.filter_counts().iter().map(|count| sign * count.weight(pod));
        self.elsewhere.extend(changes.enumerate().filter(|(_, change)| *change != 0).map(|(at, it)| (at, slot, it)));
    }

    fn count(&mut self, pod: &Pod, sign: i32) {
        for (change, count) in self.changes.iter_mut().zip(self.judge.cycle.plan.filter_counts()) {
            *change += sign * count.weight(pod);
        }
    }
}

impl<'a> Trial<'a> for NodeCopy<'a, '_> {
    fn pods(&self) -> &'a [Arc<Pod>] {
        self.judge.cycle.cache.nodes().states()[self.slot].pods()
    }

    fn objects(&self) -> Objects<'a> {
        self.judge.cycle.cache.store().objects_for(self.slot)
    }

    fn may_evict(&self, pod: &Pod) -> bool {
        self.judge.cycle.may_evict(pod, self.objects())
    }

    fn is_for_queued_pod(&self) -> bool {
        self.judge.cycle.is_queued()
    }

    fn drawn(&self, allowance: &Allowance) -> u32 {
        self.judge.cycle.drawn.and_then(|drawn| drawn.get(allowance)).copied().unwrap_or(0)
    }

    fn remove(&mut self, pod: &Arc<Pod>) {
        if self.take(pod) {
            if let Some(gone) = &mut self.gone {
                gone.push(pod.uid.clone());
            }
        } else if let Some(slot) = self.other_node_of(pod) {
            self.count_elsewhere(pod, slot, -1);
        }
    }

    fn restore(&mut self, pod: &Arc<Pod>) {
        if let Some(gone) = &mut self.gone {
            gone.retain(|uid| *uid != pod.uid);
        }
        match self.other_node_of(pod) {
            Some(slot) => self.count_elsewhere(pod, slot, 1),
            None => self.add(pod),
        }
    }

    fn fits(&mut self, verdict: &mut Verdict) -> bool {
        let running = self.judge.cycle.plan.last_stage();
        let fits = self.judge(verdict).is_none();
        self.judge.cycle.plan.enter_stage(running);
        fits
    }
}
