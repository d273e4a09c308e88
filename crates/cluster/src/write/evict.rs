//! Evictions of the victims of preemption.

use std::sync::Arc;

use serde_json::json;
use stowage_engine::{Event, Ticket};
use stowage_model::{Name, Pod};

use super::context::WriteContext;
use super::event::Events;
use super::queue::{Job, WORKERS, WorkQueue};
use super::report::transition_time;
use crate::backoff::Backoff;
use crate::client::{Call, CallError};
use crate::paths;
use crate::supervisor::Supervisor;

const MOST_RETRIES: u32 = 4;

pub(super) struct Evictions {
    context: Arc<WriteContext>,
    events: Arc<Events>,
    queue: Arc<WorkQueue<Evict>>,
}

impl Evictions {
    pub(super) fn new(context: Arc<WriteContext>, events: Arc<Events>, supervisor: &Supervisor) -> Arc<Self> {
        Arc::new(Self { context, events, queue: WorkQueue::new(WORKERS, supervisor) })
    }

    pub(super) fn push(self: &Arc<Self>, eviction: Evict) {
        self.queue.push(self, eviction);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.load() == 0
    }
}

pub(super) struct Evict {
    pub(super) ticket: Ticket,
    pub(super) victim: Arc<Pod>,
    pub(super) node: Name,
    pub(super) preemptor: Arc<Pod>,
    pub(super) cause: Option<String>,
}

impl Evict {
    /// Sets the `DisruptionTarget` condition and deletes the pod, as kube-scheduler does. Both are safe to repeat.
    async fn mark_and_delete(&self, context: &WriteContext) -> Result<(), CallError> {
        let (client, path) = (&context.client, paths::pod(&self.victim)?);
        let scheduler = &self.preemptor.spec().scheduler_name;
        let message = match &self.cause {
            Some(cause) => format!("{scheduler}: preempting to accommodate pod {}: {cause}", self.preemptor),
            None => format!("{scheduler}: preempting to accommodate a higher priority pod"),
        };
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": message,
            "lastTransitionTime": transition_time(),
        });
        let patch = json!({"metadata": {"uid": self.victim.uid}, "status": {"conditions": [condition]}});
        client.perform(Call::patch(format!("{path}/status"), &patch)).await?;
        client.perform(Call::delete(path, &self.victim.uid)).await
    }
}

impl Job for Evict {
    type Context = Evictions;
    const WORKER: &'static str = "evictor";

    async fn run(self, evictions: &Arc<Evictions>) {
        let Evictions { context, events, .. } = &**evictions;
        let Self { victim, node, preemptor, .. } = &self;
        let mut backoff = Backoff::default();
        let result = loop {
            let Err(failure) = self.mark_and_delete(context).await else {
                tracing::info!(%victim, %node, %preemptor, "preempted a pod");
                events.preempted(victim, node.clone(), preemptor, self.cause.clone());
                break Ok(());
            };
            // A new pod with the victim's name makes the patch invalid, and the deletion a conflict.
            if matches!(failure.code(), Some(404 | 409 | 422)) && matches!(context.refresh(victim).await, Ok(None)) {
                break Ok(());
            }
            if !failure.is_transient() || backoff.failures == MOST_RETRIES {
                tracing::warn!(%victim, %node, %preemptor, "cannot preempt a pod: {failure}");
                break Err(failure.to_string());
            }
            backoff.wait(failure.retry_after()).await;
        };
        context.inbox.event(Event::Evicted(self.ticket, result)).await;
    }
}
