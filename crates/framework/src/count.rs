//! Counts of placed pods by domain, which rules that span nodes declare and the engine keeps current.

use stowage_model::{Name, NodeAffinity, PodAffinityRule, Selector, Shared, Template, Toleration};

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
            Self::Mounting { namespace, claim } => {
                u32::from(pod.namespace == *namespace && pod.claims.iter().any(|own| own.name == *claim))
            }
            Self::UsingDevices => u32::from(!pod.spec.extended_requests.is_empty() || !pod.device_claims.is_empty()),
        }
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
