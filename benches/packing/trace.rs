//! Reads the lists of Alibaba's `cluster-trace-gpu-v2023`, and turns them into Kubernetes objects.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stowage_e2e::Object;

/// The capacity of a GPU.
const WHOLE: u64 = 1000;
const DRIVER: &str = "gpu.example.com";
const MODEL: &str = "example.com/gpu-model";

#[derive(Deserialize)]
pub struct Node {
    #[serde(rename = "sn")]
    pub name: String,
    #[serde(rename = "gpu")]
    gpus: u8,
    #[serde(rename = "cpu_milli")]
    cpu: u64,
    #[serde(rename = "memory_mib")]
    memory: u64,
    model: String,
}

#[derive(Deserialize)]
pub struct Pod {
    #[serde(rename = "num_gpu")]
    gpus: u8,
    /// Of each GPU.
    #[serde(rename = "gpu_milli")]
    share: u16,
    #[serde(rename = "cpu_milli")]
    cpu: u64,
    #[serde(rename = "memory_mib")]
    memory: u64,
    /// Those that it can use, joined by `|`; or nothing for any.
    #[serde(rename = "gpu_spec", default)]
    models: String,
}

/// The rows of a file, of which some must have GPUs.
fn read<T: DeserializeOwned>(path: &Path, has_gpus: impl Fn(&T) -> bool) -> Result<Vec<T>, Box<dyn Error>> {
    let rows = csv::Reader::from_path(path).and_then(|file| file.into_deserialize().collect());
    let rows: Vec<T> = rows.map_err(|cause| format!("{}: {cause}", path.display()))?;
    if rows.iter().any(has_gpus) { Ok(rows) } else { Err(format!("{}: no row has a GPU", path.display()).into()) }
}

/// The nodes that have GPUs.
pub fn nodes(path: &Path) -> Result<Vec<Node>, Box<dyn Error>> {
    let has_gpus = |node: &Node| node.gpus > 0;
    Ok(read(path, has_gpus)?.into_iter().filter(has_gpus).collect())
}

pub fn pods(path: &Path) -> Result<Vec<Pod>, Box<dyn Error>> {
    read(path, |pod: &Pod| pod.demand() > 0)
}

impl Node {
    /// In thousandths of a GPU.
    pub fn supply(&self) -> u64 {
        u64::from(self.gpus) * WHOLE
    }
}

impl Pod {
    /// In thousandths of a GPU.
    pub fn demand(&self) -> u64 {
        u64::from(self.gpus) * u64::from(self.share)
    }

    fn template(&self) -> String {
        format!("gpu-{}x{}", self.gpus, self.share)
    }

    fn object(&self, name: &str) -> Value {
        let mut pod = stowage_e2e::pod(name, &format!("{}m", self.cpu));
        pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = format!("{}Mi", self.memory).into();
        if self.gpus > 0 {
            pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": self.template()}]);
        }
        if !self.models.is_empty() {
            let models = Vec::from_iter(self.models.split('|'));
            let terms = json!([{"matchExpressions": [{"key": MODEL, "operator": "In", "values": models}]}]);
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            pod["spec"]["affinity"] = json!({"nodeAffinity": required});
        }
        pod
    }
}

/// The name of the pod whose turn is `turn`.
pub fn pod_name(turn: usize) -> String {
    format!("pod-{turn:07}")
}

/// The cluster, in which each GPU is a device that pods can share, and its pending pods in order.
pub fn objects(nodes: &[Node], pods: &[&Pod]) -> Vec<Value> {
    let resource = |kind: &str, name: &str, spec: Value| json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let mut objects = vec![resource("DeviceClass", "gpu", json!({}))];
    for Node { name, gpus, cpu, memory, model } in nodes {
        let node = stowage_e2e::node(name, &format!("{cpu}m"), &format!("{memory}Mi"));
        objects.push(node.with(json!({"metadata": {"labels": {MODEL: model}}})));
        let capacity = json!({"share": {"value": WHOLE.to_string()}});
        let device =
            |gpu| json!({"name": format!("gpu-{gpu}"), "allowMultipleAllocations": true, "capacity": capacity});
        let devices: Value = (0..*gpus).map(device).collect();
        let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices});
        objects.push(resource("ResourceSlice", name, spec));
    }
    let mut templates = BTreeSet::new();
    for pod in pods.iter().filter(|pod| pod.gpus > 0 && templates.insert(pod.template())) {
        let capacity = json!({"requests": {"share": pod.share.to_string()}});
        let exactly = json!({"deviceClassName": "gpu", "count": pod.gpus, "capacity": capacity});
        let spec = json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}});
        objects.push(resource("ResourceClaimTemplate", &pod.template(), spec));
    }
    objects.extend(pods.iter().enumerate().map(|(turn, pod)| pod.object(&pod_name(turn))));
    objects
}
