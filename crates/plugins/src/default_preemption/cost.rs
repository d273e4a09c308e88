//! What evicting some pods costs, and which disruption budgets it breaks.

use std::cmp::Reverse;
use std::hint::black_box;
use std::sync::Arc;

use smallvec::SmallVec;
use stowage_framework::{Allowance, Objects};
use stowage_model::{DisruptionBudget, Name, Pod};

/// The place in a cost that only [`put_age_first`] fills.
const AGE_FIRST: usize = 3;

/// Sorts the most important first: by priority, then by how long it has run.
pub(super) fn importance(pod: &Pod) -> (Reverse<i32>, i64) {
    (Reverse(pod.spec().priority), pod.started.unwrap_or(i64::MAX))
}

/// The same, with ties broken so that the order does not depend on the cache's history.
pub(super) fn strict_importance(pod: &Pod) -> impl Ord + use<'_> {
    (importance(pod), pod.namespace().as_bytes(), pod.name.as_bytes())
}

/// What some evictions cost. The lowest wins.
pub(super) type Cost = [i64; 7];

/// What a cost takes from the victims themselves.
#[derive(Clone, Copy)]
pub(super) struct Toll {
    pub highest_priority: i64,
    pub sum_of_priorities: i64,
    pub victims: i64,
    /// When the most important of them started.
    pub started: i64,
}

impl Toll {
    /// `in_whole_gangs` of the victims go because their whole gang does.
    pub fn cost(self, broken_budgets: usize, in_whole_gangs: usize) -> Cost {
        [
            broken_budgets as i64,
            in_whole_gangs as i64,
            self.highest_priority,
            // The place of `AGE_FIRST`.
            i64::MIN,
            // The offset makes each victim add to the sum, even one of negative priority.
            self.sum_of_priorities - self.victims * i64::from(i32::MIN),
            self.victims,
            -self.started,
        ]
    }
}

/// What it costs to evict `victims`.
///
/// Only the start times of the first `with_start` count. Those of pods on other nodes change without this node's
/// proposal being worked out again.
pub(super) fn cost(victims: &[Arc<Pod>], with_start: usize, broken_budgets: usize, in_whole_gangs: usize) -> Vec<i64> {
    let priorities = || victims.iter().map(|victim| i64::from(victim.spec().priority));
    let toll = Toll {
        highest_priority: priorities().max().unwrap_or(i64::MIN),
        sum_of_priorities: priorities().sum(),
        victims: victims.len() as i64,
        started: victims[..with_start].iter().map(|victim| importance(victim)).min().map_or(i64::MAX, |it| it.1),
    };
    toll.cost(broken_budgets, in_whole_gangs).to_vec()
}

/// Makes the victims' age count for more than their number. Several young jobs lose less work than one old one.
pub(super) fn put_age_first(cost: &mut [i64]) {
    cost[AGE_FIRST] = cost[cost.len() - 1];
}

/// The budgets that evicting `pod` takes from.
pub(super) fn budgets_of<'a>(pod: &Pod, objects: Objects<'a>) -> impl Iterator<Item = &'a DisruptionBudget> {
    filed_for(pod, objects).filter(|filed| filed.is_under_its_anchor() && filed.budget.charges(pod)).map(|it| it.budget)
}

/// A budget that an index gives for some pod.
struct Filed<'a, 'p> {
    budget: &'a DisruptionBudget,
    /// The pod's label by whose value it was found.
    key: Option<&'p Name>,
}

impl Filed<'_, '_> {
    /// Several of a pod's labels may have the value that the budget is filed under. This holds for one of them.
    fn is_under_its_anchor(&self) -> bool {
        self.budget.anchor().map(|(key, _)| key) == self.key
    }
}

fn filed_for<'a, 'p>(pod: &'p Pod, objects: Objects<'a>) -> impl Iterator<Item = Filed<'a, 'p>> {
    let anchored = pod.template.labels.iter().flat_map(move |(key, value)| {
        let budgets = objects.tagged(DisruptionBudget::BY_LABEL, pod.namespace(), value);
        budgets.map(move |budget| Filed { budget, key: Some(key) })
    });
    let others = objects.tagged(DisruptionBudget::UNANCHORED, pod.namespace(), &Name::default());
    anchored.chain(others.map(|budget| Filed { budget, key: None }))
}

pub(super) fn budgets_in<'a>(
    namespace: &Name,
    objects: Objects<'a>,
) -> impl Iterator<Item = &'a DisruptionBudget> + use<'a> {
    objects.tagged(DisruptionBudget::IN_NAMESPACE, namespace, &Name::default())
}

pub(super) fn allowance(budget: &DisruptionBudget) -> Allowance {
    (budget.meta.namespace.clone(), budget.meta.name.clone())
}

/// Sorts the pods that may be evicted from one node, the most important first. Says of each whether evicting it would
/// break a budget, if all before it went too.
pub(super) fn sort_and_charge(
    pods: &mut [&Arc<Pod>],
    objects: Objects<'_>,
    drawn: impl Fn(&Allowance) -> u32,
) -> Vec<bool> {
    pods.sort_by_cached_key(|pod| strict_importance(pod));
    let mut breaks_budget = vec![false; pods.len()];
    if pods.iter().all(|pod| budgets_in(pod.namespace(), objects).next().is_none()) {
        return breaks_budget;
    }
    // Labels and budgets are seldom in the processor's cache. Taking each step for all pods lets the misses overlap.
    pods.iter().flat_map(|pod| pod.template.labels.iter()).for_each(|(_, value)| prefetch(value));
    let mut found = SmallVec::<[_; 32]>::new();
    pods.iter().enumerate().for_each(|(at, pod)| filed_for(pod, objects).for_each(|filed| found.push((at, filed))));
    found.iter().filter_map(|(_, filed)| filed.budget.anchor()?.1.first()).for_each(prefetch);
    let mut budgets = Budgets::default();
    for (at, filed) in found {
        if filed.is_under_its_anchor() && filed.budget.charges(pods[at]) {
            breaks_budget[at] |= budgets.draw(filed.budget, &drawn);
        }
    }
    breaks_budget
}

/// Reads `name` only so that it is in the processor's cache when it is needed.
fn prefetch(name: &Name) {
    black_box(name.is_heap_allocated());
}

/// What is left of the budgets that some victims have taken from.
#[derive(Clone, Default)]
pub(crate) struct Budgets<'a>(SmallVec<[(&'a DisruptionBudget, i64); 4]>);

impl<'a> Budgets<'a> {
    /// Takes `pod` from every budget that selects it, and returns whether that overdraws one. `drawn` says how much
    /// earlier evictions have taken.
    pub fn charge(&mut self, pod: &Pod, objects: Objects<'a>, drawn: impl Fn(&Allowance) -> u32) -> bool {
        budgets_of(pod, objects).filter(|budget| self.draw(budget, &drawn)).count() > 0
    }

    fn draw(&mut self, budget: &'a DisruptionBudget, drawn: impl Fn(&Allowance) -> u32) -> bool {
        let at = self.0.iter().position(|(known, _)| std::ptr::eq(*known, budget)).unwrap_or_else(|| {
            self.0.push((budget, i64::from(budget.allowed) - i64::from(drawn(&allowance(budget)))));
            self.0.len() - 1
        });
        self.0[at].1 -= 1;
        self.0[at].1 < 0
    }
}
