//! The questions that a simulation can be asked.

use std::num::NonZeroUsize;

use stowage_model::Node;

use crate::{Error, NodeChoice};

/// Changes to try on the cluster.
#[derive(Clone, Debug, Default)]
pub struct WhatIf {
    /// Remove the nodes that any of these picks, and place their pods again.
    pub without_nodes: Vec<NodeChoice>,
    /// Make the nodes that any of these picks unreachable, once the input's pods are placed.
    pub outage: Vec<NodeChoice>,
    /// Drain nodes, once the input's pods are placed.
    pub drain: Drain,
    /// Add as few copies of the nodes of these names as let everything fit.
    pub add_nodes: Vec<String>,
    /// Find how many more replicas of this workload fit in the end. It is `KIND/NAME` or `NAME`.
    pub headroom: Option<String>,
}

/// The nodes to drain, and how.
#[derive(Clone, Debug, Default)]
pub struct Drain {
    /// Those that any of these picks.
    pub nodes: Vec<NodeChoice>,
    /// Drain so many together, and bring them back before the next. Otherwise all are drained, and stay cordoned.
    pub at_a_time: Option<NonZeroUsize>,
    /// Delete pods that have no controller, as with kubectl's flag.
    pub force: bool,
    /// Evict pods that have an `emptyDir`, as with kubectl's flag.
    pub delete_emptydir_data: bool,
}

impl WhatIf {
    /// Whether it takes any pod off its node.
    pub(crate) fn moves_pods(&self) -> bool {
        !self.without_nodes.is_empty() || !self.outage.is_empty() || !self.drain.nodes.is_empty()
    }

    /// Whether it takes the pods off `node`.
    pub(crate) fn disrupts(&self, node: &Node) -> bool {
        [&self.without_nodes, &self.outage, &self.drain.nodes].iter().any(|choices| picks(choices, node))
    }

    /// Refuses a question that would be answered without being put to the test.
    pub(crate) fn check(&self, nodes: &[Node]) -> Result<(), Error> {
        if !self.outage.is_empty() && !self.drain.nodes.is_empty() {
            return Err(Error::Question("--outage and --drain cannot be combined: ask about each in turn".into()));
        }
        let flags = [("without-nodes", &self.without_nodes), ("outage", &self.outage), ("drain", &self.drain.nodes)];
        for (flag, choices) in flags {
            if let Some(idle) = choices.iter().find(|choice| !nodes.iter().any(|node| choice.picks(node))) {
                return Err(Error::Question(format!("--{flag} {}: no node has these labels or this name", idle.text)));
            }
        }
        Ok(())
    }
}

/// Whether any of `choices` picks `node`.
pub(crate) fn picks(choices: &[NodeChoice], node: &Node) -> bool {
    choices.iter().any(|choice| choice.picks(node))
}
