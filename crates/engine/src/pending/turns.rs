//! The waiting units, as they are shown to people.

use std::sync::Arc;

use super::{PendingPods, PodState};
use crate::cache::SchedulerCache;
use crate::protocol::Time;
use crate::queue::{Order, PodId, Unit};

impl PendingPods {
    /// The turn of every unit that has no node, the first first.
    pub fn turns(&self, cache: &SchedulerCache) -> Vec<Order> {
        let pods = self.entries.iter().map(|(id, _)| PodId(id));
        let lone = pods.filter_map(|id| self.unit_of(id).filter(|unit| unit.pod().is_some()));
        let units = lone.chain(self.gangs.ids().map(Unit::Gang));
        let mut turns: Vec<_> = units.map(|unit| self.order_of(unit, cache)).collect();
        turns.sort_unstable();
        turns
    }

    /// The unit that a pod waits as, unless it has a node.
    pub fn unit_of(&self, id: PodId) -> Option<Unit> {
        match self.state(id) {
            PodState::Assumed => None,
            PodState::WithGang(gang) => Some(Unit::Gang(gang)),
            _ => Some(Unit::Pod(id)),
        }
    }

    /// When the pod was created, which a restart does not change; or else when it came in.
    pub fn created(&self, id: PodId) -> Time {
        let created = self.pod(id).created.and_then(|seconds| u64::try_from(seconds).ok());
        created.map_or(self.entry(id).since, Time::from_secs)
    }

    /// The message that the pod was last given.
    pub fn message(&self, id: PodId) -> Option<Arc<str>> {
        let condition = self.entry(id).status.condition().or(self.pod(id).condition.as_ref());
        condition.map(|condition| Arc::clone(&condition.message))
    }
}
