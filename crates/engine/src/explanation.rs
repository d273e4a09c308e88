//! One pod judged against every node, in full.

use std::sync::Arc;

use stowage_model::{Name, Owner, Pod};

use crate::overview::WaitingUnit;

/// What would happen to a pod if it were tried now.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// The profile that judged it.
    pub profile: Name,
    /// The node that it would get.
    pub node: Option<Name>,
    /// Why it would get none: its `FailedScheduling` text, or what holds it before the queue.
    pub message: Option<String>,
    /// Every node, in slot order.
    pub nodes: Vec<NodeExplanation>,
    /// The node that it would be nominated to, and who would be evicted.
    pub preemption: Option<Preemption>,
    /// How its gang would fare, if it must start with one.
    pub gang: Option<GangExplanation>,
    /// Its queue, its wait and what is held for it, if it is pending.
    pub waiting: Option<WaitingUnit>,
    /// Its class.
    pub class: ClassExplanation,
}

/// How one node fares.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NodeExplanation {
    /// Its name.
    pub name: Name,
    /// The objections of the first plugin that has any, which are those that the message counts. None if it fits.
    pub rejections: Vec<Rejection>,
    /// The objections of later plugins.
    pub further_rejections: Vec<Rejection>,
    /// The pod would not fit even if other pods left.
    pub is_hopeless: bool,
    /// If it fits, each plugin's weighted score.
    pub scores: Vec<(Name, i64)>,
    /// Plugins' remarks on their scores.
    pub remarks: Vec<(Name, String)>,
}

/// One objection to one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rejection {
    /// Who objects.
    pub plugin: Name,
    /// Why, as the message has it.
    pub reason: String,
    /// The node's own numbers, or nothing.
    pub detail: String,
}

/// Evictions that would make room.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Preemption {
    /// Where the pod would go.
    pub node: Name,
    /// Who would be evicted; for a gang, on any node.
    pub victims: Vec<Arc<Pod>>,
}

/// The trial of a gang.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GangExplanation {
    /// The group's name.
    pub name: Name,
    /// How many members must start together.
    pub min_members: usize,
    /// How many have a node already.
    pub placed: usize,
    /// The pending members that found a node in the trial.
    pub fitted: Vec<(Arc<Pod>, Name)>,
}

/// A pod's class, and the columns beneath it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClassExplanation {
    /// The controlling owner.
    pub owner: Option<Owner>,
    /// The sorted UIDs of its claims, or the names of those that are absent or have none.
    pub claims: Vec<Name>,
    /// Its priority.
    pub priority: i32,
    /// How many pods it was compared with: the other pending ones, and its owner's placed ones.
    pub compared: usize,
    /// How many of those are in its class.
    pub classmates: usize,
    /// Its columns and count rules.
    pub columns: Vec<ColumnExplanation>,
}

/// One plugin's input for a pod.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnExplanation {
    /// The plugin.
    pub plugin: Name,
    /// `filter` or `score`.
    pub stage: &'static str,
    /// How many of the compared pods have an equal input, and so share the results.
    pub shared_with: usize,
}
