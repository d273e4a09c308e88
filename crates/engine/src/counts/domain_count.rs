//! One count, kept current.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use smallvec::SmallVec;
use stowage_framework::{Count, Domains, NodeSet, Slot, Totals};

use super::layout::{Domain, Layout, Partition};
use super::tags::Tag;
use super::tally::Tally;
use crate::levels::Levels;

/// With more levels than this, sorting the nodes into them a word at a time gains nothing.
const MOST_LEVELS_AT_ONCE: usize = 64;

/// A [`Count`] and its figures.
#[derive(Debug)]
pub(crate) struct DomainCount {
    pub(super) declared: Count,
    /// Where it is filed, for new cohorts to find it.
    pub(super) tags: Vec<Tag>,
    /// None until it is first used, and again after nodes were regrouped.
    pub(super) figures: RefCell<Option<Figures>>,
    pub(super) last_used: Cell<u64>,
    /// Many cohorts may have been in it when it was made, or have joined it since.
    pub(super) is_wide: Cell<bool>,
    /// Grows with every change to the figures.
    pub(super) revision: Cell<u64>,
    /// The cache's version at the last change outside a transaction.
    pub(super) stamp: Cell<u64>,
    /// How many parked classes wait for such a change.
    pub(super) waiters: Cell<u32>,
}

impl DomainCount {
    pub(super) fn new(declared: Count, tags: Vec<Tag>) -> Self {
        let (last_used, is_wide, revision, stamp, waiters) = Default::default();
        Self { declared, tags, figures: RefCell::new(None), last_used, is_wide, revision, stamp, waiters }
    }

    /// The figures, which [`CountIndex::ready`](super::CountIndex::ready) has made.
    pub fn figures(&self) -> Ref<'_, Figures> {
        Ref::map(self.figures.borrow(), |figures| figures.as_ref().expect("a plan's counts are readied before use"))
    }

    /// Grows with every change to the figures.
    pub fn revision(&self) -> u64 {
        self.revision.get()
    }

    /// Whether it has really changed, not only in a transaction, since the cache was at `version`.
    pub fn has_moved_since(&self, version: u64) -> bool {
        self.stamp.get() > version
    }

    /// Notes that one more parked class, or one fewer, waits for it to move.
    pub fn count_waiter(&self, is_waiting: bool) {
        self.waiters.update(|waiters| if is_waiting { waiters + 1 } else { waiters - 1 });
    }

    /// How many times a pod counts.
    pub fn weight(&self, pod: &stowage_model::Pod) -> i32 {
        self.declared.pods.weight(&pod.template, pod.terminating) as i32
    }

    /// How many domains have a node in `set`, as [`Groups::domains`](stowage_framework::Groups::domains) counts them.
    pub fn domains_in(&self, set: &NodeSet) -> usize {
        if matches!(self.declared.domains, Domains::PerNode(_)) {
            return set.len();
        }
        let figures = self.figures();
        let outsiders = figures.absent().is_some_and(|absent| NodeSet::first_in_all(&[absent, set]).is_some());
        figures.layout.partition.domains_in(set) + usize::from(outsiders)
    }
}

/// How many pods each domain holds.
#[derive(Debug)]
pub(crate) struct Figures {
    layout: Rc<Layout>,
    by_domain: Tally,
    /// How many domains hold any. They all have a node in scope.
    occupied: u32,
    /// Domains merged by equal count.
    levels: Levels,
    pods: u32,
}

impl Figures {
    /// The figures for so many pods in each of some slots.
    pub(super) fn new(layout: Rc<Layout>, mut pods: Vec<(Slot, i32)>) -> Self {
        pods.retain(|(slot, pods)| *pods > 0 && layout.scope.contains(*slot));
        let partition = &layout.partition;
        let mut by_domain = Tally::new(partition.numbers(), pods.len());
        for (slot, pods) in pods {
            partition.domain(slot).into_iter().for_each(|domain| _ = by_domain.add(domain, pods));
        }
        let by_slot = by_domain.as_slice().filter(|_| partition.has_a_domain_for_each_node());
        let levels = by_slot
            .and_then(|pods| Levels::of_keys(&partition.present, pods, MOST_LEVELS_AT_ONCE))
            .unwrap_or_else(|| {
                let mut levels = Levels::at_zero(partition.present.clone(), partition.domains);
                by_domain.each(|domain, here| shift(&mut levels, partition, domain, 0, here));
                levels
            });
        let occupied_levels = || levels.as_slice().iter().filter(|level| level.value > 0);
        let occupied = occupied_levels().map(|level| level.size).sum();
        let pods = occupied_levels().map(|level| level.size * level.value as u32).sum();
        Self { layout, by_domain, occupied, levels, pods }
    }

    /// Whether both give every domain the same number.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let mut agrees = self.occupied == other.occupied;
        self.by_domain.each(|domain, pods| agrees = agrees && other.by_domain.get(domain) == pods);
        agrees
    }

    pub(super) fn capacity(&self) -> usize {
        self.layout.scope.capacity()
    }

    /// Counts `change` more pods on the node in `slot`.
    pub(super) fn add(&mut self, slot: Slot, change: i32) {
        let partition = &self.layout.partition;
        let Some(domain) = partition.domain(slot).filter(|_| self.layout.scope.contains(slot)) else { return };
        let (old, new) = self.by_domain.add(domain, change);
        self.occupied = self.occupied + u32::from(old == 0) - u32::from(new == 0);
        self.pods = self.pods - old + new;
        shift(&mut self.levels, partition, domain, old, new);
    }

    /// The pods in the domain of `slot`, if it is in one.
    #[inline]
    pub fn at(&self, slot: Slot) -> Option<u32> {
        self.layout.partition.domain(slot).map(|domain| self.by_domain.get(domain))
    }

    /// Whether two nodes are in the same domain.
    pub fn share_domain(&self, a: Slot, b: Slot) -> bool {
        let partition = &self.layout.partition;
        partition.domain(a).is_some_and(|domain| partition.domain(b) == Some(domain))
    }

    pub fn totals(&self) -> Totals {
        Totals { domains: self.layout.domains, pods: self.pods, least: self.least_but(&[]).unwrap_or(0) }
    }

    /// What [`Figures::at`] for `slot` and [`Figures::totals`] would give with so many more pods on some nodes.
    pub fn with(&self, slot: Slot, changes: impl Iterator<Item = (Slot, i32)>) -> (Option<u32>, Totals) {
        let partition = &self.layout.partition;
        let mut by_domain = SmallVec::<[(Domain, i32); 2]>::new();
        for (slot, change) in changes.filter(|(slot, change)| *change != 0 && self.layout.scope.contains(*slot)) {
            let Some(domain) = partition.domain(slot) else { continue };
            match by_domain.iter_mut().find(|(known, _)| *known == domain) {
                Some((_, sum)) => *sum += change,
                None => by_domain.push((domain, change)),
            }
        }
        let (mut here, mut totals) = (self.at(slot), self.totals());
        let old: SmallVec<[u32; 2]> = by_domain.iter().map(|(it, _)| self.by_domain.get(*it)).collect();
        if !by_domain.is_empty() {
            totals.least = self.least_but(&old).unwrap_or(u32::MAX);
        }
        for ((domain, change), old) in by_domain.into_iter().zip(old) {
            let new = old.saturating_add_signed(change);
            totals.pods = totals.pods - old + new;
            totals.least = totals.least.min(new);
            if partition.domain(slot) == Some(domain) {
                here = Some(new);
            }
        }
        (here, totals)
    }

    /// The least count of a domain in scope, leaving out one domain for each of the counts in `but`.
    fn least_but(&self, but: &[u32]) -> Option<u32> {
        let empty = (0, self.layout.domains - self.occupied);
        let occupied =
            self.levels.as_slice().iter().filter(|level| level.value > 0).map(|level| (level.value as u32, level.size));
        let left_out = |value: u32| but.iter().filter(|count| **count == value).count() as u32;
        [empty].into_iter().chain(occupied).find(|(value, size)| *size > left_out(*value)).map(|(value, _)| value)
    }

    /// The nodes that are in no domain, if there are any.
    pub fn absent(&self) -> Option<&NodeSet> {
        self.layout.partition.absent.as_ref()
    }

    /// Every node, in sets that agree on [`Figures::at`].
    pub fn classes(&self) -> impl Iterator<Item = (Option<u32>, &NodeSet)> + Clone {
        let levels = self.levels.as_slice().iter().map(|level| (Some(level.value as u32), &level.nodes));
        levels.chain(self.absent().map(|nodes| (None, nodes)))
    }
}

/// Moves a domain from one level to another.
fn shift(levels: &mut Levels, partition: &Partition, domain: Domain, from: u32, to: u32) {
    levels.leave(from as i32, |nodes| {
        partition.mark(domain, nodes, false);
        true
    });
    partition.mark(domain, levels.enter(to as i32), true);
}
