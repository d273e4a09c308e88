//! Every pod of a simulation with what became of it, for the page.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use serde::Serialize;
use serde_json::{Value, json};
use stowage_model::{Name, Pod, Uid, readable};

use super::summary::{WorkloadName, nearest_miss};
use crate::Simulation;
use crate::controllers::Parents;
use crate::judgement::{Obstacles, alike};
use crate::text::without_post_filter_text;

/// How many different pending pods get their nearest miss. Each takes a pass over all nodes.
const MOST_NEAR_MISSES: usize = 50;

pub struct PodRows {
    /// For each pod: its name, its fate, the indexes of the nodes that it comes from and ends on, and the indexes in
    /// `texts` of its workload, its requests, the cause of its fate and its nearest miss.
    pub rows: Vec<Value>,
    /// What many pods have in common is written once.
    pub texts: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Pending,
    Evicted,
    Placed,
    /// A rollout replaced it, or it went with its node.
    Gone,
    Stays,
}

pub struct Story<'a> {
    pub pod: &'a Pod,
    pub fate: Fate,
    pub from: Option<&'a Name>,
    pub to: Option<&'a Name>,
    /// Why it is pending or stays, or for whom it was evicted.
    pub cause: Option<String>,
}

impl PodRows {
    /// `nodes` has the index of each node in the page's list.
    pub fn new(simulation: &mut Simulation, nodes: &AHashMap<Name, usize>) -> Self {
        let near_misses = near_misses(simulation);
        Self::of(stories(simulation), &near_misses, &simulation.world.parents, nodes)
    }

    pub fn of(
        stories: Vec<Story<'_>>,
        near_misses: &AHashMap<Uid, Arc<str>>,
        parents: &Parents,
        nodes: &AHashMap<Name, usize>,
    ) -> Self {
        let mut indexes = AHashMap::new();
        let mut texts = Vec::new();
        let mut text = |text: String| {
            *indexes.entry(text).or_insert_with_key(|text| {
                texts.push(text.clone());
                texts.len() - 1
            })
        };
        let row = |Story { pod, fate, from, to, cause }: Story<'_>| {
            let [from, to] = [from, to].map(|node| nodes.get(node?));
            let workload = text(WorkloadName::of(pod, parents).to_string());
            let nearest = near_misses.get(&pod.uid).map(|nearest| text(nearest.to_string()));
            json!([pod.to_string(), fate, from, to, workload, text(requests(pod)), cause.map(&mut text), nearest])
        };
        let rows = stories.into_iter().map(row).collect();
        Self { rows, texts }
    }
}

/// One for each pod that had a node at the start, has one in the end, or needed one. Trouble comes first.
fn stories(Simulation { world, run, .. }: &Simulation) -> Vec<Story<'_>> {
    let at_the_end = || run.engine.nodes().flat_map(|state| state.pods().iter().map(|pod| (pod, &state.node().name)));
    let last_nodes: AHashMap<_, _> = at_the_end().map(|(pod, node)| (&pod.uid, node)).collect();
    let mut stories = Vec::new();
    let mut told = AHashSet::new();
    for eviction in run.evictions.iter().filter(|eviction| told.insert(&eviction.victim.uid)) {
        let cause = Some(eviction.preemptor.to_string());
        stories.push(Story { pod: &eviction.victim, fate: Fate::Evicted, from: Some(&eviction.node), to: None, cause });
    }
    for decision in run.decisions.iter().filter(|decision| told.insert(&decision.pod.uid)) {
        let pod = &decision.pod;
        let fate = if decision.node.is_some() { Fate::Placed } else { Fate::Pending };
        // A pod that blocks a drain, or is stuck in an outage, counts as pending and yet is on a node.
        let to = decision.node.as_ref().or(last_nodes.get(&pod.uid).copied());
        let cause = decision.message.as_deref().map(|message| without_post_filter_text(message).to_owned());
        stories.push(Story { pod, fate, from: decision.from.as_ref(), to, cause });
    }
    // The pod that is made in the place of another has its name, and tells the story of both.
    let moved: AHashSet<_> = run.moved().map(|decision| (decision.pod.namespace(), &decision.pod.name)).collect();
    for pod in &world.bound {
        if told.insert(&pod.uid) && !moved.contains(&(pod.namespace(), &pod.name)) {
            let to = last_nodes.get(&pod.uid).copied();
            let fate = if to.is_some() { Fate::Stays } else { Fate::Gone };
            stories.push(Story { pod, fate, from: pod.node.as_ref(), to, cause: None });
        }
    }
    for (pod, node) in at_the_end().filter(|(pod, _)| !told.contains(&pod.uid) && !pod.terminating) {
        stories.push(Story { pod, fate: Fate::Placed, from: None, to: Some(node), cause: None });
    }
    stories.sort_by_key(|story| story.fate as u8);
    stories
}

/// The nearest miss of each pod that no node would take. Pods that are alike share that of their first.
fn near_misses(Simulation { world, run, .. }: &mut Simulation) -> AHashMap<Uid, Arc<str>> {
    let refused = run.decisions.iter().filter(|it| it.message.as_ref().is_some_and(|text| text.starts_with("0/")));
    let refused: Vec<_> = refused.map(|decision| Arc::clone(&decision.pod)).collect();
    let obstacles = Obstacles::new(&world.objects);
    let mut near_misses = AHashMap::new();
    for pods in alike(&refused).into_iter().take(MOST_NEAR_MISSES) {
        if let Some(nearest) = nearest_miss(&pods[0], &obstacles, &mut run.engine).map(Arc::<str>::from) {
            near_misses.extend(pods.iter().map(|pod| (pod.uid.clone(), Arc::clone(&nearest))));
        }
    }
    near_misses
}

/// Such as `0.5 cpu, 1Gi memory`.
fn requests(pod: &Pod) -> String {
    let parts =
        pod.spec().requests.iter().map(|(resource, amount)| format!("{} {resource}", readable(&resource, amount)));
    Vec::from_iter(parts).join(", ")
}
