//! Finds the best nodes without a visit to each.
//!
//! The fitting nodes are split into *cells*, within which every relative score is the same. Each cell is scored once,
//! and then only its best level of the summed column can hold a winner.

use std::cell::Ref;

use smallvec::SmallVec;
use stowage_framework::{NodeSet, Slot};

use super::CycleContext;
use super::scoring::Scratch;
use crate::equivalence::{Intersection, Keys, Ledger, Rating, with};

/// Scoring one node by itself costs about as much as combining this many words of two sets.
const WORDS_A_NODE: usize = 64;

/// What combining two sets costs besides their words.
const WORDS_A_CALL: usize = 64;

/// Buffers that outlive a decision.
#[derive(Default)]
pub(super) struct Cells {
    scratch: Scratch,
    /// The keys of columns that have not earned results, by their place in the plan.
    cold_keys: Vec<Keys>,
    cold_part: Keys,
    cold_sums: Keys,
}

impl Cells {
    /// Adds the best of the `count` nodes of `fitting` to `winners`.
    pub fn find_winners(
        &mut self,
        cycle: CycleContext<'_>,
        ledger: &Ledger,
        fitting: &NodeSet,
        count: usize,
        winners: &mut NodeSet,
    ) {
        let CycleContext { plan, cache, .. } = cycle;
        self.cold_keys.resize_with(self.cold_keys.len().max(plan.scores.len()), Keys::default);
        let mut kept = SmallVec::<[Option<Ref<'_, Keys>>; 8]>::new();
        for (step, cold) in plan.scores.iter().zip(&mut self.cold_keys) {
            kept.push(plan.enter(step).relative().and_then(|column| {
                column.keys(cache, ledger).or_else(|| {
                    column.fill(cache, fitting, cold);
                    None
                })
            }));
        }
        let keys = |place: usize| kept[place].as_deref().unwrap_or(&self.cold_keys[place]);

        plan.enter_stage(None);
        let sum = plan.sum.as_ref().expect("a plan that is not refused has a sum");
        let kept_sums = sum.sums(cache, ledger, &mut self.cold_part);
        if kept_sums.is_none() {
            sum.fill(cache, ledger, fitting, &mut self.cold_part, &mut self.cold_sums);
        }
        let sums = kept_sums.as_deref().unwrap_or(&self.cold_sums);

        let figures: SmallVec<[_; 4]> = plan.counts.iter().map(|count| count.figures()).collect();
        let allowance = 16 + count * WORDS_A_NODE / (fitting.words().len() + WORDS_A_CALL);
        let mut splitter = Splitter { cells: SmallVec::new(), split: 0, allowance };
        splitter.add(with(&[], fitting));
        let split = plan.scores.iter().enumerate().all(|(place, step)| match &step.rule {
            Rating::Counts(_, counts) => {
                figures[counts.clone()].iter().all(|figures| splitter.split(figures.classes().map(|(_, nodes)| nodes)))
            }
            rating if rating.relative().is_none() => true,
            Rating::Node(_) => keys(place)
                .levels
                .as_ref()
                .is_some_and(|levels| splitter.split(levels.as_slice().iter().map(|level| &level.nodes))),
        });

        let scratch = &mut self.scratch;
        scratch.nodes.clear();
        if split {
            scratch.nodes.extend(splitter.cells().iter().map(|cell| cell.first));
        } else {
            scratch.nodes.extend(fitting.iter());
        }
        scratch.score(cycle, fitting, |place, _, slot| keys(place).by_slot[slot], false, |_, _| {});
        if split {
            take_best_levels(splitter.cells(), &scratch.totals, sums, winners);
        } else {
            scratch.take_best(|slot| sums.by_slot[slot].into(), winners);
        }
    }
}

fn take_best_levels(cells: &[Cell<'_>], scores: &[i64], sums: &Keys, winners: &mut NodeSet) {
    // The best cells first, so that the others stop early.
    let mut order: SmallVec<[usize; 16]> = (0..cells.len()).collect();
    order.sort_unstable_by_key(|cell| -scores[*cell]);
    let (mut best, mut ties) = (0, SmallVec::<[(usize, i32); 8]>::new());
    for cell in order {
        let Some(sum) = sums.best(&cells[cell].nodes, best - scores[cell]) else { continue };
        if scores[cell] + i64::from(sum) > best {
            best = scores[cell] + i64::from(sum);
            ties.clear();
        }
        ties.push((cell, sum));
    }
    ties.into_iter().for_each(|(cell, sum)| sums.collect(&cells[cell].nodes, sum, winners));
}

struct Cell<'a> {
    nodes: Intersection<'a>,
    first: Slot,
}

/// Splits a set again and again.
struct Splitter<'a> {
    /// Those that were split come first.
    cells: SmallVec<[Cell<'a>; 16]>,
    split: usize,
    /// How many more pairs of sets are worth combining.
    allowance: usize,
}

impl<'a> Splitter<'a> {
    fn cells(&self) -> &[Cell<'a>] {
        &self.cells[self.split..]
    }

    #[inline(always)]
    fn add(&mut self, nodes: Intersection<'a>) {
        if let Some(first) = NodeSet::first_in_all(&nodes) {
            self.cells.push(Cell { nodes, first });
        }
    }

    /// Splits each cell by `classes`, which cover all nodes between them. Returns false if that is not worth it.
    fn split(&mut self, classes: impl Iterator<Item = &'a NodeSet> + Clone) -> bool {
        let whole = self.split..self.cells.len();
        let pairs = whole.len() * classes.clone().count();
        if pairs == whole.len() {
            return true;
        }
        let Some(left) = self.allowance.checked_sub(pairs) else { return false };
        (self.split, self.allowance) = (whole.end, left);
        for cell in whole {
            classes.clone().for_each(|class| self.add(with(&self.cells[cell].nodes, class)));
        }
        true
    }
}
