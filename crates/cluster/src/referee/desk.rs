//! Where reviews cross from the webhook's thread to the engine's. They have a queue of their own, so that they overtake
//! the events in the driver's inbox.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::thread::{self, Thread};

use ahash::RandomState;
use dashmap::DashMap;
use stowage_engine::{Engine, Event, Review, Ruling, Settings, Time};
use stowage_model::{Pod, Uid};
use tokio::sync::{mpsc, oneshot};

use crate::in_place::resume_in_place;

/// The most reviews that wait for the engine.
pub(super) const MOST_WAITING: usize = 1024;
/// The most pods in the table. The webhook reads any other from the API server.
pub(super) const MOST_PODS: usize = 16_384;
/// Two threads use the table, so more shards would only make counting its entries slower.
const SHARDS: usize = 4;

/// Other schedulers' pending pods. A review names its pod, but holds nothing of its spec.
///
/// The engine's thread writes it as the watch goes, and the webhook's thread reads it.
type PendingPods = DashMap<Uid, Arc<Pod>, RandomState>;

struct Request {
    review: Review,
    is_dry_run: bool,
    /// It is dropped unused if the review is not judged.
    ruling: oneshot::Sender<Ruling>,
}

/// The webhook's end.
pub(crate) struct DeskClient {
    requests: mpsc::Sender<Request>,
    /// It is unparked for each review, to end a [pause](crate::batching).
    engine_thread: Thread,
    pods: Arc<PendingPods>,
}

impl DeskClient {
    pub(super) fn pending_pod(&self, uid: &Uid) -> Option<Arc<Pod>> {
        self.pods.get(uid).map(|entry| entry.value().clone())
    }

    /// The engine's ruling, unless it cannot judge now. If this is cancelled, the request counts as let through.
    pub(crate) async fn ask(&self, review: Review, is_dry_run: bool) -> Option<Ruling> {
        let (ruling, answer) = oneshot::channel();
        let (requests, engine_thread) = (self.requests.clone(), self.engine_thread.clone());
        // The engine's thread can resume this task only while it is waiting, and may take our CPU as soon as it wakes. So
        // the request is sent by a separate task, which runs after this one has begun to wait.
        tokio::spawn(async move {
            requests.try_send(Request { review, is_dry_run, ruling }).ok();
            engine_thread.unpark();
        });
        resume_in_place(answer).await.ok()
    }
}

/// The driver's end.
pub(crate) struct Desk {
    requests: mpsc::Receiver<Request>,
    /// The request that [`Desk::poll_work`] found.
    first: Option<Request>,
    pods: Arc<PendingPods>,
}

impl Desk {
    /// Call it on the engine's thread.
    pub(crate) fn new() -> (Self, DeskClient) {
        let (sender, requests) = mpsc::channel(MOST_WAITING);
        let pods = Arc::new(PendingPods::with_hasher_and_shard_amount(RandomState::new(), SHARDS));
        let client = DeskClient { requests: sender, engine_thread: thread::current(), pods: pods.clone() };
        (Self { requests, first: None, pods }, client)
    }

    /// It is ready when there is a review to answer.
    pub(crate) fn poll_work(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.first.is_none() {
            self.first = ready!(self.requests.poll_recv(cx));
        }
        if self.first.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.first.is_some() || !self.requests.is_empty()
    }

    /// Answers the reviews that are waiting. Unless the cache `is_recent`, none is judged.
    pub(crate) fn answer(&mut self, engine: &mut Engine, is_recent: bool, now: Time) {
        for _ in 0..MOST_WAITING {
            let Some(request) = self.first.take().or_else(|| self.requests.try_recv().ok()) else { return };
            let Request { review, is_dry_run, ruling } = request;
            let was_judged = is_recent && {
                let judged = if is_dry_run { engine.judge(&review, now) } else { engine.review(&review, now) };
                let is_allowed = judged == Ruling::Allowed;
                // A refusal that comes too late stops nothing.
                ruling.send(judged).is_ok() || is_allowed
            };
            if !was_judged && !is_dry_run {
                engine.let_through(&review, now);
            }
        }
    }

    /// Keeps the table of pods in step with the watch.
    pub(crate) fn observe(&self, event: &Event, settings: &Settings) {
        match event {
            Event::Pod(pod) => self.observe_pod(pod, settings),
            Event::PodDeleted(uid) => _ = self.pods.remove(uid),
            Event::Pods(pods) => {
                self.pods.clear();
                pods.iter().for_each(|pod| self.observe_pod(pod, settings));
            }
            _ => {}
        }
    }

    fn observe_pod(&self, pod: &Arc<Pod>, settings: &Settings) {
        let is_theirs_to_bind = pod.node.is_none() && !pod.is_finished() && settings.profile_of(pod).is_none();
        if is_theirs_to_bind && self.pods.len() < MOST_PODS {
            // The JSON is kept for extenders, which never hear of this pod.
            let slim = if pod.json.is_some() { Arc::new(Pod { json: None, ..Pod::clone(pod) }) } else { pod.clone() };
            self.pods.insert(pod.uid.clone(), slim);
        } else {
            self.pods.remove(&pod.uid);
        }
    }
}
