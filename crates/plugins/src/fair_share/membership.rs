//! Which queue a pod is in, and whether it may run there.

use stowage_framework::{Objects, Refusal};
use stowage_model::workloads::Namespace;
use stowage_model::{Labels, Name, Pod, Queue};

use super::tree::{ROOT, Tree};
use crate::coscheduling::queue_of_group;

/// The queue of the pods that name none, if it exists. Every namespace may use it.
const DEFAULT: &str = "default";

/// The priority of `system-cluster-critical`. Users cannot define one as high.
const SYSTEM_CRITICAL: i32 = 2_000_000_000;

#[derive(Default)]
pub(super) struct Membership {
    pub named: Option<Name>,
    /// The queue that it counts against once it has a node.
    pub queue: usize,
    /// Why it may not start.
    pub refusal: Option<Refusal>,
}

pub(super) fn membership(pod: &Pod, tree: &Tree, objects: Objects<'_>) -> Membership {
    // A mirror pod's owner is its Node.
    let belongs_to_node = pod.template.owner.as_ref().is_some_and(|it| matches!(&*it.kind, "DaemonSet" | "Node"));
    if belongs_to_node || pod.spec().priority >= SYSTEM_CRITICAL {
        return Membership::default();
    }
    let no_labels = Labels::default();
    let namespace = objects.get::<Namespace>("", pod.namespace()).map_or(&no_labels, |it| &it.labels);
    let named = (objects.gang_key_of(pod).and_then(|gang| queue_of_group(gang, objects)))
        .or_else(|| labelled(&pod.template.labels))
        .or_else(|| labelled(namespace))
        .or_else(|| tree.find(DEFAULT).map(|queue| &tree[queue].name));
    let Some(name) = named else { return Membership::default() };

    let refused = |queue, cause: &str| Membership {
        named: Some(name.clone()),
        queue,
        refusal: Some(Refusal::Error(format!("queue {name} {cause}"))),
    };
    let Some(queue) = tree.find(name) else {
        return match objects.unavailable::<Queue>() {
            Some(cause) => refused(ROOT, &format!("cannot be read: {cause}")),
            None => refused(ROOT, "does not exist"),
        };
    };
    let branch = &tree[queue];
    let is_open = name == DEFAULT
        || labelled(namespace) == Some(name)
        || branch.spec.namespace_selector.as_ref().is_some_and(|selector| selector.matches(namespace));
    if let Some(fault) = &branch.fault {
        refused(ROOT, &format!("cannot be used: {fault}"))
    } else if !is_open {
        // Even a running pod stays out, or anyone could spend another team's quota by changing a label.
        refused(ROOT, &format!("is not open to namespace {}", pod.namespace()))
    } else if !branch.children.is_empty() {
        refused(queue, "is a parent, and only queues without children run pods")
    } else {
        Membership { named: Some(name.clone()), queue, refusal: None }
    }
}

fn labelled(labels: &Labels) -> Option<&Name> {
    labels.get(Queue::LABEL).filter(|name| !name.is_empty())
}
