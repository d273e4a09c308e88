//! Reads of single pods, which the engine asks for when the watch is slow to show whether a binding landed.

use std::sync::Arc;

use ahash::RandomState;
use dashmap::DashSet;
use stowage_model::{Pod, Uid};

use super::context::WriteContext;
use super::queue::{Job, WORKERS, WorkQueue};
use crate::supervisor::Supervisor;

pub(super) struct Reads {
    context: Arc<WriteContext>,
    queue: Arc<WorkQueue<Read>>,
    /// The pods in the queue, so that each is there once however often the engine asks.
    queued: DashSet<Uid, RandomState>,
}

impl Reads {
    pub(super) fn new(context: Arc<WriteContext>, supervisor: &Supervisor) -> Arc<Self> {
        Arc::new(Self { context, queue: WorkQueue::new(WORKERS, supervisor), queued: DashSet::default() })
    }

    pub(super) fn push(self: &Arc<Self>, pod: Arc<Pod>) {
        if self.queued.insert(pod.uid.clone()) {
            self.queue.push(self, Read(pod));
        }
    }
}

struct Read(Arc<Pod>);

impl Job for Read {
    type Context = Reads;
    const WORKER: &'static str = "pod reader";

    async fn run(self, reads: &Arc<Reads>) {
        let Self(pod) = self;
        reads.queued.remove(&pod.uid);
        if let Err(failure) = reads.context.refresh(&pod).await {
            tracing::debug!(%pod, "cannot read the pod: {failure}");
            tokio::time::sleep(failure.retry_after()).await;
        }
    }
}
