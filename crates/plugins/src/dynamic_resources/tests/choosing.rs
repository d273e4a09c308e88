//! Which devices a pod gets, and what it is told if it gets none.

use super::*;

const UNMET: &str = "cannot allocate all claims";
const NONE: Value = Value::Null;

#[test]
fn a_pod_is_held_until_its_claims_can_be_used() {
    let mut world = World::new([]);
    let hold = |world: &World, pod: &Pod| match world.demand(pod) {
        Err(Refusal::Hold(cause)) => cause,
        other => panic!("{other:?}"),
    };
    let pod = world.pod("p", &["c"]);
    assert_eq!(hold(&world, &pod), "resourceclaim \"c\" not found");
    world.put(with(claim("c", NONE), json!({"metadata": {"name": "c", "deletionTimestamp": "2030-01-01T00:00:00Z"}})));
    assert_eq!(hold(&world, &pod), "resourceclaim \"c\" is being deleted");

    world.put(claim("c", NONE));
    let spec = json!({"resourceClaims": [{"name": "own", "resourceClaimTemplateName": "t"}]});
    let pod = world.pod_of("p", spec.clone());
    assert_eq!(hold(&world, &pod), "the resourceclaim for \"own\" is not created yet");
    let status = json!({"status": {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "c"}]}});
    let pod = world.decoder.pod(&with(object("Pod", "p", spec), status).to_string()).unwrap();
    assert_eq!(hold(&world, &pod), "resourceclaim \"c\" was not created for this pod");
}

#[test]
fn a_claim_that_no_node_can_meet_refuses_the_whole_pod() {
    let refusal = |wish| {
        let mut world = World::new([claim("c", wish)]);
        let pod = world.pod("p", &["c"]);
        world.demand(&pod).unwrap_err()
    };
    let error = |text: &str| Refusal::Error(format!("claim default/c: {text}"));
    let absent = "request r: device class tpu does not exist";
    assert_eq!(refusal(json!({"deviceClassName": "tpu"})), Refusal::Unschedulable(absent.into()));
    assert_eq!(refusal(json!({"count": 33})), error("number of requested devices 33 exceeds the claim limit of 32"));
    assert_eq!(refusal(json!({"derivedAttributes": [{}]})), error("request r: derivedAttributes is not supported"));
    let misspelt = "request r: selector #0: CEL compile error: line 1, column 1: a device has no field `drive`";
    assert_eq!(refusal(selecting("device.drive == ''")), error(misspelt));
}

#[test]
fn unreadable_taint_rules_stop_allocation() {
    let mut world = World::new([claim("c", NONE)]);
    world.store.set_unavailable(Kind::of::<DeviceTaintRule>(), Some("forbidden".into()));
    let pod = world.pod("p", &["c"]);
    assert_eq!(world.demand(&pod), Err(Refusal::Error("devicetaintrules cannot be read: forbidden".into())));
}

#[test]
fn like_claims_give_one_input_until_their_class_changes() {
    let mut world = World::new([claim("a", NONE), claim("b", NONE), slice("n", gpus(1), NONE)]);
    let (first, second) = (world.pod("a", &["a"]), world.pod("b", &["b", "b"]));
    let before = world.demand(&first);
    assert_eq!(before, world.demand(&second));
    world.put(object("DeviceClass", "gpu", selecting("GPU.index > 0")));
    assert_ne!(before, world.demand(&second));
    assert_eq!(world.verdict(&second, "n"), UNMET);
}

#[test]
fn a_selector_fails_only_on_a_device_that_is_free() {
    let devices = json!([{"name": "bare"}, {"name": "full", "attributes": {"index": {"int": 1}}}]);
    let mut world = World::new([slice("n", devices, NONE)]);
    let error = "error: request r: selector #0: CEL runtime error: no such key: index";
    assert_eq!(world.judge(selecting("GPU.index == 1"), "n"), error);
    world.place("first", NONE, "n");
    assert_eq!(world.judge(selecting("GPU.index == 1"), "n"), "fits");
}

#[test]
fn only_complete_and_valid_pools_of_the_newest_generation_give_devices() {
    let part = |name: &str, node: &str, generation: u8, devices: Value| {
        let pool = json!({"name": "p", "generation": generation, "resourceSliceCount": 2});
        slice(name, devices, json!({"nodeName": node, "pool": pool}))
    };
    let mut world = World::new([part("one", "a", 1, gpus(1))]);
    assert_eq!(world.judge(NONE, "a"), UNMET);
    assert!(world.judge(json!({"allocationMode": "All"}), "a").ends_with("/p is currently being updated"));
    world.put(part("two", "b", 1, gpus(1)));
    assert_eq!(world.judge(NONE, "a"), "invalid resource pools were encountered");
    world.put(part("two", "b", 1, json!([{"name": "other"}])));
    assert_eq!([world.judge(NONE, "a"), world.judge(json!({"count": 2}), "a")], ["fits", UNMET]);
    world.put(part("three", "b", 2, gpus(1)));
    assert_eq!(world.judge(NONE, "a"), UNMET);
}

#[test]
fn a_large_pool_is_invalid_only_if_it_repeats_a_name() {
    let rng = &mut fastrand::Rng::with_seed(0);
    for repeats in [false, true].repeat(10) {
        let mut names = Vec::from_iter(0..rng.usize(129..512));
        let (earlier, later) = (rng.usize(..128), rng.usize(128..names.len()));
        if repeats {
            names[later] = earlier;
        }
        let pool = json!({"name": "p", "generation": 1, "resourceSliceCount": names.len().div_ceil(128)});
        let mut world = World::new(names.chunks(128).enumerate().map(|(part, names)| {
            let devices = names.iter().map(|name| json!({"name": format!("g{name}")})).collect();
            slice(&format!("part-{part}"), devices, json!({"nodeName": "n", "pool": pool}))
        }));
        assert_eq!(world.judge(NONE, "n"), if repeats { "invalid resource pools were encountered" } else { "fits" });
    }
}

#[test]
fn a_partition_counts_against_its_counters_on_every_node() {
    let half = |name: &str, node: &str, set: &str| {
        let consumes = json!([{"counterSet": set, "counters": {"memory": {"value": "20Gi"}}}]);
        json!({"name": name, "nodeName": node, "consumesCounters": consumes})
    };
    let counters = json!([{"name": "card", "counters": {"memory": {"value": "30Gi"}}}]);
    let extra = json!({"nodeName": null, "perDeviceNodeSelection": true, "sharedCounters": counters});
    let mut world = World::new([slice("p", json!([half("x", "a", "card"), half("y", "b", "card")]), extra.clone())]);
    assert_eq!([world.judge(NONE, "b"), world.judge(NONE, "c")], ["fits", UNMET]);
    world.place("first", NONE, "a");
    assert_eq!(world.judge(NONE, "b"), UNMET);
    world.put(slice("p", json!([half("y", "b", "lost")]), extra));
    assert_eq!(world.judge(NONE, "b"), "invalid resource pools were encountered");
}

#[test]
fn a_rule_taints_the_devices_that_it_selects() {
    let verdict = |selector: Value, effect: &str, wish: Value| {
        let spec = json!({"deviceSelector": selector, "taint": {"key": "k", "effect": effect}});
        World::new([slice("n", gpus(1), NONE), object("DeviceTaintRule", "rule", spec)]).judge(wish, "n")
    };
    assert_eq!(verdict(NONE, "NoSchedule", NONE), UNMET);
    assert_eq!(verdict(NONE, "None", NONE), "fits");
    assert_eq!(verdict(NONE, "NoExecute", json!({"adminAccess": true})), UNMET);
    assert_eq!(verdict(NONE, "NoExecute", json!({"tolerations": [{"key": "k", "operator": "Exists"}]})), "fits");
    assert_eq!(verdict(json!({"driver": DRIVER, "pool": "n", "device": "g0"}), "NoSchedule", NONE), UNMET);
    for field in ["driver", "pool", "device"] {
        assert_eq!(verdict(json!({field: "other"}), "NoSchedule", NONE), "fits");
    }
    assert!(verdict(json!({"deviceClassName": "x"}), "NoSchedule", NONE).contains("deviceSelector.deviceClassName"));
}

#[test]
fn a_field_that_is_not_honoured_is_named_unless_another_device_will_do() {
    let verdict = |device: Value, extra: Value, wish: Value| {
        World::new([slice("n", json!([with(json!({"name": "g"}), device)]), extra)]).judge(wish, "n")
    };
    let error = |field| format!("error: device {DRIVER}/n/g is subject to {field}, which is not supported");
    let cpu = json!({"nodeAllocatableResources": {"cpu": {}}});
    assert_eq!(verdict(cpu.clone(), NONE, NONE), error("nodeAllocatableResources"));
    assert_eq!(verdict(NONE, json!({"skipNodeOperations": ["*"]}), NONE), error("skipNodeOperations"));
    let grouped = json!({"consumesCounters": [{"counterSet": "s", "compatibilityGroups": ["mig"]}]});
    let sets = json!({"sharedCounters": [{"name": "s"}]});
    assert_eq!(verdict(grouped, sets, NONE), error("consumesCounters.compatibilityGroups"));
    let list = json!({"attributes": {"roots": {"ints": [1]}}});
    assert!(
        verdict(list.clone(), NONE, selecting("1 in GPU.roots")).ends_with("roots uses ints, which is not supported")
    );
    assert_eq!(verdict(list, NONE, selecting("!has(GPU.model)")), "fits");
    let devices = json!([with(json!({"name": "a"}), cpu), {"name": "b"}]);
    assert_eq!(World::new([slice("n", devices, NONE)]).judge(NONE, "n"), "fits");
}

#[test]
fn an_earlier_choice_scores_higher() {
    let choices = [("two", 2), ("one", 1)].map(|(name, count)| wish(json!({"name": name, "count": count})));
    let ranked =
        object("ResourceClaim", "c", json!({"devices": {"requests": [{"name": "r", "firstAvailable": choices}]}}));
    let mut world = World::new([ranked, claim("plain", NONE), slice("a", gpus(2), NONE), slice("b", gpus(1), NONE)]);
    let (pod, plain) = (world.pod("p", &["c"]), world.pod("q", &["plain"]));
    let input =
        |pod| Score::prepare(&world.plugin, &Context::new(pod, &Nodes::default(), world.store.objects())).unwrap();
    let keys = ["a", "b", "c"].map(|node| world.plugin.score(&input(&pod).unwrap(), world.view(&world.node(node))));
    let normalize = DynamicResources::NORMALIZE.unwrap();
    assert_eq!(keys.map(|key| normalize(key, KeyRange { min: 0, max: 8 })), [100, 87, 0]);
    assert_eq!(input(&plain), None);
}

#[test]
fn too_few_devices_are_noticed_early_and_a_hard_search_is_cut_short() {
    let requests =
        |count| Value::from_iter((0..count).map(|n| json!({"name": format!("r{n}"), "exactly": wish(NONE)})));
    let paired = (0..40).map(|n| json!({"name": format!("g{n}"), "attributes": {"card": {"int": n / 2}}}));
    let mut world = World::new([slice("a", gpus(31), NONE), slice("b", paired.collect(), NONE)]);
    assert_eq!(world.judge(json!({"count": 32}), "a"), UNMET);

    world.put(object("ResourceClaim", "c", json!({"devices": {"requests": requests(17)}})));
    world.put(claim("d", json!({"count": 15})));
    let pod = world.pod("p", &["c", "d"]);
    assert_eq!(world.verdict(&pod, "a"), UNMET);

    let constraints = json!([{"distinctAttribute": "gpu.example.com/card"}]);
    world.put(object("ResourceClaim", "c", json!({"devices": {"requests": requests(21), "constraints": constraints}})));
    assert_eq!(world.verdict(&pod, "b"), "timed out trying to allocate devices");
}

#[test]
fn asking_for_all_is_an_error_if_it_can_never_work() {
    let mut world = World::new([slice("a", gpus(33), NONE), slice("b", gpus(2), NONE)]);
    assert!(world.judge(json!({"allocationMode": "All"}), "a").ends_with("devices 33 exceeds the claim limit of 32"));
    let mut all = claim("c", json!({"allocationMode": "All"}));
    all["spec"]["devices"]["constraints"] = json!([{"matchAttribute": "gpu.example.com/index"}]);
    world.put(all);
    let pod = world.pod("p", &["c"]);
    assert!(world.verdict(&pod, "b").ends_with("device g1 because a claim constraint would not be satisfied"));
}
