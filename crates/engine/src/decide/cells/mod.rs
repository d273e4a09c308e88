//! Finds the best nodes without a visit to each.
//!
//! The fitting nodes are split into *cells*, within which every relative score is the same. Each cell is scored once,
//! and then only its best level of the summed column can hold a winner.
//!
//! Cells are `implied` while that is cheap, and else `listed`. If there are too many even so, each node is scored.

mod implied;
mod listed;

use std::cell::Ref;

use smallvec::SmallVec;
use stowage_framework::NodeSet;

use self::implied::ImpliedCells;
use self::listed::ListedCells;
use super::CycleContext;
use super::scoring::Scratch;
use crate::counts::Figures;
use crate::equivalence::{Keys, Ledger, Plan, Rating};

/// Splitting one word of the fitting nodes as listed cells costs about as much as combining this many words of sets.
const WORDS_A_LISTED_WORD: usize = 16;

/// Buffers that outlive a decision.
#[derive(Default)]
pub(super) struct Cells {
    scratch: Scratch,
    listed: ListedCells,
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
        let scratch = &mut self.scratch;
        let score = |scratch: &mut Scratch| {
            scratch.score(cycle, fitting, |place, _, slot| keys(place).by_slot[slot], false, |_, _| {});
        };
        scratch.nodes.clear();

        let listed_words = count.min(fitting.words().len()) * (plan.scores.len() + figures.len());
        let mut implied = ImpliedCells::new(fitting, listed_words * WORDS_A_LISTED_WORD);
        if implied.split_by_scores(plan, &figures, keys) {
            implied.sample(&mut scratch.nodes);
            score(scratch);
            return implied.take_best(&scratch.totals, sums, winners);
        }
        self.listed.reset(fitting, count);
        if self.listed.split_by_scores(plan, &figures, keys) {
            self.listed.sample(&mut scratch.nodes);
            score(scratch);
            return self.listed.take_best(&scratch.nodes, &scratch.totals, sums, winners);
        }
        scratch.nodes.extend(fitting.iter());
        score(scratch);
        scratch.take_best(|slot| sums.by_slot[slot].into(), winners);
    }
}

/// A way to hold cells.
trait Split<'a> {
    /// Splits each cell by `classes`, which cover all nodes between them. Returns false if that is not worth it.
    fn split(&mut self, classes: impl Iterator<Item = &'a NodeSet> + Clone) -> bool;

    /// Splits by every relative score of the plan. `keys` gives those of the column at some place in it.
    #[inline]
    fn split_by_scores(
        &mut self,
        plan: &Plan,
        figures: &'a [Ref<'a, Figures>],
        keys: impl Fn(usize) -> &'a Keys,
    ) -> bool {
        plan.scores.iter().enumerate().all(|(place, step)| match &step.rule {
            Rating::Counts(_, counts) => {
                figures[counts.clone()].iter().all(|figures| self.split(figures.classes().map(|(_, nodes)| nodes)))
            }
            rating if rating.relative().is_none() => true,
            Rating::Node(_) => keys(place)
                .levels
                .as_ref()
                .is_some_and(|levels| self.split(levels.as_slice().iter().map(|level| &level.nodes))),
        })
    }
}
