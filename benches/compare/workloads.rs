//! What the schedulers are given to do.

use clap::ValueEnum;
use serde_json::{Value, json};
use stowage_e2e::{Api, Object, until};

use crate::Size;
use crate::fixtures::{self, DRIVER, HOSTNAME, ZONE, node_name, replicas, zone_name};

const SET_SIZE: u32 = 250;
pub const ARRIVALS_A_SECOND: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    /// Replicas with requests only, in sets of 250
    Replicas,
    /// Replicas that must spread evenly over zones
    Spread,
    /// Replicas that must not share a node
    Affinity,
    /// StatefulSet replicas, each with a disk in one zone
    ZonalDisks,
    /// Pods whose claims wait for a local disk
    LocalDisks,
    /// Pods that are all different
    Unique,
    /// A fifth as many pods, each of which must evict another
    Preemption,
    /// Pods that each claim a device
    Devices,
    /// Twice as many pods, none of which fits
    Unschedulable,
    /// No pods to place, and 100 status updates a second
    Idle,
    /// Ten new replicas a second
    Trickle,
}

impl Workload {
    /// Only the binding of volumes needs a controller; the others would add replicas of their own.
    pub fn needs_controllers(self) -> bool {
        self == Self::LocalDisks
    }

    /// Fills an empty cluster, and returns the pods to schedule, which are not yet created.
    pub fn prepare(self, api: &Api, size: Size) -> Vec<Value> {
        api.create_many((0..size.nodes).map(fixtures::node));
        let load = |number| if self == Self::Preemption { 1000 * fixtures::cores(number) - 500 } else { 100 };
        api.create_many((0..size.nodes).map(|number| fixtures::resident(number, load(number))));

        let plain = |kind, count| replicas(api, kind, count, SET_SIZE, |_| json!({}));
        let alike = |count, spec: Value| replicas(api, "ReplicaSet", count, SET_SIZE, |_| spec.clone());
        match self {
            Self::Replicas => plain("ReplicaSet", size.pods),
            Self::Spread => replicas(api, "ReplicaSet", size.pods, SET_SIZE, |selector| {
                json!({"topologySpreadConstraints": [
                    {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector},
                ]})
            }),
            Self::Affinity => replicas(api, "ReplicaSet", size.pods, SET_SIZE.min(size.nodes / 2), |selector| {
                let terms = json!([{"topologyKey": HOSTNAME, "labelSelector": selector}]);
                json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
            }),
            Self::ZonalDisks => with_zonal_disks(api, plain("StatefulSet", size.pods)),
            Self::LocalDisks => with_local_disks(api, size),
            Self::Unique => (0..size.pods).map(unique).collect(),
            Self::Preemption => {
                api.create(json!({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}));
                let spec = fixtures::pod("", 9000)["spec"].take().with(json!({"priorityClassName": "urgent"}));
                alike(size.pods.min(size.nodes).div_ceil(5), spec)
            }
            Self::Devices => with_devices(api, plain("ReplicaSet", size.pods), size),
            Self::Unschedulable => alike(2 * size.pods, fixtures::pod("", 100_000)["spec"].take()),
            Self::Idle => Vec::new(),
            Self::Trickle => plain("ReplicaSet", size.seconds * ARRIVALS_A_SECOND),
        }
    }
}

fn unique(number: u32) -> Value {
    let mut pod = fixtures::pod(&format!("pod-{number}"), 100 + number % 97);
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!(format!("{}Ki", 100_000 + number % 99_991));
    pod.with(json!({"metadata": {"labels": {"job": number.to_string()}}}))
}

/// Creates a claim for each pod, and returns the pods with theirs.
fn with_claims(api: &Api, pods: Vec<Value>, claim: impl Fn(u32) -> (Value, Value)) -> Vec<Value> {
    let (claims, pods): (Vec<_>, _) =
        (0..).map(claim).zip(pods).map(|((claim, uses), pod)| (claim, pod.with(uses))).unzip();
    api.create_many(claims);
    pods
}

fn create_storage_class(api: &Api) {
    api.create(json!({
        "kind": "StorageClass", "metadata": {"name": "disks"},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    }));
}

fn with_zonal_disks(api: &Api, pods: Vec<Value>) -> Vec<Value> {
    create_storage_class(api);
    api.create_many((0..pods.len() as u32).map(|n| {
        fixtures::volume(n, ZONE, &zone_name(n)).with(json!({"spec": {
            "csi": {"driver": "disk.example.com", "volumeHandle": n.to_string()},
            "claimRef": {"namespace": api.namespace(), "name": format!("data-{n}")},
        }}))
    }));
    with_claims(api, pods, |n| {
        let (claim, uses) = fixtures::volume_claim(n);
        let bound = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": format!("disk-{n}")},
        });
        (claim.with(bound), uses)
    })
}

fn with_local_disks(api: &Api, size: Size) -> Vec<Value> {
    create_storage_class(api);
    api.create_many((0..size.pods.max(size.nodes)).map(|n| {
        fixtures::volume(n, HOSTNAME, &node_name(n % size.nodes))
            .with(json!({"spec": {"local": {"path": format!("/mnt/{n}")}}}))
    }));
    let pods = (0..size.pods).map(|n| fixtures::pod(&format!("pod-{n}"), 100)).collect();
    let pods = with_claims(api, pods, fixtures::volume_claim);
    until("every disk to be available", || {
        api.list("PersistentVolume").iter().all(|volume| volume["status"]["phase"] == "Available")
    });
    pods
}

fn with_devices(api: &Api, pods: Vec<Value>, size: Size) -> Vec<Value> {
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{DRIVER}'")}}]);
    api.create(json!({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"selectors": selectors}}));
    api.create_many((0..size.nodes).map(|number| fixtures::slice(number, size.pods.div_ceil(size.nodes).max(4))));
    with_claims(api, pods, fixtures::device_claim)
}
