//! Empties a cluster between tests.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::api::unless;
use crate::{Api, Object, until};

/// What stands in a scheduler's way, what it can see, and the owners of that, owners first.
const KINDS: &str = "ValidatingWebhookConfiguration ValidatingAdmissionPolicyBinding \
    Deployment ReplicaSet StatefulSet DaemonSet Job ReplicationController Service \
    PodDisruptionBudget PodGroup Pod ResourceClaimTemplate ResourceClaim ResourceSlice DeviceClass VolumeAttachment \
    PersistentVolumeClaim PersistentVolume StorageClass CSIStorageCapacity CSINode CSIDriver RuntimeClass \
    PriorityClass Node Lease CustomResourceDefinition";
const BUILT_IN_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

pub(crate) fn reset(api: &Api) {
    let namespaces = api.list("Namespace");
    let made: HashSet<&str> =
        namespaces.iter().map(Object::name).filter(|n| !BUILT_IN_NAMESPACES.contains(n)).collect();
    // A terminating namespace admits nothing, so controllers cannot refill it.
    for name in &made {
        let _ = api.call("DELETE", &api.path("Namespace", name), &Value::Null);
    }
    until("an empty cluster", || KINDS.split_whitespace().map(|kind| sweep(api, kind)).sum::<usize>() == 0);
    for name in made {
        let emptied = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}, "spec": {}});
        let finalized = api.call("PUT", &format!("{}/finalize", api.path("Namespace", name)), &emptied);
        unless(404, finalized).expect("a namespace's removal");
    }
}

/// Deletes what tests made of `kind`, finalizers or not, and says how much there was. A failure shows in the next count.
fn sweep(api: &Api, kind: &str) -> usize {
    let listed = api.knows(kind).then(|| api.call("GET", &api.path(kind, "/"), &Value::Null).ok()).flatten();
    let listed = listed.unwrap_or_default();
    let made =
        Vec::from_iter(listed["items"].as_array().into_iter().flatten().filter(|found| !is_built_in(kind, found)));
    let path = |object: &Value| {
        api.path(kind, &format!("{}/{}", object["metadata"]["namespace"].as_str().unwrap_or_default(), object.name()))
    };
    let at_once = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
    api.call_many("DELETE", made.iter().map(|object| (path(object), at_once.clone())).collect());
    let held = made.iter().filter(|object| object["metadata"]["finalizers"].is_array());
    api.call_many("PATCH", held.map(|object| (path(object), json!({"metadata": {"finalizers": null}}))).collect());
    made.len()
}

fn is_built_in(kind: &str, object: &Value) -> bool {
    match kind {
        "Service" => object.name() == "kubernetes",
        "PriorityClass" => object.name().starts_with("system-"),
        "Lease" => object.name().starts_with("apiserver-"),
        _ => false,
    }
}
