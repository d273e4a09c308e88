//! What `stowage run` writes to a cluster on an ordinary day.

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, deployment, node, pod, until};

#[test]
fn replicas_are_spread_and_each_gets_an_event() {
    let cluster = Cluster::shared();
    cluster.create_all([node("a", "4", "8Gi"), node("b", "4", "8Gi")]);
    let theirs = cluster.create(pod("theirs", "1").with(json!({"spec": {"schedulerName": "other"}})));
    let mut stowage = cluster.stowage();
    cluster.create(deployment(&pod("web", "100m"), 20));
    let events = || cluster.list("Event").into_iter().filter(|event| event["reason"] == "Scheduled").count();
    until("an event for each replica", || events() == 20);
    let on = |node: &str| cluster.list("Pod").iter().filter(|pod| pod["spec"]["nodeName"] == node).count();
    assert_eq!((on("a"), on("b")), (10, 10));
    assert_eq!(cluster.get("Pod", "theirs"), theirs);
    assert!(stowage.stop().success());
    assert!(!stowage.log().contains("web-"), "pods are not logged by default: {}", stowage.log());
}

#[test]
fn a_pending_pod_says_why_keeps_its_other_conditions_and_is_bound_when_room_comes() {
    let cluster = Cluster::shared();
    let name = format!("{}-{}", "a".repeat(235), "b".repeat(17));
    cluster.create_all([node("small", "1", "8Gi"), pod(&name, "2")]);
    let other = json!({"type": "example.com/Checked", "status": "True"});
    cluster.patch_status("Pod", &name, json!({"conditions": [other]}));
    let _stowage = cluster.stowage();

    let condition = cluster.pending(&name, "0/1 nodes are available: 1 Insufficient cpu.");
    assert!(condition["reason"] == "Unschedulable" && condition["lastTransitionTime"].is_string(), "{condition}");
    let types = |pod: Value| {
        Vec::from_iter(pod["status"]["conditions"].as_array().unwrap().iter().map(|it| it["type"].clone()))
    };
    assert!(types(cluster.get("Pod", &name)).contains(&other["type"]));
    assert_eq!(cluster.event(&name, "FailedScheduling")["message"], condition["message"]);

    cluster.create(node("large", "4", "8Gi"));
    assert_eq!(cluster.bound(&name), "large");
}
