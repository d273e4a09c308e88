//! What the engine counts, in plain integers.

use crate::protocol::Time;

/// Counters since the start, and gauges of the present.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Counters.
    pub totals: Totals,
    /// Pods ready to be tried.
    pub active: usize,
    /// Pods that wait out a delay after an error, or wait for an extender or a rollback.
    pub backoff: usize,
    /// Pods that were refused, and wait for a change.
    pub unschedulable: usize,
    /// Pods that are held before the queue.
    pub gated: usize,
    /// Gangs that were tried and cannot start, or become whole again. One that is still being created is not among them.
    pub waiting_gangs: usize,
    /// When the one that has waited longest began to.
    pub oldest_gang_since: Option<Time>,
    /// Classes of refused or held pods.
    pub parked_classes: usize,
    /// Nodes that exist.
    pub nodes: usize,
    /// Pods that take room, assumed ones included.
    pub placed_pods: usize,
    /// Pods that take room, and are not yet seen bound.
    pub assumed_pods: usize,
    /// Assumed pods with a binding that may still land.
    pub unknown_bindings: usize,
    /// Other schedulers' writes that the referee has let through, and holds room for.
    pub approvals: usize,
    /// Evictions that failed, and will be sent again.
    pub evictions_to_retry: usize,
    /// Victims that have only just gone, and whose devices are still waited for.
    pub departed_victims: usize,
    /// Pods with a nominated node.
    pub nominations: usize,
    /// Objects kept for plugins.
    pub objects: usize,
    /// Columns that hold results.
    pub columns: usize,
    /// Their size.
    pub column_bytes: usize,
    /// Entries in every other table that grows with the pods seen. With no pod left, it is 0 after an audit.
    pub index_entries: usize,
}

/// Counters since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Times that a column was used as it was, or brought up to date from the log.
    pub column_hits: u64,
    /// Times that a column's results were worked out for all nodes.
    pub column_misses: u64,
    /// Columns dropped to keep within the budget.
    pub column_evictions: u64,
    /// Times that the plain path disagreed with the cache. Anything but 0 is a fault in stowage or a plugin.
    pub disagreements: u64,
    /// Bindings that were refused.
    pub refused_bindings: u64,
    /// Bindings whose outcome was unknown.
    pub unknown_bindings: u64,
    /// Assumed pods that passed their deadline unconfirmed, and were asked about.
    pub expiries: u64,
    /// Times that another's binding and one of ours together over-committed a node.
    pub collisions: u64,
    /// Whole passes of the audit.
    pub audits: u64,
    /// Differences that it found and repaired.
    pub audit_repairs: u64,
    /// Times that preemption was tried.
    pub preemption_attempts: u64,
    /// Pods evicted.
    pub victims: u64,
    /// Panics of plugins.
    pub plugin_panics: u64,
}

/// What one call of [`Engine::step`](crate::Engine::step) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The pod's place in [`Settings::profiles`](crate::Settings::profiles).
    pub profile: usize,
    /// How it ended.
    pub result: AttemptResult,
    /// How many pods it ended so for: more than one for a gang.
    pub pods: usize,
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptResult {
    /// The pod got a node.
    Scheduled,
    /// It fits nowhere.
    Unschedulable,
    /// Something else is wrong.
    Error,
    /// It is held before the queue, or waits for an extender or for something else that is expected: no attempt, as kube-scheduler counts them.
    Deferred,
}
