//! The pods that take room, by UID.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ahash::HashSet;
use stowage_framework::Slot;
use stowage_model::{Pod, Uid, Version};

/// A pod that takes room.
#[derive(Clone, Debug)]
pub(crate) struct Placed {
    pub pod: Arc<Pod>,
    pub slot: Slot,
    /// The latest version seen, which is that of `pod` or differs from it in nothing that matters.
    pub version: Version,
    pub assumed: bool,
}

/// Its key is the UID inside its pod. A copy beside it would more than double the size of the table.
struct ByUid(Placed);

impl Borrow<Uid> for ByUid {
    fn borrow(&self) -> &Uid {
        &self.0.pod.uid
    }
}

impl Hash for ByUid {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.pod.uid.hash(state);
    }
}

impl PartialEq for ByUid {
    fn eq(&self, other: &Self) -> bool {
        self.0.pod.uid == other.0.pod.uid
    }
}

impl Eq for ByUid {}

#[derive(Default)]
pub(super) struct PlacedPods(HashSet<ByUid>);

impl PlacedPods {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn reserve(&mut self, more: usize) {
        self.0.reserve(more);
    }

    pub fn get(&self, uid: &Uid) -> Option<&Placed> {
        self.0.get(uid).map(|entry| &entry.0)
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = &Placed> {
        self.0.iter().map(|entry| &entry.0)
    }

    /// Returns the earlier value of that pod, if there was one.
    pub fn insert(&mut self, placed: Placed) -> Option<Placed> {
        self.0.replace(ByUid(placed)).map(|entry| entry.0)
    }

    pub fn remove(&mut self, uid: &Uid) -> Option<Placed> {
        self.0.take(uid).map(|entry| entry.0)
    }
}
