//! Clusters with queues and held room. Pods called `waiting-N` are pending before the backlog comes, and stay so.

use serde_json::{Value, json};
use stowage_e2e::Object;
use stowage_model::Queue;

use crate::fixtures::{self, node_name, resident};
use crate::workloads::{self, Add, SET_SIZE, cloud, replica_sets};

const GPU: &str = "example.com/gpu";

fn queue(name: &str, spec: Value) -> Value {
    json!({"kind": "Queue", "metadata": {"name": name}, "spec": spec}).with(json!({"spec": {"namespaceSelector": {}}}))
}

fn in_queue(pod: Value, queue: &str) -> Value {
    pod.with(json!({"metadata": {"labels": {Queue::LABEL: queue}}}))
}

/// The replicas of `basic`, in a tree of 10 divisions, 100 departments and 1,000 teams, each with a guarantee and a limit.
pub fn queued(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    for (digits, cores) in [(1, 1_000), (2, 100), (3, 10)] {
        for number in 0..10_usize.pow(digits) {
            let name = format!("q{number:0width$}", width = digits as usize);
            let parent = (digits > 1).then(|| &name[..name.len() - 1]);
            add(queue(&name, json!({"parent": parent, "guarantee": {"cpu": cores}, "limit": {"cpu": 100 * cores}})));
        }
    }
    replica_sets(pods, SET_SIZE, add, |set, pod| in_queue(pod, &format!("q{:03}", set * 53 % 1_000)));
}

/// The replicas of `basic`, while gangs of ten hold a fifth of the nodes. It needs a `holdAfter` of 0.
pub fn held(nodes: u32, pods: u32, add: Add<'_>) {
    holders(nodes, add);
    replica_sets(pods, SET_SIZE, add, |_, pod| pod);
}

/// The same holds, and pods that are all different.
pub fn held_unique(nodes: u32, pods: u32, add: Add<'_>) {
    holders(nodes, add);
    workloads::unique(nodes, pods, &mut |object| {
        if object.name().starts_with("pod-") {
            add(object);
        }
    });
}

fn holders(nodes: u32, add: Add<'_>) {
    let job = |n| resident(n, n, 100).with(json!({"spec": {"restartPolicy": "Never"}}));
    (0..nodes).map(fixtures::node).chain((0..nodes).map(job)).for_each(&mut *add);
    for member in 0..nodes / 5 {
        let gang = format!("gang-{}", member / 10);
        if member % 10 == 0 {
            add(json!({"kind": "PodGroup", "metadata": {"name": gang}, "spec": {"minMember": 10}}));
        }
        let labels = json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": gang}}});
        add(fixtures::pod(&format!("waiting-{member}"), 32_000).with(labels));
    }
}

/// Nodes of eight GPUs, all lent to one-GPU jobs, and as many such jobs of the queue that is guaranteed them.
pub fn reclaim(nodes: u32, pods: u32, add: Add<'_>) {
    let job = |name: String, queue| {
        let mut pod = in_queue(fixtures::pod(&name, 100), queue).with(json!({"spec": {"restartPolicy": "Never"}}));
        pod["spec"]["containers"][0]["resources"]["requests"][GPU] = json!(1);
        pod
    };
    add(queue("borrower", json!({})));
    add(queue("owner", json!({"guarantee": {GPU: pods}})));
    (0..nodes).for_each(|n| add(fixtures::node(n).with(json!({"status": {"allocatable": {GPU: 8}}}))));
    for n in 0..8 * nodes {
        let started = format!("1969-12-31T{:02}:{:02}:00Z", n % 23, n % 59);
        let placed = json!({"spec": {"nodeName": node_name(n / 8)}, "status": {"startTime": started}});
        add(job(format!("resident-{n}"), "borrower").with(placed));
    }
    (0..pods).for_each(|n| add(job(format!("pod-{n}"), "owner")));
}
