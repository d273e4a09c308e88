//! What is kept about the nodes' pods, so that a preemptor need not try every node.

use std::borrow::Cow;
use std::rc::Rc;

use stowage_framework::facet::Mask;
use stowage_framework::{Crowded, Estimator, NodeSet, Slot};
use stowage_model::{Amount, Pod, Resource};

use super::stripped::StrippedNodes;
use super::{CycleContext, Judge};
use crate::cache::Cursor;
use crate::equivalence::{Check, Plan};

/// The most sets of eviction rules, such as priorities, for which anything is kept.
const MOST_STUDIES: usize = 4;
/// The nodes are stripped only for a pod that would else be tried on at least one in this many.
const SHARE_WORTH_STRIPPING: usize = 4;

/// Those of one profile.
#[derive(Default)]
pub(super) struct Estimates {
    /// None before the first use.
    cursor: Option<Cursor>,
    estimator: Option<Box<dyn Estimator>>,
    /// The nodes that are known to hold no pod that is leaving.
    without_leavers: NodeSet,
    /// The latest used is last.
    studies: Vec<Study>,
    studies_made: u64,
}

/// What holds for all pods that may evict the same pods.
struct Study {
    number: u64,
    plan: Rc<Plan>,
    /// The nodes for which the estimator has given its close bound, which it can now give again quickly.
    refined: NodeSet,
    stripped: Option<StrippedNodes>,
}

/// Gives one pod the least that preempting on a node could cost.
pub(super) struct Appraiser<'a, 'j> {
    pub judge: &'a Judge<'j>,
    estimator: Option<&'a mut Box<dyn Estimator>>,
    needs: Vec<(Resource, Amount)>,
    priority_ceiling: i64,
    /// Absent if the pod is in no queue.
    without_leavers: Option<&'a mut NodeSet>,
    /// Absent unless the estimator's close bound can apply.
    study: Option<&'a mut Study>,
}

impl CycleContext<'_> {
    /// Whether the plan's eviction rules alone say whom the pod may evict, and what that costs.
    fn evicts_by_its_rules_alone(self) -> bool {
        self.cache.accounts().is_none()
            && self.cache.member(&self.pod.uid).is_none()
            && !self.cache.in_transaction()
            && self.spared.is_none()
    }
}

impl Estimates {
    pub fn appraiser<'a, 'j>(&'a mut self, judge: &'a Judge<'j>) -> Appraiser<'a, 'j> {
        let cycle = judge.cycle;
        self.catch_up(cycle);
        let of_other_pods = cycle.filters().filter_map(|step| match cycle.plan.enter(step) {
            Check::Node(column) if column.reads_other_pods() => Some(column.rule.needs()),
            _ => None,
        });
        let needs: Vec<_> = of_other_pods.collect();
        let is_studied = matches!(needs[..], [Some(_)]) && cycle.evicts_by_its_rules_alone();
        if is_studied {
            self.study(cycle);
        }
        Appraiser {
            judge,
            estimator: self.estimator.as_mut(),
            needs: needs.into_iter().flatten().next().unwrap_or_default(),
            priority_ceiling: cycle.priority_ceiling(),
            without_leavers: cycle.is_queued().then_some(&mut self.without_leavers),
            study: self.studies.last_mut().filter(|_| is_studied),
        }
    }

    /// The nodes without all that the pod may evict, if those can speak for a trial on the `curable` ones.
    pub fn stripped(&mut self, cycle: CycleContext<'_>, curable: &NodeSet) -> Option<&StrippedNodes> {
        let objects = cycle.cache.store().objects();
        if curable.len() * SHARE_WORTH_STRIPPING < cycle.cache.nodes().len()
            || !cycle.evicts_by_its_rules_alone()
            || !cycle.post_filters().all(|post_filter| post_filter.gives_up_if_no_eviction_helps(objects))
        {
            return None;
        }
        self.catch_up(cycle);
        let study = self.study(cycle);
        // Taken out, so that a plugin's panic leaves nothing half changed.
        let known = study.stripped.take().and_then(|known| known.caught_up(cycle));
        Some(study.stripped.insert(known.unwrap_or_else(|| StrippedNodes::new(cycle))))
    }

    fn catch_up(&mut self, cycle: CycleContext<'_>) {
        let (log, slots) = (cycle.cache.log(), cycle.cache.nodes().capacity());
        let cursor = self.cursor.take().filter(|_| self.without_leavers.capacity() == slots);
        if let Some(changed) = cursor.and_then(|cursor| log.since(cursor, Mask::ALL, usize::MAX)) {
            for slot in changed {
                self.estimator.iter_mut().for_each(|estimator| estimator.forget(slot));
                self.without_leavers.set(slot, false);
                self.studies.iter_mut().for_each(|study| study.refined.set(slot, false));
            }
        } else {
            // With several post-filters, one's bound says nothing of the others' proposals.
            let only = cycle.post_filters().last().filter(|_| cycle.post_filters().count() == 1);
            let estimator = only.and_then(|post_filter| post_filter.estimator());
            *self = Self { estimator, without_leavers: NodeSet::with_capacity(slots), ..Self::default() };
        }
        self.cursor = Some(log.end());
    }

    fn study(&mut self, cycle: CycleContext<'_>) -> &mut Study {
        let known = self.studies.iter().position(|study| study.plan.evicts_like(cycle.plan));
        let study = known.map(|at| self.studies.remove(at)).unwrap_or_else(|| {
            self.studies_made += 1;
            let refined = NodeSet::with_capacity(cycle.cache.nodes().capacity());
            Study { number: self.studies_made, plan: Rc::clone(cycle.plan), refined, stripped: None }
        });
        if self.studies.len() >= MOST_STUDIES {
            self.studies.remove(0);
        }
        self.studies.push_mut(study)
    }
}

impl Appraiser<'_, '_> {
    /// A cost that no proposal for the node can beat, if there could be a proposal.
    #[inline]
    pub fn least_cost(&mut self, slot: Slot) -> Option<&[i64]> {
        let cache = self.judge.cycle.cache;
        if let Some(without_leavers) = self.without_leavers.as_mut().filter(|known| !known.contains(slot)) {
            // Room that is coming free anyway may cost nothing.
            if cache.state(slot).pods().iter().any(|pod| cache.is_leaving(pod)) {
                return Some(&[]);
            }
            without_leavers.set(slot, true);
        }
        let node = crowded(self.judge.cycle, slot, &self.needs, self.priority_ceiling, self.without_leavers.is_some());
        match &mut self.estimator {
            Some(estimator) => estimator.least_cost(&node),
            None => Some(&[]),
        }
    }

    /// See [`Estimator::cannot_beat`].
    pub fn cannot_beat(&self, bar: &[i64], first: Slot, nodes: u64) -> u64 {
        let estimator = self.estimator.as_ref().filter(|_| self.without_leavers.is_none());
        estimator.map_or(0, |estimator| estimator.cannot_beat(bar, &self.needs, first, nodes))
    }

    /// Whether [`Appraiser::close_cost`] is about as quick for this node.
    #[inline]
    pub fn has_refined(&self, slot: Slot) -> bool {
        self.study.as_ref().is_some_and(|study| study.refined.contains(slot))
    }

    /// The same as [`Appraiser::least_cost`], but as close to the proposal's cost as can be told without a trial.
    pub fn close_cost(&mut self, slot: Slot) -> Option<&[i64]> {
        let cycle @ CycleContext { cache, pod, .. } = self.judge.cycle;
        let rivals = || cache.rivals(&cache.node(slot).name, pod);
        let rival_count = if cache.nominations().len() == 0 { 0 } else { rivals().count() };
        if self.study.is_none() || self.estimator.is_none() || !self.only_needs_matter(slot, rival_count) {
            return self.least_cost(slot);
        }
        let mut needs = Cow::Borrowed(&self.needs[..]);
        for rival in rivals().take(rival_count) {
            needs.to_mut().iter_mut().for_each(|(resource, needed)| *needed += rival.spec().requests.get(resource));
        }
        let (study, estimator) = (self.study.as_mut()?, self.estimator.as_mut()?);
        study.refined.set(slot, true);
        let node = crowded(cycle, slot, &needs, self.priority_ceiling, false);
        estimator.least_cost_of_room(&node, study.number, &|victim: &Pod| cycle.may_evict(victim, node.objects))
    }

    /// Whether evictions on the node change nothing for the pod but how much of its needs is free.
    fn only_needs_matter(&self, slot: Slot, rivals: usize) -> bool {
        let CycleContext { cache, plan, .. } = self.judge.cycle;
        let state = cache.state(slot);
        let mut counts_here = plan.filter_counts().iter().filter(|count| count.figures().at(slot) > Some(0));
        state.load().pods + (rivals as Amount) < state.room().pods
            && (self.judge.holds().is_empty() || !cache.holds().is_held(slot))
            && counts_here.all(|count| state.pods().iter().all(|pod| count.weight(pod) == 0))
    }
}

#[inline]
fn crowded<'a>(
    cycle: CycleContext<'a>,
    slot: Slot,
    needs: &'a [(Resource, Amount)],
    priority_ceiling: i64,
    is_for_queued_pod: bool,
) -> Crowded<'a> {
    let (node, objects) = (cycle.cache.state(slot), cycle.cache.store().objects_for(slot));
    Crowded { slot, node, objects, needs, priority_ceiling, is_for_queued_pod }
}
