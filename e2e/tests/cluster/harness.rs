//! The helpers on which the other tests rest.

use serde_json::json;
use stowage_e2e::{Cluster, Object, deployment, node, pod, until};

#[test]
fn controllers_and_the_kubelet_bring_a_set_up_and_the_next_turn_is_empty() {
    let cluster = Cluster::shared();
    let _kubelet = cluster.kubelet();
    let placed = pod("db", "1").with(json!({"spec": {"nodeName": "a"}}));
    cluster.create_all([node("a", "4", "8Gi"), deployment(&placed, 2).with(json!({"kind": "StatefulSet"}))]);
    until("both replicas", || cluster.get("StatefulSet", "db")["status"]["readyReplicas"] == 2);

    cluster.patch("StatefulSet", "db", json!({"spec": {"replicas": 1}}));
    until("one replica to go", || cluster.list("Pod").len() == 1);
    let held = pod("held", "1").with(json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    cluster.in_namespace("other").create(held);
    drop((_kubelet, cluster));

    let cluster = Cluster::shared();
    assert!(cluster.list_everywhere("Pod").is_empty() && cluster.list("Node").is_empty());
    assert_eq!(cluster.find("Namespace", "other"), None);
}
