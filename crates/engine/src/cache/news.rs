//! What has changed since waiting pods were last looked over.

use stowage_framework::Slot;
use stowage_framework::facet::Mask;
use stowage_framework::host::Read;

/// Real changes only: a trial that is rolled back makes no news.
#[derive(Debug, Default)]
pub(crate) struct News {
    /// The reads whose answers changed. The engine takes them after each event and each attempt.
    pub reads: Vec<Read>,
    /// Something may have made room, so waiting pods must be looked over before anyone else takes it. Changes that
    /// only take room can wait until the queue is empty.
    pub urgent: bool,
    slots: Vec<Slot>,
    facets: Vec<Mask>,
}

impl News {
    pub fn record(&mut self, slot: Slot, facets: Mask) {
        if self.facets.len() <= slot {
            self.facets.resize(slot + 1, Mask::NONE);
        }
        if self.facets[slot] == Mask::NONE {
            self.slots.push(slot);
        }
        self.facets[slot] |= facets;
    }

    pub fn has_nodes(&self) -> bool {
        !self.slots.is_empty()
    }

    /// Takes the changed nodes, each once.
    pub fn take_nodes(&mut self) -> Vec<(Slot, Mask)> {
        self.urgent = false;
        self.slots.drain(..).map(|slot| (slot, std::mem::take(&mut self.facets[slot]))).collect()
    }
}
