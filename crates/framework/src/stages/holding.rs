//! The stage that holds room for units that have waited long.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stowage_model::{Pod, Resources};

use crate::{Cluster, Entitlement, NodeSet, Placement, QueueId, Slot};

/// The most units that hold room at one time.
pub const MOST_HOLDS: usize = 256;

/// Holds room for waiting gangs and queued pods. The first such stage serves every profile that has one.
///
/// A pod that a hold binds fits a held node only if, of each resource that it requests, the held amount stays free.
/// Holds are planned afresh from the cluster's state, so none outlives its unit or is lost in a restart.
pub trait Holding: Send + Sync + 'static {
    /// From when a unit may hold room.
    fn holds_from(&self, unit: &Contender) -> SystemTime;

    /// The holds, the earliest first, and at most [`MOST_HOLDS`]. It runs when room is freed, when the waiters change,
    /// and at the deadlines that it gives [`Objects::has_passed`](crate::Objects::has_passed).
    fn plan(&self, trial: &mut dyn HoldTrial) -> Vec<Hold>;

    /// Whether `hold` keeps a pod out. If the pod's unit holds room itself, only earlier holds are asked about, and
    /// `is_known_later` is true.
    fn binds(&self, hold: &Hold, pod: &Contender, is_known_later: bool, now: SystemTime) -> bool;

    /// [`Holding::binds`] for many holds, as a bit for each, with one dynamic call.
    #[doc(hidden)]
    fn binding(
        &self,
        holds: &[Hold],
        pod: &Contender,
        is_known_later: bool,
        now: SystemTime,
    ) -> [u64; MOST_HOLDS / 64] {
        let mut bits = [0; MOST_HOLDS / 64];
        for (at, hold) in holds.iter().enumerate() {
            bits[at / 64] |= u64::from(self.binds(hold, pod, is_known_later, now)) << (at % 64);
        }
        bits
    }
}

/// What decides a unit's place among others that want the same room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contender {
    /// Its priority.
    pub priority: i32,
    /// Its queue.
    pub queue: Option<QueueId>,
    /// Where it would stand there.
    pub entitlement: Entitlement,
    /// When it was created.
    pub since: SystemTime,
    /// It is the missing part of a gang that runs.
    pub has_started: bool,
    /// Its `preemptionPolicy` and its profile let it evict.
    pub preempts: bool,
    /// Its `activeDeadlineSeconds`.
    pub deadline: Option<Duration>,
}

/// A unit that may hold room by now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Waiter {
    /// Its place among the others.
    pub contender: Contender,
    /// The pods that must start together.
    pub pods: Vec<Arc<Pod>>,
    /// When it last failed to start although all that it held was free.
    pub held_in_vain: Option<SystemTime>,
}

impl Waiter {
    #[doc(hidden)]
    pub fn new(contender: Contender, pods: Vec<Arc<Pod>>, held_in_vain: Option<SystemTime>) -> Self {
        Self { contender, pods, held_in_vain }
    }
}

/// The room that is kept for one unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    /// The unit's place in [`HoldTrial::waiters`].
    pub waiter: usize,
    /// Its [`Waiter::contender`].
    pub holder: Contender,
    /// What it holds on each node.
    pub room: Vec<(Slot, Resources)>,
    /// No pod is in its way any more.
    pub is_free: bool,
    /// When the pods in its way will have gone, if all have a deadline.
    pub expected_start: Option<SystemTime>,
}

/// What holds are planned from. Units are named by their places in [`HoldTrial::waiters`].
pub trait HoldTrial {
    /// The units whose time has come and for which no room is being cleared, the oldest first.
    fn waiters(&self) -> &[Waiter];

    /// The cluster.
    fn cluster(&self) -> Cluster<'_>;

    /// The pods that are nominated to a node.
    fn nominated(&self, slot: Slot) -> &[Arc<Pod>];

    /// Whether a placed pod is terminating, or is about to be.
    fn is_leaving(&self, pod: &Pod) -> bool;

    /// Whether the queues' limits would let all these pods start.
    fn admits(&self, pods: &[Arc<Pod>]) -> bool;

    /// The nodes that pass those of a member's filters that look at no other pod. There are none if a plugin refuses it.
    fn suitable(&mut self, waiter: usize, member: usize) -> NodeSet;

    /// The sets of nodes that a unit may go to, if a [`GangPlacement`](crate::GangPlacement) stage names any.
    fn placements(&mut self, waiter: usize) -> Option<Vec<Placement>>;

    /// Whether a unit may evict `victim`.
    fn may_evict(&mut self, waiter: usize, victim: &Pod) -> bool;
}
