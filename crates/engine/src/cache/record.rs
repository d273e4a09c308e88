//! Saves and restores all that the cache holds about one pod. Transactions are built on this.

use std::sync::Arc;

use stowage_framework::{MemberState, Slot};
use stowage_model::{Name, Pod, Uid};

use super::{Placed, SchedulerCache};

/// One pod's room, nomination and standing in its gang, at some moment.
#[derive(Clone)]
pub(crate) struct PodRecord {
    uid: Uid,
    /// With its node's name, since a node that is gone loses its slot with its last pod.
    placed: Option<(Placed, Name)>,
    nomination: Option<(Arc<Pod>, Name)>,
    member: Option<(Arc<Pod>, MemberState)>,
    /// The node on which its devices count as free.
    gone_from: Option<Slot>,
}

impl SchedulerCache {
    pub(crate) fn record(&self, uid: &Uid) -> PodRecord {
        PodRecord {
            uid: uid.clone(),
            placed: self.placed.get(uid).map(|placed| (placed.clone(), self.node(placed.slot).name.clone())),
            nomination: self.nominations.of(uid).map(|(pod, node)| (Arc::clone(pod), node.clone())),
            member: self.member(uid).map(|(_, member)| (Arc::clone(&member.pod), member.state)),
            gone_from: self.store.supposed_gone(uid),
        }
    }

    pub(crate) fn restore(&mut self, PodRecord { uid, placed, nomination, member, gone_from }: PodRecord) {
        self.suppose_gone(&uid, gone_from);
        let slot = match placed {
            Some((placed, node)) => {
                let slot = self.nodes.slot_for(&node);
                self.place(Placed { slot, ..placed });
                Some(slot)
            }
            None => {
                self.lift(&uid);
                None
            }
        };
        match nomination {
            Some((pod, node)) => self.nominate(&pod, Some(&node)),
            None => self.unnominate(&uid),
        }
        match member {
            Some((pod, state)) => self.set_member(&pod, state, slot),
            None => self.remove_member(&uid),
        }
    }
}
