//! The tags under which cohorts and counts are filed. A shared tag makes a candidate, which is then matched in full.

use std::hash::Hash;

use ahash::RandomState;
use stowage_framework::{Outsider, PodQuery};
use stowage_model::{Name, Template};

/// The hash of something that a pod has, in one namespace or in any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Tag(u64);

fn hash(subject: impl Hash) -> u64 {
    const HASHER: RandomState = RandomState::with_seeds(5, 6, 7, 8);
    HASHER.hash_one(subject)
}

impl Tag {
    /// What every pod has.
    const ANY: Self = Self(0);

    /// What a pod with an exclusive rule has.
    const EXCLUDING: Self = Self(1);
    /// The least and the greatest.
    pub const SPAN: (Self, Self) = (Self(0), Self(u64::MAX));

    /// The same thing, in `namespace` only.
    pub fn within(self, namespace: &Name) -> Self {
        self.mixed(Self(hash(namespace)))
    }

    /// Like [`Tag::within`], given `Tag::everything_in(namespace)`.
    pub fn mixed(self, namespace: Self) -> Self {
        Self(self.0.wrapping_add(namespace.0))
    }

    pub fn everything_in(namespace: &Name) -> Self {
        Self::ANY.within(namespace)
    }

    /// All that a pod has, in any namespace.
    pub fn of_pod(pod: &Template) -> impl Iterator<Item = Self> {
        let labels = pod.labels.iter().map(hash);
        let claims = pod.claims.iter().map(|claim| hash(&claim.name));
        let rules = pod.spec.pod_affinity.iter();
        let excludes = rules.clone().any(|rule| Outsider::is_exclusive(rule)).then_some(Self::EXCLUDING);
        labels.chain(claims).chain(rules.map(hash)).map(Self).chain(excludes).chain([Self::ANY])
    }

    /// Sets of tags, for any namespace. A pod that `query` counts has a tag of each set.
    pub fn choices(query: &PodQuery) -> Vec<Vec<Self>> {
        match query {
            PodQuery::Matching { selector, .. } => {
                let anchored =
                    |(key, values): (_, &[Name])| values.iter().map(|value| Self(hash((key, value)))).collect();
                let choices: Vec<_> = selector.anchors().map(anchored).collect();
                if choices.is_empty() { vec![vec![Self::ANY]] } else { choices }
            }
            PodQuery::Carrying(rule) => vec![vec![Self(hash(rule))]],
            PodQuery::Excluding(_) => vec![vec![Self::EXCLUDING]],
            PodQuery::UsingDevices => vec![vec![Self::ANY]],
            PodQuery::Mounting { claim, .. } => vec![vec![Self(hash(claim))]],
        }
    }
}

/// The namespaces whose pods `query` counts, or `None` for all.
pub(super) fn namespaces(query: &PodQuery) -> Option<&[Name]> {
    match query {
        PodQuery::Matching { namespaces, .. } => namespaces.as_deref(),
        PodQuery::Carrying(_) | PodQuery::Excluding(_) | PodQuery::UsingDevices => None,
        PodQuery::Mounting { namespace, .. } => Some(std::slice::from_ref(namespace)),
    }
}
