//! Gangs as victims, and gangs that evict.

use super::*;

/// A PodGroup, and its members as residents of the given names.
fn running_gang(name: &str, min_members: u32, members: &[(&str, u32)], priority: i32) -> Vec<Value> {
    let member = |&(pod, cores): &(&str, u32)| {
        resident(pod, cores, priority).with("metadata labels scheduling.x-k8s.io/pod-group", name)
    };
    [gang(min_members).with("metadata name", name)].into_iter().chain(members.iter().map(member)).collect()
}

/// A PodGroup, and `size` pending members of 4 cores each.
fn urgent_gang(size: u32) -> Vec<Value> {
    let member = |number: u32| {
        let pod = urgent(4).with("metadata name", format!("urgent{number}"));
        pod.with("metadata labels scheduling.x-k8s.io/pod-group", "urgent")
    };
    [gang(size).with("metadata name", "urgent")].into_iter().chain((0..size).map(member)).collect()
}

/// Schedules `objects` on nodes that are named by one letter each.
fn scheduled(nodes: &str, objects: &[Vec<Value>]) -> World {
    let mut world = World::new(nodes.chars().map(|name| node(&name.to_string())).chain(objects.concat()));
    world.run(0);
    world
}

/// Who is evicted for an urgent pod of 4 cores, which must be the same whether or not it is a gang of one.
fn evicted_for_one(nodes: &str, objects: &[Vec<Value>]) -> Vec<String> {
    let evicted = |incoming| scheduled(nodes, &[objects.concat(), incoming]).terminating();
    let victims = evicted(vec![urgent(4)]);
    assert_eq!(evicted(urgent_gang(1)), victims);
    victims
}

#[test]
fn a_small_gang_goes_before_a_large_one_of_lower_priority() {
    let large = running_gang("large", 3, &[("a-x1", 2), ("a-x2", 2), ("b-x3", 4)], 1);
    let small = running_gang("small", 2, &[("c-y1", 4), ("d-y2", 4)], 50);
    assert_eq!(evicted_for_one("abcd", &[large, small]), ["c-y1", "d-y2"]);
}

#[test]
fn a_gang_goes_only_if_every_member_may() {
    let mut members = running_gang("gang", 2, &[("a-x1", 4), ("b-x2", 4)], 1);
    members[2]["spec"]["priority"] = 100.into();
    assert!(evicted_for_one("ab", &[members]).is_empty());
}

#[test]
fn a_gang_keeps_the_minimum_of_each_task() {
    let spec = json!({"minMember": 1, "minTaskMember": {"master": 1}});
    let group = gang(1).with("apiVersion", "scheduling.volcano.sh/v1beta1").with("spec", spec);
    let task = |name, task, priority| {
        let annotations = json!({"scheduling.k8s.io/group-name": "gang", "volcano.sh/task-spec": task});
        resident(name, 4, priority).with("metadata annotations", annotations)
    };
    assert_eq!(evicted_for_one("ab", &[vec![group, task("a-x", "master", 1), task("b-x", "worker", 50)]]), ["b-x"]);
}

#[test]
fn a_gang_that_only_another_scheduler_could_place_still_goes_whole() {
    let spec = json!({"minMember": 2, "networkTopology": {"mode": "hard"}});
    let group = gang(2).with("apiVersion", "scheduling.volcano.sh/v1beta1").with("spec", spec);
    let member =
        |name| resident(name, 4, 1).with("metadata annotations", json!({"scheduling.k8s.io/group-name": "gang"}));
    assert_eq!(evicted_for_one("ab", &[vec![group, member("a-x"), member("b-x")]]), ["a-x", "b-x"]);
}

#[test]
fn room_is_made_for_the_member_that_may_evict_and_not_for_a_smaller_peer() {
    let mut members = urgent_gang(1);
    let peer = members[1].clone().with("metadata name", "peer").with("metadata uid", "peer").with("spec priority", 0);
    members.push(peer);
    members[2]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = 2.into();
    let residents = vec![resident("a-x", 2, 1), resident("a-y", 2, 1)];
    assert_eq!(scheduled("a", &[residents, members]).terminating(), ["a-x", "a-y"]);
}

#[test]
fn a_gang_survives_if_any_choice_of_members_can_stay() {
    // Beside the urgent pod there is room for 4 cores and 4 GPUs, which only the two least important members share well.
    let shapes = [(4, 1), (1, 4), (2, 2), (2, 2)];
    let mut members = running_gang("gang", 2, &[("z-x1", 4), ("z-x2", 1), ("z-x3", 2), ("z-x4", 2)], 1);
    for (member, (_, gpus)) in members[1..].iter_mut().zip(shapes) {
        member["spec"]["containers"][0]["resources"]["requests"]["example.com/gpu"] = gpus.into();
    }
    let large = node("z").with("status allocatable", json!({"cpu": 9, "example.com/gpu": 9, "pods": 9}));
    let incoming = |mut pods: Vec<Value>| {
        let requests = json!({"cpu": 5, "example.com/gpu": 5});
        pods.last_mut().unwrap()["spec"]["containers"][0]["resources"]["requests"] = requests;
        scheduled("", &[vec![large.clone()], members.clone(), pods]).terminating()
    };
    assert_eq!([incoming(vec![urgent(4)]), incoming(urgent_gang(1))], [["z-x1", "z-x2"]; 2]);
}

#[test]
fn the_room_that_a_victim_gang_frees_on_every_node_counts() {
    let wide = running_gang("wide", 3, &[("a-x1", 4), ("b-x2", 4), ("c-x3", 4)], 1);
    let first = running_gang("first", 2, &[("d-y1", 2), ("d-y2", 2)], 1);
    let second = running_gang("second", 2, &[("e-z1", 2), ("e-z2", 2)], 1);
    assert_eq!(scheduled("abcde", &[wide, first, second, urgent_gang(2)]).terminating(), ["a-x1", "b-x2", "c-x3"]);
}

#[test]
fn a_gang_draws_down_each_budget_once_for_all_its_members() {
    let residents = vec![resident("a-db1", 4, 1), resident("b-db2", 4, 2), resident("c-web", 4, 50), budget("db", 1)];
    assert_eq!(scheduled("abc", &[residents, urgent_gang(2)]).terminating(), ["a-db1", "c-web"]);
}

#[test]
fn a_gang_looks_elsewhere_once_a_victim_is_a_minute_overdue() {
    let residents = vec![resident("a-stuck", 4, 1), resident("b-x", 4, 2), resident("c-x", 4, 3)];
    let mut world = scheduled("abc", &[residents, urgent_gang(2)]);
    world.delete("Pod", "b-x");
    // This server gives its victims no grace period.
    world.run(59);
    assert_eq!(world.terminating(), ["a-stuck"]);
    world.run(2);
    assert_eq!(world.terminating(), ["a-stuck", "c-x"]);
    world.delete("Pod", "c-x");
    world.run(0);
    assert!(["urgent0", "urgent1"].iter().all(|pod| world.node_of(pod).is_some_and(|node| node != "a")));
}

#[test]
fn a_gang_with_nowhere_else_to_go_lets_the_room_of_an_overdue_victim_go() {
    let mut world = scheduled("ab", &[vec![resident("a-stuck", 4, 1)], urgent_gang(2), vec![pod("small", 1)]]);
    assert_eq!(world.node_of("small"), None);
    world.run(61);
    assert_eq!((world.engine.stats().nominations, world.node_of("small")), (0, Some("b".into())));
}
