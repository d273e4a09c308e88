//! Whose turn it is, when a plugin shares the cluster between queues.

use std::sync::Arc;

use stowage_framework::{Head, QueueId};
use stowage_model::Pod;

use super::{PendingPods, PodState};
use crate::cache::SchedulerCache;
use crate::protocol::Time;
use crate::queue::{Order, PodId, Unit};

impl PendingPods {
    /// Takes the first active unit for an attempt, which must put it back somewhere.
    pub fn pop(&mut self, cache: &mut SchedulerCache) -> Option<Unit> {
        let picked = cache.with_accounts(|accounts, _| {
            while let Some((queue, first)) = self.queue.take_new_head() {
                accounts.set_head(queue, first.map(|it| Head { pod: self.leader(it.unit), arrival: it.arrival }));
            }
            accounts.pick()
        });
        self.queue.pop(picked.flatten())
    }

    /// Moves a pod to the line of another queue. One that is waiting is tried again.
    pub fn set_queue(&mut self, id: PodId, queue: Option<QueueId>) {
        if queue.is_none() && self.entry(id).queue.is_none() {
            return;
        }
        let is_waiting = self.is_waiting(id) || matches!(self.state(id), PodState::WithGang(_));
        if is_waiting {
            self.take_out(id, PodState::Queued);
        }
        self.entry_mut(id).queue = queue;
        if is_waiting {
            self.activate(id);
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether a pod waits outside any gang's unit.
    pub fn is_alone(&self, id: PodId) -> bool {
        self.unit_of(id) == Some(Unit::Pod(id))
    }

    /// The most important pod of a unit.
    pub fn leader(&self, unit: Unit) -> &Arc<Pod> {
        self.pod(match unit {
            Unit::Pod(id) => id,
            Unit::Gang(gang) => self.gangs.members(gang).next().expect("a gang's unit ends with its last member"),
        })
    }

    /// The pods that have no node, in no fixed order.
    pub fn unplaced(&self) -> impl Iterator<Item = PodId> {
        self.entries.iter().filter(|(_, entry)| entry.state != PodState::Assumed).map(|(id, _)| PodId(id))
    }

    /// The turn of every unit that has no node, the first first.
    pub fn turns(&self, cache: &SchedulerCache) -> Vec<Order> {
        let lone = self.unplaced().filter_map(|id| self.unit_of(id).filter(|unit| unit.pod().is_some()));
        let units = lone.chain(self.gangs.ids().map(Unit::Gang));
        let mut turns: Vec<_> = units.map(|unit| self.order_of(unit, cache)).collect();
        turns.sort_unstable();
        let (queued, rest): (Vec<_>, Vec<_>) = turns.iter().partition(|turn| turn.queue.is_some());
        let leaders: Vec<_> = queued.iter().map(|turn: &Order| &**self.leader(turn.unit)).collect();
        let Some(order) = cache.ask_accounts(|accounts| accounts.starting_order(&leaders)) else { return turns };

        turns.clear();
        let mut rest = rest.into_iter().peekable();
        for turn in order.into_iter().filter_map(|at| queued.get(at)) {
            turns.extend(std::iter::from_fn(|| rest.next_if(|other| other < turn)));
            turns.push(*turn);
        }
        turns.extend(rest);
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
