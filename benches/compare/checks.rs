//! Holds each placement to its workload's hard rules, using none of stowage's code.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use stowage_benches::fixtures::{ZONES, cores};
use stowage_e2e::{Api, Object};

use crate::Size;
use crate::workloads::Workload;

/// A pod of the workload: its number, its set, and its node's number.
struct Placement<'a> {
    pod: u32,
    set: &'a str,
    node: u32,
}

/// Panics at the first broken rule. `asked` is the number of pods that were to be scheduled.
pub fn verify(api: &Api, workload: Workload, size: Size, asked: usize) {
    let pods = api.list("Pod");
    assert_within_room(&pods);
    let placed = Vec::from_iter(pods.iter().filter(|pod| pod.name().starts_with("pod-")).filter_map(|pod| {
        let set = pod["metadata"]["labels"]["app"].as_str().unwrap_or_default();
        Some(Placement { pod: number_in(pod.name()), set, node: node_of(pod)? })
    }));
    assert_eq!(placed.len(), if workload == Workload::Unschedulable { 0 } else { asked }, "bound pods");
    match workload {
        Workload::Spread => assert_even(&placed),
        Workload::Affinity => assert_apart(&placed),
        Workload::ZonalDisks => {
            for Placement { pod, node, .. } in placed {
                assert_eq!(node % ZONES, pod % ZONES, "the zone of pod-{pod}");
            }
        }
        Workload::LocalDisks => assert_at_claims(api, "PersistentVolumeClaim", &placed, |claim| {
            let disk = number_in(claim["spec"]["volumeName"].as_str()?);
            Some((disk % size.nodes, disk))
        }),
        Workload::Devices => assert_at_claims(api, "ResourceClaim", &placed, |claim| {
            let result = &claim["status"]["allocation"]["devices"]["results"][0];
            let held = (number_in(result["pool"].as_str()?), number_in(result["device"].as_str()?));
            // The selector asks for a large device, which has an odd number.
            (held.1 % 2 == 1).then_some(held)
        }),
        _ => {}
    }
    let evicted = size.nodes as usize - pods.iter().filter(|pod| pod.name().starts_with("resident-")).count();
    assert_eq!(evicted, if workload == Workload::Preemption { asked } else { 0 }, "evicted pods");
}

fn number_in(name: &str) -> u32 {
    name.rsplit('-').next().and_then(|digits| digits.parse().ok()).expect("a numbered name")
}

fn node_of(pod: &Value) -> Option<u32> {
    pod["spec"]["nodeName"].as_str().map(number_in)
}

fn assert_within_room(pods: &[Value]) {
    let mut used: HashMap<u32, (u32, u32)> = HashMap::new();
    for (node, pod) in pods.iter().filter_map(|pod| Some((node_of(pod)?, pod))) {
        let cpu = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str().expect("a request");
        let (digits, scale) = cpu.strip_suffix('m').map_or((cpu, 1000), |digits| (digits, 1));
        let (count, millicores) = used.entry(node).or_default();
        *count += 1;
        *millicores += scale * digits.parse::<u32>().expect("whole cores or millicores");
        assert!(*count <= 110 && *millicores <= 1000 * cores(node), "node-{node} is over-committed");
    }
}

fn assert_even(placed: &[Placement]) {
    let mut by_set: HashMap<&str, [u32; ZONES as usize]> = HashMap::new();
    for placement in placed {
        by_set.entry(placement.set).or_default()[(placement.node % ZONES) as usize] += 1;
    }
    for (set, mut zones) in by_set {
        zones.sort_unstable();
        assert!(zones[zones.len() - 1] - zones[0] <= 1, "{set} is spread as {zones:?}");
    }
}

fn assert_apart(placed: &[Placement]) {
    let mut seen = HashSet::new();
    for Placement { set, node, .. } in placed {
        assert!(seen.insert((set, node)), "{set} has two replicas on node-{node}");
    }
}

/// `held` gives the node and the number of what a claim holds. Each pod must be there, and hold it alone.
fn assert_at_claims(api: &Api, kind: &str, placed: &[Placement], held: impl Fn(&Value) -> Option<(u32, u32)>) {
    let by_pod: HashMap<_, _> =
        api.list(kind).iter().filter_map(|claim| Some((number_in(claim.name()), held(claim)?))).collect();
    for Placement { pod, node, .. } in placed {
        assert_eq!(by_pod.get(pod).map(|(at, _)| at), Some(node), "the node of pod-{pod}'s claim");
    }
    assert_eq!(by_pod.values().collect::<HashSet<_>>().len(), by_pod.len(), "two claims hold the same");
}

#[cfg(test)]
mod tests {
    use super::*;
    use stowage_benches::fixtures::resident;

    fn on_nodes(nodes: &[u32]) -> Vec<Placement<'static>> {
        (0..).zip(nodes).map(|(pod, &node)| Placement { pod, set: "web", node }).collect()
    }

    #[test]
    #[should_panic(expected = "node-0 is over-committed")]
    fn a_millicore_too_many_is_found() {
        assert_within_room(&[resident(0, 0, 8_000), resident(1, 0, 1)]);
    }

    #[test]
    #[should_panic(expected = "web is spread as [0, 1, 2]")]
    fn a_skew_of_two_is_found() {
        assert_even(&on_nodes(&[0, 1, 3]));
    }

    #[test]
    #[should_panic(expected = "two replicas on node-4")]
    fn a_shared_node_is_found() {
        assert_apart(&on_nodes(&[4, 1, 4]));
    }
}
