//! `--fail-on-pending`: whether what is new in a simulation goes through.

use crate::Simulation;
use crate::text::{count, some_of};

impl Simulation {
    /// Why what is new does not go through; nothing if it does. If nothing is new, every pending pod is an objection.
    pub fn objections(&self) -> Vec<String> {
        let Self { world, run, what_if, .. } = self;
        let is_dump_alone = !world.news.any && !what_if.moves_pods();
        let pending = run.decisions.iter().filter(|decision| decision.node.is_none());
        let pending = pending.filter(|it| is_dump_alone || it.from.is_some() || world.news.include(&it.pod));
        let evictions = run.evictions.iter().filter(|it| !is_dump_alone && world.news.include(&it.preemptor));
        let hanging = run.rollouts.iter().filter(|rolled| rolled.hangs());

        let mut objections = Vec::new();
        let mut object = |noun, what, names: Vec<String>| {
            if !names.is_empty() {
                objections.push(format!("{} {what}: {}", count(names.len(), noun), some_of(names.iter(), 3)));
            }
        };
        object("pod", "pending", pending.map(|decision| decision.pod.to_string()).collect());
        object("pod", "evicted", evictions.map(|it| format!("{} for {}", it.victim, it.preemptor)).collect());
        object("rollout", "unfinished", hanging.map(|rolled| rolled.workload.clone()).collect());
        object("kind", "not simulated, which may make pods", world.news.possible_workloads.clone());
        objections
    }
}
