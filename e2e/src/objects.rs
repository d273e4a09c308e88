//! Builders of the objects that most tests need.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// Reading and altering an object in JSON.
pub trait Object {
    /// Applies a JSON merge patch: maps merge, null removes, and anything else replaces.
    #[must_use]
    fn with(self, patch: Value) -> Value;

    /// Its `metadata.name`.
    fn name(&self) -> &str;
}

impl Object for Value {
    fn with(self, patch: Value) -> Value {
        let Value::Object(changes) = patch else { return patch };
        let mut fields = if let Value::Object(fields) = self { fields } else { Default::default() };
        for (key, change) in changes {
            let old = fields.remove(&key).unwrap_or_default();
            if !change.is_null() {
                fields.insert(key, old.with(change));
            }
        }
        Value::Object(fields)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }
}

/// A ready node with room for 110 pods, labelled with its host name.
pub fn node(name: &str, cpu: &str, memory: &str) -> Value {
    let room = json!({"cpu": cpu, "memory": memory, "pods": "110"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// A pod for the scheduler `stowage`, whose one container requests `cpu`.
pub fn pod(name: &str, cpu: &str) -> Value {
    let container = json!({"name": "main", "image": "example.com/app:1", "resources": {"requests": {"cpu": cpu}}});
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"schedulerName": "stowage", "containers": [container]},
    })
}

/// A Deployment of `replicas` of `pod`, named after it and selecting on `app`. It also serves as a StatefulSet, given
/// that `kind`.
pub fn deployment(pod: &Value, replicas: u32) -> Value {
    let labels = json!({"app": pod.name()});
    let metadata = pod["metadata"].clone().with(json!({"name": null, "namespace": null, "labels": labels}));
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": pod.name()},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": metadata, "spec": pod["spec"]},
        },
    })
}

/// The objects in a YAML text of several documents.
#[track_caller]
pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).expect("YAML documents")
}

/// A path in the repository, such as `config/deploy`.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}
