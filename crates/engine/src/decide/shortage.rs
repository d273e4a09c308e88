//! The resource that the cluster is shortest of for some pods, in numbers.

use stowage_framework::NodeSet;
use stowage_model::{Amount, Resource};

use super::CycleContext;

/// How one resource limits the number of like pods.
#[derive(Clone, Debug)]
pub(crate) struct Shortage {
    pub resource: Resource,
    /// What each pod requests.
    pub each: Amount,
    pub free: Amount,
    pub most_on_a_node: Amount,
    /// How many pods that is room for.
    pub pods: usize,
}

impl Shortage {
    /// Of the pod's requests, the one that leaves room for the fewest such pods on `nodes`.
    pub(super) fn on(nodes: &NodeSet, cycle: CycleContext<'_>) -> Option<Self> {
        let shortages = cycle.pod.spec().requests.iter().filter_map(|(resource, each)| {
            let mut shortage = Self { resource, each, free: 0, most_on_a_node: 0, pods: 0 };
            let mut is_offered = false;
            for state in nodes.iter().map(|slot| cycle.cache.state(slot)) {
                let offered = state.room().resources.get(&shortage.resource);
                let free = (offered - state.load().requested.get(&shortage.resource)).max(0);
                is_offered |= offered > 0;
                shortage.free += free;
                shortage.most_on_a_node = shortage.most_on_a_node.max(free);
                if free >= each {
                    shortage.pods = shortage.pods.saturating_add(usize::try_from(free / each).unwrap_or(usize::MAX));
                }
            }
            // What no node offers is served by devices, or is left to an extender.
            is_offered.then_some(shortage)
        });
        shortages.min_by_key(|shortage| shortage.pods)
    }
}
