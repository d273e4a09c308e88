//! Kubernetes Events. They slow down while bindings are busy, and are the only writes that may be given up.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ahash::RandomState;
use dashmap::DashMap;
use http::Method;
use jiff::Timestamp;
use serde::Serialize;
use stowage_engine::ObjectEvent;
use stowage_model::{Api, Meta, Name, Pod, Shared, Template, Uid};

use super::bind::Bind;
use super::context::WriteContext;
use super::queue::{Job, WORKERS, WorkQueue};
use crate::backoff::retry;
use crate::client::{Call, CallError, to_json};
use crate::paths::Resource;
use crate::supervisor::Supervisor;

const EVENTS: Resource = Resource::of(&Api::v1("events.k8s.io", "Event", "events").namespaced());
/// The most events that wait. From half of this on, they no longer slow down for bindings.
const MOST_QUEUED: usize = 100_000;
/// With the backoff between them, these tries take about 40 s.
const MOST_TRIES: u32 = 10;
/// The API's limits, in bytes.
const LONGEST_NOTE: usize = 1024;
const LONGEST_NAME: usize = 253;

pub(super) struct Events {
    context: Arc<WriteContext>,
    /// Only looked at, to see how busy it is.
    bindings: Arc<WorkQueue<Bind>>,
    queue: Arc<WorkQueue<QueuedEvent>>,
    /// The latest cause for each pod that has a `FailedScheduling` event in the queue.
    causes: DashMap<Uid, (Arc<str>, Timestamp), RandomState>,
    /// Whether the last event failed. Only the first failure in a row is logged.
    failing: AtomicBool,
}

struct QueuedEvent {
    time: Timestamp,
    subject: Subject,
}

enum Subject {
    Pod(NamedPod, Reason),
    Object(Box<ObjectEvent>),
}

/// All that an event says of a pod. The pod itself would outlive its place in the cache, and is three times as large.
struct NamedPod {
    name: Name,
    uid: Uid,
    template: Shared<Template>,
}

impl From<&Pod> for NamedPod {
    fn from(pod: &Pod) -> Self {
        Self { name: pod.name.clone(), uid: pod.uid.clone(), template: pod.template.clone() }
    }
}

impl fmt::Display for NamedPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.template.namespace, self.name)
    }
}

enum Reason {
    Scheduled(Name),
    /// The cause is in [`Events::causes`], where a later one replaces it.
    FailedScheduling,
    Preempted(Box<Preemption>),
}

struct Preemption {
    node: Name,
    by: NamedPod,
    cause: Option<String>,
}

impl Events {
    pub(super) fn new(
        context: Arc<WriteContext>,
        bindings: Arc<WorkQueue<Bind>>,
        supervisor: &Supervisor,
    ) -> Arc<Self> {
        let queue = WorkQueue::new(WORKERS, supervisor);
        Arc::new(Self { context, bindings, queue, causes: DashMap::default(), failing: AtomicBool::new(false) })
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.load() == 0
    }

    /// Queues an event, which waits for [`Events::start`].
    pub(super) fn scheduled(&self, pod: &Pod, node: Name) {
        self.enqueue(Subject::Pod(pod.into(), Reason::Scheduled(node)));
    }

    /// Queues an event, which waits for [`Events::start`].
    pub(super) fn about_object(&self, event: ObjectEvent) {
        self.enqueue(Subject::Object(Box::new(event)));
    }

    pub(super) fn failed_scheduling(self: &Arc<Self>, pod: &Pod, cause: Arc<str>) {
        if self.causes.insert(pod.uid.clone(), (cause, Timestamp::now())).is_none()
            && !self.enqueue(Subject::Pod(pod.into(), Reason::FailedScheduling))
        {
            self.causes.remove(&pod.uid);
        }
        self.start();
    }

    pub(super) fn preempted(self: &Arc<Self>, victim: &Pod, node: Name, by: &Pod, cause: Option<String>) {
        let preemption = Box::new(Preemption { node, by: by.into(), cause });
        self.enqueue(Subject::Pod(victim.into(), Reason::Preempted(preemption)));
        self.start();
    }

    pub(super) fn start(self: &Arc<Self>) {
        self.queue.start(self);
    }

    /// Returns whether the queue had room for the event.
    fn enqueue(&self, subject: Subject) -> bool {
        let has_room = self.queue.load() < MOST_QUEUED;
        if has_room {
            self.queue.enqueue(QueuedEvent { time: Timestamp::now(), subject });
        } else {
            self.context.metrics.event_dropped();
        }
        has_room
    }
}

impl Job for QueuedEvent {
    type Context = Events;
    const WORKER: &'static str = "event writer";

    fn yields(events: &Events, queued: usize) -> bool {
        queued < MOST_QUEUED / 2 && events.bindings.load() > WORKERS
    }

    async fn run(self, events: &Arc<Events>) {
        let result = self.write(events).await;
        let was_failing = events.failing.swap(result.is_err(), Relaxed);
        if let Err(failure) = result {
            events.context.metrics.event_dropped();
            if !was_failing {
                tracing::warn!(namespace = ?self.namespace(), "cannot write an event: {failure}");
            }
        }
    }
}

impl QueuedEvent {
    async fn write(&self, events: &Events) -> Result<(), CallError> {
        let body = bytes::Bytes::from(match &self.subject {
            Subject::Pod(pod, reason) => self.about_pod(pod, reason, events),
            Subject::Object(event) => {
                let Some(resource) = events.context.discovery.resolve(event.api).await? else { return Ok(()) };
                self.about_object(event, &resource.api_version(), events)
            }
        });
        let path = EVENTS.collection(self.namespace())?;
        let post = || events.context.event_client.perform(Call::send(Method::POST, path.clone(), body.clone()));
        match retry(MOST_TRIES, CallError::is_transient, post).await {
            // An earlier try was stored after all, or the namespace has gone.
            Err(failure) if matches!(failure.code(), Some(404 | 409)) => Ok(()),
            result => result,
        }
    }

    fn namespace(&self) -> &Name {
        match &self.subject {
            Subject::Pod(pod, _) => &pod.template.namespace,
            Subject::Object(event) => &event.regarding.namespace,
        }
    }

    fn about_object(&self, event: &ObjectEvent, api_version: &str, events: &Events) -> Vec<u8> {
        let Meta { namespace, name, uid, .. } = &event.regarding;
        to_json(&Body {
            api_version: "events.k8s.io/v1",
            kind: "Event",
            metadata: Metadata { name: event_name(name, self.time) },
            event_time: format!("{:.6}", self.time),
            reporting_controller: &event.scheduler,
            reporting_instance: &events.context.identity,
            r#type: if event.is_warning { "Warning" } else { "Normal" },
            reason: event.reason,
            action: "Scheduling",
            note: &event.note[..event.note.floor_char_boundary(LONGEST_NOTE)],
            regarding: Reference { api_version, kind: event.api.kind, namespace, name, uid },
            related: None,
        })
    }

    fn about_pod(&self, pod: &NamedPod, reason: &Reason, events: &Events) -> Vec<u8> {
        let mut time = self.time;
        let (r#type, reason, action, note, related) = match reason {
            Reason::Scheduled(node) => {
                ("Normal", "Scheduled", "Binding", format!("Successfully assigned {pod} to {node}"), None)
            }
            Reason::FailedScheduling => {
                let cause;
                (cause, time) = events.causes.remove(&pod.uid).unwrap_or_default().1;
                ("Warning", "FailedScheduling", "Scheduling", cause.to_string(), None)
            }
            Reason::Preempted(preemption) => {
                let Preemption { node, by, cause } = &**preemption;
                let note = match cause {
                    Some(cause) => format!("Preempted by pod {} on node {node}, for {by}: {cause}", by.uid),
                    None => format!("Preempted by pod {} on node {node}", by.uid),
                };
                ("Normal", "Preempted", "Preempting", note, Some(by))
            }
        };
        to_json(&Body {
            api_version: "events.k8s.io/v1",
            kind: "Event",
            metadata: Metadata { name: event_name(&pod.name, time) },
            event_time: format!("{time:.6}"),
            reporting_controller: &related.unwrap_or(pod).template.spec.scheduler_name,
            reporting_instance: &events.context.identity,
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

impl<'a> From<&'a NamedPod> for Reference<'a> {
    fn from(pod: &'a NamedPod) -> Self {
        Self { api_version: "v1", kind: "Pod", namespace: &pod.template.namespace, name: &pod.name, uid: &pod.uid }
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
