//! Stories of single pods, from the queue to their confirmation.

use serde_json::json;
use stowage_engine::{BindOutcome, Command, Event, RequestError, Settings};

use super::{Story, node, with};
use crate::checks::accounts;
use crate::generate::{HOST, plain_pod};
use crate::world::PROFILES;

/// kube-scheduler once kept the assumed copy here, and exited on the update with its cache corrupted.
#[test]
fn a_pod_assumed_on_one_node_and_added_on_another_counts_there_alone() {
    let mut story = Story::new(&["a", "b"]);
    story.add([with(plain_pod("web", 400), "nodeSelector", json!({HOST: "a"}))]);
    assert_eq!((story.sent(), accounts(&story.engine)["a"]), (vec!["web>a".to_owned()], (1, 400, 0)));

    story.server.bind("web", "b");
    story.server.edit("Pod", "web", |pod| {
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "700m".into();
        pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]);
    });
    story.sync();
    story.answer(BindOutcome::Refused(RequestError::default()));
    assert_eq!(accounts(&story.engine), [("a".into(), (0, 0, 0)), ("b".into(), (1, 700, 1))].into());
}

#[test]
fn an_unknown_binding_keeps_its_room_until_it_is_fenced() {
    let mut story = Story::new(&["a"]);
    story.add([plain_pod("first", 1000), plain_pod("second", 1000)]);
    story.answer(BindOutcome::Unknown(RequestError::default()));
    story.wait(1);
    assert_eq!(story.sent(), ["first>a"]);

    let first = story.answer(BindOutcome::Refused(RequestError::default()));
    let read = story.server.read(&first);
    story.tell([read]);
    assert!(!story.engine.is_settled() && story.sent().is_empty(), "neither a refusal nor a read is proof");
    assert!(story.message("first").is_some_and(|message| message.contains("unknown outcome")));

    story.server.edit("Pod", "first", |pod| pod["status"]["message"] = "changed".into());
    story.sync();
    story.wait(2);
    story.answer(BindOutcome::Refused(RequestError::default()));
    assert_eq!(story.sent(), ["second>a"]);
}

#[test]
fn expiry_asks_the_server_and_frees_nothing() {
    let mut story = Story::new(&["a"]);
    story.add([plain_pod("first", 1000), plain_pod("second", 1000)]);
    let first = story.answer(BindOutcome::Bound);
    story.wait(3600);
    assert!(matches!(story.others.last(), Some(Command::Read(pod)) if pod.name == "first"));
    assert!(story.sent().is_empty());

    story.tell([Event::PodDeleted(first.uid.clone()), Event::PodRead(first)]);
    assert_eq!(story.sent(), ["second>a"], "and a late read does not bring the first back");
}

#[test]
fn stuck_replicas_are_all_told_and_then_cost_one_attempt() {
    let mut story = Story::new(&["a"]);
    story.add((0..500).map(|n| plain_pod(&format!("web-{n}"), 2000)));
    assert!((0..500).all(|n| {
        story
            .message(&format!("web-{n}"))
            .is_some_and(|it| it.starts_with("0/1 nodes are available: 1 Insufficient cpu."))
    }));

    story.attempts = 0;
    story.add([node("b")]);
    story.wait(60);
    assert_eq!((story.attempts, story.engine.stats().parked_classes), (1, 1));
    assert!(story.message("web-499").is_some_and(|message| message.starts_with("0/2 nodes")));
}

#[test]
fn a_late_urgent_pod_waits_only_for_a_slot() {
    let mut story = Story::with(Settings { binding_slots: 1, ..Settings::new(PROFILES.clone()) }, &["a"]);
    story.add((0..5).map(|n| plain_pod(&format!("bulk-{n}"), 100)));
    story.add([with(plain_pod("urgent", 100), "priority", 9.into())]);
    story.accept();
    assert_eq!(story.sent(), ["urgent>a"]);
}

#[test]
fn a_collision_with_another_scheduler_is_counted() {
    let mut story = Story::new(&["a"]);
    let theirs = |name, cpu| with(with(plain_pod(name, cpu), "schedulerName", "other".into()), "nodeName", "a".into());
    story.add([plain_pod("ours", 600)]);
    story.add([theirs("fits", 400)]);
    assert_eq!(story.engine.stats().totals.collisions, 0);
    story.add([theirs("collides", 100)]);
    assert_eq!(story.engine.stats().totals.collisions, 1);
}
