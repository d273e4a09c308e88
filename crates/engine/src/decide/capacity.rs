//! How many like pods each node could take.

use std::rc::Rc;

use stowage_framework::facet::{self, Mask};
use stowage_framework::{Facets, NodeSet, Slot};

use super::{CycleContext, Decider};
use crate::cache::{Cursor, SchedulerCache};
use crate::equivalence::{Check, FilterColumn};

/// The most filter inputs whose capacities are kept, at four bytes a node each.
const MOST_KEPT: usize = 16;

/// The capacities of every slot under one filter's input, as of `cursor`.
struct Kept {
    column: Rc<FilterColumn>,
    cursor: Cursor,
    by_slot: Vec<u32>,
}

/// The latest used is last.
#[derive(Default)]
pub(super) struct Capacities(Vec<Kept>);

impl<'a> CycleContext<'a> {
    /// The filters that may limit how many like pods a node takes.
    fn limiting_filters(self) -> impl Iterator<Item = &'a Rc<FilterColumn>> {
        let room: Mask = facet::Usage::MASK | facet::Ports::MASK;
        self.plan.filters.iter().filter_map(move |step| match self.plan.enter(step) {
            Check::Node(column) if column.reads.meets(room) => Some(column),
            _ => None,
        })
    }

    /// At most how many pods like this one could go to a node that it fits.
    pub fn capacity(self, slot: Slot) -> u32 {
        self.limiting_filters().map(|column| capacity(column, self.cache, slot)).min().unwrap_or(u32::MAX)
    }
}

fn capacity(column: &FilterColumn, cache: &SchedulerCache, slot: Slot) -> u32 {
    column.rule.capacity(cache.nodes().node_ref(slot, cache.store())).unwrap_or(u32::MAX)
}

impl Decider {
    /// By slot, [`CycleContext::capacity`] for the nodes in `fitting`, and 0 for the rest.
    pub fn capacities(&mut self, cycle: CycleContext<'_>, fitting: &NodeSet) -> Vec<u32> {
        let mut by_slot = vec![0; cycle.cache.nodes().capacity()];
        if !self.cached || cycle.plan.has_uncached_filter {
            fitting.iter().for_each(|slot| by_slot[slot] = cycle.capacity(slot));
            return by_slot;
        }
        for (block, word) in by_slot.as_chunks_mut::<64>().0.iter_mut().zip(fitting.words()) {
            block.iter_mut().enumerate().for_each(|(bit, capacity)| *capacity = u32::MAX * (word >> bit & 1) as u32);
        }
        for column in cycle.limiting_filters() {
            let limits = self.capacities.refreshed(column, cycle.cache);
            by_slot.iter_mut().zip(limits).for_each(|(capacity, limit)| *capacity = (*capacity).min(*limit));
        }
        by_slot
    }
}

impl Capacities {
    fn refreshed(&mut self, column: &Rc<FilterColumn>, cache: &SchedulerCache) -> &[u32] {
        let slots = cache.nodes().capacity();
        // It is taken out meanwhile, so that a plugin's panic leaves nothing half made.
        let known = self.0.iter().position(|kept| Rc::ptr_eq(&kept.column, column)).map(|at| self.0.remove(at));
        let known = known.filter(|kept| kept.by_slot.len() == slots);
        let changed = known.as_ref().and_then(|kept| cache.log().since(kept.cursor, column.reads, slots));
        let mut by_slot = known.map_or_else(|| vec![0; slots], |kept| kept.by_slot);
        let update = |slot| by_slot[slot] = capacity(column, cache, slot);
        match changed {
            Some(changed) => changed.for_each(update),
            None => cache.nodes().live().iter().for_each(update),
        }
        if self.0.len() >= MOST_KEPT {
            self.0.remove(0);
        }
        self.0.push(Kept { column: Rc::clone(column), cursor: cache.log().end(), by_slot });
        &self.0[self.0.len() - 1].by_slot
    }
}
