//! Parked pods that are alike.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use stowage_framework::facet::Mask;
use stowage_framework::host::Read;
use stowage_model::{Condition, Pod, Reason, Uid};

use super::{Order, PodId};
use crate::Time;
use crate::equivalence::{ClassKey, Plan};
use crate::gangs::GangKey;

/// A message is rewritten after 1 s at the earliest, then after twice as long each time, up to this.
const LONGEST_MESSAGE_BACKOFF: Duration = Duration::from_secs(30);

/// And later by this for each parked pod, so that rewrites stay below 50 a second.
const MESSAGE_BACKOFF_PER_POD: Duration = Duration::from_millis(20);

/// Which pods are parked together.
#[derive(Clone)]
pub(crate) enum Key {
    /// With the plan that keeps the key's columns alive.
    Alike(Box<ClassKey>, #[expect(dead_code, reason = "only held")] Rc<Plan>),
    /// A pod with a nomination of its own.
    Alone(Uid),
    /// A gang's members, by what they are told.
    Gang(GangKey, Option<Reason>),
}

impl Key {
    #[expect(clippy::type_complexity, reason = "it only feeds Eq and Hash")]
    fn identity(&self) -> (Option<&ClassKey>, Option<&Uid>, Option<(&GangKey, Option<Reason>)>) {
        match self {
            Self::Alike(key, _) => (Some(key), None, None),
            Self::Alone(uid) => (None, Some(uid), None),
            Self::Gang(key, reason) => (None, None, Some((key, *reason))),
        }
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Key {}

impl std::hash::Hash for Key {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// Which changes to nodes wake a class.
pub(crate) enum WakeOn {
    /// None: it is held before the queue.
    Nothing,
    /// None, but they may change its message.
    Message,
    /// Those after which this pod fits or can preempt.
    Fit(Sample),
    /// Any that may free room, and any at all to these facets.
    Room(Mask),
}

/// The pod that stands for its class. The plan's counts know that they are awaited for as long as this lives.
pub(crate) struct Sample {
    pub pod: Arc<Pod>,
    pub plan: Rc<Plan>,
    /// The cache's version when it was parked.
    pub since: u64,
}

impl Sample {
    pub fn new(pod: Arc<Pod>, plan: Rc<Plan>, since: u64) -> Self {
        plan.filter_counts().iter().for_each(|count| count.count_waiter(true));
        Self { pod, plan, since }
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        self.plan.filter_counts().iter().for_each(|count| count.count_waiter(false));
    }
}

pub(crate) struct Class {
    pub watch: WakeOn,
    /// Tells it from earlier classes.
    pub serial: u64,
    /// Pods that already have a message of this class get no new one before this.
    pub quiet_until: Time,
    /// What all its pods were last told.
    pub told: Option<Condition>,
    pub(super) key: Key,
    pub(super) members: BTreeSet<Order>,
    /// The member that is active, if the class is awake.
    pub(super) scout: Option<Order>,
    pub(super) reads: Vec<Read>,
    pub(super) timer: Option<Time>,
    message_backoff: Duration,
}

impl Class {
    pub(super) fn new(key: Key, watch: WakeOn, serial: u64) -> Self {
        let (members, reads, message_backoff) = (BTreeSet::new(), Vec::new(), Duration::from_secs(1));
        Self {
            watch,
            serial,
            quiet_until: Time::ZERO,
            told: None,
            key,
            members,
            scout: None,
            reads,
            timer: None,
            message_backoff,
        }
    }

    pub fn is_asleep(&self) -> bool {
        self.scout.is_none() && !self.members.is_empty()
    }

    pub fn is_outdated(&self) -> bool {
        self.timer.is_some()
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = PodId> {
        self.members.iter().map(|order| order.id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.scout.is_none() && self.members.is_empty()
    }

    pub(super) fn back_off_messages(&mut self, now: Time, parked: usize) {
        self.quiet_until = now + self.message_backoff + MESSAGE_BACKOFF_PER_POD * parked as u32;
        self.message_backoff = (self.message_backoff * 2).min(LONGEST_MESSAGE_BACKOFF);
    }
}
