//! A pod's rules about other pods.

use crate::{Labels, Name, Selector, Shared};

/// Some pods, and the label that says which nodes count as near them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// The pods' labels.
    pub selector: Selector,
    /// Their namespaces, sorted. A term that names none and selects none has its own pod's namespace here.
    pub namespaces: Box<[Name]>,
    /// More namespaces, by their labels.
    pub namespace_selector: Option<Selector>,
    /// Nodes with one value under this key are one domain.
    pub topology_key: Name,
}

impl AffinityTerm {
    /// Whether it selects a pod with `labels` in `namespace`. The namespace's labels are fetched only if needed.
    pub fn selects<'a>(&self, labels: &Labels, namespace: &Name, its_labels: impl FnOnce() -> &'a Labels) -> bool {
        self.selector.matches(labels) && self.covers(namespace, its_labels)
    }

    /// Whether it is about the pods of `namespace`.
    pub fn covers<'a>(&self, namespace: &Name, its_labels: impl FnOnce() -> &'a Labels) -> bool {
        self.namespaces.contains(namespace)
            || self.namespace_selector.as_ref().is_some_and(|it| it.is_empty() || it.matches(its_labels()))
    }
}

/// What a pod wants from the pods that a term selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AffinityRole {
    /// It must be near one.
    Requires,
    /// It must not be near any.
    Forbids,
    /// Each one nearby adds this weight, which is negative for anti-affinity.
    Prefers(i32),
}

/// One term of `podAffinity` or `podAntiAffinity`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodAffinityRule {
    /// Which list it stands in.
    pub role: AffinityRole,
    /// The pods that it is about.
    pub term: AffinityTerm,
}

/// One of `topologySpreadConstraints`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    /// `maxSkew`.
    pub max_skew: i32,
    /// `topologyKey`.
    pub topology_key: Name,
    /// `whenUnsatisfiable` is `DoNotSchedule`.
    pub hard: bool,
    /// `labelSelector`, with `matchLabelKeys` merged in.
    pub selector: Shared<Selector>,
    /// `minDomains`, 1 by default.
    pub min_domains: i32,
    /// `nodeAffinityPolicy` is `Honor`, the default.
    pub honors_affinity: bool,
    /// `nodeTaintsPolicy` is `Honor`.
    pub honors_taints: bool,
}
