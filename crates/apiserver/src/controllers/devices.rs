//! The ResourceClaim controller, and the drivers of devices that must be prepared before a pod is bound.

use serde_json::{Value, json};
use stowage_model::devices::{Readiness, ResourceClaim};
use stowage_model::{Object, Pod};

use super::json::{items, set};
use crate::error::Error;
use crate::store::Store;

/// Takes the users that `has_left` picks off a ResourceClaim's `reservedFor`, and deallocates it if they were the last.
pub fn unreserve(claim: &mut Value, has_left: impl Fn(&Value) -> bool) {
    let users = items(&claim["status"]["reservedFor"]).iter().filter(|user| !has_left(user));
    let users: Vec<_> = users.cloned().collect();
    if users.is_empty() {
        set(claim, &["status"], json!({}));
    } else {
        set(claim, &["status", "reservedFor"], users);
    }
}

/// Frees the devices of a pod that has finished or is gone, and deletes the claims that were made for it.
pub(crate) fn release_claims(store: &mut Store, pod: &Pod) -> Result<(), Error> {
    let named = pod.template.device_claims.iter().filter_map(|claim| claim.name.as_ref());
    for name in named.chain(&pod.template.extended_resource_claim) {
        drop_departed_users(store, pod.namespace(), name)?;
        let claim = store.typed::<ResourceClaim>(pod.namespace(), name);
        if claim.is_some_and(|claim| claim.owner.as_ref() == Some(&pod.uid) && claim.users.is_empty()) {
            store.delete(&ResourceClaim::API, pod.namespace(), name);
        }
    }
    Ok(())
}

/// Takes the pods that have finished or are gone off a claim's users.
pub(crate) fn drop_departed_users(store: &mut Store, namespace: &str, name: &str) -> Result<(), Error> {
    let Some(stored) = store.object(&ResourceClaim::API, namespace, name) else { return Ok(()) };
    let Some(claim) = stored.typed::<ResourceClaim>() else { return Ok(()) };
    let departed = claim.users.iter().filter(|uid| store.pod(uid).is_none_or(|pod| pod.is_finished()));
    let departed: Vec<_> = departed.cloned().collect();
    // A claim may be reserved for something other than a pod, of which nothing is known here.
    let has_left = |user: &Value| user["resource"] == "pods" && departed.iter().any(|uid| user["uid"] == **uid);
    if departed.is_empty() || !items(&stored.json()["status"]["reservedFor"]).iter().any(has_left) {
        return Ok(());
    }
    let released = store.update(&ResourceClaim::API, &stored.meta().clone(), |json| {
        unreserve(json, has_left);
        Ok(())
    });
    released.map(drop)
}

/// Reports every binding condition of a claim's devices as true, as their drivers do once they are ready.
pub(crate) fn prepare(store: &mut Store, namespace: &str, name: &str) -> Result<(), Error> {
    let claim = store.typed::<ResourceClaim>(namespace, name);
    let Some(claim) = claim.filter(|claim| claim.readiness == Readiness::Waiting) else { return Ok(()) };
    let report = |device: &Value| {
        let conditions = items(&device["bindingConditions"]).iter().map(|it| json!({"type": it, "status": "True"}));
        json!({
            "driver": device["driver"],
            "pool": device["pool"],
            "device": device["device"],
            "shareID": device["shareID"],
            "conditions": Value::from_iter(conditions),
        })
    };
    let prepared = store.update(&ResourceClaim::API, &claim.meta.clone(), |json| {
        let reports: Vec<_> = items(&json["status"]["allocation"]["devices"]["results"]).iter().map(report).collect();
        set(json, &["status", "devices"], reports);
        Ok(())
    });
    prepared.map(drop)
}
