//! A pod together with all that judging it needs, whether or not it is queued.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use stowage_model::{Name, Pod, Shared, Template, Uid};

use crate::decide::ExtenderVerdicts;
use crate::equivalence::Plan;

/// A pod that is to be placed.
#[derive(Clone)]
pub(crate) struct PodInfo {
    pub pod: Arc<Pod>,
    /// Its profile's place in the settings.
    pub profile: usize,
    pub replicas: Rc<Replicas>,
    pub answers: ExtenderAnswers,
}

impl PodInfo {
    /// For a pod that is not queued, and so shares its plan with no other.
    pub fn alone(pod: Arc<Pod>, profile: usize) -> Self {
        Self { pod, profile, replicas: Rc::default(), answers: ExtenderAnswers::default() }
    }
}

/// What extenders have said about a pod. It is good for one attempt.
#[derive(Clone, Default)]
pub(crate) struct ExtenderAnswers {
    /// From the verbs `filter` and `prioritize`.
    pub nodes: Option<Rc<ExtenderVerdicts>>,
    /// From the verb `preempt`: the nodes where preemption is allowed, with the victims.
    pub victims: Option<Rc<NodeVictims>>,
}

pub(crate) type NodeVictims = Vec<(Name, Vec<Uid>)>;

impl ExtenderAnswers {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_none() && self.victims.is_none()
    }
}

/// The pending pods of one template, and the plan that they share. The plan keeps their columns in the cache.
#[derive(Default)]
pub(crate) struct Replicas {
    plan: RefCell<Option<Rc<Plan>>>,
    pending: Cell<usize>,
    /// How many of those are assumed.
    assumed: Cell<usize>,
}

impl Replicas {
    pub fn plan(&self) -> Option<Rc<Plan>> {
        self.plan.borrow().clone()
    }

    pub fn share_plan(&self, plan: Option<Rc<Plan>>) {
        self.plan.replace(plan);
    }

    pub fn count_assumed(&self, is_assumed: bool) {
        self.assumed.update(|pods| if is_assumed { pods + 1 } else { pods - 1 });
    }

    /// Lets go of the plan if every replica has its node. Its counts would else be updated until the last is bound.
    pub fn drop_spent_plan(&self) {
        if self.assumed == self.pending {
            self.plan.take();
        }
    }

    pub fn are_several(&self) -> bool {
        self.pending.get() > 1
    }
}

/// The [`Replicas`] of each template that has a pending pod.
#[derive(Default)]
pub(crate) struct ReplicaTable(HashMap<Shared<Template>, Rc<Replicas>>);

impl ReplicaTable {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn join(&mut self, template: &Shared<Template>) -> Rc<Replicas> {
        let replicas = self.0.entry(template.clone()).or_default();
        replicas.pending.update(|pods| pods + 1);
        Rc::clone(replicas)
    }

    pub fn leave(&mut self, PodInfo { pod, replicas, .. }: &PodInfo) {
        replicas.pending.update(|pods| pods - 1);
        if replicas.pending.get() == 0 {
            self.0.remove(&pod.template);
        }
    }
}
