//! What became of a pod. All times are seconds since time 0.

use std::sync::Arc;

use serde::Serialize;
use stowage_model::{Name, Pod};

/// One pod of the input, with the pods that took its place when it was evicted.
pub struct PodHistory {
    pub pod: Arc<Pod>,
    pub arrived: i64,
    /// All but the last were evicted.
    pub runs: Vec<PodRun>,
    /// Why it waits, if it does at the end.
    pub message: Option<Arc<str>>,
}

/// A stay on a node.
#[derive(Serialize)]
pub struct PodRun {
    pub node: Name,
    pub start: i64,
    /// When its room is free; none if never.
    pub end: Option<i64>,
    pub evicted: bool,
}
