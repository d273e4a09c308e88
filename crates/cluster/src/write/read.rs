//! Reads of single pods, which settle what a watch has not yet told.

use std::sync::Arc;

use ahash::RandomState;
use dashmap::DashSet;
use stowage_engine::Event;
use stowage_model::{Pod, Uid};

use super::lane::{Job, Lane};
use super::{WIDTH, Writers};
use crate::client::{Call, Failure};
use crate::paths;
use crate::watch::matters;

pub(super) struct Reads {
    lane: Arc<Lane<Read>>,
    /// The pods in the lane, so that each is there once however often the engine asks.
    queued: DashSet<Uid, RandomState>,
}

impl Reads {
    pub(super) fn new() -> Self {
        Self { lane: Lane::new(WIDTH), queued: DashSet::default() }
    }
}

struct Read(Arc<Pod>);

impl Job for Read {
    const WORKER: &'static str = "pod reader";

    async fn run(self, writers: &Arc<Writers>) {
        let Self(pod) = self;
        writers.reads.queued.remove(&pod.uid);
        if let Err(failure) = writers.refresh(&pod).await {
            tracing::debug!(%pod, "cannot read the pod: {failure}");
            tokio::time::sleep(failure.retry_after()).await;
        }
    }
}

impl Writers {
    pub(super) fn read_later(self: &Arc<Self>, pod: Arc<Pod>) {
        if self.reads.queued.insert(pod.uid.clone()) {
            self.reads.lane.push(self, Read(pod));
        }
    }

    /// Reads a pod and tells the engine. Returns it unless it is gone.
    pub(super) async fn refresh(&self, pod: &Pod) -> Result<Option<Arc<Pod>>, Failure> {
        match self.tools.client.text(Call::get(paths::pod(pod)?)).await {
            Ok(json) => self.pass_on(&pod.uid, &json).await,
            Err(failure) if failure.is_about_absent(&pod.name) => {
                self.tools.inbox.event(Event::PodDeleted(pod.uid.clone())).await;
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Tells the engine what a reply shows of the pod `uid`. Returns that unless it is gone.
    pub(super) async fn pass_on(&self, uid: &Uid, json: &str) -> Result<Option<Arc<Pod>>, Failure> {
        let pod = Some(self.tools.reader.pod(json)?).filter(|pod| pod.uid == *uid && matters(pod));
        self.tools.inbox.event(pod.clone().map_or_else(|| Event::PodDeleted(uid.clone()), Event::PodRead)).await;
        Ok(pod)
    }
}
