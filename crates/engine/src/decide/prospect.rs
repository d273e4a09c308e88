//! The most room that evictions could ever clear for a pod. It rules out the hopeless without a search for victims.

use smallvec::SmallVec;
use stowage_framework::{Facets, NodeState, facet};
use stowage_model::{Amount, Resource, Resources};

use super::{CycleContext, Decider};
use crate::equivalence::Check;

/// What a pod needs of a node, and which pods it could never evict.
pub(crate) struct Prospect {
    /// The amounts that must be free. Other rules may ask for more.
    needs: SmallVec<[(Resource, Amount); 3]>,
    /// It evicts no pod of this priority or a higher one.
    pub priority_ceiling: i64,
}

impl Prospect {
    pub fn fits_in(&self, room: &Resources) -> bool {
        self.needs.iter().all(|(resource, needed)| *needed <= room.get(resource))
    }

    /// At most how many pods with these `requests` could go into `room`, one after another.
    fn capacity_of(&self, room: &Resources, requests: &Resources) -> usize {
        let by_resource = self.needs.iter().map(|(resource, needed)| match room.get(resource) - needed {
            ..0 => 0,
            spare => spare.checked_div(requests.get(resource)).map_or(Amount::MAX, |more| more + 1),
        });
        by_resource.min().and_then(|pods| pods.try_into().ok()).unwrap_or(usize::MAX)
    }
}

/// What would be free on a node without its pods below `priority_ceiling`.
pub(crate) fn most_room(node: &NodeState, priority_ceiling: i64) -> Resources {
    let mut room = node.room().resources.clone();
    let staying = node.pods().iter().map(|pod| pod.spec()).filter(|it| i64::from(it.priority) >= priority_ceiling);
    staying.for_each(|spec| room -= &spec.requests);
    room
}

impl CycleContext<'_> {
    pub fn prospect(self) -> Prospect {
        let needs = self.filters().find_map(|step| match self.plan.enter(step) {
            Check::Node(column) if column.reads_other_pods() => column.rule.needs(),
            _ => None,
        });
        Prospect { needs: needs.unwrap_or_default().into(), priority_ceiling: self.priority_ceiling() }
    }
}

impl Decider {
    /// False only if the nodes could not take `count` pods like this one, even without all below `priority_ceiling`.
    pub fn could_ever_hold(&mut self, cycle: CycleContext<'_>, count: usize, priority_ceiling: i64) -> bool {
        let mut suitable = cycle.cache.nodes().live().clone();
        self.keep_suitable(cycle, facet::Objects::MASK, &mut suitable);
        let (prospect, mut missing) = (cycle.prospect(), count);
        suitable.iter().any(|slot| {
            let room = most_room(cycle.cache.state(slot), priority_ceiling);
            missing = missing.saturating_sub(prospect.capacity_of(&room, &cycle.pod.spec().requests));
            missing == 0
        })
    }
}
