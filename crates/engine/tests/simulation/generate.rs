//! Random objects, drawn from small vocabularies so that they meet each other often.

use fastrand::Rng;
use serde_json::{Value, json};

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const GROUP: &str = "scheduling.x-k8s.io/pod-group";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const DRIVER: &str = "example.com";
pub const GANG_SIZE: usize = 3;

pub fn pick<T: Copy>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())]
}

pub fn chance(dice: &mut Rng, percent: u32) -> bool {
    dice.u32(..100) < percent
}

pub fn object(kind: &str, namespace: &str, name: &str, mut rest: Value) -> Value {
    rest["kind"] = kind.into();
    rest["metadata"]["name"] = name.into();
    if !namespace.is_empty() {
        rest["metadata"]["namespace"] = namespace.into();
    }
    rest
}

pub fn app(dice: &mut Rng) -> &'static str {
    pick(dice, &["web", "db", "cache"])
}

pub fn node(dice: &mut Rng, name: &str) -> Value {
    let mut labels = json!({HOST: name, "disk": pick(dice, &["ssd", "hdd"]), "rank": dice.u8(..4).to_string()});
    if chance(dice, 90) {
        labels[ZONE] = pick(dice, &["east", "west", "north"]).into();
    }
    let taints: Vec<_> = ["NoSchedule", "PreferNoSchedule"]
        .iter()
        .filter(|_| chance(dice, 15))
        .map(|effect| json!({"key": "special", "effect": effect}))
        .collect();
    let images: Vec<_> = ["web:1", "db:1"]
        .iter()
        .filter(|_| chance(dice, 30))
        .map(|image| json!({"names": [image], "sizeBytes": 900 << 20}))
        .collect();
    let cpu = pick(dice, &[1, 2, 2, 4]);
    let allocatable = json!({"cpu": cpu, "memory": pick(dice, &["2Gi", "8Gi"]), "pods": pick(dice, &[3, 10]), "example.com/gpu": pick(dice, &[0, 0, 2])});
    let spec = json!({"taints": taints, "unschedulable": chance(dice, 5)});
    object(
        "Node",
        "",
        name,
        json!({"metadata": {"labels": labels}, "spec": spec, "status": {"allocatable": allocatable, "images": images}}),
    )
}

/// What may come with a node: a local disk, devices and an attach limit.
pub fn equipment(dice: &mut Rng, node: &str) -> Vec<Value> {
    let devices: Vec<_> =
        (0..2).map(|n| json!({"name": format!("gpu-{n}"), "attributes": {"large": {"bool": dice.bool()}}})).collect();
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"spec": {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}});
    let mut driver = json!({"name": DRIVER, "nodeID": node, "allocatable": {"count": dice.u8(1..3)}});
    driver["topologyKeys"] = json!(pick(dice, &[None, Some([ZONE])]));
    let limit = json!({"spec": {"drivers": [driver]}});
    let all = [
        volume(&format!("disk-{node}"), "local", HOST, node),
        object("ResourceSlice", "", node, slice),
        object("CSINode", "", node, limit),
    ];
    all.into_iter().filter(|_| chance(dice, 25)).collect()
}

pub fn volume(name: &str, class: &str, key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    let spec = json!({
        "storageClassName": class, "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce", "ReadWriteOncePod"],
        "csi": {"driver": DRIVER, "volumeHandle": name}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    object("PersistentVolume", "", name, json!({"spec": spec, "status": {"phase": "Available"}}))
}

pub fn claim(dice: &mut Rng, namespace: &str, name: &str) -> Value {
    let (class, mode) =
        (pick(dice, &["local", "dynamic", "zonal"]), pick(dice, &["ReadWriteOnce", "ReadWriteOncePod"]));
    let spec = json!({"storageClassName": class, "accessModes": [mode], "resources": {"requests": {"storage": "5Gi"}}});
    object("PersistentVolumeClaim", namespace, name, json!({"spec": spec}))
}

pub fn device_claim(dice: &mut Rng, namespace: &str, name: &str) -> Value {
    let mut wish = json!({"deviceClassName": "gpu", "allocationMode": "ExactCount", "count": pick(dice, &[1, 1, 2])});
    if chance(dice, 30) {
        wish["selectors"] = json!([{"cel": {"expression": format!("device.attributes['{DRIVER}'].large")}}]);
    }
    object(
        "ResourceClaim",
        namespace,
        name,
        json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": wish}]}}}),
    )
}

/// An object that plugins read beside pods and nodes. Those of one name replace each other.
pub fn fixture(dice: &mut Rng) -> Value {
    let (namespace, app) = (namespace(dice), app(dice));
    let class = |name, provisioner, mode| {
        object("StorageClass", "", name, json!({"provisioner": provisioner, "volumeBindingMode": mode}))
    };
    match dice.u8(..8) {
        0 => {
            object("Namespace", "", namespace, json!({"metadata": {"labels": {"team": pick(dice, &["red", "blue"])}}}))
        }
        1 => object("Service", namespace, &format!("{namespace}-{app}"), json!({"spec": {"selector": {"app": app}}})),
        2 => {
            let budget = json!({"spec": {"selector": {"matchLabels": {"app": app}}}, "status": {"disruptionsAllowed": dice.u8(..2)}});
            object("PodDisruptionBudget", namespace, &format!("{namespace}-{app}"), budget)
        }
        3 => class("local", "kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
        4 => class("dynamic", DRIVER, "WaitForFirstConsumer"),
        5 => class("zonal", DRIVER, "Immediate"),
        6 => object("DeviceClass", "", "gpu", json!({"spec": {}})),
        _ => pod_group(gang(dice)),
    }
}

pub fn pod_group(name: &str) -> Value {
    object("PodGroup", "a", name, json!({"spec": {"minMember": GANG_SIZE, "scheduleTimeoutSeconds": 60}}))
}

/// The members of `even` are all alike and have no rule. Those of `odd` are replicas of any template.
pub fn gang(dice: &mut Rng) -> &'static str {
    pick(dice, &["even", "odd"])
}

fn namespace(dice: &mut Rng) -> &'static str {
    pick(dice, &["a", "a", "a", "b"])
}

pub fn plain_pod(name: &str, millicores: u32) -> Value {
    let container =
        json!({"name": "main", "image": "web:1", "resources": {"requests": {"cpu": format!("{millicores}m")}}});
    object("Pod", "a", name, json!({"spec": {"schedulerName": "stowage", "containers": [container]}}))
}

/// A pod to be copied under many names.
pub fn template(dice: &mut Rng) -> Value {
    let mut pod = plain_pod("", pick(dice, &[0, 100, 250, 500, 1000, 1500, 3000]));
    let own = app(dice);
    pod["metadata"] = json!({"namespace": namespace(dice), "labels": {"app": own}});
    if chance(dice, 70) {
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Operator", "name": own, "uid": own, "controller": true}]);
    }
    pod["status"]["startTime"] = pick(dice, &[None, Some("2030-01-01T00:00:00Z"), Some("2030-01-02T00:00:00Z")]).into();
    let spec = &mut pod["spec"];
    spec["schedulerName"] = pick(dice, &["stowage", "stowage", "packer"]).into();
    spec["priority"] = pick(dice, &[0, 0, 0, 10, 100]).into();
    spec["containers"][0]["image"] = format!("{own}:1").into();
    spec["containers"][0]["resources"]["requests"]["memory"] = pick(dice, &["0", "100Mi", "1Gi"]).into();
    for _ in 0..dice.usize(..4) {
        add_rule(dice, spec, own);
    }
    pod
}

fn add_rule(dice: &mut Rng, spec: &mut Value, own: &str) {
    let selector = json!({"matchLabels": {"app": if dice.bool() { own } else { app(dice) }}});
    let key = pick(dice, &[HOST, ZONE, "disk"]);
    let mut term = json!({"topologyKey": key, "labelSelector": selector});
    let rank = json!({"matchExpressions": [{"key": "rank", "operator": pick(dice, &["Gt", "Lt", "In", "NotIn"]), "values": ["1"]}]});
    const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
    match dice.u8(..14) {
        0 => spec["nodeSelector"] = json!({"disk": "ssd"}),
        1 => spec["tolerations"] = json!([{"key": "special", "operator": "Exists"}]),
        2 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": pick(dice, &[80, 81])}]),
        3 => spec["containers"][0]["resources"]["requests"]["example.com/gpu"] = 1.into(),
        4 => spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": [rank]}),
        5 => spec["affinity"]["nodeAffinity"][PREFERRED] = json!([{"weight": dice.u8(1..=100), "preference": rank}]),
        6 | 7 => spec["affinity"]["podAntiAffinity"][REQUIRED] = json!([term]),
        8 => {
            if dice.bool() {
                term["namespaceSelector"] = json!({"matchLabels": {"team": "red"}});
            }
            spec["affinity"]["podAffinity"][REQUIRED] = json!([term]);
        }
        9 => {
            spec["affinity"][pick(dice, &["podAffinity", "podAntiAffinity"])][PREFERRED] =
                json!([{"weight": dice.u8(1..=100), "podAffinityTerm": term}])
        }
        10 => spec["preemptionPolicy"] = "Never".into(),
        _ => {
            term["maxSkew"] = dice.u8(1..3).into();
            term["whenUnsatisfiable"] = pick(dice, &["DoNotSchedule", "ScheduleAnyway"]).into();
            term["nodeTaintsPolicy"] = pick(dice, &["Honor", "Ignore"]).into();
            let others = spec["topologySpreadConstraints"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|other| other["topologyKey"] != key);
            spec["topologySpreadConstraints"] = others.cloned().chain([term]).collect();
        }
    }
}
