//! A simulation summed up by workload, gang, cause and zone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use stowage_engine::{Engine, NodeExplanation, Rejection};
use stowage_model::{Amount, Name, Pod, Resource, Resources};

use crate::controllers::Parents;
use crate::disruption::drain::Drained;
use crate::headroom::Headroom;
use crate::judgement::{Obstacles, misses};
use crate::more_nodes::Added;
use crate::run::Decision;
use crate::text::{count, grouped, some_of, without_post_filter_text};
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
pub fn causes(Simulation { world, run, .. }: &mut Simulation) -> Vec<PendingGroup> {
    let pending =
        run.decisions.iter().filter_map(|decision| Some((decision.message.as_ref()?, Arc::clone(&decision.pod))));
    let groups = grouped(pending.map(|(message, pod)| (without_post_filter_text(message), pod)));
    let obstacles = Obstacles::new(&world.objects);
    let cause = |(rank, (message, pods)): (usize, (&str, Vec<Arc<Pod>>))| {
        let is_explained = rank < EXPLAINED_CAUSES && message.starts_with("0/");
        let nearest = is_explained.then(|| nearest_miss(&pods[0], &obstacles, &mut run.engine));
        PendingGroup { message: message.into(), pods, nearest: nearest.flatten() }
    };
    groups.into_iter().enumerate().map(cause).collect()
}

/// The node that `pod` comes nearest to fitting and what is wrong there, if that says more than its message does.
pub fn nearest_miss(pod: &Arc<Pod>, obstacles: &Obstacles<'_>, engine: &mut Engine) -> Option<String> {
    let mut explanation = engine.explain_edited(pod, &[]);
    let nearest = *misses(pod, &explanation, engine).first()?;
    obstacles.name(pod, &mut explanation.nodes, &[nearest], engine);
    let node = &explanation.nodes[nearest];
    objections(node).any(|it| !it.detail.is_empty()).then(|| format!("{}: {}", node.name, what_is_wrong(node)))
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
pub fn before_and_after(Simulation { run, .. }: &Simulation) -> [Vec<Usage>; 2] {
    [run.before.clone(), run.engine.nodes().map(Usage::of).collect()]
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

/// The answer in a few sentences.
pub fn verdict(simulation: &Simulation) -> String {
    let Simulation { run, added, .. } = simulation;
    let pending = simulation.pending();
    let mut text = format!("{} placed, {pending} pending", count(run.decisions.len() - pending, "pod"));
    if !run.evictions.is_empty() {
        text += &format!(", {} evicted", run.evictions.len());
    }
    text.push('.');
    let hanging: Vec<_> = run.rollouts.iter().filter(|it| it.hangs()).map(|it| &it.workload).collect();
    if !hanging.is_empty() {
        text += &format!(" The rollout hangs for {}.", some_of(hanging.iter(), 3));
    } else if !run.rollouts.is_empty() {
        text += &format!(" {} went through.", count(run.rollouts.len(), "rollout"));
    }
    let moved = count(run.moved().count(), "pod");
    if run.removed_nodes > 0 {
        text += &format!(" Removing {} left {moved} to place again.", count(run.removed_nodes, "node"));
    }
    if run.unreachable_nodes > 0 {
        text += &format!(" The outage of {} hit {moved}.", count(run.unreachable_nodes, "node"));
    }
    if let Some(Drained { nodes, emptied }) = run.drained {
        let verb = if emptied < nodes { "is blocked, and emptied only" } else { "emptied" };
        text += &format!(" The drain {verb} {emptied} of {}.", count(nodes, "node"));
    }
    if let Some(added) = added {
        text += &added_nodes(added);
    }
    if let Some(Headroom { workload, replicas, limit }) = &run.headroom {
        text += &format!(" {workload} has room for {}", count(*replicas, "more replica"));
        text += &limit.as_ref().map_or("; no more are tried.".into(), |limit| format!(", and then: {limit}"));
    }
    text
}

fn added_nodes(added: &Added) -> String {
    let used = added.like.iter().filter(|(_, copies)| *copies > 0);
    let nodes = Vec::from_iter(used.map(|(node, copies)| format!("{} like {node}", count(*copies, "more node"))));
    let nodes = nodes.join(", ");
    match (added.suffice, added.copies.len()) {
        (true, 0) => " No new node is needed.".into(),
        (true, _) => format!(" It takes {nodes}."),
        (false, 0) if added.is_cut_short => format!(" Up to {} more nodes would not help.", limits::ADDED_NODES),
        (false, 0) => format!(" More nodes like {} would not help.", some_of(added.like.iter().map(|it| &it.0), 5)),
        (false, _) if added.is_cut_short => {
            format!(" That is with {nodes}; no more than {} are tried.", limits::ADDED_NODES)
        }
        (false, _) => format!(" That is with {nodes}; further ones would not help."),
    }
}
