//! How full a node is.

use stowage_framework::host::NodeState;
use stowage_model::{Amount, Name, Node, Resources};

/// What a node offers, and what its pods request.
#[derive(Clone)]
pub struct Usage {
    pub name: Name,
    /// Empty if it has none.
    pub zone: Name,
    pub allocatable: Resources,
    pub max_pods: Amount,
    pub requested: Resources,
    pub pods: Amount,
}

impl Usage {
    fn empty(node: &Node) -> Self {
        let zone = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
        Self {
            name: node.name.clone(),
            zone: zone.iter().find_map(|key| node.labels.get(key)).cloned().unwrap_or_default(),
            allocatable: node.allocatable.clone(),
            max_pods: node.max_pods,
            requested: Resources::default(),
            pods: 0,
        }
    }

    pub fn of(state: &NodeState) -> Self {
        Self { requested: state.load().requested.clone(), pods: state.load().pods, ..Self::empty(state.node()) }
    }
}
