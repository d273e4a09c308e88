//! Queues as their users meet them: the manual's examples, and a cluster's statuses, metrics and `stowage queues`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, node, pod, repository, stowage_binary, until};

use crate::queue_definition::{define_queues, queue};

#[test]
fn the_manuals_examples_print_what_it_shows() {
    for page in ["docs/queues.md", "docs/replay.md"] {
        let text = fs::read_to_string(repository(page)).unwrap();
        let example = text.split_once("```console\n$ stowage ").unwrap().1.split_once("```").unwrap().0;
        let (arguments, shown) = example.split_once('\n').unwrap();
        let mut command = Command::new(stowage_binary());
        let output = command.args(arguments.split(' ')).current_dir(repository(".")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{page}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), shown, "{page}");
    }
}

#[test]
fn a_team_takes_its_guarantee_back_and_every_view_agrees() {
    let cluster = Cluster::shared();
    define_queues(&cluster);
    let team = |name| queue(name, json!({"guarantee": {"cpu": 2}, "limit": {"cpu": 4}, "namespaceSelector": {}}));
    let job =
        |name, team: &str| pod(name, "2").with(json!({"metadata": {"labels": {"stowage.scheduler/queue": team}}}));
    cluster.create_all([node("a", "4", "8Gi"), team("vision"), team("speech")]);
    let stowage = cluster.stowage();
    for name in ["first", "second"] {
        cluster.create(job(name, "vision"));
        cluster.bound(name);
    }
    cluster.create(job("third", "vision"));
    assert_eq!(cluster.pending("third", "vision")["reason"], "SchedulerError");

    let status = |name| cluster.get("Queue", name)["status"].take();
    until("the status", || status("vision")["used"]["cpu"] == "4" && status("vision")["waitingPods"] == 1);
    assert_eq!(stowage.metric("stowage_queue_used", &[r#"queue="vision""#, r#"resource="cpu""#]), 4.0);
    let printed = cluster.run(Command::new(stowage_binary()).args(["queues", "-o", "json"]));
    let answer: Value = serde_json::from_str(&printed).unwrap();
    let vision = answer["queues"].as_array().unwrap().iter().find(|queue| queue["name"] == "vision").unwrap();
    assert_eq!((&vision["used"], &vision["waiting"]), (&status("vision")["used"], &status("vision")["waiting"]));
    assert_eq!(answer["waiting"][0]["pods"], json!([format!("{}/third", cluster.namespace())]));
    assert!(answer["waiting"][0]["cause"].as_str().unwrap().contains("limit"), "{answer:#}");

    let _kubelet = cluster.kubelet();
    cluster.create(job("owed", "speech"));
    assert_eq!(cluster.bound("owed"), "a");
    until("each to use its guarantee", || ["vision", "speech"].iter().all(|name| status(name)["used"]["cpu"] == "2"));
}
