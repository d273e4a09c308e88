mod reports;
mod runs;
mod topology;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::world::{With, World, node, object, pod};

fn group(spec: Value) -> Value {
    object("PodGroup", "train").with("apiVersion", "scheduling.x-k8s.io/v1alpha1").with("spec", spec)
}

fn member(name: &str, cores: u32) -> Value {
    pod(name, cores).with("metadata labels scheduling.x-k8s.io/pod-group", "train")
}

fn native_group(policy: Value) -> Value {
    object("PodGroup", "train").with("apiVersion", "scheduling.k8s.io/v1beta1").with("spec schedulingPolicy", policy)
}

fn native_member(name: &str, cores: u32) -> Value {
    pod(name, cores).with("spec schedulingGroup podGroupName", "train")
}

fn running(pod: Value, node: &str) -> Value {
    pod.with("spec nodeName", node).with("status phase", "Running")
}

fn placed(world: &mut World) -> usize {
    world.run(10);
    world.engine.stats().placed_pods
}

#[test]
fn a_gang_of_either_kind_waits_for_its_group_and_for_room_for_all() {
    let labelled = (group(json!({"minMember": 2})), ["x", "y"].map(|name| member(name, 3)));
    let native = (native_group(json!({"gang": {"minCount": 2}})), ["x", "y"].map(|name| native_member(name, 3)));
    for (group, members) in [labelled, native] {
        let mut world = World::new(members.into_iter().chain([node("a")]));
        assert_eq!(placed(&mut world), 0);
        assert!(world.messages["x"].contains("waiting for PodGroup default/train"), "{:?}", world.messages);
        world.put(group);
        assert_eq!(placed(&mut world), 0);
        world.put(node("b"));
        assert_eq!(placed(&mut world), 2);
    }
}

#[test]
fn the_basic_policy_places_pods_singly() {
    let members = ["x", "y"].map(|name| native_member(name, 3));
    let mut world = World::new(members.into_iter().chain([node("a"), native_group(json!({"basic": {}}))]));
    assert_eq!(placed(&mut world), 1);
}

#[test]
fn a_constraint_that_is_not_implemented_is_named() {
    for (field, value) in [
        ("schedulingConstraints", json!({"topology": [{"key": "rack"}, {"key": "block"}]})),
        ("resourceClaims", json!([{"name": "fabric"}])),
        ("parentCompositePodGroupName", json!("parent")),
        ("schedulingPolicy", json!({"future": {}})),
    ] {
        let group = native_group(json!({"basic": {}})).with(&format!("spec {field}"), value);
        let mut world = World::new([node("a"), group, native_member("x", 1)]);
        assert_eq!(placed(&mut world), 0);
        assert!(world.messages["x"].contains(&format!("spec.{field}")), "{:?}", world.messages);
    }
}

#[test]
fn min_resources_must_be_free_in_the_cluster() {
    for (resource, wanted, free) in [("cpu", "7", 4), ("pods", "111", 110)] {
        let resources = json!({resource: wanted});
        let mut world =
            World::new([node("a"), group(json!({"minMember": 1, "minResources": resources})), member("x", 1)]);
        assert_eq!(placed(&mut world), 0);
        let message =
            format!("gang train needs {wanted} {resource} for its minResources, and the cluster has {free} free");
        assert_eq!(world.messages["x"], message);
        world.put(node("b"));
        assert_eq!(placed(&mut world), 1);
    }
}

#[test]
fn the_room_of_members_and_of_lower_pods_counts_towards_min_resources() {
    let lower = pod("y", 2).with("spec priority", -1);
    for (resident, expected) in [(member("y", 2), 3), (lower, 3), (pod("y", 2), 1)] {
        let group = group(json!({"minMember": 2, "minResources": {"cpu": "4"}}));
        let mut world = World::new([node("a"), group, resident.with("spec nodeName", "a")]);
        world.put_all([member("x", 1), member("z", 1)]);
        assert_eq!(placed(&mut world), expected);
    }
}

#[test]
fn a_gangs_timeout_does_not_undo_a_volume_that_still_has_time() {
    let class =
        object("StorageClass", "slow").with("provisioner", "x").with("volumeBindingMode", "WaitForFirstConsumer");
    let claim = object("PersistentVolumeClaim", "data").with("spec storageClassName", "slow");
    let waiter = member("y", 1).with("spec volumes", [json!({"persistentVolumeClaim": {"claimName": "data"}})]);
    let group = group(json!({"minMember": 2, "scheduleTimeoutSeconds": 15}));
    let mut world = World::new([node("a"), class, claim, group, member("x", 1), waiter]);
    assert_eq!([(); 3].map(|()| placed(&mut world)), [2, 2, 2]);
    world.run(580);
    assert_eq!(world.engine.stats().placed_pods, 0);
    assert_eq!(world.node_of("x"), None);
}

#[test]
fn the_status_follows_the_members_and_keeps_their_outcome() {
    for (end, phase, succeeded, failed) in [("Succeeded", "Finished", 2, 0), ("Failed", "Failed", 1, 1)] {
        let mut world = World::new([node("a"), group(json!({"minMember": 2})), member("x", 1)]);
        let status = |world: &mut World| {
            // The status is written a moment after the change.
            world.run(0);
            world.run(1);
            world.get("PodGroup", "train")["status"].take()
        };
        assert_eq!(status(&mut world)["phase"], "Pending");
        world.put(member("y", 1));
        assert_eq!(status(&mut world)["phase"], "Scheduling");
        world.edit("Pod", "x", "status phase", "Succeeded");
        world.edit("Pod", "y", "status phase", "Running");
        assert_eq!(status(&mut world), json!({"phase": "Running", "running": 1, "succeeded": 1, "failed": 0}));
        world.edit("Pod", "y", "status phase", end);
        let outcome = json!({"phase": phase, "running": 0, "succeeded": succeeded, "failed": failed});
        assert_eq!(status(&mut world), outcome);
        world.delete("Pod", "x");
        assert_eq!(status(&mut world), outcome);
    }
}
