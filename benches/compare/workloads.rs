//! What the schedulers are given to do.

use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Value, json};
use stowage_benches::{fixtures, workloads};
use stowage_e2e::{Api, Object, Options, within};

use crate::Size;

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
    /// One pod for every 500, whose claim picks from a local disk on each node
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
    /// Replicas while another scheduler binds, with stowage's referee and without
    Referee,
    /// Ten new replicas a second while pods end and labels change, behind hopeless preemptors and a gang and without
    Crowd,
    /// The start, and a time with nothing to do, among pods of 8 KB and nodes with 50 images
    Start,
    /// The same with leader election turned off, as it is for every other workload
    StartUnelected,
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
    pub fn prepare(self, api: &Api, Size { nodes, pods, seconds }: Size) -> Vec<Value> {
        let (make, pods): (workloads::Workload, _) = match self {
            Self::Replicas | Self::Referee => (workloads::basic, pods),
            Self::Spread => (workloads::spread, pods),
            Self::Affinity => (workloads::affinity, pods),
            Self::ZonalDisks => (workloads::stateful, pods),
            // kube-scheduler goes over every disk for every node that it tries, which takes it seconds a pod.
            Self::LocalDisks => (workloads::local_disks, pods.div_ceil(500)),
            Self::Unique => (workloads::unique, pods),
            Self::Preemption => (workloads::preemption, pods.min(nodes).div_ceil(5)),
            Self::Devices => (workloads::devices, pods.div_ceil(5)),
            Self::Unschedulable => (workloads::unschedulable, 2 * pods),
            Self::Idle | Self::Start | Self::StartUnelected => (workloads::basic, 0),
            Self::Trickle | Self::Crowd => (workloads::basic, seconds * ARRIVALS_A_SECOND),
        };
        let mut objects = Vec::new();
        make(nodes, pods, &mut |object| objects.push(object));
        let (backlog, objects): (_, Vec<_>) = objects.into_iter().partition(|it| it.name().starts_with("pod-"));
        match self {
            Self::Crowd => {
                api.create(json!({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}));
                api.create_many(objects.into_iter().map(crate::crowd::equip));
            }
            Self::Start | Self::StartUnelected => api.create_many(objects.into_iter().map(fixtures::real_sized)),
            _ => api.create_many(objects),
        }
        if self == Self::LocalDisks {
            within(Duration::from_secs(600), "every disk to be available", || {
                let volumes = api.list("PersistentVolume");
                volumes.iter().all(|volume| volume["status"]["phase"] == "Available").then_some(())
            });
        }
        backlog
    }
}
