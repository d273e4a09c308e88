//! The requests with which pods are moved: marks on nodes, evictions, and looks at what controllers then do.
//!
//! Every call blocks. Once a [`Mover`] exists, SIGINT, SIGTERM and SIGHUP no longer end the process but its next pause,
//! so that the marks can be taken off.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use futures::future::select_all;
use http::Method;
use k8s_openapi::api::core::v1::{Node, Pod as ApiPod, Taint};
use serde_json::json;
use stowage_model::{Api, Name, Pod};
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::backoff::retry;
use crate::client::{Call, CallError, Client};
use crate::connect::user_client;
use crate::error::Error;
use crate::paths::{self, Resource, escape};
use crate::watch::{LONGEST_LIST_TIMEOUT, list, list_at};

/// How often a request is sent again after a conflict or a passing failure.
const MOST_RETRIES: u32 = 6;

/// Labels that the usual controllers give a pod and its replacement alike, and that few other pods have.
const KIN_LABELS: [&str; 3] =
    ["pod-template-hash", "statefulset.kubernetes.io/pod-name", "batch.kubernetes.io/controller-uid"];

/// The keys under which nodes are marked.
#[derive(Clone, Copy, Debug)]
pub struct MarkKeys {
    /// Of the taint.
    pub taint: &'static str,
    /// Of the label.
    pub label: &'static str,
}

/// What is put on one node. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// The effect of the taint.
    pub taint: Option<&'static str>,
    /// The value of the label.
    pub label: Option<String>,
}

/// Why moves cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MoveError {
    /// A signal came.
    #[error("interrupted")]
    Interrupted,
    /// A request failed.
    #[error("cannot {action}: {cause}")]
    Request {
        /// Such as `evict shop/web-0`.
        action: String,
        /// How it failed.
        cause: CallError,
    },
}

/// The answer to an eviction.
#[derive(Debug)]
pub enum Eviction {
    /// The pod is on its way out, or had gone already.
    Accepted,
    /// Not now, for this cause. It is usually a disruption budget.
    Deferred(CallError),
}

/// A pod of the same controller as another, or that pod itself.
#[derive(Clone, Debug)]
pub struct Sibling {
    /// Its UID.
    pub uid: String,
    /// Its name.
    pub name: String,
    /// Its node, if it has one.
    pub node: Option<String>,
    /// It is ready, or has succeeded.
    pub is_ready: bool,
    /// It is being deleted, or has failed.
    pub is_ending: bool,
    /// The time that it is given to end.
    pub grace: Duration,
    /// What its scheduler says while it has no node.
    pub message: Option<String>,
}

/// Acts on a cluster with the caller's own rights.
pub struct Mover {
    client: Client,
    keys: MarkKeys,
    /// The nodes that may bear our marks, with those marks if they are known.
    marked: BTreeMap<Name, Option<Marks>>,
    signals: Vec<Signal>,
    runtime: Runtime,
}

impl Mover {
    /// Connects as kubectl would, and finds the nodes that an earlier run left marked.
    pub fn new(kubeconfig: Option<&Path>, context: Option<&str>, keys: MarkKeys) -> Result<Self, Error> {
        let (client, _) = user_client(kubeconfig, context)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut marked = BTreeMap::new();
        let note = |json: &str| {
            let node: Node = serde_json::from_str(json).map_err(CallError::malformed)?;
            if !has_just(&node, &Marks::default(), keys) {
                marked.insert(node.metadata.name.unwrap_or_default().into(), None);
            }
            Ok(())
        };
        let listed = runtime.block_on(list(&client, Resource::of(&Api::NODES), LONGEST_LIST_TIMEOUT, note));
        listed.map_err(|cause| Error::List { resource: "nodes", url: client.url(), cause })?;
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let signals = runtime.block_on(async { kinds.into_iter().map(signal).collect::<Result<_, _>>() })?;
        Ok(Self { client, keys, marked, signals, runtime })
    }

    /// The nodes that may bear marks.
    pub fn marked(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.marked.keys()
    }

    /// Waits, and fails at once if a signal comes or has come since the last pause.
    pub fn pause(&mut self, period: Duration) -> Result<(), MoveError> {
        let signalled = select_all(self.signals.iter_mut().map(|signal| Box::pin(signal.recv())));
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = signalled => Err(MoveError::Interrupted),
                () = tokio::time::sleep(period) => Ok(()),
            }
        })
    }

    /// Leaves just these marks on the cluster's nodes.
    pub fn mark(&mut self, wanted: &BTreeMap<Name, Marks>) -> Result<(), MoveError> {
        let unwanted = self.marked.keys().filter(|node| !wanted.contains_key(*node));
        let mut changes: Vec<_> = unwanted.map(|node| (node.clone(), Marks::default())).collect();
        let is_new = |(node, marks): &(Name, Marks)| self.marked.get(node).and_then(Option::as_ref) != Some(marks);
        changes.extend(wanted.clone().into_iter().filter(is_new));
        for (node, marks) in changes {
            self.pause(Duration::ZERO)?;
            self.mark_node(&node, marks)?;
        }
        Ok(())
    }

    /// Takes all marks off, whatever signals come. It goes on past a node that fails, unless the server cannot be
    /// reached, and returns the first failure.
    pub fn unmark(&mut self) -> Result<(), MoveError> {
        let mut outcome = Ok(());
        for node in self.marked.keys().cloned().collect::<Vec<_>>() {
            let result = self.mark_node(&node, Marks::default());
            let is_unreachable = matches!(&result, Err(MoveError::Request { cause, .. }) if cause.code().is_none());
            outcome = outcome.and(result);
            if is_unreachable {
                break;
            }
        }
        outcome
    }

    /// Asks the Eviction API once to evict a pod. Asking again is safe, since the request names the pod's UID.
    pub fn evict(&self, pod: &Pod) -> Result<Eviction, MoveError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace(), "name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let send = async {
            self.client.perform(Call::send(Method::POST, paths::pod(pod)? + "/eviction", eviction.to_string())).await
        };
        match self.runtime.block_on(send) {
            Ok(()) => Ok(Eviction::Accepted),
            Err(cause) if cause.proves_absence_of(&pod.name) => Ok(Eviction::Accepted),
            // A conflict is over the budget's status, or with a new pod of this name, which the caller will see.
            Err(cause) if cause.is_transient_or_conflict() => Ok(Eviction::Deferred(cause)),
            Err(cause) => Err(MoveError::Request { action: format!("evict {pod}"), cause }),
        }
    }

    /// The pods that have the controller of `pod`, as far as they could be its replacement.
    pub fn siblings(&self, pod: &Pod) -> Result<Vec<Sibling>, MoveError> {
        let owner = pod.template.owner.as_ref().map(|owner| owner.uid.as_str());
        let label = KIN_LABELS.iter().find_map(|key| Some(format!("{key}={}", pod.template.labels.get(key)?)));
        let read = async || {
            let collection = Resource::of(&Api::PODS).collection(pod.namespace())?;
            let path = format!("{collection}?labelSelector={}&", escape(label.as_deref().unwrap_or_default()));
            let mut siblings = Vec::new();
            let keep = |json: &str| {
                let other: ApiPod = serde_json::from_str(json).map_err(CallError::malformed)?;
                if other.metadata.owner_references.iter().flatten().any(|it| Some(it.uid.as_str()) == owner) {
                    siblings.push(sibling(other));
                }
                Ok(())
            };
            list_at(&self.client, &path, None, LONGEST_LIST_TIMEOUT, keep).await?;
            Ok(siblings)
        };
        self.persist(read).map_err(|cause| MoveError::Request { action: format!("list the pods beside {pod}"), cause })
    }

    fn mark_node(&mut self, name: &Name, marks: Marks) -> Result<(), MoveError> {
        let keys = self.keys;
        // A write that seems to fail may have been stored.
        self.marked.insert(name.clone(), None);
        let write = async || {
            let path = Resource::of(&Api::NODES).object("", name)?;
            let node: Node = self.client.json(Call::get(path.clone())).await?;
            if has_just(&node, &marks, keys) {
                return Ok(());
            }
            let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
            taints.retain(|taint| taint.key != keys.taint);
            taints.extend(marks.taint.map(|it| Taint {
                key: keys.taint.into(),
                effect: it.into(),
                ..Taint::default()
            }));
            // The list of taints is replaced whole, so the version guards those of others.
            let metadata =
                json!({"resourceVersion": node.metadata.resource_version, "labels": {keys.label: marks.label}});
            self.client.perform(Call::patch(path, &json!({"metadata": metadata, "spec": {"taints": taints}}))).await
        };
        match self.persist(write) {
            Err(cause) if !cause.proves_absence_of(name) => {
                return Err(MoveError::Request { action: format!("change the node {name}"), cause });
            }
            _ if marks == Marks::default() => self.marked.remove(name),
            _ => self.marked.insert(name.clone(), Some(marks)),
        };
        Ok(())
    }

    fn persist<T>(&self, request: impl AsyncFn() -> Result<T, CallError>) -> Result<T, CallError> {
        self.runtime.block_on(retry(MOST_RETRIES, CallError::is_transient_or_conflict, || request()))
    }
}

/// Whether a node bears these marks and no other of ours.
fn has_just(node: &Node, marks: &Marks, keys: MarkKeys) -> bool {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let effects = taints.filter(|taint| taint.key == keys.taint).map(|taint| taint.effect.as_str());
    let label = node.metadata.labels.as_ref().and_then(|labels| labels.get(keys.label));
    effects.eq(marks.taint) && label == marks.label.as_ref()
}

fn sibling(ApiPod { metadata, spec, status }: ApiPod) -> Sibling {
    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    let phase = status.phase.as_deref();
    Sibling {
        uid: metadata.uid.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        node: spec.node_name,
        is_ready: phase == Some("Succeeded") || condition("Ready").is_some_and(|ready| ready.status == "True"),
        is_ending: phase == Some("Failed") || metadata.deletion_timestamp.is_some(),
        grace: Duration::from_secs(spec.termination_grace_period_seconds.unwrap_or(0).try_into().unwrap_or(0)),
        message: condition("PodScheduled").and_then(|scheduled| scheduled.message.clone()),
    }
}
