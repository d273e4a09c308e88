//! What became of a pod. All times are seconds since time 0.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use stowage_framework::GangKey;
use stowage_model::{Amount, Name, Pod, Resource};

/// One pod of the input, with the pods that took its place when it was evicted.
#[derive(Default)]
pub struct PodHistory {
    pub pod: Arc<Pod>,
    pub gang: Option<GangKey>,
    pub queue: Option<Name>,
    pub arrived: i64,
    /// None if it runs for ever.
    pub runs_for: Option<Duration>,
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

impl PodHistory {
    pub fn request(&self, resource: &Resource) -> Amount {
        self.pod.spec().requests.get(resource)
    }

    /// The start and the end of each time for which it was pending. The last has no end if it still is.
    pub fn waits(&self) -> impl Iterator<Item = (i64, Option<i64>)> {
        let start_of = |index: usize| self.runs.get(index).map(|run| run.start);
        let first = self.pod.node.is_none().then(|| (self.arrived, start_of(0)));
        let evicted = self.runs.iter().enumerate().filter(|(_, run)| run.evicted && !self.pod.terminating);
        first.into_iter().chain(evicted.filter_map(move |(index, run)| Some((run.end?, start_of(index + 1)))))
    }

    /// The sum of its waits that have ended. It is none if there is no such wait.
    pub fn waited(&self) -> Option<i64> {
        self.waits().filter_map(|(from, to)| Some(to? - from)).reduce(|sum, wait| sum + wait)
    }

    /// When it last arrived, started or ended.
    pub fn last_event(&self) -> i64 {
        self.runs.last().map_or(self.arrived, |run| run.end.unwrap_or(run.start))
    }
}
