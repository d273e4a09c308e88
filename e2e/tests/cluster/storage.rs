//! StatefulSets on local disks, with the real StatefulSet and volume controllers.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, Options, Stowage, deployment, node, pod, until, within};

const NODES: [&str; 3] = ["a", "b", "c"];
const CLAIM: &str = "PersistentVolumeClaim";
const VOLUME: &str = "PersistentVolume";

fn add_nodes(cluster: &Cluster) {
    cluster.create_all(NODES.map(|name| node(name, "4", "8Gi")));
    cluster.create(json!({
        "kind": "StorageClass", "metadata": {"name": "local"},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    }));
}

/// Adds a disk to each node, named after it.
fn add_disks(cluster: &Cluster) {
    cluster.create_all(NODES.map(|name| {
        let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [name]});
        json!({"kind": VOLUME, "metadata": {"name": name}, "spec": {
            "storageClassName": "local", "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/mnt/disk"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }})
    }));
}

fn database(replicas: u32, policy: &str) -> Value {
    let setup = json!({"name": "setup", "image": "example.com/setup:1", "resources": {"requests": {"cpu": "2"}}});
    let claim = json!({"metadata": {"name": "data"}, "spec": {
        "storageClassName": "local", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}},
    }});
    deployment(&pod("db", "1").with(json!({"spec": {"initContainers": [setup]}})), replicas).with(json!({
        "kind": "StatefulSet", "spec": {"podManagementPolicy": policy, "volumeClaimTemplates": [claim]},
    }))
}

#[track_caller]
fn assert_each_replica_is_with_its_disk(cluster: &Cluster) {
    let nodes = (0..3).map(|replica| {
        let node = cluster.bound(&format!("db-{replica}"));
        assert_eq!(cluster.get(CLAIM, &format!("data-db-{replica}"))["spec"]["volumeName"], node);
        node
    });
    assert_eq!(nodes.collect::<BTreeSet<_>>().len(), 3);
}

fn delete_all(cluster: &Cluster, kind: &str) {
    until(&format!("every {kind} to go"), || {
        let left = cluster.list(kind);
        left.iter().for_each(|object| cluster.delete(kind, object.name()));
        left.is_empty()
    });
}

#[test]
fn a_stateful_set_on_local_disks_comes_up_ordered_and_parallel() {
    for policy in ["OrderedReady", "Parallel"] {
        let cluster = Cluster::shared();
        let (_stowage, _kubelet) = (cluster.stowage(), cluster.kubelet());
        add_nodes(&cluster);
        add_disks(&cluster);
        cluster.create(database(3, policy));
        assert_each_replica_is_with_its_disk(&cluster);

        // Their successors find the claims bound.
        (0..3).for_each(|replica| cluster.delete("Pod", &format!("db-{replica}")));
        assert_each_replica_is_with_its_disk(&cluster);
    }
}

#[test]
fn scheduling_changes_nothing_but_bindings_and_status() {
    let cluster = Cluster::shared();
    add_nodes(&cluster);
    add_disks(&cluster);
    cluster.create(database(3, "Parallel"));
    until("the replicas", || cluster.list("Pod").len() == 3);
    let stored = || {
        let outcome = json!({
            "status": null,
            "spec": {"nodeName": null, "volumeName": null, "claimRef": null},
            "metadata": {"resourceVersion": null, "generation": null, "managedFields": null, "annotations": {
                "pv.kubernetes.io/bind-completed": null, "pv.kubernetes.io/bound-by-controller": null,
            }},
        });
        let kinds = ["StatefulSet", "ControllerRevision", "Pod", CLAIM, VOLUME, "StorageClass", "Node"];
        kinds.iter().flat_map(|kind| cluster.list(kind)).map(|it| it.with(outcome.clone())).collect::<Vec<_>>()
    };
    let before = stored();
    let _stowage = cluster.stowage();
    assert_each_replica_is_with_its_disk(&cluster);
    assert_eq!(stored(), before);
}

/// Writes to all that the scheduler writes to, so that the versions it holds go stale.
fn meddle(cluster: &Cluster, round: &mut u32) {
    for kind in ["Pod", CLAIM, VOLUME] {
        *round += 1;
        let touch = json!({"metadata": {"annotations": {"example.com/round": round.to_string()}}});
        let requests = cluster.list(kind).iter().map(|it| (cluster.path(kind, it.name()), touch.clone())).collect();
        cluster.call_many("PATCH", requests);
    }
}

fn leftovers(stowage: &Stowage) -> Vec<&'static str> {
    let gauges = [
        "scheduler_pending_pods",
        "scheduler_cache_size",
        "stowage_unknown_bindings",
        "stowage_parked_classes",
        "stowage_nominations",
        "stowage_columns",
        "stowage_index_entries",
    ];
    gauges.into_iter().filter(|gauge| stowage.metric(gauge, &[]) > 0.0).collect()
}

#[test]
fn fifty_lives_of_a_stateful_set_leave_nothing_behind() {
    // Its own cluster, since it waits up to a minute for the audit that drops idle columns.
    let cluster = Cluster::start(Options::default());
    // Requests that wait their turn are sure to meet the meddler's writes.
    let stowage = cluster.stowage_with(json!({"clientConnection": {"qps": 40, "burst": 1}}));
    let objects = stowage.metric("stowage_objects", &[]);
    add_nodes(&cluster);
    let mut round = 0;
    for life in 0..50 {
        // Most lives inherit their claims, as a StatefulSet's do.
        if life % 10 == 0 {
            add_disks(&cluster);
        }
        cluster.create(database(1, "Parallel"));
        cluster.patch("StatefulSet", "db", json!({"spec": {"replicas": 3}}));
        until("three bound replicas", || {
            meddle(&cluster, &mut round);
            cluster.list("Pod").iter().filter(|pod| pod["spec"]["nodeName"].is_string()).count() == 3
        });
        assert_each_replica_is_with_its_disk(&cluster);
        cluster.patch("StatefulSet", "db", json!({"spec": {"replicas": 2}}));
        ["StatefulSet", "Pod"].iter().for_each(|kind| delete_all(&cluster, kind));
        if life % 10 == 9 {
            [CLAIM, VOLUME].iter().for_each(|kind| delete_all(&cluster, kind));
        }
    }
    ["StorageClass", "Node"].iter().for_each(|kind| delete_all(&cluster, kind));

    let is_empty = || leftovers(&stowage).is_empty() && stowage.metric("stowage_objects", &[]) <= objects;
    within(Duration::from_secs(90), "every cache, queue and index to be empty", || is_empty().then_some(()));
    assert!(stowage.metric("rest_client_requests_total", &[r#"code="409""#]) > 0.0);
    for fault in ["stowage_cache_disagreements_total", "stowage_audit_repairs_total", "stowage_plugin_panics_total"] {
        assert_eq!(stowage.metric(fault, &[]), 0.0, "{fault}");
    }
}
