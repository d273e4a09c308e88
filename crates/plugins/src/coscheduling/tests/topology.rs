//! Where members go that ask for a topology, and who makes way for them.

use super::*;

const BLOCK: &str = "cloud.google.com/gce-topology-block";
const RACK: &str = "cloud.google.com/gce-topology-subblock";

/// A node's name is a letter for its block, a digit for its rack, and a letter of its own.
fn racked(name: &str) -> Value {
    node(name)
        .with(&format!("metadata labels {BLOCK}"), &name[..1])
        .with(&format!("metadata labels {RACK}"), &name[1..2])
}

fn asking(pod: Value, how: &str, key: &str) -> Value {
    pod.with(&format!("metadata annotations kueue.x-k8s.io/podset-{how}-topology"), key)
}

fn world(nodes: &[&str], members: Vec<Value>, others: impl IntoIterator<Item = Value>) -> World {
    let mut world = World::new(nodes.iter().map(|name| racked(name)).chain(others));
    world.put(group(json!({"minMember": members.len()})));
    world.put_all(members);
    world.run(10);
    world
}

fn in_one_rack(members: usize, cores: u32) -> Vec<Value> {
    (0..members).map(|number| asking(member(&format!("x{number}"), cores), "required", RACK)).collect()
}

#[test]
fn ranks_are_contiguous_in_every_domain_and_node() {
    let labels = [
        "batch.kubernetes.io/job-completion-index",
        "training.kubeflow.org/replica-index",
        "leaderworkerset.sigs.k8s.io/worker-index",
        "apps.kubernetes.io/pod-index",
    ];
    for label in labels.map(Some).into_iter().chain([None]) {
        // With a label the names are in another order. Without, x10 must come after x9.
        let name = |rank: usize| format!("x{}", if label.is_some() { rank * 5 % 12 } else { rank });
        let ranked = |rank: usize| {
            let pod = asking(member(&name(rank), 2), "preferred", RACK);
            label.iter().fold(pod, |pod, label| pod.with(&format!("metadata labels {label}"), rank.to_string()))
        };
        let members = (0..12).map(|arrival| ranked(arrival * 7 % 12)).collect();
        let world = world(&["a1x", "b1x", "a2x", "b1y", "a1y", "b2x"], members, []);
        let nodes: Vec<_> = (0..12).map(|rank| world.node_of(&name(rank)).expect("a node")).collect();
        for (letters, domains) in [(1, 2), (2, 4), (3, 6)] {
            assert_eq!(nodes.chunk_by(|a, b| a[..letters] == b[..letters]).count(), domains, "{label:?}: {nodes:?}");
        }
    }
}

#[test]
fn a_replacement_waits_for_the_rack_of_its_peers() {
    let mut world = world(&["a1x", "a1y", "b1x"], in_one_rack(2, 4), []);
    let freed = world.node_of("x1").unwrap();
    world.delete("Pod", "x1");
    world.put_all([running(pod("squatter", 4), &freed), in_one_rack(3, 4).remove(2)]);
    world.run(10);
    assert_eq!(world.node_of("x2"), None, "the rack of the same name in block b is another");
    world.delete("Pod", "squatter");
    world.run(10);
    assert_eq!(world.node_of("x2"), Some(freed));
}

#[test]
fn the_groups_own_key_holds_for_all_members() {
    let group = native_group(json!({"gang": {"minCount": 2}}))
        .with("spec schedulingConstraints topology", json!([{"key": RACK}]));
    let mut world =
        World::new([racked("a1x"), racked("a2x"), node("plain"), group, native_member("x", 3), native_member("y", 4)]);
    assert_eq!(placed(&mut world), 0);
    world.put(racked("a2y"));
    assert_eq!(placed(&mut world), 2);
    assert!(["x", "y"].iter().all(|pod| world.node_of(pod).unwrap().starts_with("a2")));
}

#[test]
fn preemption_clears_the_cheapest_domain_and_nothing_outside_it() {
    let residents = [("a1x", 1), ("a1y", 9), ("a2x", 2), ("a2y", 3), ("b1x", 0)];
    let nodes = residents.map(|(node, _)| node);
    let residents = residents.map(|(node, priority)| running(pod(node, 4), node).with("spec priority", priority));
    let urgent = in_one_rack(2, 4).into_iter().map(|pod| pod.with("spec priority", 100)).collect();
    assert_eq!(world(&nodes, urgent, residents).terminating(), ["a2x", "a2y"]);
}

#[test]
fn the_message_names_the_key_and_the_roomiest_domain() {
    let world = world(&["a1x", "b1x", "b1y", "b2x"], in_one_rack(3, 4), []);
    let expected = format!("gang train cannot start: no {RACK} has room for its 3 pods; b/1 has room for the most, 2");
    assert!(world.messages["x0"].starts_with(&expected), "{:?}", world.messages);
}

#[test]
fn the_search_tells_apart_the_members_of_different_slices() {
    let sliced = |(rank, cores): (usize, u32)| {
        asking(member(&format!("x{rank}"), cores), "slice-required", RACK)
            .with("metadata annotations kueue.x-k8s.io/podset-slice-size", "2")
    };
    // Only x0 and x3 are large, and only x2 and x3 need the room of the larger node.
    let members = [(2, 2), (0, 3), (1, 1), (3, 3), (4, 2), (5, 2)].map(sliced).to_vec();
    let large = racked("a3x").with("status allocatable cpu", 5);
    let world = world(&["a1x", "a2x"], members, [large]);
    let nodes = ["x0", "x1", "x2", "x3", "x4", "x5"].map(|pod| world.node_of(pod).expect("a node"));
    assert!(nodes.chunks(2).all(|slice| slice[0] == slice[1]), "{nodes:?}");
}
