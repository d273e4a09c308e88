//! Counts of placed pods by domain, which rules that span nodes declare and the engine keeps current.

use stowage_model::{
    AffinityRole, Name, NodeAffinity, Operator, PodAffinityRule, Requirement, Selector, Shared, Template, Toleration,
};

/// How many of some pods each domain holds. Equal counts are kept once, whoever declares them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Count {
    /// The pods to count, bound or assumed.
    pub pods: PodQuery,
    /// How nodes form domains.
    pub domains: Domains,
    /// The nodes whose pods count.
    pub scope: Scope,
}

/// Some pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PodQuery {
    /// Those with matching labels.
    Matching {
        /// Their namespaces, or none for all.
        namespaces: Option<Box<[Name]>>,
        /// Their labels.
        selector: Shared<Selector>,
        /// Whether terminating pods count.
        terminating: bool,
    },
    /// Those that have this rule, once for each time that they have it.
    Carrying(Shared<PodAffinityRule>),
    /// Those that keep some pod away by an exclusive rule, once for each such rule.
    Excluding(Shared<Outsider>),
    /// Those that mount a PersistentVolumeClaim.
    Mounting {
        /// The claim's namespace.
        namespace: Name,
        /// The claim's name.
        claim: Name,
    },
    /// Those that ask for an extended resource or have a ResourceClaim.
    UsingDevices,
}

impl PodQuery {
    /// How many times a pod counts.
    pub fn weight(&self, pod: &Template, is_terminating: bool) -> u32 {
        match self {
            Self::Matching { namespaces, selector, terminating } => u32::from(
                (*terminating || !is_terminating)
                    && namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(&pod.namespace))
                    && selector.matches(&pod.labels),
            ),
            Self::Carrying(rule) => pod.spec.pod_affinity.iter().filter(|own| *own == rule).count() as u32,
            Self::Excluding(outsider) => {
                pod.spec.pod_affinity.iter().filter(|rule| outsider.is_excluded_by(rule)).count() as u32
            }
            Self::Mounting { namespace, claim } => {
                u32::from(pod.namespace == *namespace && pod.claims.iter().any(|own| own.name == *claim))
            }
            Self::UsingDevices => u32::from(!pod.spec.extended_requests.is_empty() || !pod.device_claims.is_empty()),
        }
    }
}

/// A pod, as far as exclusive rules can tell it from others.
///
/// Such a rule keeps away the pods of all other tenants, as `mismatchLabelKeys` does. Each tenant has its own, so they are
/// counted together.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Outsider {
    topology_key: Name,
    namespace: Name,
    /// Its value for each label that the rules look at. A rule that looks at any other does not count.
    labels: Vec<(Name, Option<Name>)>,
}

impl Outsider {
    /// Whether `rule` is required anti-affinity with a `NotIn`, and needs no namespace's labels.
    pub fn is_exclusive(PodAffinityRule { role, term }: &PodAffinityRule) -> bool {
        *role == AffinityRole::Forbids
            && term.selector.requirements().iter().any(|it| matches!(it.operator, Operator::NotIn(_)))
            && term.namespace_selector.as_ref().is_none_or(Selector::is_empty)
    }

    /// `pod`, for the exclusive rules with this topology key. It must then be shown each one that selects it.
    pub fn new(pod: &Template, topology_key: &Name) -> Self {
        Self { topology_key: topology_key.clone(), namespace: pod.namespace.clone(), labels: Vec::new() }
    }

    /// The topology key of its rules.
    pub fn topology_key(&self) -> &Name {
        &self.topology_key
    }

    /// Takes from `pod` the labels that `rule` looks at.
    pub fn show(&mut self, rule: &PodAffinityRule, pod: &Template) {
        for Requirement { key, .. } in rule.term.selector.requirements() {
            if self.labels.iter().all(|(known, _)| known != key) {
                self.labels.push((key.clone(), pod.labels.get(key).cloned()));
                self.labels.sort_unstable();
            }
        }
    }

    fn is_excluded_by(&self, rule: &PodAffinityRule) -> bool {
        let term = &rule.term;
        let is_met = |it: &Requirement| {
            self.labels.iter().any(|(key, value)| *key == it.key && it.operator.accepts(value.as_ref()))
        };
        term.topology_key == self.topology_key
            && Self::is_exclusive(rule)
            && (term.namespace_selector.is_some() || term.namespaces.contains(&self.namespace))
            && term.selector.requirements().iter().all(is_met)
    }
}

/// A way to group nodes. A node that lacks the label is in no domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Domains {
    /// All nodes are one domain.
    Cluster,
    /// Nodes with one value of this label are one domain.
    ByLabel(Name),
    /// Each node with this label is its own domain, whatever the value.
    PerNode(Name),
    /// Nodes that agree on all of these labels are one domain. That tells apart racks of one name in different blocks.
    /// Only the last label is required.
    ByPath(Box<[Name]>),
}

/// Conditions on nodes. The default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    /// They have all these labels.
    pub keys: Box<[Name]>,
    /// They match this.
    pub affinity: Option<Shared<NodeAffinity>>,
    /// Their hard taints are all covered by these.
    pub tolerations: Option<Shared<Vec<Toleration>>>,
}

/// A count, summed up over the domains that have a node in its scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// How many such domains there are.
    pub domains: u32,
    /// The pods in all of them.
    pub pods: u32,
    /// The pods in the emptiest, or 0 if there is none.
    pub least: u32,
}
