//! Another scheduler's allocations, beside ours.

use stowage_model::Uid;

use super::*;

/// A claim that holds `device` of the pool `a`, for the pod of the same name.
fn holding(name: &str, device: &str, extra: Value) -> Value {
    let result = with(json!({"request": "r", "driver": DRIVER, "pool": "a", "device": device}), extra);
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"uid": name}]});
    with(claim(name, json!({})), json!({"status": status}))
}

/// The objection to `proposed`, where only the pod `ours` is ours.
fn objection(devices: Value, extra: Value, holders: &[Value], proposed: Value) -> Option<String> {
    let mut world = World::new([slice("a", devices, extra)].into_iter().chain(holders.iter().cloned()));
    let ours = Arc::new(world.pod("ours", &["ours"]));
    let proposed = Kind::of::<ResourceClaim>().decode(&proposed.to_string(), &world.decoder.interner).unwrap();
    let our_pod = |uid: &Uid| (*uid == ours.uid).then(|| Arc::clone(&ours));
    world.plugin.objection_to(&*proposed, world.store.objects(), &our_pod)
}

#[test]
fn only_a_device_of_ours_is_refused() {
    let holders = [holding("ours", "g0", json!({})), holding("theirs", "g1", json!({}))];
    let ask = |device, extra| objection(gpus(3), json!({}), &holders, holding("late", device, extra));
    let message = ask("g0", json!({})).unwrap();
    assert!(message.contains("device g0") && message.contains("pod default/ours came first"), "{message}");
    assert_eq!(ask("g0", json!({"adminAccess": true})), None);
    for device in ["g1", "g2", "unknown"] {
        assert_eq!(ask(device, json!({})), None, "{device}");
    }
}

#[test]
fn a_device_that_seems_to_be_theirs_cannot_excuse_one_of_ours() {
    let holders = [holding("ours", "g0", json!({})), holding("never-stored", "g1", json!({}))];
    for devices in [["g1", "g0"], ["g0", "g1"]] {
        let results = devices.map(|device| json!({"request": "r", "driver": DRIVER, "pool": "a", "device": device}));
        let pair = with(claim("late", json!({})), json!({"status": {"allocation": {"devices": {"results": results}}}}));
        let message = objection(gpus(3), json!({}), &holders, pair).unwrap();
        assert!(message.contains("device g0"), "{message}");
    }
}

#[test]
fn a_share_is_refused_only_if_ours_has_taken_its_capacity() {
    let devices = json!([{"name": "g", "allowMultipleAllocations": true, "capacity": {"memory": {"value": "10"}}}]);
    let share =
        |name: &str, amount: &str| holding(name, "g", json!({"shareID": name, "consumedCapacity": {"memory": amount}}));
    let holders = [share("ours", "4"), share("theirs", "2")];
    let is_refused = |amount| objection(devices.clone(), json!({}), &holders, share("late", amount)).is_some();
    assert_eq!(["4", "5", "8", "9", "11"].map(is_refused), [false, true, true, true, false]);
}

#[test]
fn a_partition_is_refused_if_ours_has_used_up_its_counters() {
    let counters = |amount: &str| json!({"memory": {"value": amount}});
    let partition =
        |name, amount| json!({"name": name, "consumesCounters": [{"counterSet": "s", "counters": counters(amount)}]});
    let devices = json!([partition("left", "4"), partition("right", "4"), partition("whole", "8")]);
    let sets = json!({"sharedCounters": [{"name": "s", "counters": counters("8")}]});
    let holders = [holding("ours", "left", json!({}))];
    let is_refused =
        |name| objection(devices.clone(), sets.clone(), &holders, holding("late", name, json!({}))).is_some();
    assert_eq!(["right", "whole"].map(is_refused), [false, true]);
}
