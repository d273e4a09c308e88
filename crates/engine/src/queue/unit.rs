//! What the queue holds, and in which order.

use std::cmp::Reverse;

use stowage_framework::QueueId;

/// A pending pod's place in their table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PodId(pub usize);

impl PodId {
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(usize::MAX);
}

/// A waiting gang's place in their table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GangId(pub usize);

/// What is tried as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    /// A lone pod, or a member beyond its gang's minimum.
    Pod(PodId),
    /// The pending members of a gang that is short of its minimum.
    Gang(GangId),
}

impl Unit {
    pub fn pod(self) -> Option<PodId> {
        match self {
            Self::Pod(id) => Some(id),
            Self::Gang(_) => None,
        }
    }

    pub fn gang(self) -> Option<GangId> {
        match self {
            Self::Pod(_) => None,
            Self::Gang(id) => Some(id),
        }
    }
}

/// A unit's turn: lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Order {
    /// It completes a gang that has started.
    pub first: Reverse<bool>,
    pub rank: Reverse<i64>,
    pub arrival: u64,
    pub unit: Unit,
    /// The plugin's queue in which it waits. Between two of those, the plugin picks.
    pub queue: Option<QueueId>,
}
