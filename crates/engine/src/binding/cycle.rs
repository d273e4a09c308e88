//! One assumed pod's way from its decision to its confirmation.
//!
//! ```text
//!   Unwritten ─▶ Writing ─▶ AwaitingChecks ─▶ AwaitingGang ─▶ Ready ─▶ Sending ─▶ Accepted ─▶ (the watch shows it)
//!   └───── only with a reservation ───────┘                    ▲ ▲       │ unknown    │ the watch is late
//!                                                              │ └ Pausing            ▼
//!                                                              └───── unbound ──── BeingRead
//! ```
//!
//! In any state the pod can be seen bound or deleted. It gives up its room for any other cause only while no binding
//! of it can land.

use std::cell::Cell;
use std::rc::Rc;

use stowage_framework::host::Read;
use stowage_model::{Name, Uid, Version};

use crate::protocol::{Ticket, Time};
use crate::reservation::Reserved;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum CycleState {
    /// The writes of its reservation wait for a slot.
    Unwritten,
    Writing(Ticket),
    /// Its reservation is not ready, and is checked again when one of these reads changes.
    AwaitingChecks(Vec<Read>),
    /// It is ready, and another member of its gang is not.
    AwaitingGang,
    /// Its binding waits for a slot.
    Ready,
    Sending(Ticket),
    /// Its binding will be sent again after a delay.
    Pausing,
    /// The server said yes.
    Accepted,
    /// The server said yes, but the watch has not shown that, so the pod is being read.
    BeingRead,
}

pub(super) struct BindingCycle {
    pub node: Name,
    pub state: CycleState,
    pub reserved: Reserved,
    pub barrier: Option<Rc<Barrier>>,
    /// It does not go straight to its binding, so other schedulers are told of it through `nominatedNodeName`.
    pub is_nominated: bool,
    /// Room was made for it, or its gang has started, so it keeps its node as a nomination if its binding is refused.
    pub keeps_node_if_refused: bool,
    pub last_sent: Option<SentBinding>,
    /// The `Scheduled` event has been issued.
    pub announced: bool,
    /// The cache's count of disturbances when the node was last known to suit the pod. None if the pod has changed.
    pub checked_at: Option<u64>,
    /// When its pause ends, or else when it has waited too long for its reservation.
    pub timer: Option<Time>,
}

/// A binding that went out.
#[derive(Clone, Copy)]
pub(super) struct SentBinding {
    /// The pod's version, which the server checks. An extender's binding has no such precondition.
    pub precondition: Option<Version>,
    pub at: Time,
    /// Its outcome, or that of an earlier one with the same precondition, is unknown.
    pub may_land: bool,
}

impl SentBinding {
    /// Whether the server would refuse it, now that the pod is at `version`.
    pub fn is_fenced_by(&self, version: Version) -> bool {
        self.precondition.is_some_and(|sent| sent < version)
    }
}

/// Keeps a gang's members from being bound until the reservations of all are ready.
pub(super) struct Barrier {
    pub members: Vec<Uid>,
    pub unready: Cell<usize>,
}

impl BindingCycle {
    /// Whether a binding with an unknown outcome may still land.
    pub fn is_in_doubt(&self) -> bool {
        self.last_sent.is_some_and(|sent| sent.may_land)
    }

    /// Notes that the last binding may still land, unless the pod's `version` rules that out.
    pub fn doubt(&mut self, version: Version) {
        if let Some(sent) = &mut self.last_sent {
            sent.may_land = !sent.is_fenced_by(version);
        }
    }

    /// What it is waiting for, in words.
    pub fn awaited(&self) -> String {
        match self.state {
            CycleState::AwaitingGang => "the rest of its gang".to_owned(),
            _ => format!("what {} reserved on node {}", self.reserved.plugins().join(" and "), self.node),
        }
    }
}
