//! The JSON of pods and nodes, which the store has only where it is needed.

use serde_json::{Map, Value, json};
use stowage_engine::Time;
use stowage_model::{Labels, Node, Pod};

/// The JSON of a pod or a node.
pub(super) struct Manifest {
    pub json: Value,
    /// The object came decoded, and this was made up when a plugin first wrote to it. It has the metadata and what
    /// has been written since, and only those are read back.
    pub is_outline: bool,
}

impl Manifest {
    pub fn whole(json: Value) -> Self {
        Self { json, is_outline: false }
    }

    pub fn outline_of_pod(pod: &Pod) -> Self {
        let template = &pod.template;
        let mut json = json!({
            "metadata": {
                "namespace": template.namespace,
                "name": pod.name,
                "uid": pod.uid,
                "labels": map_of(&template.labels),
                "annotations": map_of(&template.annotations),
            },
            "spec": {"nodeName": pod.node},
        });
        if let Some(claim) = &template.extended_resource_claim {
            json["status"] = json!({"extendedResourceClaimStatus": {"resourceClaimName": claim}});
        }
        Self { json, is_outline: true }
    }

    pub fn outline_of_node(node: &Node) -> Self {
        let metadata =
            json!({"name": node.name, "labels": map_of(&node.labels), "annotations": map_of(&node.annotations)});
        Self { json: json!({"metadata": metadata}), is_outline: true }
    }
}

fn map_of(labels: &Labels) -> Map<String, Value> {
    labels.iter().map(|(key, value)| (key.to_string(), value.as_str().into())).collect()
}

/// Gives a pod `condition` in place of any other of its type.
pub(super) fn set_condition(pod: &mut Value, condition: Value) {
    let mut conditions = pod["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.retain(|other| other["type"] != condition["type"]);
    conditions.push(condition);
    pod["status"]["conditions"] = conditions.into();
}

/// `time` as the API writes it.
pub(super) fn timestamp(time: Time) -> Value {
    let timestamp = jiff::Timestamp::from_second(time.as_secs().cast_signed());
    timestamp.unwrap_or(jiff::Timestamp::MAX).to_string().into()
}
