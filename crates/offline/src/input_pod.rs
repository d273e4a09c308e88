//! A pod of the input, or one that a workload in the input makes.

use std::sync::Arc;

use stowage_model::Pod;

#[derive(Clone)]
pub struct InputPod {
    pub pod: Arc<Pod>,
    /// How many objects came up to and including it, or its workload. Pending pods are queued in this order.
    pub order: usize,
    /// It is the mirror of a static pod, which a kubelet runs from a file and no scheduler places.
    pub mirror: bool,
}
