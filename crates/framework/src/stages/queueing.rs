//! The stages before any node is looked at.

use std::time::Duration;

use stowage_model::{Amount, Group, Name, Pod, Resources};

use crate::{Context, Objects, Prepared, Refusal, Write};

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

/// What a group asks of its placement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gang {
    /// No member is placed unless this many can be.
    pub min_members: usize,
    /// The cluster's total free room, with what its members already take, must cover this.
    pub min_resources: Resources,
    /// And this many pods.
    pub min_pods: Amount,
    /// How long it may hold room while a member waits for a volume or a device.
    pub timeout: Option<Duration>,
}

/// How far a group's members have come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GangProgress {
    /// Not bound.
    pub pending: usize,
    /// Bound, and neither finished nor terminating.
    pub bound: usize,
    /// Those of the bound ones that are running.
    pub running: usize,
    /// Ended well.
    pub succeeded: usize,
    /// Ended badly.
    pub failed: usize,
}

/// A source of gangs. The engine places them, all or nothing.
pub trait Grouping: Send + Sync + 'static {
    /// What `group` asks for, or `None` if its pods are to be placed singly.
    fn gang(&self, namespace: &Name, group: &Group, objects: Objects<'_>) -> Prepared<Gang>;

    /// A write that brings the group's status up to date, if it is not.
    fn report(&self, namespace: &Name, group: &Group, progress: GangProgress, objects: Objects<'_>) -> Option<Write>;
}
