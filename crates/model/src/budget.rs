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
    /// The index by namespace and each value that a budget takes for its [anchor](Self::anchor).
    pub const BY_LABEL: &str = "label";
    /// The index, by namespace, of those that have no anchor.
    pub const UNANCHORED: &str = "unanchored";

    /// A label that every selected pod has, and the values that it may have.
    pub fn anchor(&self) -> Option<(&Name, &[Name])> {
        self.selector.anchors().next()
    }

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
        let tag = |index, value: &Name| Tag(index, self.meta.namespace.clone(), value.clone());
        let mut tags = vec![tag(Self::IN_NAMESPACE, &Name::default())];
        match self.anchor() {
            Some((_, values)) => tags.extend(values.iter().map(|value| tag(Self::BY_LABEL, value))),
            None => tags.push(tag(Self::UNANCHORED, &Name::default())),
        }
        tags
    }
}
