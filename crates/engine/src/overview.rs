//! Who waits, in which order, and for what.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stowage_framework::GangKey;
use stowage_model::{Name, Pod};

use crate::cache::{Holder, SchedulerCache};
use crate::holding::holder_of;
use crate::pending::PendingPods;
use crate::protocol::Time;
use crate::queue::Unit;

/// A pod or a gang that has no node yet.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WaitingUnit {
    /// Its pods, the most important first. There is at least one.
    pub pods: Vec<Arc<Pod>>,
    /// Its gang, if the pods must start together.
    pub gang: Option<GangKey>,
    /// Its queue, which need not exist.
    pub queue: Option<Name>,
    /// The time since its first pod was created.
    pub waited: Duration,
    /// The message that it was last given, if any.
    pub cause: Option<Arc<str>>,
    /// The nodes on which room is held for it.
    pub holds: Vec<Name>,
    /// When the deadlines of the pods in its way let it start, if it holds room and they all have one.
    pub expected_start: Option<Time>,
}

/// See [`Engine::waiting_units`](crate::Engine::waiting_units).
pub(crate) fn waiting_units(pods: &PendingPods, cache: &SchedulerCache, now: Time) -> Vec<WaitingUnit> {
    pods.turns(cache).into_iter().map(|order| describe(order.unit, pods, cache, now)).collect()
}

pub(crate) fn describe(unit: Unit, pods: &PendingPods, cache: &SchedulerCache, now: Time) -> WaitingUnit {
    let ids = pods.pods_of(unit);
    // The members of a gang back off one by one, and its hold stays meanwhile.
    let gang = cache.member(&pods.leader(unit).uid).map(|(indexed, _)| Holder::Gang(indexed.gang.key().clone()));
    let hold = cache.holds().of(&holder_of(unit, pods)).or_else(|| cache.holds().of(&gang?));
    let held = hold.iter().flat_map(|hold| &hold.room);
    WaitingUnit {
        pods: ids.iter().map(|id| Arc::clone(pods.pod(*id))).collect(),
        gang: unit.gang().map(|gang| pods.gang_key(gang).clone()),
        waited: ids.iter().map(|id| now.saturating_sub(pods.created(*id))).max().unwrap_or_default(),
        cause: pods.message(ids[0]),
        queue: cache.ask_accounts(|accounts| accounts.queue_name(pods.leader(unit))).flatten(),
        holds: held.map(|(slot, _)| cache.node(*slot).name.clone()).collect(),
        expected_start: hold.and_then(|hold| hold.expected_start?.duration_since(SystemTime::UNIX_EPOCH).ok()),
    }
}
