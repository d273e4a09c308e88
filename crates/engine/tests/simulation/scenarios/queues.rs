//! Stories of queues.

use std::time::Duration;

use serde_json::{Value, json};
use stowage_apiserver::Lifetime;
use stowage_engine::Command;
use stowage_model::Queue;

use super::{Story, node, with};
use crate::generate::{DRIVER, GROUP, ZONE, object, plain_pod};

fn queue(name: &str, mut spec: Value) -> Value {
    spec["namespaceSelector"] = json!({});
    object("Queue", "", name, json!({"spec": spec}))
}

/// A service that goes at once when it is evicted.
fn queued(queue: &str, name: &str, millicores: u32) -> Value {
    let mut pod = with(plain_pod(name, millicores), "terminationGracePeriodSeconds", json!(0));
    pod["metadata"]["labels"][Queue::LABEL] = queue.into();
    pod
}

fn several(queue: &str, count: usize, millicores: u32) -> Vec<Value> {
    (0..count).map(|n| queued(queue, &format!("{queue}-{n}"), millicores)).collect()
}

/// A pod and its claim for one device.
fn with_device(pod: Value) -> [Value; 2] {
    let name = format!("for-{}", crate::server::name(&pod));
    let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
    let claim = object("ResourceClaim", "a", &name, json!({"spec": {"devices": {"requests": requests}}}));
    [claim, with(pod, "resourceClaims", json!([{"name": "gpu", "resourceClaimName": name}]))]
}

/// Nodes with one device each.
fn with_devices(nodes: &[&str]) -> Story {
    let mut story = Story::new(nodes);
    story.add([object("DeviceClass", "", "gpu", json!({"spec": {}}))]);
    story.add(nodes.iter().map(|node| {
        let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": [{"name": "gpu-0"}]});
        object("ResourceSlice", "", node, json!({"spec": spec}))
    }));
    story
}

#[test]
fn thousands_behind_a_limit_cost_few_attempts_when_one_pod_ends() {
    let mut story = Story::new(&["a"]);
    story.add([queue("team", json!({"limit": {"cpu": "200m"}}))]);
    story.add(several("team", 1000, 100));
    story.run();
    assert_eq!(story.bound().len(), 2);
    assert!(story.stored_message("team-999").starts_with("queue team has too little left of its limit of 0.2 cpu"));

    let (first, attempts) = (story.bound()[0].to_owned(), story.attempts);
    story.server.delete("Pod", &first);
    story.sync();
    story.run();
    assert_eq!((story.bound().len(), story.attempts - attempts), (2, 2));
}

#[test]
fn a_guarantee_is_taken_back_from_a_higher_priority_and_the_victim_is_told_why() {
    let mut story = Story::new(&["a"]);
    story.add([queue("guest", json!({})), queue("owner", json!({"guarantee": {"cpu": 1}}))]);
    story.add([with(queued("guest", "visit", 1000), "priority", json!(100))]);
    story.run();
    story.add([queued("owner", "train", 1000)]);
    let cause = story.others.iter().find_map(|command| match command {
        Command::Evict { cause, .. } => cause.as_deref(),
        _ => None,
    });
    assert_eq!(cause, Some("queue owner takes back guaranteed room that queue guest had borrowed"));
    assert_eq!((story.run(), story.bound()), (vec!["visit".into()], vec!["train"]));
}

#[test]
fn a_claimant_looks_elsewhere_a_minute_after_its_victims_grace_period() {
    for priority in [-10, 0, 100] {
        let mut story = Story::new(&["a", "b"]);
        story.add([queue("guest", json!({})), queue("owner", json!({"guarantee": {"cpu": 1}}))]);
        for node in ["a", "b"] {
            story.add([with(running("guest", node, 1000, node, 0), "priority", priority.into())]);
            story.server.set_lifetime(node, Lifetime { runs_for: None, grace_period: Duration::from_secs(30) });
        }
        story.add([queued("owner", "train", 1000)]);
        // The server's clock stands still, so no victim ever ends.
        let [first, meanwhile, second] = [0, 89, 1].map(|seconds| {
            story.wait(seconds);
            story.run()
        });
        assert_eq!((first.len(), meanwhile.len()), (1, 0));
        assert!(second.len() == 1 && second != first, "{second:?} after {first:?}, at the priority {priority}");
    }
}

/// A pod of `queue` that has run on `node` since this minute.
fn running(queue: &str, name: &str, millicores: u32, node: &str, minute: u32) -> Value {
    let mut pod = with(queued(queue, name, millicores), "nodeName", node.into());
    pod["status"]["startTime"] = format!("1970-01-01T00:{minute:02}:00Z").into();
    pod
}

/// The pods as the gang `name`, after its group.
fn as_gang(name: &str, mut pods: Vec<Value>) -> Vec<Value> {
    pods.iter_mut().for_each(|pod| pod["metadata"]["labels"][GROUP] = name.into());
    pods.insert(0, object("PodGroup", "a", name, json!({"spec": {"minMember": pods.len()}})));
    pods
}

#[test]
fn an_older_lone_pod_goes_if_that_brings_a_gang_within_the_guarantee() {
    for (guarantee, priority, victims) in
        [("2", 0, &["lone"][..]), ("1500m", 0, &["first", "second"]), ("2", 1, &["first", "second"])]
    {
        let mut story = Story::new(&["a", "b", "c"]);
        let queues = [("team", guarantee), ("owner", "1")];
        story.add(queues.map(|(name, cores)| queue(name, json!({"guarantee": {"cpu": cores}}))));
        story.add([with(running("team", "lone", 1000, "a", 1), "priority", priority.into())]);
        let members = vec![running("team", "first", 1000, "b", 2), running("team", "second", 1000, "c", 2)];
        story.add(as_gang("train", members));
        story.add([queued("owner", "claimant", 1000)]);
        let mut evicted = story.run();
        evicted.sort();
        assert_eq!(evicted, victims, "with a guarantee of {guarantee} and the priority {priority}");
    }
}

#[test]
fn a_small_gang_does_not_push_a_larger_pod_past_the_guarantee() {
    let mut story = Story::new(&["a", "b"]);
    story.add(["team", "owner"].map(|name| queue(name, json!({"guarantee": {"cpu": 1}}))));
    story.add([running("team", "large", 1000, "a", 1)]);
    story.add(as_gang("train", ["first", "second"].map(|name| running("team", name, 100, "b", 2)).into()));
    story.add([queued("owner", "claimant", 1000)]);
    story.run();
    assert_eq!(story.bound(), ["claimant", "large"]);
}

#[test]
fn a_pod_that_has_evicted_does_not_give_way_to_a_later_gang() {
    let mut story = Story::new(&["a"]);
    story.add([queue("guest", json!({})), queue("team", json!({"guarantee": {"cpu": 2}}))]);
    story.add([queue("owner", json!({"guarantee": {"cpu": 1}})), running("guest", "visit", 1000, "a", 0)]);
    story.add([queued("team", "evictor", 1000)]);
    assert_eq!(story.run(), ["visit"]);
    story.add([node("b"), node("c")]);
    story.add(as_gang("train", several("team", 2, 1000)));
    story.run_after(60);
    story.add([queued("owner", "claimant", 1000)]);
    story.run();
    assert_eq!(story.bound(), ["claimant", "evictor"]);
}

#[test]
fn a_queued_gang_clears_the_domain_whose_pods_started_last() {
    let mut story = Story::new(&[]);
    story.add([queue("guest", json!({})), queue("owner", json!({"guarantee": {"cpu": 1}}))]);
    for zone in ["east", "west"] {
        let mut node = node(zone);
        node["metadata"]["labels"][ZONE] = zone.into();
        story.add([node]);
    }
    story.add([running("guest", "old", 1000, "east", 1)]);
    story.add(["young-0", "young-1"].map(|name| running("guest", name, 500, "west", 2)));
    let mut members = several("owner", 2, 500);
    for member in &mut members {
        member["metadata"]["annotations"]["kueue.x-k8s.io/podset-required-topology"] = ZONE.into();
    }
    story.add(as_gang("train", members));
    story.run();
    assert_eq!(story.bound(), ["old", "owner-0", "owner-1"]);
}

#[test]
fn what_no_guarantee_covers_goes_by_weight() {
    let mut story = Story::new(&["a"]);
    story.add([queue("heavy", json!({"weight": 4})), queue("light", json!({}))]);
    story.add(several("light", 10, 100));
    story.run();
    story.add(several("heavy", 10, 100));
    assert_eq!(story.run().len(), 8);
    assert_eq!(story.engine.queues().iter().map(|queue| queue.used.cpu).collect::<Vec<_>>(), [800, 200]);
}

#[test]
fn room_under_a_parents_limit_is_taken_back_and_the_status_follows() {
    let mut story = Story::new(&["a"]);
    let child = |name| queue(name, json!({"parent": "lab", "guarantee": {"cpu": "100m"}}));
    story.add([queue("lab", json!({"limit": {"cpu": "200m"}})), child("first"), child("second")]);
    story.add(several("first", 2, 100));
    story.run();
    story.add(several("second", 2, 100));
    assert_eq!((story.run(), story.bound()), (vec!["first-1".into()], vec!["first-0", "second-0"]));
    story.run_after(1);
    let status = &story.server.get("Queue", "lab").expect("a queue")["status"];
    assert_eq!((&status["used"], &status["waitingPods"]), (&json!({"cpu": "200m"}), &json!(1)));
}

#[test]
fn a_borrower_keeps_its_room_for_its_minimum_runtime() {
    let mut story = Story::new(&["a"]);
    story.add([queue("guest", json!({"minRuntime": "5m"})), queue("owner", json!({"guarantee": {"cpu": 1}}))]);
    story.add([queued("guest", "visit", 1000)]);
    story.run();
    story.add([queued("owner", "train", 1000)]);
    assert!(story.run_after(299).is_empty());
    assert_eq!(story.run_after(1), ["visit"]);
}

#[test]
fn devices_count_against_a_limit_and_a_shared_claim_once() {
    let mut story = with_devices(&["a", "b"]);
    story.add([queue("team", json!({"limit": {"deviceclass/gpu": 1}}))]);
    let [claim, first] = with_device(queued("team", "first", 10));
    let sharer = with(queued("team", "sharer", 10), "resourceClaims", first["spec"]["resourceClaims"].clone());
    story.add([claim, first, sharer].into_iter().chain(with_device(queued("team", "third", 10))));
    story.run();
    assert_eq!(story.bound(), ["first", "sharer"]);
    assert!(story.stored_message("third").contains("limit of 1 deviceclass/gpu"));
}

#[test]
fn a_queued_pod_evicts_one_borrower_for_a_device() {
    let mut story = with_devices(&["a", "b"]);
    story.add([queue("guest", json!({})), queue("owner", json!({"guarantee": {"deviceclass/gpu": 1}}))]);
    story.add(several("guest", 2, 10).into_iter().flat_map(with_device));
    story.run();
    story.add(with_device(queued("owner", "train", 10)));
    assert_eq!(story.run().len(), 1);
    assert!(story.bound().contains(&"train"));
}

#[test]
fn a_gang_evicts_for_devices_and_a_plain_pod_does_not() {
    let mut story = with_devices(&["a", "b"]);
    let pod = |name, priority: i32| with(queued("", name, 10), "priority", json!(priority));
    story.add([pod("low-0", 0), pod("low-1", 0)].into_iter().flat_map(with_device));
    story.run();
    story.add(with_device(pod("plain", 5)));
    assert!(story.run().is_empty());

    let mut members = [pod("train-0", 9), pod("train-1", 9)];
    members.iter_mut().for_each(|member| member["metadata"]["labels"][GROUP] = "train".into());
    story.add([object("PodGroup", "a", "train", json!({"spec": {"minMember": 2}}))]);
    story.add(members.into_iter().flat_map(with_device));
    assert_eq!((story.run().len(), story.bound()), (2, vec!["train-0", "train-1"]));
}

#[test]
fn a_device_that_its_victim_never_frees_is_waited_for_for_30_seconds() {
    for is_gang in [false, true] {
        let mut story = with_devices(&["a", "b"]);
        let pod = |name, priority: i32| with(queued("team", name, 10), "priority", json!(priority));
        story.add([queue("team", json!({})), object("PodGroup", "a", "train", json!({"spec": {"minMember": 1}}))]);
        story.add([pod("low", 0), pod("middle", 1)].into_iter().flat_map(with_device));
        story.run();
        let mut train = pod("train", 9);
        if is_gang {
            train["metadata"]["labels"][GROUP] = "train".into();
        }
        story.add(with_device(train));
        assert_eq!(story.victims(), ["low"]);

        // The controller that would deallocate its claim is not run.
        story.others.clear();
        story.server.delete("Pod", "low");
        story.sync();
        story.wait(29);
        assert_eq!(story.victims(), [""; 0], "a gang: {is_gang}");
        story.wait(1);
        assert_eq!(story.victims(), ["middle"], "a gang: {is_gang}");
    }
}

#[test]
fn a_unit_that_comes_to_outrank_a_pod_claims_the_room_of_another_queues_leaving_one() {
    let mut story = Story::new(&["a", "b"]);
    let on = |node: &str, pod| with(pod, "nodeName", json!(node));
    let mut leaving = on("a", queued("guest", "leaving", 1000));
    leaving["metadata"]["deletionTimestamp"] = "1970-01-01T00:10:00Z".into();
    story.add([queue("guest", json!({})), queue("team", json!({})), leaving, on("b", queued("team", "peer", 500))]);
    story.add([queued("team", "train", 1000)]);
    let is_nominated = |command: &Command| matches!(command, Command::Report(it) if it.nominated_node.is_some());
    assert!(story.message("train").is_some() && !story.others.iter().any(is_nominated));

    story.add([with(queued("team", "filler", 100), "priority", json!(-10))]);
    assert_eq!(story.sent(), ["filler>b"]);
    assert!(story.others.iter().any(is_nominated));
}
