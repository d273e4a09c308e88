//! One input's results for every node, and how they catch up.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use smallvec::SmallVec;
use stowage_framework::facet::{self, Mask};
use stowage_framework::host::{FilterRule, Pass, ScoreRule};
use stowage_framework::{Facets, MAX_SCORE, NodeSet, Outcome, Slot, Verdict};

use super::{Keys, Ledger, dense};
use crate::cache::{Cursor, SchedulerCache};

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
    pub(super) last: Cell<u64>,
    pub(super) bytes: Cell<usize>,
    cursor: Cell<Cursor>,
    /// It was built by shortcuts, which beats catching up on many nodes.
    builds_quickly: Cell<bool>,
}

/// A column of any type.
pub(crate) trait AnyColumn {
    fn usage(&self) -> &Usage;
    fn drop_results(&self, ledger: &Ledger);

    /// Lets it earn results on its next use, since another is sure to follow.
    fn expect_reuse(&self) {
        self.usage().uses.update(|uses| uses.max(EARNING_USE - 1));
    }
}

impl<R, D> AnyColumn for Column<R, D> {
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
    type Value: Copy;

    /// Gives `slot` a value, or none if its node is gone.
    fn set(&mut self, slot: Slot, value: Option<Self::Value>);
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

    /// The results, brought up to date by calling `judge` on each changed node, or else made whole with `build`.
    #[inline]
    fn refresh(
        &self,
        cache: &SchedulerCache,
        ledger: &Ledger,
        judge: impl Fn(Slot) -> D::Value,
        build: impl FnOnce(Option<D>) -> (D, Pass),
    ) -> Ref<'_, D> {
        let (cursor, slots) = (self.usage.cursor.get(), cache.nodes().capacity());
        let usable = self.results.borrow().as_ref().is_some_and(|results| results.capacity() == slots);
        if usable && cache.log().is_quiet(cursor, self.reads) {
            ledger.hits.update(|hits| hits + 1);
        } else {
            // Taken out, so that a plugin's panic leaves no half-made results behind.
            let most = if self.usage.builds_quickly.get() { 16 + slots / 32 } else { slots / 2 };
            let results = match (self.results.take(), cache.log().since(cursor, self.reads, most)) {
                (Some(mut results), Some(changed)) if usable => {
                    let mut changed: SmallVec<[Slot; 4]> = changed.collect();
                    // One placement logs its node several times, which is worth sorting out if judging is slow.
                    if !self.usage.builds_quickly.get() {
                        changed.sort_unstable();
                        changed.dedup();
                    }
                    let changed = changed.iter().copied();
                    // Judged first and stored after, so that the stores' cache misses overlap.
                    let judged = changed.map(|slot| (slot, cache.nodes().live().contains(slot).then(|| judge(slot))));
                    let judged: SmallVec<[_; 8]> = judged.collect();
                    judged.iter().for_each(|(slot, value)| results.set(*slot, *value));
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
        self.usage.cursor.set(cache.log().end());
        Ref::map(self.results.borrow(), |results| results.as_ref().expect("just stored"))
    }
}

pub(crate) struct Passes {
    pub nodes: NodeSet,
    /// The filter failed on some node since the column was built, and only the plain path can say if that matters.
    pub failed: bool,
}

impl Results for Passes {
    type Value = Outcome;

    #[inline]
    fn set(&mut self, slot: Slot, outcome: Option<Outcome>) {
        self.nodes.set(slot, outcome == Some(Outcome::Fits));
        self.failed |= outcome == Some(Outcome::Failed);
    }

    fn capacity(&self) -> usize {
        self.nodes.capacity()
    }

    fn bytes(&self) -> usize {
        self.nodes.capacity() / 8
    }
}

impl FilterColumn {
    pub fn reads_other_pods(&self) -> bool {
        self.reads.meets(facet::Usage::MASK | facet::Ports::MASK | facet::Pods::MASK)
    }

    /// The nodes that pass, unless the column has not earned results.
    pub fn passes(&self, cache: &SchedulerCache, ledger: &Ledger) -> Option<Ref<'_, Passes>> {
        let judge = |slot| {
            let mut verdict = Verdict::default();
            self.rule.check(cache.nodes().node_ref(slot, cache.store()), &mut verdict);
            verdict.outcome()
        };
        let build = |_| {
            let mut nodes = cache.nodes().live().clone();
            let pass = self.rule.narrow(cache.nodes(), cache.store(), &mut nodes);
            (Passes { nodes, failed: pass == Pass::Failed }, pass)
        };
        (self.earns(ledger, cache.nodes().capacity() / 8) && self.rule.cached())
            .then(|| self.refresh(cache, ledger, judge, build))
    }
}

impl ScoreColumn {
    /// The keys, unless the column has not earned results. Those of a relative score come with levels.
    pub fn keys(&self, cache: &SchedulerCache, ledger: &Ledger) -> Option<Ref<'_, Keys>> {
        let build = |old: Option<Keys>| {
            let mut keys = old.unwrap_or_default();
            let pass = self.fill(cache, cache.nodes().live(), &mut keys);
            (keys, pass)
        };
        self.earns(ledger, cache.nodes().capacity() * 5)
            .then(|| self.refresh(cache, ledger, |slot| self.key(cache, slot), build))
    }

    /// Works out the keys of `wanted` into scratch space.
    pub fn fill(&self, cache: &SchedulerCache, wanted: &NodeSet, keys: &mut Keys) -> Pass {
        keys.by_slot.resize(cache.nodes().capacity(), 0);
        let pass = self.rule.fill(cache.nodes(), cache.store(), wanted, &mut keys.by_slot);
        keys.levels = None;
        if self.rule.normalize().is_some() {
            keys.sort_into_levels(cache);
        }
        pass
    }

    #[inline]
    pub fn key(&self, cache: &SchedulerCache, slot: Slot) -> i32 {
        self.rule.key(cache.nodes().node_ref(slot, cache.store()))
    }

    /// The keys of a part of a sum, if they are worth a column of their own: not if every placement changes them.
    fn part_keys(&self, cache: &SchedulerCache, ledger: &Ledger) -> Option<Ref<'_, Keys>> {
        (!self.reads.meets(facet::Usage::MASK | facet::Pods::MASK)).then(|| self.keys(cache, ledger)).flatten()
    }
}

impl SumColumn {
    /// The sums, unless the column has not earned results.
    pub fn sums(&self, cache: &SchedulerCache, ledger: &Ledger, scratch: &mut Keys) -> Option<Ref<'_, Keys>> {
        if !self.earns(ledger, cache.nodes().capacity() * 8) {
            return None;
        }
        if self.usage.uses.get() == USES_BEFORE_LEVELS
            && let Some(sums) =
                self.results.borrow_mut().as_mut().filter(|it| it.capacity() == cache.nodes().capacity())
        {
            sums.sort_into_levels(cache);
            self.charge(sums.bytes() + size_of::<Self>(), ledger);
        }
        let judge = |slot| {
            let score = |(weight, part): &(i32, Rc<ScoreColumn>)| {
                let key =
                    part.part_keys(cache, ledger).map_or_else(|| part.key(cache, slot), |keys| keys.by_slot[slot]);
                key.clamp(0, MAX_SCORE) * weight
            };
            self.rule.iter().map(score).sum()
        };
        let build = |old: Option<Keys>| {
            let mut sums = old.unwrap_or_default();
            let pass = self.fill(cache, ledger, cache.nodes().live(), scratch, &mut sums);
            (sums, pass)
        };
        Some(self.refresh(cache, ledger, judge, build))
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
        sums.by_slot.resize(cache.nodes().capacity(), 0);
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
