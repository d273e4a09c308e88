//! Stories of held room.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Story, with};
use crate::generate::{GROUP, object, plain_pod};

fn job(name: &str, millicores: u32) -> Value {
    with(plain_pod(name, millicores), "restartPolicy", json!("Never"))
}

/// Two nodes, a pod on half of one, and a gang that needs both and has waited ten minutes.
fn behind(resident: Value) -> Story {
    let mut story = Story::new(&["a", "b"]);
    story.add([resident]);
    story.run();
    story.add([object("PodGroup", "a", "train", json!({"spec": {"minMember": 2}}))]);
    story.add(["train-0", "train-1"].map(|name| {
        let mut member = job(name, 1000);
        member["metadata"]["labels"][GROUP] = "train".into();
        member
    }));
    story.run();
    assert!(story.engine.waiting_units()[0].holds.is_empty());
    story.run_after(600);
    story
}

#[test]
fn an_overdue_gang_holds_its_nodes_against_later_pods_and_starts() {
    let mut story = behind(job("resident", 500));
    story.add([job("small", 100)]);
    story.run();
    assert!(story.stored_message("small").contains("2 node(s) were held for gang a/train"));
    story.server.delete("Pod", "resident");
    story.sync();
    story.run();
    assert_eq!(story.bound(), ["train-0", "train-1"]);
}

#[test]
fn a_hold_ends_with_its_unit() {
    let mut story = behind(job("resident", 500));
    story.add([job("small", 100)]);
    story.run();
    story.server.delete("Pod", "train-0");
    story.sync();
    story.run();
    assert_eq!(story.bound(), ["resident", "small"]);
}

#[test]
fn nothing_is_held_behind_a_service() {
    let mut story = behind(plain_pod("resident", 500));
    story.add([job("small", 100)]);
    story.run();
    assert_eq!(story.bound(), ["resident", "small"]);
}

#[test]
fn held_room_goes_to_pods_that_would_not_delay_the_holder() {
    let deadline = |pod, seconds: u32| with(pod, "activeDeadlineSeconds", json!(seconds));
    let mut resident = deadline(job("resident", 500), 1000);
    resident["status"]["startTime"] = "1970-01-01T00:00:00Z".into();
    let mut story = behind(resident);
    assert_eq!(story.engine.waiting_units()[0].expected_start, Some(Duration::from_secs(1000)));
    story.add([
        deadline(job("in-time", 100), 400),
        deadline(job("too-long", 100), 401),
        with(job("evictable", 100), "priority", json!(-1)),
    ]);
    story.run();
    story.add([with(job("urgent", 100), "priority", json!(1))]);
    story.run();
    assert_eq!(story.bound(), ["evictable", "in-time", "resident", "urgent"]);
}

#[test]
fn a_gang_that_another_rule_keeps_out_lets_go_of_free_room() {
    let mut story = Story::new(&["a"]);
    let group = json!({"spec": {"minMember": 1, "minResources": {"cpu": 5}}});
    let mut member = job("train-0", 1000);
    member["metadata"]["labels"][GROUP] = "train".into();
    story.add([object("PodGroup", "a", "train", group), member]);
    story.run();
    story.run_after(600);
    story.add([job("small", 100)]);
    story.run();
    assert_eq!(story.bound(), ["small"]);
}
