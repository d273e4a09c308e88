//! The changes to claims and pods. Each edit runs on what the server has at that moment, any number of times.

use std::sync::Arc;

use serde_json::{Value, json};
use stowage_framework::{Action, Write};
use stowage_model::devices::{Allocation, ResourceClaim};
use stowage_model::{Api, Meta, Name, Object, Pod};

use super::extended::RequestLayout;
use super::wanted::Wanted;

const CLAIMS: &Api = &ResourceClaim::API;
const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
const EXTENDED_STATUS: &str = "extendedResourceClaimStatus";

type Served = [(Name, Arc<Wanted>)];

fn append(list: &mut Value, element: Value) {
    match list {
        Value::Array(elements) => elements.push(element),
        absent => *absent = json!([element]),
    }
}

fn elements(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn retain(object: &mut Value, pointer: &str, keep: impl Fn(&Value) -> bool) {
    if let Some(Value::Array(elements)) = object.pointer_mut(pointer) {
        elements.retain(keep);
    }
}

fn clear_status(object: &mut Value, fields: &[&str]) {
    if let Some(Value::Object(status)) = object.get_mut("status") {
        status.retain(|field, _| !fields.contains(&field.as_str()));
    }
}

fn require_alive(claim: &Value) -> Result<(), String> {
    if claim["metadata"]["deletionTimestamp"].is_null() { Ok(()) } else { Err("it is being deleted".into()) }
}

/// Keeps the claim from being deleted while it is allocated.
pub(super) fn protect(claim: &Meta) -> Write {
    Write::update(CLAIMS, claim, |claim| {
        require_alive(claim)?;
        if !elements(&claim["metadata"]["finalizers"]).any(|finalizer| finalizer == FINALIZER) {
            append(&mut claim["metadata"]["finalizers"], FINALIZER.into());
        }
        Ok(())
    })
}

/// Lists the pod as a user of `allocation`, which is stored too if it is a proposed one.
pub(super) fn reserve(claim: &Meta, allocation: &Arc<Allocation>, pod: &Pod) -> Write {
    let (allocation, name, uid) = (Arc::clone(allocation), pod.name.clone(), pod.uid.clone());
    Write::update_status(CLAIMS, claim, move |claim| {
        // A write whose reply was lost has worked, whatever became of the claim since.
        let is_listed = elements(&claim["status"]["reservedFor"]).any(|user| user["uid"] == *uid);
        if !is_listed {
            require_alive(claim)?;
        }
        match &claim["status"]["allocation"] {
            Value::Null if allocation.proposed => {
                claim["status"]["allocation"] = allocation.to_json(&claim["spec"]["devices"])
            }
            Value::Null => return Err("it has been deallocated".into()),
            stored if allocation.is_stored_as(stored) => {}
            _ => return Err("it has been given other devices".into()),
        }
        if !is_listed {
            append(&mut claim["status"]["reservedFor"], json!({"resource": "pods", "name": name, "uid": uid}));
        }
        Ok(())
    })
}

/// Takes the pod off the users of `allocation`, and if `deallocate`, clears it once it has none. A claim that has
/// another allocation by now is left alone.
pub(super) fn give_back(claim: &Meta, allocation: &Arc<Allocation>, pod: &Pod, deallocate: bool) -> Write {
    let (allocation, uid) = (Arc::clone(allocation), pod.uid.clone());
    Write::update_status(CLAIMS, claim, move |claim| {
        if allocation.is_stored_as(&claim["status"]["allocation"]) {
            retain(claim, "/status/reservedFor", |user| user["uid"] != *uid);
            if deallocate && elements(&claim["status"]["reservedFor"]).next().is_none() {
                clear_status(claim, &["allocation", "reservedFor", "devices"]);
            }
        }
        Ok(())
    })
}

/// Creates the claim for a pod's extended resources.
pub(super) fn create(claim: &Meta, pod: &Pod, served: &Served) -> Write {
    let choices = served.iter().flat_map(|(_, wanted)| &wanted.spec.requests).flat_map(|request| &request.choices);
    let requests = choices.map(|choice| {
        let exactly = json!({"deviceClassName": choice.class, "allocationMode": "ExactCount", "count": choice.count});
        json!({"name": choice.name, "exactly": exactly})
    });
    let object = json!({
        "metadata": {
            "namespace": claim.namespace,
            "name": claim.name,
            "annotations": {ResourceClaim::EXTENDED_ANNOTATION: "true"},
            "finalizers": [FINALIZER],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": true}],
        },
        "spec": {"devices": {"requests": Value::from_iter(requests)}},
    });
    Write { api: CLAIMS, target: claim.clone(), action: Action::Create(object) }
}

/// Deletes a claim that the scheduler made.
pub(super) fn delete(claim: &Meta) -> [Write; 2] {
    let unprotect = Write::update(CLAIMS, claim, |claim| {
        retain(claim, "/metadata/finalizers", |finalizer| finalizer != FINALIZER);
        Ok(())
    });
    [unprotect, Write { api: CLAIMS, target: claim.clone(), action: Action::Delete }]
}

fn edit_pod_status(pod: &Pod, edit: impl Fn(&mut Value) -> Result<(), String> + Send + Sync + 'static) -> Write {
    let target = Meta { namespace: pod.namespace().clone(), name: pod.name.clone(), uid: pod.uid.clone(), version: 0 };
    Write::update_status(&Api::PODS, &target, edit)
}

/// Tells the kubelet which claim serves the pod's extended resources, or that none does.
pub(super) fn set_extended_status(pod: &Pod, claim: Option<(&Name, &Served)>) -> Write {
    let spec = pod.template.spec.clone();
    let claim = claim.map(|(name, served)| (name.clone(), served.to_vec()));
    edit_pod_status(pod, move |pod| {
        let is_bound = pod["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty());
        match &claim {
            None if is_bound => {}
            None => clear_status(pod, &[EXTENDED_STATUS]),
            Some(_) if is_bound => return Err("it is already bound".into()),
            Some((claim, served)) => {
                let mappings = served.iter().flat_map(|(resource, _)| {
                    RequestLayout::new(&spec, resource).mappings.into_iter().map(move |(container, request)| {
                        json!({"containerName": container, "resourceName": resource, "requestName": request})
                    })
                });
                let status = json!({"resourceClaimName": claim, "requestMappings": Value::from_iter(mappings)});
                pod["status"][EXTENDED_STATUS] = status;
            }
        }
        Ok(())
    })
}

/// Writes nothing, and fails if the server dropped that status, since the kubelet would then give no device.
pub(super) fn confirm_extended_status(pod: &Pod) -> Write {
    edit_pod_status(pod, |pod| match &pod["status"][EXTENDED_STATUS] {
        Value::Null => Err(format!("the server drops {EXTENDED_STATUS}: turn on the feature gate DRAExtendedResource")),
        _ => Ok(()),
    })
}
