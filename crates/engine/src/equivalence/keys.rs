//! What a score's column holds.

use std::borrow::Cow;

use smallvec::SmallVec;
use stowage_framework::{NodeSet, Slot};

use super::column::Results;
use super::dense;
use crate::cache::SchedulerCache;
use crate::levels::Levels;

/// A column with more distinct values than this has no levels.
const MOST_LEVELS: usize = 256;

/// A key for each slot, and perhaps the same by level.
#[derive(Default)]
pub(crate) struct Keys {
    pub by_slot: Vec<i32>,
    pub levels: Option<Levels>,
}

impl Results for Keys {
    type Value = i32;

    #[inline]
    fn set(&mut self, slot: Slot, key: Option<i32>) {
        let old = std::mem::replace(&mut self.by_slot[slot], key.unwrap_or(0));
        let Some(levels) = &mut self.levels else { return };
        // A slot without a node is in no level, and holds 0.
        if key == Some(old) && old != 0 {
            return;
        }
        levels.leave(old, |nodes| {
            let was_there = nodes.contains(slot);
            nodes.set(slot, false);
            was_there
        });
        if let Some(key) = key {
            levels.enter(key).set(slot, true);
        }
        if levels.as_slice().len() > MOST_LEVELS {
            self.levels = None;
        }
    }

    fn capacity(&self) -> usize {
        self.by_slot.len()
    }

    fn bytes(&self) -> usize {
        size_of_val(&*self.by_slot) + self.levels.as_ref().map_or(0, Levels::bytes)
    }
}

impl Keys {
    pub(super) fn sort_into_levels(&mut self, cache: &SchedulerCache) {
        let live = cache.nodes().live();
        live.complement().iter().for_each(|slot| self.by_slot[slot] = 0);
        self.levels = Levels::of_keys(live, &self.by_slot, MOST_LEVELS);
    }

    /// The greatest key of any node, if it has levels.
    pub fn greatest_level(&self) -> Option<i32> {
        Some(self.levels.as_ref()?.as_slice().last()?.value)
    }

    /// The greatest key of a node in all of `sets`, unless it is below `floor`. Only for sums.
    pub fn best(&self, sets: &[&NodeSet], floor: i64) -> Option<i32> {
        let reaches = |value: i32| i64::from(value) >= floor;
        let Some(levels) = &self.levels else {
            return Some(dense::greatest(&self.by_slot, &common(sets))).filter(|best| reaches(*best));
        };
        let mut from_the_top = levels.as_slice().iter().rev().take_while(|level| reaches(level.value));
        from_the_top.find(|level| NodeSet::first_in_all(&with(sets, &level.nodes)).is_some()).map(|level| level.value)
    }

    /// Adds the nodes in all of `sets` whose key is `value` to `found`.
    pub fn collect(&self, sets: &[&NodeSet], value: i32, found: &mut NodeSet) {
        match self.levels.as_ref().and_then(|levels| levels.get(value)) {
            Some(level) => found.unite_common(&with(sets, level)),
            None => dense::collect(&self.by_slot, &common(sets), value, found),
        }
    }
}

/// The nodes that are in each of some sets. Leaving it at that spares a pass over all nodes.
pub(crate) type Intersection<'a> = SmallVec<[&'a NodeSet; 6]>;

/// `sets`, and one more.
#[inline]
pub(crate) fn with<'a>(sets: &[&'a NodeSet], more: &'a NodeSet) -> Intersection<'a> {
    let mut all = Intersection::new();
    sets.iter().for_each(|set| all.push(set));
    all.push(more);
    all
}

fn common<'a>(sets: &[&'a NodeSet]) -> Cow<'a, NodeSet> {
    let mut common = Cow::Borrowed(sets[0]);
    sets[1..].iter().for_each(|set| common.to_mut().intersect(set));
    common
}
