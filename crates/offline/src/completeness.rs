//! Tells a whole workload from a fragment of one, such as a kustomize patch.
//!
//! A patch has the kind and name of the workload that it changes. Taken for a workload it would replace the real one,
//! and with no requests of its own it would always fit.

use serde_json::Value;

use crate::edit;

/// Refuses a workload of `kind` that lacks a field which the API server requires. Fields of the wrong type pass here,
/// and are refused when they are decoded.
pub fn check(kind: &str, workload: &Value) -> Result<(), String> {
    let (path, spec) = match kind {
        "CronJob" => ("spec.jobTemplate.spec.template.", &workload["spec"]["jobTemplate"]["spec"]),
        "Rollout" if workload["spec"]["workloadRef"].is_object() => return Ok(()),
        _ => ("spec.template.", &workload["spec"]),
    };
    // The API server makes up the selector of the other kinds.
    let needs_selector = matches!(kind, "Deployment" | "Rollout" | "ReplicaSet" | "StatefulSet" | "DaemonSet");
    if needs_selector && is_blank(&spec["selector"]) {
        return refuse(format_args!("spec.selector: a {kind} needs a selector"));
    }
    check_pod(&spec["template"], path)
}

/// The same for a pod or a template. `path` is the way to it from the top of its object.
pub fn check_pod(pod: &Value, path: &str) -> Result<(), String> {
    let spec = &pod["spec"];
    if is_blank(&spec["containers"]) {
        return refuse(format_args!("{path}spec.containers: a pod needs at least one container"));
    }
    for list in ["initContainers", "containers"] {
        if let Some(at) = edit::items(&spec[list]).iter().position(|container| is_blank(&container["image"])) {
            return refuse(format_args!("{path}spec.{list}[{at}].image: a container needs an image"));
        }
    }
    Ok(())
}

fn refuse(cause: std::fmt::Arguments<'_>) -> Result<(), String> {
    Err(format!("{cause}. If this is a patch, pass the output of `kubectl kustomize` instead"))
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
