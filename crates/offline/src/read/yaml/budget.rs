//! Bounds each object of a YAML file, and what aliases expand to, so that a small file cannot fill the memory.

use std::cell::Cell;

use crate::limits;

/// The bytes counted so far in one file.
#[derive(Default)]
pub struct Budget {
    read: Cell<usize>,
    read_for_object: Cell<usize>,
    replayed: Cell<usize>,
    replayed_for_object: Cell<usize>,
    has_anchors: Cell<bool>,
}

impl Budget {
    pub(super) fn next_object(&self) {
        self.read_for_object.set(0);
        self.replayed_for_object.set(0);
    }

    /// Counts `bytes` of the file, and returns whether they are allowed.
    pub(super) fn read(&self, bytes: usize) -> bool {
        self.read.update(|read| read + bytes);
        self.read_for_object.update(|read| read + bytes);
        self.read_for_object.get() <= limits::OBJECT_BYTES
    }

    /// The same for the JSON that an alias stands for.
    pub(super) fn replay(&self, bytes: usize) -> bool {
        self.replayed.update(|replayed| replayed + bytes);
        self.replayed_for_object.update(|replayed| replayed + bytes);
        self.replayed_for_object.get() <= limits::OBJECT_BYTES
            && self.replayed.get() <= limits::OBJECT_BYTES + limits::ALIAS_GROWTH * self.read.get()
    }

    /// Counts `bytes` of whole objects, which another budget has allowed.
    pub(super) fn read_elsewhere(&self, bytes: usize) {
        self.read.update(|read| read + bytes);
    }

    pub(super) fn note_anchor(&self) {
        self.has_anchors.set(true);
    }

    pub(super) fn has_anchors(&self) -> bool {
        self.has_anchors.get()
    }
}
