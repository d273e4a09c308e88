//! A transaction for callers outside the engine: pods are moved about, and the filters asked, at no cost to the cluster.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::host::NodeState;
use stowage_framework::{GangDemand, NodeSet, Slot};
use stowage_model::{Pod, Shared, Template};

use crate::decide::{CycleContext, Decider, Judge};
use crate::evaluator::Evaluator;
use crate::gang::{self, GangOutcome};
use crate::pod_info::{PodInfo, Replicas};
use crate::protocol::Time;
use crate::transaction::{Mark, Transaction};

/// The most templates whose plans are kept, since each plan keeps its columns and counts.
const MOST_PLANS: usize = 1024;

/// Tentative changes to where pods are. Dropping it undoes them all.
///
/// A question about a pod is answered as the cluster stands, so [lift](Self::lift) a placed pod first. A pod that a
/// plugin refuses, or fails on, fits nowhere. No extender is asked.
pub struct Experiment<'a> {
    transaction: Transaction<'a>,
    plans: HashMap<Shared<Template>, Rc<Replicas>>,
}

/// A state of an [`Experiment`] that it can return to.
#[derive(Clone, Copy)]
pub struct Checkpoint(Mark);

impl<'a> Experiment<'a> {
    pub(crate) fn begin(evaluator: &'a mut Evaluator, now: Time) -> Self {
        Self { transaction: Transaction::begin(evaluator, now), plans: HashMap::default() }
    }

    /// The nodes that exist, with their pods as they now are.
    pub fn nodes(&self) -> impl Iterator<Item = (Slot, &NodeState)> {
        let cache = self.transaction.cache();
        cache.nodes().live().iter().map(|slot| (slot, cache.state(slot)))
    }

    /// One of them.
    pub fn node(&self, slot: Slot) -> &NodeState {
        self.transaction.cache().state(slot)
    }

    /// An empty set that can hold any of them.
    pub fn no_nodes(&self) -> NodeSet {
        NodeSet::with_capacity(self.transaction.cache().nodes().live().capacity())
    }

    /// Takes a pod off its node, if it has one, and leaves it pending.
    pub fn lift(&mut self, pod: &Arc<Pod>) {
        self.transaction.make_pending(pod);
    }

    /// Puts a pending pod on a node, whether or not it fits, with the volumes and devices that can be reserved for it.
    pub fn put(&mut self, pod: &Arc<Pod>, slot: Slot) {
        let info = self.info(pod);
        let plan = self.transaction.plan(&info);
        if plan.refusal.is_some() || self.transaction.place(&info, &plan, slot).is_err() {
            self.transaction.place_unreserved(pod, slot);
        }
    }

    /// Whether the pod passes every filter on one node.
    pub fn fits(&mut self, pod: &Arc<Pod>, slot: Slot) -> bool {
        self.ask(pod, |_, cycle| Some(Judge::new(cycle).fits(slot))).unwrap_or(false)
    }

    /// The nodes among `within` on which the pod passes every filter.
    pub fn fitting(&mut self, pod: &Arc<Pod>, within: &NodeSet) -> NodeSet {
        let found = self
            .ask(pod, |decider, cycle| decider.fitting(CycleContext { within: Some(within), ..cycle }).ok().cloned());
        found.unwrap_or_else(|| self.no_nodes())
    }

    /// The nodes among `within` that pass the filters which look at no other pod, such as taints and node affinity.
    pub fn eligible(&mut self, pod: &Arc<Pod>, within: &NodeSet) -> NodeSet {
        let found = self.ask(pod, |_, CycleContext { plan, cache, .. }| {
            let mut nodes = within.clone();
            for column in plan.filters_of_node_alone() {
                column.rule.narrow(cache.nodes(), cache.store(), &mut nodes);
            }
            Some(nodes)
        });
        found.unwrap_or_else(|| self.no_nodes())
    }

    /// What keeps a pending pod, or its gang, from being tried on any node.
    pub fn refusal(&mut self, pod: &Arc<Pod>) -> Option<String> {
        let info = self.info(pod);
        let refusal = self.transaction.plan(&info).refusal.clone();
        let refusal = refusal.or_else(|| gang::demand(&mut self.transaction, &info, &RefCell::default()).err());
        refusal.map(|refusal| refusal.cause().into())
    }

    /// The pending pods that would start together with this one, the most wanted first, and how many of them must.
    pub fn unit_of(&mut self, pod: &Arc<Pod>) -> (Vec<Arc<Pod>>, usize) {
        let info = self.info(pod);
        match gang::demand(&mut self.transaction, &info, &RefCell::default()) {
            Ok(Some((_, demand))) => (demand.candidates, demand.needed.members),
            Ok(None) | Err(_) => (vec![Arc::clone(pod)], 1),
        }
    }

    /// Whether the scheduler would now place a pending pod, with the rest of its unit, and evict nobody.
    pub fn would_start(&mut self, pod: &Arc<Pod>) -> bool {
        let info = self.info(pod);
        if self.transaction.plan(&info).refusal.is_some() {
            return false;
        }
        let Ok(demand) = gang::demand(&mut self.transaction, &info, &RefCell::default()) else { return false };
        let checkpoint = self.checkpoint();
        let mut is_placed = false;
        if let Some((_, GangDemand { candidates, needed, .. })) = demand {
            if candidates.len() < needed.members {
                return false;
            }
            let candidates = candidates.iter().map(|member| self.info(member)).collect();
            let decision = gang::decide(&mut self.transaction, candidates, needed, false);
            if !matches!(decision.outcome, GangOutcome::Starts) {
                return false;
            }
            for placement in decision.placements {
                is_placed |= placement.pod.uid == pod.uid;
                self.put(&placement.pod, placement.slot);
            }
        }
        let starts = is_placed || self.ask(pod, |decider, cycle| decider.fitting(cycle).ok()?.first()).is_some();
        self.roll_back(checkpoint);
        starts
    }

    /// The present state.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.transaction.savepoint())
    }

    /// Undoes every change since `checkpoint`.
    pub fn roll_back(&mut self, Checkpoint(mark): Checkpoint) {
        self.transaction.roll_back(mark);
    }

    fn ask<T>(
        &mut self,
        pod: &Arc<Pod>,
        question: impl FnOnce(&mut Decider, CycleContext<'_>) -> Option<T>,
    ) -> Option<T> {
        let info = self.info(pod);
        let plan = self.transaction.plan(&info);
        if plan.refusal.is_some() {
            return None;
        }
        self.transaction.decide(&info, &plan, question).ok()?
    }

    fn info(&mut self, pod: &Arc<Pod>) -> PodInfo {
        if self.plans.len() > MOST_PLANS {
            self.plans.clear();
        }
        PodInfo {
            pod: Arc::clone(pod),
            profile: self.transaction.evaluator().settings().profile_of(pod).unwrap_or(0),
            replicas: Rc::clone(self.plans.entry(pod.template.clone()).or_default()),
            answers: Default::default(),
        }
    }
}
