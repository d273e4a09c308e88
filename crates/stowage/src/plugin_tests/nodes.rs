//! Rules that judge each node by itself.

use super::{Shorthand, cluster, requesting};

#[test]
fn every_shortage_is_reported_with_its_numbers() {
    let mut cluster = cluster("NodeResourcesFit", "ignoredResourceGroups: [b.io], ignoredResources: [hugepages-2Mi]");
    cluster.node("a", "", "").pod("old", "", &format!("nodeName: a, {}", requesting("cpu: 2.5, memory: 9Gi")));
    cluster.pod("new", "", &requesting("cpu: 2, memory: 0, a.io/gpu: 1, b.io/fpga: 1, hugepages-2Mi: 4Mi"));
    let expected = [
        "Insufficient cpu: needs 2 cpu, 1.5 free",
        "Insufficient a.io/gpu: needs 1 a.io/gpu, 0 free",
        "Insufficient hugepages-2Mi: needs 4Mi hugepages-2Mi, 0 free",
    ];
    assert_eq!(cluster.objections("new"), expected);
    assert_eq!(cluster.pod("exact", "", &requesting("cpu: 1500m")).node_of("exact"), Some("a"));
}

#[test]
fn each_strategy_rates_fullness_its_own_way() {
    let scores = |plugin, args| {
        let mut cluster = cluster(plugin, args);
        cluster.node("a", "", "").node("b", "", "");
        cluster.pod("old", "", &format!("nodeName: a, {}", requesting("cpu: 2")));
        cluster.pod("new", "", &requesting("cpu: 1, memory: 2Gi")).scores("new", plugin)
    };
    // On a the pod leaves cpu 75% full, and memory 25%, or 27.4% with the old pod's padding. On b both are 25% full.
    assert_eq!(scores("NodeResourcesFit", ""), [48, 75]);
    assert_eq!(scores("NodeResourcesFit", "scoringStrategy: {type: MostAllocated}"), [51, 25]);
    let shaped = "scoringStrategy: {type: RequestedToCapacityRatio, requestedToCapacityRatio: \
        {shape: [{utilization: 30, score: 0}, {utilization: 100, score: 10}]}}";
    assert_eq!(scores("NodeResourcesFit", shaped), [64, 0]);
    assert_eq!(scores("NodeResourcesBalancedAllocation", ""), [75, 100]);
}

#[test]
fn taints_and_cordons_repel_until_they_are_tolerated() {
    let mut cluster = cluster("TaintToleration", "");
    let soft = |key| format!("{{key: {key}, effect: PreferNoSchedule}}");
    cluster.node("a", "", "taints: [{key: gpu, value: big, effect: NoSchedule}]").node("b", "", "unschedulable: true");
    cluster.node("c", "", &format!("taints: [{}]", soft("p")));
    cluster.node("d", "", &format!("taints: [{}, {}, {}]", soft("p"), soft("q"), soft("r")));
    let expected =
        ["node(s) had untolerated taint(s): gpu=big:NoSchedule", "node(s) were unschedulable: it is cordoned"];
    assert_eq!(cluster.pod("plain", "", "").objections("plain"), expected);
    cluster.pod("hardy", "", "tolerations: [{operator: Exists, effect: NoSchedule}]");
    assert_eq!(cluster.scores("hardy", "TaintToleration"), [100, 100, 67, 0]);
}

#[test]
fn node_affinity_narrows_filters_and_scores() {
    let required = |term| format!("requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{term}]}}");
    let has = |key| format!("{{matchExpressions: [{{key: {key}, operator: Exists}}]}}");
    let named = |name| format!("{{key: metadata.name, operator: In, values: [{name}]}}");
    let affinity = |rules: String| format!("affinity: {{nodeAffinity: {{{rules}}}}}");
    let mut cluster = cluster("NodeAffinity", &format!("addedAffinity: {{{}}}", required(has("ours"))));
    cluster.node("a", "", "unschedulable: true").node("b", "", "").node("c", "ours: '', disk: hdd", "");
    cluster.node("d", "ours: '', disk: ssd, fast: ''", "");

    let expected = [
        "node(s) didn't match scheduler-enforced node affinity: needs the label ours",
        "node(s) didn't match Pod's node affinity/selector: needs disk in (ssd), has hdd",
    ];
    assert_eq!(cluster.pod("picky", "", "nodeSelector: {disk: ssd}").objections("picky")[1..], expected);

    cluster.pod("daemon", "", &affinity(required(format!("{{matchFields: [{}]}}", named("c")))));
    assert_eq!(
        cluster.objections("daemon"),
        ["node(s) didn't satisfy plugin(s) [NodeAffinity]: the pod names other nodes"; 3]
    );
    cluster.pod("torn", "", &affinity(required(format!("{{matchFields: [{}, {}]}}", named("c"), named("d")))));
    assert!(cluster.explain("torn").message.unwrap().contains("pod affinity terms conflict"));

    let wishes = format!("[{{weight: 1, preference: {}}}, {{weight: 2, preference: {}}}]", has("disk"), has("fast"));
    cluster.pod("wishful", "", &affinity(format!("preferredDuringSchedulingIgnoredDuringExecution: {wishes}")));
    assert_eq!(cluster.scores("wishful", "NodeAffinity"), [33, 100]);
}

#[test]
fn only_the_unspecified_ipv4_address_is_a_wildcard() {
    let port = |fields| format!("containers: [{{ports: [{{hostPort: 80, {fields}}}]}}]");
    let mut cluster = cluster("NodePorts", "");
    cluster.node("a", "", "").pod("old", "", &port("hostIP: 10.0.0.1"));
    for (fields, fits) in [("", false), ("hostIP: 10.0.0.1", false), ("hostIP: '::'", true), ("protocol: UDP", true)] {
        assert_eq!(cluster.pod("new", "", &port(fields)).node_of("new").is_some(), fits, "{fields}");
    }
}

#[test]
fn an_image_counts_by_its_size_and_its_spread() {
    let mut cluster = cluster("ImageLocality", "");
    cluster.node("a", "", "").apply(
        "{kind: Node, metadata: {name: b}, status: {allocatable: {pods: 9}, images: [{names: ['web:latest'], sizeBytes: 1048576000}]}}",
    );
    assert_eq!(cluster.pod("new", "", "containers: [{image: web}]").scores("new", "ImageLocality"), [0, 48]);
}

#[test]
fn gates_and_undeclared_features_keep_a_pod_pending() {
    let mut cluster = cluster("SchedulingGates", "");
    cluster.node("a", "", "").pod("gated", "", "schedulingGates: [{name: quota}, {name: audit}]");
    assert_eq!(cluster.explain("gated").message.as_deref(), Some("waiting for scheduling gates: [quota audit]"));
    cluster.pod("sandboxed", "", "hostNetwork: true, hostUsers: false");
    assert_eq!(cluster.node_of("sandboxed"), None);
    cluster.apply(
        "{kind: Node, metadata: {name: b}, status: {allocatable: {pods: 9}, declaredFeatures: [UserNamespacesHostNetworkSupport]}}",
    );
    assert_eq!((cluster.node_of("sandboxed"), cluster.node_of("gated")), (Some("b"), None));
}
