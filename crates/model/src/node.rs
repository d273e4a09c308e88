//! A node, as its object describes it.

use std::sync::Arc;

use serde_json::value::RawValue;

use crate::{Amount, Labels, Name, Resources, Shared, Taint};

/// One name of a container image that a node holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Image {
    /// The name, as the node reports it.
    pub name: Name,
    /// The size.
    pub bytes: i64,
}

/// What scheduling reads of a Node.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// `metadata.name`.
    pub name: Name,
    /// `metadata.labels`.
    pub labels: Shared<Labels>,
    /// `metadata.annotations`, if the decoder keeps them.
    pub annotations: Shared<Labels>,
    /// `spec.taints`.
    pub taints: Shared<Vec<Taint>>,
    /// `spec.unschedulable`.
    pub unschedulable: bool,
    /// `status.allocatable`, but for `pods`.
    pub allocatable: Resources,
    /// `status.allocatable.pods`.
    pub max_pods: Amount,
    /// `status.images`: an entry for each name, sorted, no name twice.
    pub images: Shared<Vec<Image>>,
    /// `status.declaredFeatures`.
    pub features: Shared<Vec<Name>>,
    /// The whole object, kept only when an extender needs it.
    pub json: Option<Arc<RawValue>>,
}
