//! Scores for groups of like nodes. On the plain path each node is a group.

use std::ops::Range;

use stowage_framework::host::CountScoreRule;
use stowage_framework::{Groups, KeyRange, MAX_SCORE, NodeSet, Slot};

use super::CycleContext;
use crate::equivalence::{Rating, ScoreColumn};

/// Buffers that outlive a decision.
#[derive(Default)]
pub(super) struct Scratch {
    /// One node of each group.
    pub nodes: Vec<Slot>,
    /// Each group's sum of weighted scores.
    pub totals: Vec<i64>,
    scores: Vec<i64>,
    domain_pods: Vec<Option<u32>>,
}

impl Scratch {
    /// The plain path: adds the best of `fitting` to `winners`.
    pub fn find_winners(&mut self, cycle: CycleContext<'_>, fitting: &NodeSet, winners: &mut NodeSet) {
        self.score_each(cycle, fitting, |_, _| {});
        self.take_best(|slot| cycle.extender_score(slot).unwrap_or(0), winners);
    }

    /// Adds the nodes whose totals, with `extra`, are the greatest to `winners`.
    pub fn take_best(&mut self, extra: impl Fn(Slot) -> i64, winners: &mut NodeSet) {
        self.totals.iter_mut().zip(&self.nodes).for_each(|(total, slot)| *total = total.saturating_add(extra(*slot)));
        let best = self.totals.iter().max();
        self.nodes
            .iter()
            .zip(&self.totals)
            .filter(|(_, total)| Some(*total) == best)
            .for_each(|(slot, _)| winners.set(*slot, true));
    }

    fn score_each(&mut self, cycle: CycleContext<'_>, fitting: &NodeSet, each: impl FnMut(usize, &[i64])) {
        self.nodes.clear();
        self.nodes.extend(fitting.iter());
        self.score(cycle, fitting, |_, column, slot| column.key(cycle.cache, slot), true, each);
    }

    /// Fills `totals` for the groups of `nodes`, and shows `each` every stage's weighted scores. `key` gives a key of
    /// the score at some place in the plan. Without `absolute`, scores that need no normalising are left out.
    #[inline]
    pub fn score(
        &mut self,
        cycle: CycleContext<'_>,
        fitting: &NodeSet,
        key: impl Fn(usize, &ScoreColumn, Slot) -> i32,
        absolute: bool,
        mut each: impl FnMut(usize, &[i64]),
    ) {
        self.totals.clear();
        self.totals.resize(self.nodes.len(), 0);
        for (place, step) in cycle.plan.scores.iter().enumerate() {
            self.scores.clear();
            match cycle.plan.enter(step) {
                Rating::Node(column) => {
                    let normalize = column.rule.normalize();
                    if normalize.is_none() && !absolute {
                        continue;
                    }
                    self.scores.extend(self.nodes.iter().map(|slot| i64::from(key(place, column, *slot))));
                    if let Some(normalize) = normalize {
                        let (min, max) = (self.scores.iter().min(), self.scores.iter().max());
                        let range =
                            KeyRange { min: min.map_or(0, |min| *min as i32), max: max.map_or(0, |max| *max as i32) };
                        self.scores.iter_mut().for_each(|score| *score = normalize(*score as i32, range).into());
                    }
                }
                Rating::Counts(rule, counts) => self.score_counts(cycle, fitting, &**rule, counts.clone()),
            }
            for (total, score) in self.totals.iter_mut().zip(&mut self.scores) {
                *score = (*score).clamp(0, MAX_SCORE.into()) * i64::from(step.weight);
                *total += *score;
            }
            each(step.stage, &self.scores);
        }
    }

    fn score_counts(
        &mut self,
        cycle: CycleContext<'_>,
        fitting: &NodeSet,
        rule: &dyn CountScoreRule,
        counts: Range<usize>,
    ) {
        let counts = &cycle.plan.counts[counts];
        self.domain_pods.clear();
        self.domain_pods.resize(self.nodes.len() * counts.len(), None);
        for (index, count) in counts.iter().enumerate() {
            let figures = count.figures();
            for (row, slot) in self.domain_pods.chunks_exact_mut(counts.len()).zip(&self.nodes) {
                row[index] = figures.at(*slot);
            }
        }
        let domains = |index: usize, complete: bool| {
            if !complete || counts.iter().all(|count| count.figures().absent().is_none()) {
                return counts[index].domains_in(fitting);
            }
            let mut nodes = fitting.clone();
            counts
                .iter()
                .for_each(|count| count.figures().absent().into_iter().for_each(|absent| nodes.subtract(absent)));
            counts[index].domains_in(&nodes)
        };
        self.scores.resize(self.nodes.len(), 0);
        rule.score(&Groups { values: &self.domain_pods, counts: counts.len(), domains: &domains }, &mut self.scores);
    }
}

/// Shows `each` every stage's weighted scores for the nodes of `fitting`, in slot order.
pub(crate) fn plain_scores(cycle: CycleContext<'_>, fitting: &NodeSet, each: impl FnMut(usize, &[i64])) {
    Scratch::default().score_each(cycle, fitting, each);
}
