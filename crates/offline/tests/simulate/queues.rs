//! The queues as they stand, and who waits.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use stowage_offline::Queues;

use super::{assert_has, explained, needs, node, object, pod, settings, with_input, written};

fn queues(documents: &[String]) -> Queues {
    with_input(documents, |input| Queues::new(input, &settings())).unwrap()
}

fn answer(documents: &[String]) -> Value {
    serde_json::from_str(&written(|out| queues(documents).write_json(out))).unwrap()
}

fn queue(name: &str, spec: &str) -> String {
    object("stowage.scheduler/v1alpha1", "Queue", name, &format!("spec: {{namespaceSelector: {{}}, {spec}}}"))
}

/// Half a minute more, so that the test's own time changes no figure in minutes.
fn minutes_ago(minutes: i64) -> String {
    format!("'{:.0}'", Timestamp::now() - SignedDuration::from_secs(60 * minutes + 30))
}

/// A pod that was created, and if it is bound started, so many minutes ago.
fn job(name: &str, queue: &str, cpu: &str, age: i64, more: &str) -> String {
    let time = minutes_ago(age);
    let metadata = format!("{name}, creationTimestamp: {time}, labels: {{stowage.scheduler/queue: {queue}}}");
    let status = if more.contains("nodeName") { format!("startTime: {time}") } else { String::new() };
    let spec = format!("{more} schedulerName: stowage, restartPolicy: Never, {}", needs(cpu));
    object("v1", "Pod", &metadata, &format!("spec: {{{spec}}}, status: {{{status}}}"))
}

/// `big` holds the only node, whose job must end within two hours.
fn crowded() -> Vec<String> {
    vec![
        node("a", 4),
        queue("research", "limit: {cpu: 8}"),
        queue("vision", "parent: research, guarantee: {cpu: 1}"),
        queue("speech", "parent: research, weight: 2"),
        queue("orphan", "parent: gone"),
        job("running", "vision", "3", 60, "nodeName: a, activeDeadlineSeconds: 10800,"),
        job("big", "speech", "4", 90, ""),
        job("small", "speech", "1", 70, ""),
        job("brief", "speech", "1", 65, "activeDeadlineSeconds: 60,"),
    ]
}

#[test]
fn the_table_gives_the_tree_and_then_each_unit_with_its_cause_and_its_start() {
    assert_has(
        &written(|out| queues(&crowded()).write_table(out)),
        &[
            "research 1 50.0% cpu 1 8 3 6\n",
            "vision 1 50.0% cpu 1 - 3 0\n",
            "speech 2 0.0% cpu - - 0 6\n",
            "UNUSABLE CAUSE\norphan ",
            "1 default/brief speech 1 1h5m now -\n",
            "2 default/big speech 1 1h30m in 1h59m a\n",
            "3 default/small speech 1 1h10m - -\n",
            "0/1 nodes are available: 1 Insufficient cpu",
            "4 queues, and 3 pending pods.",
        ],
    );
}

#[test]
fn explain_gives_the_same_for_one_pod() {
    assert_has(
        &explained(&crowded(), "big"),
        &[
            "It has waited 1h30m, and is number 2 in line.",
            "Its queue speech uses 0 cpu, with a share of 0.0%.",
            "It holds room on a, where deadlines let it start in 1h59m.",
        ],
    );
    assert_has(&explained(&crowded(), "small"), &["default/small gets no node", "held for", "default/big"]);
    assert!(!explained(&[node("a", 1), pod("plain", &needs("2"))], "plain").contains("in line"));
}

#[test]
fn a_unit_that_evicts_still_waits_and_its_victim_still_counts() {
    let answer = answer(&[
        node("a", 4),
        queue("borrower", ""),
        queue("owner", "guarantee: {cpu: 4}"),
        job("borrowed", "borrower", "4", 60, "nodeName: a,"),
        job("owed", "owner", "4", 1, ""),
    ]);
    assert_eq!(answer["queues"][0]["used"], json!({"cpu": "4"}));
    assert_eq!(
        (&answer["waiting"][0]["name"], &answer["waiting"][0]["canStart"]),
        (&json!("default/owed"), &json!(false))
    );
}

#[test]
fn other_schedulers_pods_count_only_if_no_pod_names_a_profile() {
    let mut input = vec![node("a", 4), queue("default", ""), pod("foreign", &format!("nodeName: a, {}", needs("2")))];
    assert_eq!(answer(&input)["queues"][0]["used"], json!({"cpu": "2"}));
    input.push(job("ours", "default", "1", 1, "nodeName: a,"));
    assert_eq!(answer(&input)["queues"][0]["used"], json!({"cpu": "1"}));
}

#[test]
fn a_typing_mistake_in_a_queue_is_refused() {
    for (spec, cause) in [
        ("limits: {cpu: 1}", "spec: \"limits\" is none of its fields"),
        ("guarantee: {gpu: 8}", "spec.guarantee: \"gpu\" is no resource"),
    ] {
        let refusal = with_input(&[queue("vision", spec)], |_| Ok(())).unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("in.yaml:1: Queue vision: {cause}")), "{refusal}");
    }
}
