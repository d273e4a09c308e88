//! Stories of gangs.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use stowage_engine::{BindOutcome, Command, Event, RequestError, Ticket, WriteOutcome};
use stowage_framework::host::NodeState;

use super::{Story, node, with};
use crate::generate::{GROUP, HOST, ZONE, object, plain_pod, volume};

fn member(gang: &str, name: &str, millicores: u32) -> Value {
    let mut pod = plain_pod(name, millicores);
    pod["metadata"]["labels"][GROUP] = gang.into();
    pod
}

/// A group, and then its members of one core each.
fn gang(name: &str, size: usize) -> Vec<Value> {
    let group = object("PodGroup", "a", name, json!({"spec": {"minMember": size, "scheduleTimeoutSeconds": 20}}));
    [group].into_iter().chain((0..size).map(|n| member(name, &format!("{name}-{n}"), 1000))).collect()
}

#[test]
fn a_group_has_one_write_of_its_status_open_at_a_time() {
    let writes = |story: &Story| -> Vec<Ticket> {
        let tickets = story.others.iter().map(|command| match command {
            Command::Write { ticket, .. } => Some(*ticket),
            _ => None,
        });
        tickets.flatten().collect()
    };
    let mut story = Story::new(&["a", "b"]);
    story.add(gang("train", 2));
    for _ in 0..2 {
        story.wait(1);
        story.accept();
    }
    story.wait(1);
    let [open] = writes(&story)[..] else { panic!("not one write") };
    story.tell([Event::Written(open, WriteOutcome { versions: Vec::new(), error: Some("refused".into()) })]);
    story.wait(2);
    assert_eq!(writes(&story).len(), 2, "a refused status is written again, though no member has changed");
}

#[test]
fn a_gang_member_whose_binding_is_refused_keeps_its_node() {
    let mut story = Story::new(&["a", "b"]);
    story.add(gang("train", 2));
    story.accept();
    let sent = story.sent();
    story.answer(BindOutcome::Refused(RequestError::default()));
    story.add([plain_pod("single", 1000)]);
    story.wait(1);
    assert_eq!(story.sent(), sent);
}

#[test]
fn a_surplus_member_is_placed_after_its_gang_has_started_without_it() {
    let mut story = Story::new(&["a", "b", "c"]);
    story.add([member("train", "small", 100)].into_iter().chain(gang("train", 2)));
    assert_eq!(story.sent().len(), 3);
}

/// A gang of two on the nodes `a` and `b`, of which one waits for a volume.
fn gang_awaiting_a_volume() -> Story {
    let mut story = Story::new(&["a", "b"]);
    let class = json!({"provisioner": "example.com", "volumeBindingMode": "WaitForFirstConsumer"});
    let claim = json!({"spec": {"storageClassName": "slow", "resources": {"requests": {"storage": "1Gi"}}}});
    story.add([object("StorageClass", "", "slow", class), object("PersistentVolumeClaim", "a", "data", claim)]);
    let mut objects = gang("train", 2);
    objects[1]["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    story.add(objects);
    story
}

#[test]
fn a_gang_whose_node_goes_bad_while_it_waits_binds_nobody() {
    let mut story = gang_awaiting_a_volume();
    let write = story.others.extract_if(.., |command| matches!(command, Command::Write { .. })).next();
    let reply = story.server.answer(write.expect("a write"));
    story.tell(reply);
    let has_no_claim = |node: &&NodeState| node.pods().iter().all(|pod| pod.template.claims.is_empty());
    let spoilt = story.engine.nodes().find(has_no_claim).expect("a node").node().name.clone();
    story.server.edit("Node", &spoilt, |node| node["spec"]["unschedulable"] = true.into());
    story.sync();
    story.server.put(volume("disk", "slow", HOST, if spoilt == "a" { "b" } else { "a" }));
    story.server.edit("PersistentVolumeClaim", "data", |claim| {
        claim["spec"]["volumeName"] = "disk".into();
        claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
    });
    story.sync();
    assert_eq!((story.engine.stats().assumed_pods, story.sent().len()), (0, 0));
}

#[test]
fn the_replacement_of_a_lost_member_goes_before_older_pods() {
    let mut story = Story::new(&["a", "b"]);
    story.add(gang("train", 2));
    story.accept();
    story.accept();
    story.server.edit("Pod", "train-0", |pod| pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into());
    story.add([plain_pod("older", 1000)]);
    story.add([member("train", "train-2", 1000)]);
    story.server.delete("Pod", "train-0");
    story.sync();
    assert!(matches!(&story.sent()[..], [only] if only.starts_with("train-2>")));
}

#[test]
fn a_stuck_gang_is_not_tried_again_in_an_idle_cluster() {
    let mut story = Story::new(&["a"]);
    story.add(gang("train", 3));
    story.attempts = 0;
    (0..5).for_each(|_| story.wait(60));
    assert_eq!((story.attempts, story.engine.stats().unschedulable), (0, 3));
}

#[test]
fn freed_room_goes_to_the_most_urgent_of_many_waiting_gangs() {
    let mut story = Story::new(&["a"]);
    story.add((0..150).flat_map(|n| gang(&format!("lesser{n}"), 2)));
    let urgent = gang("urgent", 2).into_iter();
    story.add(urgent.map(|it| if it["kind"] == "Pod" { with(it, "priority", 9.into()) } else { it }));
    story.add([node("b")]);
    assert!(matches!(&story.sent()[..], [a, b] if a.starts_with("urgent-") && b.starts_with("urgent-")));
}

#[test]
fn room_that_no_member_could_use_wakes_no_gang() {
    let mut story = Story::new(&["a"]);
    story.add(
        ["large", "small"]
            .map(|name| with(plain_pod(name, if name == "large" { 800 } else { 100 }), "nodeName", "a".into())),
    );
    story.add(gang("train", 2));
    story.attempts = 0;
    story.server.delete("Pod", "small");
    story.sync();
    assert_eq!(story.attempts, 0);
}

#[test]
fn woken_gangs_and_the_pods_behind_them_make_one_round() {
    let mut story = Story::new(&["a"]);
    story.add((0..3).flat_map(|n| gang(&format!("job{n}"), 3)));
    story.server.put(node("b"));
    story.server.put(plain_pod("fresh", 100));
    for event in story.server.watches.values_mut().flat_map(|events| events.drain(..)) {
        story.engine.handle(event, story.now);
    }
    let mut tried = Vec::new();
    while let Some(attempt) = story.engine.step(story.now) {
        tried.push((attempt.pods, story.engine.is_mid_round()));
    }
    assert_eq!(tried, [(3, true), (3, true), (3, true), (1, true)]);
    assert!(!story.engine.is_mid_round());
}

#[test]
fn a_gang_that_is_still_being_created_is_told_late_and_not_warned() {
    let mut story = Story::new(&["a", "b"]);
    story.add(gang("train", 2).into_iter().take(2));
    story.wait(2);
    assert_eq!(story.message("train-0"), None);
    story.wait(1);
    assert_eq!(story.message("train-0"), Some("gang train has 1 of the 2 pods that it needs to start"));
    let warns = |command: &Command| match command {
        Command::Report(report) => report.warns,
        Command::Event(event) => event.is_warning,
        _ => false,
    };
    assert!(!story.others.iter().any(warns));
}

/// An urgent gang that spreads over zones. Each node is filled by a pod of its name, of which `a` is the least important.
fn gang_that_must_preempt(size: usize) -> Story {
    let mut story = Story::new(&[]);
    for (priority, (name, zone)) in [("a", "east"), ("b", "east"), ("c", "west")].into_iter().enumerate() {
        let mut node = node(name);
        node["metadata"]["labels"][ZONE] = zone.into();
        story.add([node, with(with(plain_pod(name, 1000), "nodeName", name.into()), "priority", priority.into())]);
    }
    let peers = json!({"matchLabels": {GROUP: "train"}});
    let spread =
        json!([{"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": peers}]);
    let mut objects = gang("train", size);
    for member in &mut objects[1..] {
        *member = with(with(member.take(), "priority", 9.into()), "topologySpreadConstraints", spread.clone());
    }
    story.add(objects);
    story
}

#[test]
fn a_gang_preempts_on_the_cheapest_nodes_that_its_earlier_members_leave_open() {
    assert_eq!(gang_that_must_preempt(2).victims(), ["a", "c"], "the first member closes b");
    assert_eq!(gang_that_must_preempt(3).victims(), ["a", "c", "b"], "the second opens it again");
    assert!(gang_that_must_preempt(4).victims().is_empty());
}

#[test]
fn a_gang_keeps_the_room_of_its_victims_past_its_timeout() {
    let mut story = gang_that_must_preempt(2);
    story.server.delete("Pod", "a");
    story.add([plain_pod("replacement", 1000)]);
    story.wait(30);
    assert!(story.sent().is_empty());
    story.server.delete("Pod", "c");
    story.sync();
    assert_eq!(BTreeSet::from_iter(story.bindings.iter().map(|(.., node)| node.as_str())), ["a", "c"].into());
    assert_eq!(story.victims(), ["a", "c"]);
}

#[test]
fn a_gang_that_waits_too_long_for_a_volume_gives_all_its_room_back() {
    let mut story = gang_awaiting_a_volume();
    story.add([member("train", "surplus", 0)]);
    // The volume has ten minutes, which the gang's own twenty seconds do not cut short.
    story.wait(599);
    assert_eq!((story.engine.stats().assumed_pods, story.sent().len()), (2, 0));
    story.wait(1);
    assert_eq!((story.engine.stats().assumed_pods, story.sent().len()), (0, 0));
}
