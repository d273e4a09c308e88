//! What the API server does to new pods.

use crate::*;

fn limit_range(rule: &str) -> String {
    object("v1", "LimitRange", "rules", &format!("spec: {{limits: [{rule}]}}"))
}

const BARE: &str = "containers: [{name: main, image: 'app:1'}]";

#[test]
fn a_limit_range_fills_in_new_pods_only_and_after_their_own_limits() {
    let limited = "containers: [{name: main, image: 'app:1', resources: {limits: {cpu: 1}}}]";
    let pods = [pod("bare", BARE), pod("limited", limited), pod("stored, uid: u", BARE)];
    for rule in ["defaultRequest: {cpu: 2}", "default: {cpu: 2}", "max: {cpu: 2}"] {
        let rest = [node("a", 1), limit_range(&format!("{{type: Container, {rule}}}"))];
        assert_eq!(simulate(&[&pods[..], &rest].concat()).places(), "bare:- limited:a stored:a", "{rule}");
    }
}

#[test]
fn a_pod_that_the_api_server_would_refuse_is_pending() {
    const LIMITED_INIT: &str = "initContainers: [{name: init, image: i, resources: {limits: {cpu: 1}}}],";
    let cases = [
        ("{type: Container, default: {cpu: 1}}", "", "requests 2 cpu, more than its limit of 1"),
        ("{type: Container, min: {cpu: 3}}", "", "a cpu request of at least 3"),
        ("{type: Pod, max: {cpu: 4}}", "", "a cpu limit of at most 4"),
        ("{type: Container, default: {cpu: 8}, maxLimitRequestRatio: {cpu: 2}}", "", "at most 2 times the request"),
        ("{type: Pod, max: {cpu: 1}}", LIMITED_INIT, "a cpu limit of at most 1"),
        ("", "resources: {requests: {cpu: 1}},", "requests 1 cpu, less than its containers' 2"),
        ("", "resources: {limits: {cpu: 1}},", "the pod requests 2 cpu, more than its limit of 1"),
        ("", "priorityClassName: absent,", "no PriorityClass"),
        ("", "runtimeClassName: absent,", "no RuntimeClass"),
    ];
    for (rule, field, cause) in cases {
        let answer = simulate(&[node("a", 8), limit_range(rule), pod("p", &format!("{field} {}", needs("2")))]);
        assert_eq!(answer.places(), "p:-");
        answer.says(cause);
    }
}

#[test]
fn priorities_come_from_named_default_and_built_in_classes() {
    let class = |name, rest| object("scheduling.k8s.io/v1", "PriorityClass", name, rest);
    let classed = |name, class| pod(name, &format!("priorityClassName: {class}, {}", needs("1")));
    let answer = simulate(&[
        node("a", 2),
        classed("low", "low"),
        pod("usual", &needs("1")),
        classed("system", "system-node-critical"),
        class("low", "value: 5"),
        class("usual", "value: 10, globalDefault: true"),
    ]);
    assert_eq!(answer.places(), "low:- usual:a system:a");
}

#[test]
fn a_runtime_class_adds_its_overhead_selector_and_tolerations() {
    let rules = "overhead: {podFixed: {cpu: 1}},
                 scheduling: {nodeSelector: {kubernetes.io/hostname: b}, tolerations: [{operator: Exists}]}";
    let answer = simulate(&[
        node("a", 8),
        node_with("b", 3, "spec: {taints: [{key: sandbox, effect: NoSchedule}]},"),
        workload("Deployment", "web", "replicas: 2,", &format!("runtimeClassName: walled, {}", needs("1"))),
        object("node.k8s.io/v1", "RuntimeClass", "walled", rules),
    ]);
    assert_eq!(answer.places(), "web-0:b web-1:-");
}

#[test]
fn new_pods_tolerate_a_node_that_is_not_ready_for_a_while() {
    let node = node_with("a", 4, "spec: {taints: [{key: node.kubernetes.io/not-ready, effect: NoExecute}]},");
    assert_eq!(simulate(&[node, pod("new", BARE), pod("stored, uid: u", BARE)]).places(), "new:a stored:-");
}

#[test]
fn pod_level_limits_and_host_network_ports_count() {
    let limited = format!("resources: {{limits: {{cpu: 3}}}}, {BARE}");
    assert_eq!(simulate(&[node("a", 4), pod("p", &limited), pod("q", &limited)]).places(), "p:a q:-");
    let listener = "hostNetwork: true, containers: [{name: main, image: 'app:1', ports: [{containerPort: 80}]}]";
    assert_eq!(simulate(&[node("a", 4), pod("p", listener), pod("q", listener)]).places(), "p:a q:-");
}

fn repelled_by(term: &str) -> String {
    let term = format!("{{topologyKey: kubernetes.io/hostname, labelSelector: {{}}, {term}}}");
    format!("affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}, {BARE}")
}

#[test]
fn label_keys_are_merged_into_affinity_selectors() {
    let tenant = |name, tenant| {
        pod(&format!("{name}, labels: {{tenant: {tenant}}}"), &repelled_by("mismatchLabelKeys: [tenant]"))
    };
    assert_eq!(simulate(&[node("a", 4), tenant("p", "x"), tenant("q", "x"), tenant("r", "z")]).places(), "p:a q:a r:-");
}

#[test]
fn a_namespace_has_its_name_as_a_label_even_if_it_is_not_in_the_input() {
    let shy = pod("shy", &repelled_by("namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: other}}"));
    let other = pod("there, namespace: other", &format!("nodeName: a, {BARE}"));
    assert_eq!(simulate(&[node("a", 4), other, shy]).places(), "shy:-");
}

#[test]
fn pods_that_share_their_text_fare_as_if_they_did_not() {
    for seed in 0..20 {
        let input = |distinct: bool| {
            let mut random = fastrand::Rng::with_seed(seed);
            let pods = (0..30).map(|number| {
                let note = if distinct { number } else { 0 };
                let metadata =
                    format!("p{number}, namespace: {}, annotations: {{note: '{note}'}}", ["x", "z"][random.usize(..2)]);
                let node = ["", "", "nodeName: a,", "nodeName: b,", "nodeName: '',"][random.usize(..5)];
                pod(&metadata, &format!("{node} {}", needs(["1", "2"][random.usize(..2)])))
            });
            pods.chain([node("a", 14), node("b", 18)]).collect::<Vec<_>>()
        };
        assert_eq!(simulate(&input(false)).places(), simulate(&input(true)).places());
    }
}
