//! What ResourceQuotas refuse.

use crate::*;

fn quota(spec: &str) -> String {
    object("v1", "ResourceQuota", "budget", &format!("spec: {{{spec}}}"))
}

fn limited(cpu: u32) -> String {
    format!(
        "containers: [{{name: main, image: 'app:1', resources: {{requests: {{cpu: 100m}}, limits: {{cpu: {cpu}}}}}}}]"
    )
}

/// A Deployment of two running replicas, each of one cpu, under a quota that has room for no third.
fn full_dump() -> Vec<String> {
    let labels = "app: web, pod-template-hash: abc";
    let running = |name| pod(&owned(name, "ReplicaSet/web-abc", labels), &format!("nodeName: a, {}", needs("1")));
    let stored = workload("Deployment", "web, uid: uid-web", "replicas: 2,", &needs("1"));
    vec![node("a", 64), node("b", 64), quota("hard: {cpu: 2}"), running("web-abc-x"), running("web-abc-y"), stored]
}

#[test]
fn pods_beyond_a_quota_are_refused_in_the_servers_words() {
    let cluster =
        [node("a", 64), quota("hard: {requests.cpu: 2500m}"), workload("Job", "j", "parallelism: 3,", &needs("1"))];
    let answer = simulate(&cluster);
    assert_eq!(answer.places(), "j-0:a j-1:a j-2:-");
    let cause = "exceeded quota: budget, requested: requests.cpu=1, used: requests.cpu=2, limited: requests.cpu=2500m";
    answer.says(cause);
    assert_has(&explained(&cluster, "job/j"), &["default/j-2 gets no node", cause]);
}

#[test]
fn running_pods_count_by_their_limits_or_by_the_status() {
    let new = workload("Job", "j", "parallelism: 3,", &limited(2));
    let running = pod("old, uid: u", &format!("nodeName: a, {}", limited(3)));
    assert_eq!(simulate(&[node("a", 64), running, quota("hard: {limits.cpu: 7}"), new.clone()]).counts(), [2, 1]);
    let stored = object("v1", "ResourceQuota", "q, uid: q", "spec: {hard: {pods: 9}}, status: {used: {pods: 8}}");
    assert_eq!(simulate(&[node("a", 64), stored, new]).counts(), [1, 2]);
}

#[test]
fn a_quota_on_an_amount_needs_every_container_to_give_it() {
    simulate(&[node("a", 64), quota("hard: {limits.cpu: 9, memory: 9Gi}"), pod("p", &needs("1"))])
        .says("failed quota: budget: must specify limits.cpu,requests.memory");
}

#[test]
fn a_quota_covers_only_its_namespace_and_scopes() {
    let pods = [
        pod("plain", &needs("1")),
        pod("timed", &format!("activeDeadlineSeconds: 9, {}", needs("1"))),
        pod("idle", "containers: [{name: c, image: i}]"),
        pod("vital", &format!("priorityClassName: system-node-critical, {}", needs("1"))),
        pod("far, namespace: other", &needs("1")),
    ];
    let refused = |scope: &str| {
        let places =
            simulate(&[&pods[..], &[node("a", 64), quota(&format!("hard: {{pods: 0}}, {scope}"))]].concat()).places();
        places.split(' ').filter_map(|place| place.strip_suffix(":-")).collect::<Vec<_>>().join(" ")
    };
    let by_class =
        "scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}";
    let scopes =
        ["", "scopes: [Terminating]", "scopes: [BestEffort]", "scopes: [NotTerminating, NotBestEffort]", by_class];
    assert_eq!(scopes.map(refused), ["plain timed idle vital", "timed", "idle", "plain vital", "vital"]);
}

#[test]
fn a_rollout_hangs_if_its_surge_is_over_quota() {
    let rolled = |strategy: &str| {
        let changed = workload("Deployment", "web", &format!("replicas: 2, {strategy}"), &needs("900m"));
        simulate(&[full_dump(), vec![changed]].concat())
    };
    let hanging = rolled("");
    assert_eq!(hanging.counts(), [0, 1]);
    hanging.says("exceeded quota: budget");
    hanging.says("with maxUnavailable: 1 it goes through");
    assert_eq!(rolled("strategy: {rollingUpdate: {maxUnavailable: 1}},").counts(), [2, 0]);
    assert_eq!(rolled("strategy: {type: Recreate},").counts(), [2, 0]);
}

#[test]
fn a_pod_that_moves_takes_its_share_of_a_quota_along() {
    let nodes = || vec!["a".parse().unwrap()];
    let mut drain = WhatIf::default();
    drain.drain.nodes = nodes();
    let removal = WhatIf { without_nodes: nodes(), ..WhatIf::default() };
    for what_if in [removal, WhatIf { outage: nodes(), ..WhatIf::default() }, drain] {
        assert_eq!(Answer::of(&try_simulation(&full_dump(), &what_if).unwrap()).counts(), [2, 0], "{what_if:?}");
    }
}

#[test]
fn a_stored_workload_that_is_over_quota_anyway_does_not_fail_the_gate() {
    let mut dump = full_dump();
    dump[5] = workload("Deployment", "web, uid: uid-web", "replicas: 3,", &needs("1"));
    dump.push(pod("new, namespace: other", &needs("1")));
    let simulation = try_simulation(&dump, &WhatIf::default()).unwrap();
    assert_eq!((simulation.pending(), simulation.objections()), (1, vec![]));
}

#[test]
fn a_claim_beyond_a_quota_is_refused() {
    let claim = |name| {
        object(
            "v1",
            "PersistentVolumeClaim",
            name,
            "spec: {storageClassName: fast, resources: {requests: {storage: 6Gi}}}",
        )
    };
    simulate(&[
        node("a", 1),
        quota("hard: {fast.storageclass.storage.k8s.io/requests.storage: 10Gi}"),
        claim("c"),
        claim("d"),
    ])
    .says("would refuse 1 claim: default/d exceeded quota: budget");
}
