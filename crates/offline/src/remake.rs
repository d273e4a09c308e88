//! Pods that are made again on another node, and those that cannot be.

use stowage_model::{Phase, Pod};

use crate::admission::with_spec;

/// Whether a DaemonSet controls `pod`, which then belongs to its node.
pub(crate) fn is_daemon(pod: &Pod) -> bool {
    pod.template.owner.as_ref().is_some_and(|owner| owner.kind == "DaemonSet")
}

/// `pod` as its controller would make it again.
pub(crate) fn unbound(pod: &Pod, template_names_node: bool) -> Pod {
    let Pod { uid, name, template, node, .. } = pod.clone();
    let fresh = Pod { uid, name, template, phase: Phase::Pending, ..Pod::default() };
    match node.filter(|_| template_names_node) {
        Some(node) => with_spec(fresh, |spec| spec.fault = Some(format!("its template names the node {node}").into())),
        None => fresh,
    }
}
