//! What makes two pods alike.

use std::hash::{Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use ahash::AHasher;
use smallvec::SmallVec;
use stowage_framework::host::Read;
use stowage_framework::{QueueId, Refusal};
use stowage_model::{DeviceClaimRef, Name, Pod, Shared, Spec, Uid};

use super::{Check, Plan};
use crate::cache::SchedulerCache;

/// The inputs of a plan's filters and eviction rules. It keeps the plan, and with it the columns.
#[derive(Clone)]
struct Inputs(Rc<Plan>);

impl Inputs {
    /// Equal inputs share a column, so a column's address stands for its input.
    fn filters(&self) -> impl Iterator<Item = (usize, usize)> {
        let filters = self.0.filters.iter().map(|step| match &step.rule {
            Check::Node(column) => (Rc::as_ptr(column).addr(), 0),
            Check::Counts(rule, counts) => (Rc::as_ptr(rule).addr(), counts.end),
        });
        filters.chain(self.0.filter_counts().iter().map(|count| (Rc::as_ptr(count).addr(), 0)))
    }
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        self.filters().eq(other.filters()) && self.0.evicts_like(&other.0)
    }
}

impl Eq for Inputs {}

impl Hash for Inputs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mut hasher = AHasher::default();
        self.filters().for_each(|(address, _)| hasher.write_usize(address));
        self.0.eviction_rules.iter().for_each(|step| step.rule.hash_into(&mut hasher));
        state.write_u64(hasher.finish());
    }
}

/// All that decides where a pod fits and whom it can evict.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Rules {
    inputs: Inputs,
    /// Which nominations it must respect.
    priority: i32,
    never_preempts: bool,
    queue: Option<QueueId>,
    evicts_for_devices: bool,
    /// Which holds it may pass.
    deadline: Option<Duration>,
    /// Its gang, if that has members on nodes, which it must not evict.
    gang: Option<Read>,
}

impl Rules {
    pub fn of(pod: &Pod, plan: &Rc<Plan>, cache: &SchedulerCache) -> Self {
        let gang = cache.member(&pod.uid).map(|(indexed, _)| indexed).filter(|indexed| indexed.gang.placed() > 0);
        Self {
            inputs: Inputs(Rc::clone(plan)),
            priority: pod.spec().priority,
            never_preempts: pod.spec().never_preempts,
            queue: cache.queue_of(&pod.uid),
            evicts_for_devices: cache.evicts_for_devices(pod),
            deadline: pod.spec().active_deadline,
            gang: gang.map(|indexed| indexed.read),
        }
    }
}

/// A pod's class: its owner, its claims and its rules. Pods of one class are parked and woken together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClassKey {
    owner: Option<Uid>,
    claims: SmallVec<[Uid; 1]>,
    rules: Rules,
    refusal: Option<Refusal>,
}

impl ClassKey {
    pub fn of(pod: &Pod, plan: &Rc<Plan>, cache: &SchedulerCache) -> Self {
        Self {
            owner: pod.template.owner.as_ref().map(|owner| owner.uid.clone()),
            claims: plan.claims.clone(),
            rules: Rules::of(pod, plan, cache),
            refusal: plan.refusal.clone(),
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    /// The class of those that their queue refuses for this cause, whoever owns them.
    pub fn refused(self, refusal: Refusal) -> Self {
        Self { owner: None, refusal: Some(refusal), ..self }
    }
}

/// What two members of a gang have in common if one can stand in for the other: they fit the same nodes, and have the
/// same effect on their peers.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    inputs: Inputs,
    is_refused: bool,
    spec: Shared<Spec>,
    /// Its values of the labels that its peers' rules select by.
    labels: Vec<Option<Name>>,
    /// The device claims that other pods may have too.
    shared_claims: Vec<DeviceClaimRef>,
    /// The address of the extenders' answer. Equal answers are stored once.
    extender_answer: Option<usize>,
}

impl Shape {
    pub fn of(pod: &Pod, plan: &Rc<Plan>, label_keys: &[Name], extender_answer: Option<usize>) -> Self {
        let template = &pod.template;
        Self {
            inputs: Inputs(Rc::clone(plan)),
            is_refused: plan.refusal.is_some(),
            spec: template.spec.clone(),
            labels: label_keys.iter().map(|key| template.labels.get(key).cloned()).collect(),
            shared_claims: template.device_claims.iter().filter(|claim| !claim.generated).cloned().collect(),
            extender_answer,
        }
    }
}
