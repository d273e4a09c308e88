//! A queue as people are shown it.

use stowage_model::{Name, Quota, Resources};

/// What one queue is promised, uses and waits for. The figures include its descendants'.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueReport {
    /// Its name.
    pub name: Name,
    /// The parent that it names.
    pub parent: Option<Name>,
    /// How many ancestors it has; 0 if it has a `fault`.
    pub depth: usize,
    /// Its guarantee, raised to the sum of its children's.
    pub guarantee: Quota,
    /// Its limit.
    pub limit: Quota,
    /// Its weight.
    pub weight: u32,
    /// What its pods take, without those that are terminating.
    pub used: Resources,
    /// What its pending pods ask for.
    pub waiting: Resources,
    /// How many of its pods have a node.
    pub running_pods: usize,
    /// How many are pending.
    pub waiting_pods: usize,
    /// How much it borrows, as a part of the cluster divided by its weight. It is 0 within its guarantee.
    pub share: f64,
    /// Why no pod can run in it, if none can.
    pub fault: Option<String>,
}
