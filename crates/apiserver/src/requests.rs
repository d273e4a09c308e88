//! What the API server does with each of the engine's commands.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde_json::Value;
use stowage_engine::{
    BindOutcome, Binder, Command, Event, FilterReply, Question, Report, RequestError, Ticket, Time, WriteOutcome,
};
use stowage_framework::{Action, Edit, Write};
use stowage_model::{Api, Name, Pod, Version};

use crate::controllers::kubelet::Kubelets;
use crate::error::Error;
use crate::store::{Store, Transition};

/// Carries out `command`, and returns the events that its sender gets back, in order.
pub(crate) fn answer(store: &mut Store, kubelets: &Kubelets, command: Command, now: Time) -> Vec<Event> {
    match command {
        Command::Bind { ticket, pod, node, binder } => match bind(store, &pod, &node, &binder) {
            Ok(()) => vec![Event::Bound(ticket, BindOutcome::Bound)],
            Err(cause) => {
                let refusal = RequestError { cause: cause.into(), ..RequestError::default() };
                vec![read(store, &pod), Event::Bound(ticket, BindOutcome::Refused(refusal))]
            }
        },
        Command::Report(status) => {
            report(store, &status);
            vec![read(store, &status.pod)]
        }
        Command::Event(_) => Vec::new(),
        Command::Read(pod) => vec![read(store, &pod)],
        Command::Write { ticket, writes } => write_all(store, ticket, &writes),
        Command::Evict { ticket, victim, .. } => {
            let grace_ends = now.saturating_add(kubelets.grace_period(&victim.uid));
            match store.pod(&victim.uid) {
                // Deleting a pod again does not lengthen its grace period.
                Some(pod) if pod.terminating && pod.preempted => {}
                Some(pod) if pod.node.is_some() => store.transition(&victim.uid, &Transition::Preempt(grace_ends)),
                // No kubelet has it, so there is nothing to wait for.
                _ => store.delete_pod(&victim.uid),
            }
            vec![Event::Evicted(ticket, Ok(()))]
        }
        Command::Consult { ticket, question, .. } => vec![agree(ticket, question)],
        Command::Scheduled { .. } => Vec::new(),
    }
}

fn read(store: &Store, pod: &Pod) -> Event {
    match store.pod(&pod.uid) {
        Some(stored) => Event::PodRead(Arc::clone(stored)),
        None => Event::PodDeleted(pod.uid.clone()),
    }
}

/// As upstream, it checks nothing about the node, not even that it exists.
fn bind(store: &mut Store, pod: &Pod, node: &Name, binder: &Binder) -> Result<(), &'static str> {
    let stored = store.pod(&pod.uid).ok_or("the pod does not exist")?;
    let annotations = match binder {
        Binder::Api(_) if stored.version != pod.version => return Err("the pod has been modified"),
        Binder::Api(binding) => &binding.annotations[..],
        // An extender's binding carries no version.
        Binder::Extender(_) => &[],
    };
    if stored.node.is_some() {
        return Err("the pod is already assigned to a node");
    } else if stored.terminating {
        return Err("the pod is being deleted");
    } else if !stored.spec().gates.is_empty() {
        return Err("the pod has scheduling gates");
    }
    store.transition(&pod.uid, &Transition::Bind(node, annotations));
    Ok(())
}

fn report(store: &mut Store, Report { pod, condition, nominated_node, .. }: &Report) {
    let Some(stored) = store.pod(&pod.uid).filter(|stored| stored.node.is_none()) else { return };
    if stored.nominated_node != *nominated_node || (condition.is_some() && stored.condition != *condition) {
        store.transition(&pod.uid, &Transition::Report(condition.as_ref(), nominated_node.as_ref()));
    }
}

/// Makes `writes` in order, up to the first that fails.
fn write_all(store: &mut Store, ticket: Ticket, writes: &[Write]) -> Vec<Event> {
    let mut events = Vec::new();
    let mut outcome = WriteOutcome::default();
    for write in writes {
        match write_one(store, write) {
            Ok(version) => outcome.versions.push(version),
            Err(cause) => {
                outcome.error = Some(format!("cannot {write:?}: {cause}"));
                break;
            }
        }
        if write.api.is_same(&Api::PODS)
            && let Some(written) = store.find(write.api, &write.target)
        {
            events.extend(store.pod(&written.uid).cloned().map(Event::PodRead));
        }
    }
    events.push(Event::Written(ticket, outcome));
    events
}

fn write_one(store: &mut Store, Write { api, target, action }: &Write) -> Result<Version, Error> {
    // The status of a built-in kind has an endpoint of its own. That of a custom resource need not.
    let is_built_in = !api.group.contains('.') || api.group.ends_with(".k8s.io");
    match action {
        Action::Update(edit) => store.update(api, target, |json| edit_but(json, edit, is_built_in.then_some("status"))),
        Action::UpdateStatus(edit) => store.update(api, target, |json| edit_but(json, edit, Some("spec"))),
        Action::Create(json) => {
            if let Some(existing) = store.find(api, target) {
                return Ok(existing.version);
            }
            let mut object = Value::Object(json.as_object().cloned().unwrap_or_default());
            object["kind"] = api.kind.into();
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.entry("namespace").or_insert(target.namespace.as_str().into());
            }
            store.put(api, object)
        }
        Action::Delete => {
            if store.find(api, target).is_some() {
                store.delete(api, &target.namespace, &target.name);
            }
            Ok(0)
        }
    }
}

/// Runs a plugin's edit, and undoes what it did to the field that the endpoint ignores.
fn edit_but(json: &mut Value, edit: &Edit, ignored: Option<&str>) -> Result<(), Error> {
    let kept = ignored.and_then(|field| json.get(field).cloned());
    let edited = catch_unwind(AssertUnwindSafe(|| edit(json)));
    edited.unwrap_or_else(|_| Err("the plugin panicked".into())).map_err(Error::Refused)?;
    if let Some(field) = ignored
        && let Some(fields) = json.as_object_mut()
    {
        fields.remove(field);
        fields.extend(kept.map(|value| (field.to_owned(), value)));
    }
    Ok(())
}

/// The answer of an extender that has no opinion.
fn agree(ticket: Ticket, question: Question) -> Event {
    match question {
        Question::Filter(nodes) => {
            let accepted = nodes.into_iter().map(|node| (node.name, 0)).collect();
            Event::Filtered(ticket, Ok(FilterReply { accepted, rejected: Vec::new() }))
        }
        Question::Preempt(candidates) => {
            let uids = |victims: Vec<Arc<Pod>>| victims.iter().map(|victim| victim.uid.clone()).collect();
            Event::VictimsReviewed(
                ticket,
                Ok(candidates.into_iter().map(|(node, victims)| (node, uids(victims))).collect()),
            )
        }
    }
}
