//! One input's results for every node, and how they catch up.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use smallvec::SmallVec;
use stowage_framework::facet::{self, Mask};
use stowage_framework::host::{FilterRule, Pass, ScoreRule};
use stowage_framework::{Facets, MAX_SCORE, NodeSet, Outcome, Slot, Verdict};

use super::{Ledger, dense};
use crate::cache::{Cursor, SchedulerCache};
use crate::levels::Levels;

/// A column with more distinct values than this has no levels.
const MOST_LEVELS: usize = 256;

/// An input earns results on this use.
const EARNING_USE: u32 = 2;

/// A sum earns levels on this use since it was built: sorting it costs about as much as the searches so far.
const USES_BEFORE_LEVELS: u32 = 6;

/// The nodes that pass a filter.
pub(crate) type FilterColumn = Column<Box<dyn FilterRule>, Passes>;
/// A score's keys.
pub(crate) type ScoreColumn = Column<Box<dyn ScoreRule>, Keys>;
/// The weighted sum of the scores that need no normalising.
pub(crate) type SumColumn = Column<SmallVec<[(i32, Rc<ScoreColumn>); 4]>, Keys>;

/// A rule, and perhaps its results.
pub(crate) struct Column<R, D> {
    pub rule: R,
    pub reads: Mask,
    results: RefCell<Option<D>>,
    usage: Usage,
}

#[derive(Default)]
pub(crate) struct Usage {
    uses: Cell<u32>,
    /// The decision that last used it.
    pub last: Cell<u64>,
    pub bytes: Cell<usize>,
    cursor: Cell<Cursor>,
    /// It was built by shortcuts, which beats catching up on many nodes.
    builds_quickly: Cell<bool>,
}

/// A column of any type.
pub(crate) trait Held {
    fn usage(&self) -> &Usage;
    fn drop_results(&self, ledger: &Ledger);

    /// Lets it earn results on its next use, since another is sure to follow.
    fn expect_reuse(&self) {
        self.usage().uses.update(|uses| uses.max(EARNING_USE - 1));
    }
}

impl<R, D> Held for Column<R, D> {
    fn usage(&self) -> &Usage {
        &self.usage
    }

    fn drop_results(&self, ledger: &Ledger) {
        self.results.take();
        self.usage.uses.set(0);
        self.charge(0, ledger);
    }
}

/// What a column holds.
pub(crate) trait Results {
    fn capacity(&self) -> usize;
    fn bytes(&self) -> usize;
}

impl<R, D> Column<R, D> {
    pub(super) fn new(rule: R, reads: Mask) -> Rc<Self> {
        // Every column must hear of a node that comes or goes, which is logged as a change of all facets.
        Rc::new(Self { rule, reads: reads | facet::Name::MASK, results: RefCell::new(None), usage: Usage::default() })
    }

    fn charge(&self, bytes: usize, ledger: &Ledger) {
        let old = self.usage.bytes.replace(bytes);
        ledger.bytes.update(|total| (total + bytes).saturating_sub(old));
    }
}

impl<R, D: Results> Column<R, D> {
    /// Counts a use, and says whether the column holds results or has now earned them.
    #[inline]
    fn earns(&self, ledger: &Ledger, bytes: usize) -> bool {
        self.usage.last.set(ledger.decisions);
        self.usage.uses.update(|uses| uses.saturating_add(1));
        self.usage.bytes.get() > 0
            || (self.usage.uses.get() >= EARNING_USE && ledger.bytes.get() + bytes <= ledger.budget)
    }

    /// The results, brought up to date node by node with `update`, or else made whole with `build`.
    #[inline]
    fn refresh(
        &self,
        cache: &SchedulerCache,
        ledger: &Ledger,
        mut update: impl FnMut(&mut D, Slot),
        build: impl FnOnce(Option<D>) -> (D, Pass),
    ) -> Ref<'_, D> {
        let (cursor, slots) = (self.usage.cursor.get(), cache.nodes.capacity());
        let usable = self.results.borrow().as_ref().is_some_and(|results| results.capacity() == slots);
        if usable && cache.log.is_quiet(cursor, self.reads) {
            ledger.hits.update(|hits| hits + 1);
        } else {
            // Taken out, so that a plugin's panic leaves no half-made results behind.
            let most = if self.usage.builds_quickly.get() { 16 + slots / 32 } else { slots / 2 };
            let results = match (self.results.take(), cache.log.since(cursor, self.reads, most)) {
                (Some(mut results), Some(changed)) if usable => {
                    changed.for_each(|slot| update(&mut results, slot));
                    ledger.hits.update(|hits| hits + 1);
                    results
                }
                (old, _) => {
                    ledger.misses.update(|misses| misses + 1);
                    let (results, pass) = build(old);
                    self.usage.builds_quickly.set(pass == Pass::AtOnce);
                    self.usage.uses.set(EARNING_USE);
                    results
                }
            };
            self.charge(results.bytes() + size_of::<Self>(), ledger);
            self.results.replace(Some(results));
        }
        self.usage.cursor.set(cache.log.end());
        Ref::map(self.results.borrow(), |results| results.as_ref().expect("just stored"))
    }
}

pub(crate) struct Passes {
    pub nodes: NodeSet,
    /// The filter failed on some node since the column was built, and only the plain path can say if that matters.
    pub failed: bool,
}

impl Results for Passes {
    fn capacity(&self) -> usize {
        self.nodes.capacity()
    }

    fn bytes(&self) -> usize {
        self.nodes.capacity() / 8
    }
}

impl FilterColumn {
    /// The nodes that pass, unless the column has not earned results.
    pub fn passes(&self, cache: &SchedulerCache, ledger: &Ledger) -> Option<Ref<'_, Passes>> {
        let update = |passes: &mut Passes, slot| {
            let (live, mut verdict) = (cache.nodes.live().contains(slot), Verdict::default());
            if live {
                self.rule.check(cache.nodes.node_ref(slot, &cache.store), &mut verdict);
            }
            passes.nodes.set(slot, live && verdict.fits());
            passes.failed |= verdict.outcome() == Outcome::Failed;
        };
        let build = |_| {
            let mut nodes = cache.nodes.live().clone();
            let pass = self.rule.narrow(&cache.nodes, &cache.store, &mut nodes);
            (Passes { nodes, failed: pass == Pass::Failed }, pass)
        };
        (self.earns(ledger, cache.nodes.capacity() / 8) && self.rule.cached())
            .then(|| self.refresh(cache, ledger, update, build))
    }
}

/// A key for each slot, and perhaps the same by level.
#[derive(Default)]
pub(crate) struct Keys {
    pub by_slot: Vec<i32>,
    pub levels: Option<Levels>,
}

impl Results for Keys {
    fn capacity(&self) -> usize {
        self.by_slot.len()
    }

    fn bytes(&self) -> usize {
        size_of_val(&*self.by_slot) + self.levels.as_ref().map_or(0, Levels::bytes)
    }
}

impl Keys {
    /// Gives `slot` a key, or none if its node is gone.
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

    fn sort_into_levels(&mut self, cache: &SchedulerCache) {
        let live = cache.nodes.live();
        live.complement().iter().for_each(|slot| self.by_slot[slot] = 0);
        self.levels = Levels::of_keys(live, &self.by_slot, MOST_LEVELS);
    }

    /// The greatest key in `nodes`, unless it is below `floor`. Only for sums.
    pub fn best(&self, nodes: &NodeSet, floor: i64) -> Option<i32> {
        let reaches = |value: i32| i64::from(value) >= floor;
        let Some(levels) = &self.levels else {
            return Some(dense::greatest(&self.by_slot, nodes)).filter(|best| reaches(*best));
        };
        let mut from_the_top = levels.as_slice().iter().rev().take_while(|level| reaches(level.value));
        from_the_top.find(|level| level.nodes.first_common(nodes).is_some()).map(|level| level.value)
    }

    /// Adds those of `nodes` whose key is `value` to `found`.
    pub fn collect(&self, nodes: &NodeSet, value: i32, found: &mut NodeSet) {
        match self.levels.as_ref().and_then(|levels| levels.get(value)) {
            Some(level) => found.unite_common(level, nodes),
            None => dense::collect(&self.by_slot, nodes, value, found),
        }
    }
}

impl ScoreColumn {
    /// The keys, unless the column has not earned results. Those of a relative score come with levels.
    pub fn keys(&self, cache: &SchedulerCache, ledger: &Ledger) -> Option<Ref<'_, Keys>> {
        let update =
            |keys: &mut Keys, slot| keys.set(slot, cache.nodes.live().contains(slot).then(|| self.key(cache, slot)));
        let build = |old: Option<Keys>| {
            let mut keys = old.unwrap_or_default();
            let pass = self.fill(cache, cache.nodes.live(), &mut keys);
            (keys, pass)
        };
        self.earns(ledger, cache.nodes.capacity() * 5).then(|| self.refresh(cache, ledger, update, build))
    }

    /// Works out the keys of `wanted` into scratch space.
    pub fn fill(&self, cache: &SchedulerCache, wanted: &NodeSet, keys: &mut Keys) -> Pass {
        keys.by_slot.resize(cache.nodes.capacity(), 0);
        let pass = self.rule.fill(&cache.nodes, &cache.store, wanted, &mut keys.by_slot);
        keys.levels = None;
        if self.rule.normalize().is_some() {
            keys.sort_into_levels(cache);
        }
        pass
    }

    #[inline]
    pub fn key(&self, cache: &SchedulerCache, slot: Slot) -> i32 {
        self.rule.key(cache.nodes.node_ref(slot, &cache.store))
    }

    /// The keys of a part of a sum, if they are worth a column of their own: not if every placement changes them.
    fn part_keys(&self, cache: &SchedulerCache, ledger: &Ledger) -> Option<Ref<'_, Keys>> {
        (!self.reads.meets(facet::Usage::MASK | facet::Pods::MASK)).then(|| self.keys(cache, ledger)).flatten()
    }
}

impl SumColumn {
    /// The sums, unless the column has not earned results.
    pub fn sums(&self, cache: &SchedulerCache, ledger: &Ledger, scratch: &mut Keys) -> Option<Ref<'_, Keys>> {
        if !self.earns(ledger, cache.nodes.capacity() * 8) {
            return None;
        }
        if self.usage.uses.get() == USES_BEFORE_LEVELS
            && let Some(sums) = self.results.borrow_mut().as_mut().filter(|it| it.capacity() == cache.nodes.capacity())
        {
            sums.sort_into_levels(cache);
            self.charge(sums.bytes() + size_of::<Self>(), ledger);
        }
        let update = |sums: &mut Keys, slot| {
            let score = |(weight, part): &(i32, Rc<ScoreColumn>)| {
                let key =
                    part.part_keys(cache, ledger).map_or_else(|| part.key(cache, slot), |keys| keys.by_slot[slot]);
                key.clamp(0, MAX_SCORE) * weight
            };
            sums.set(slot, cache.nodes.live().contains(slot).then(|| self.rule.iter().map(score).sum()));
        };
        let build = |old: Option<Keys>| {
            let mut sums = old.unwrap_or_default();
            let pass = self.fill(cache, ledger, cache.nodes.live(), scratch, &mut sums);
            (sums, pass)
        };
        Some(self.refresh(cache, ledger, update, build))
    }

    /// Works out the sums of `wanted` into scratch space.
    pub fn fill(
        &self,
        cache: &SchedulerCache,
        ledger: &Ledger,
        wanted: &NodeSet,
        scratch: &mut Keys,
        sums: &mut Keys,
    ) -> Pass {
        let mut pass = Pass::AtOnce;
        sums.levels = None;
        sums.by_slot.resize(cache.nodes.capacity(), 0);
        if self.rule.is_empty() {
            sums.by_slot.fill(0);
        }
        for (at, (weight, part)) in self.rule.iter().enumerate() {
            let kept = part.part_keys(cache, ledger);
            if kept.is_none() && part.fill(cache, wanted, scratch) != Pass::AtOnce {
                pass = Pass::OneByOne;
            }
            dense::add_scores(&mut sums.by_slot, &kept.as_deref().unwrap_or(scratch).by_slot, *weight, at == 0);
        }
        pass
    }
}
