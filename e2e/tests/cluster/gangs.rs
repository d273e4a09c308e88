//! Gangs, under the definitions of PodGroup that the project ships.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, Options, documents, node, pod, repository, stays, until};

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

#[test]
fn a_gang_is_evicted_whole_and_its_group_is_told() {
    let cluster = Cluster::shared();
    cluster.create_all(["a", "b"].map(|name| node(name, "4", "8Gi")));
    add_group(&cluster, 2);
    let _stowage = cluster.stowage();
    cluster.create_all([member(0, "3"), member(1, "3")]);
    assert_eq!(cluster.event("train", "Scheduled")["involvedObject"]["kind"], "PodGroup");
    until("both members to be bound", || bound_members(&cluster) == 2);

    cluster.create(pod("notebook", "3").with(json!({"spec": {"priorityClassName": "system-cluster-critical"}})));
    until("both members to terminate", || terminating(&cluster) == ["train-0", "train-1"]);
    let told = cluster.event("train", "Preempted");
    assert_eq!(told["message"], format!("all 2 pods were evicted for {}/notebook", cluster.namespace()));
}

#[test]
fn a_gang_is_warned_and_counted_as_waiting_only_once_it_has_its_pods() {
    let cluster = Cluster::shared();
    cluster.create(node("a", "4", "8Gi"));
    add_group(&cluster, 2);
    let stowage = cluster.stowage();
    cluster.create(member(0, "3"));
    assert_eq!(cluster.pending("train-0", "has 1 of the 2 pods")["reason"], "SchedulerError");
    assert_eq!(cluster.event("train", "Waiting")["type"], "Normal");
    let has_warning = || cluster.list("Event").iter().any(|event| event["type"] == "Warning");
    stays(Duration::from_millis(500), "nobody is warned", || !has_warning());
    assert_eq!(stowage.metric("scheduler_schedule_attempts_total", &[]), 0.0);
    assert_eq!(stowage.metric("stowage_waiting_gangs", &[]), 0.0);
    assert_eq!(stowage.metric("stowage_longest_gang_wait_seconds", &[]), 0.0);

    cluster.create(member(1, "3"));
    assert_eq!(cluster.event("train", "FailedScheduling")["type"], "Warning");
    assert_eq!(stowage.metric("stowage_waiting_gangs", &[]), 1.0);
    until("the wait to show", || stowage.metric("stowage_longest_gang_wait_seconds", &[]) > 0.0);
}

#[test]
fn volcanos_phases_are_written_with_and_without_a_status_subresource() {
    let read = |path| documents(&fs::read_to_string(repository(path)).unwrap()).remove(0);
    for has_subresource in [true, false] {
        // A cluster of its own, in which the kind PodGroup can mean only Volcano's.
        let cluster = Cluster::start(Options::default());
        let mut definition = read("config/volcano/pod-group.yaml");
        if !has_subresource {
            definition["spec"]["versions"][0]["subresources"] = Value::Null;
        }
        cluster.create_all([definition, node("a", "4", "8Gi")]);
        let spec = json!({"minMember": 2, "minTaskMember": {"worker": 2}, "networkTopology": {"mode": "soft"}});
        let group = json!({"kind": "PodGroup", "metadata": {"name": "train"}, "spec": spec});
        until("the definition to be served", || cluster.try_create(group.clone()).is_ok());
        let _stowage = cluster.stowage_with(json!({"profiles": read("config/profiles/volcano.yaml")["profiles"]}));
        let reaches = |phase: &str| until(phase, || cluster.get("PodGroup", "train")["status"]["phase"] == phase);

        // Kubeflow's training operator waits for this before it makes any pod.
        reaches("Inqueue");
        let annotations = json!({"scheduling.k8s.io/group-name": "train", "volcano.sh/task-spec": "worker"});
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"schedulerName": "volcano"}});
        let workers = ["worker-0", "worker-1"];
        cluster.create_all(workers.map(|name| pod(name, "1").with(patch.clone())));
        for (state, phase) in [("Running", "Running"), ("Succeeded", "Completed")] {
            for name in workers {
                cluster.bound(name);
                cluster.patch_status("Pod", name, json!({"phase": state}));
            }
            reaches(phase);
        }
        assert_eq!(cluster.get("PodGroup", "train")["spec"], spec);
    }
}
