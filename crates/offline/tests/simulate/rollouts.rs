//! Changed workloads, rolled out as their controllers would.

use crate::*;

/// The pod spec of a replica that needs a node to itself.
pub fn apart(app: &str) -> String {
    let term = format!("{{topologyKey: kubernetes.io/hostname, labelSelector: {{matchLabels: {{app: {app}}}}}}}");
    format!(
        "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}, {}",
        needs("1")
    )
}

/// A stored workload, with a pod `NAME-N` on each of `nodes`. `spec` ends in a comma, if there is any.
pub fn running(kind: &str, name: &str, spec: &str, pod_spec: &str, nodes: &[&str]) -> Vec<String> {
    let (owner, labels) = match kind {
        "Deployment" => (format!("ReplicaSet/{name}-old"), format!("app: {name}, pod-template-hash: old")),
        _ => (format!("{kind}/{name}"), format!("app: {name}")),
    };
    let replica = |(number, node)| {
        pod(&owned(&format!("{name}-{number}"), &owner, &labels), &format!("nodeName: {node}, {pod_spec}"))
    };
    let count = if kind == "Job" { "parallelism" } else { "replicas" };
    let spec = if kind == "DaemonSet" { spec.into() } else { format!("{count}: {}, {spec}", nodes.len()) };
    let stored = workload(kind, &format!("{name}, uid: uid-{name}"), &spec, pod_spec);
    nodes.iter().enumerate().map(replica).chain([stored]).collect()
}

pub fn unready(pod: &str) -> String {
    format!("{{status: {{phase: Running, conditions: [{{type: Ready, status: 'False'}}]}}, {}", &pod[1..])
}

fn released(kind: &str, name: &str, spec: &str, pod_spec: &str) -> String {
    workload(kind, name, spec, &pod_spec.replace("app:1", "app:2"))
}

fn roll(nodes: &[String], old: &[String], new: String) -> Answer {
    simulate(&[nodes, old, &[new]].concat())
}

fn three(cpu: u32) -> [String; 3] {
    ["a", "b", "c"].map(|name| node(name, cpu))
}

#[test]
fn a_deployment_needs_room_to_surge_unless_a_pod_may_be_unavailable() {
    let old = running("Deployment", "web", "", &apart("web"), &["a", "b", "c"]);
    let with = |strategy| roll(&three(4), &old, released("Deployment", "web", strategy, &apart("web")));
    let stuck = with("");
    assert_eq!(stuck.counts(), [0, 1]);
    stuck.says("anti-affinity rules. The rollout hangs with 0 of 3 updated; with maxUnavailable: 1 it goes through.");
    assert_eq!(with("strategy: {rollingUpdate: {maxUnavailable: 33%}},").counts(), [0, 1]);
    for strategy in [
        "strategy: {rollingUpdate: {maxUnavailable: 34%}},",
        "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1%}},",
        "strategy: {type: Recreate},",
    ] {
        assert_eq!(with(strategy).counts(), [3, 0], "{strategy}");
    }
}

#[test]
fn the_remedy_is_one_that_was_tried() {
    let old = running("Deployment", "web", "", &needs("1"), &["a", "a"]);
    let larger = |replicas, cpu| roll(&[node("a", 2)], &old, released("Deployment", "web", replicas, &needs(cpu)));
    larger("replicas: 2,", "2").says("no update strategy would free it");
    larger("replicas: 1,", "2").says("with maxUnavailable: 1 it goes through");

    // The new pods cannot run beside any old one.
    let alone = apart("web").replace("{app: web}", "{pod-template-hash: old}");
    roll(&[node("a", 4)], &old, released("Deployment", "web", "", &alone)).says("or Recreate, it goes through");
}

#[test]
fn more_replicas_come_from_the_old_template_first() {
    let old = running("Deployment", "web", "", &needs("2"), &["a"]);
    let new = || released("Deployment", "web", "replicas: 2,", &needs("1"));
    assert_eq!(
        [4, 5].map(|cpu| roll(&[node("a", cpu)], &old, new()).places()),
        ["web-0-1:a web-0:-", "web-0:a web-1:a"]
    );
}

#[test]
fn the_old_pod_that_goes_first_is_the_unready_one_and_then_the_cheapest() {
    let nodes = [node("a", 1), node_with("b", 1, "spec: {unschedulable: true},"), node("c", 0)];
    let strategy = "strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}},";
    let first_goes = |at: usize, mark: fn(&str) -> String| {
        let mut old = running("Deployment", "web", "", &needs("1"), &["a", "b"]);
        old[at] = mark(&old[at]);
        roll(&nodes, &old, released("Deployment", "web", strategy, &needs("1"))).counts()
    };
    let cheap = |pod: &str| {
        pod.replacen("labels:", "annotations: {controller.kubernetes.io/pod-deletion-cost: '-1'}, labels:", 1)
    };
    for mark in [unready, cheap] {
        assert_eq!([first_goes(0, mark), first_goes(1, mark)], [[1, 1], [0, 1]]);
    }
}

#[test]
fn a_stateful_set_rolls_downwards_as_far_as_its_partition() {
    let old = running("StatefulSet", "db", "", &needs("1"), &["a", "a", "a"]);
    let with = |spec| roll(&[node("a", 4)], &old, released("StatefulSet", "db", spec, &needs("2")));
    assert_eq!(with("").places(), "db-2:a db-1:-");
    assert_eq!(with("replicas: 2,").places(), "db-1:a db-0:a");
    let partitioned = with("updateStrategy: {rollingUpdate: {partition: 2}},");
    assert_eq!(partitioned.places(), "db-2:a");
    partitioned.says("keeps 2 old pods");
    assert_eq!(with("replicas: 4, updateStrategy: {type: OnDelete},").places(), "db-3:-");
}

#[test]
fn an_ordered_stateful_set_waits_for_a_pod_that_is_not_ready() {
    let mut old = running("StatefulSet", "db", "", &needs("1"), &["a", "a"]);
    old[0] = unready(&old[0]);
    let with = |spec| roll(&[node("a", 4)], &old, released("StatefulSet", "db", spec, &needs("1")));
    assert_eq!(with("").places(), "db-1:-");
    with("").says("while default/db-0 is not ready");
    assert_eq!(with("podManagementPolicy: Parallel,").places(), "db-1:a db-0:a");
}

#[test]
fn a_daemon_set_rolls_by_node_until_too_many_are_unavailable() {
    let nodes = [node("a", 2), node("b", 1), node("c", 2)];
    let old = running("DaemonSet", "agent", "", &needs("1"), &["a", "b", "c"]);
    let with = |limits: &str, cpu| {
        let strategy = format!("updateStrategy: {{rollingUpdate: {{{limits}}}}},");
        roll(&nodes, &old, released("DaemonSet", "agent", &strategy, &needs(cpu)))
    };
    assert_eq!(with("", "2").places(), "agent-a:a agent-b:-");
    assert_eq!(with("maxUnavailable: 2", "2").places(), "agent-a:a agent-b:- agent-c:c");
    let surging = with("maxSurge: 1, maxUnavailable: 0", "1");
    assert_eq!(surging.places(), "agent-a:a agent-b:-");
    surging.says("with maxSurge: 0 and maxUnavailable: 1 it goes through");
}

#[test]
fn an_argo_rollout_keeps_all_its_old_pods_if_it_switches_traffic() {
    let argo = |document: &String| {
        let document = document.replace("apps/v1, kind: Deployment", "argoproj.io/v1alpha1, kind: Rollout");
        document.replace("pod-template-hash", "rollouts-pod-template-hash")
    };
    let old = Vec::from_iter(running("Deployment", "web", "", &needs("1"), &["a", "a"]).iter().map(argo));
    let with = |strategy| roll(&[node("a", 3)], &old, argo(&released("Deployment", "web", strategy, &needs("1"))));
    assert_eq!(with("strategy: {canary: {}},").counts(), [2, 0]);
    assert_eq!(with("strategy: {blueGreen: {activeService: web}},").counts(), [1, 1]);
    assert_eq!(with("strategy: {canary: {trafficRouting: {}}},").counts(), [1, 1]);
}

#[test]
fn nodes_are_added_for_a_surge() {
    let old = running("Deployment", "web", "", &apart("web"), &["a", "b", "c"]);
    let documents = [&three(4), &old[..], &[released("Deployment", "web", "", &apart("web"))]].concat();
    let answer = what_if::answer(&documents, &what_if::adding("a"));
    assert_eq!((&answer.0["summary"]["addedNodes"], answer.counts()), (&json!(1), [3, 0]));
}

#[test]
fn a_strategy_that_the_server_would_refuse_is_refused() {
    let old = running("Deployment", "web", "", &needs("1"), &["a"]);
    for (strategy, cause) in [
        ("{rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}", "may not both be 0"),
        ("{rollingUpdate: {maxSurge: lots}}", "\"lots\" is not a number of pods"),
        ("{rollingUpdate: {maxSurge: -1}}", "-1 is not a number of pods"),
        ("{type: Rolling}", "Rolling"),
    ] {
        let new = released("Deployment", "web", &format!("strategy: {strategy},"), &needs("1"));
        let error = try_simulation(&[&three(1), &old[..], &[new]].concat(), &WhatIf::default()).err().unwrap();
        assert!(error.to_string().contains("Deployment default/web") && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_surge_on_another_node_cannot_attach_the_old_pods_disk() {
    let with = |mode, nodes: &[String], strategy| {
        let (storage, mounts) = disruptions::disk(mode);
        let old = [&storage[..], &running("Deployment", "web", "", &mounts, &["a"])].concat();
        roll(nodes, &old, released("Deployment", "web", strategy, &mounts))
    };
    let stuck = with("ReadWriteOnce", &three(1), "");
    assert_eq!(stuck.counts(), [0, 1]);
    stuck.says("its claim data is attached to a. The rollout hangs with 0 of 1 updated; with maxUnavailable: 1 it");
    assert_eq!(with("ReadWriteOnce", &[node("a", 2)], "").counts(), [1, 0]);
    assert_eq!(with("ReadWriteMany", &three(1), "").counts(), [1, 0]);
}
