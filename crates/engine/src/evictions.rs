//! Evictions, from their command until they succeed or are given up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use stowage_framework::{GangKey, Slot};
use stowage_model::{Pod, Uid};

use crate::failure::Failure;
use crate::handle::Handle;
use crate::protocol::{Command, Ticket, Time};
use crate::stats::Stats;

/// A member of a gang that goes whole is tried this often, with waits that double from a second. If one stayed, it
/// would hold its room with no peers left to work with.
const TRIES_FOR_A_GANG: u32 = 6;

struct Eviction {
    victim: Arc<Pod>,
    preemptor: Arc<Pod>,
    cause: Option<String>,
    goes_with_its_gang: bool,
    tries: u32,
}

/// The evictions that have not been answered, and those that will be sent again.
#[derive(Default)]
pub(crate) struct Evictions {
    open: HashMap<Ticket, Eviction>,
    retries: BTreeMap<(Time, Uid), Eviction>,
    preemption_attempts: u64,
    victims: u64,
}

impl Evictions {
    pub fn count_preemption_attempt(&mut self) {
        self.preemption_attempts += 1;
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.retries.first_key_value().map(|((time, _), _)| *time)
    }

    /// Evicts the victims of one unit, whose pods have been nominated to the nodes in `nominees`.
    pub fn evict_for(
        &mut self,
        nominees: &[(Arc<Pod>, Slot)],
        has_new_nomination: bool,
        victims: &[Arc<Pod>],
        handle: &mut Handle<'_>,
    ) {
        let Some((leader, _)) = nominees.iter().rev().max_by_key(|(pod, _)| pod.spec().priority) else { return };
        let by_node: HashMap<_, _> = nominees.iter().rev().map(|(pod, slot)| (*slot, pod)).collect();
        let cache = handle.evaluator.cache_mut();
        let is_leaving = |victim: &Pod| victim.terminating && victim.preempted;
        let victims: Vec<_> = victims.iter().filter(|it| !is_leaving(it) && cache.mark_evicted(&it.uid)).collect();
        // Whoever was nominated since the same plan was last made has left room for it. Displaced, such a pod would
        // come straight back, and wake this unit to displace it again.
        if victims.is_empty() && !has_new_nomination {
            return;
        }

        let mut whole_gangs = BTreeMap::<GangKey, usize>::new();
        for victim in victims {
            let cache = handle.cache();
            let gang = cache.member(&victim.uid).map(|(indexed, _)| &indexed.gang);
            let whole = gang.filter(|gang| gang.placed() == 0 && !victim.terminating);
            if let Some(gang) = whole {
                *whole_gangs.entry(gang.key().clone()).or_default() += 1;
            }
            let preemptor = cache.placed(&victim.uid).and_then(|placed| by_node.get(&placed.slot).copied());
            // Members of unlike priority may swap nodes after the victims were chosen.
            let preemptor = preemptor.filter(|pod| pod.spec().priority > victim.spec().priority);
            let preemptor = Arc::clone(preemptor.unwrap_or(leader));
            let objects = cache.store().objects();
            let cause = cache.ask_accounts(|accounts| accounts.eviction_cause(&preemptor, victim, objects)).flatten();
            self.victims += 1;
            self.send(
                Eviction {
                    victim: Arc::clone(victim),
                    preemptor,
                    cause,
                    goes_with_its_gang: whole.is_some(),
                    tries: 0,
                },
                handle,
            );
        }
        for (gang, members) in whole_gangs {
            handle.tell_gang(&gang, "Preempted", true, || format!("all {members} pods were evicted for {leader}"));
        }
        nominees.iter().for_each(|(nominee, slot)| displace(nominee, *slot, handle));
    }

    /// Sends again the evictions whose time has come.
    pub fn tick(&mut self, handle: &mut Handle<'_>) {
        while let Some(due) = self.retries.first_entry().filter(|retry| retry.key().0 <= handle.now) {
            let eviction = due.remove();
            self.send(eviction, handle);
        }
    }

    /// Takes the reply to an eviction. If it is given up, the pods that were waiting for the victim start again.
    pub fn answered(&mut self, ticket: Ticket, result: Result<(), String>, handle: &mut Handle<'_>) {
        let Some(eviction) = self.open.remove(&ticket) else { return };
        let Err(cause) = result else { return };
        if eviction.goes_with_its_gang && eviction.tries < TRIES_FOR_A_GANG {
            let time = handle.now + Duration::from_secs(1 << (eviction.tries - 1));
            self.retries.insert((time, eviction.victim.uid.clone()), eviction);
            return;
        }
        let Eviction { victim, preemptor, .. } = eviction;
        handle.evaluator.cache_mut().unmark_evicted(&victim.uid);
        let cache = handle.cache();
        let Some(placed) = cache.placed(&victim.uid) else { return };
        // Others nominated to the node may have been waiting for the same victim.
        let nominated = cache.nominations().on(&cache.node(placed.slot).name).iter();
        for id in nominated.chain([&preemptor]).filter_map(|pod| handle.pods.id(&pod.uid)).collect::<Vec<_>>() {
            if handle.pods.is_waiting(id) {
                handle.back_off(id, Failure::error(format!("evicting {victim}: {cause}")));
            }
        }
    }

    pub fn add_stats(&self, stats: &mut Stats) {
        stats.totals.preemption_attempts = self.preemption_attempts;
        stats.totals.victims = self.victims;
        stats.evictions_to_retry = self.retries.len();
    }

    /// Does nothing if the victim has gone meanwhile.
    fn send(&mut self, eviction: Eviction, handle: &mut Handle<'_>) {
        let cache = handle.cache();
        let Some(placed) = cache.placed(&eviction.victim.uid) else { return };
        let node = cache.node(placed.slot).name.clone();
        let (victim, preemptor) = (Arc::clone(&placed.pod), Arc::clone(&eviction.preemptor));
        let cause = eviction.cause.clone();
        let ticket = handle.outbox.ask(|ticket| Command::Evict { ticket, victim, node, preemptor, cause });
        self.open.insert(ticket, Eviction { tries: eviction.tries + 1, ..eviction });
    }
}

/// Takes their nominations from the pods that were counting on room that is now the nominee's.
fn displace(nominee: &Pod, slot: Slot, handle: &mut Handle<'_>) {
    let cache = handle.cache();
    let overruled = cache.overruled_by(&cache.node(slot).name, nominee);
    let strangers = overruled.filter(|pod| !cache.store().gangs().are_peers(&pod.uid, &nominee.uid));
    for id in strangers.filter_map(|pod| handle.pods.id(&pod.uid)).collect::<Vec<_>>() {
        handle.nominate(id, None);
        handle.report(id, None);
        if handle.pods.is_waiting(id) {
            handle.pods.activate(id);
        }
    }
}
