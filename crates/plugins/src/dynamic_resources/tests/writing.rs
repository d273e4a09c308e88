//! What is written to claims and pods, and how it is undone.

use stowage_framework::{Progress, Release};

use super::*;

const NONE: Value = Value::Null;
const UNAVAILABLE: &str = "resourceclaim not available on the node";

fn users(world: &World, claim: &str) -> Vec<Value> {
    world.status(claim)["reservedFor"].as_array().into_iter().flatten().map(|user| user["name"].clone()).collect()
}

#[test]
fn a_device_is_taken_from_the_moment_that_it_is_reserved() {
    let mut world = World::new([slice("n", gpus(2), NONE), claim("a", NONE), claim("b", NONE)]);
    let reservations = ["a", "b"].map(|name| {
        let pod = world.pod(name, &[name]);
        let reservation = world.reserve(&pod, "n");
        world.assume(&reservation);
        reservation
    });
    assert_eq!(world.judge(NONE, "n"), "cannot allocate all claims");
    reservations.iter().for_each(|reservation| world.commit(reservation).unwrap());
    assert_eq!([world.given("a"), world.given("b")], [["r=n/g0"], ["r=n/g1"]]);
    assert_eq!(world.status("a")["reservedFor"], json!([{"resource": "pods", "name": "a", "uid": "a"}]));
    let finalizers = &world.stored("ResourceClaim", "a")["metadata"]["finalizers"];
    assert_eq!(*finalizers, json!(["resource.kubernetes.io/delete-protection"]));
}

#[test]
fn pods_that_share_a_claim_can_write_and_roll_back_in_any_order() {
    let mut world = World::new([slice("a", gpus(1), NONE), slice("b", gpus(1), NONE), claim("c", NONE)]);
    let (first, second) = (world.pod("first", &["c"]), world.pod("second", &["c"]));
    let early = world.reserve(&first, "a");
    world.assume(&early);
    assert_eq!(world.verdict(&second, "b"), UNAVAILABLE);
    let late = world.reserve(&second, "a");

    world.write(&early.rollback).unwrap();
    [&late, &early].into_iter().for_each(|reservation| world.commit(reservation).unwrap());
    assert_eq!(users(&world, "c"), ["second", "first"]);
    world.write(&early.rollback).unwrap();
    assert_eq!((users(&world, "c"), world.given("c")), (vec![json!("second")], vec!["r=a/g0".into()]));
    world.write(&late.rollback).unwrap();
    assert_eq!(*world.status("c"), json!({}));
}

#[test]
fn a_claim_that_changed_meanwhile_is_left_alone() {
    let mut world = World::new([slice("a", gpus(1), NONE), slice("b", gpus(1), NONE), claim("c", NONE)]);
    let pod = world.pod("p", &["c"]);
    let (ours, theirs) = (world.reserve(&pod, "a"), world.reserve(&pod, "b"));
    world.commit(&theirs).unwrap();
    assert_eq!(world.commit(&ours).unwrap_err(), "it has been given other devices");
    world.write(&ours.rollback).unwrap();
    assert_eq!((users(&world, "c"), world.given("c")), (vec![json!("p")], vec!["r=b/g0".into()]));

    // An allocation that was only read is neither cleared by a rollback nor put back once it is gone.
    let joined = world.reserve(&pod, "b");
    world.write(&joined.rollback).unwrap();
    assert_eq!((users(&world, "c").len(), world.given("c").len()), (0, 1));
    world.put(claim("c", NONE));
    assert_eq!(world.commit(&joined).unwrap_err(), "it has been deallocated");
}

#[test]
fn a_claim_that_is_being_deleted_takes_no_new_user_and_keeps_its_old_one() {
    let mut world = World::new([slice("n", gpus(1), NONE)]);
    let stored = world.place("c", NONE, "n");
    let other = world.pod("other", &["c"]);
    let late = world.reserve(&other, "n");
    let mut doomed = world.stored("ResourceClaim", "c").clone();
    doomed["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z");
    world.put(doomed);
    assert_eq!(world.write([&stored.steps[1].write]), Ok(()));
    assert_eq!(world.commit(&late).unwrap_err(), "it is being deleted");
}

#[test]
fn an_allocation_is_tied_to_the_nodes_that_reach_all_its_devices() {
    let rack =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]});
    let mut world = World::new([
        slice("p1", gpus(1), json!({"nodeName": null, "allNodes": true})),
        slice("p2", gpus(2), json!({"nodeName": null, "nodeSelector": rack})),
        slice("p3", json!([{"name": "g", "bindsToNode": true}]), json!({"nodeName": null, "allNodes": true})),
    ]);
    let mut nodes = |name, count| {
        world.place(name, json!({"count": count}), "a1");
        world.status(name)["allocation"]["nodeSelector"].clone()
    };
    assert_eq!([nodes("anywhere", 1), nodes("rack", 2)], [NONE, rack]);
    assert_eq!(nodes("pinned", 1)["nodeSelectorTerms"][0]["matchFields"][0]["values"], json!(["a1"]));
}

#[test]
fn only_a_claim_that_nobody_else_uses_is_deallocated() {
    let mut world = World::new([slice("n", gpus(1), NONE)]);
    world.place("c", NONE, "n");
    let (owner, other, plain) = (world.pod("c", &["c"]), world.pod("other", &["c"]), world.pod("plain", &[]));
    let relief = |pod, objected| world.plugin.release(pod, world.store.objects(), objected);
    assert_eq!(relief(&plain, false).message, "no new claims to deallocate");
    assert_eq!([relief(&other, true).message, relief(&owner, false).message], ["still not schedulable"; 2]);
    let freed = relief(&owner, true);
    world.write(&freed.writes).unwrap();
    assert_eq!((&*freed.message, world.status("c")), ("deallocation of ResourceClaim completed", &json!({})));
}

#[test]
fn a_pod_waits_for_binding_conditions_if_no_other_device_is_free() {
    let slow = json!([{"name": "g", "bindingConditions": ["Up"], "bindingFailureConditions": ["Down"]}]);
    let mut world = World::new([slice("a", slow, json!({"nodeName": "n"})), slice("n", gpus(1), NONE)]);
    assert!(world.place("quick", NONE, "n").condition.is_none());
    let (progress, patience) = world.place("slow", NONE, "n").condition.unwrap();
    assert_eq!((progress(world.store.objects()), patience), (Progress::Waiting, DEFAULT_BINDING_TIMEOUT));

    // The time runs from the allocation, across restarts, and an allocation that was never ready is not kept.
    world.now += DEFAULT_BINDING_TIMEOUT * 2;
    let pod = world.pod("slow", &["slow"]);
    let again = world.reserve(&pod, "n");
    assert_eq!(again.condition.as_ref().unwrap().1, Duration::ZERO);

    let mut report = |condition| {
        let mut claim = world.stored("ResourceClaim", "slow").clone();
        let conditions = json!([{"type": condition, "status": "True"}]);
        claim["status"]["devices"] = json!([{"driver": DRIVER, "pool": "a", "device": "g", "conditions": conditions}]);
        world.put(claim);
        progress(world.store.objects())
    };
    assert_eq!(report("Up"), Progress::Ready);
    assert!(matches!(report("Down"), Progress::Failed(cause) if cause.ends_with("reports Down")));
    assert_eq!(world.verdict(&pod, "n"), UNAVAILABLE);
    world.write(&again.rollback).unwrap();
    assert_eq!(*world.status("slow"), json!({}));
}

#[test]
fn a_late_pod_does_not_wait_for_a_device_that_became_ready_long_ago() {
    let mut world = World::new([slice("n", json!([{"name": "g", "bindingConditions": ["Up"]}]), NONE)]);
    world.place("c", NONE, "n");
    let mut ready = world.stored("ResourceClaim", "c").clone();
    let conditions = json!([{"type": "Up", "status": "True"}]);
    ready["status"]["devices"] = json!([{"driver": DRIVER, "pool": "n", "device": "g", "conditions": conditions}]);
    world.put(ready);
    world.now += DEFAULT_BINDING_TIMEOUT * 2;
    let late = world.pod("late", &["c"]);
    assert!(world.reserve(&late, "n").condition.is_none());
}

#[test]
fn each_share_has_its_own_id_and_amount() {
    let capacity = json!({"rate": {"value": "10G", "requestPolicy": {"default": "2G", "validValues": ["2G", "4G"]}}});
    let mut world =
        World::new([slice("n", json!([{"name": "g", "allowMultipleAllocations": true, "capacity": capacity}]), NONE)]);
    let [first, second] = [("a", "rate"), ("b", "gpu.example.com/rate")].map(|(name, capacity)| {
        world.place(name, json!({"capacity": {"requests": {capacity: "3G"}}}), "n");
        world.status(name)["allocation"]["devices"]["results"][0].clone()
    });
    assert_eq!([&first["consumedCapacity"], &second["consumedCapacity"]], [&json!({"rate": "4G"}); 2]);
    assert_ne!(first["shareID"], second["shareID"]);
    assert_eq!(world.judge(json!({"capacity": {"requests": {"rate": "3G"}}}), "n"), "cannot allocate all claims");
    assert_eq!(world.judge(NONE, "n"), "fits");
}

fn container(name: &str, gpus: u8) -> Value {
    json!({"name": name, "resources": {"requests": {"example.com/gpu": gpus}}})
}

fn serving(name: &str, created: &str) -> Value {
    let metadata = json!({"metadata": {"name": name, "creationTimestamp": format!("{created}-01-01T00:00:00Z")}});
    with(object("DeviceClass", name, json!({"extendedResourceName": "example.com/gpu"})), metadata)
}

#[test]
fn extended_resources_get_a_claim_where_the_node_has_none_of_its_own() {
    let mut world = World::new([slice("n", gpus(5), NONE), slice("small", gpus(4), NONE)]);
    let sidecar = with(container("side", 1), json!({"restartPolicy": "Always"}));
    let init = json!([sidecar, container("big", 4), container("little", 1)]);
    let pod =
        world.pod_of("p", json!({"initContainers": init, "containers": [container("none", 0), container("main", 2)]}));
    assert_eq!(world.demand(&pod), Ok(None));

    [serving("a", "2029"), serving("b", "2030"), serving("c", "2030")].into_iter().for_each(|class| world.put(class));
    assert_eq!(world.verdict(&pod, "small"), "cannot allocate all claims");
    assert!(world.plugin.reserve(&pod, &world.node("plugin"), world.store.objects(), world.now).unwrap().is_none());
    let reservation = world.reserve(&pod, "n");
    world.commit(&reservation).unwrap();

    let status = world.stored("Pod", "p")["status"]["extendedResourceClaimStatus"].clone();
    let mappings = status["requestMappings"].as_array().unwrap().iter();
    let mut mappings: Vec<_> =
        mappings.map(|it| format!("{}={}", it["containerName"], it["requestName"]).replace('"', "")).collect();
    mappings.sort();
    let expected = [("big", 1), ("big", 4), ("little", 4), ("main", 4), ("side", 0)];
    assert_eq!(mappings, expected.map(|(name, index)| format!("{name}=container-{index}-request-0")));
    let name = status["resourceClaimName"].as_str().unwrap();
    let request = &world.stored("ResourceClaim", name)["spec"]["devices"]["requests"][0];
    assert_eq!((world.given(name).len(), &request["exactly"]["deviceClassName"]), (5, &json!("b")));

    world.write(&reservation.rollback).unwrap();
    assert_eq!([world.stored("ResourceClaim", name), &world.stored("Pod", "p")["status"]], [&NONE, &json!({})]);
}

#[test]
fn a_claim_left_by_a_crash_is_deleted_before_another_is_made() {
    let mut world = World::new([slice("n", gpus(1), NONE), serving("a", "2030")]);
    let pod = world.pod_of("p", json!({"containers": [container("main", 1)]}));
    let reservation = world.reserve(&pod, "n");
    world.commit(&reservation).unwrap();
    assert_eq!(world.verdict(&pod, "plugin"), "cannot schedule extended resource claim");
    let relief = world.plugin.release(&pod, world.store.objects(), true);
    world.write(&relief.writes).unwrap();
    assert_eq!(world.verdict(&pod, "n"), "fits");
}
