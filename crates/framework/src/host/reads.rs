//! The record of what plugins have read, from which invalidation follows.

use std::cell::{Cell, RefCell};
use std::hash::Hash;

use ahash::{HashMap, HashSet, RandomState};

use crate::{Members, NodeSet, Slot};

/// A [`Tag`](stowage_model::Tag), borrowed.
pub(crate) type Words<'a> = (&'a str, &'a str, &'a str);

/// A question that was put to the store. Only its hash is kept: a collision costs a needless retry, nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Read(u64);

impl Read {
    /// A read of whatever `subject` names.
    pub fn of(subject: impl Hash) -> Self {
        const HASHER: RandomState = RandomState::with_seeds(1, 2, 3, 4);
        Self(HASHER.hash_one(subject))
    }

    /// A read of how many nodes there are, or how many hold an image.
    pub fn nodes() -> Self {
        Self::of(0)
    }

    /// A read of some node's labels, made for no node.
    pub fn node_labels() -> Self {
        Self::of(6)
    }

    /// A read of whether some deadline has passed.
    pub fn clock() -> Self {
        Self::of(9)
    }

    /// A read of every gang.
    pub(crate) fn gangs() -> Self {
        Self::of(7)
    }

    pub(crate) fn sum(sums: usize, key: &str) -> Self {
        Self::of((8, sums, key))
    }

    pub(crate) fn survey(survey: usize) -> Self {
        Self::of(("survey", survey))
    }

    pub(crate) fn object(kind: &str, namespace: &str, name: &str) -> Self {
        Self::of((1, kind, namespace, name))
    }

    pub(crate) fn tag(kind: &str, words: Words<'_>) -> Self {
        Self::of((2, kind, words))
    }

    pub(crate) fn kind(kind: &str) -> Self {
        Self::of((3, kind))
    }

    pub(crate) fn mount(namespace: &str, claim: &str) -> Self {
        Self::of((5, namespace, claim))
    }

    pub(crate) fn access(kind: &str) -> Self {
        Self::of((4, kind))
    }
}

/// The reads that plugins made while they judged a node.
#[derive(Default)]
pub struct NodeReads {
    nodes: RefCell<HashMap<Read, Members>>,
    /// Those on which some pod's message rests.
    cited: RefCell<HashSet<Read>>,
    citing: Cell<bool>,
    /// At least the nodes that have a digest.
    digested: RefCell<Members>,
}

impl NodeReads {
    /// How many distinct reads are on record.
    pub fn count(&self) -> usize {
        self.nodes.borrow().len()
    }

    /// The nodes for which `read` was made.
    pub fn nodes(&self, read: Read) -> Option<Members> {
        self.nodes.borrow().get(&read).cloned()
    }

    /// Forgets `read`. Returns its nodes, which the caller must treat as changed, and whether it was cited.
    pub fn take(&self, read: Read) -> (Option<Members>, bool) {
        (self.nodes.borrow_mut().remove(&read), self.cited.borrow_mut().remove(&read))
    }

    /// Forgets all reads, and returns whether any was cited. The caller must treat every node as changed.
    pub fn clear(&self) -> bool {
        self.nodes.borrow_mut().clear();
        self.cited.borrow_mut().drain().len() > 0
    }

    /// Those of `nodes` that may have a digest, which the caller must drop.
    pub fn take_digested(&self, nodes: &NodeSet) -> Vec<Slot> {
        let mut digested = self.digested.borrow_mut();
        let taken: Vec<_> = digested.iter().filter(|slot| nodes.contains(*slot)).collect();
        taken.iter().for_each(|slot| digested.remove(*slot));
        taken
    }

    pub(crate) fn note_digest(&self, slot: Slot) {
        self.digested.borrow_mut().insert(slot);
    }

    /// Runs `work`, and counts what it reads as cited.
    pub fn citing<T>(&self, work: impl FnOnce() -> T) -> T {
        /// Ends it even if a plugin panics.
        struct Citing<'a>(&'a Cell<bool>);
        impl Drop for Citing<'_> {
            fn drop(&mut self) {
                self.0.set(false);
            }
        }
        self.citing.set(true);
        let _citing = Citing(&self.citing);
        work()
    }

    /// Counts reads that are on record as made again.
    #[inline]
    pub(crate) fn cite(&self, reads: &[Read]) {
        if self.citing.get() {
            self.cited.borrow_mut().extend(reads);
        }
    }

    pub(crate) fn record(&self, read: Read, slot: Slot) {
        self.record_with(read, |nodes| nodes.insert(slot));
    }

    /// Records each of `reads` as made for all of `group`.
    pub(crate) fn record_for_group(&self, mut reads: Vec<Read>, group: &NodeSet) {
        reads.sort_unstable();
        reads.dedup();
        reads.into_iter().for_each(|read| self.record_with(read, |nodes| nodes.unite(group)));
    }

    #[inline]
    fn record_with(&self, read: Read, add: impl FnOnce(&mut Members)) {
        if self.citing.get() {
            self.cited.borrow_mut().insert(read);
        }
        add(self.nodes.borrow_mut().entry(read).or_default());
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn a_panic_ends_citing() {
        let (reads, during, after) = (NodeReads::default(), Read::of("during"), Read::of("after"));
        let work = || {
            reads.record(during, 0);
            panic!("a faulty plugin");
        };
        catch_unwind(AssertUnwindSafe(|| reads.citing(work))).expect_err("a panic");
        reads.record(after, 0);
        assert_eq!([during, after].map(|read| reads.take(read).1), [true, false]);
    }
}
