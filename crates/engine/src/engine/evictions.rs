//! Nominations, and the evictions that go with them.

use std::sync::Arc;

use stowage_framework::Slot;
use stowage_model::{Pod, Uid};

use super::attempt::Failure;
use super::{Engine, Purpose};
use crate::Command;
use crate::decide::Candidate;
use crate::gangs::Standing;
use crate::queue::PodId;

impl Engine {
    /// Nominates one of our pods to a node, or to none. Its next report says so.
    pub(super) fn nominate(&mut self, id: PodId, slot: Option<Slot>) {
        let node = slot.map(|slot| self.cache.node(slot).name.clone());
        self.cache.nominate(&self.pending[id].pod, node.as_ref());
    }

    /// Evicts the victims of a pod that has been nominated to their node.
    pub(super) fn evict_for(&mut self, id: PodId, Candidate { slot, victims }: Candidate) {
        let (preemptor, node) = (Arc::clone(&self.pending[id].pod), self.cache.node(slot).name.clone());
        for victim in victims {
            let leaving = victim.terminating && victim.preempted && !self.settings.offline;
            if !leaving && self.being_evicted.insert(victim.uid.clone()) {
                self.totals.victims += 1;
                if self.pending.id(&victim.uid).is_none() {
                    self.gangs.set(&victim, Standing::Aside);
                }
                let purpose = Purpose::Evict { victim: Arc::clone(&victim), preemptor: preemptor.uid.clone() };
                let (node, preemptor) = (node.clone(), Arc::clone(&preemptor));
                self.ask(purpose, |ticket| Command::Evict { ticket, victim, node, preemptor });
            }
        }

        // Pods of lower priority were counting on room that is now this one's.
        let lower =
            self.cache.nominations.on(&node).iter().filter(|pod| pod.spec().priority < preemptor.spec().priority);
        for displaced in lower.filter_map(|pod| self.pending.id(&pod.uid)).collect::<Vec<_>>() {
            self.nominate(displaced, None);
            self.report(displaced, None);
            if self.queue.is_waiting(displaced) {
                self.requeue(displaced);
            }
        }
    }

    pub(super) fn eviction_ended(&mut self, victim: &Pod, preemptor: &Uid, result: Result<(), String>) {
        let Err(cause) = result else { return };
        self.being_evicted.remove(&victim.uid);
        let Some(placed) = self.cache.placed(&victim.uid) else { return };
        if !placed.assumed {
            self.gangs.set(&placed.pod, Standing::of_placed(&placed.pod));
        }
        // Others nominated to the node may have been waiting for the same victim.
        let node = &self.cache.node(placed.slot).name;
        let waiting = self.cache.nominations.on(node).iter().map(|pod| &pod.uid).chain([preemptor]);
        for id in waiting.filter_map(|uid| self.pending.id(uid)).collect::<Vec<_>>() {
            if self.queue.is_waiting(id) {
                self.back_off(id, Failure::error(format!("evicting {victim}: {cause}")).0);
            }
        }
    }
}
