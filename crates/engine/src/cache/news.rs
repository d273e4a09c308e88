//! What has changed since waiting pods were last looked over.

use stowage_framework::facet::{self, Mask};
use stowage_framework::host::Read;
use stowage_framework::{Facets, Members, NodeSet, Slot};

/// Real changes only: a transaction that is rolled back makes no news.
#[derive(Debug, Default)]
pub(super) struct News {
    /// The reads whose answers changed. The engine takes them after each event and each attempt.
    pub reads: Vec<Read>,
    /// A node changed, a pod left one, or an awaited count moved.
    pub frees_room: bool,
    /// The facets that changed on any node. Any change to an object counts here, whether or not it was read for a
    /// node: what has been read depends on the columns, and what is done about it must not.
    pub facets: Mask,
    /// An object changed on which some pod's message rests.
    pub touches_message: bool,
    /// What some queue uses or waits for has changed.
    pub touches_accounts: bool,
    /// A placed pod has changed, which an eviction rule may care about.
    pub alters_pod: bool,
    /// Each changed node once.
    nodes: Vec<NodeChange>,
    /// More nodes for which an object has changed. They are listed only if someone asks.
    with_changed_objects: Members,
    /// By slot, one more than its place in `nodes`, or 0.
    places: Vec<u32>,
}

/// All that has changed on one node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeChange {
    pub slot: Slot,
    pub facets: Mask,
    /// The node itself changed, or a pod or a nomination left it.
    pub frees_room: bool,
}

/// The news, taken.
pub(crate) struct Bulletin {
    pub frees_room: bool,
    pub facets: Mask,
    pub touches_message: bool,
    pub touches_accounts: bool,
    pub alters_pod: bool,
    pub nodes: Vec<NodeChange>,
}

impl News {
    pub fn record(&mut self, slot: Slot, facets: Mask, frees_room: bool) {
        if self.places.len() <= slot {
            self.places.resize(slot + 1, 0);
        }
        if self.places[slot] == 0 {
            self.nodes.push(NodeChange { slot, facets: Mask::NONE, frees_room: false });
            self.places[slot] = self.nodes.len() as u32;
        }
        let change = &mut self.nodes[self.places[slot] as usize - 1];
        change.facets |= facets;
        change.frees_room |= frees_room;
        self.facets |= facets;
        self.frees_room |= frees_room;
    }

    /// Records that an object which was read for each of `nodes` has changed.
    pub fn record_objects_of(&mut self, nodes: &NodeSet) {
        self.with_changed_objects.unite(nodes);
        self.facets |= facet::Objects::MASK;
    }

    /// Whether waiting pods must be looked over before anyone else is placed. Changes that only take room can wait
    /// until the queue is empty.
    pub fn is_urgent(&self) -> bool {
        self.frees_room || self.facets.meets(facet::Objects::MASK)
    }

    pub fn take(&mut self) -> Bulletin {
        std::mem::take(&mut self.with_changed_objects)
            .iter()
            .for_each(|it| self.record(it, facet::Objects::MASK, false));
        let Self { frees_room, facets, touches_message, touches_accounts, alters_pod, .. } = *self;
        let nodes = self.nodes.clone();
        self.clear();
        Bulletin { frees_room, facets, touches_message, touches_accounts, alters_pod, nodes }
    }

    /// Forgets all but the reads.
    pub fn clear(&mut self) {
        self.nodes.drain(..).for_each(|change| self.places[change.slot] = 0);
        (self.frees_room, self.facets, self.touches_message, self.touches_accounts, self.alters_pod) =
            Default::default();
        self.with_changed_objects = Members::default();
    }
}
