//! Evictions, from their command to their reply.

use std::sync::Arc;

use ahash::HashMap;
use stowage_model::{Pod, Uid};

use crate::decide::Candidate;
use crate::failure::Failure;
use crate::handle::Handle;
use crate::protocol::{Command, Ticket};
use crate::queue::PodId;
use crate::stats::Stats;

struct Eviction {
    victim: Arc<Pod>,
    preemptor: Uid,
}

/// The evictions that have not been answered.
#[derive(Default)]
pub(crate) struct Evictions {
    open: HashMap<Ticket, Eviction>,
    preemption_attempts: u64,
    victims: u64,
}

impl Evictions {
    pub fn count_preemption_attempt(&mut self) {
        self.preemption_attempts += 1;
    }

    /// Evicts the victims of a pod that has been nominated to their node.
    pub fn evict_for(&mut self, id: PodId, Candidate { slot, victims }: Candidate, handle: &mut Handle<'_>) {
        let preemptor = Arc::clone(handle.pods.pod(id));
        let node = handle.cache().node(slot).name.clone();
        for victim in victims {
            let is_leaving = victim.terminating && victim.preempted;
            if !is_leaving && handle.evaluator.cache_mut().mark_evicted(&victim.uid) {
                self.victims += 1;
                let eviction = Eviction { victim: Arc::clone(&victim), preemptor: preemptor.uid.clone() };
                let (node, preemptor) = (node.clone(), Arc::clone(&preemptor));
                let ticket = handle.outbox.ask(|ticket| Command::Evict { ticket, victim, node, preemptor });
                self.open.insert(ticket, eviction);
            }
        }

        // Pods of lower priority were counting on room that is now this one's.
        let nominated = handle.cache().nominations().on(&node).iter();
        let lower = nominated.filter(|pod| pod.spec().priority < preemptor.spec().priority);
        for displaced in lower.filter_map(|pod| handle.pods.id(&pod.uid)).collect::<Vec<_>>() {
            handle.nominate(displaced, None);
            handle.report(displaced, None);
            if handle.pods.is_waiting(displaced) {
                handle.pods.activate(displaced);
            }
        }
    }

    /// Takes the reply to an eviction. If it failed, the pods that were waiting for the victim start again.
    pub fn answered(&mut self, ticket: Ticket, result: Result<(), String>, handle: &mut Handle<'_>) {
        let Some(Eviction { victim, preemptor }) = self.open.remove(&ticket) else { return };
        let Err(cause) = result else { return };
        handle.evaluator.cache_mut().unmark_evicted(&victim.uid);
        let cache = handle.cache();
        let Some(placed) = cache.placed(&victim.uid) else { return };
        // Others nominated to the node may have been waiting for the same victim.
        let nominated = cache.nominations().on(&cache.node(placed.slot).name).iter().map(|pod| &pod.uid);
        for id in nominated.chain([&preemptor]).filter_map(|uid| handle.pods.id(uid)).collect::<Vec<_>>() {
            if handle.pods.is_waiting(id) {
                handle.back_off(id, Failure::error(format!("evicting {victim}: {cause}")));
            }
        }
    }

    pub fn add_stats(&self, stats: &mut Stats) {
        stats.totals.preemption_attempts = self.preemption_attempts;
        stats.totals.victims = self.victims;
    }
}
