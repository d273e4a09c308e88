//! Removing and adding nodes, and adding replicas.

use crate::claims::{device_node, wants_device};
use crate::*;

pub fn without(selector: &str) -> WhatIf {
    WhatIf { without_nodes: vec![selector.parse().unwrap()], ..WhatIf::default() }
}

pub fn adding(node: &str) -> WhatIf {
    WhatIf { add_nodes: vec![node.into()], ..WhatIf::default() }
}

pub fn answer(documents: &[String], what_if: &WhatIf) -> Answer {
    Answer::of(&try_simulation(documents, what_if).unwrap())
}

fn headroom(workload: &str) -> WhatIf {
    WhatIf { headroom: Some(workload.into()), ..WhatIf::default() }
}

fn on(node: &str) -> String {
    format!("nodeName: {node}, {}", needs("1"))
}

#[test]
fn a_lost_zone_takes_its_daemon_and_mirror_pods_along() {
    let cluster = [
        node("a1", 8),
        node("a2", 8),
        node("b1", 3),
        pod(&owned("web-x", "ReplicaSet/web", "app: web"), &on("a1")),
        pod("bare, uid: u", &on("a2")),
        workload("Deployment", "fixed", "", &on("a2")),
        pod(&owned("agent-x", "DaemonSet/agent", ""), &on("a1")),
        pod("static, annotations: {kubernetes.io/config.mirror: x}", &on("a1")),
        workload("ReplicaSet", "web, uid: uid-web", "", &needs("1")),
    ];
    let answer = answer(&cluster, &without("topology.kubernetes.io/zone=a"));
    assert_eq!(answer.places(), "web-x:b1 bare:b1 fixed-0:-");
    assert_eq!((&answer.0["pods"][0]["from"], &answer.0["summary"]["removedNodes"]), (&json!("a1"), &json!(2)));
}

#[test]
fn a_displaced_pod_gets_its_device_anew() {
    let allocated = "spec: {devices: {requests: [{name: one, exactly: {deviceClassName: gpu}}]}},
        status: {reservedFor: [{resource: pods, name: train, uid: u}], allocation: {
          devices: {results: [{request: one, driver: d.example.com, pool: a, device: g}]},
          nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}}}";
    let user = pod("train, uid: u", &format!("resourceClaims: [{{name: card, resourceClaimName: held}}], {}", on("a")));
    let rest = [object("resource.k8s.io/v1", "ResourceClaim", "held, uid: c", allocated), user];
    assert_eq!(answer(&[&device_node("a")[..], &device_node("b"), &rest].concat(), &without("a")).places(), "train:b");
}

#[test]
fn as_few_nodes_are_added_as_will_do_and_daemons_come_first() {
    for (replicas, nodes) in [(3, 0), (4, 1), (6, 1), (7, 2), (19, 6), (40, 13)] {
        let cluster = [
            node("a", 4),
            pod(&owned("agent-x", "DaemonSet/agent", "app: agent"), &on("a")),
            workload("Deployment", "web", &format!("replicas: {replicas},"), &needs("1")),
        ];
        let with_its_set = [&cluster[..], &[workload("DaemonSet", "agent, uid: uid-agent", "", &needs("1"))]].concat();
        for cluster in [&cluster[..], &with_its_set] {
            let answer = answer(cluster, &adding("a"));
            assert_eq!((&answer.0["summary"]["addedNodes"], answer.counts()), (&json!(nodes), [replicas + nodes, 0]));
        }
    }
}

#[test]
fn no_node_is_added_for_a_pod_that_it_would_not_help() {
    let cluster = [node("a", 2), pod("huge", &needs("9")), workload("Deployment", "web", "replicas: 5,", &needs("1"))];
    let mut simulation = try_simulation(&cluster, &adding("a")).unwrap();
    let table = written(|out| simulation.write_table(out));
    assert!(table.ends_with("1 pending. That is with 2 more nodes like a; further ones would not help.\n"), "{table}");
}

#[test]
fn copies_are_added_until_one_is_left_empty_by_the_pods_that_spread_onto_them() {
    let cluster = [node("a", 8), workload("Job", "small", "parallelism: 4,", &needs("1")), pod("whole", &needs("8"))];
    let answer = answer(&cluster, &adding("a"));
    assert_eq!((&answer.0["summary"]["addedNodes"], answer.counts()), (&json!(4), [5, 0]));
}

#[test]
fn a_copy_has_its_own_host_name_and_devices_and_no_cordon() {
    let term = "{topologyKey: kubernetes.io/hostname, labelSelector: {}}";
    let apart = format!(
        "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}, {}",
        needs("1")
    );
    let cordoned = node_with(
        "a",
        8,
        "spec: {unschedulable: true, taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]},",
    );
    let apart = answer(&[cordoned, workload("Deployment", "web", "replicas: 3,", &apart)], &adding("a"));
    assert_eq!((&apart.0["summary"]["addedNodes"], apart.counts()), (&json!(3), [3, 0]));
    let trainers = answer(
        &[&device_node("a")[..], &[workload("Job", "train", "parallelism: 3,", &wants_device())]].concat(),
        &adding("a"),
    );
    assert_eq!((&trainers.0["summary"]["addedNodes"], trainers.counts()), (&json!(2), [3, 0]));
}

#[test]
fn a_copy_stays_in_the_zone_or_pool_that_its_original_is_named_after() {
    let zoned = format!("nodeSelector: {{topology.kubernetes.io/zone: a}}, {}", needs("1"));
    let cluster = [node("a", 1), pod("first", &on("a")), pod("second", &zoned)];
    assert_eq!(answer(&cluster, &adding("a")).places(), "second:a-copy-1");
}

#[test]
fn a_copy_does_not_pass_for_its_original() {
    for key in ["name", "example.com/instance"] {
        let original = node("a", 1).replace("labels: {", &format!("labels: {{{key}: a, "));
        let pinned = format!("nodeSelector: {{{key}: a}}, {}", needs("1"));
        let cluster = [original, pod("first", &on("a")), pod("second", &pinned)];
        assert_eq!(answer(&cluster, &adding("a")).places(), "second:-");
    }
}

#[test]
fn nodes_are_added_rather_than_pods_evicted() {
    let cluster = [node("a", 1), pod("low", &on("a")), pod("high", &format!("priority: 9, {}", needs("1")))];
    assert_eq!(answer(&cluster, &adding("a")).places(), "high:a-copy-1");
}

#[test]
fn a_choice_of_no_node_is_refused() {
    for what_if in [without("zone=z"), adding("z"), disruptions::outage("z"), disruptions::drain("z"), headroom("z")] {
        assert!(matches!(try_simulation(&[node("a", 1)], &what_if), Err(Error::Question(_))));
    }
}

#[test]
fn the_seed_alone_breaks_ties() {
    let cluster: Vec<_> = (0..30).map(|number| node(&format!("a{number}"), 4)).chain([pod("p", &needs("1"))]).collect();
    let place = |seed| {
        let settings = Settings { seed, ..settings() };
        Answer::of(&with_input(&cluster, |input| Simulation::new(input, &settings, &WhatIf::default())).unwrap())
            .places()
    };
    assert_eq!(place(1), place(1));
    assert!((2..9).any(|seed| place(seed) != place(1)));
}

#[test]
fn several_nodes_are_copied_evenly_and_only_where_that_helps() {
    let added = |pod_spec: &str| {
        let cluster =
            [node("a", 1), node("b", 1), node("c", 1), workload("Deployment", "web", "replicas: 8,", pod_spec)];
        let what_if = WhatIf { add_nodes: ["a", "b", "c", "a"].map(Into::into).into(), ..WhatIf::default() };
        answer(&cluster, &what_if).0["summary"]["addedNodesLike"].take()
    };
    assert_eq!(added(&needs("1")), json!({"a": 2, "b": 2, "c": 1}));
    let zoned = format!("nodeSelector: {{topology.kubernetes.io/zone: b}}, {}", needs("1"));
    assert_eq!(added(&zoned), json!({"a": 0, "b": 7, "c": 0}));
}

#[test]
fn a_copy_goes_down_with_its_zone() {
    let cluster =
        [vec![node("a", 1), node("b", 0)], rollouts::running("Deployment", "web", "", &needs("1"), &["a"])].concat();
    let pending =
        |down| answer(&cluster, &WhatIf { outage: disruptions::outage(down).outage, ..adding("a") }).counts()[1];
    assert_eq!(["a", "topology.kubernetes.io/zone=a"].map(pending), [0, 1]);
}

#[test]
fn headroom_is_the_replicas_that_fit_without_evicting_and_leaves_no_trace() {
    let urgent = format!("priority: 9, {}", needs("1"));
    let cluster =
        [node("a", 8), node("b", 4), pod("low", &on("a")), workload("Deployment", "web", "replicas: 2,", &urgent)];
    let mut simulation = try_simulation(&cluster, &headroom("deploy/web")).unwrap();
    let table = written(|out| simulation.write_table(out));
    let verdict =
        "Deployment default/web has room for 9 more replicas, and then: 0/2 nodes are available: 2 Insufficient cpu.";
    assert!(table.contains(verdict), "{table}");
    let plain = written(|out| try_simulation(&cluster, &WhatIf::default()).unwrap().write_table(out));
    assert!(table.starts_with(plain.trim_end()), "{table}");
}

#[test]
fn each_further_replica_needs_claims_of_its_own() {
    let trainers =
        [&device_node("a")[..], &device_node("b"), &[workload("Job", "train", "", &wants_device())]].concat();
    assert_eq!(answer(&trainers, &headroom("train")).0["summary"]["headroom"]["replicas"], 1);

    let terms = "accessModes: [ReadWriteOnce], storageClassName: local";
    let volume =
        |name| object("v1", "PersistentVolume", name, &format!("spec: {{{terms}, capacity: {{storage: 1Gi}}}}"));
    let class = "provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer";
    let claims = format!(
        "volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {{{terms}, resources: {{requests: {{storage: 1Gi}}}}}}}}],"
    );
    let rest = [
        node("a", 8),
        object("storage.k8s.io/v1", "StorageClass", "local", class),
        workload("StatefulSet", "db", &claims, &needs("1")),
    ];
    let cluster = [["v1", "v2", "v3"].map(volume), rest].concat();
    assert_eq!(answer(&cluster, &headroom("sts/db")).0["summary"]["headroom"]["replicas"], 2);
}
