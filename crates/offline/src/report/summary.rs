//! A simulation summed up by workload, gang, cause and zone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use stowage_engine::{NodeExplanation, Rejection};
use stowage_model::{Amount, Name, Pod, Resource, Resources};

use crate::controllers::Parents;
use crate::judgement::misses;
use crate::run::Decision;
use crate::text::{count, grouped};
use crate::usage::Usage;
use crate::{Simulation, limits};

/// How many causes get their nearest miss, which takes a pass over all nodes.
pub const EXPLAINED_CAUSES: usize = 10;

/// Displays as `Deployment default/web`. A pod without a controller stands for itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WorkloadName<'a>(&'a str, &'a str, &'a str);

impl<'a> WorkloadName<'a> {
    pub fn of(pod: &'a Pod, parents: &'a Parents) -> Self {
        let (kind, name) = parents.of(pod).unwrap_or(("Pod", &pod.name));
        Self(kind, pod.namespace(), name)
    }
}

impl fmt::Display for WorkloadName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.0, self.1, self.2)
    }
}

/// How some pods fared.
pub struct Outcome {
    pub placed: usize,
    pub pending: usize,
    /// The nodes that they went to, each with how many, the most first.
    pub nodes: Vec<(Name, usize)>,
}

/// Sums up each group of decisions. The groups with the most pending pods come first.
fn outcomes<K: fmt::Display>(groups: Vec<(K, Vec<&Decision>)>) -> Vec<(String, Outcome)> {
    let outcome = |(key, decisions): (K, Vec<&Decision>)| {
        let nodes = grouped(decisions.iter().filter_map(|decision| Some((decision.node.as_ref()?, ()))));
        let nodes: Vec<_> = nodes.into_iter().map(|(node, pods)| (node.clone(), pods.len())).collect();
        let placed = nodes.iter().map(|(_, pods)| pods).sum();
        (key.to_string(), Outcome { placed, pending: decisions.len() - placed, nodes })
    };
    let mut outcomes: Vec<_> = groups.into_iter().map(outcome).collect();
    outcomes.sort_by_key(|(_, outcome)| std::cmp::Reverse(outcome.pending));
    outcomes
}

pub fn workloads(Simulation { world, run, .. }: &Simulation) -> Vec<(String, Outcome)> {
    outcomes(grouped(run.decisions.iter().map(|decision| (WorkloadName::of(&decision.pod, &world.parents), decision))))
}

pub fn gangs(Simulation { run, .. }: &Simulation) -> Vec<(String, Outcome)> {
    let gang = |pod: &Pod| Some(format!("{}/{}", pod.namespace(), run.engine.gang_of(pod)?));
    outcomes(grouped(run.decisions.iter().filter_map(|decision| Some((gang(&decision.pod)?, decision)))))
}

/// Pods that are pending for one reason.
pub struct PendingGroup {
    pub message: Arc<str>,
    pub pods: Vec<Arc<Pod>>,
    /// The node that the first of them comes nearest to fitting, and what is wrong there.
    pub nearest: Option<String>,
}

/// The pending pods by message, with the largest group first.
pub fn causes(Simulation { run, .. }: &mut Simulation) -> Vec<PendingGroup> {
    let pending =
        run.decisions.iter().filter_map(|decision| Some((decision.message.as_ref()?, Arc::clone(&decision.pod))));
    let groups = grouped(pending.map(|(message, pod)| (without_post_filter_text(message), pod)));
    let cause = |(rank, (message, pods)): (usize, (&str, Vec<Arc<Pod>>))| {
        let nearest = (rank < EXPLAINED_CAUSES && message.starts_with("0/")).then(|| {
            let explanation = run.engine.explain(&pods[0]);
            let node = &explanation.nodes[*misses(&pods[0], &explanation, &run.engine).first()?];
            objections(node).any(|it| !it.detail.is_empty()).then(|| format!("{}: {}", node.name, what_is_wrong(node)))
        });
        PendingGroup { message: message.into(), pods, nearest: nearest.flatten() }
    };
    groups.into_iter().enumerate().map(cause).collect()
}

/// A `FailedScheduling` text without what the PostFilter plugins add, which is most of its length.
pub fn without_post_filter_text(message: &str) -> &str {
    let post_filter_texts = [" no new claims to deallocate", " still not schedulable", " preemption: "];
    let end = post_filter_texts.iter().filter_map(|text| message.find(text)).min();
    &message[..end.unwrap_or(message.len())]
}

fn objections(node: &NodeExplanation) -> impl Iterator<Item = &Rejection> {
    node.rejections.iter().chain(&node.further_rejections)
}

/// Every reason why the pod does not fit a node, with the details that the plugins gave.
pub fn what_is_wrong(node: &NodeExplanation) -> String {
    let words = |Rejection { reason, detail, .. }: &Rejection| {
        if detail.is_empty() { reason.clone() } else { format!("{reason} ({detail})") }
    };
    objections(node).map(words).collect::<Vec<_>>().join(", ")
}

/// The sum of some nodes.
#[derive(Default)]
pub struct Total {
    pub nodes: usize,
    pub pods: Amount,
    pub allocatable: Resources,
    pub requested: Resources,
}

/// Every node as it was, removed ones included, and as it is now.
pub fn before_and_after(Simulation { world, run, .. }: &Simulation) -> [Vec<Usage>; 2] {
    [run.before.iter().chain(&world.removed).cloned().collect(), run.engine.nodes().map(Usage::of).collect()]
}

/// Cpu, memory, and the first few others that any pod on `nodes` asks for.
pub fn resources(nodes: &[Vec<Usage>; 2]) -> Vec<Resource> {
    let scalars = nodes.iter().flatten().flat_map(|node| node.requested.scalars());
    let scalars: BTreeSet<_> = scalars.map(|(name, _)| Resource::Scalar(name.clone())).collect();
    [Resource::Cpu, Resource::Memory].into_iter().chain(scalars.into_iter().take(4)).collect()
}

/// Each zone before and after.
pub fn zones(nodes: &[Vec<Usage>; 2]) -> BTreeMap<&Name, [Total; 2]> {
    let mut zones = BTreeMap::<_, [Total; 2]>::new();
    for (when, nodes) in nodes.iter().enumerate() {
        for node in nodes {
            let total = &mut zones.entry(&node.zone).or_default()[when];
            total.nodes += 1;
            total.pods += node.pods;
            total.allocatable += &node.allocatable;
            total.requested += &node.requested;
        }
    }
    zones
}

/// `part` as a percentage of `whole`, unless that is 0.
pub fn percent(part: Amount, whole: Amount) -> Option<Amount> {
    part.saturating_mul(100).checked_div(whole)
}

/// The answer in a sentence or two.
pub fn verdict(simulation: &Simulation) -> String {
    let Simulation { world, run, added, .. } = simulation;
    let pending = simulation.pending();
    let mut text = format!("{} placed, {pending} pending", count(run.decisions.len() - pending, "pod"));
    if !run.evictions.is_empty() {
        text += &format!(", {} evicted", run.evictions.len());
    }
    text.push('.');
    if !world.removed.is_empty() {
        let (nodes, pods) = (count(world.removed.len(), "node"), count(world.displaced.len(), "pod"));
        text += &format!(" Removing {nodes} left {pods} to place again.");
    }
    if let Some(added) = added {
        let nodes = format!("{} like {}", count(added.copies, "more node"), added.original);
        text += &match (added.suffice, added.copies) {
            (true, 0) => " No new node is needed.".into(),
            (true, _) => format!(" It takes {nodes}."),
            (false, _) if added.is_cut_short => {
                format!(" That is with {nodes}; no more than {} are tried.", limits::ADDED_NODES)
            }
            (false, 0) => format!(" More nodes like {} would not help.", added.original),
            (false, _) => format!(" That is with {nodes}; further ones would not help."),
        };
    }
    text
}
