//! Events. They yield to bindings, and are the only writes that may be given up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::RandomState;
use dashmap::DashMap;
use http::Method;
use jiff::Timestamp;
use serde::Serialize;
use stowage_model::{Api, Name, Pod, Uid};

use super::lane::{Job, Lane};
use super::{WIDTH, Writers};
use crate::backoff::Backoff;
use crate::client::{Call, Failure, to_json};
use crate::paths::Resource;

const EVENTS: Resource = Resource::of(&Api::v1("events.k8s.io", "Event", "events").namespaced());
/// The most events that wait. From half of this on, they no longer yield.
const MOST_QUEUED: usize = 100_000;
/// About 40 s of trying.
const MOST_TRIES: u32 = 10;
/// The API's limits, in bytes.
const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;

pub(super) struct Events {
    lane: Arc<Lane<Note>>,
    /// The latest cause for each pod that has a `FailedScheduling` event in the lane.
    causes: DashMap<Uid, (Arc<str>, Timestamp), RandomState>,
    /// The last event was given up, so the next one is not logged.
    failing: AtomicBool,
}

impl Events {
    pub(super) fn new() -> Self {
        Self { lane: Lane::new(WIDTH), causes: DashMap::default(), failing: AtomicBool::new(false) }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.lane.load() == 0
    }
}

struct Note {
    pod: Arc<Pod>,
    time: Timestamp,
    news: News,
}

enum News {
    Scheduled(Name),
    Failed,
    Preempted { node: Name, by: Arc<Pod> },
}

impl Writers {
    /// Queues an event, which waits for [`Writers::start_events`].
    pub(super) fn note_scheduled(&self, pod: Arc<Pod>, node: Name) {
        self.note(pod, News::Scheduled(node));
    }

    pub(super) fn note_failure(self: &Arc<Self>, pod: Arc<Pod>, cause: Arc<str>) {
        let uid = pod.uid.clone();
        if self.events.causes.insert(uid.clone(), (cause, Timestamp::now())).is_none() && !self.note(pod, News::Failed)
        {
            self.events.causes.remove(&uid);
        }
        self.start_events();
    }

    pub(super) fn note_preempted(self: &Arc<Self>, victim: Arc<Pod>, node: Name, by: Arc<Pod>) {
        self.note(victim, News::Preempted { node, by });
        self.start_events();
    }

    pub(super) fn start_events(self: &Arc<Self>) {
        self.events.lane.start(self);
    }

    /// Returns whether there was room for it.
    fn note(&self, pod: Arc<Pod>, news: News) -> bool {
        let has_room = self.events.lane.load() < MOST_QUEUED;
        if has_room {
            self.events.lane.enqueue(Note { pod, time: Timestamp::now(), news });
        } else {
            self.tools.metrics.event_dropped();
        }
        has_room
    }
}

impl Job for Note {
    const WORKER: &'static str = "event writer";

    fn yields(writers: &Writers, queued: usize) -> bool {
        queued < MOST_QUEUED / 2 && 2 * writers.bindings.load() > writers.bindings.width
    }

    async fn run(self, writers: &Arc<Writers>) {
        let result = self.write(writers).await;
        let was_failing = writers.events.failing.swap(result.is_err(), Relaxed);
        if let Err(failure) = result {
            writers.tools.metrics.event_dropped();
            if !was_failing {
                tracing::warn!(pod = %self.pod, "cannot write an event: {failure}");
            }
        }
    }
}

impl Note {
    async fn write(&self, writers: &Writers) -> Result<(), Failure> {
        let body = bytes::Bytes::from(self.body(writers));
        let mut backoff = Backoff::default();
        loop {
            let call = Call::send(Method::POST, EVENTS.collection(self.pod.namespace())?, body.clone());
            match writers.tools.event_client.perform(call).await {
                // An earlier try was stored after all, or the namespace has gone.
                Err(failure) if matches!(failure.code(), Some(404 | 409)) => return Ok(()),
                Err(failure) if failure.is_passing() && backoff.failures < MOST_TRIES => {
                    backoff.wait(failure.retry_after()).await
                }
                result => return result,
            }
        }
    }

    fn body(&self, writers: &Writers) -> Vec<u8> {
        let (pod, mut time) = (&*self.pod, self.time);
        let (r#type, reason, action, note, related) = match &self.news {
            News::Scheduled(node) => {
                ("Normal", "Scheduled", "Binding", format!("Successfully assigned {pod} to {node}"), None)
            }
            News::Failed => {
                let cause;
                (cause, time) = writers.events.causes.remove(&pod.uid).unwrap_or_default().1;
                ("Warning", "FailedScheduling", "Scheduling", cause.to_string(), None)
            }
            News::Preempted { node, by } => (
                "Normal",
                "Preempted",
                "Preempting",
                format!("Preempted by pod {} on node {node}", by.uid),
                Some(&**by),
            ),
        };
        to_json(&Body {
            api_version: "events.k8s.io/v1",
            kind: "Event",
            metadata: Metadata { name: event_name(&pod.name, time) },
            event_time: format!("{time:.6}"),
            reporting_controller: &related.unwrap_or(pod).spec().scheduler_name,
            reporting_instance: &writers.tools.identity,
            r#type,
            reason,
            action,
            note: &note[..note.floor_char_boundary(LONGEST_NOTE)],
            regarding: pod.into(),
            related: related.map(Reference::from),
        })
    }
}

/// The pod's name and the time, as kube-scheduler names events, cut to what the API allows.
fn event_name(pod: &str, time: Timestamp) -> String {
    let stem = &pod[..pod.floor_char_boundary(LONGEST_NAME - ".0123456789abcdef".len())];
    format!("{}.{:x}", stem.trim_end_matches(['.', '-']), time.as_nanosecond() as u64)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Metadata,
    event_time: String,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    r#type: &'a str,
    reason: &'a str,
    action: &'a str,
    note: &'a str,
    regarding: Reference<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    related: Option<Reference<'a>>,
}

#[derive(Serialize)]
struct Metadata {
    name: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reference<'a> {
    api_version: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
}

impl<'a> From<&'a Pod> for Reference<'a> {
    fn from(pod: &'a Pod) -> Self {
        Self { api_version: "v1", kind: "Pod", namespace: pod.namespace(), name: &pod.name, uid: &pod.uid }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_pod_name_makes_a_valid_event_name() {
        let time = Timestamp::from_second(1_800_000_000).unwrap();
        assert_eq!(event_name("web", time), "web.18fae27693b40000");
        let name = event_name(&format!("{}-{}", "a".repeat(235), "b".repeat(17)), time);
        assert_eq!(name, format!("{}.18fae27693b40000", "a".repeat(235)));
    }
}
