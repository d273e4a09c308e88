//! Each workload takes a number of nodes and of pods to place.

use serde_json::{Value, json};

use crate::Cluster;

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const DRIVER: &str = "example.com";

/// The size of a set of replicas, unless a workload says otherwise.
const REPLICAS: usize = 250;

/// A workload.
pub type Workload = fn(usize, usize) -> Cluster;

/// A pod with one container.
pub fn pod(labels: &Value, millicores: usize, mebibytes: usize) -> Value {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")});
    let container = json!({"name": "main", "image": "example.com/app:1", "resources": {"requests": requests}});
    json!({"metadata": {"namespace": "default", "labels": labels}, "spec": {"schedulerName": "stowage", "containers": [container]}})
}

/// Nodes of three sizes in `zones` zones, with one small pod running on each.
fn cloud(args: &Value, nodes: usize, zones: usize) -> Cluster {
    let mut cluster = Cluster::new(args);
    for n in 0..nodes {
        let (name, cores) = (format!("node-{n}"), 8 << (n / 3 % 3));
        let labels = json!({HOST: name, ZONE: format!("zone-{}", n % zones), "kubernetes.io/os": "linux", "price": (n % 90).to_string()});
        let images: Vec<_> = (n % 5..n % 5 + 10)
            .map(|k| json!({"names": [format!("example.com/base-{k}:1")], "sizeBytes": 50 << 20}))
            .collect();
        let allocatable = json!({"cpu": cores, "memory": format!("{}Gi", 4 * cores), "pods": 110});
        cluster.add(
            "Node",
            &name,
            json!({"metadata": {"labels": labels}, "status": {"allocatable": allocatable, "images": images}}),
        );
        let mut running = pod(&json!({"app": format!("old-{}", n % 50)}), 100, 128);
        running["spec"]["nodeName"] = name.into();
        cluster.add("Pod", &format!("old-{n}"), running);
    }
    cluster
}

/// Adds `pods` replicas in sets of `size`, set after set. `adapt` gets each pod, with its set's selector,
/// its name and its number in the set.
fn replicas(
    mut cluster: Cluster,
    pods: usize,
    size: usize,
    adapt: impl Fn(&mut Cluster, &mut Value, &Value, &str, usize),
) -> Cluster {
    for n in 0..pods {
        let (set, number) = (n / size, n % size);
        let (app, name) = (format!("app-{set}"), format!("app-{set}-{number}"));
        let selector = json!({"matchLabels": {"app": app}});
        if number == 0 {
            cluster.add(
                "ReplicaSet",
                &app,
                json!({"metadata": {"namespace": "default", "uid": app}, "spec": {"selector": selector}}),
            );
        }
        let mut pod = pod(&selector["matchLabels"], 100 + 50 * (set % 5), 128 * (1 + set % 4));
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true}]);
        adapt(&mut cluster, &mut pod, &selector, &name, number);
        cluster.add("Pod", &name, pod);
    }
    cluster
}

fn three_zones(nodes: usize) -> Cluster {
    cloud(&json!({}), nodes, 3)
}

/// Replicas with requests only, which the default constraints spread.
pub fn basic(nodes: usize, pods: usize) -> Cluster {
    replicas(three_zones(nodes), pods, REPLICAS, |_, _, _, _, _| {})
}

/// The same, with the sets taking turns, so that each column has many placements to catch up on.
pub fn interleaved(nodes: usize, pods: usize) -> Cluster {
    let mut cluster = basic(nodes, pods);
    cluster.backlog.sort_by_key(|pod| pod.name.rsplit('-').next().and_then(|number| number.parse::<usize>().ok()));
    cluster
}

fn spread_out(_: &mut Cluster, pod: &mut Value, selector: &Value, _: &str, _: usize) {
    let rule =
        |key, when| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": when, "labelSelector": selector});
    pod["spec"]["topologySpreadConstraints"] = json!([rule(ZONE, "DoNotSchedule"), rule(HOST, "ScheduleAnyway")]);
}

/// Replicas spread strictly over zones and loosely over hosts.
pub fn spread(nodes: usize, pods: usize) -> Cluster {
    replicas(three_zones(nodes), pods, REPLICAS, spread_out)
}

/// The same over 100 zones.
pub fn many_zones(nodes: usize, pods: usize) -> Cluster {
    replicas(cloud(&json!({}), nodes, 100), pods, REPLICAS, spread_out)
}

fn keep_apart(_: &mut Cluster, pod: &mut Value, selector: &Value, _: &str, _: usize) {
    let term = |key| json!({"topologyKey": key, "labelSelector": selector});
    pod["spec"]["affinity"] = json!({
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term(HOST)]},
        "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "podAffinityTerm": term(ZONE)}]},
    });
}

/// Replicas that refuse to share a host and prefer to share a zone.
pub fn affinity(nodes: usize, pods: usize) -> Cluster {
    replicas(three_zones(nodes), pods, REPLICAS.min(nodes), keep_apart)
}

/// The same in sets of three, of 200 different sizes.
pub fn small_sets(nodes: usize, pods: usize) -> Cluster {
    replicas(three_zones(nodes), pods, 3, |cluster, pod, selector, name, number| {
        keep_apart(cluster, pod, selector, name, number);
        let set: usize = name.split('-').nth(1).and_then(|set| set.parse().ok()).expect("a set's number");
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = format!("{}m", 50 + set % 200).into();
    })
}

fn volume(class: &str, handle: &str, key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({"spec": {
        "storageClassName": class, "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": DRIVER, "volumeHandle": handle}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }})
}

/// Has `pod` mount a claim called `name`, and returns that claim.
fn mount(pod: &mut Value, name: &str, class: &str) -> Value {
    pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}});
    json!({"metadata": {"namespace": "default"}, "spec": spec})
}

/// Replicas that each have their own claim, bound to a disk in one zone.
pub fn stateful(nodes: usize, pods: usize) -> Cluster {
    replicas(three_zones(nodes), pods, REPLICAS, |cluster, pod, _, name, number| {
        let (mut claim, mut volume) = (mount(pod, name, ""), volume("", name, ZONE, &format!("zone-{}", number % 3)));
        claim["spec"]["volumeName"] = name.into();
        claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
        volume["spec"]["claimRef"] = json!({"namespace": "default", "name": name});
        cluster.add("PersistentVolumeClaim", name, claim);
        cluster.add("PersistentVolume", name, volume);
    })
}

/// Replicas whose unbound claims choose among four local disks on each node.
pub fn local_disks(nodes: usize, pods: usize) -> Cluster {
    let mut cluster = three_zones(nodes);
    cluster.add(
        "StorageClass",
        "local",
        json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}),
    );
    for n in 0..4 * nodes {
        let name = format!("disk-{n}");
        cluster.add("PersistentVolume", &name, volume("local", &name, HOST, &format!("node-{}", n / 4)));
    }
    replicas(cluster, pods, REPLICAS, |cluster, pod, _, name, _| {
        cluster.add("PersistentVolumeClaim", name, mount(pod, name, "local"))
    })
}

/// Replicas that each claim, by a selector, one of the eight devices on a node.
pub fn devices(nodes: usize, pods: usize) -> Cluster {
    let mut cluster = three_zones(nodes);
    cluster.add("DeviceClass", "gpu", json!({"spec": {}}));
    let device = |n: usize| json!({"name": format!("gpu-{n}"), "attributes": {"model": {"string": if n < 4 { "small" } else { "large" }}}});
    for name in (0..nodes).map(|n| format!("node-{n}")) {
        let (pool, devices) =
            (json!({"name": name, "generation": 1, "resourceSliceCount": 1}), Vec::from_iter((0..8).map(device)));
        cluster.add(
            "ResourceSlice",
            &name,
            json!({"spec": {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}}),
        );
    }
    replicas(cluster, pods, REPLICAS, |cluster, pod, _, name, _| {
        let selector = json!({"cel": {"expression": format!("device.attributes['{DRIVER}'].model == 'large'")}});
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "selectors": [selector]}});
        cluster.add(
            "ResourceClaim",
            name,
            json!({"metadata": {"namespace": "default"}, "spec": {"devices": {"requests": [request]}}}),
        );
        pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": name}]);
    })
}

/// [`basic`] with a filter and a score in CEL.
pub fn expressions(nodes: usize, pods: usize) -> Cluster {
    let filter = json!({"expression": "node.metadata.labels['kubernetes.io/os'] == 'linux' && pod.spec.priority >= 0", "reason": "is not Linux"});
    let score = json!({"expression": "100 - int(node.metadata.labels['price'])", "weight": 1});
    let cluster = cloud(&json!({"Expressions": {"filters": [filter], "scores": [score]}}), nodes, 3);
    replicas(cluster, pods, REPLICAS, |_, _, _, _, _| {})
}

/// Ownerless pods, no two alike.
pub fn unique(nodes: usize, pods: usize) -> Cluster {
    let mut cluster = three_zones(nodes);
    (0..pods).for_each(|n| {
        cluster.add("Pod", &format!("task-{n}"), pod(&json!({"task": n.to_string()}), 100 + n % 400, 128 + n / 400))
    });
    cluster
}

/// Nodes that are full of 20 pods each, and like pods that must evict two of those.
pub fn preemption(nodes: usize, pods: usize) -> Cluster {
    let mut cluster = Cluster::new(&json!({}));
    for name in (0..nodes).map(|n| format!("node-{n}")) {
        cluster.add("Node", &name, json!({"status": {"allocatable": {"cpu": 20, "memory": "80Gi", "pods": 110}}}));
        for n in 0..20 {
            let mut running = pod(&json!({"app": "batch"}), 1000, 128);
            (running["spec"]["nodeName"], running["spec"]["priority"]) = (json!(name), json!(n % 5));
            cluster.add("Pod", &format!("{name}-{n}"), running);
        }
    }
    let mut urgent = pod(&json!({"app": "urgent"}), 2000, 128);
    urgent["spec"]["priority"] = 100.into();
    (0..pods).for_each(|n| cluster.add("Pod", &format!("urgent-{n}"), urgent.clone()));
    cluster
}

/// Nodes with 20 pods each and room to spare, and one set of replicas.
pub fn singles(nodes: usize, pods: usize) -> Cluster {
    replicas(crowded(nodes), pods, pods, |_, _, _, _, _| {})
}

/// The same replicas as one gang.
pub fn gang(nodes: usize, pods: usize) -> Cluster {
    let mut cluster = crowded(nodes);
    cluster.add("PodGroup", "train", json!({"metadata": {"namespace": "default"}, "spec": {"minMember": pods}}));
    replicas(cluster, pods, pods, |_, pod, _, _, _| {
        pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = "train".into()
    })
}

fn crowded(nodes: usize) -> Cluster {
    let mut cluster = three_zones(nodes);
    for n in 0..19 * nodes {
        let mut running = pod(&json!({"app": "batch"}), 300, 128);
        running["spec"]["nodeName"] = format!("node-{}", n % nodes).into();
        cluster.add("Pod", &format!("batch-{n}"), running);
    }
    cluster
}
