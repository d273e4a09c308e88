//! Parked units that are alike.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use stowage_framework::facet::Mask;
use stowage_framework::host::Read;
use stowage_framework::{GangKey, Refusal};
use stowage_model::{Condition, Pod, Reason, Uid};

use super::{Order, Unit};
use crate::decide::Prospect;
use crate::equivalence::{ClassKey, Plan, Rules};
use crate::protocol::Time;

/// A message is rewritten after 1 s at the earliest, then after twice as long each time, up to this.
const LONGEST_MESSAGE_BACKOFF: Duration = Duration::from_secs(30);

/// And later by this for each parked pod, so that rewrites stay below 50 a second.
const MESSAGE_BACKOFF_PER_POD: Duration = Duration::from_millis(20);

/// Which units are parked together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Alike(Box<ClassKey>),
    /// A pod with a nomination of its own.
    Alone(Uid),
    /// A gang, by the reason that its members are given. Each reason starts with a message of its own.
    Gang(GangKey, Option<Reason>),
}

/// Which changes to nodes wake a class. A change to an object that was read for it always does.
pub(crate) enum WakeOn {
    /// None: it is held before any node is looked at.
    Nothing,
    /// None, but they may change its message.
    Message,
    /// None, but its queue refuses it, so a change to the accounts may. These are the pods of a gang's unit.
    Admission { refusal: Refusal, members: Vec<Arc<Pod>>, sample: Sample },
    /// Those after which this pod fits or can preempt.
    Fit(Sample, Prospect),
    /// Those that free room that one of these members of a gang could use.
    RoomForOneOf(Vec<Sample>),
    /// Any that frees room, and any at all to the facets in `also`.
    AnyRoom { also: Mask },
}

/// The pod that stands for its class. The plan's counts know that they are awaited for as long as this lives.
pub(crate) struct Sample {
    pub pod: Arc<Pod>,
    pub plan: Rc<Plan>,
    /// The cache's version when it was parked.
    pub since: u64,
    /// See [`Plan::only_lacks_room`].
    only_lacks_room: bool,
}

impl Sample {
    pub fn new(pod: Arc<Pod>, plan: Rc<Plan>, since: u64) -> Self {
        plan.filter_counts().iter().for_each(|count| count.count_waiter(true));
        Self { only_lacks_room: plan.only_lacks_room(), pod, plan, since }
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        self.plan.filter_counts().iter().for_each(|count| count.count_waiter(false));
    }
}

pub(crate) struct Class {
    pub(super) wake_on: WakeOn,
    /// Tells it from earlier classes.
    serial: u64,
    /// Pods that already have a message of this class get no new one before this.
    pub(super) quiet_until: Time,
    pub(super) told: Option<Condition>,
    pub(super) key: Key,
    pub(super) members: BTreeSet<Order>,
    /// The member that is active, if the class is awake.
    pub(super) scout: Option<Order>,
    pub(super) reads: Vec<Read>,
    pub(super) timer: Option<Time>,
    message_backoff: Duration,
}

impl Class {
    pub(super) fn new(key: Key, wake_on: WakeOn, serial: u64) -> Self {
        let (members, reads, message_backoff) = (BTreeSet::new(), Vec::new(), Duration::from_secs(1));
        Self {
            wake_on,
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

    pub fn wake_on(&self) -> &WakeOn {
        &self.wake_on
    }

    /// What decides where its pods fit, unless it is a gang or a pod with a nomination.
    pub fn rules(&self) -> Option<&Rules> {
        if let Key::Alike(key) = &self.key { Some(key.rules()) } else { None }
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Whether its pods may be given a new message.
    pub fn is_message_due(&self, now: Time) -> bool {
        now >= self.quiet_until
    }

    /// What all its pods were last told.
    pub fn last_message(&self) -> Option<&Condition> {
        self.told.as_ref()
    }

    pub fn is_asleep(&self) -> bool {
        self.scout.is_none() && !self.members.is_empty()
    }

    /// Whether placing a pod cannot help it, other than through a count or an object. Evicting that pod again would free
    /// only what it took.
    pub fn needs_freed_room(&self) -> bool {
        matches!((&self.key, &self.wake_on), (Key::Alike(_), WakeOn::Fit(sample, _)) if sample.only_lacks_room)
    }

    pub fn is_outdated(&self) -> bool {
        self.timer.is_some()
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = Unit> {
        self.members.iter().map(|order| order.unit)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.scout.is_none() && self.members.is_empty()
    }

    pub(super) fn back_off_messages(&mut self, now: Time, parked: usize) {
        self.quiet_until = now + self.message_backoff + MESSAGE_BACKOFF_PER_POD * parked as u32;
        self.message_backoff = (self.message_backoff * 2).min(LONGEST_MESSAGE_BACKOFF);
    }
}
