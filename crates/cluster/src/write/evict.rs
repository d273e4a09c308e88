//! Evictions of the victims of preemption.

use std::sync::Arc;

use serde_json::json;
use stowage_engine::{Event, Ticket};
use stowage_model::{Name, Pod};

use super::Writers;
use super::lane::Job;
use super::report::transition_time;
use crate::backoff::Backoff;
use crate::client::{Call, Failure};
use crate::paths;

const MOST_RETRIES: u32 = 4;

pub(super) struct Evict {
    pub(super) ticket: Ticket,
    pub(super) victim: Arc<Pod>,
    pub(super) node: Name,
    pub(super) preemptor: Arc<Pod>,
}

impl Evict {
    /// Both writes may be repeated.
    async fn mark_and_delete(&self, writers: &Writers) -> Result<(), Failure> {
        let (client, path) = (&writers.tools.client, paths::pod(&self.victim)?);
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": format!("{}: preempting to accommodate a higher priority pod", self.preemptor.spec().scheduler_name),
            "lastTransitionTime": transition_time(),
        });
        let patch = json!({"metadata": {"uid": self.victim.uid}, "status": {"conditions": [condition]}});
        client.perform(Call::patch(format!("{path}/status"), &patch)).await?;
        client.perform(Call::delete(path, &self.victim.uid)).await
    }
}

impl Job for Evict {
    const WORKER: &'static str = "evictor";

    async fn run(self, writers: &Arc<Writers>) {
        let Self { victim, node, preemptor, .. } = &self;
        let mut backoff = Backoff::default();
        let result = loop {
            let Err(failure) = self.mark_and_delete(writers).await else {
                tracing::info!(%victim, %node, %preemptor, "preempted a pod");
                writers.note_preempted(victim.clone(), node.clone(), preemptor.clone());
                break Ok(());
            };
            // A namesake of the victim makes the patch invalid, and the deletion a conflict.
            if matches!(failure.code(), Some(404 | 409 | 422)) && matches!(writers.refresh(victim).await, Ok(None)) {
                break Ok(());
            }
            if !failure.is_passing() || backoff.failures == MOST_RETRIES {
                tracing::warn!(%victim, %node, %preemptor, "cannot preempt a pod: {failure}");
                break Err(failure.to_string());
            }
            backoff.wait(failure.retry_after()).await;
        };
        writers.tools.inbox.event(Event::Evicted(self.ticket, result)).await;
    }
}
