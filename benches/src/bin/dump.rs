//! Writes a large cluster's dump, or parses one into a `serde_json::Value`: the two halves of `benches/dump.sh`.

use std::error::Error;
use std::io::{self, BufWriter, Write};

use serde_json::{Value, json};

const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 50;
const CREATED: &str = "2030-01-31T12:00:00Z";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["parse", file] => {
            let value: Value = serde_json::from_str(&std::fs::read_to_string(file)?)?;
            println!("{} items", value["items"].as_array().map_or(0, Vec::len));
            // Freeing it is not part of parsing it.
            std::mem::forget(value);
            Ok(())
        }
        [format @ ("json" | "indented" | "yaml"), nodes] => write(format, nodes.parse()?),
        _ => Err("usage: dump json|indented|yaml NODES, or dump parse FILE".into()),
    }
}

/// One pod in thirty is pending.
fn write(format: &str, nodes: usize) -> Result<(), Box<dyn Error>> {
    let pods = nodes * PODS_PER_NODE;
    let place = |number: usize| (number < pods - nodes).then_some(number % nodes);
    let sets = pods.div_ceil(REPLICAS);
    let listed_pods = by_name(pods, |it| pod_name(it, it % sets)).map(|it| pod(it, it % sets, place(it)));
    let listed_sets = by_name(sets, |set| format!("app-{set}")).map(replica_set);
    let items = by_name(nodes, node_name).map(node).chain(listed_sets).chain(listed_pods);
    let mut out = BufWriter::new(io::stdout().lock());
    out.write_all(if format == "yaml" { b"apiVersion: v1\nitems:\n" } else { b"{\"apiVersion\":\"v1\",\"items\":[" })?;
    for (number, item) in items.enumerate() {
        let comma = if number == 0 { "" } else { "," };
        match format {
            "json" => write!(out, "{comma}{item}")?,
            "indented" => write!(out, "{comma}\n{item:#}")?,
            _ => out.write_all(serde_saphyr::to_string(&[item])?.as_bytes())?,
        }
    }
    out.write_all(if format == "yaml" { b"kind: List\n" } else { b"],\"kind\":\"List\"}\n" })?;
    Ok(out.flush()?)
}

/// The numbers below `count`, in the order in which the API server lists the objects that have these names.
fn by_name<F: Fn(usize) -> String>(count: usize, name: F) -> impl Iterator<Item = usize> {
    let mut numbers = Vec::from_iter(0..count);
    numbers.sort_by_cached_key(|number| name(*number));
    numbers.into_iter()
}

fn pod_name(number: usize, set: usize) -> String {
    format!("app-{set}-{number:05x}x")
}

fn uid(kind: u8, number: usize) -> String {
    format!("{number:08x}-0000-4000-8000-{kind:012x}")
}

fn node_name(number: usize) -> String {
    format!("node-{number}.compute.example.com")
}

fn node(number: usize) -> Value {
    let room = json!({"cpu": "32", "memory": "128Gi", "ephemeral-storage": "200Gi", "pods": "110"});
    let image = |it: usize| json!({"names": [format!("example.com/base-{it}:1")], "sizeBytes": 50_000_000 + it});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {
            "name": node_name(number), "uid": uid(1, number), "creationTimestamp": CREATED, "resourceVersion": "7",
            "labels": {
                "kubernetes.io/hostname": node_name(number), "kubernetes.io/os": "linux",
                "topology.kubernetes.io/zone": format!("zone-{}", number % 3),
            },
        },
        "status": {
            "capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}],
            "images": (number % 5..number % 5 + 10).map(image).collect::<Value>(),
        },
    })
}

fn template(set: usize) -> Value {
    let requests = json!({"cpu": format!("{}m", 100 + 50 * (set % 9)), "memory": format!("{}Mi", 256 * (1 + set % 7))});
    let container = json!({
        "name": "main", "image": format!("example.com/app-{set}:1"), "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": requests}, "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    json!({
        "metadata": {"labels": {"app": format!("app-{set}")}},
        "spec": {
            "containers": [container], "dnsPolicy": "ClusterFirst", "restartPolicy": "Always",
            "schedulerName": "default-scheduler", "securityContext": {}, "terminationGracePeriodSeconds": 30,
        },
    })
}

fn replica_set(set: usize) -> Value {
    let name = format!("app-{set}");
    json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet",
        "metadata": {"name": name, "namespace": "default", "uid": uid(2, set), "creationTimestamp": CREATED},
        "spec": {"replicas": REPLICAS, "selector": {"matchLabels": {"app": name}}, "template": template(set)},
    })
}

fn pod(number: usize, set: usize, node: Option<usize>) -> Value {
    let mut pod = template(set);
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("app-{set}"), "uid": uid(2, set), "controller": true});
    let token = format!("kube-api-access-{number:05x}");
    let toleration =
        |key: &str| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    let (metadata, spec) = (pod["metadata"].take(), &mut pod["spec"]);
    spec["nodeName"] = node.map(node_name).into();
    spec["priority"] = 0.into();
    spec["tolerations"] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(toleration).into();
    spec["volumes"] = json!([{"name": token, "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}]);
    spec["containers"][0]["volumeMounts"] = json!([{"name": token, "mountPath": "/var/run/secrets", "readOnly": true}]);
    let condition = |kind: &str| json!({"type": kind, "status": "True", "lastTransitionTime": CREATED});
    let conditions = ["PodScheduled", "Initialized", "Ready"].map(condition);
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": pod_name(number, set), "namespace": "default", "uid": uid(3, number),
            "creationTimestamp": CREATED, "resourceVersion": number.to_string(),
            "labels": metadata["labels"], "ownerReferences": [owner],
        },
        "spec": spec,
        "status": match node {
            Some(_) => json!({"phase": "Running", "startTime": CREATED, "conditions": conditions}),
            None => json!({"phase": "Pending"}),
        },
    })
}
