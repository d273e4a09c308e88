//! What the controllers find missing, and what they leave behind.

use std::ops::Range;
use std::sync::Arc;

use ahash::AHashSet;
use stowage_model::{Name, Pod};

use super::factory::DaemonSet;
use super::ownership::Parents;
use super::workload::Workload;
use crate::Progress;
use crate::input_pod::InputPod;
use crate::records::Record;

/// What the controllers did. An index is a pod's position among the pods that they were given.
#[derive(Default)]
pub struct Reconciled {
    pub made: Vec<InputPod>,
    /// The indexes of the pods that are replaced, because their workload's template has changed.
    pub outdated: AHashSet<usize>,
    /// Those workloads.
    pub changed: Vec<Changed>,
    pub shrunk: Vec<Shrunk>,
    /// The indexes of the pods whose template sets `nodeName`, and which so cannot move to another node.
    pub fixed: AHashSet<usize>,
    /// Kept so that a node which is added later gets their pods too.
    pub daemons: Vec<DaemonSet>,
    pub parents: Parents,
    /// Workloads that make no pods for now, each with the reason.
    pub idle: Vec<String>,
    pub warnings: Vec<String>,
}

impl Reconciled {
    pub(super) fn add(&mut self, pod: Pod, workload: &Record, progress: &Progress) {
        self.made.push(InputPod { pod: Arc::new(pod), order: workload.order, mirror: false });
        progress.tick(self.made.len(), format_args!("Making pods: {}", self.made.len()));
    }
}

/// A workload whose template has changed. Its new pods are those that were made with its record's `order`.
pub struct Changed {
    pub record: Record,
    /// The indexes of its old pods.
    pub pods: Vec<usize>,
}

/// A workload whose manifest asks for fewer replicas than it has.
pub struct Shrunk {
    /// The indexes of its pods.
    pub pods: Vec<usize>,
    pub replicas: u64,
    /// Those that a StatefulSet keeps.
    pub ordinals: Option<Range<u64>>,
}

/// A workload that lacks pods.
pub struct Shortfall<'a> {
    pub workload: Workload<'a>,
    /// The pods that it has and keeps.
    pub kept: Vec<&'a Pod>,
    pub missing: Missing,
}

/// The pods that a workload lacks.
pub enum Missing {
    /// This many pods that are all alike.
    Replicas(u64),
    /// A StatefulSet should have this many ordinals. Only those whose name is not taken get a new pod.
    Ordinals(u64),
    /// A DaemonSet's pod for each of these nodes.
    OnNodes(Box<DaemonSet>, Vec<Name>),
}
