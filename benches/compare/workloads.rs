//! What the schedulers are given to do.

use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Value, json};
use stowage_e2e::{Api, Object, Options, within};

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
    /// A hundredth as many pods, whose claims pick from a local disk on each node
    LocalDisks,
    /// Pods that are all different
    Unique,
    /// A fifth as many pods, each of which must evict another
    Preemption,
    /// A fifth as many pods, which each claim a device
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
    pub fn control_plane(self) -> Options {
        Options {
            without_controllers: self != Self::LocalDisks,
            // The default. Going over every volume each second would set the pace.
            controller_flags: vec!["--pvclaimbinder-sync-period=15s".into()],
            ..Options::default()
        }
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
                // More than half of the largest node, so that no eviction makes room for two.
                let spec = fixtures::pod("", 33_000)["spec"].take().with(json!({"priorityClassName": "urgent"}));
                alike(size.pods.min(size.nodes).div_ceil(5), spec)
            }
            Self::Devices => with_devices(api, plain("ReplicaSet", size.pods.div_ceil(5)), size),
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

/// kube-scheduler goes over every disk for every node that it tries, so a whole backlog would take it hours.
fn with_local_disks(api: &Api, size: Size) -> Vec<Value> {
    create_storage_class(api);
    api.create_many((0..size.nodes).map(|n| {
        fixtures::volume(n, HOSTNAME, &node_name(n)).with(json!({"spec": {"local": {"path": format!("/mnt/{n}")}}}))
    }));
    let pods = (0..size.pods.div_ceil(100)).map(|n| fixtures::pod(&format!("pod-{n}"), 100)).collect();
    let pods = with_claims(api, pods, fixtures::volume_claim);
    within(Duration::from_secs(600), "every disk to be available", || {
        api.list("PersistentVolume").iter().all(|volume| volume["status"]["phase"] == "Available").then_some(())
    });
    pods
}

fn with_devices(api: &Api, pods: Vec<Value>, size: Size) -> Vec<Value> {
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{DRIVER}'")}}]);
    api.create(json!({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"selectors": selectors}}));
    api.create_many((0..size.nodes).map(|number| fixtures::slice(number, size.pods.div_ceil(5 * size.nodes).max(4))));
    with_claims(api, pods, fixtures::device_claim)
}
