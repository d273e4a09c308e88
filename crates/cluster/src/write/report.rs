//! The status of unbound pods. A report is a state to reach, so it is replaced or voided, but never dropped.
//!
//! A pod has an entry for exactly as long as it is in one of the two lanes. Reports that failed have the second, slow
//! one, so that they neither flood the server nor hold up the rest.

use std::sync::Arc;
use std::time::Duration;

use ahash::RandomState;
use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::{Value, json};
use stowage_engine::Report;
use stowage_model::{Pod, Uid};
use tokio::time::{Instant, sleep, sleep_until};

use super::lane::{Job, Lane};
use super::{WIDTH, Writers};
use crate::backoff::Backoff;
use crate::client::{Call, Failure};
use crate::paths;

const RETRY_WIDTH: usize = 4;
/// How long a worker of the slow lane rests after a failure.
const RETRY_REST: Duration = Duration::from_millis(250);
/// How many conflicts in a row are ordinary.
const MOST_CONFLICTS: u32 = 3;

pub(super) struct Reports {
    /// None once voided. A report is shared only with the worker that is writing it.
    wanted: DashMap<Uid, Option<Arc<Report>>, RandomState>,
    fresh: Arc<Lane<Delivery>>,
    failed: Arc<Lane<Delivery>>,
}

impl Reports {
    pub(super) fn new() -> Self {
        Self { wanted: DashMap::default(), fresh: Lane::new(WIDTH), failed: Lane::new(RETRY_WIDTH) }
    }

    pub(super) fn void(&self, uid: &Uid) {
        self.wanted.alter(uid, |_, _| None);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.fresh.load() == 0
    }

    fn current(&self, uid: &Uid) -> Option<Arc<Report>> {
        self.wanted.get(uid).and_then(|wanted| wanted.clone())
    }

    /// Removes the pod's entry, unless a report other than `done` has come. Returns whether it did.
    fn finish(&self, uid: &Uid, done: Option<&Arc<Report>>) -> bool {
        let is_done = |wanted: &Arc<Report>| done.is_some_and(|done| Arc::ptr_eq(wanted, done));
        self.wanted.remove_if(uid, |_, wanted| wanted.as_ref().is_none_or(is_done)).is_some()
    }
}

impl Writers {
    pub(super) fn report(self: &Arc<Self>, report: Report) {
        let pod = report.pod.clone();
        if self.reports.wanted.insert(pod.uid.clone(), Some(Arc::new(report))).is_none() {
            self.reports.fresh.push(self, Delivery::new(pod));
        }
    }
}

/// One pod's turn in a lane.
struct Delivery {
    /// The newest that is known of the pod.
    pod: Arc<Pod>,
    /// When to try again, after a failure.
    due: Option<Instant>,
    backoff: Backoff,
}

impl Delivery {
    fn new(pod: Arc<Pod>) -> Self {
        Self { pod, due: None, backoff: Backoff::default() }
    }

    /// Writes the pod's report, if it still has one and a use for it. Returns the report that was dealt with.
    async fn deliver(&mut self, writers: &Arc<Writers>) -> Result<Option<Arc<Report>>, Failure> {
        let mut must_read = self.due.is_some();
        let mut conflicts = 0;
        loop {
            let Some(report) = writers.reports.current(&self.pod.uid) else { return Ok(None) };
            if report.pod.version > self.pod.version {
                self.pod = report.pod.clone();
            }
            if self.pod.node.is_some() {
                return Ok(Some(report));
            }
            if std::mem::take(&mut must_read) {
                let Some(pod) = writers.refresh(&self.pod).await? else { return Ok(Some(report)) };
                self.pod = pod;
                continue;
            }
            let call = Call::patch(paths::pod(&self.pod)? + "/status", &patch(&self.pod, &report));
            let result = writers.tools.client.text(call).await;
            let is_conflict = matches!(&result, Err(failure) if matches!(failure.code(), Some(404 | 409)));
            if is_conflict && conflicts < MOST_CONFLICTS {
                (must_read, conflicts) = (true, conflicts + 1);
                continue;
            }
            // A pod whose status cannot be written still gets its event, once.
            if let Some(condition) = report.condition.as_ref().filter(|new| self.pod.condition.as_ref() != Some(new))
                && (result.is_ok() || self.due.is_none())
            {
                tracing::debug!(pod = %self.pod, "not scheduled: {}", condition.message);
                writers.note_failure(self.pod.clone(), condition.message.clone());
            }
            if let Some(pod) = writers.pass_on(&self.pod.uid, &result?).await? {
                self.pod = pod;
            }
            return Ok(Some(report));
        }
    }
}

impl Job for Delivery {
    const WORKER: &'static str = "status writer";

    async fn run(mut self, writers: &Arc<Writers>) {
        let reports = &writers.reports;
        if let Some(due) = self.due {
            sleep_until(due).await;
        }
        match self.deliver(writers).await {
            Ok(done) if reports.finish(&self.pod.uid, done.as_ref()) => {}
            Ok(_) => reports.fresh.push(writers, Self::new(self.pod)),
            Err(failure) => {
                let was_retry = self.due.replace(Instant::now() + self.backoff.next(failure.retry_after())).is_some();
                if !was_retry {
                    tracing::warn!(pod = %self.pod, "cannot write the pod's status, and will try again: {failure}");
                }
                reports.failed.push(writers, self);
                sleep(if was_retry { RETRY_REST } else { failure.retry_after() }).await;
            }
        }
    }
}

/// The version in it is a precondition, and a binding changes the version, so it cannot land on a bound pod.
fn patch(pod: &Pod, report: &Report) -> Value {
    let mut status = json!({"nominatedNodeName": report.nominated_node});
    if let Some(condition) = &report.condition {
        let (reason, message) = (condition.reason.as_str(), &condition.message);
        status["conditions"] =
            json!([{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}]);
        if pod.condition.is_none() {
            status["conditions"][0]["lastTransitionTime"] = transition_time().into();
        }
    }
    json!({"metadata": {"uid": pod.uid, "resourceVersion": pod.version.to_string()}, "status": status})
}

/// The present, as a condition's `lastTransitionTime`.
pub(super) fn transition_time() -> String {
    format!("{:.0}", Timestamp::now())
}
