//! What is said about a gang: its group's status, its members' messages, and the counts behind the metrics.

use std::time::Duration;

use super::*;

/// The status is written a moment after a change.
fn phase(world: &mut World, group: &Value) -> Value {
    world.run(0);
    world.run(1);
    world.stored(group)["status"]["phase"].take()
}

fn volcano_group(spec: Value) -> Value {
    group(spec).with("apiVersion", "scheduling.volcano.sh/v1beta1")
}

fn task(name: &str, task: &str) -> Value {
    pod(name, 1)
        .with("metadata annotations", json!({"scheduling.k8s.io/group-name": "train", "volcano.sh/task-spec": task}))
}

#[test]
fn the_phase_recovers_from_a_failed_member_and_outlives_the_last_pod() {
    let group = group(json!({"minMember": 2}));
    let mut world = World::new([node("a"), group.clone(), running(member("x", 1), "a"), running(member("y", 1), "a")]);
    world.edit("Pod", "y", "status phase", "Failed");
    assert_eq!(phase(&mut world, &group), "Failed");
    world.put(running(member("z", 1), "a"));
    assert_eq!(phase(&mut world, &group), "Running");
    ["x", "y", "z"].iter().for_each(|pod| world.delete("Pod", pod));
    assert_eq!(phase(&mut world, &group), "Pending");
    assert_eq!(world.stored(&group)["status"]["running"], 0);
}

#[test]
fn a_volcano_group_runs_once_each_task_has_its_minimum() {
    let group = volcano_group(json!({"minMember": 1, "minTaskMember": {"master": 1}}));
    let mut world = World::new([node("a"), group.clone(), task("x", "worker")]);
    assert_eq!(placed(&mut world), 0);
    world.run(10);
    assert_eq!(world.messages["x"], "gang train has no master pod, and needs 1 to start");
    world.put(task("y", "master"));
    assert_eq!(placed(&mut world), 2);
    for (pod, state, expected) in [
        ("x", "Running", "Inqueue"),
        ("y", "Running", "Running"),
        ("y", "Succeeded", "Running"),
        ("x", "Succeeded", "Completed"),
    ] {
        world.edit("Pod", pod, "status phase", state);
        assert_eq!(phase(&mut world, &group), expected, "once {pod} is {state}");
    }
}

#[test]
fn only_a_profile_named_volcano_answers_for_a_group_without_pods() {
    for (name, expected) in [("stowage", Value::Null), ("volcano", "Inqueue".into())] {
        let profile = crate::default_profile(name, &crate::registry(), &json!({})).unwrap();
        let group = volcano_group(json!({"minMember": 2}));
        assert_eq!(phase(&mut World::with_profile(profile, [group.clone()]), &group), expected);
    }
}

#[test]
fn the_message_describes_the_cluster_as_it_is_in_numbers() {
    for (members, cores, expected) in [
        (
            2,
            4,
            "it needs 2 pods together, and none fits. It needs 4 cpu free for each of 2 pods; 6 are free, but no node has more than 3",
        ),
        (
            3,
            2,
            "it needs 3 pods together, and only 2 fit. It needs 2 cpu free for each of 3 pods; 6 are free, which is room for 2",
        ),
        (1, 4, "its pod does not fit. It needs a node with 4 cpu free; 6 are free, but no node has more than 3"),
    ] {
        let mut world = World::new([node("a"), node("b"), running(pod("p", 1), "a"), running(pod("q", 1), "b")]);
        world.put(group(json!({"minMember": members})));
        world.put_all((0..members).map(|number| member(&format!("x{number}"), cores)));
        world.run(10);
        let message = &world.messages["x0"];
        assert!(message.starts_with(&format!("gang train cannot start: {expected}. For x")), "{message}");
    }
}

#[test]
fn a_gang_counts_as_waiting_only_while_it_has_its_pods_and_cannot_start() {
    let waiting = |world: &mut World| {
        world.run(10);
        let stats = world.engine.stats();
        (stats.waiting_gangs, stats.oldest_gang_since)
    };
    let mut world = World::new([node("a"), member("x", 3)]);
    assert_eq!(waiting(&mut world), (0, None), "its group is missing");
    world.put(group(json!({"minMember": 2})));
    assert_eq!(waiting(&mut world), (0, None), "a member is missing");
    world.put_all([member("y", 3), member("surplus", 3)]);
    assert_eq!(waiting(&mut world), (1, Some(Duration::ZERO)));
    world.put(node("b"));
    assert_eq!(waiting(&mut world), (0, None), "only a member beyond the minimum is left");
}
