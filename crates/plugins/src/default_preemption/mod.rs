//! DefaultPreemption: evicts the fewest and least important pods that make room, as kube-scheduler would.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Deserialize;
use smallvec::SmallVec;
use stowage_framework::{Objects, Plugin, PostFilter, Proposal, Trial, Verdict};
use stowage_model::{DisruptionBudget, Group, Name, Pod};

/// These say how many nodes kube-scheduler samples. Every node is tried here, so they are only checked.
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

    fn propose(&self, trial: &mut dyn Trial<'_>, why_not: &mut Verdict) -> Option<Proposal> {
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

        lower.sort_unstable_by_key(|pod| (importance(pod), pod.namespace(), &pod.name));
        let (mut budgets, mut gangs) = (Tally::default(), Tally::default());
        let candidate = |pod| Candidate {
            pod,
            breaks_budget: charge_budgets(pod, objects, &mut budgets),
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
        let cost = cost(&candidates, trial)?;
        Some(Proposal { victims: candidates.iter().map(|victim| Arc::clone(victim.pod)).collect(), cost })
    }
}

/// Sorts the most important first: by priority, then by how long it has run.
fn importance(pod: &Pod) -> (Reverse<i32>, i64) {
    (Reverse(pod.spec().priority), pod.started.unwrap_or(i64::MAX))
}

/// What it costs to evict `victims`, of whom the most important is the first. None if there are none.
fn cost(victims: &[Candidate<'_>], trial: &dyn Trial<'_>) -> Option<Vec<i64>> {
    let (Reverse(highest), started) = importance(victims.first()?.pod);
    let mut gangs = Tally::default();
    Some(vec![
        victims.iter().filter(|victim| victim.breaks_budget).count() as i64,
        victims.iter().filter(|victim| charge_gang(victim.pod, trial, &mut gangs) == Some(-1)).count() as i64,
        highest.into(),
        // The offset makes each victim add to the sum, even one of negative priority.
        victims.iter().map(|victim| i64::from(victim.pod.spec().priority) - i64::from(i32::MIN)).sum(),
        victims.len() as i64,
        -started,
    ])
}

/// Takes `pod` from every budget that selects it, and returns whether that overdraws one.
fn charge_budgets<'a>(pod: &Pod, objects: Objects<'a>, left: &mut Tally<(&'a Name, &'a Name)>) -> bool {
    objects
        .tagged::<DisruptionBudget>(DisruptionBudget::IN_NAMESPACE, pod.namespace(), &Name::default())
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
