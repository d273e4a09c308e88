//! DefaultPreemption: evicts the fewest and least important pods that make room, as kube-scheduler would; and never
//! leaves a gang with fewer members than it can work with.
//!
//! `on_node` finds victims for one pod on one node, and `for_gang` for a whole gang on any nodes. `estimate` says
//! which nodes are worth a look.

mod cost;
mod estimate;
mod for_gang;
mod on_node;
mod sparing;
mod survivors;
#[cfg(test)]
mod tests;
mod victim_gang;

use std::sync::Arc;
use std::time::SystemTime;

use serde::Deserialize;
use stowage_framework::{
    Consent, Context, Estimator, EvictionRule, GangPostFilter, GangTrial, Objects, Plugin, PostFilter, Prepared,
    Proposal, Trial, Verdict,
};
use stowage_model::{DisruptionBudget, Pod};

pub(crate) use cost::Budgets;
pub(crate) use for_gang::overdue_at;
pub(crate) use victim_gang::VictimGang;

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
        _ => Ok(Plugin::new()
            .ignores_annotations()
            .watches::<DisruptionBudget>()
            .eviction_rule(LowerPriority)
            .post_filter(DefaultPreemption)
            .gang_post_filter(DefaultPreemption)),
    }
}

/// Kubernetes' rule about who may evict whom: a pod may evict those of lower priority.
pub struct LowerPriority;

impl EvictionRule for LowerPriority {
    type Input = i32;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<i32> {
        Ok(Some(cx.spec().priority))
    }

    fn judge(&self, priority: &i32, victim: &Pod, _: Objects<'_>) -> Consent {
        if victim.spec().priority < *priority { Consent::Allow } else { Consent::Abstain }
    }

    fn priority_ceiling(&self, priority: &i32) -> Option<i32> {
        Some(*priority)
    }
}

struct DefaultPreemption;

impl PostFilter for DefaultPreemption {
    fn hold_off(&self, pod: &Pod, nominated: Option<&[Arc<Pod>]>) -> Option<String> {
        let is_making_way = |it: &Arc<Pod>| it.terminating && it.preempted && it.spec().priority < pod.spec().priority;
        nominated?
            .iter()
            .any(is_making_way)
            .then(|| "not eligible due to a terminating pod on the nominated node.".into())
    }

    fn propose(&self, trial: &mut dyn Trial<'_>, why_not: &mut Verdict) -> Option<Proposal> {
        if let Some(cause) = trial.objects().unavailable::<DisruptionBudget>() {
            why_not.rule_out(format_args!("poddisruptionbudgets cannot be read: {cause}"));
            return None;
        }
        on_node::propose(trial, why_not)
    }

    fn estimator(&self) -> Option<Box<dyn Estimator>> {
        Some(Box::<estimate::Outlines>::default())
    }

    fn gives_up_if_no_eviction_helps(&self, objects: Objects<'_>) -> bool {
        objects.unavailable::<DisruptionBudget>().is_none()
    }
}

impl GangPostFilter for DefaultPreemption {
    fn wait_for_victims(&self, nominated: &[Arc<Pod>], now: SystemTime) -> Option<SystemTime> {
        let victims = nominated.iter().filter(|pod| pod.terminating && pod.preempted);
        victims.map(|victim| for_gang::overdue_at(victim, now)).min().filter(|first| now < *first)
    }

    fn make_room(&self, trial: &mut dyn GangTrial) -> bool {
        trial.cluster().objects().unavailable::<DisruptionBudget>().is_none() && for_gang::make_room(trial)
    }
}
