//! The API server's defaults for a new pod, beyond those that the decoder applies to any.

use serde_json::{Value, json};

use super::containers;
use crate::edit;

pub fn apply(pod: &mut Value) {
    let labels = pod["metadata"]["labels"].clone();
    let spec = edit::at(pod, &["spec"]);
    limits_as_requests(spec);
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers = |toleration: &Value| {
            edit::text(&toleration["key"]).is_none_or(|own| own == key)
                && edit::text(&toleration["effect"]).is_none_or(|own| own == "NoExecute")
        };
        if !edit::items(&spec["tolerations"]).iter().any(covers) {
            let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            edit::push(spec, &["tolerations"], toleration);
        }
    }
    for rules in ["podAffinity", "podAntiAffinity"] {
        let Some(rules) = spec.get_mut("affinity").and_then(|affinity| affinity.get_mut(rules)) else { continue };
        for term in edit::items_mut(rules, "/requiredDuringSchedulingIgnoredDuringExecution") {
            merge_label_keys(term, &labels);
        }
        for weighted in edit::items_mut(rules, "/preferredDuringSchedulingIgnoredDuringExecution") {
            merge_label_keys(edit::at(weighted, &["podAffinityTerm"]), &labels);
        }
    }
}

/// This comes before LimitRanges, whose default requests must not stand in for a container's own limits.
fn limits_as_requests(spec: &mut Value) {
    containers::edit_each(spec, |container| {
        for (resource, limit) in edit::entries(&container["resources"]["limits"].clone()) {
            edit::fill(container, &["resources", "requests", resource], limit.clone());
        }
    });
    for (resource, limit) in edit::entries(&spec["resources"]["limits"].clone()) {
        let is_requested =
            containers::all(spec).any(|container| !container["resources"]["requests"][resource].is_null());
        if !is_requested || resource.starts_with("hugepages-") {
            edit::fill(spec, &["resources", "requests", resource], limit.clone());
        }
    }
}

fn merge_label_keys(term: &mut Value, labels: &Value) {
    if !term["labelSelector"].is_object() {
        return;
    }
    for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        for key in edit::items(&term[field].clone()).iter().filter_map(Value::as_str) {
            if let Some(value) = labels.get(key) {
                let requirement = json!({"key": key, "operator": operator, "values": [value]});
                edit::push(term, &["labelSelector", "matchExpressions"], requirement);
            }
        }
    }
}
