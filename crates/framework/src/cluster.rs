//! The whole cluster, for the stages that decide about a gang.

use std::rc::Rc;

use stowage_model::Name;

use crate::host::Nodes;
use crate::{NodeState, NodeTree, Objects, Slot};

/// Every node with its pods, and the other objects.
///
/// Reads of nodes are not recorded: a gang that waits is tried again whenever room is freed or a node changes.
#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    nodes: &'a Nodes,
    objects: Objects<'a>,
}

impl<'a> Cluster<'a> {
    #[doc(hidden)]
    pub fn new(nodes: &'a Nodes, objects: Objects<'a>) -> Self {
        Self { nodes, objects }
    }

    /// The other objects.
    pub fn objects(self) -> Objects<'a> {
        self.objects
    }

    /// Each node that exists.
    pub fn nodes(self) -> impl Iterator<Item = (Slot, &'a NodeState)> {
        self.nodes.live().iter().map(move |slot| (slot, self.node(slot)))
    }

    /// The node in `slot`. If it is gone and its pods are not, it has only a name.
    pub fn node(self, slot: Slot) -> &'a NodeState {
        &self.nodes.states()[slot]
    }

    /// Whether any node has the label `key`.
    pub fn has_label(self, key: &str) -> bool {
        self.nodes.labels().values(key).is_some()
    }

    /// The nodes grouped by these labels, from coarse to fine. The tree is kept until a node's labels change.
    pub fn tree(self, keys: &[Name]) -> Rc<NodeTree> {
        self.nodes.tree(keys)
    }
}
