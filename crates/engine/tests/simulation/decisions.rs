//! The hard rules that depend on where other pods are, judged when a pod is given its node and with no plugin's code.
//!
//! They cannot be judged when the binding lands. Bindings land in any order, and a spread that was even when it was
//! decided is skewed, through no fault of the scheduler's, by a pod that leaves or a node that joins. So the rule comes
//! from the pod's JSON, and the cluster is taken as the engine has been shown it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;
use stowage_engine::{Engine, Event};
use stowage_model::storage::{Claim, CsiNode, StorageClass, Volume};
use stowage_model::workloads::Namespace;
use stowage_model::{AnyObject, Effect, Labels, Name, Node, Object, Pod};

use crate::checks::{Verdict, must, selects_node};
use crate::generate::{DRIVER, REQUIRED};
use crate::server::{items, text};

/// A pod that takes room, and its node.
pub type Placement = (Arc<Pod>, Name);

pub fn placements(engine: &Engine) -> Vec<Placement> {
    let on_nodes = engine.nodes().flat_map(|state| state.pods().iter().map(move |pod| (pod, &state.node().name)));
    on_nodes.map(|(pod, node)| (Arc::clone(pod), node.clone())).collect()
}

/// The objects other than pods and nodes that the watches have delivered, by kind and name.
#[derive(Default)]
pub struct Delivered(BTreeMap<(&'static str, Name), Arc<dyn AnyObject>>);

impl Delivered {
    pub fn note(&mut self, event: &Event) {
        let entry = |it: &Arc<dyn AnyObject>| ((it.kind().api.kind, it.identity().name.clone()), Arc::clone(it));
        match event {
            Event::Object(object) => self.0.extend([entry(object)]),
            Event::ObjectDeleted(kind, meta) => _ = self.0.remove(&(kind.api.kind, meta.name.clone())),
            Event::Objects(kind, objects) => {
                self.0.retain(|(other, _), _| *other != kind.api.kind);
                self.0.extend(objects.iter().map(entry));
            }
            _ => {}
        }
    }

    fn get<T: Object>(&self, name: &str) -> Option<&T> {
        self.0.get(&(T::API.kind, name.into()))?.downcast_ref()
    }
}

/// The cluster as the engine has been shown it, with the pods that it has assumed.
pub struct View<'a> {
    nodes: BTreeMap<&'a Name, &'a Node>,
    delivered: &'a Delivered,
    pub placed: Vec<Placement>,
}

impl<'a> View<'a> {
    pub fn new(engine: &'a Engine, delivered: &'a Delivered, placed: Vec<Placement>) -> Self {
        Self { nodes: engine.nodes().map(|state| (&state.node().name, state.node())).collect(), delivered, placed }
    }

    /// Whether there is an order in which each of `new`, a placement with its pod's `spec`, keeps the rules.
    pub fn admits_all(&mut self, new: &[(&Placement, &Value)]) -> Verdict {
        let mut verdict = Ok(());
        for (at, (placement, spec)) in new.iter().enumerate() {
            let (pod, node) = placement;
            verdict = self.admits(pod, spec, node);
            if verdict.is_ok() {
                let mut rest = new.to_vec();
                rest.remove(at);
                self.placed.push(Placement::clone(placement));
                verdict = self.admits_all(&rest);
                self.placed.pop();
            }
            if verdict.is_ok() {
                break;
            }
        }
        verdict
    }

    /// Whether `pod`, which has this `spec`, may join the pods on `node`.
    pub fn admits(&self, pod: &Pod, spec: &Value, node: &Name) -> Verdict {
        let node = self.nodes[node];
        let constraints = items(&spec["topologySpreadConstraints"]).iter();
        let constraints: Vec<_> = constraints.filter(|it| it["whenUnsatisfiable"] == "DoNotSchedule").collect();
        must(
            constraints.iter().all(|constraint| self.keeps_spread(pod, spec, node, constraint, &constraints)),
            "spread",
        )?;
        let terms = items(&spec["affinity"]["podAffinity"][REQUIRED]);
        must(terms.iter().all(|term| self.keeps_affinity(pod, node, term)), "pod affinity")?;
        must(self.keeps_attach_limit(pod, node), "attach limit")
    }

    /// How many more volumes `node` can attach, if it has a limit.
    pub fn attachments_left(&self, node: &Name) -> Option<usize> {
        let drivers = &self.delivered.get::<CsiNode>(node)?.drivers;
        let limit = drivers.iter().find(|driver| driver.name == DRIVER)?.limit?;
        Some(limit.saturating_sub(self.attached_to(node).len()))
    }

    fn keeps_spread(&self, pod: &Pod, spec: &Value, node: &Node, constraint: &Value, all: &[&Value]) -> bool {
        let domain_of = |node: &'a Node| node.labels.get(text(&constraint["topologyKey"]));
        let heeds_taints = constraint["nodeTaintsPolicy"] == "Honor" && spec["tolerations"].is_null();
        let is_counted = |node: &Node| {
            all.iter().all(|constraint| node.labels.get(text(&constraint["topologyKey"])).is_some())
                && selects_node(spec, |key| node.labels.get(key).map(Name::as_str))
                && !(heeds_taints && node.taints.iter().any(|taint| taint.effect == Effect::NoSchedule))
        };
        let is_selected = |other: &Pod| has_labels(&other.template.labels, &constraint["labelSelector"]);

        let counted = self.nodes.values().copied().filter(|node| is_counted(node));
        let mut counts: BTreeMap<_, u64> = counted.map(|node| (domain_of(node), 0)).collect();
        for (other, theirs) in &self.placed {
            let theirs = self.nodes[theirs];
            if other.namespace() == pod.namespace() && !other.terminating && is_selected(other) && is_counted(theirs) {
                *counts.entry(domain_of(theirs)).or_default() += 1;
            }
        }
        let Some(domain) = domain_of(self.nodes[&node.name]) else { return false };
        let here = counts.get(&Some(domain)).unwrap_or(&0) + u64::from(is_selected(pod));
        here <= counts.values().min().unwrap_or(&0) + constraint["maxSkew"].as_u64().expect("a skew")
    }

    fn keeps_affinity(&self, pod: &Pod, node: &Node, term: &Value) -> bool {
        let key = text(&term["topologyKey"]);
        let is_selected = |other: &Pod| {
            let is_in_scope = match &term["namespaceSelector"] {
                Value::Null => other.namespace() == pod.namespace(),
                selector => self
                    .delivered
                    .get::<Namespace>(other.namespace())
                    .is_some_and(|it| has_labels(&it.labels, selector)),
            };
            is_in_scope && has_labels(&other.template.labels, &term["labelSelector"])
        };
        let peers = self.placed.iter().filter(|(other, _)| is_selected(other));
        let domains: BTreeSet<_> = peers.filter_map(|(_, theirs)| self.nodes[theirs].labels.get(key)).collect();
        // The first of some pods that attract each other may go anywhere.
        let is_first = domains.is_empty() && is_selected(pod);
        node.labels.get(key).is_some_and(|domain| is_first || domains.contains(domain))
    }

    fn keeps_attach_limit(&self, pod: &Pod, node: &Node) -> bool {
        let attached = self.attached_to(&node.name);
        let more = self.volumes_of(pod).filter(|claim| !attached.contains(claim)).count();
        self.attachments_left(&node.name).is_none_or(|left| more <= left)
    }

    fn attached_to(&self, node: &Name) -> BTreeSet<&Name> {
        let neighbours = self.placed.iter().filter(|(_, theirs)| theirs == node);
        neighbours.flat_map(|(pod, _)| self.volumes_of(pod)).collect()
    }

    /// The pod's claims that count against the driver's limit: those that have a volume, and those that the driver is
    /// to make one for. As upstream, one that waits for a volume that already exists does not count yet.
    fn volumes_of<'p>(&self, pod: &'p Pod) -> impl Iterator<Item = &'p Name> {
        let counts = |claim: &Claim| {
            let class = self.delivered.get::<StorageClass>(&claim.terms.class);
            claim.volume.as_ref().is_some_and(|volume| self.delivered.get::<Volume>(volume).is_some())
                || class.is_some_and(|class| class.provisioner.as_deref() == Some(DRIVER))
        };
        let names = pod.template.claims.iter().map(|claim| &claim.name);
        names.filter(move |name| self.delivered.get::<Claim>(name).is_some_and(counts))
    }
}

/// Whether `labels` has the `matchLabels` of `selector`, which is all that the generated selectors use.
fn has_labels(labels: &Labels, selector: &Value) -> bool {
    let wanted = selector["matchLabels"].as_object().expect("matchLabels");
    wanted.iter().all(|(key, value)| labels.get(key).is_some_and(|actual| actual == text(value)))
}
