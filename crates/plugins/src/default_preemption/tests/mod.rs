mod gangs;
mod shortcuts;

use serde_json::{Value, json};
use stowage_engine::Event;
use stowage_model::{DisruptionBudget, Kind};

use crate::world::{With, World, node, object, pod};

/// A running pod on the node that its name starts with, labelled with the rest of its name but for digits.
fn resident(name: &str, cores: u32, priority: i32) -> Value {
    let (node, app) = name.split_once('-').unwrap();
    pod(name, cores)
        .with("metadata labels app", app.trim_end_matches(char::is_numeric))
        .with("spec nodeName", node)
        .with("spec priority", priority)
        .with("status", json!({"phase": "Running", "startTime": "2030-01-01T00:00:00Z"}))
}

fn younger(pod: Value) -> Value {
    pod.with("status startTime", "2030-01-02T00:00:00Z")
}

fn member(name: &str, cores: u32) -> Value {
    resident(name, cores, 1).with("metadata labels scheduling.x-k8s.io/pod-group", "gang")
}

fn gang(min_members: u32) -> Value {
    object("PodGroup", "gang").with("apiVersion", "scheduling.x-k8s.io/v1alpha1").with("spec minMember", min_members)
}

fn budget(app: &str, allowed: u32) -> Value {
    object("PodDisruptionBudget", app)
        .with("spec selector matchLabels app", app)
        .with("status disruptionsAllowed", allowed)
}

fn urgent(cores: u32) -> Value {
    pod("urgent", cores).with("spec priority", 100)
}

fn two_nodes(objects: impl IntoIterator<Item = Value>) -> World {
    World::new([node("a"), node("b")].into_iter().chain(objects))
}

/// Who is evicted for an urgent pod of `cores`.
fn victims(cores: u32, objects: impl IntoIterator<Item = Value>) -> Vec<String> {
    let preemption = two_nodes(objects).explain(urgent(cores)).preemption;
    let mut names: Vec<_> = preemption.iter().flat_map(|it| &it.victims).map(|pod| pod.name.to_string()).collect();
    names.sort();
    names
}

fn full_b() -> Value {
    resident("b-peer", 4, 100)
}

#[test]
fn the_more_important_pods_are_put_back_first() {
    let pods = [resident("a-high", 1, 5), resident("a-old", 1, 1), younger(resident("a-young", 1, 1)), full_b()];
    assert_eq!(victims(2, pods.clone()), ["a-young"]);
    assert_eq!(victims(3, pods), ["a-old", "a-young"]);
    assert_eq!(victims(2, [resident("a-large", 3, 5), resident("a-small", 1, 1), full_b()]), ["a-large"]);
}

#[test]
fn nobody_is_evicted_in_vain() {
    assert!(victims(2, [resident("a-bulk", 1, 1), resident("a-peer", 3, 100), full_b()]).is_empty());
}

#[test]
fn nodes_rank_by_highest_priority_then_sum_then_age() {
    let halves = |first, second| [resident("b-x1", 2, first), resident("b-x2", 2, second)];
    let against = |a: &[Value], b: [Value; 2]| victims(4, a.iter().cloned().chain(b))[0][..1].to_owned();
    assert_eq!(against(&[resident("a-x", 4, 3)], halves(2, 2)), "b");
    assert_eq!(against(&[resident("a-x", 4, 2)], halves(2, -5)), "a");
    let pair = [resident("a-x1", 2, 2), resident("a-x2", 2, 1)];
    assert_eq!(against(&pair, halves(2, 0)), "b");
    assert_eq!(against(&pair, halves(2, 1).map(younger)), "b");
    assert_eq!(against(&pair.map(younger), halves(2, 1)), "a");
}

#[test]
fn a_spent_budget_spares_a_pod_unless_there_is_no_other() {
    let with = |budget: Value| victims(4, [resident("a-db", 4, 1), resident("b-web", 4, 50), budget]);
    assert_eq!(with(budget("db", 0)), ["b-web"]);
    assert_eq!(with(budget("db", 1)), ["a-db"]);
    assert_eq!(with(budget("db", 0).with("status disruptedPods a-db", "2030-01-01T00:00:00Z")), ["a-db"]);
    assert_eq!(with(budget("db", 0).with("metadata namespace", "other")), ["a-db"]);
    assert_eq!(victims(4, [resident("a-db", 4, 1), full_b(), budget("db", 0)]), ["a-db"]);
    assert_eq!(victims(2, [resident("a-db", 2, 1), resident("a-web", 2, 50), full_b(), budget("db", 0)]), ["a-web"]);
}

#[test]
fn breaking_a_gang_ranks_right_after_breaking_a_budget() {
    let pods = || {
        [
            member("a-gang1", 4),
            resident("b-web", 4, 50),
            member("elsewhere-gang2", 1),
            node("elsewhere").with("status allocatable cpu", 1),
        ]
    };
    assert_eq!(victims(4, pods().into_iter().chain([gang(2)])), ["b-web"]);
    assert_eq!(victims(4, pods().into_iter().chain([gang(1)])), ["a-gang1"]);
    assert_eq!(victims(4, pods().into_iter().chain([gang(2), budget("web", 0)])), ["a-gang1", "elsewhere-gang2"]);
    assert_eq!(victims(2, [member("a-gang", 2), resident("a-web", 2, 50), full_b(), gang(1)]), ["a-web"]);
}

#[test]
fn there_is_no_second_round_while_a_victim_terminates() {
    let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    let victim = resident("a-victim", 4, 5).with("metadata deletionTimestamp", "2030-01-01T00:00:00Z");
    let nominated = urgent(4).with("status nominatedNodeName", "a");
    let mut world = two_nodes([victim.with("status conditions", [mark]), resident("b-bulk", 4, 1), nominated]);
    world.run(0);
    assert!(world.messages["urgent"].ends_with("not eligible due to a terminating pod on the nominated node."));
    assert_eq!(world.engine.stats().totals.victims, 0);
}

#[test]
fn nobody_is_evicted_while_budgets_cannot_be_read() {
    let mut world = two_nodes([resident("a-bulk", 4, 1), full_b()]);
    world.engine.handle(Event::Unavailable(Kind::of::<DisruptionBudget>(), "forbidden".into()), world.now);
    let explanation = world.explain(urgent(4));
    assert!(explanation.preemption.is_none());
    assert!(explanation.message.unwrap().contains("poddisruptionbudgets cannot be read: forbidden"));
}

#[test]
fn arguments_are_checked() {
    let accepts = |percentage: i32, absolute: i32| {
        let args = json!({"minCandidateNodesPercentage": percentage, "minCandidateNodesAbsolute": absolute});
        crate::registry().make("DefaultPreemption", &args).unwrap().is_ok()
    };
    assert_eq!([accepts(10, 100), accepts(101, 1), accepts(0, 0), accepts(10, -1)], [true, false, false, false]);
}
