//! Random nodes, lone pods and gangs, small enough for a search of every placement.

use fastrand::Rng;

use super::model::{BLOCK, Gang, Node, Pod, RACK, Source, Term};
use crate::generate::{HOST, chance, pick};

const MOST_MEMBERS: usize = 5;
const PRIORITIES: [i32; 4] = [0, 0, 10, 100];

pub fn node(dice: &mut Rng, name: String) -> Node {
    let rack = chance(dice, 90).then(|| pick(dice, &["r1", "r2"]));
    Node { name, block: pick(dice, &["b1", "b2"]), rack, cores: dice.u32(2..=6), gpus: pick(dice, &[0, 2, 4]) }
}

pub fn lone_pod(dice: &mut Rng) -> Pod {
    let priority = pick(dice, &PRIORITIES);
    Pod { app: "lone".into(), priority, ..shape(dice) }
}

/// A gang of a leader and workers, which often differ.
pub fn gang(dice: &mut Rng, place: usize) -> Gang {
    let name = format!("gang{place}");
    let size = dice.usize(2..=MOST_MEMBERS);
    let apps = [format!("{name}-leader"), format!("{name}-worker")];
    let priority = pick(dice, &PRIORITIES);
    let mut worker = Pod { app: apps[1].clone(), priority, task: "worker", ..shape(dice) };
    add_rule(dice, &mut worker, &apps);
    add_topology(dice, &mut worker);
    let mut templates = vec![worker.clone(); size];
    if chance(dice, 50) {
        let priority = if chance(dice, 20) { pick(dice, &PRIORITIES) } else { priority };
        let mut leader = Pod { app: apps[0].clone(), priority, task: "leader", ..shape(dice) };
        add_rule(dice, &mut leader, &apps);
        leader.required_topology = worker.required_topology.filter(|_| chance(dice, 70));
        // The workers' ranks start at 0, as their slices do.
        templates[size - 1] = leader;
    }
    let has_unlike_workers = chance(dice, 25);
    for (rank, pod) in templates.iter_mut().enumerate() {
        (pod.gang, pod.rank) = (Some(place), rank);
        if has_unlike_workers {
            pod.cores = dice.u32(1..=3);
        }
    }

    let source = pick(dice, &[Source::PodGroup, Source::Volcano, Source::Volcano, Source::GangSize]);
    // Nothing says which slices a part of a sliced gang should fill.
    let min_members = if worker.slice_size.is_none() && chance(dice, 40) { dice.usize(1..=size) } else { size };
    let mut min_tasks = Vec::new();
    let mut open = if source == Source::Volcano { min_members } else { 0 };
    for task in ["leader", "worker"] {
        let least = dice.usize(..=templates.iter().filter(|pod| pod.task == task).count().min(open));
        min_tasks.extend((least > 0).then_some((task, least)));
        open -= least;
    }
    Gang { name, source, min_members, min_tasks, templates }
}

fn shape(dice: &mut Rng) -> Pod {
    let cores = pick(dice, &[1, 1, 2, 2, 3]);
    Pod { cores, gpus: pick(dice, &[0, 0, 0, 1, 2]), has_host_port: chance(dice, 12), ..Pod::default() }
}

fn add_rule(dice: &mut Rng, pod: &mut Pod, apps: &[String; 2]) {
    let key = pick(dice, &[HOST, RACK, BLOCK]);
    let app = pick(dice, &[pod.app.as_str(), &pod.app, &apps[0], &apps[1], "lone"]).to_owned();
    match dice.u8(..8) {
        0 | 1 => pod.affinity = Some(Term { key, app }),
        2 => pod.anti_affinity = Some(Term { key, app }),
        3 => pod.spread = Some(Term { key, app: pod.app.clone() }),
        _ => {}
    }
}

fn add_topology(dice: &mut Rng, pod: &mut Pod) {
    match dice.u8(..10) {
        0 | 1 => pod.required_topology = Some(RACK),
        2 => pod.required_topology = Some(BLOCK),
        3 => pod.preferred_topology = Some(RACK),
        4 | 5 => {
            pod.slice_size = Some(2);
            pod.required_topology = dice.bool().then_some(BLOCK);
        }
        _ => {}
    }
}
