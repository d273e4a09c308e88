//! PodDisruptionBudgets.

use serde::de::IgnoredAny;

use crate::decode::{Map, Metadata, from_json};
use crate::{Api, DecodeError, Interner, Meta, Name, Object, Pod, Selector, Tag};

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DisruptionBudget {
    /// Its identity.
    pub meta: Meta,
    /// `spec.selector`.
    pub selector: Selector,
    /// `status.disruptionsAllowed`.
    pub allowed: i32,
    /// The pods that `allowed` has already been lowered for.
    pub disrupted: Box<[Name]>,
}

impl DisruptionBudget {
    /// The index of budgets by namespace.
    pub const IN_NAMESPACE: &str = "namespace";

    /// Whether preempting `pod`, of its namespace, takes from it. For that, unlike for an eviction, an empty selector
    /// selects nothing, and a pod without labels is never selected.
    pub fn charges(&self, pod: &Pod) -> bool {
        let labels = &pod.template.labels;
        !self.selector.is_empty()
            && !labels.is_empty()
            && self.selector.matches(labels)
            && !self.disrupted.contains(&pod.name)
    }
}

impl Object for DisruptionBudget {
    const API: Api = Api::v1("policy", "PodDisruptionBudget", "poddisruptionbudgets").namespaced();

    fn decode(json: &str, _: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec>, status: Option<Status<'a>> }
            struct Spec { selector: Option<Selector> }
            struct Status<'a> { disruptions_allowed: Option<i32>, disrupted_pods: Map<'a, IgnoredAny> }
        }
        let Wire { metadata, spec, status } = from_json(json)?;
        let status = status.unwrap_or_default();
        Ok(Self {
            meta: metadata.meta(&Self::API),
            selector: spec.and_then(|spec| spec.selector).unwrap_or_default(),
            allowed: status.disruptions_allowed.unwrap_or(0),
            disrupted: status.disrupted_pods.iter().map(|(pod, _)| pod.into()).collect(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        vec![Tag(Self::IN_NAMESPACE, self.meta.namespace.clone(), Name::default())]
    }
}
