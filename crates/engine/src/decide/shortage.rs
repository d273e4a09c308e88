//! The resource that the cluster is shortest of for some pods, in numbers.

use stowage_framework::host::resource_arrays::Spare;
use stowage_framework::{Facets, NodeSet, Slot, facet};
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
        let (offered, used) = <(facet::Allocatable, facet::Usage)>::table(cycle.cache.nodes());
        let shortages = cycle.pod.spec().requests.iter().filter_map(|(resource, each)| {
            let of_node = |slot| {
                let state = cycle.cache.state(slot);
                (state.room().resources.get(&resource), state.load().requested.get(&resource))
            };
            match offered.spare(used, &resource) {
                Some(Spare { offered, used, .. }) => {
                    let amount = |amounts: &[f64], slot: Slot| Amount::from(amounts[slot] as i64);
                    Self::of(&resource, each, nodes.iter().map(|slot| (amount(offered, slot), amount(used, slot))))
                }
                None => Self::of(&resource, each, nodes.iter().map(of_node)),
            }
        });
        shortages.min_by_key(|shortage| shortage.pods)
    }

    /// `nodes` has what each offers, and what its pods use.
    fn of(resource: &Resource, each: Amount, nodes: impl Iterator<Item = (Amount, Amount)>) -> Option<Self> {
        let mut shortage = Self { resource: resource.clone(), each, free: 0, most_on_a_node: 0, pods: 0 };
        let mut is_offered = false;
        // Neighbours often have the same amount free, and a 128-bit quotient is slow.
        let (mut last_free, mut room_there) = (0, 0);
        nodes.for_each(|(offered, used)| {
            let free = (offered - used).max(0);
            if free >= each && free != last_free {
                (last_free, room_there) = (free, usize::try_from(free / each).unwrap_or(usize::MAX));
            }
            is_offered |= offered > 0;
            shortage.free += free;
            shortage.most_on_a_node = shortage.most_on_a_node.max(free);
            shortage.pods = shortage.pods.saturating_add(if free >= each { room_there } else { 0 });
        });
        // What no node offers is served by devices, or is left to an extender.
        is_offered.then_some(shortage)
    }
}
