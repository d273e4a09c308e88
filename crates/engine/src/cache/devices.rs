//! Evictions for devices. A device is freed by its claim, some time after the last pod that used it has gone.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use stowage_framework::{Facets, Slot, facet};
use stowage_model::{Name, Pod, Uid};

use super::SchedulerCache;
use crate::protocol::Time;

/// How long after a victim has gone its devices are still expected to come free.
const TIME_TO_DEALLOCATE: Duration = Duration::from_secs(30);

const MOST_DEPARTED: usize = 4096;

/// Our victims that had devices and have just gone, the first to go first, each with its node.
#[derive(Default)]
pub(super) struct Departed(VecDeque<(Time, Name, Arc<Pod>)>);

/// Whether a pod has a claim, or asks for a resource that one may serve.
pub(crate) fn may_have_devices(pod: &Pod) -> bool {
    has_claims(pod) || !pod.spec().extended_requests.is_empty()
}

fn has_claims(pod: &Pod) -> bool {
    !pod.template.device_claims.is_empty() || pod.template.extended_resource_claim.is_some()
}

impl SchedulerCache {
    /// Whether evictions for `pod` count the victims' devices as free.
    pub(crate) fn evicts_for_devices(&self, pod: &Pod) -> bool {
        self.member(&pod.uid).is_some() || self.queue_of(&pod.uid).is_some()
    }

    /// Has the devices of a pod that a transaction has evicted count as free on its node.
    pub(crate) fn suppose_devices_free(&mut self, pod: &Pod, slot: Slot) {
        if has_claims(pod) {
            self.suppose_gone(&pod.uid, Some(slot));
        }
    }

    pub(super) fn suppose_gone(&mut self, uid: &Uid, from: Option<Slot>) {
        let old = self.store.supposed_gone(uid);
        if old != from {
            self.store.suppose_gone(uid, from);
            old.into_iter().chain(from).for_each(|slot| self.changed(slot, facet::Objects::MASK, false));
        }
    }

    /// Notes that a pod is about to be forgotten.
    pub(super) fn note_departure(&mut self, uid: &Uid) {
        let Some(placed) = self.is_being_evicted(uid).then(|| self.placed.get(uid)).flatten() else { return };
        if has_claims(&placed.pod) {
            let (now, node) = (self.store.clock().now(), self.node(placed.slot).name.clone());
            let departed = &mut self.departed.0;
            while departed.len() >= MOST_DEPARTED || departed.front().is_some_and(|it| it.0 + TIME_TO_DEALLOCATE <= now)
            {
                departed.pop_front();
            }
            departed.push_back((
                now,
                node,
                Arc::new(Pod { terminating: true, preempted: true, ..Pod::clone(&placed.pod) }),
            ));
        }
    }

    /// The victims whose devices on a node may not be free yet. Whoever waits for them must not evict others.
    pub(super) fn departed_from(&self, slot: Slot) -> impl Iterator<Item = Arc<Pod>> {
        self.departures_from(slot).map(|(.., pod)| Arc::clone(pod))
    }

    /// When the devices of the last such victim are given up. No event marks that time, so whoever waits needs a timer.
    pub(crate) fn end_of_wait_for_devices(&self, slot: Slot) -> Option<Time> {
        self.departures_from(slot).next_back().map(|(at, ..)| *at + TIME_TO_DEALLOCATE)
    }

    fn departures_from(&self, slot: Slot) -> impl DoubleEndedIterator<Item = &(Time, Name, Arc<Pod>)> {
        let name = &self.node(slot).name;
        self.recently_departed().filter(move |(_, node, _)| node == name)
    }

    pub(super) fn recently_departed(&self) -> impl DoubleEndedIterator<Item = &(Time, Name, Arc<Pod>)> {
        let now = self.store.clock().now();
        self.departed.0.iter().filter(move |(at, ..)| now < *at + TIME_TO_DEALLOCATE)
    }
}
