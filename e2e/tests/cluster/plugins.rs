//! A pod that a custom rule refused is woken by whatever the rule read, though the rule has no code for that.
//!
//! No timer tries a refused pod again, so once it is bound, only the change can have woken it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, documents, node, pod, repository};

fn example(file: &str) -> Value {
    documents(&fs::read_to_string(repository("examples/plugins/tariff").join(file)).unwrap()).remove(0)
}

fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

#[test]
fn a_rust_plugin_follows_its_custom_resource_and_labels() {
    let cluster = Cluster::shared();
    let tariff = |name, price| json!({"kind": "Tariff", "metadata": {"name": name}, "spec": {"price": price}});
    let thrifty =
        |name, limit| pod(name, "1").with(json!({"metadata": {"annotations": {"example.com/max-price": limit}}}));
    cluster.apply(example("definition.yaml"));
    cluster.apply(tariff("city", 30));
    cluster.apply(tariff("coast", 1));
    cluster.create(node("a", "8", "8Gi").with(labelled(json!({"example.com/site": "city"}))));
    cluster.create_all([thrifty("first", "20"), thrifty("second", "10"), thrifty("third", "0")]);

    let profiles = json!({"profiles": example("config.yaml")["profiles"]});
    let mut stowage = cluster.spawn_stowage(&mut Command::new(env!("CARGO_BIN_EXE_tariff-under-test")), profiles);
    stowage.wait_until_ready();
    for name in ["first", "second", "third"] {
        cluster.pending(name, "1 node(s) were too dear");
    }

    cluster.patch("Tariff", "city", json!({"spec": {"price": 20}}));
    assert_eq!(cluster.bound("first"), "a");
    assert_eq!(cluster.node_of("second"), None);

    cluster.patch("Node", "a", labelled(json!({"example.com/site": "coast"})));
    assert_eq!(cluster.bound("second"), "a");
    assert_eq!(cluster.node_of("third"), None);

    cluster.patch("Pod", "third", json!({"metadata": {"annotations": {"example.com/max-price": "1"}}}));
    assert_eq!(cluster.bound("third"), "a");
}

#[test]
fn a_cel_rule_follows_labels_and_annotations() {
    let cluster = Cluster::shared();
    let expression =
        "node.metadata.labels.?team == pod.metadata.labels.?team && !('closed' in node.metadata.annotations)";
    let _stowage = cluster.stowage_with(json!({"profiles": [{
        "plugins": {"multiPoint": {"enabled": [{"name": "Expressions"}]}},
        "pluginConfig": [{"name": "Expressions", "args": {"filters": [{"expression": expression, "reason": "node(s) said no"}]}}],
    }]}));
    let closed = json!({"metadata": {"annotations": {"closed": "yes"}, "labels": {"team": "blue"}}});
    cluster.create_all([node("a", "4", "8Gi"), node("b", "4", "8Gi").with(closed)]);
    for team in ["red", "blue"] {
        cluster.create(pod(team, "1").with(labelled(json!({"team": team}))));
        cluster.pending(team, "2 node(s) said no");
    }

    cluster.patch("Node", "a", labelled(json!({"team": "red"})));
    assert_eq!(cluster.bound("red"), "a");
    assert_eq!(cluster.node_of("blue"), None);

    cluster.patch("Node", "b", json!({"metadata": {"annotations": {"closed": null}}}));
    assert_eq!(cluster.bound("blue"), "b");
}
