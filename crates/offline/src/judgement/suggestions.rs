//! Finds small sets of edits that let a pod fit, by trying edited pods on the engine.
//!
//! For the nearest of each kind of refused node, it makes every edit that could matter there. If the pod then fits, it
//! takes the edits back one at a time, the costliest first, and keeps those that the pod cannot do without.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use stowage_engine::{Engine, Explanation};
use stowage_framework::host::NodeState;
use stowage_model::{Amount, Pod, Resources};

use super::edit::{Edit, edited};
use crate::admission::LimitRanges;

/// How many kinds of node are tried. Each takes a pass over all nodes for each of its edits.
const KINDS_OF_NODE: usize = 12;
const MOST_EDITS: usize = 16;
const MOST_SUGGESTIONS: usize = 5;
const MOST_OF_ONE_SORT: usize = 3;

/// Edits with which the pod gets a node, with nobody evicted. It needs every one of them.
pub struct Suggestion {
    pub edits: Vec<Edit>,
    /// How many nodes it then fits.
    pub nodes: usize,
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.edits.iter().map(Edit::to_string).collect::<Vec<_>>().join(" and "))
    }
}

/// The best suggestions for `pods[0]`, the smallest first. The other `pods` are the members of its gang that an edit of
/// its template would change too. `misses` are the refused nodes of `explanation`, the nearest first.
pub fn suggest(
    pods: &[Arc<Pod>],
    explanation: &Explanation,
    misses: &[usize],
    limit_ranges: &LimitRanges,
    engine: &mut Engine,
) -> Vec<Suggestion> {
    if explanation.node.is_some() || pods[0].spec().fault.is_some() {
        return Vec::new();
    }
    let candidates = candidates(&pods[0], explanation, misses, limit_ranges, engine);
    let mut trials = Trials { pods, engine, results: AHashMap::from([(Vec::new(), None)]) };
    let mut found: Vec<_> = candidates.into_iter().filter_map(|edits| trials.least_of(edits)).collect();
    found.sort_by_key(|it| (it.edits.len(), it.edits.iter().map(Edit::cost).sum::<Amount>(), Reverse(it.nodes)));
    let mut seen = AHashSet::new();
    found.retain(|suggestion| seen.insert(suggestion.edits.iter().map(Edit::in_kind).collect::<Vec<_>>()));
    // A cluster with many taints would otherwise get nothing but tolerations.
    let mut counts = AHashMap::<Vec<_>, usize>::new();
    found.retain(|suggestion| {
        let count = counts.entry(suggestion.edits.iter().map(std::mem::discriminant).collect()).or_default();
        *count += 1;
        *count <= MOST_OF_ONE_SORT
    });
    found.truncate(MOST_SUGGESTIONS);
    found
}

/// For each kind of refused node, all the edits that could matter on the nearest of them, the cheapest first.
fn candidates(
    pod: &Pod,
    explanation: &Explanation,
    misses: &[usize],
    limit_ranges: &LimitRanges,
    engine: &Engine,
) -> Vec<Vec<Edit>> {
    let states: Vec<_> = engine.nodes().collect();
    let for_any_node = Edit::for_any_node(pod.spec());
    let is_daemon = crate::remake::is_daemon(pod);
    let mut kinds = AHashSet::new();
    let mut candidates = Vec::new();
    for &at in misses.iter().filter(|at| is_in_service(states[**at])) {
        let mut edits = Edit::for_node(pod.spec(), states[at].node(), &free(states[at], pod));
        edits.retain(|edit| match edit {
            Edit::Lower { resource, to, .. } => *to >= limit_ranges.least_request(pod, resource),
            _ => true,
        });
        // A DaemonSet's pod is of no use on another node than its own.
        if is_daemon && edits.contains(&Edit::RemoveNodeAffinity) {
            continue;
        }
        let node = &explanation.nodes[at];
        let reasons: Vec<_> = node.rejections.iter().chain(&node.further_rejections).map(|it| &it.reason).collect();
        if kinds.insert((edits.iter().map(Edit::in_kind).collect::<Vec<_>>(), reasons)) {
            edits.extend_from_slice(&for_any_node);
            edits.sort_by_key(Edit::cost);
            edits.truncate(MOST_EDITS);
            candidates.push(edits);
        }
        if candidates.len() == KINDS_OF_NODE {
            break;
        }
    }
    candidates
}

/// A pod could be made to tolerate a cordoned or ailing node, but should not be.
fn is_in_service(state: &NodeState) -> bool {
    let marks = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "ToBeDeletedByClusterAutoscaler"];
    let node = state.node();
    !node.unschedulable && !node.taints.iter().any(|taint| marks.iter().any(|mark| taint.key.starts_with(mark)))
}

/// The room on a node, with `pod`'s own if it is there.
pub fn free(state: &NodeState, pod: &Pod) -> Resources {
    let mut free = state.node().allocatable.clone();
    free -= &state.load().requested;
    if pod.node.as_ref() == Some(&state.node().name) {
        free += &pod.spec().requests;
    }
    free
}

struct Trials<'a> {
    pods: &'a [Arc<Pod>],
    engine: &'a mut Engine,
    results: AHashMap<Vec<Edit>, Option<usize>>,
}

impl Trials<'_> {
    /// How many nodes the pod fits with `edits`, if it gets one.
    fn nodes_with(&mut self, edits: &[Edit]) -> Option<usize> {
        *self.results.entry(edits.to_vec()).or_insert_with(|| {
            let pods: Vec<_> = self.pods.iter().map(|pod| Arc::new(edited(pod, edits))).collect();
            let Explanation { node, nodes, .. } = self.engine.explain_edited(&pods[0], &pods[1..]);
            node.map(|_| nodes.iter().filter(|node| node.rejections.is_empty()).count())
        })
    }

    fn least_of(&mut self, mut edits: Vec<Edit>) -> Option<Suggestion> {
        let mut nodes = self.nodes_with(&edits)?;
        // Taking one edit back can make another needless, as a node selector narrows what counts for a spread.
        'shrink: loop {
            for at in (0..edits.len()).rev() {
                let fewer = [&edits[..at], &edits[at + 1..]].concat();
                if let Some(fitting) = self.nodes_with(&fewer) {
                    edits = fewer;
                    nodes = fitting;
                    continue 'shrink;
                }
            }
            return Some(Suggestion { edits, nodes });
        }
    }
}
