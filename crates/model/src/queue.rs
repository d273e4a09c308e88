//! Queues, between which teams share a cluster.

use std::time::Duration;

use crate::decode::{GoDuration, List, Metadata, ResourceList, Text, from_json};
use crate::{Amount, Api, DecodeError, Interner, Meta, Name, Object, Resource, Selector};

/// An amount for each resource that is named, by name. Unlike in [`Resources`](crate::Resources), 0 is not absence.
pub type Quota = Vec<(Resource, Amount)>;

/// What `quota` gives `resource`, if it names it.
pub fn named_in(quota: &Quota, resource: &Resource) -> Option<Amount> {
    quota.iter().find(|(named, _)| named == resource).map(|(_, amount)| *amount)
}

/// A Queue of `stowage.scheduler`.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// Its identity.
    pub meta: Meta,
    /// `spec`.
    pub spec: QueueSpec,
    /// `status`. Equality leaves it out, since no decision depends on it.
    pub status: QueueStatus,
}

/// What a queue is promised and allowed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueSpec {
    /// `parent`.
    pub parent: Option<Name>,
    /// `guarantee`.
    pub guarantee: Quota,
    /// `limit`.
    pub limit: Quota,
    /// `weight`, which is 1 by default and never 0.
    pub weight: u32,
    /// `minRuntime`.
    pub min_runtime: Duration,
    /// `namespaceSelector`.
    pub namespace_selector: Option<Selector>,
}

/// What a queue and its descendants use and wait for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueStatus {
    /// `used`.
    pub used: Quota,
    /// `waiting`: what the pending pods ask for.
    pub waiting: Quota,
    /// `waitingPods`.
    pub waiting_pods: usize,
    /// The condition `Ready`, if there is one: whether it is true, and its message.
    pub ready: Option<(bool, String)>,
}

impl Queue {
    /// The label by which a PodGroup, a pod or a namespace names its queue.
    pub const LABEL: &str = "stowage.scheduler/queue";
}

impl PartialEq for Queue {
    fn eq(&self, other: &Self) -> bool {
        self.meta == other.meta && self.spec == other.spec
    }
}

fn quota(list: &ResourceList<'_>) -> Quota {
    let entry = |name, quantity: crate::Quantity| {
        let resource = Resource::named(name);
        let amount = quantity.amount(&resource);
        (resource, amount)
    };
    list.iter().map(|(name, size)| entry(name, size.0)).collect()
}

impl Object for Queue {
    const API: Api = Api::v1("stowage.scheduler", "Queue", "queues").optional(&["v1alpha1"]);

    fn decode(json: &str, _: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec<'a>>, status: Option<Status<'a>> }
            struct Spec<'a> {
                parent: Text<'a>,
                guarantee: ResourceList<'a>,
                limit: ResourceList<'a>,
                weight: Option<u32>,
                min_runtime: GoDuration,
                namespace_selector: Option<Selector>,
            }
            struct Status<'a> {
                used: ResourceList<'a>,
                waiting: ResourceList<'a>,
                waiting_pods: Option<usize>,
                conditions: List<Condition<'a>>,
            }
            struct Condition<'a> { r#type: Text<'a>, status: Text<'a>, message: Text<'a> }
        }
        let Wire { metadata, spec, status } = from_json(json)?;
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        if spec.weight == Some(0) {
            return Err(DecodeError("spec.weight: is 0, but must be at least 1".into()));
        }
        let ready = status.conditions.iter().find(|condition| &*condition.r#type == "Ready");
        Ok(Self {
            meta: metadata.meta(&Self::API),
            spec: QueueSpec {
                parent: spec.parent.given().map(Name::new),
                guarantee: quota(&spec.guarantee),
                limit: quota(&spec.limit),
                weight: spec.weight.unwrap_or(1),
                min_runtime: spec.min_runtime.0,
                namespace_selector: spec.namespace_selector,
            },
            status: QueueStatus {
                used: quota(&status.used),
                waiting: quota(&status.waiting),
                waiting_pods: status.waiting_pods.unwrap_or(0),
                ready: ready.map(|ready| (&*ready.status == "True", ready.message.to_string())),
            },
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[cfg(test)]
mod stored;
