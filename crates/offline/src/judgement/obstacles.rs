//! Names the pods and volumes behind a node's rejections.
//!
//! Plugins cannot: what they know of a pod is shared with all that are like it, and what they know of others is counts.

use std::sync::Arc;

use ahash::AHashMap;
use stowage_apiserver::StoredObject;
use stowage_engine::{Engine, NodeExplanation, Rejection};
use stowage_model::storage::Claim;
use stowage_model::workloads::Namespace;
use stowage_model::{AffinityRole, AffinityTerm, ClaimRef, Labels, Name, Node, Pod, Template};

use crate::text::some_of;

/// How many of a pod's claims are tried alone. Each takes a pass over all nodes.
const MOST_CLAIMS: usize = 8;
const MOST_NAMED: usize = 3;

pub struct Obstacles<'a> {
    namespaces: AHashMap<&'a Name, &'a Labels>,
    /// The volume of each bound claim, by the claim's namespace and name.
    volumes: AHashMap<(&'a Name, &'a Name), &'a Name>,
}

impl<'a> Obstacles<'a> {
    pub fn new(objects: &'a [Arc<StoredObject>]) -> Self {
        let namespaces = objects.iter().filter_map(|object| object.typed::<Namespace>());
        let claims = objects.iter().filter_map(|object| object.typed::<Claim>());
        let bound = |claim: &'a Claim| Some(((&claim.meta.namespace, &claim.meta.name), claim.volume.as_ref()?));
        Self {
            namespaces: namespaces.map(|namespace| (&namespace.meta.name, &namespace.labels)).collect(),
            volumes: claims.filter_map(bound).collect(),
        }
    }

    /// Adds the names to the details of those of `nodes`, which are all the engine's, whose indexes are `chosen`.
    pub fn name(&self, pod: &Pod, nodes: &mut [NodeExplanation], chosen: &[usize], engine: &mut Engine) {
        self.name_claims(pod, nodes, chosen, engine);
        let states: Vec<_> = engine.nodes().collect();
        for &at in chosen {
            let node = states[at].node();
            let placed = || {
                let all = states.iter().flat_map(|state| state.pods().iter().map(|other| (&**other, state.node())));
                all.filter(|(other, _)| other.uid != pod.uid)
            };
            for rejection in objections(&mut nodes[at]) {
                let reason = &rejection.reason;
                let in_the_way: &dyn Fn(&Pod, &Node) -> bool = if reason.contains("free ports") {
                    &|other, its_node| its_node.name == node.name && share_a_port(pod, other)
                } else if reason.contains("match pod anti-affinity") {
                    &|other, its_node| self.shuns(pod, other, [node, its_node])
                } else if reason.contains("existing pods anti-affinity") {
                    &|other, its_node| self.shuns(other, pod, [node, its_node])
                } else if reason.contains("ReadWriteOncePod") {
                    &|other, _| share_a_claim(pod, other)
                } else {
                    continue;
                };
                let others: Vec<_> = placed().filter(|(other, its_node)| in_the_way(other, its_node)).collect();
                add_detail(rejection, some_of(others.iter().map(|(other, _)| other), MOST_NAMED));
            }
        }
    }

    /// A claim is behind the rejections that the pod gets with that claim alone, and does not get with none.
    fn name_claims(&self, pod: &Pod, nodes: &mut [NodeExplanation], chosen: &[usize], engine: &mut Engine) {
        if chosen.is_empty() || pod.template.claims.is_empty() {
            return;
        }
        let mut with_only = |claims: &[ClaimRef]| {
            let template = Template { claims: claims.into(), ..Template::clone(&pod.template) }.into();
            engine.explain_edited(&Arc::new(Pod { template, ..pod.clone() }), &[]).nodes
        };
        let has = |nodes: &[NodeExplanation], at: usize, reason: &str| {
            let node = nodes.get(at);
            node.is_some_and(|node| {
                node.rejections.iter().chain(&node.further_rejections).any(|it| it.reason == reason)
            })
        };
        let with_none = with_only(&[]);
        for claim in pod.template.claims.iter().take(MOST_CLAIMS) {
            let with_it = with_only(std::slice::from_ref(claim));
            let name = match self.volumes.get(&(pod.namespace(), &claim.name)) {
                Some(volume) => format!("the volume {volume} of the claim {}", claim.name),
                None => format!("the claim {}", claim.name),
            };
            for &at in chosen {
                for rejection in objections(&mut nodes[at]) {
                    let reason = &rejection.reason;
                    let is_named = reason.contains(&format!("\"{}\"", claim.name));
                    if has(&with_it, at, reason) && !has(&with_none, at, reason) && !is_named {
                        add_detail(rejection, name.clone());
                    }
                }
            }
        }
    }

    /// Whether a required anti-affinity of `pod` picks `other`, and puts the two `nodes` in one domain.
    fn shuns(&self, pod: &Pod, other: &Pod, nodes: [&Node; 2]) -> bool {
        let no_labels = Labels::default();
        let applies = |term: &AffinityTerm| {
            let [one, another] = nodes.map(|node| node.labels.get(&term.topology_key));
            let namespace_labels = || self.namespaces.get(other.namespace()).copied().unwrap_or(&no_labels);
            one.is_some() && one == another && term.selects(&other.template.labels, other.namespace(), namespace_labels)
        };
        pod.spec().pod_affinity.iter().any(|rule| rule.role == AffinityRole::Forbids && applies(&rule.term))
    }
}

fn objections(node: &mut NodeExplanation) -> impl Iterator<Item = &mut Rejection> {
    node.rejections.iter_mut().chain(&mut node.further_rejections)
}

fn add_detail(rejection: &mut Rejection, names: String) {
    if rejection.detail.is_empty() {
        rejection.detail = names;
    } else if !names.is_empty() {
        rejection.detail = format!("{}: {names}", rejection.detail);
    }
}

fn share_a_port(pod: &Pod, other: &Pod) -> bool {
    pod.spec().host_ports.iter().any(|wanted| other.spec().host_ports.iter().any(|held| wanted.collides_with(held)))
}

fn share_a_claim(pod: &Pod, other: &Pod) -> bool {
    let is_mounted = |claim: &ClaimRef| other.template.claims.iter().any(|theirs| theirs.name == claim.name);
    pod.namespace() == other.namespace() && pod.template.claims.iter().any(is_mounted)
}
