//! What `run` would go on to do, once the API server and the controllers had answered it.

use crate::claims::{default_class, device_node};
use crate::*;

#[test]
fn a_pod_that_already_shows_its_cause_is_told_it_all_the_same() {
    let stuck = |spec: &str, message: &Value| {
        let condition = format!("{{type: PodScheduled, status: 'False', reason: Unschedulable, message: {message}}}");
        let fields = format!("spec: {{{spec} {}}}, status: {{conditions: [{condition}]}}", needs("9"));
        simulate(&[node("a", 1), object("v1", "Pod", "huge, uid: u", &fields)]).0["pods"][0]["message"].take()
    };
    let cause = stuck("", &json!("out of date"));
    assert!(cause.as_str().unwrap().contains("1 Insufficient cpu"), "{cause}");
    assert_eq!(stuck("", &cause), cause);
    assert!(stuck("schedulingGates: [{name: quota}],", &cause).as_str().unwrap().contains("quota"));
}

#[test]
fn replicas_share_a_new_claim_across_nodes_if_many_may_mount_it() {
    let counts = |mode: &str| {
        let spec = format!("spec: {{accessModes: [{mode}], resources: {{requests: {{storage: 1Gi}}}}}}");
        let mounts = format!("volumes: [{{name: v, persistentVolumeClaim: {{claimName: data}}}}], {}", needs("3"));
        let claim = object("v1", "PersistentVolumeClaim", "data", &spec);
        let replicas = workload("Deployment", "web", "replicas: 2,", &mounts);
        simulate(&[node("a", 4), node("b", 4), default_class(), claim, replicas]).counts()
    };
    assert_eq!(["ReadWriteMany", "ReadWriteOnce"].map(counts), [[2, 0], [1, 1]]);
}

#[test]
fn members_that_have_succeeded_count_towards_their_gang() {
    let labels = "labels: {scheduling.x-k8s.io/pod-group: train}";
    let places = |phase: &str| {
        let fields = format!("spec: {{nodeName: a, {}}}, status: {{phase: {phase}}}", needs("1"));
        simulate(&[
            node("a", 1),
            object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "train", "spec: {minMember: 2}"),
            object("v1", "Pod", &format!("done, uid: u, {labels}"), &fields),
            pod(&format!("last, {labels}"), &needs("1")),
        ])
        .places()
    };
    assert_eq!(["Succeeded", "Failed"].map(places), ["last:a", "last:-"]);
}

#[test]
fn a_victim_frees_its_device_for_another_pod() {
    let requests = "devices: {requests: [{name: one, exactly: {deviceClassName: gpu}}]}";
    let allocation = "{devices: {results: [{request: one, driver: d.example.com, pool: a, device: g}]}}";
    let held = format!("status: {{allocation: {allocation}, reservedFor: [{{resource: pods, name: old, uid: u}}]}}");
    let claim = |metadata, status: &str| {
        object("resource.k8s.io/v1", "ResourceClaim", metadata, &format!("spec: {{{requests}}}, {status}"))
    };
    let uses = |claim: &str| format!("resourceClaims: [{{name: card, resourceClaimName: {claim}}}]");
    let others = [
        claim("held, uid: c", &held),
        claim("wanted", ""),
        pod("old, uid: u", &format!("nodeName: a, {}, {}", uses("held"), needs("8"))),
        pod("urgent, uid: v", &format!("priority: 9, {}", needs("4"))),
        pod("train", &format!("{}, {}", uses("wanted"), needs("1"))),
    ];
    assert_eq!(simulate(&[&device_node("a")[..], &others].concat()).places(), "urgent:a train:a");
}

#[test]
fn a_pod_that_an_earlier_preemption_is_ending_makes_room_and_is_no_victim() {
    let metadata = "old, uid: u, deletionTimestamp: '2020-01-01T00:00:00Z'";
    let condition = "{type: DisruptionTarget, status: 'True', reason: PreemptionByScheduler}";
    let fields = format!("spec: {{nodeName: a, {}}}, status: {{conditions: [{condition}]}}", needs("1"));
    let urgent = pod("urgent, uid: v", &format!("priority: 9, {}", needs("1")));
    let answer = simulate(&[node("a", 1), object("v1", "Pod", metadata, &fields), urgent]);
    assert_eq!((answer.places().as_str(), &answer.0["summary"]["evicted"]), ("urgent:a", &json!(0)));
}
