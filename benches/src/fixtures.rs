//! The objects that workloads are made of. A node's name ends in its number, from which its size and zone follow.

use serde_json::{Value, json};
use stowage_e2e::{Object, deployment};

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
/// How many zones there are.
pub const ZONES: u32 = 3;
pub(crate) const DRIVER: &str = "example.com";

/// The name of node `number`.
pub fn node_name(number: u32) -> String {
    format!("node-{number}")
}

pub(crate) fn zone_name(number: u32) -> String {
    format!("zone-{}", number % ZONES)
}

/// The size of node `number`: 8, 16 or 32.
pub fn cores(number: u32) -> u32 {
    8 << (number / ZONES % 3)
}

pub(crate) fn node(number: u32) -> Value {
    let labels = json!({ZONE: zone_name(number), "kubernetes.io/os": "linux", "price": (number % 90).to_string()});
    let image = |n| json!({"names": [format!("example.com/base-{n}:1")], "sizeBytes": 80_000_000});
    let images = Vec::from_iter((0..10).map(|n| image(n + number % 7)));
    stowage_e2e::node(&node_name(number), &cores(number).to_string(), &format!("{}Gi", 4 * cores(number)))
        .with(json!({"metadata": {"labels": labels}, "status": {"images": images}}))
}

/// Memory is in the nodes' own proportion or less, so a node that has the CPU has the memory.
pub fn pod(name: &str, millicores: u32) -> Value {
    let mut pod = stowage_e2e::pod(name, &format!("{millicores}m"));
    pod["spec"]["terminationGracePeriodSeconds"] = json!(0);
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!(format!("{}Mi", 2 * millicores));
    pod
}

/// A pod that runs on `node` from the start.
pub fn resident(number: u32, node: u32, millicores: u32) -> Value {
    let placed = json!({
        "metadata": {"labels": {"app": format!("resident-{}", number % 40)}},
        "spec": {"nodeName": node_name(node)},
    });
    pod(&format!("resident-{number}"), millicores).with(placed)
}

/// Gives a node 50 images, and a pod enough settings to take 8 KB as the server stores it.
pub fn real_sized(mut object: Value) -> Value {
    if object["kind"] == "Node" {
        let names = |n: u64| [format!("example.com/app-{n}@sha256:{n:064x}"), format!("example.com/app-{n}:1")];
        object["status"]["images"] = (0..50).map(|n| json!({"names": names(n), "sizeBytes": 80_000_000})).collect();
    } else if object["kind"] == "Pod" {
        let setting = |n| json!({"name": format!("SETTING_{n}"), "value": format!("https://service-{n}.example.com")});
        object["spec"]["containers"][0]["env"] = (0..50).map(setting).collect();
    }
    object
}

/// An owner of `kind` for pods like `pod`, named after it; and one of its pods.
pub(crate) fn owned(kind: &str, pod: Value, replicas: u32) -> [Value; 2] {
    let name = pod.name().to_owned();
    let owners = json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}]);
    let owner = deployment(&pod, replicas).with(json!({"kind": kind}));
    [owner, pod.with(json!({"metadata": {"labels": {"app": name}, "ownerReferences": owners}}))]
}

/// The part of a pod that spreads its set strictly over zones, and loosely over hosts.
pub(crate) fn spread_out(app: &str) -> Value {
    let selector = json!({"matchLabels": {"app": app}});
    let rule =
        |key, when| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": selector});
    json!({"spec": {"topologySpreadConstraints": [rule(ZONE, "DoNotSchedule"), rule(HOSTNAME, "ScheduleAnyway")]}})
}

/// The part of a pod that refuses to share a host with its set, and prefers to share a zone.
pub fn keep_apart(app: &str) -> Value {
    let term = |key| json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}});
    json!({"spec": {"affinity": {
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term(HOSTNAME)]},
        "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "podAffinityTerm": term(ZONE)}]},
    }}})
}

pub(crate) fn storage_class() -> Value {
    json!({
        "kind": "StorageClass", "metadata": {"name": "disks"},
        "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer",
    })
}

/// A volume that is reachable where the label `key` has `value`.
pub(crate) fn volume(number: u32, key: &str, value: &str) -> Value {
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
    json!({
        "kind": "PersistentVolume", "metadata": {"name": format!("disk-{number}")},
        "spec": {
            "storageClassName": "disks", "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": DRIVER, "volumeHandle": number.to_string()},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        },
    })
}

/// The volume claim of pod `number`, and the part of that pod which mounts it.
pub(crate) fn volume_claim(number: u32) -> [Value; 2] {
    let name = format!("data-{number}");
    let claim = json!({
        "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {"storageClassName": "disks", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}},
    });
    [claim, json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}})]
}

/// The devices of one node, in a pool named after it. Those with odd numbers are large.
pub(crate) fn slice(number: u32, devices: u32) -> Value {
    let name = node_name(number);
    let device = |n: u32| json!({"name": format!("gpu-{n}"), "attributes": {"large": {"bool": n % 2 == 1}}});
    json!({
        "kind": "ResourceSlice", "metadata": {"name": name},
        "spec": {
            "driver": DRIVER, "nodeName": name, "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
            "devices": Vec::from_iter((0..devices).map(device)),
        },
    })
}

/// The claim of pod `number` for a large device, and the part of that pod which uses it.
pub(crate) fn device_claim(number: u32) -> [Value; 2] {
    let name = format!("gpu-{number}");
    let selector = json!({"cel": {"expression": format!("device.attributes['{DRIVER}'].large")}});
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu", "selectors": [selector]}}]);
    let claim =
        json!({"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": {"requests": requests}}});
    [claim, json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}})]
}
