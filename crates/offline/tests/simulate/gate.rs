//! What `--fail-on-pending` objects to.

use crate::disruptions::{drain, outage};
use crate::rollouts::running;
use crate::*;

/// A full node, and a pod that is pending anyway.
fn dump() -> Vec<String> {
    let web = running("Deployment", "web", "", &needs("1"), &["a"]);
    [vec![node("a", 1), node("b", 1), pod("huge, uid: u", &needs("9"))], web].concat()
}

fn objections(dump: &[String], release: &[String], what_if: &WhatIf) -> String {
    let simulation = with_input(dump, |mut input| {
        input.read_stream("release.yaml", release.join("\n---\n").as_bytes())?;
        Simulation::new(input, &settings(), what_if)
    });
    simulation.unwrap().objections().join("; ")
}

#[test]
fn only_what_is_new_is_judged_if_anything_is() {
    let over_dump = |release: &[String]| objections(&dump(), release, &WhatIf::default());
    assert_eq!(over_dump(&[]), "1 pod pending: default/huge");
    assert_eq!(over_dump(&[pod("small", &needs("1"))]), "");
    assert_eq!(over_dump(&[object("v1", "ConfigMap", "settings", "data: {}")]), "");
    assert_eq!(over_dump(&[workload("Deployment", "web", "", &needs("1"))]), "");
    assert_eq!(
        over_dump(&[workload("Deployment", "web", "replicas: 3,", &needs("1"))]),
        "1 pod pending: default/web-2"
    );
    let changed = over_dump(&[workload("Deployment", "web", "", &needs("2"))]);
    assert_eq!(changed, "1 pod pending: default/web-0; 1 rollout unfinished: Deployment default/web");
}

#[test]
fn a_new_pod_may_not_evict_and_an_old_one_may() {
    let urgent = format!("priority: 9, nodeSelector: {{kubernetes.io/hostname: a}}, {}", needs("1"));
    let new = objections(&dump(), &[pod("urgent", &urgent)], &WhatIf::default());
    assert_eq!(new, "1 pod evicted: default/web-0 for default/urgent");
    let old = [dump(), vec![pod("urgent, uid: v", &urgent)]].concat();
    assert_eq!(objections(&old, &[pod("small", &needs("1"))], &WhatIf::default()), "");
}

#[test]
fn what_a_stored_workload_lacks_is_new_unless_the_cluster_lacks_it_too() {
    let with =
        |stored: &[String]| objections(&[&dump(), stored].concat(), &[pod("tiny", &needs("0"))], &WhatIf::default());
    assert_eq!(with(&[workload("CronJob", "nightly, uid: v", "", &needs("9"))]), "");
    let set = workload("StatefulSet", "db, uid: uid-db", "replicas: 2,", &needs("9"));
    assert_eq!(with(&[set.clone(), pod(&owned("db-0", "StatefulSet/db", "app: db"), &needs("9"))]), "");
    assert_eq!(with(&[set]), "2 pods pending: default/db-0, default/db-1");
}

#[test]
fn moved_pods_are_judged() {
    let bare = [dump(), vec![pod("bare, uid: v", &format!("nodeName: b, {}", needs("0")))]].concat();
    for what_if in [drain, outage] {
        assert_eq!(objections(&dump(), &[], &what_if("a")), "");
        assert_eq!(objections(&bare, &[], &what_if("b")), "1 pod pending: default/bare");
    }
}

#[test]
fn an_object_whose_pods_are_unknown_does_not_pass() {
    let custom = object("example.com/v1", "Database", "orders", "spec: {replicas: 3}");
    let found = objections(&dump(), &[custom], &WhatIf::default());
    assert_eq!(found, "1 kind not simulated, which may make pods: Database.example.com");
}
