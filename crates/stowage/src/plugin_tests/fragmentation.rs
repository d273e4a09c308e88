//! The plugin Fragmentation, as the profile `gpu-packing.yaml` runs it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::cluster_with;
use crate::testing::Rehearsal;

const PLUGINS: &str = "plugins: {score: {enabled: [{name: Fragmentation, weight: 10}], \
    disabled: [{name: NodeResourcesBalancedAllocation}]}}, \
    pluginConfig: [{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}]";
const BLOCK: &str = "cloud.google.com/gce-topology-block";
const RACK: &str = "cloud.google.com/gce-topology-subblock";

/// How a cluster offers its GPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Offered {
    Resources,
    Devices,
    SharedDevices,
}

use Offered::{Devices, Resources, SharedDevices};

struct Gpus {
    cluster: Rehearsal,
    offered: Offered,
    /// What [`Gpus::settle`] will apply.
    manifests: Vec<Value>,
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

impl Gpus {
    fn new(offered: Offered) -> Self {
        let manifests = vec![resource("DeviceClass", "gpu", json!({}))];
        Self { cluster: cluster_with(&crate::registry(), PLUGINS), offered, manifests }
    }

    fn node(&mut self, name: &str, cpu: u32, gpus: u32, labels: Value) -> &mut Self {
        let mut room = json!({"cpu": cpu, "memory": "512Gi", "pods": 110});
        if self.offered == Resources {
            room["nvidia.com/gpu"] = gpus.into();
        } else {
            let device = |gpu| {
                let (name, capacity) = (format!("gpu-{gpu}"), json!({"memory": {"value": "100Gi"}}));
                json!({"name": name, "allowMultipleAllocations": self.offered == SharedDevices, "capacity": capacity})
            };
            let devices: Value = (0..gpus).map(device).collect();
            let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
            let spec = json!({"driver": "gpu.example.com", "nodeName": name, "pool": pool, "devices": devices});
            self.manifests.push(resource("ResourceSlice", name, spec));
        }
        let metadata = json!({"name": name, "labels": labels});
        self.manifests.push(json!({"kind": "Node", "metadata": metadata, "status": {"allocatable": room}}));
        self
    }

    /// Adds a pod that needs `percent` of each of its GPUs, and returns its spec.
    fn pod(&mut self, name: &str, cpu: u32, gpus: u32, percent: u32) -> &mut Value {
        let mut spec = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]});
        if gpus > 0 && self.offered == Resources {
            spec["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = gpus.into();
        } else if gpus > 0 {
            let capacity = json!({"requests": {"memory": format!("{percent}Gi")}});
            let exactly = json!({"deviceClassName": "gpu", "count": gpus, "capacity": capacity});
            let devices = json!({"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}});
            self.manifests.push(resource("ResourceClaim", name, devices));
            spec["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": name}]);
        }
        self.manifests.push(json!({"kind": "Pod", "metadata": {"name": name}, "spec": spec}));
        &mut self.manifests.last_mut().unwrap()["spec"]
    }

    fn settle(&mut self) -> &mut Rehearsal {
        let documents: Vec<_> = self.manifests.drain(..).map(|it| it.to_string()).collect();
        self.cluster.apply(&documents.join("\n---\n"))
    }

    /// Places one pod, and returns its node.
    fn place(&mut self, name: &str, cpu: u32, gpus: u32, percent: u32) -> String {
        self.pod(name, cpu, gpus, percent);
        self.settle().node_of(name).unwrap_or("pending").to_owned()
    }

    fn device_of(&self, pod: &str) -> &Value {
        &self.cluster.get("ResourceClaim", pod).unwrap()["status"]["allocation"]["devices"]["results"][0]["device"]
    }
}

#[test]
fn small_pods_gather_before_any_large_one_is_seen() {
    for (offered, percent, nodes) in [(Resources, 100, 3), (Devices, 100, 3), (SharedDevices, 25, 1)] {
        let mut gpus = Gpus::new(offered);
        (0..8).for_each(|node| _ = gpus.node(&format!("n{node}"), 96, 8, json!({})));
        let used: BTreeSet<_> = (0..24).map(|pod| gpus.place(&format!("p{pod}"), 1 + pod % 4, 1, percent)).collect();
        assert_eq!(used.len(), nodes, "{offered:?}");
    }
}

#[test]
fn racks_stay_whole_even_if_their_names_repeat_between_blocks() {
    for offered in [Resources, Devices] {
        let mut gpus = Gpus::new(offered);
        for node in 0..18 {
            let (block, rack) = ((node / 6).to_string(), (node / 2 % 3).to_string());
            gpus.node(&format!("{block}-{rack}-{node}"), 96, 2, json!({BLOCK: block, RACK: rack}));
        }
        let nodes: Vec<_> = (0..16).map(|pod| gpus.place(&format!("p{pod}"), 1, 1, 100)).collect();
        let distinct = |length: usize| nodes.iter().map(|node| &node[..length]).collect::<BTreeSet<_>>().len();
        assert_eq!((distinct(1), distinct(3)), (2, 4), "{offered:?}: {nodes:?}");
    }
}

#[test]
fn a_pod_without_gpus_keeps_away_from_free_ones() {
    for offered in [Resources, Devices] {
        let mut gpus = Gpus::new(offered);
        gpus.node("gpu", 16, 1, json!({})).node("plain", 64, 0, json!({}));
        assert_eq!(gpus.place("batch", 8, 0, 0), "plain");
    }
}

#[test]
fn a_pod_goes_where_it_leaves_cpu_for_the_other_gpus() {
    let mut gpus = Gpus::new(Resources);
    gpus.node("lean", 16, 2, json!({})).node("rich", 64, 2, json!({}));
    assert_eq!(gpus.place("hungry", 16, 1, 100), "rich");
}

#[test]
fn a_scarce_model_is_kept_for_the_pods_that_need_it() {
    let mut gpus = Gpus::new(Resources);
    gpus.node("scarce", 96, 4, json!({"model": "new"})).node("common", 96, 8, json!({"model": "old"}));
    (0..4).for_each(|pod| _ = gpus.pod(&format!("any-{pod}"), 1, 1, 100));
    (0..4).for_each(|pod| gpus.pod(&format!("picky-{pod}"), 1, 1, 100)["nodeSelector"] = json!({"model": "new"}));
    assert_eq!(gpus.settle().node_of("picky-3"), Some("scarce"));
}

#[test]
fn a_share_goes_to_the_device_whose_rest_stays_usable() {
    let mut gpus = Gpus::new(SharedDevices);
    gpus.node("n", 96, 2, json!({}));
    gpus.pod("first", 1, 1, 55);
    gpus.pod("second", 1, 1, 70);
    gpus.pod("small", 1, 1, 30);
    gpus.pod("last", 1, 1, 45);
    // On the first device that has room, the small pod would leave none for the last.
    assert_eq!(gpus.settle().node_of("last"), Some("n"));
    assert_eq!(gpus.device_of("small"), gpus.device_of("second"));
}

#[test]
fn the_cached_and_the_plain_path_decide_alike() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut gpus = Gpus::new([Resources, Devices, SharedDevices][seed as usize % 3]);
        let model = |rng: &mut fastrand::Rng| json!({"model": rng.u8(..2).to_string()});
        // The later nodes replace earlier ones, which gives the shuffle two versions of each to choose from.
        for node in 0..12 {
            let mut labels = model(&mut rng);
            labels[RACK] = rng.u8(..3).to_string().into();
            gpus.node(&format!("n{}", node % 8), 8 << rng.u32(..4), rng.u32(..=8), labels);
        }
        for pod in 0..30 {
            let spec = gpus.pod(&format!("p{pod}"), rng.u32(1..6), rng.u32(..3), [20, 45, 100][rng.usize(..3)]);
            spec["priority"] = rng.u8(..2).into();
            if rng.bool() {
                spec["nodeSelector"] = model(&mut rng);
            }
        }
        gpus.settle().shuffle(seed, 60);
    }
}
