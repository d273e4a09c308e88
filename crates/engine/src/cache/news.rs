//! What has changed since waiting pods were last looked over.

use stowage_framework::facet::{self, Mask};
use stowage_framework::host::Read;
use stowage_framework::{Facets, Slot};

/// Real changes only: a trial that is rolled back makes no news.
#[derive(Debug, Default)]
pub(crate) struct News {
    /// The reads whose answers changed. The engine takes them after each event and each attempt.
    pub reads: Vec<Read>,
    /// A node changed, a pod left one, or an awaited count moved.
    pub frees_room: bool,
    /// The facets that changed on any node. Any change to an object counts here, whether or not it was read for a
    /// node: what has been read depends on the columns, and what is done about it must not.
    pub facets: Mask,
    /// An object changed on which some pod's message rests.
    pub touches_message: bool,
    slots: Vec<Slot>,
    facets_by_slot: Vec<Mask>,
}

/// The news, taken.
pub(crate) struct Bulletin {
    pub frees_room: bool,
    pub facets: Mask,
    pub touches_message: bool,
    /// Each changed node once.
    pub nodes: Vec<(Slot, Mask)>,
}

impl News {
    pub fn record(&mut self, slot: Slot, facets: Mask) {
        if self.facets_by_slot.len() <= slot {
            self.facets_by_slot.resize(slot + 1, Mask::NONE);
        }
        if self.facets_by_slot[slot] == Mask::NONE {
            self.slots.push(slot);
        }
        self.facets_by_slot[slot] |= facets;
        self.facets |= facets;
    }

    /// Whether waiting pods must be looked over before anyone else is placed. Changes that only take room can wait
    /// until the queue is empty.
    pub fn is_urgent(&self) -> bool {
        self.frees_room || self.facets.meets(facet::Objects::MASK)
    }

    pub fn take(&mut self) -> Bulletin {
        let nodes = self.slots.drain(..).map(|slot| (slot, std::mem::take(&mut self.facets_by_slot[slot]))).collect();
        Bulletin {
            touches_message: std::mem::take(&mut self.touches_message),
            frees_room: std::mem::take(&mut self.frees_room),
            facets: std::mem::take(&mut self.facets),
            nodes,
        }
    }
}
