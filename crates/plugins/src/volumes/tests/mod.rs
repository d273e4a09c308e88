mod binding;
mod classes;
mod limits;
mod restrictions;
mod zone;

use serde_json::{Value, json};

use crate::world::{With, World, node, object, pod};

const DRIVER: &str = "disk.example.com";
const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const CLAIM: &str = "PersistentVolumeClaim";
const VOLUME: &str = "PersistentVolume";

/// Nodes a and b in zone east, c in zone west, and `objects`.
fn world(objects: impl IntoIterator<Item = Value>) -> World {
    let nodes = [("a", "east"), ("b", "east"), ("c", "west")];
    let nodes = nodes.map(|(name, zone)| node(name).with(&format!("metadata labels {ZONE}"), zone));
    World::new(nodes.into_iter().chain(objects))
}

fn class(provisioner: &str) -> Value {
    object("StorageClass", "disks").with("provisioner", provisioner).with("volumeBindingMode", "WaitForFirstConsumer")
}

fn claim(name: &str, size: &str) -> Value {
    let spec = json!({"storageClassName": "disks", "accessModes": ["ReadWriteOnce"]});
    object(CLAIM, name).with("spec", spec).with("spec resources requests storage", size)
}

fn volume(name: &str, size: &str) -> Value {
    let spec = json!({"storageClassName": "disks", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}});
    object(VOLUME, name).with("spec", spec)
}

fn pinned(volume: Value, key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    volume.with("spec nodeAffinity required nodeSelectorTerms", [term])
}

fn bind(claim: Value, volume: &str) -> Value {
    claim.with("spec volumeName", volume).with("metadata annotations pv.kubernetes.io/bind-completed", "yes")
}

/// A claim and a CSI volume, both called `name`, of which the volume is passed through `finish`.
fn bound(name: &str, finish: impl FnOnce(Value) -> Value) -> [Value; 2] {
    let volume = volume(name, "1Gi")
        .with("spec claimRef", json!({"namespace": "default", "name": name}))
        .with("spec csi", json!({"driver": DRIVER, "volumeHandle": name}));
    [bind(claim(name, "1Gi"), name), finish(volume)]
}

fn limit(node: &str, driver: &str, count: u32) -> Value {
    object("CSINode", node).with("spec drivers", json!([{"name": driver, "allocatable": {"count": count}}]))
}

/// A pod of one core that mounts `claims`.
fn user(name: &str, claims: &[&str]) -> Value {
    let mount = |claim: &&str| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
    pod(name, 1).with("spec volumes", claims.iter().map(mount).collect::<Value>())
}

fn inline(name: &str, kind: &str, source: Value) -> Value {
    pod(name, 1).with("spec volumes", json!([{"name": "disk", kind: source}]))
}

#[track_caller]
fn assert_refused(world: &mut World, pod: Value, cause: &str) {
    let message = world.explain(pod).message.unwrap_or_default();
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}
