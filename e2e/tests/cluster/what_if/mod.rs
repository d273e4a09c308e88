//! Asks `simulate` about rollouts, outages and drains on seeded random clusters, and then lets the real controllers
//! play them. It must say that one goes through exactly when it does.
//!
//! `WHAT_IF_SEEDS=FIRST..END` plays other seeds than the usual ones, and `--nocapture` shows the counts.

mod generate;
mod trial;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use generate::{Case, Question};
use serde_json::{Value, json};
use stowage_e2e::{Cluster, Options, stowage_binary};
use trial::Trial;

const USUAL_SEEDS: Range<u64> = 0..36;
/// How many cases share a control plane, and are played side by side.
const CASES_AT_ONCE: usize = 36;
/// A case is left out only if the answer differs from what happened, and one of so many ways to break ties does not.
const TIE_BREAKS: u64 = 8;

const POLL: Duration = Duration::from_millis(200);
/// What has not gone through is stuck once no pod has changed for so long. A Job waits 10 s before it replaces a pod.
const STILLNESS: Duration = Duration::from_secs(12);
/// The same where `simulate` would then be wrong. The machine may have stalled; and a budget counts an evicted pod for
/// two minutes if its controller first looks when a StatefulSet has used the name again.
const LONG_STILLNESS: Duration = Duration::from_secs(150);
/// Generous, since each step of an upgrade takes a pass over all cases, which is slow on a busy machine.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
struct Counts {
    went_through: usize,
    stuck: usize,
    decided_by_a_tie: usize,
    wrong: usize,
}

#[test]
fn simulate_says_that_a_change_goes_through_exactly_when_it_does() {
    let seeds = std::env::var("WHAT_IF_SEEDS").map_or(USUAL_SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("WHAT_IF_SEEDS=FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let cases: Vec<_> = seeds.clone().map(generate::case).collect();
    let mut counts = BTreeMap::new();
    let mut wrong = Vec::new();
    for cases in cases.chunks(CASES_AT_ONCE) {
        wrong.extend(play(cases, &mut counts));
        println!("up to seed {}: {counts:?}", cases[cases.len() - 1].seed);
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
    if seeds == USUAL_SEEDS {
        assert!(counts.values().all(|it| it.went_through > 0 && it.stuck > 0), "an answer was never put to the test");
    }
}

/// The node controllers are real too. They are told by a node's condition, and miss no heartbeat.
fn start_cluster() -> Cluster {
    let flags = [
        "--controllers=node-lifecycle-controller,taint-eviction-controller",
        "--node-monitor-grace-period=1h",
        "--node-startup-grace-period=1h",
        "--node-monitor-period=500ms",
        "--node-eviction-rate=100",
    ];
    Cluster::start(Options { controller_flags: flags.map(Into::into).into(), ..Options::default() })
}

/// Returns a description of each wrong answer.
fn play(cases: &[Case], counts: &mut BTreeMap<&'static str, Counts>) -> Vec<String> {
    let cluster = start_cluster();
    cluster.create_many(cases.iter().flat_map(|case| case.nodes.clone()));
    let _stowage = cluster.stowage();
    let mut trials: Vec<_> = cases.iter().map(|case| Trial::new(case, &cluster)).collect();
    trials.iter().for_each(|trial| trial.api().create_all(trial.case.others.clone()));
    for turn in 0..2 {
        trials.iter().for_each(|trial| trial.api().create_all(trial.case.workloads.get(turn).cloned()));
        let is_up = |trial: &Trial<'_>| trial.case.workloads.get(turn).is_none_or(|it| trial.runs(it, &[]));
        watch(&cluster, &mut trials, false, |trials| trials.iter().all(is_up));
    }

    let kinds = ["Node", "Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "PodDisruptionBudget"];
    let lists = kinds.map(|kind| cluster.get(kind, "/"));
    let before: Vec<_> = trials.iter().map(Trial::describe).collect();
    trials.iter_mut().for_each(|trial| trial.ask(&cluster));
    watch(&cluster, &mut trials, true, |trials| trials.iter().all(|trial| trial.last_change.elapsed() > STILLNESS));
    let agreeing_tie_break = |trial: &Trial<'_>| {
        (0..TIE_BREAKS).position(|seed| passes(trial.case, &lists, seed, &cluster) == trial.has_gone_through())
    };
    let mut tie_breaks: Vec<_> = trials.iter().map(agreeing_tie_break).collect();
    if tie_breaks.contains(&None) {
        watch(&cluster, &mut trials, true, |trials| {
            let mut disputed = trials.iter().zip(&tie_breaks).filter(|(_, tie_break)| tie_break.is_none());
            disputed.all(|(trial, _)| trial.has_gone_through() || trial.last_change.elapsed() > LONG_STILLNESS)
        });
        tie_breaks = trials.iter().map(agreeing_tie_break).collect();
    }

    let mut wrong = Vec::new();
    for ((trial, before), tie_break) in trials.iter().zip(before).zip(tie_breaks) {
        let Case { seed, nodes, workloads, others, question, .. } = trial.case;
        let counts = counts.entry(question.kind()).or_default();
        let went_through = trial.has_gone_through();
        match tie_break {
            Some(0) if went_through => counts.went_through += 1,
            Some(0) => counts.stuck += 1,
            Some(_) => counts.decided_by_a_tie += 1,
            None => {
                counts.wrong += 1;
                let cpus = Value::from_iter(nodes.iter().map(|node| node["status"]["capacity"]["cpu"].clone()));
                wrong.push(format!(
                    "WHAT_IF_SEEDS={seed}..{}: went through: {went_through}\ncpus {cpus}\n{}\n{question}\nbefore: {before}\nafter: {}\n{}",
                    seed + 1,
                    json!([workloads, others]),
                    trial.describe(),
                    trial.describe_drain()
                ));
            }
        }
    }
    wrong
}

/// Plays the kubelets, and the drains once the questions `are_asked`, until `is_over`.
fn watch(cluster: &Cluster, trials: &mut [Trial<'_>], are_asked: bool, is_over: impl Fn(&[Trial<'_>]) -> bool) {
    let started = Instant::now();
    loop {
        let pods = cluster.list_everywhere("Pod");
        for trial in trials.iter_mut() {
            trial.observe(&pods, if are_asked { trial.down() } else { &[] });
            trial.drain();
        }
        if is_over(trials) {
            return;
        }
        assert!(started.elapsed() < PATIENCE, "no end: {:#?}", Vec::from_iter(trials.iter().map(Trial::describe)));
        sleep(POLL);
    }
}

/// Whether the gate passes for a dump of the case, when `seed` breaks the ties.
fn passes(case: &Case, lists: &[Value], seed: u64, cluster: &Cluster) -> bool {
    let among = |nodes: &[String]| format!("kubernetes.io/hostname in ({})", nodes.join(","));
    let question = match &case.question {
        Question::Rollout(release) => {
            format!("--filename={}", cluster.write("release.json", &release.to_string()).display())
        }
        Question::Outage(nodes) => format!("--outage={}", among(nodes)),
        Question::Drain { nodes, .. } => format!("--drain={}", among(nodes)),
    };
    let mut command = Command::new(stowage_binary());
    command.args(["simulate", "--fail-on-pending", "-n", &case.name, &format!("--seed={seed}"), "-f"]);
    command.arg(cluster.write("dump.json", &dump(case, lists, seed))).arg(&question);
    if let Question::Drain { at_a_time: Some(nodes), .. } = case.question {
        command.arg(format!("--at-a-time={nodes}"));
    }
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 3)), "{}", String::from_utf8_lossy(&output.stderr));
    output.status.success()
}

/// The case's objects. The order of its pods picks among those that are alike, and their names say which moves first.
fn dump(case: &Case, lists: &[Value], seed: u64) -> String {
    let is_own = |object: &&Value| {
        object["metadata"]["namespace"] == case.name || object["metadata"]["labels"]["case"] == case.name
    };
    let own = |list: &Value| {
        let mut items: Vec<_> = list["items"].as_array().unwrap().iter().filter(is_own).collect();
        if list["kind"] == "PodList" {
            fastrand::Rng::with_seed(seed).shuffle(&mut items);
        }
        json!({"apiVersion": list["apiVersion"], "kind": list["kind"], "items": items}).to_string()
    };
    let text: String = lists.iter().map(own).collect();
    if seed.is_multiple_of(2) { text } else { text.replace("\"aux", "\"other") }
}
