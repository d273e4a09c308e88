//! Gangs, under the definition of PodGroup that the project ships.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, documents, node, pod, repository, stays, until};

fn add_group(cluster: &Cluster, min_members: usize) {
    cluster.create_all(documents(&fs::read_to_string(repository("config/crds/pod-group.yaml")).unwrap()));
    let group = json!({"kind": "PodGroup", "metadata": {"name": "train"}, "spec": {"minMember": min_members}});
    until("the definition to be served", || cluster.try_create(group.clone()).is_ok());
}

fn member(number: usize, cpu: &str) -> Value {
    let labels = json!({"scheduling.x-k8s.io/pod-group": "train"});
    pod(&format!("train-{number}"), cpu).with(json!({"metadata": {"labels": labels}}))
}

/// Three nodes, of which a and b are taken by pods of low priority and c by an urgent one, and an urgent gang.
fn crowd(cluster: &Cluster, members: usize) {
    let urgent = |pod: Value| pod.with(json!({"spec": {"priorityClassName": "system-cluster-critical"}}));
    let on = |node: &str| pod(&format!("on-{node}"), "3").with(json!({"spec": {"nodeName": node}}));
    cluster.create_all(["a", "b", "c"].map(|name| node(name, "4", "8Gi")));
    cluster.create_all([on("a"), on("b"), urgent(on("c"))]);
    add_group(cluster, members);
    cluster.create_all((0..members).map(|number| urgent(member(number, "3"))));
}

fn names(cluster: &Cluster, test: impl Fn(&Value) -> bool) -> Vec<String> {
    cluster.list("Pod").iter().filter(|pod| test(pod)).map(|pod| pod.name().to_owned()).collect()
}

fn terminating(cluster: &Cluster) -> Vec<String> {
    names(cluster, |pod| pod["metadata"]["deletionTimestamp"].is_string())
}

fn bound_members(cluster: &Cluster) -> usize {
    names(cluster, |pod| pod.name().starts_with("train") && pod["spec"]["nodeName"].is_string()).len()
}

#[test]
fn a_gang_preempts_as_a_whole_and_holds_the_room() {
    let cluster = Cluster::shared();
    crowd(&cluster, 2);
    let stowage = cluster.stowage();
    until("both victims to terminate", || terminating(&cluster) == ["on-a", "on-b"]);
    until("both nominations", || names(&cluster, |pod| pod["status"]["nominatedNodeName"].is_string()).len() == 2);

    cluster.delete("Pod", "on-a");
    cluster.create(pod("squatter", "2"));
    cluster.pending("squatter", "Insufficient cpu");
    assert_eq!(bound_members(&cluster), 0);

    let _kubelet = cluster.kubelet();
    until("the gang to run", || cluster.get("PodGroup", "train")["status"]["running"] == 2);
    assert_eq!(cluster.get("PodGroup", "train")["status"]["phase"], "Running");
    assert_eq!(stowage.metric("stowage_preemption_victims_total", &[]), 2.0);
}

#[test]
fn a_gang_that_could_not_fit_even_then_evicts_nobody() {
    let cluster = Cluster::shared();
    crowd(&cluster, 3);
    let _stowage = cluster.stowage();
    for number in 0..3 {
        assert_eq!(cluster.pending(&format!("train-{number}"), "Insufficient cpu")["reason"], "Unschedulable");
    }
    stays(Duration::from_millis(500), "nobody is evicted", || terminating(&cluster).is_empty());
    assert!(names(&cluster, |pod| pod["status"]["nominatedNodeName"].is_string()).is_empty());
}

#[test]
fn after_a_restart_in_mid_gang_the_rest_go_first() {
    const MEMBERS: usize = 60;
    let cluster = Cluster::shared();
    // The rival is older, and sorts first by name too.
    cluster.create(pod("rival", "1").with(json!({"spec": {"schedulingGates": [{"name": "example.com/wait"}]}})));
    add_group(&cluster, MEMBERS);
    cluster.create_many((0..MEMBERS).map(|number| member(number, "1")));
    let mut slow = cluster.stowage_with(json!({"clientConnection": {"qps": 20, "burst": 1}}));
    cluster.create(node("a", &MEMBERS.to_string(), "8Gi"));
    until("the first binding", || bound_members(&cluster) > 0);
    slow.kill();
    assert!(bound_members(&cluster) < MEMBERS, "it was stopped too late");

    cluster.patch("Pod", "rival", json!({"spec": {"schedulingGates": null}}));
    let _stowage = cluster.stowage();
    cluster.pending("rival", "Insufficient cpu");
    until("the whole gang", || bound_members(&cluster) == MEMBERS);
}
