//! Clusters with backlogs, for the engine alone and for a real control plane. The pods to place are called `pod-N`.

use serde_json::{Value, json};
use stowage_e2e::Object;

use crate::fixtures::{self, HOSTNAME, ZONE, cores, node_name, resident};

/// The size of a set of replicas, unless a workload says otherwise.
pub(crate) const SET_SIZE: u32 = 250;

/// Takes each object of a workload.
pub type Add<'a> = &'a mut dyn FnMut(Value);

/// Makes the objects for a number of nodes, and of pods to place.
pub type Workload = fn(u32, u32, Add<'_>);

/// Nodes with one small pod each.
pub(crate) fn cloud(nodes: u32, add: Add<'_>) {
    (0..nodes).map(fixtures::node).chain((0..nodes).map(|n| resident(n, n, 100))).for_each(add);
}

/// Nodes with 20 pods each, of five priorities, that take `percent` of their CPU.
fn crowded(nodes: u32, percent: u32, add: Add<'_>) {
    let resident = |n: u32| {
        let started = format!("2030-01-01T{:02}:{:02}:00Z", n % 23, n % 59);
        resident(n, n / 20, cores(n / 20) * percent / 2)
            .with(json!({"spec": {"priority": n % 5}, "status": {"startTime": started}}))
    };
    (0..nodes).map(fixtures::node).chain((0..20 * nodes).map(resident)).for_each(add);
}

fn numbered(number: u32, pod: Value) -> Value {
    pod.with(json!({"metadata": {"name": format!("pod-{number}")}}))
}

/// Adds owners of `kind` for sets of at most `size`, and returns `count` of their pods, the sets taking turns.
/// `template` gets a set's number and a plain pod.
fn sets<T: Fn(u32, Value) -> Value>(
    kind: &str,
    (count, size): (u32, u32),
    add: Add<'_>,
    template: T,
) -> impl Iterator<Item = Value> + use<T> {
    let template = |set: u32| {
        let plain = fixtures::pod(&format!("set-{set}"), 100 + 10 * (set % 20));
        let [owner, pod] = fixtures::owned(kind, template(set, plain), size);
        add(owner);
        pod
    };
    let templates = Vec::from_iter((0..count.div_ceil(size)).map(template));
    (0..count).map(move |n| numbered(n, templates[n as usize % templates.len()].clone()))
}

pub(crate) fn replica_sets(count: u32, size: u32, add: Add<'_>, template: impl Fn(u32, Value) -> Value) {
    sets("ReplicaSet", (count, size), add, template).for_each(add);
}

/// Adds `pods`, each with the claim that `claim` makes for its number.
fn with_claims(pods: impl Iterator<Item = Value>, add: Add<'_>, claim: impl Fn(u32) -> [Value; 2]) {
    (0..).map(claim).zip(pods).flat_map(|([claim, uses], pod)| [claim, pod.with(uses)]).for_each(add);
}

/// Replicas with requests only, which the default constraints spread.
pub fn basic(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    replica_sets(pods, SET_SIZE, add, |_, pod| pod);
}

/// Replicas spread strictly over zones, and loosely over hosts.
pub fn spread(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    replica_sets(pods, SET_SIZE, add, |_, pod| pod.clone().with(fixtures::spread_out(pod.name())));
}

/// The same over 100 zones.
pub fn many_zones(nodes: u32, pods: u32, add: Add<'_>) {
    let mut zones = (0..100).cycle();
    spread(nodes, pods, &mut |mut object| {
        if object["kind"] == "Node" {
            object["metadata"]["labels"][ZONE] = zones.next().map(|zone| format!("zone-{zone}")).into();
        }
        add(object);
    });
}

fn keep_apart(pod: Value) -> Value {
    pod.clone().with(fixtures::keep_apart(pod.name()))
}

/// Replicas that refuse to share a host, and prefer to share a zone.
pub fn affinity(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    replica_sets(pods, SET_SIZE.min(nodes / 2), add, |_, pod| keep_apart(pod));
}

/// The same in sets of three, of 200 different sizes.
pub fn small_sets(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    replica_sets(pods, 3, add, |set, pod| keep_apart(fixtures::pod(pod.name(), 50 + set % 200)));
}

/// Sets of three that keep apart, with the same labels, each in a namespace of its own.
pub fn namespaces(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    let [owner, pod] = fixtures::owned("ReplicaSet", keep_apart(fixtures::pod("web", 100)), 3);
    let within = |set: u32, object: Value| object.with(json!({"metadata": {"namespace": format!("team-{set}")}}));
    let owners = (0..pods.div_ceil(3)).map(|set| within(set, owner.clone()));
    owners.chain((0..pods).map(|n| within(n / 3, numbered(n, pod.clone())))).for_each(add);
}

/// StatefulSet replicas that each have their own claim, bound to a disk in one zone.
pub fn stateful(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    add(fixtures::storage_class());
    for n in 0..pods {
        let claim = json!({"namespace": "default", "name": format!("data-{n}")});
        add(fixtures::volume(n, ZONE, &fixtures::zone_name(n)).with(json!({"spec": {"claimRef": claim}})));
    }
    with_claims(sets("StatefulSet", (pods, SET_SIZE), add, |_, pod| pod), add, |n| {
        let [claim, uses] = fixtures::volume_claim(n);
        let bound = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": format!("disk-{n}")},
        });
        [claim.with(bound), uses]
    });
}

/// Like pods whose unbound claims choose among local disks: one on each node, or more if they need more.
pub fn local_disks(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    add(fixtures::storage_class());
    (0..nodes.max(2 * pods)).for_each(|n| add(fixtures::volume(n, HOSTNAME, &node_name(n % nodes))));
    with_claims((0..pods).map(|n| numbered(n, fixtures::pod("", 100))), add, fixtures::volume_claim);
}

/// Replicas that each claim, by a selector, one of a node's eight or more devices.
pub fn devices(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    add(json!({"kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {}}));
    (0..nodes).for_each(|n| add(fixtures::slice(n, 2 * pods.div_ceil(nodes).max(4))));
    with_claims(sets("ReplicaSet", (pods, SET_SIZE), add, |_, pod| pod), add, fixtures::device_claim);
}

/// Ownerless pods, no two alike.
pub fn unique(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    for n in 0..pods {
        let mut pod = numbered(n, fixtures::pod("", 100 + n % 97));
        pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = format!("{}Ki", 100_000 + n % 99_991).into();
        add(pod.with(json!({"metadata": {"labels": {"job": n.to_string()}}})));
    }
}

/// Replicas that are larger than any node.
pub fn unschedulable(nodes: u32, pods: u32, add: Add<'_>) {
    cloud(nodes, add);
    replica_sets(pods, SET_SIZE, add, |_, pod| fixtures::pod(pod.name(), 100_000));
}

fn urgent(name: &str, millicores: u32) -> Value {
    fixtures::pod(name, millicores).with(json!({"spec": {"priorityClassName": "urgent", "priority": 1000}}))
}

/// Nodes that one pod fills, and replicas so large that each must evict one.
pub fn preemption(nodes: u32, pods: u32, add: Add<'_>) {
    (0..nodes).flat_map(|n| [fixtures::node(n), resident(n, n, 1000 * cores(n) - 500)]).for_each(&mut *add);
    add(json!({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000}));
    replica_sets(pods, SET_SIZE, add, |_, pod| urgent(pod.name(), 17_000));
}

/// Nodes that 20 pods fill, and like pods that must evict at least two of those.
pub fn like_preemptors(nodes: u32, pods: u32, add: Add<'_>) {
    crowded(nodes, 100, add);
    (0..pods).for_each(|n| add(numbered(n, urgent("", 3000))));
}

/// The same nodes, and pods that are all different and must evict at least one.
pub fn unlike_preemptors(nodes: u32, pods: u32, add: Add<'_>) {
    crowded(nodes, 100, add);
    (0..pods).for_each(|n| add(numbered(n, urgent("", 1000 + n % 500))));
}

/// Nodes with 20 pods each and room to spare, and one set of replicas.
pub fn singles(nodes: u32, pods: u32, add: Add<'_>) {
    crowded(nodes, 50, add);
    replica_sets(pods, pods, add, |_, pod| pod);
}

/// The same replicas as one gang.
pub fn gang(nodes: u32, pods: u32, add: Add<'_>) {
    crowded(nodes, 50, add);
    add(json!({"kind": "PodGroup", "metadata": {"name": "train"}, "spec": {"minMember": pods}}));
    let member = json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "train"}}});
    replica_sets(pods, pods, add, |_, pod| pod.with(member.clone()));
}
