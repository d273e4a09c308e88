//! Tells a whole workload from a fragment of one, such as a kustomize patch.
//!
//! A patch has the kind and name of the workload that it changes. Taken for a workload it would replace the real one,
//! and with no requests of its own it would always fit.

use serde_json::Value;

use crate::edit;

/// Refuses a workload of `kind` that lacks a field which the API server requires. Fields of the wrong type pass here,
/// and are refused when they are decoded.
pub fn check(kind: &str, workload: &Value) -> Result<(), String> {
    match missing_field(kind, workload) {
        Some(cause) => Err(format!("{cause}. If this is a patch, pass the output of `kubectl kustomize` instead")),
        None => Ok(()),
    }
}

fn missing_field(kind: &str, workload: &Value) -> Option<String> {
    let (path, spec) = match kind {
        "CronJob" => ("spec.jobTemplate.spec", &workload["spec"]["jobTemplate"]["spec"]),
        _ => ("spec", &workload["spec"]),
    };
    // The API server makes up the selector of the other kinds.
    let needs_selector = matches!(kind, "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet");
    if needs_selector && is_blank(&spec["selector"]) {
        return Some(format!("spec.selector: a {kind} needs a selector"));
    }
    let pod = &spec["template"]["spec"];
    if is_blank(&pod["containers"]) {
        return Some(format!("{path}.template.spec.containers: a pod needs at least one container"));
    }
    for list in ["initContainers", "containers"] {
        if let Some(at) = edit::items(&pod[list]).iter().position(|container| is_blank(&container["image"])) {
            return Some(format!("{path}.template.spec.{list}[{at}].image: a container needs an image"));
        }
    }
    None
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
