//! Which counts a change to a node bears on.

use stowage_framework::{Domains, Scope};
use stowage_model::{Name, Node, Selector};

/// A change that may move nodes between domains, or in or out of a count's scope.
pub(crate) enum Regrouping {
    /// A node came or went.
    Everything,
    /// One node's labels with these keys changed, and perhaps its taints.
    Some { keys: Vec<Name>, taints: bool },
}

impl Regrouping {
    /// That of a node's update, if there is one.
    pub fn between(old: Option<&Node>, new: Option<&Node>) -> Option<Self> {
        let (Some(old), Some(new)) = (old, new) else { return Some(Self::Everything) };
        let mut keys = Vec::new();
        if old.labels != new.labels {
            let all = old.labels.iter().chain(new.labels.iter()).map(|(key, _)| key);
            keys.extend(all.filter(|key| old.labels.get(key) != new.labels.get(key)).cloned());
        }
        let taints = old.taints != new.taints;
        (taints || !keys.is_empty()).then_some(Self::Some { keys, taints })
    }

    pub(super) fn alters_domains(&self, domains: &Domains) -> bool {
        let Self::Some { keys, .. } = self else { return true };
        match domains {
            Domains::Cluster => false,
            Domains::ByLabel(key) | Domains::PerNode(key) => keys.contains(key),
            Domains::ByPath(path) => path.iter().any(|key| keys.contains(key)),
        }
    }

    pub(super) fn alters(&self, domains: &Domains, scope: &Scope) -> bool {
        let Self::Some { keys, taints } = self else { return true };
        let reads = |selector: &Selector| selector.requirements().iter().any(|it| keys.contains(&it.key));
        let alters_affinity = scope.affinity.as_ref().is_some_and(|affinity| {
            let mut terms = affinity.required.iter().flat_map(|required| &required.terms);
            reads(&affinity.selector) || terms.any(|term| reads(&term.labels))
        });
        self.alters_domains(domains)
            || alters_affinity
            || scope.keys.iter().any(|key| keys.contains(key))
            || (*taints && scope.tolerations.is_some())
    }
}
