//! The share that each running unit stands at.
//!
//! A queue's units are listed by priority and then by their start, and each stands at the share that the queue would
//! have up to and including it. A parent's list is its children's, merged by those shares. So the first units of a
//! queue are within its guarantee, and the last stands at the queue's own share. [`shelter_gang`] is the one exception.

use std::time::SystemTime;

use ahash::HashMap;
use smallvec::SmallVec;

use super::books::Books;
use super::charge::Total;

/// A lone pod, a gang's minimum, or a member beyond that.
#[derive(Clone)]
struct Unit {
    /// The keys of its pods.
    pods: SmallVec<[usize; 1]>,
    share: f64,
}

impl Unit {
    #[inline]
    fn add_to(&self, total: &mut Total, books: &Books) {
        self.pods.iter().for_each(|key| total.add(&books.entry_at(*key).charge));
    }
}

#[derive(Clone, Default)]
struct List {
    units: Vec<Unit>,
    /// The books' version when it was made.
    version: u64,
}

/// Where a running pod stands.
#[derive(Clone, Default)]
pub(super) struct Rank {
    /// For each queue on its path, from the top down.
    pub shares: SmallVec<[f64; 4]>,
    /// The latest end of a `minRuntime` in its own unit.
    pub protected_until: Option<SystemTime>,
    /// The same among the later units of its queue.
    pub later_protected_until: Option<SystemTime>,
}

/// Lists are made when they are needed, and kept until their queue's pods change.
#[derive(Default)]
pub(super) struct Ranking {
    lists: Vec<List>,
    /// By the pods' keys.
    ranks: Vec<Rank>,
}

impl Ranking {
    /// The rank of a running pod, in `queue` and those between that and its own.
    #[inline]
    pub fn rank(&mut self, key: usize, queue: usize, books: &Books) -> &Rank {
        self.refresh(queue, books);
        &self.ranks[key]
    }

    #[inline]
    fn refresh(&mut self, queue: usize, books: &Books) {
        let changed = books.account(queue).placed_changed.max(books.scarcity_changed());
        if self.lists.get(queue).is_none_or(|list| list.version < changed) {
            self.list(queue, books);
        }
    }

    fn list(&mut self, queue: usize, books: &Books) {
        self.lists.resize_with(books.tree().len(), List::default);
        let branch = &books.tree()[queue];
        let mut units = std::mem::take(&mut self.lists[queue].units);
        units.clear();
        for &child in &branch.children {
            self.refresh(child, books);
            units.extend_from_slice(&self.lists[child].units);
        }
        units.sort_by(|a, b| a.share.total_cmp(&b.share));
        self.add_own_units(queue, books, &mut units);

        let mut used = Total::default();
        for unit in &mut units {
            unit.add_to(&mut used, books);
            // What is within a child's guarantee is within its parent's.
            if unit.share > 0.0 {
                unit.share = books.share(queue, |resource| used.get(resource));
            }
            unit.pods.iter().for_each(|key| self.ranks[*key].shares[branch.path.len() - 1] = unit.share);
        }
        self.lists[queue] = List { units, version: books.version() };
    }

    fn add_own_units(&mut self, queue: usize, books: &Books, units: &mut Vec<Unit>) {
        let (branch, first) = (&books.tree()[queue], units.len());
        // For each gang, the place of the unit that is its minimum.
        let mut minimums = HashMap::default();
        for &key in books.account(queue).running.values() {
            if self.ranks.len() <= key {
                self.ranks.resize_with(key + 1, Rank::default);
            }
            let rank = &mut self.ranks[key];
            rank.shares.resize(branch.path.len(), 0.0);
            (rank.protected_until, rank.later_protected_until) = (None, None);
            let next = units.len();
            if let Some((gang, minimum)) = &books.entry_at(key).gang
                && let Some(unit) = units.get_mut(*minimums.entry(gang).or_insert(next))
                && unit.pods.len() < *minimum
            {
                unit.pods.push(key);
            } else {
                units.push(Unit { pods: SmallVec::from_buf([key]), share: f64::INFINITY });
            }
        }
        if !minimums.is_empty() {
            shelter_gang(&mut units[first..], queue, books);
        }
        if branch.min_runtime.is_zero() {
            return;
        }
        let mut later = None;
        for unit in units[first..].iter().rev() {
            let own = unit.pods.iter().filter_map(|key| books.entry_at(*key).protected_until(branch.min_runtime)).max();
            for key in &unit.pods {
                self.ranks[*key].protected_until = own;
                self.ranks[*key].later_protected_until = later;
            }
            later = later.max(own);
        }
    }
}

/// If a gang is the first unit past the guarantee, it goes before lone pods of its priority, provided that this brings it
/// within and pushes out no more than its own size. Otherwise a whole gang would be evicted for an excess that a few lone
/// pods could give back.
///
/// A pod that has evicted keeps its place. Pushed past the guarantee, it could be evicted by its own victims.
fn shelter_gang(units: &mut [Unit], queue: usize, books: &Books) {
    let count_within = |units: &[Unit]| {
        let mut used = Total::default();
        let is_within = |unit: &&Unit| {
            unit.add_to(&mut used, books);
            books.share(queue, |resource| used.get(resource)) == 0.0
        };
        units.iter().take_while(is_within).count()
    };
    let at = count_within(units);
    let Some(gang) = units.get(at).filter(|unit| unit.pods.len() > 1) else { return };
    let priority = books.entry_at(gang.pods[0]).priority();
    let gives_way = |unit: &Unit| {
        let entry = books.entry_at(unit.pods[0]);
        unit.pods.len() == 1 && entry.priority() == priority && !entry.has_evicted()
    };
    let mut reordered = units[..=at].to_vec();
    reordered.sort_by_cached_key(gives_way);
    let pushed_out = &reordered[count_within(&reordered)..];

    let (mut saved, mut lost) = (Total::default(), Total::default());
    gang.add_to(&mut saved, books);
    pushed_out.iter().for_each(|unit| unit.add_to(&mut lost, books));
    let mut guaranteed = books.tree()[queue].guarantee.iter();
    if pushed_out.iter().all(gives_way) && guaranteed.all(|(resource, _)| lost.get(resource) <= saved.get(resource)) {
        units[..=at].swap_with_slice(&mut reordered);
    }
}
