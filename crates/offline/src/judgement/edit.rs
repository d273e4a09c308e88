//! The edits to a pod that `explain` tries. They only loosen a pod; whether one helps is for the engine to say.

use std::fmt;

use stowage_model::{
    AffinityRole, Amount, Name, Node, NodeAffinity, Pod, PodAffinityRule, Quantity, Resource, Resources, Spec, Taint,
    Toleration, repels,
};

/// One change to a pod's spec.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Edit {
    RemoveGates,
    Tolerate(Taint),
    /// Brings what the whole pod requests of a resource down.
    Lower {
        resource: Resource,
        from: Amount,
        to: Amount,
    },
    /// Makes the constraints over this key `ScheduleAnyway`.
    RelaxSpread(Name),
    /// Makes the required terms of this role and topology key preferred.
    Prefer(AffinityRole, Name),
    RemoveHostPort(i32),
    RemoveSelector(Name),
    RemoveNodeAffinity,
}

impl Edit {
    /// The edits that bring `spec` into line with what `node` is and has `free`.
    pub fn for_node(spec: &Spec, node: &Node, free: &Resources) -> Vec<Self> {
        let repelling = node.taints.iter().filter(|taint| repels(std::slice::from_ref(taint), &spec.tolerations));
        let mut edits: Vec<_> = repelling.cloned().map(Self::Tolerate).collect();
        for (resource, from) in spec.requests.iter() {
            let free = free.get(&resource);
            // Nobody writes a request to the byte.
            let to = match resource {
                Resource::Memory | Resource::EphemeralStorage => free >> 20 << 20,
                _ => free,
            };
            // The API server takes huge pages only whole, and a pod without any of a resource is another pod.
            if from > free && to > 0 && !resource.as_str().starts_with("hugepages-") {
                edits.push(Self::Lower { resource, from, to });
            }
        }
        if let Some(affinity) = &spec.node_affinity {
            let requirements = affinity.selector.requirements().iter();
            let unmet = requirements.filter(|it| !it.operator.accepts(node.labels.get(&it.key)));
            edits.extend(unmet.map(|requirement| Self::RemoveSelector(requirement.key.clone())));
            if affinity.required.as_ref().is_some_and(|required| !required.matches(&node.name, &node.labels)) {
                edits.push(Self::RemoveNodeAffinity);
            }
        }
        edits
    }

    /// The edits to the rules of `spec` that depend on other pods, or on no node at all.
    pub fn for_any_node(spec: &Spec) -> Vec<Self> {
        let gates = spec.gates.first().map(|_| Self::RemoveGates);
        let spread = spec.spread.iter().filter(|it| it.hard).map(|it| Self::RelaxSpread(it.topology_key.clone()));
        let required = spec.pod_affinity.iter().filter(|rule| !matches!(rule.role, AffinityRole::Prefers(_)));
        let required = required.map(|rule| Self::Prefer(rule.role, rule.term.topology_key.clone()));
        let ports = spec.host_ports.iter().map(|port| Self::RemoveHostPort(port.port));
        let mut edits = Vec::new();
        for edit in gates.into_iter().chain(spread).chain(required).chain(ports) {
            if !edits.contains(&edit) {
                edits.push(edit);
            }
        }
        edits
    }

    /// How much it changes, in thousandths of the most. Giving up where a pod runs is taken to be the most.
    pub fn cost(&self) -> Amount {
        match self {
            Self::RemoveGates => 0,
            Self::Tolerate(_) => 300,
            Self::RelaxSpread(_) => 400,
            Self::Prefer(..) => 500,
            Self::RemoveHostPort(_) => 800,
            Self::Lower { from, to, .. } => (from - to).saturating_mul(1000) / from,
            Self::RemoveSelector(_) | Self::RemoveNodeAffinity => 1000,
        }
    }

    /// The same edit without its amounts, so that two which differ only in degree are equal.
    pub fn in_kind(&self) -> Self {
        match self {
            Self::Lower { resource, .. } => Self::Lower { resource: resource.clone(), from: 0, to: 0 },
            other => other.clone(),
        }
    }

    fn apply(&self, spec: &mut Spec) {
        match self {
            Self::RemoveGates => spec.gates = Box::default(),
            Self::Tolerate(Taint { key, value, effect }) => {
                let (key, value) = (key.clone(), value.clone());
                let mut tolerations = Vec::clone(&spec.tolerations);
                tolerations.push(Toleration { key, value, effect: Some(*effect), ..Toleration::default() });
                spec.tolerations = tolerations.into();
            }
            Self::Lower { resource, from, to } => spec.requests.add(resource, to - from),
            Self::RelaxSpread(key) => {
                spec.spread.iter_mut().filter(|it| it.topology_key == *key).for_each(|it| it.hard = false);
            }
            Self::Prefer(role, key) => {
                let weight = if *role == AffinityRole::Forbids { -100 } else { 100 };
                for rule in spec.pod_affinity.iter_mut().filter(|it| it.role == *role && it.term.topology_key == *key) {
                    *rule = PodAffinityRule { role: AffinityRole::Prefers(weight), term: rule.term.clone() }.into();
                }
            }
            Self::RemoveHostPort(port) => {
                spec.host_ports = spec.host_ports.iter().filter(|it| it.port != *port).cloned().collect();
            }
            Self::RemoveSelector(key) => edit_node_affinity(spec, |affinity| {
                affinity.selector =
                    affinity.selector.requirements().iter().filter(|it| it.key != *key).cloned().collect();
            }),
            Self::RemoveNodeAffinity => edit_node_affinity(spec, |affinity| affinity.required = None),
        }
    }
}

/// `pod` with `edits` made.
pub fn edited(pod: &Pod, edits: &[Edit]) -> Pod {
    crate::admission::with_spec(pod.clone(), |spec| edits.iter().for_each(|edit| edit.apply(spec)))
}

fn edit_node_affinity(spec: &mut Spec, change: impl FnOnce(&mut NodeAffinity)) {
    let mut affinity = spec.node_affinity.as_deref().cloned().unwrap_or_default();
    change(&mut affinity);
    spec.node_affinity = (affinity != NodeAffinity::default()).then(|| affinity.into());
}

/// It completes "the pod fits with".
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RemoveGates => write!(f, "its schedulingGates removed"),
            Self::Tolerate(Taint { key, value, effect }) => {
                write!(f, "a toleration of {key}{}{value}:{effect:?}", if value.is_empty() { "" } else { "=" })
            }
            Self::Lower { resource, from, to } => {
                let [less, left] = [from - to, *to].map(|amount| exactly(resource, amount));
                write!(f, "{less} {resource} less ({left} in all)")
            }
            Self::RelaxSpread(key) => write!(f, "ScheduleAnyway for its spread over {key}"),
            Self::Prefer(role, key) => write!(f, "its {} over {key} only preferred", field_of(*role)),
            Self::RemoveHostPort(port) => write!(f, "no host port {port}"),
            Self::RemoveSelector(key) => write!(f, "no nodeSelector on {key}"),
            Self::RemoveNodeAffinity => write!(f, "no required nodeAffinity"),
        }
    }
}

/// The field of `spec.affinity` that holds required terms of this role.
pub fn field_of(role: AffinityRole) -> &'static str {
    if role == AffinityRole::Forbids { "podAntiAffinity" } else { "podAffinity" }
}

/// An amount as a manifest would spell it, with nothing rounded.
pub fn exactly(resource: &Resource, amount: Amount) -> String {
    let is_bytes = matches!(resource, Resource::Memory | Resource::EphemeralStorage);
    match [(30, "Gi"), (20, "Mi")].into_iter().find(|(power, _)| is_bytes && amount % (1 << power) == 0) {
        Some((power, suffix)) => format!("{}{suffix}", amount >> power),
        None => Quantity::of(resource, amount).to_string(),
    }
}
