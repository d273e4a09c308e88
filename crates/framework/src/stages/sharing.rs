//! The stage that shares a cluster between queues.

use std::sync::Arc;
use std::time::SystemTime;

use stowage_model::{Name, Pod, Uid};

use crate::{Cluster, Consent, Objects, QueueReport, Refusal, Write};

/// Shares the cluster between queues. The first such stage serves every profile that has one.
pub trait Sharing: Send + Sync + 'static {
    /// Empty accounts; or none if there are no queues, in which case the stage costs nothing. When something that it
    /// read changes, the engine asks again and files every pod afresh.
    fn accounts(&self, objects: Objects<'_>) -> Option<Box<dyn Accounts>>;
}

/// A queue's number in its [`Accounts`]. Numbers should be small, since tables are indexed by them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueueId(pub u32);

/// How far a pod in the [`Accounts`] has come. Gated and finished pods are not in them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It is pending.
    Waiting,
    /// It is pending, and room is being cleared for it.
    Nominated,
    /// It has a node.
    Placed,
    /// Its eviction has been sent, and may yet fail.
    BeingEvicted,
    /// It is being deleted.
    Terminating,
}

/// The first unit of a queue that is ready to be tried.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    /// Its most important pod.
    pub pod: &'a Pod,
    /// Its number in the order of arrival.
    pub arrival: u64,
}

/// Where a pending pod's unit would stand in its queue if it started now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entitlement {
    /// It would be within a guarantee.
    pub is_guaranteed: bool,
    /// Any unit of another queue that is within a guarantee could evict it at once.
    pub is_reclaimable: bool,
    /// Its queue, or an ancestor, has a limit.
    pub is_limited: bool,
    /// It would pass that limit.
    pub is_over_limit: bool,
}

/// What each queue uses and waits for, and the decisions that follow from that.
///
/// This is the one place where a plugin keeps state, and it must follow from what the engine has told it, so that a
/// restart loses nothing. Trials do not reach it: throughout one, it shows the cluster as it is. Whenever it changes,
/// the engine asks again about the units that wait, so nothing that it answers needs a recorded read.
pub trait Accounts {
    /// Takes in a pod, new or known, and returns its queue. It runs again when something that it read changes.
    fn file(&mut self, pod: &Arc<Pod>, standing: Standing, objects: Objects<'_>) -> Option<QueueId>;

    /// A pod that is filed has a new status or standing.
    fn update(&mut self, pod: &Arc<Pod>, standing: Standing, objects: Objects<'_>);

    /// Forgets a pod.
    fn remove(&mut self, uid: &Uid, objects: Objects<'_>);

    /// Measures the cluster. It runs again when what the nodes offer changes, or an object that it read.
    fn survey(&mut self, cluster: Cluster<'_>);

    /// A queue has a new first unit, or none.
    fn set_head(&mut self, queue: QueueId, head: Option<Head<'_>>);

    /// The queue whose first unit goes next. It competes with the pods in no queue by [`Sort`](crate::Sort).
    fn pick(&mut self) -> Option<QueueId>;

    /// Lets the pods of a unit start together, or says why not. Units that get equal refusals wait together, so the
    /// text should hold no figure that changes often.
    fn admit(&self, unit: &[Arc<Pod>]) -> Result<(), Refusal>;

    /// The pods, on any nodes, whose eviction would get `unit` admitted once those in `going` have gone too. The list
    /// is empty if the evictions under way will do.
    fn victims_for_admission(
        &self,
        unit: &[Arc<Pod>],
        going: &[Arc<Pod>],
        may_evict: &dyn Fn(&Pod) -> bool,
        objects: Objects<'_>,
    ) -> Option<Vec<Arc<Pod>>>;

    /// What it says of `pod` evicting `victim`. It counts as an [`EvictionRule`](crate::EvictionRule).
    fn consent(&self, pod: &Pod, victim: &Pod, objects: Objects<'_>) -> Consent;

    /// When [`Accounts::consent`] stops allowing `victim`, which is terminating, because it has stayed too long. A pod
    /// that waits for it is tried again then.
    fn overdue_at(&self, victim: &Pod, objects: Objects<'_>) -> Option<SystemTime>;

    /// False only if [`Accounts::consent`] allows `pod` to evict nobody who is not leaving already. It should be quick.
    /// If time alone can change that consent, this must say when, with [`Objects::has_passed`].
    fn may_reclaim(&self, pod: &Pod, objects: Objects<'_>) -> bool;

    /// Whether `pod`, which is in a queue, must leave the room that is cleared for `nominee`, whose priority is lower.
    fn respects_nomination(&self, pod: &Pod, nominee: &Pod) -> bool;

    /// Where a pending pod's unit would stand.
    fn entitlement(&self, pod: &Pod) -> Entitlement;

    /// Why `victim` goes for `pod`, for its event, if queues have a part in that.
    fn eviction_cause(&self, pod: &Pod, victim: &Pod, objects: Objects<'_>) -> Option<String>;

    /// At most `most` writes that bring the queues' statuses up to date. They count as made, unless the next call says
    /// that one `has_failed`.
    fn statuses(&mut self, most: usize, has_failed: bool, objects: Objects<'_>) -> Vec<Write>;

    /// The queue that a pod names, even if it cannot run there.
    fn queue_name(&self, pod: &Pod) -> Option<Name>;

    /// Every queue, each parent before its children.
    fn reports(&self) -> Vec<QueueReport>;

    /// The order in which these units would start if there were room, as places in `units`. Each is given by its most
    /// important pod and is in a queue, and those of one queue are in order already.
    fn starting_order(&self, units: &[&Pod]) -> Vec<usize>;
}
