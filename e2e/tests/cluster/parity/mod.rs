//! Gives seeded random clusters to the real kube-scheduler and to stowage, and compares their decisions.
//!
//! `PARITY_SEEDS=FIRST..END` plays other seeds than the usual few.

mod decision;
pub mod generate;
mod kube_scheduler;

use std::collections::BTreeSet;
use std::ops::Range;
use std::process::Command;

use decision::{Decision, filters_part};
use generate::{Generator, PRIORITIES};
use kube_scheduler::KubeScheduler;
use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, stowage_binary, until, until_some};

const USUAL_SEEDS: Range<u64> = 0..4;
const PODS_A_SEED: usize = 20;

/// What the usual seeds must put to the test: words of refusals, plugins whose scores tell nodes apart, and preemption.
const COVERED: [&str; 16] = [
    "Insufficient cpu",
    "Insufficient memory",
    "untolerated taint",
    "node affinity/selector",
    "free ports",
    "topology spread constraints",
    "didn't match pod affinity rules",
    "didn't match pod anti-affinity rules",
    "existing pods anti-affinity rules",
    "score of NodeResourcesFit",
    "score of NodeResourcesBalancedAllocation",
    "score of TaintToleration",
    "score of NodeAffinity",
    "score of PodTopologySpread",
    "score of InterPodAffinity",
    "several victims",
];

#[test]
fn stowage_decides_as_kube_scheduler_does() {
    let seeds = std::env::var("PARITY_SEEDS").map_or(USUAL_SEEDS, |range| {
        let (first, end) = range.split_once("..").expect("PARITY_SEEDS=FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut seen = BTreeSet::new();
    for seed in seeds.clone() {
        play(seed, &mut seen);
    }
    if seeds == USUAL_SEEDS {
        let missed: Vec<_> = COVERED.iter().filter(|words| !seen.iter().any(|it| it.contains(*words))).collect();
        assert!(missed.is_empty(), "no decision turned on {missed:?}");
    }
}

/// Puts one pod after another to both schedulers. The cluster then goes on from kube-scheduler's decision.
fn play(seed: u64, seen: &mut BTreeSet<String>) {
    let cluster = Cluster::shared();
    let mut generator = Generator::new(seed);
    populate(&cluster, &mut generator);
    let mut kube_scheduler = KubeScheduler::start(&cluster);
    let _stowage = cluster.stowage();
    for number in 0..PODS_A_SEED {
        let pod = generator.pending_pod(&format!("pod-{number}"));
        let context = format!("PARITY_SEEDS={seed}..{}, {pod}", seed + 1);

        // `explain` shows the whole decision, and `run` shows that warm caches come to the same end.
        let answer = explain(&cluster, &pod);
        let explained = Decision::explained(&answer);
        let live = explained.victims.is_empty().then(|| run(&cluster, &pod));
        let expected = kube_scheduler.decide(&pod);
        assert_eq!(explained, expected, "stowage is on the left; {context}");
        match live {
            Some(Ok(node)) => assert!(expected.is_best(&node), "run chose {node} of {expected:?}; {context}"),
            Some(Err(refusal)) => assert_eq!(Some(refusal), expected.refusal, "{context}"),
            None => {}
        }
        seen.extend(grounds(&answer, &expected));

        if expected.refusal.is_none() {
            cluster.patch_status("Pod", pod.name(), generator.running());
        } else {
            withdraw(&cluster, pod.name(), &expected.victims);
        }
    }
}

fn populate(cluster: &Cluster, generator: &mut Generator) {
    for (name, value) in PRIORITIES {
        cluster.create(json!({"kind": "PriorityClass", "metadata": {"name": name}, "value": value}));
        let user = stowage_e2e::pod("user", "1").with(json!({"spec": {"priorityClassName": name}}));
        let dry_run = format!("{}?dryRun=All", cluster.path("Pod", ""));
        until("admission to know the class", || cluster.call("POST", &dry_run, &user).is_ok());
    }
    for node in generator.nodes() {
        for resident in generator.residents(node.name()) {
            cluster.create(resident.clone());
            cluster.patch_status("Pod", resident.name(), generator.running());
        }
        cluster.create(node);
    }
}

fn explain(cluster: &Cluster, pod: &Value) -> Value {
    let mut command = Command::new(stowage_binary());
    command.args(["explain", pod.name(), "--cluster", "-n", cluster.namespace(), "-o", "json", "-f"]);
    command.arg(cluster.write("pod.json", &pod.to_string()));
    serde_json::from_str(&cluster.run(&mut command)).unwrap()
}

/// The node that the running stowage gives a copy of `pod`, or why it gives none. The copy is then deleted.
fn run(cluster: &Cluster, pod: &Value) -> Result<String, String> {
    let name = format!("copy-of-{}", pod.name());
    cluster.create(pod.clone().with(json!({"metadata": {"name": name}, "spec": {"schedulerName": "stowage"}})));
    let outcome = until_some("stowage's decision", || {
        let copy = cluster.get("Pod", &name);
        match copy["spec"]["nodeName"].as_str() {
            Some(node) => Some(Ok(node.to_owned())),
            None => copy["status"]["conditions"][0]["message"].as_str().map(|message| Err(filters_part(message))),
        }
    });
    cluster.delete("Pod", &name);
    outcome
}

/// Deletes a pod that got no node, and then its victims, which no kubelet would finish off.
fn withdraw(cluster: &Cluster, pod: &str, victims: &BTreeSet<String>) {
    for victim in victims {
        until("the victim's eviction", || cluster.get("Pod", victim)["metadata"]["deletionTimestamp"].is_string());
    }
    cluster.delete("Pod", pod);
    for victim in victims {
        cluster.delete("Pod", victim);
    }
}

/// What a decision turned on, in the words of [`COVERED`].
fn grounds(answer: &Value, decision: &Decision) -> Vec<String> {
    let mut grounds: Vec<String> =
        answer["nodes"].as_array().unwrap().iter().map(|it| it["rejections"].to_string()).collect();
    for (plugin, score) in decision.fitting.values().flatten() {
        if decision.fitting.values().any(|other| other.get(plugin) != Some(score)) {
            grounds.push(format!("score of {plugin}"));
        }
    }
    if decision.victims.len() > 1 {
        grounds.push("several victims".to_owned());
    }
    grounds
}
