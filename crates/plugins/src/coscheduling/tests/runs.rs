//! Who must start together as members come and go, and what `minResources` counts.

use super::*;

fn owned_by(pod: Value, job: &str) -> Value {
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": true});
    pod.with("metadata ownerReferences", [owner])
}

fn succeeded(pod: Value) -> Value {
    running(pod, "a").with("status phase", "Succeeded")
}

#[test]
fn during_a_run_the_members_that_exist_start_together() {
    let group = group(json!({"minMember": 4, "minResources": {"cpu": "100"}}));
    let mut world =
        World::new([node("a"), node("b"), group, running(member("x", 3), "a"), member("y", 3), member("z", 3)]);
    assert_eq!(placed(&mut world), 1, "y and z wait for each other");
    world.put(node("c"));
    assert_eq!(placed(&mut world), 3, "but neither for a fourth pod nor for minResources");
}

#[test]
fn succeeded_members_count_only_for_their_own_run() {
    let done = || owned_by(succeeded(member("x", 1)), "first");
    let deleted = done().with("metadata deletionTimestamp", "2030-01-01T00:00:00Z");
    for (peer, job, starts) in [(done(), "first", true), (done(), "second", false), (deleted, "first", false)] {
        let group = group(json!({"minMember": 2, "minResources": {"cpu": "100"}}));
        let mut world = World::new([node("a"), group, peer, owned_by(member("y", 1), job)]);
        assert_eq!(placed(&mut world), usize::from(starts), "{job}");
        if !starts {
            assert_eq!(world.messages["y"], "gang train has 1 of the 2 pods that it needs to start");
        }
    }
}

#[test]
fn a_terminating_member_is_no_run() {
    let leaving = running(member("x", 1), "a").with("metadata deletionTimestamp", "2030-01-01T00:00:00Z");
    let mut world = World::new([node("a"), group(json!({"minMember": 2})), leaving, member("y", 1)]);
    world.run(10);
    assert_eq!(world.node_of("y"), None);
}

#[test]
fn the_minimum_is_the_oldest_members_of_the_highest_priority() {
    let created = |name, day| member(name, 2).with("metadata creationTimestamp", format!("2030-01-0{day}T00:00:00Z"));
    let members = [created("w", 2), created("x", 3), created("y", 1), created("z", 4).with("spec priority", 1)];
    let mut world = World::new(members.into_iter().chain([node("a"), group(json!({"minMember": 2}))]));
    world.run(10);
    assert_eq!(["w", "x", "y", "z"].map(|pod| world.node_of(pod).is_some()), [false, false, true, true]);
}

#[test]
fn a_gang_size_makes_a_gang_of_a_jobset_or_of_an_owner() {
    let sized =
        |name, job, size| owned_by(pod(name, 1), job).with("metadata annotations stowage.scheduler/gang-size", size);
    let mut world = World::new([node("a"), sized("x", "one", "2"), sized("y", "two", "2"), sized("z", "three", "0")]);
    assert_eq!(placed(&mut world), 0);
    assert!(world.messages["z"].contains("must be a positive number"), "{:?}", world.messages);
    for name in ["x", "y"] {
        world.edit("Pod", name, "metadata labels jobset.sigs.k8s.io/jobset-name", "set");
    }
    assert_eq!(placed(&mut world), 2);
}

#[test]
fn min_resources_leaves_out_nodes_that_take_no_pods() {
    let unreachable = json!([{"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}]);
    for unusable in [node("b").with("spec unschedulable", true), node("b").with("spec taints", unreachable)] {
        let group = group(json!({"minMember": 1, "minResources": {"cpu": "5"}}));
        let mut world = World::new([node("a"), unusable, group, member("x", 1)]);
        assert_eq!(placed(&mut world), 0);
        assert!(world.messages["x"].ends_with("the cluster has 4 free"), "{:?}", world.messages);
    }
}

#[test]
fn what_a_running_gang_has_yet_to_use_is_not_free_for_another() {
    let wanting = |cores: u32| group(json!({"minMember": 1, "minResources": {"cpu": cores}}));
    let driver = running(pod("driver", 1), "a").with("metadata labels scheduling.x-k8s.io/pod-group", "spark");
    let spark = wanting(3).with("metadata name", "spark");
    let mut world = World::new([node("a"), spark, driver, wanting(2), member("x", 1)]);
    assert_eq!(placed(&mut world), 1);
    assert!(world.messages["x"].ends_with("has 3 free, with 2 still owed to running gangs"), "{:?}", world.messages);
    world.edit("Pod", "driver", "status phase", "Succeeded");
    world.run(10);
    assert!(world.node_of("x").is_some());
}

#[test]
fn min_resources_counts_devices_that_serve_an_extended_resource() {
    let slice = |node: &str| {
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let devices = json!([{"name": "gpu-0"}, {"name": "gpu-1"}]);
        let spec = json!({"driver": "example.com", "nodeName": node, "pool": pool, "devices": devices});
        object("ResourceSlice", node).with("spec", spec)
    };
    let class = object("DeviceClass", "gpu").with("spec extendedResourceName", "example.com/gpu");
    let group = group(json!({"minMember": 1, "minResources": {"example.com/gpu": 3}}));
    let profile = crate::default_profile("stowage", &crate::registry(), &json!({})).unwrap();
    let mut world = World::with_profile(profile, [node("a"), node("b"), class, slice("a"), group, member("x", 1)]);
    assert_eq!(placed(&mut world), 0);
    assert!(world.messages["x"].ends_with("the cluster has 2 free"), "{:?}", world.messages);
    world.put(slice("b"));
    assert_eq!(placed(&mut world), 1);
}

#[test]
fn members_share_a_new_volume() {
    let class =
        object("StorageClass", "nfs").with("provisioner", "x").with("volumeBindingMode", "WaitForFirstConsumer");
    for (mode, cores, nodes) in [("ReadWriteMany", 3, 2), ("ReadWriteOnce", 2, 1)] {
        let spec = json!({"storageClassName": "nfs", "accessModes": [mode]});
        let claim = object("PersistentVolumeClaim", "data").with("spec", spec.clone());
        let mounts = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
        let mut world = World::new([node("a"), node("b"), class.clone(), claim, group(json!({"minMember": 2}))]);
        world.put_all(["x", "y"].map(|name| member(name, cores).with("spec volumes", mounts.clone())));
        assert_eq!((placed(&mut world), world.node_of("x")), (2, None), "{mode}");

        world.put(object("PersistentVolume", "disk").with("spec", spec));
        let claim = world.get("PersistentVolumeClaim", "data").with("spec volumeName", "disk");
        world.put(claim.with("metadata annotations pv.kubernetes.io/bind-completed", "yes"));
        world.run(1);
        assert_eq!(BTreeSet::from(["x", "y"].map(|pod| world.node_of(pod).expect("a node"))).len(), nodes, "{mode}");
    }
}
