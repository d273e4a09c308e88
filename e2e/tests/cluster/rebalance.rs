//! `rebalance --apply`, under the real controllers and disruption budgets.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_e2e::{
    Cluster, Object, Process, deployment, documents, node, pod, program, repository, stays, stowage_binary, until,
    until_some,
};

/// `replicas` of a pod of one core, which name `scheduler`.
fn web(name: &str, replicas: u32, scheduler: &str) -> Value {
    deployment(&pod(name, "1").with(json!({"spec": {"schedulerName": scheduler}})), replicas)
}

/// A pod without a controller, which keeps its node.
fn anchor(node: &str, cpu: &str) -> Value {
    pod(&format!("anchor-{node}"), cpu).with(json!({"spec": {"nodeName": node}}))
}

fn budget(app: &str) -> Value {
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}});
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app}, "spec": spec})
}

/// Starts `--apply` with the CronJob's own arguments and rights.
fn apply(cluster: &Cluster, more: &[&str]) -> Process {
    let rendered = cluster.run(Command::new(program("kubectl")).arg("kustomize").arg(repository("config/rebalance")));
    let mut objects = documents(&rendered);
    let job = objects.remove(objects.iter().position(|object| object["kind"] == "CronJob").unwrap());
    objects.into_iter().for_each(|object| cluster.apply(object));
    let dry_run = cluster.in_namespace("kube-system").path("CronJob", "") + "?dryRun=All&fieldValidation=Strict";
    assert!(cluster.call("POST", &dry_run, &job).is_ok());

    let spec = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    let token = cluster.token(&format!("kube-system/{}", spec["serviceAccountName"].as_str().unwrap()));
    let mut command = Command::new(stowage_binary());
    command.args(spec["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str)).args(more);
    cluster.spawn(command.arg("--kubeconfig").arg(cluster.kubeconfig_for(&cluster.url(), &token)))
}

/// The nodes that bear a taint or a label of ours.
fn marked(cluster: &Cluster) -> Vec<String> {
    let is_marked =
        |node: &&Value| format!("{}{}", node["spec"], node["metadata"]["labels"]).contains("stowage.scheduler/");
    cluster.list("Node").iter().filter(is_marked).map(|node| node.name().to_owned()).collect()
}

/// The sorted nodes of an app's ready pods.
fn ready_on(cluster: &Cluster, app: &str) -> Vec<String> {
    let is_ready = |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
    let pods = cluster.list("Pod");
    let pods = pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).filter(is_ready);
    let mut nodes: Vec<_> = pods.map(|pod| pod["spec"]["nodeName"].as_str().unwrap().to_owned()).collect();
    nodes.sort();
    nodes
}

/// Plays another scheduler, for one pod.
fn bind_next(cluster: &Cluster, node: &str) {
    let is_pending = |pod: &Value| pod["spec"]["nodeName"].is_null() && pod["spec"]["schedulerName"] == "other";
    let pod = until_some("a pending pod", || cluster.list("Pod").into_iter().find(is_pending));
    let binding =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod.name()}, "target": {"name": node}});
    assert!(cluster.call("POST", &(cluster.path("Pod", pod.name()) + "/binding"), &binding).is_ok());
}

fn until_allowed(cluster: &Cluster, budget: &str, disruptions: u32) {
    until("the budget's status", || {
        cluster.get("PodDisruptionBudget", budget)["status"]["disruptionsAllowed"] == disruptions
    });
}

#[test]
fn our_pods_go_to_their_planned_nodes_within_their_budget() {
    let cluster = Cluster::shared();
    let (_kubelet, _stowage) = (cluster.kubelet(), cluster.stowage());
    let set = web("db", 2, "stowage").with(json!({"kind": "StatefulSet"}));
    cluster.create_all([node("a", "4", "8Gi"), node("b", "4", "8Gi"), web("web", 3, "stowage"), set, budget("web")]);
    until("all to be ready", || ready_on(&cluster, "web").len() + ready_on(&cluster, "db").len() == 5);
    until_allowed(&cluster, "web", 1);
    // Left to its scores, the scheduler would take the idle node.
    let foreign = json!({"spec": {"taints": [{"key": "example.com/theirs", "effect": "PreferNoSchedule"}]}});
    cluster.create_all([node("idle", "4", "8Gi"), node("kept", "8", "8Gi").with(foreign.clone()), anchor("kept", "3")]);

    let mut run = apply(&cluster, &[]);
    until("the run to end", || {
        assert!(ready_on(&cluster, "web").len() >= 2, "the budget is broken");
        !run.is_alive()
    });
    assert!(run.exit_status().success());
    let log = run.log();
    assert!(log.contains("5 moves made. 3 of 4 nodes empty.") && !log.contains("warning") && !log.contains("instead"));
    assert_eq!([ready_on(&cluster, "web"), ready_on(&cluster, "db")].concat(), ["kept"; 5]);
    assert_eq!((marked(&cluster), cluster.list("Node").len()), (vec![], 4));
    assert_eq!(cluster.get("Node", "kept")["spec"], foreign["spec"]);
}

#[test]
fn it_plans_again_from_where_another_schedulers_pod_lands_and_waits_for_a_budget() {
    let cluster = Cluster::shared();
    let _kubelet = cluster.kubelet();
    cluster.create_all(["a", "b", "c"].map(|name| node(name, "4", "8Gi")));
    cluster.create_all([anchor("c", "1"), web("web", 2, "other"), budget("web")]);
    ["a", "b"].into_iter().for_each(|node| bind_next(&cluster, node));
    until_allowed(&cluster, "web", 1);

    let mut run = apply(&cluster, &[]);
    run.logs(", from a");
    assert_eq!(cluster.get("Node", "a")["spec"]["taints"][0]["effect"], "NoSchedule");
    cluster.create_all([node("d", "4", "8Gi")]);
    cluster.patch("PodDisruptionBudget", "web", json!({"spec": {"maxUnavailable": 0}}));
    bind_next(&cluster, "d");
    run.logs("is on d instead of c");
    run.logs("planned again: 2 of 4 nodes empty after 1 move.");
    run.logs("waiting: to evict");
    stays(Duration::from_millis(500), "the budget holds", || ready_on(&cluster, "web") == ["b", "d"]);

    cluster.patch("PodDisruptionBudget", "web", json!({"spec": {"maxUnavailable": 1}}));
    bind_next(&cluster, "c");
    assert!(run.exit_status().success());
    assert_eq!(ready_on(&cluster, "web"), ["c", "d"]);
    assert_eq!(marked(&cluster), [""; 0]);
}

#[test]
fn a_run_that_stops_leaves_no_taint_and_the_next_clears_those_of_one_that_was_killed() {
    let cluster = Cluster::shared();
    let _kubelet = cluster.kubelet();
    cluster.create_all([node("a", "4", "8Gi"), node("b", "4", "8Gi"), anchor("b", "1"), web("web", 2, "other")]);
    let start = |more: &[&str]| {
        while cluster.list("Pod").iter().filter(|pod| pod["spec"]["nodeName"] == "a").count() < 2 {
            bind_next(&cluster, "a");
        }
        let run = apply(&cluster, more);
        run.logs("evicted: ");
        until("the old pod to go", || {
            cluster.list("Pod").iter().filter(|it| it["spec"]["nodeName"] == "a").count() == 1
        });
        run
    };

    let mut run = start(&["--timeout=2s"]);
    assert!(!run.exit_status().success() && run.log().contains("stays pending"));
    assert_eq!((marked(&cluster), ready_on(&cluster, "web")), (vec![], vec!["a".to_owned()]));

    let mut run = start(&[]);
    assert_eq!(marked(&cluster), ["a", "b"]);
    run.signal("INT");
    assert!(!run.exit_status().success() && run.log().contains("left no taint: interrupted"));
    assert_eq!(marked(&cluster), [""; 0]);

    start(&[]).kill();
    assert_eq!(marked(&cluster), ["a", "b"]);
    assert!(apply(&cluster, &["--max-moves=0"]).exit_status().success());
    assert_eq!(marked(&cluster), [""; 0]);
}
