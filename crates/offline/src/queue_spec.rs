//! Refuses the typing mistakes in a Queue that `kubectl apply` would. Read as it stands, such a Queue promises nothing.

use serde_json::Value;

use crate::edit;

const FIELDS: [&str; 6] = ["parent", "guarantee", "limit", "weight", "minRuntime", "namespaceSelector"];

pub fn check(queue: &Value) -> Result<(), String> {
    let spec = &queue["spec"];
    if let Some((field, _)) = edit::entries(spec).find(|(field, _)| !FIELDS.contains(&field.as_str())) {
        return Err(format!("spec: {field:.80?} is none of its fields, which are {}", FIELDS.join(", ")));
    }
    for field in ["guarantee", "limit"] {
        if let Some((name, _)) = edit::entries(&spec[field]).find(|(name, _)| !is_resource(name)) {
            return Err(format!("spec.{field}: {name:.80?} is no resource, as cpu, memory or nvidia.com/gpu are"));
        }
    }
    Ok(())
}

/// The rule of `config/crds/queue.yaml`.
fn is_resource(name: &str) -> bool {
    matches!(name, "cpu" | "memory" | "pods" | "ephemeral-storage")
        || name.starts_with("hugepages-")
        || name.contains('/')
}
