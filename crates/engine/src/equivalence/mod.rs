//! The equivalence cache: per-node results, kept under the input that gave them.
//!
//! A pod's [`Plan`] holds one *column* for each plugin that has something to say of it. Plans with an equal input
//! hold the same column. A column holds results from its second use on, while the budget allows, and catches up from
//! the log of changed nodes.

mod class;
mod column;
mod dense;
mod keys;
mod plan;

use std::cell::Cell;
use std::hash::{BuildHasher, Hasher};
use std::rc::Rc;

use ahash::RandomState;
use stowage_framework::host::{CountFilterRule, FilterRule, Rule, ScoreRule};

pub(crate) use class::{ClassKey, Rules, Shape};
use column::Column;
pub(crate) use column::{AnyColumn, FilterColumn, ScoreColumn, SumColumn};
pub(crate) use keys::{Intersection, Keys, with};
pub(crate) use plan::{Check, OnRefusal, Plan, PlanStep, Rating};

use crate::stats::Stats;
use crate::table::Table;

/// All columns.
#[derive(Default)]
pub(crate) struct EquivalenceCache {
    filters: Table<FilterColumn>,
    count_filters: Table<Box<dyn CountFilterRule>>,
    scores: Table<ScoreColumn>,
    sums: Table<SumColumn>,
    hasher: RandomState,
    ledger: Ledger,
    /// The decision before which no room is looked for, after a search found too little.
    full_until: u64,
}

/// What the columns take, and how they fare.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    budget: usize,
    bytes: Cell<usize>,
    decisions: u64,
    hits: Cell<u64>,
    misses: Cell<u64>,
    evictions: u64,
}

impl EquivalenceCache {
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// How many decisions it has served.
    pub fn decisions(&self) -> u64 {
        self.ledger.decisions
    }

    /// Starts a decision: keeps the tables and the bytes within their bounds.
    pub fn turn(&mut self, budget: usize) {
        self.ledger.decisions += 1;
        self.ledger.budget = budget;
        self.sweep_if_crowded();
        let bytes = self.ledger.bytes.get();
        if bytes > budget || (bytes > budget / 8 * 7 && self.ledger.decisions >= self.full_until) {
            self.make_room();
        }
    }

    /// Keeps the tables within their bounds.
    pub fn sweep_if_crowded(&mut self) {
        if self.filters.is_crowded()
            || self.count_filters.is_crowded()
            || self.scores.is_crowded()
            || self.sums.is_crowded()
        {
            self.sweep(|column| column.usage().bytes.get() > 0);
        }
    }

    /// Drops every column that no queued pod needs.
    pub fn clear_unused(&mut self) {
        self.sweep(|_| false);
    }

    pub fn add_stats(&self, stats: &mut Stats) {
        stats.totals.column_hits = self.ledger.hits.get();
        stats.totals.column_misses = self.ledger.misses.get();
        stats.totals.column_evictions = self.ledger.evictions;
        stats.columns = self.all_columns().filter(|(column, _)| column.usage().bytes.get() > 0).count();
        stats.column_bytes = self.ledger.bytes.get();
        stats.index_entries += self.all_columns().count() + self.count_filters.len();
    }

    /// Evicts the least recently used columns that no queued pod needs, down to half the budget. Needed ones go only
    /// if they have outgrown all of it: with more classes than room, taking turns would make every use a miss.
    fn make_room(&mut self) {
        let ledger = &self.ledger;
        let mut columns: Vec<_> = self.all_columns().filter(|(column, _)| column.usage().bytes.get() > 0).collect();
        columns.sort_unstable_by_key(|(column, needed)| (*needed, column.usage().last.get()));
        let (mut bytes, mut evictions) = (ledger.bytes.get(), 0);
        for (column, needed) in columns {
            if bytes > if needed { ledger.budget } else { ledger.budget / 2 } {
                bytes = bytes.saturating_sub(column.usage().bytes.get());
                column.drop_results(ledger);
                evictions += 1;
            }
        }
        self.ledger.evictions += evictions;
        self.full_until = self.ledger.decisions + 64;
        self.sweep(|column| column.usage().bytes.get() > 0);
    }

    fn sweep(&mut self, keep: impl Fn(&dyn AnyColumn) -> bool) {
        // Sums first, since they hold on to their parts.
        self.sums.sweep(|column| keep(column));
        self.scores.sweep(|column| keep(column));
        self.filters.sweep(|column| keep(column));
        self.count_filters.sweep(|_| false);
        self.ledger.bytes.set(self.all_columns().map(|(column, _)| column.usage().bytes.get()).sum());
    }

    /// Each column, and whether a plan holds it.
    fn all_columns(&self) -> impl Iterator<Item = (&dyn AnyColumn, bool)> {
        let filters = self.filters.iter().map(|(column, needed)| (column as &dyn AnyColumn, needed));
        let scores = self.scores.iter().map(|(column, needed)| (column as &dyn AnyColumn, needed));
        filters.chain(scores).chain(self.sums.iter().map(|(column, needed)| (column as &dyn AnyColumn, needed)))
    }

    fn filter(&mut self, rule: Box<dyn FilterRule>) -> Rc<FilterColumn> {
        let (hash, reads) = (self.hash(&*rule), rule.reads());
        self.filters.intern(hash, rule, |known, rule| known.rule.equals(rule.as_any()), |rule| Column::new(rule, reads))
    }

    fn count_filter(&mut self, rule: Box<dyn CountFilterRule>) -> Rc<Box<dyn CountFilterRule>> {
        self.count_filters.intern(self.hash(&*rule), rule, |known, rule| known.equals(rule.as_any()), Rc::new)
    }

    fn score(&mut self, rule: Box<dyn ScoreRule>) -> Rc<ScoreColumn> {
        let (hash, reads) = (self.hash(&*rule), rule.reads());
        self.scores.intern(hash, rule, |known, rule| known.rule.equals(rule.as_any()), |rule| Column::new(rule, reads))
    }

    /// The column of the weighted sum of `parts`.
    fn sum<'a>(&mut self, parts: impl Iterator<Item = (i32, &'a Rc<ScoreColumn>)> + Clone) -> Rc<SumColumn> {
        let identity = |(weight, part): (i32, &Rc<ScoreColumn>)| (weight, Rc::as_ptr(part));
        let mut hasher = self.hasher.build_hasher();
        parts.clone().for_each(|part| std::hash::Hash::hash(&identity(part), &mut hasher));
        self.sums.intern(
            hasher.finish(),
            parts,
            |known, parts| {
                known.rule.iter().map(|(weight, part)| identity((*weight, part))).eq(parts.clone().map(identity))
            },
            |parts| {
                let reads = parts.clone().fold(Default::default(), |reads, (_, part)| part.reads | reads);
                Column::new(parts.map(|(weight, part)| (weight, Rc::clone(part))).collect(), reads)
            },
        )
    }

    fn hash(&self, rule: &dyn Rule) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        rule.hash_into(&mut hasher);
        hasher.finish()
    }
}
