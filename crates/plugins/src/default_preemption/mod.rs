//! DefaultPreemption: evicts the fewest and least important pods that make room, as kube-scheduler would.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Deserialize;
use smallvec::SmallVec;
use stowage_framework::{Objects, Plugin, PostFilter, Proposal, Trial, Verdict};
use stowage_model::{DisruptionBudget, Group, Name, Pod};

/// These say how many nodes kube-scheduler samples. Every node is weighed here, so they are only checked.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Args {
    min_candidate_nodes_percentage: Option<u32>,
    min_candidate_nodes_absolute: Option<u32>,
}

pub(crate) fn plugin(args: Args) -> Result<Plugin, String> {
    match (args.min_candidate_nodes_percentage, args.min_candidate_nodes_absolute) {
        (Some(share @ 101..), _) => Err(format!("minCandidateNodesPercentage is {share}, but must be at most 100")),
        (Some(0), Some(0)) => Err("minCandidateNodesPercentage and minCandidateNodesAbsolute are both 0".into()),
        _ => Ok(Plugin::new().ignores_annotations().watches::<DisruptionBudget>().post_filter(DefaultPreemption)),
    }
}

struct DefaultPreemption;

/// A pod of lower priority, and what evicting it would break if all those more important went too.
struct Candidate<'a> {
    pod: &'a Arc<Pod>,
    breaks_budget: bool,
    breaks_gang: bool,
}

impl PostFilter for DefaultPreemption {
    fn hold_off(&self, pod: &Pod, nominated: Option<&[Arc<Pod>]>) -> Option<String> {
        let is_making_way = |it: &Arc<Pod>| it.terminating && it.preempted && it.spec().priority < pod.spec().priority;
        nominated?
            .iter()
            .any(is_making_way)
            .then(|| "not eligible due to a terminating pod on the nominated node.".into())
    }

    fn propose<'a>(&self, trial: &mut dyn Trial<'a>, why_not: &mut Verdict) -> Option<Proposal> {
        let objects = trial.objects();
        if let Some(cause) = objects.unavailable::<DisruptionBudget>() {
            why_not.rule_out(format_args!("poddisruptionbudgets cannot be read: {cause}"));
            return None;
        }
        let mut lower: Vec<_> = trial.pods().iter().filter(|pod| pod.spec().priority < trial.priority()).collect();
        lower.iter().for_each(|pod| trial.remove(pod));
        if !trial.fits(why_not) {
            return None;
        }

        lower.sort_by_cached_key(|&pod| (importance(pod), pod.namespace().as_bytes(), pod.name.as_bytes()));
        let (mut budgets, mut gangs) = (Tally::default(), Tally::default());
        let mut namespaces: SmallVec<[_; 8]> = lower.iter().map(|pod| pod.namespace()).collect();
        namespaces.dedup();
        let has_budgets = namespaces.iter().any(|namespace| budgets_in(namespace, objects).next().is_some());
        let candidate = |pod: &'a Arc<Pod>| Candidate {
            pod,
            breaks_budget: has_budgets && charge_budgets(pod, objects, &mut budgets),
            breaks_gang: charge_gang(pod, trial, &mut gangs).is_some_and(|left| left < 0),
        };
        let mut candidates: Vec<_> = lower.into_iter().map(candidate).collect();
        candidates.sort_by_key(|it| Reverse((it.breaks_budget, it.breaks_gang)));
        candidates.retain(|candidate| {
            trial.restore(candidate.pod);
            let must_go = !trial.fits(&mut Verdict::default());
            if must_go {
                trial.remove(candidate.pod);
            }
            must_go
        });
        candidates.sort_by_key(|victim| importance(victim.pod));
        let mut gangs = Tally::default();
        let broken_budgets = candidates.iter().filter(|victim| victim.breaks_budget).count();
        let broken_gangs = candidates.iter().filter(|it| charge_gang(it.pod, trial, &mut gangs) == Some(-1)).count();
        let victims: Vec<_> = candidates.iter().map(|victim| Arc::clone(victim.pod)).collect();
        Some(Proposal { cost: cost(&victims, broken_budgets, broken_gangs)?, victims })
    }

    /// At best the least important pod goes alone, and breaks nothing.
    fn least_cost(&self, pods: &[Arc<Pod>]) -> Vec<i64> {
        let least = pods.iter().max_by_key(|pod| importance(pod));
        least.and_then(|pod| cost(std::slice::from_ref(pod), 0, 0)).unwrap_or_default()
    }
}

/// Sorts the most important first: by priority, then by how long it has run.
fn importance(pod: &Pod) -> (Reverse<i32>, i64) {
    (Reverse(pod.spec().priority), pod.started.unwrap_or(i64::MAX))
}

/// What it costs to evict `victims`, of whom the most important is the first. None if there are none.
fn cost(victims: &[Arc<Pod>], broken_budgets: usize, broken_gangs: usize) -> Option<Vec<i64>> {
    let (Reverse(highest), started) = importance(victims.first()?);
    Some(vec![
        broken_budgets as i64,
        broken_gangs as i64,
        highest.into(),
        // The offset makes each victim add to the sum, even one of negative priority.
        victims.iter().map(|victim| i64::from(victim.spec().priority) - i64::from(i32::MIN)).sum(),
        victims.len() as i64,
        -started,
    ])
}

fn budgets_in<'a>(namespace: &Name, objects: Objects<'a>) -> impl Iterator<Item = &'a DisruptionBudget> + use<'a> {
    objects.tagged(DisruptionBudget::IN_NAMESPACE, namespace, &Name::default())
}

/// Takes `pod` from every budget that selects it, and returns whether that overdraws one.
fn charge_budgets<'a>(pod: &Pod, objects: Objects<'a>, left: &mut Tally<(&'a Name, &'a Name)>) -> bool {
    budgets_in(pod.namespace(), objects)
        .filter(|budget| budget.charges(pod))
        .map(|budget| left.take((&budget.meta.namespace, &budget.meta.name), budget.allowed.into()))
        .min()
        .is_some_and(|left| left < 0)
}

/// Takes `pod` from its gang, if that has its minimum, and returns how many more members it can then lose.
fn charge_gang<'a>(pod: &'a Pod, trial: &dyn Trial<'_>, left: &mut Tally<(&'a Name, &'a Group)>) -> Option<i64> {
    let group = pod.template.group.as_ref()?;
    Some(left.take((pod.namespace(), group), trial.gang_surplus(pod)? as i64))
}

/// What is left of a few allowances.
struct Tally<K>(SmallVec<[(K, i64); 4]>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(SmallVec::new())
    }
}

impl<K: PartialEq> Tally<K> {
    /// Takes one from the allowance `key`, which starts at `full`, and returns the rest.
    fn take(&mut self, key: K, full: i64) -> i64 {
        let at = self.0.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            self.0.push((key, full));
            self.0.len() - 1
        });
        self.0[at].1 -= 1;
        self.0[at].1
    }
}
