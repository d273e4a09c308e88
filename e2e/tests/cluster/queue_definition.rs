//! The definition of Queue that the project ships, and the objects that users have stored under it.

use std::fs;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, documents, repository, until};

/// Installs the definition, and waits until it is served.
pub fn define_queues(cluster: &Cluster) {
    cluster.create_all(documents(&fs::read_to_string(repository("config/crds/queue.yaml")).unwrap()));
    until("the definition to be served", || dry_run(cluster, json!({})).is_ok());
}

pub fn queue(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "stowage.scheduler/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": spec})
}

fn dry_run(cluster: &Cluster, spec: Value) -> Result<Value, String> {
    let path = format!("{}?dryRun=All", cluster.path("Queue", ""));
    cluster.call("POST", &path, &queue("vision", spec)).map_err(|refusal| refusal.text)
}

#[test]
fn the_server_refuses_a_queue_that_stowage_could_not_read() {
    let cluster = Cluster::shared();
    define_queues(&cluster);
    let selector = |expression: Value| json!({"namespaceSelector": {"matchExpressions": [expression]}});
    for (spec, words) in [
        (json!({"parent": "vision"}), "its own parent"),
        (json!({"parent": "Research Lab"}), "spec.parent"),
        (json!({"guarantee": {"cpu": -1}}), "spec.guarantee.cpu"),
        (json!({"guarantee": {"cpu": "-1"}}), "spec.guarantee.cpu"),
        (json!({"limit": {"memory": "4GB"}}), "spec.limit.memory"),
        (json!({"limit": {"gpu": 4}}), "such as nvidia.com/gpu"),
        (json!({"weight": 0}), "spec.weight"),
        (json!({"weight": 1_u64 << 32}), "spec.weight"),
        (json!({"minRuntime": "2d"}), "spec.minRuntime"),
        (json!({"minRuntime": "9000h"}), "at most a year"),
        (selector(json!({"key": "org", "operator": "In"})), "need values"),
        (selector(json!({"key": "org", "operator": "Exists", "values": ["a"]})), "take none"),
        (selector(json!({"key": "org", "operator": "Equals", "values": ["a"]})), "operator"),
    ] {
        let refusal = dry_run(&cluster, spec.clone()).expect_err(&spec.to_string());
        assert!(refusal.contains(words), "{spec}: {refusal}");
    }
    let lenient = json!({"guarantee": {"cpu": "1500m", "memory": "1.5Ti"}, "limit": {"cpu": 0}, "minRuntime": "1h30m"});
    dry_run(&cluster, lenient).unwrap();
}

#[test]
fn a_stored_queue_keeps_every_field_and_kubectl_shows_its_accounts() {
    let cluster = Cluster::shared();
    define_queues(&cluster);
    let stored = fs::read_to_string(repository("crates/model/src/queue/v1alpha1.json")).unwrap();
    let stored: Value = serde_json::from_str(&stored).unwrap();
    cluster.create(queue(stored.name(), stored["spec"].clone()));
    let kept = cluster.patch_status("Queue", stored.name(), stored["status"].clone());
    assert_eq!((&kept["spec"], &kept["status"]), (&stored["spec"], &stored["status"]));

    let table = cluster.kubectl(["get", "queues"]);
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["NAME", "PARENT", "GUARANTEE", "USED", "WAITING", "READY", "AGE"]);
    let (guarantee, used) = (stored["spec"]["guarantee"].to_string(), stored["status"]["used"].to_string());
    assert_eq!(rows[1][..6], ["vision", "research", &guarantee, &used, "2", "True"]);
}
