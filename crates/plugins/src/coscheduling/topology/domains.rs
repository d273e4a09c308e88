//! The domains to search one by one, or to clear of victims.

use std::rc::Rc;
use std::sync::Arc;

use stowage_framework::{Cluster, NodeTree, Placement};
use stowage_model::{AffinityRole, AffinityTerm, Name, Pod};

use super::asks::{Levels, PodSet};

/// The domains that the largest set of members asks for. If they only prefer one, coarser domains follow, and at last
/// the whole cluster.
pub(super) fn asked_for(levels: &Levels, sets: &[PodSet], cluster: Cluster<'_>) -> Option<Vec<Placement>> {
    if let Some(key) = sets.iter().find_map(|set| set.asks.required.first()) {
        let sharing = sets.iter().filter(|set| set.asks.required.contains(key));
        let mut confined: Vec<_> = sharing.flat_map(|set| set.members.iter().copied()).collect();
        confined.sort_unstable();
        let tree = cluster.tree(levels.path_to(key));
        return Some(on_level(&tree, tree.levels().len() - 1, &confined.into()).collect());
    }
    let (set, key) = sets.iter().find_map(|set| Some((set, set.asks.preferred.as_ref()?)))?;
    let (tree, confined) = (cluster.tree(levels.path_to(key)), set.members.as_slice().into());
    let finest_first = (0..tree.levels().len()).rev().flat_map(|level| on_level(&tree, level, &confined));
    Some(finest_first.chain([Placement::default()]).collect())
}

/// The domains in which members that require each other's company could meet.
///
/// The first member of such a gang may go anywhere, and thereby picks the domain for all. The best node for it is often
/// in a domain that is too small for the rest, so each domain gets a turn if that fails.
pub(super) fn of_pod_affinity(members: &[Arc<Pod>], cluster: Cluster<'_>) -> Option<Vec<Placement>> {
    let mut terms: Vec<&AffinityTerm> = Vec::new();
    for term in members.iter().flat_map(|pod| required_terms(pod)) {
        if !terms.contains(&term) && members.iter().any(|peer| term.selector.matches(&peer.template.labels)) {
            terms.push(term);
        }
    }
    let tree_of = |key: &Name| cluster.tree(std::slice::from_ref(key));
    let key = terms.iter().map(|term| &term.topology_key).max_by_key(|key| tree_of(key).levels()[0].len())?;
    terms.retain(|term| term.topology_key == *key);
    let is_involved = |pod: &Pod| {
        terms
            .iter()
            .any(|term| term.selector.matches(&pod.template.labels) || required_terms(pod).any(|own| own == *term))
    };
    let confined: Rc<[usize]> = (0..members.len()).filter(|member| is_involved(&members[*member])).collect();
    Some([Placement::default()].into_iter().chain(on_level(&tree_of(key), 0, &confined)).collect())
}

fn required_terms(pod: &Pod) -> impl Iterator<Item = &AffinityTerm> {
    pod.spec().pod_affinity.iter().filter(|rule| rule.role == AffinityRole::Requires).map(|rule| &rule.term)
}

fn on_level(tree: &NodeTree, level: usize, members: &Rc<[usize]>) -> impl Iterator<Item = Placement> {
    let labelled = tree.levels()[level].iter().filter(|domain| domain.value.is_some());
    labelled.map(move |domain| Placement::new(&tree.slots()[domain.nodes.clone()], members))
}
