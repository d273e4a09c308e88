//! Compact, immutable Kubernetes objects: only what scheduling reads, in a form that is cheap to compare and share.
//!
//! Values are never edited once built. A change in the cluster arrives as a new value.

#[macro_use]
pub mod decode;

mod affinity;
mod budget;
pub mod devices;
pub mod groups;
mod labels;
mod node;
mod node_metrics;
mod node_selector;
mod object;
mod pod;
mod quantity;
mod queue;
mod resources;
mod shared;
pub mod storage;
mod taints;
mod uid;
pub mod workloads;

pub use affinity::{AffinityRole, AffinityTerm, PodAffinityRule, SpreadConstraint};
pub use budget::DisruptionBudget;
pub use decode::{DecodeError, Decoder};
pub use labels::{Labels, Operator, Requirement, Selector};
pub use node::{Image, Node};
pub use node_metrics::NodeMetrics;
pub use node_selector::{NodeAffinity, NodePreference, NodeSelector, NodeTerm};
pub use object::{AnyObject, Api, Kind, Meta, Object, Polling, Tag};
pub use pod::{
    ClaimRef, Condition, DeviceClaimRef, ExtendedRequests, HostPort, Owner, Phase, Pod, QuotaUse, Reason, Spec,
    Template,
};
pub use quantity::{Quantity, QuantityError, readable};
pub use queue::{Queue, QueueSpec, QueueStatus, Quota, named_in};
pub use resources::{Amount, Resource, Resources};
pub use shared::{Interner, Shared};
pub use taints::{Effect, Taint, Toleration, TolerationOperator, repels};
pub use uid::Uid;

/// A name, label or other short text. Cloning one never allocates.
pub type Name = smol_str::SmolStr;

/// An object's `resourceVersion`, which grows with each write to its kind. 0 means that it has none.
pub type Version = u64;
