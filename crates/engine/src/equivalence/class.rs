//! What makes two pods alike.

use std::rc::Rc;

use smallvec::SmallVec;
use stowage_framework::Refusal;
use stowage_model::{Pod, Uid};

use super::{Check, Plan};

/// All that decides where a pod fits and whom it can evict.
///
/// Equal inputs share a column, so a column's address stands for its input. Whoever keeps this value keeps the plan
/// too, so that no address is used again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rules {
    profile: usize,
    priority: i32,
    never_preempts: bool,
    inputs: SmallVec<[usize; 12]>,
}

impl Rules {
    pub fn of(pod: &Pod, plan: &Plan) -> Self {
        let filters = plan.filters.iter().map(|step| match &step.rule {
            Check::Node(column) => Rc::as_ptr(column).addr(),
            Check::Counts(rule, _) => Rc::as_ptr(rule).addr(),
        });
        let ends = plan.filters.iter().filter_map(|step| match &step.rule {
            Check::Counts(_, counts) => Some(counts.end),
            Check::Node(_) => None,
        });
        let inputs =
            filters.chain(ends).chain(plan.filter_counts().iter().map(|count| Rc::as_ptr(count).addr())).collect();
        Self { profile: plan.profile, priority: pod.spec().priority, never_preempts: pod.spec().never_preempts, inputs }
    }
}

/// A pod's class: its owner, its claims and its rules. Pods of one class are parked and woken together.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClassKey {
    owner: Option<Uid>,
    claims: SmallVec<[Uid; 1]>,
    rules: Rules,
    refusal: Option<Refusal>,
}

impl ClassKey {
    pub fn of(pod: &Pod, plan: &Plan) -> Self {
        Self {
            owner: pod.template.owner.as_ref().map(|owner| owner.uid.clone()),
            claims: plan.claims.clone(),
            rules: Rules::of(pod, plan),
            refusal: plan.refusal.clone(),
        }
    }
}
