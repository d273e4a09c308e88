//! Outages and drains.

use stowage_offline::Drain;

use crate::claims::{default_class, device_node};
use crate::rollouts::{apart, running, unready};
use crate::what_if::{answer, without};
use crate::*;

pub fn outage(selector: &str) -> WhatIf {
    WhatIf { outage: vec![selector.parse().unwrap()], ..WhatIf::default() }
}

fn drain_with(selector: &str, options: Drain) -> WhatIf {
    WhatIf { drain: Drain { nodes: vec![selector.parse().unwrap()], ..options }, ..WhatIf::default() }
}

pub fn drain(selector: &str) -> WhatIf {
    drain_with(selector, Drain::default())
}

fn upgrade(at_a_time: usize) -> WhatIf {
    drain_with("kubernetes.io/hostname", Drain { at_a_time: at_a_time.try_into().ok(), ..Drain::default() })
}

fn budget(name: &str, limit: &str) -> String {
    object("policy/v1", "PodDisruptionBudget", name, &format!("spec: {{{limit}, selector: {{}}}}"))
}

/// The nodes `a` and `b`, and `rest`.
fn on_two_nodes(rest: &[&[String]]) -> Vec<String> {
    [vec![node("a", 4), node("b", 4)], rest.concat()].concat()
}

#[test]
fn unreachable_nodes_still_count_for_spreading_and_removed_ones_do_not() {
    let spread = |policy: &str| {
        let rule = format!(
            "{{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, {policy} labelSelector: {{matchLabels: {{app: web}}}}}}"
        );
        let spec = format!("topologySpreadConstraints: [{rule}], {}", needs("1"));
        on_two_nodes(&[&running("Deployment", "web", "", &spec, &["a", "b"])])
    };
    assert_eq!(answer(&spread(""), &outage("a")).places(), "web-0:-");
    assert_eq!(answer(&spread(""), &drain("a")).places(), "web-0:-");
    let removal = answer(&spread(""), &without("a"));
    assert_eq!(removal.places(), "web-0:b");
    removal.says("1 pod would have no node, and not 0: try --outage");

    let honouring = spread("nodeTaintsPolicy: Honor,");
    assert_eq!([outage("a"), drain("a")].map(|it| answer(&honouring, &it).places()), ["web-0:b", "web-0:b"]);
    assert_eq!(answer(&honouring, &without("a")).0["warnings"], json!([]));
}

#[test]
fn an_outage_replaces_only_what_a_controller_would() {
    let tolerating = |more: &str| {
        format!("tolerations: [{{key: node.kubernetes.io/unreachable, operator: Exists, {more}}}], {}", needs("1"))
    };
    let cases = [
        ("Deployment", "", tolerating("effect: NoExecute, tolerationSeconds: 300"), None),
        ("Job", "", needs("1"), None),
        ("Deployment", "", tolerating("effect: NoExecute"), Some("without tolerationSeconds")),
        ("StatefulSet", "", needs("1"), Some("its StatefulSet makes no other")),
        ("Job", "podReplacementPolicy: Failed,", needs("1"), Some("its Job makes no other")),
        ("Job", "backoffLimit: 0,", needs("1"), Some("its loss fails the Job x")),
    ];
    for (kind, spec, pod_spec, cause) in cases {
        let daemons = running("DaemonSet", "agent", "", &needs("1"), &["a", "b"]);
        let answer = answer(&on_two_nodes(&[&running(kind, "x", spec, &pod_spec, &["a"]), &daemons]), &outage("a"));
        assert_eq!(answer.places(), if cause.is_some() { "x-0:-" } else { "x-0:b" }, "{kind} {spec} {pod_spec}");
        assert_eq!(answer.0["pods"][0]["from"], "a");
        cause.into_iter().for_each(|cause| answer.says(cause));
    }
    let bare = on_two_nodes(&[&[pod("bare, uid: u", &format!("nodeName: a, {}", needs("1")))]]);
    answer(&bare, &outage("a")).says("lost with its node: it has no controller");
    answer(&bare, &without("a")).says("nothing would really make 1 pod of the removed nodes again: default/bare");
}

#[test]
fn a_pod_on_an_unreachable_node_stays_in_its_replacements_way() {
    let spec = apart("web").replace("kubernetes.io/hostname", "topology.kubernetes.io/zone");
    let cluster = [vec![node("a1", 4), node("a2", 4)], running("Deployment", "web", "", &spec, &["a1"])].concat();
    assert_eq!([outage("a1"), drain("a1")].map(|it| answer(&cluster, &it).places()), ["web-0:-", "web-0:a2"]);
}

#[test]
fn nothing_is_evicted_from_a_small_zone_that_is_mostly_down() {
    let nodes = ["a1", "a2", "a3", "a4", "b"].map(|name| node(name, 4));
    let cluster = [&nodes[..], &running("Deployment", "web", "", &needs("1"), &["a1"])].concat();
    let down = |names| answer(&cluster, &outage(&format!("kubernetes.io/hostname in ({names})"))).counts();
    assert_eq!(["a1,a2", "a1,a2,a3", "a1,a2,a3,a4"].map(down), [[1, 0], [0, 1], [1, 0]]);
}

/// A volume and its claim, and the spec of a pod that mounts it.
pub fn disk(mode: &str) -> ([String; 2], String) {
    let terms = format!("accessModes: [{mode}], storageClassName: disk");
    let volume = format!("spec: {{{terms}, capacity: {{storage: 1Gi}}, csi: {{driver: d, volumeHandle: h}}}}");
    let claim = format!("spec: {{{terms}, resources: {{requests: {{storage: 1Gi}}}}}}");
    let storage =
        [object("v1", "PersistentVolume", "v", &volume), object("v1", "PersistentVolumeClaim", "data", &claim)];
    (storage, format!("volumes: [{{name: v, persistentVolumeClaim: {{claimName: data}}}}], {}", needs("1")))
}

#[test]
fn a_disk_stays_attached_to_an_unreachable_node() {
    let places = |mode: &str, what_if| {
        let (storage, mounts) = disk(mode);
        answer(&on_two_nodes(&[&storage, &running("Deployment", "web", "", &mounts, &["a"])]), &what_if).places()
    };
    assert_eq!(places("ReadWriteOnce", outage("a")), "web-0:-");
    assert_eq!([places("ReadWriteMany", outage("a")), places("ReadWriteOnce", drain("a"))], ["web-0:b", "web-0:b"]);
}

#[test]
fn a_budget_lets_pods_go_only_as_their_replacements_become_ready() {
    let drained = |room, limit: &str| {
        let web = running("Deployment", "web", "", &needs("1"), &["a", "a", "a"]);
        answer(&[vec![node("a", 4), node("b", room), budget("few", limit)], web].concat(), &drain("a"))
    };
    for limit in ["minAvailable: 2", "maxUnavailable: 1", "minAvailable: 66%", "maxUnavailable: 1%"] {
        assert_eq!(drained(3, limit).counts(), [3, 0], "{limit}");
        let blocked = drained(1, limit);
        assert_eq!(
            (blocked.places().as_str(), &blocked.0["summary"]["drainedNodes"]),
            ("web-0:b web-1:- web-2:-", &json!(0))
        );
        blocked.says("default/few allows no disruption, as it needs 2 ready pods and has 2");
    }
    for limit in ["minAvailable: 3", "maxUnavailable: 0", "minAvailable: 67%"] {
        assert_eq!(drained(3, limit).counts(), [0, 3], "{limit}");
    }
}

#[test]
fn an_eviction_is_refused_as_the_api_server_would() {
    let mut web = running("Deployment", "web", "", &needs("1"), &["a", "b"]);
    let twice = [budget("one", "minAvailable: 0"), budget("two", "minAvailable: 0")];
    answer(&on_two_nodes(&[&web, &twice]), &drain("a")).says("more than one PodDisruptionBudget");
    let job = running("Job", "sweep", "", &needs("1"), &["a"]);
    answer(&on_two_nodes(&[&job, &[budget("few", "maxUnavailable: 1")]]), &drain("a")).says("has no replicas to count");

    web[0] = unready(&web[0]);
    let drained = |node, limit| answer(&on_two_nodes(&[&web, &[budget("few", limit)]]), &drain(node)).counts();
    assert_eq!([drained("a", "minAvailable: 1"), drained("b", "minAvailable: 1")], [[1, 0], [0, 1]]);
    let always = "minAvailable: 2, unhealthyPodEvictionPolicy: AlwaysAllow";
    assert_eq!([drained("a", always), drained("a", "minAvailable: 2")], [[1, 0], [0, 1]]);
}

#[test]
fn kubectl_objects_to_bare_pods_and_local_data_unless_it_is_told() {
    let scratch = format!("volumes: [{{name: v, emptyDir: {{}}}}], {}", needs("1"));
    let cluster = on_two_nodes(&[
        &[pod("bare, uid: u", &format!("nodeName: a, {}", needs("1")))],
        &running("Deployment", "cache", "", &scratch, &["a"]),
        &running("DaemonSet", "agent", "", &scratch, &["a", "b"]),
    ]);
    let with = |force, delete_emptydir_data| {
        answer(&cluster, &drain_with("a", Drain { force, delete_emptydir_data, ..Drain::default() }))
    };
    assert_eq!(with(false, false).places(), "bare:- cache-0:-");
    with(false, true).says("it has no controller");
    with(true, false).says("local data");
    assert_eq!(with(true, true).places(), "cache-0:b");
    with(true, true).says("--force deletes 1 pod");

    let new = [node("a", 4), workload("Deployment", "cache", "replicas: 2,", &scratch)];
    assert_eq!(
        answer(&new, &drain("a")).0["pods"][1]["message"].as_str().map(|it| it.contains("local data")),
        Some(true)
    );
}

#[test]
fn an_upgrade_brings_each_batch_back_and_stops_at_one_that_is_blocked() {
    let nodes = ["a", "b", "c", "d"].map(|name| node(name, 4));
    let web = running("Deployment", "web", "", &apart("web"), &["a", "b", "c"]);
    let cluster = [&nodes[..], &web, &[budget("few", "maxUnavailable: 1")]].concat();
    let one_by_one = answer(&cluster, &upgrade(1));
    assert_eq!((one_by_one.counts(), &one_by_one.0["summary"]["drainedNodes"]), ([3, 0], &json!(4)));
    assert_eq!(one_by_one.0["warnings"], json!([]));
    answer(&cluster, &upgrade(2)).says("had nowhere to run while a node was drained");
    assert_eq!(answer(&cluster, &upgrade(3)).0["summary"]["drainedNodes"], 2);
}

#[test]
fn an_ordered_stateful_set_does_not_come_back_past_a_pod_that_is_not_ready() {
    let places = |spec| {
        let mut db = running("StatefulSet", "db", spec, &needs("1"), &["b", "a"]);
        db[0] = unready(&db[0]);
        answer(&on_two_nodes(&[&db]), &drain("a")).places()
    };
    assert_eq!(["", "podManagementPolicy: Parallel,"].map(places), ["db-1:-", "db-1:b"]);
}

#[test]
fn a_moved_pod_gets_its_ephemeral_volume_and_its_device_anew_each_time() {
    let claim = "{spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let spec =
        format!("volumes: [{{name: v, ephemeral: {{volumeClaimTemplate: {claim}}}}}], {}", claims::wants_device());
    let cluster =
        [&device_node("a")[..], &device_node("b"), &[default_class(), workload("Deployment", "web", "", &spec)]];
    let upgraded = answer(&cluster.concat(), &upgrade(1));
    assert_eq!((upgraded.places().as_str(), &upgraded.0["warnings"]), ("web-0:a", &json!([])));
}

#[test]
fn pods_that_a_manifest_scales_away_do_not_meet_a_budget() {
    for kind in ["Deployment", "StatefulSet"] {
        let drained = |replicas| {
            let manifest = [workload(kind, "web", replicas, &needs("1")), budget("few", "minAvailable: 2")];
            let cluster = on_two_nodes(&[&running(kind, "web", "", &needs("1"), &["a", "b", "b"]), &manifest]);
            answer(&cluster, &drain("a")).places()
        };
        assert_eq!(["replicas: 3,", "replicas: 2,"].map(drained), ["web-0:b", "web-0:-"], "{kind}");
    }
}

#[test]
fn a_node_that_is_unreachable_cannot_be_drained() {
    let dead = node_with("a", 4, "spec: {taints: [{key: node.kubernetes.io/unreachable, effect: NoSchedule}]},");
    let cluster = on_two_nodes(&[&[dead], &running("Deployment", "web", "", &needs("1"), &["a"])]);
    answer(&cluster, &drain("a")).says("never finishes terminating");
}
