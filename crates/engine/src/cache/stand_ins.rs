//! Copies of pods that hold room for other schedulers' bindings, from their approval until their outcome is known.
//!
//! Their UIDs are made up. So no list shows them, they belong to no gang, and they cannot be evicted.

use std::sync::Arc;

use stowage_model::{Name, Pod, Uid};

use super::{Placed, SchedulerCache};

impl SchedulerCache {
    /// Charges `pod` to `node`, which need not be known yet.
    pub(crate) fn place_stand_in(&mut self, pod: Arc<Pod>, node: &Name) {
        let slot = self.nodes.slot_for(node);
        self.stand_ins.insert(pod.uid.clone());
        self.disturbances += 1;
        self.place(Placed { version: pod.version, pod, slot, assumed: true });
    }

    pub(crate) fn remove_stand_in(&mut self, uid: &Uid) {
        self.stand_ins.remove(uid);
        self.lift(uid);
    }

    pub(crate) fn is_stand_in(&self, uid: &Uid) -> bool {
        !self.stand_ins.is_empty() && self.stand_ins.contains(uid)
    }
}
