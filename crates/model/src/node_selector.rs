//! Ways to pick nodes by their labels and names.

use crate::{Labels, Name, Operator, Selector};

/// Conditions on a node that must all hold. A term with none matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeTerm {
    /// `matchExpressions`.
    pub labels: Selector,
    /// `matchFields`, whose only field is `metadata.name`.
    pub name: Box<[Operator]>,
}

impl NodeTerm {
    /// Whether it has no condition.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.name.is_empty()
    }

    /// Whether the node with this name and these labels matches.
    pub fn matches(&self, name: &Name, labels: &Labels) -> bool {
        !self.is_empty() && self.labels.matches(labels) && self.name.iter().all(|test| test.accepts(Some(name)))
    }
}

/// Terms of which one must match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeSelector {
    /// `nodeSelectorTerms`.
    pub terms: Box<[NodeTerm]>,
}

impl NodeSelector {
    /// Whether the node with this name and these labels matches.
    pub fn matches(&self, name: &Name, labels: &Labels) -> bool {
        self.terms.iter().any(|term| term.matches(name, labels))
    }
}

/// What a pod requires of its node's labels and name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeAffinity {
    /// `spec.nodeSelector`.
    pub selector: Selector,
    /// `requiredDuringSchedulingIgnoredDuringExecution`.
    pub required: Option<NodeSelector>,
}

impl NodeAffinity {
    /// Whether the node with this name and these labels matches.
    pub fn matches(&self, name: &Name, labels: &Labels) -> bool {
        self.selector.matches(labels) && self.required.as_ref().is_none_or(|required| required.matches(name, labels))
    }
}

/// A weighted wish for some nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodePreference {
    /// From 1 to 100.
    pub weight: i32,
    /// The nodes that earn the weight.
    pub term: NodeTerm,
}
