//! Bindings. Each is sent once: whether to send another is for the engine to say.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use http::Method;
use serde::Serialize;
use stowage_engine::{BindOutcome, Binder, Event, Ticket};
use stowage_framework::Binding;
use stowage_model::{Name, Pod};

use super::context::WriteContext;
use super::queue::Job;
use crate::client::{Call, CallError, to_json};
use crate::referee::TERM_LABEL;
use crate::{metrics, paths};

pub(super) struct Bind {
    ticket: Ticket,
    pod: Arc<Pod>,
    node: Name,
    binder: Binder,
    decided: Instant,
}

impl Bind {
    pub(super) fn new(ticket: Ticket, pod: Arc<Pod>, node: Name, binder: Binder) -> Self {
        Self { ticket, pod, node, binder, decided: Instant::now() }
    }

    async fn send(&self, context: &WriteContext) -> Result<(), CallError> {
        match &self.binder {
            Binder::Api(binding) => {
                let body = body(&self.pod, &self.node, binding, context.term.as_deref());
                context.client.perform(Call::send(Method::POST, paths::pod(&self.pod)? + "/binding", body)).await
            }
            // Boxed, so that the usual binding does not carry its size.
            Binder::Extender(number) => Box::pin(context.extenders.bind(*number, &self.pod, &self.node)).await,
        }
    }
}

impl Job for Bind {
    type Context = WriteContext;
    const WORKER: &'static str = "binder";

    async fn run(self, context: &Arc<WriteContext>) {
        let (pod, node) = (&self.pod, &self.node);
        let (outcome, counted) = match self.send(context).await {
            Ok(()) => (BindOutcome::Bound, metrics::Binding::Bound),
            Err(failure) if failure.is_outcome_unknown() => {
                tracing::warn!(%pod, %node, "a binding's outcome is unknown, so its capacity stays reserved: {failure}");
                (BindOutcome::Unknown(failure.to_request_error()), metrics::Binding::Unknown)
            }
            Err(failure) => {
                // The engine is shown the pod as it now is before the refusal, so that it can tell
                // a race from an error.
                if matches!(failure.code(), Some(404 | 409)) {
                    tracing::debug!(%pod, %node, "the pod changed before its binding: {failure}");
                    Box::pin(context.refresh(pod)).await.ok();
                } else {
                    tracing::warn!(%pod, %node, "a binding was refused: {failure}");
                }
                (BindOutcome::Refused(failure.to_request_error()), metrics::Binding::Refused)
            }
        };
        let result = if outcome == BindOutcome::Bound { metrics::Attempt::Scheduled } else { metrics::Attempt::Error };
        context.metrics.binding(counted);
        context.metrics.attempt(&pod.spec().scheduler_name, result, self.decided.elapsed());
        context.inbox.event(Event::Bound(self.ticket, outcome)).await;
    }
}

fn body(pod: &Pod, node: &str, binding: &Binding, term: Option<&str>) -> Vec<u8> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Body<'a> {
        api_version: &'a str,
        kind: &'a str,
        metadata: Metadata<'a>,
        target: Target<'a>,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata<'a> {
        name: &'a str,
        uid: &'a str,
        resource_version: String,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        labels: BTreeMap<&'a str, &'a str>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        annotations: BTreeMap<&'a Name, &'a Name>,
    }
    #[derive(Serialize)]
    struct Target<'a> {
        kind: &'a str,
        name: &'a str,
    }
    let annotations = binding.annotations.iter().map(|(key, value)| (key, value)).collect();
    let labels = term.map(|term| (TERM_LABEL, term)).into_iter().collect();
    let metadata =
        Metadata { name: &pod.name, uid: &pod.uid, resource_version: pod.version.to_string(), labels, annotations };
    to_json(&Body { api_version: "v1", kind: "Binding", metadata, target: Target { kind: "Node", name: node } })
}
