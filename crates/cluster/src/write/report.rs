//! The `PodScheduled` condition and `nominatedNodeName` of unbound pods.
//!
//! A report is a state to reach: a newer report replaces it and a binding cancels it, but no failure drops it.
//! Reports that failed wait in a second, slow queue, so that they neither flood the server nor hold up the rest.
//! Those that only reword a message go out one by one, since a thousand at once would slow the server's bindings.

use std::sync::Arc;
use std::time::Duration;

use ahash::RandomState;
use dashmap::DashMap;
use jiff::Timestamp;
use serde_json::{Value, json};
use stowage_engine::Report;
use stowage_model::{Condition, Pod, Reason, Uid};
use tokio::time::{Instant, sleep, sleep_until};

use super::context::WriteContext;
use super::event::Events;
use super::queue::{Job, WORKERS, WorkQueue};
use crate::backoff::Backoff;
use crate::client::{Call, CallError};
use crate::paths;
use crate::supervisor::Supervisor;

const RETRY_WORKERS: usize = 4;
/// How long a worker of the slow queue rests after a failure.
const RETRY_REST: Duration = Duration::from_millis(250);
/// The time between two reports that only reword. The engine makes them at half this rate on average, but in bursts.
const BETWEEN_REWORDINGS: Duration = Duration::from_millis(10);
/// After this many conflicts in a row, a report moves to the slow queue.
const MOST_CONFLICTS: u32 = 3;

pub(super) struct Reports {
    context: Arc<WriteContext>,
    events: Arc<Events>,
    /// The latest report, or None if it was cancelled. A pod has an entry for exactly as long as it is in a queue.
    wanted: DashMap<Uid, Option<Arc<Report>>, RandomState>,
    fresh: Arc<WorkQueue<StatusUpdate>>,
    failed: Arc<WorkQueue<StatusUpdate>>,
    /// The reports that only reword, until their turn comes to be `wanted`.
    put_off: DashMap<Uid, Report, RandomState>,
    turns: Arc<WorkQueue<Rewording>>,
}

impl Reports {
    pub(super) fn new(context: Arc<WriteContext>, events: Arc<Events>, supervisor: &Supervisor) -> Arc<Self> {
        let fresh = WorkQueue::new(WORKERS, supervisor);
        let failed = WorkQueue::new(RETRY_WORKERS, supervisor);
        let (wanted, put_off) = Default::default();
        Arc::new(Self { context, events, wanted, fresh, failed, put_off, turns: WorkQueue::new(1, supervisor) })
    }

    pub(super) fn push(self: &Arc<Self>, report: Report) {
        let uid = report.pod.uid.clone();
        if !only_rewords(&report) || self.wanted.contains_key(&uid) {
            self.put_off.remove(&uid);
            self.want(report);
        } else if self.put_off.insert(uid.clone(), report).is_none() {
            self.turns.push(self, Rewording(uid));
        }
    }

    fn want(self: &Arc<Self>, report: Report) {
        let pod = report.pod.clone();
        if self.wanted.insert(pod.uid.clone(), Some(Arc::new(report))).is_none() {
            self.fresh.push(self, StatusUpdate::new(pod));
        }
    }

    pub(super) fn cancel(&self, uid: &Uid) {
        self.put_off.remove(uid);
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

/// An error never counts as that, since one may be written to keep a binding in doubt from landing.
fn only_rewords(Report { pod, condition, nominated_node, .. }: &Report) -> bool {
    let is_unschedulable = |it: &Option<Condition>| it.as_ref().is_some_and(|it| it.reason == Reason::Unschedulable);
    *nominated_node == pod.nominated_node && is_unschedulable(condition) && is_unschedulable(&pod.condition)
}

/// The turn of a pod whose report was put off.
struct Rewording(Uid);

impl Job for Rewording {
    type Context = Reports;
    const WORKER: &'static str = "message pacer";

    async fn run(self, reports: &Arc<Reports>) {
        // The entry stays locked until the report is wanted, so that this cannot overwrite a newer one.
        let released = reports.put_off.remove_if(&self.0, |_, report| {
            reports.want(report.clone());
            true
        });
        if released.is_some() {
            sleep(BETWEEN_REWORDINGS).await;
        }
    }
}

/// The job of writing one pod's latest report.
struct StatusUpdate {
    /// The newest version of the pod that we have seen.
    pod: Arc<Pod>,
    /// When to try again, after a failure.
    due: Option<Instant>,
    backoff: Backoff,
}

impl StatusUpdate {
    fn new(pod: Arc<Pod>) -> Self {
        Self { pod, due: None, backoff: Backoff::default() }
    }

    /// Writes the pod's report, unless it is cancelled or the pod is bound or gone. Returns the one dealt with.
    async fn write(&mut self, reports: &Arc<Reports>) -> Result<Option<Arc<Report>>, CallError> {
        let mut must_read = self.due.is_some();
        let mut conflicts = 0;
        loop {
            let Some(report) = reports.current(&self.pod.uid) else { return Ok(None) };
            if report.pod.version > self.pod.version {
                self.pod = report.pod.clone();
            }
            if self.pod.node.is_some() {
                return Ok(Some(report));
            }
            if std::mem::take(&mut must_read) {
                let Some(pod) = reports.context.refresh(&self.pod).await? else { return Ok(Some(report)) };
                self.pod = pod;
                continue;
            }
            let call = Call::patch(paths::pod(&self.pod)? + "/status", &patch(&self.pod, &report));
            let result = reports.context.client.text(call).await;
            let is_conflict = matches!(&result, Err(failure) if matches!(failure.code(), Some(404 | 409)));
            if is_conflict && conflicts < MOST_CONFLICTS {
                (must_read, conflicts) = (true, conflicts + 1);
                continue;
            }
            // A pod whose status cannot be written still gets its event, once.
            if let Some(condition) = report.condition.as_ref().filter(|new| self.pod.condition.as_ref() != Some(new))
                && report.warns
                && (result.is_ok() || self.due.is_none())
            {
                tracing::debug!(pod = %self.pod, "not scheduled: {}", condition.message);
                reports.events.failed_scheduling(&self.pod, condition.message.clone());
            }
            if let Some(pod) = reports.context.forward_pod(&self.pod.uid, &result?).await? {
                self.pod = pod;
            }
            return Ok(Some(report));
        }
    }
}

impl Job for StatusUpdate {
    type Context = Reports;
    const WORKER: &'static str = "status writer";

    async fn run(mut self, reports: &Arc<Reports>) {
        if let Some(due) = self.due {
            sleep_until(due).await;
        }
        match self.write(reports).await {
            Ok(done) if reports.finish(&self.pod.uid, done.as_ref()) => {}
            Ok(_) => reports.fresh.push(reports, Self::new(self.pod)),
            Err(failure) => {
                let was_retry = self.due.replace(Instant::now() + self.backoff.next(failure.retry_after())).is_some();
                if !was_retry {
                    tracing::warn!(pod = %self.pod, "cannot write the pod's status, and will try again: {failure}");
                }
                reports.failed.push(reports, self);
                sleep(if was_retry { RETRY_REST } else { failure.retry_after() }).await;
            }
        }
    }
}

/// The patch has the pod's version as a precondition. A binding changes that, so the patch cannot land on a bound pod.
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
