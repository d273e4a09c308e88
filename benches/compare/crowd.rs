//! What hopeless pods cost a fresh one: a trickle of replicas while pods end and labels change, with a crowd and without.

use comfy_table::Table;
use serde_json::{Value, json};
use stowage_benches::fixtures;
use stowage_e2e::{Api, Cluster, Object};

use crate::race::{self, Contestant, Figures, paced};
use crate::report::side_by_side;
use crate::workloads::{ARRIVALS_A_SECOND, Workload};
use crate::{Size, checks};

const GPU: &str = "example.com/gpu";
/// There is one hopeless preemptor, and one member of the gang, for this many nodes.
const NODES_EACH: u32 = 5;
/// A label changes once for this many pods that end.
const ENDS_A_LABEL: u32 = 5;

pub fn run(with_crowd: bool, size: Size) -> Figures {
    let cluster = Cluster::start(Workload::Crowd.control_plane());
    cluster.kubectl(["apply", "-k", concat!(env!("CARGO_MANIFEST_DIR"), "/../config/crds")]);
    cluster.kubectl(["wait", "--for=condition=Established", "crd", "--all"]);
    let pods = Workload::Crowd.prepare(&cluster, size);
    let (asked, ends) = (pods.len(), size.seconds * ARRIVALS_A_SECOND);
    let others = cluster.in_namespace("others");
    others.create_many(running(size.nodes, ends));
    if with_crowd {
        others.create_many(crowd(size.nodes / NODES_EACH));
    }
    let figures = race::trickle(&cluster, Contestant::Stowage, pods, &|| churn(&others, size.nodes, ends));
    checks::verify(&cluster, Workload::Crowd, size, asked);
    let is_hopeless = |pod: &&Value| pod.name().starts_with("hopeless-");
    for pod in others.list("Pod").iter().filter(is_hopeless) {
        assert!(crate::observer::is_refused(pod), "{} has not been refused", pod.name());
    }
    figures
}

fn with_gpu(mut pod: Value, class: &str) -> Value {
    pod["spec"]["containers"][0]["resources"]["requests"][GPU] = json!(1);
    pod["spec"]["containers"][0]["resources"]["limits"][GPU] = json!(1);
    pod.with(json!({"spec": {"priorityClassName": class}}))
}

/// Gives each node a GPU.
pub fn equip(object: Value) -> Value {
    if object["kind"] == "Node" { object.with(json!({"status": {"allocatable": {GPU: "1"}}})) } else { object }
}

/// A pod on every GPU, which nobody may evict; and small pods that are to end.
fn running(nodes: u32, ends: u32) -> impl Iterator<Item = Value> {
    let on = move |node: u32, pod: Value| pod.with(json!({"spec": {"nodeName": fixtures::node_name(node % nodes)}}));
    let holders = (0..nodes).map(move |n| on(n, with_gpu(fixtures::pod(&format!("holder-{n}"), 100), "urgent")));
    holders.chain((0..ends).map(move |n| on(n * 7, fixtures::pod(&format!("ending-{n}"), 100))))
}

/// Preemptors that are all different and want a GPU, half of them with anti-affinity. And a gang whose members each fit,
/// but that needs more of the largest nodes than it may use.
fn crowd(count: u32) -> Vec<Value> {
    let preemptor = |n: u32| {
        let name = format!("hopeless-{n}");
        let pod =
            with_gpu(fixtures::pod(&name, 1000 + n), "urgent").with(json!({"metadata": {"labels": {"app": name}}}));
        if n.is_multiple_of(2) { pod.with(fixtures::keep_apart(&name)) } else { pod }
    };
    let member = |n: u32| {
        fixtures::pod(&format!("hopeless-member-{n}"), 20_000).with(json!({
            "metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "hopeless"}},
            "spec": {"priorityClassName": "urgent", "nodeSelector": {"topology.kubernetes.io/zone": "zone-0"}},
        }))
    };
    let group = json!({
        "apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup",
        "metadata": {"name": "hopeless"}, "spec": {"minMember": count},
    });
    (0..count).map(preemptor).chain((0..count).map(member)).chain([group]).collect()
}

/// Its pace is a little off that of the trickle, so that the two meet at every phase.
fn churn(api: &Api, nodes: u32, ends: u32) {
    for n in paced(ARRIVALS_A_SECOND + 1, 0..ends) {
        api.delete("Pod", &format!("ending-{n}"));
        if n.is_multiple_of(ENDS_A_LABEL) {
            let labels = json!({"metadata": {"labels": {"example.com/checked": n.to_string()}}});
            api.patch("Node", &fixtures::node_name(n % nodes), labels);
        }
    }
}

/// The two runs side by side, as a Markdown table.
pub fn table(without: &Figures, with: &Figures) -> Table {
    side_by_side(
        "the crowd",
        [without, with],
        &[
            ("A fresh pod's wait, median ms", |it| Some(it.wait?.median_ms)),
            ("A fresh pod's wait, 99th percentile ms", |it| Some(it.wait?.p99_ms)),
            ("CPU ms for each fresh pod", |it| Some(it.cpu_ms)),
            ("Peak MiB", |it| Some(it.peak_mib)),
        ],
    )
}
