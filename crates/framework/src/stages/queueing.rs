//! The stages before any node is looked at.

use stowage_model::Pod;

use crate::{Context, Refusal};

/// The order of the queue, which all profiles share.
pub trait Sort: Send + Sync + 'static {
    /// Pods of higher rank go first, and equal ones in the order of their arrival.
    fn rank(&self, pod: &Pod) -> i64;
}

/// Keeps a pod waiting without touching any node.
pub trait Admit: Send + Sync + 'static {
    /// Lets the pod go on, or says why not.
    fn admit(&self, cx: &Context<'_>) -> Result<(), Refusal>;
}
