//! What later releases do by default, on a server that has it behind feature gates.

use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use stowage_e2e::{Cluster, Object, Options, node, pod};

const GATES: [&str; 7] = [
    "ClearingNominatedNodeNameAfterBinding",
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
    "PodTopologyLabelsAdmission",
];

/// Tests take turns on it, and keep apart by the names of their nodes, classes and drivers.
pub fn gated() -> MutexGuard<'static, Cluster> {
    static CLUSTER: LazyLock<Mutex<Cluster>> = LazyLock::new(|| {
        Mutex::new(Cluster::start(Options {
            feature_gates: GATES.map(|gate| format!("{gate}=true")).join(","),
            apiserver_flags: vec!["--runtime-config=resource.k8s.io/v1alpha3=true".into()],
            ..Options::default()
        }))
    });
    CLUSTER.lock()
}

#[test]
fn a_label_that_the_binding_adds_counts_for_other_pods() {
    let cluster = gated();
    let zone = json!({"topology.kubernetes.io/zone": "north"});
    cluster.create(node("northern", "4", "4Gi").with(json!({"metadata": {"labels": zone}})));
    let _stowage = cluster.stowage();
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": zone}});
    let affinity = json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    cluster.create(pod("follower", "1").with(json!({"spec": {"affinity": affinity}})));
    cluster.pending("follower", "didn't match pod affinity rules");
    cluster.create(pod("leader", "1").with(json!({"spec": {"nodeSelector": zone}})));
    assert_eq!(cluster.bound("follower"), "northern");
}
