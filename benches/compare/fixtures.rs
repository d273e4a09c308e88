//! The objects that workloads are made of. A node's name ends in its number, from which its size and zone follow.

use serde_json::{Value, json};
use stowage_e2e::{Api, Object, deployment};

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONES: u32 = 3;
pub const DRIVER: &str = "gpu.example.com";

pub fn node_name(number: u32) -> String {
    format!("node-{number}")
}

pub fn number_in(name: &str) -> u32 {
    name.rsplit('-').next().and_then(|digits| digits.parse().ok()).expect("a numbered name")
}

pub fn zone_name(number: u32) -> String {
    format!("zone-{}", number % ZONES)
}

pub fn cores(number: u32) -> u32 {
    16 << (number / ZONES % 3)
}

pub fn node(number: u32) -> Value {
    let labels = json!({ZONE: zone_name(number), "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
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

/// The pod that runs on a node from the start.
pub fn resident(number: u32, millicores: u32) -> Value {
    let placed = json!({
        "metadata": {"labels": {"app": format!("resident-{}", number % 40)}},
        "spec": {"nodeName": node_name(number)},
    });
    pod(&format!("resident-{number}"), millicores).with(placed)
}

/// Creates owners of `kind` for sets of at most `set_size`, and returns `count` of their pods, interleaved.
/// `rules` gets a set's selector, and gives what to add to its pods' `spec`.
pub fn replicas(api: &Api, kind: &str, count: u32, set_size: u32, rules: impl Fn(Value) -> Value) -> Vec<Value> {
    let template = |set: u32| {
        let name = format!("set-{set}");
        let labels = json!({"app": name});
        let template = pod(&name, 100 + 25 * (set % 5)).with(json!({"spec": rules(json!({"matchLabels": labels}))}));
        let owner = api.create(deployment(&template, set_size).with(json!({"kind": kind})));
        let uid = &owner["metadata"]["uid"];
        let owners = json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}]);
        template.with(json!({"metadata": {"labels": labels, "ownerReferences": owners}}))
    };
    let templates = Vec::from_iter((0..count.div_ceil(set_size)).map(template));
    let named = |(n, template): (u32, &Value)| template.clone().with(json!({"metadata": {"name": format!("pod-{n}")}}));
    (0..count).zip(templates.iter().cycle()).map(named).collect()
}

/// A volume that is reachable where the label `key` has `value`.
pub fn volume(number: u32, key: &str, value: &str) -> Value {
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
    json!({
        "kind": "PersistentVolume", "metadata": {"name": format!("disk-{number}")},
        "spec": {
            "storageClassName": "disks", "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        },
    })
}

/// The volume claim of pod `number`, and that pod's `spec` for mounting it.
pub fn volume_claim(number: u32) -> (Value, Value) {
    let name = format!("data-{number}");
    let claim = json!({
        "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {"storageClassName": "disks", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}},
    });
    (claim, json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}}))
}

/// The devices of one node, in a pool named after it.
pub fn slice(number: u32, devices: u32) -> Value {
    let name = node_name(number);
    json!({
        "kind": "ResourceSlice", "metadata": {"name": name},
        "spec": {
            "driver": DRIVER, "nodeName": name, "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
            "devices": Vec::from_iter((0..devices).map(|n| json!({"name": format!("gpu-{n}")}))),
        },
    })
}

/// The device claim of pod `number`, and that pod's `spec` for using it.
pub fn device_claim(number: u32) -> (Value, Value) {
    let name = format!("gpu-{number}");
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
    let claim =
        json!({"kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": {"requests": requests}}});
    (claim, json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]}}))
}
