//! What the answers say.

use crate::*;

fn table(documents: &[String]) -> String {
    written(|out| try_simulation(documents, &WhatIf::default()).unwrap().write_table(out))
}

#[test]
fn a_simulation_is_summed_up_by_workload_zone_and_cause() {
    let text = table(&[node("a", 4), node("b", 1), workload("Deployment", "web", "replicas: 4,", &needs("1500m"))]);
    let cause = "2 pods pending: default/web-2, default/web-3\n 0/2 nodes are available: 2 Insufficient cpu.\n";
    assert_has(&text, &["Deployment default/web 2 2 a (2)", "a 1 0 -> 2 0% -> 75%", cause, "needs 1.5 cpu, 1 free"]);
    assert!(text.ends_with("2 pods placed, 2 pending.\n"));
}

#[test]
fn an_explanation_gives_the_nearest_misses_first() {
    let tainted = node_with("t", 9, "spec: {taints: [{key: gpu, effect: NoSchedule}]},");
    let busy = pod("busy", &format!("nodeName: b, {}", needs("500m")));
    let text = explained(&[tainted, node("a", 1), node("b", 2), busy, pod("p", &needs("2"))], "p");
    assert_has(
        &text,
        &["2 Insufficient cpu NodeResourcesFit b, a", "WRONG\nb Insufficient cpu (needs 2 cpu, 1.5 free)\n\n"],
    );
}

#[test]
fn an_explanation_gives_scores_and_the_class() {
    let cluster = [node("a", 4), node("b", 2), workload("Deployment", "web", "replicas: 3,", &needs("1"))];
    let text = explained(&cluster, "default/web-1");
    assert_has(&text, &["fits on 2 of 2 nodes, and would go to a.", "SCORE a b", "NodeResourcesFit 86 73"]);
    assert!(!text.contains("Class"), "{text}");
    assert_has(&written(|out| judge(&cluster, "web-1").unwrap().write_class(out)), &["holds 2 of the 2"]);
    let answer: Value =
        serde_json::from_str(&written(|out| judge(&cluster, "web-1").unwrap().write_json(out))).unwrap();
    assert_eq!((&answer["node"], &answer["nodes"][1]["scores"]["NodeResourcesFit"]), (&json!("a"), &json!(73)));
    let refusal = judge(&cluster, "web").err().unwrap().to_string();
    assert_eq!(refusal, "there is no pod default/web; there is default/web-0, default/web-1, default/web-2");
}

#[test]
fn victims_are_named() {
    let low = pod("low", &format!("nodeName: a, {}", needs("1")));
    let cluster = [node("a", 1), low, pod("high", &format!("priority: 9, {}", needs("1")))];
    let answer = simulate(&cluster);
    assert_eq!(answer.0["pods"], json!([{"pod": "default/high", "node": "a", "victims": ["default/low"]}]));
    assert_has(&table(&cluster), &["default/low a default/high", "1 evicted"]);
    assert_has(&explained(&cluster, "high"), &["go to a, after evicting default/low."]);
}

#[test]
fn a_nominated_pod_outwaits_its_victims() {
    let metadata = "low, deletionTimestamp: '2030-01-01T00:00:00Z'";
    let preempted = "status: {conditions: [{type: DisruptionTarget, status: 'True', reason: PreemptionByScheduler}]}";
    let low = object("v1", "Pod", metadata, &format!("spec: {{nodeName: a, {}}}, {preempted}", needs("1")));
    let high = object(
        "v1",
        "Pod",
        "high",
        &format!("spec: {{priority: 9, {}}}, status: {{nominatedNodeName: a}}", needs("1")),
    );
    assert_eq!(simulate(&[node("a", 1), low, high]).places(), "high:a");
}

#[test]
fn gangs_are_named() {
    let member = |name| pod(&format!("{name}, labels: {{scheduling.x-k8s.io/pod-group: choir}}"), &needs("1"));
    let group = object("scheduling.x-k8s.io/v1alpha1", "PodGroup", "choir", "spec: {minMember: 3}");
    let cluster = [node("a", 2), group, member("p"), member("q"), member("r")];
    assert_eq!(simulate(&cluster).0["gangs"], json!([{"gang": "default/choir", "placed": 0, "pending": 3}]));
    assert_has(&table(&cluster), &["GANG PLACED PENDING NODES\ndefault/choir 0 3"]);
    assert_has(&explained(&cluster, "p"), &["choir starts with 3 members: 0 placed, and room for 2 more"]);
}

#[test]
fn a_gated_pod_has_a_message() {
    simulate(&[node("a", 1), pod("p", &format!("schedulingGates: [{{name: example.com/review}}], {}", needs("1")))])
        .says("example.com/review");
}

#[test]
fn an_answer_that_an_extender_could_change_says_so() {
    let extender = stowage_engine::Extender { filters: true, ..Default::default() };
    let settings = Settings { extenders: vec![extender], ..settings() };
    let simulation = with_input(&[node("a", 1), pod("p", &needs("1"))], |input| {
        Simulation::new(input, &settings, &WhatIf::default())
    });
    let answer = Answer::of(&simulation.unwrap());
    assert_eq!(answer.0["pods"], json!([{"pod": "default/p", "node": "a", "dependsOnExtender": true}]));
    answer.says("depends on an extender");
}

#[test]
fn names_stay_text() {
    let hostile = [node("a", 1), pod(r#""</script><img src=x>\e[2J\u202e""#, &needs("2"))];
    let text = table(&hostile);
    assert!(text.contains(r"\u{1b}[2J\u{202e}") && !text.contains(['\u{1b}', '\u{202e}']), "{text}");
    let page = written(|out| try_simulation(&hostile, &WhatIf::default()).unwrap().write_html(out));
    assert_eq!((page.matches("</script>").count(), page.matches("<img").count()), (2, 0));
    let data = page.split_once("application/json\">").unwrap().1.split_once("</script>").unwrap().0;
    let data: Value = serde_json::from_str(data).unwrap();
    assert_eq!(data["pods"][0][0], "default/</script><img src=x>\u{1b}[2J\u{202e}");
}
