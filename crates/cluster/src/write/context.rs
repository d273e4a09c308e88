//! What every writer needs.

use std::sync::Arc;

use stowage_engine::Event;
use stowage_model::{Pod, Uid};

use crate::client::{Call, CallError, Client};
use crate::decode::ObjectDecoder;
use crate::discovery::Discovery;
use crate::extender::Extenders;
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::paths;

pub(crate) struct WriteContext {
    pub(crate) client: Client,
    /// Events have a token bucket of their own, so that under a rate limit they take nothing from bindings.
    pub(crate) event_client: Client,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) extenders: Extenders,
    pub(crate) decoder: Arc<ObjectDecoder>,
    pub(crate) inbox: Inbox,
    pub(crate) metrics: Arc<Metrics>,
    /// This replica's name in events.
    pub(crate) identity: String,
    /// If there is a referee, the mark by which our own writes skip it.
    pub(crate) term: Option<String>,
}

impl WriteContext {
    #[cfg(test)]
    pub(crate) fn for_tests(client: Client, inbox: Inbox) -> Arc<Self> {
        let metrics = Metrics::new(&["stowage"]);
        Arc::new(Self {
            event_client: client.clone(),
            discovery: Discovery::new(client.clone()),
            client,
            extenders: Extenders::default(),
            decoder: Arc::new(ObjectDecoder {
                decoder: Default::default(),
                groupings: Default::default(),
                metrics: metrics.clone(),
            }),
            inbox,
            metrics,
            identity: "test".to_owned(),
            term: None,
        })
    }

    /// `path`, for a write of a status that the referee would otherwise review.
    pub(super) fn past_referee(&self, mut path: String) -> String {
        if let Some(term) = &self.term {
            path.extend(["?fieldManager=", term]);
        }
        path
    }

    /// Reads a pod and sends it to the engine. Returns it, unless it is gone or replaced by another of the same name.
    pub(super) async fn refresh(&self, pod: &Pod) -> Result<Option<Arc<Pod>>, CallError> {
        match self.client.text(Call::get(paths::pod(pod)?)).await {
            Ok(json) => self.forward_pod(&pod.uid, &json).await,
            Err(failure) if failure.proves_absence_of(&pod.name) => {
                self.inbox.event(Event::PodDeleted(pod.uid.clone())).await;
                Ok(None)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Sends the engine the pod in a reply, and returns it. If the reply shows another UID, the pod `uid` is gone.
    pub(super) async fn forward_pod(&self, uid: &Uid, json: &str) -> Result<Option<Arc<Pod>>, CallError> {
        let pod = Some(self.decoder.pod(json)?).filter(|pod| pod.uid == *uid && self.decoder.is_relevant(pod));
        self.inbox.event(pod.clone().map_or_else(|| Event::PodDeleted(uid.clone()), Event::PodRead)).await;
        Ok(pod)
    }
}
