//! The nodes in the order of what preempting there costs, for one set of rules.
//!
//! A node enters at the least that it could cost, and is looked at more closely only when it comes to the top. Most
//! nodes never enter: a pass over them lets in only the cheapest few.

use std::collections::{BTreeMap, BinaryHeap};
use std::rc::Rc;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use stowage_framework::facet::{self, Mask};
use stowage_framework::host::ones;
use stowage_framework::{Facets, NodeSet, Proposal, Slot};
use stowage_model::Pod;

use super::estimates::Appraiser;
use super::{Candidate, CycleContext, Decider, Judge};
use crate::cache::{Cursor, HoldBinding};

/// The first pass lets in this many nodes, and each later one four times as many as there are.
const FIRST_ENTRANTS: usize = 48;

type Cost = Rc<[i64]>;
type Place = (Cost, Slot);

/// How much is known of a node.
#[derive(Clone)]
enum Entry {
    /// It stands at a quick bound.
    Estimated,
    /// It stands at a close one.
    Refined,
    /// It stands at the cost of these victims.
    Tried(Vec<Arc<Pod>>),
}

#[derive(Default)]
pub(super) struct Ranking {
    by_cost: BTreeMap<Place, Entry>,
    costs: HashMap<Slot, Cost>,
    /// The nodes that have yet to enter.
    outside: NodeSet,
    /// They would all stand after this. Before the first pass they could stand anywhere.
    horizon: Option<Place>,
    cursor: Cursor,
    /// The sum of its counts' revisions, none before the first use. A count that moves can change every node.
    revision: Option<u64>,
    /// The plan of holds that it was made under, and those that bound the pod.
    holds: (u64, HoldBinding),
    /// For a pod in a queue, [`Judge::consents`] for each node when it was tried.
    consents: HashMap<Slot, u64>,
    pub last_used: u64,
}

impl Ranking {
    /// The plain way: every node is tried.
    pub fn of_every_node(judge: &Judge<'_>) -> Self {
        let mut ranking = Self::of(NodeSet::with_capacity(judge.cycle.cache.nodes().capacity()), judge);
        judge.cycle.cache.nodes().live().iter().for_each(|slot| ranking.try_node(slot, judge));
        ranking
    }

    fn of(outside: NodeSet, judge: &Judge<'_>) -> Self {
        Self { outside, cursor: judge.cycle.cache.log().end(), ..Self::default() }
    }

    /// Puts each node that has changed back at the least that it could cost. If all may have, it starts again from the
    /// `hopeful` ones.
    pub fn catch_up(&mut self, hopeful: NodeSet, appraiser: &mut Appraiser<'_, '_>) {
        let judge = appraiser.judge;
        let CycleContext { cache, plan, .. } = judge.cycle;
        let revision = Some(plan.filter_counts().iter().map(|count| count.revision()).sum());
        let holds = (if judge.holds().is_empty() { 0 } else { cache.holds().version() }, *judge.holds());
        if self.revision != revision || self.holds != holds || !self.reset_changed(Mask::ALL, None, appraiser) {
            *self = Self { revision, holds, last_used: self.last_used, ..Self::of(hopeful, judge) };
        }
        if let Some(accounts) = cache.accounts() {
            let changed = self.consents.iter().filter(|(slot, known)| judge.consents(**slot, accounts) != **known);
            let changed: Vec<_> = changed.map(|(slot, _)| *slot).collect();
            changed.into_iter().for_each(|slot| self.reset(slot, appraiser));
        }
    }

    /// Returns false if the log no longer says on which nodes `facets` have changed. `among` is in ascending order.
    fn reset_changed(&mut self, facets: Mask, among: Option<&[Slot]>, appraiser: &mut Appraiser<'_, '_>) -> bool {
        let cache = appraiser.judge.cycle.cache;
        let has_same_slots = self.outside.capacity() == cache.nodes().capacity();
        let Some(changed) = cache.log().since(self.cursor, facets, usize::MAX).filter(|_| has_same_slots) else {
            return false;
        };
        let mut slots: Vec<_> = changed.filter(|slot| among.is_none_or(|it| it.binary_search(slot).is_ok())).collect();
        slots.sort_unstable();
        slots.dedup();
        slots.into_iter().for_each(|slot| self.reset(slot, appraiser));
        // Moved last, so that a plugin's panic leaves nothing that looks current.
        self.cursor = cache.log().end();
        true
    }

    fn reset(&mut self, slot: Slot, appraiser: &mut Appraiser<'_, '_>) {
        self.set(slot, appraiser.least_cost(slot).map(|cost| (cost.into(), Entry::Estimated)));
        self.consents.remove(&slot);
    }

    /// The `most` cheapest nodes, cheapest first. Only nodes that could be among them are tried.
    pub fn best(&mut self, most: usize, appraiser: &mut Appraiser<'_, '_>) -> Vec<Candidate> {
        let judge = appraiser.judge;
        loop {
            self.let_in(most, appraiser);
            let mut leaders = self.by_cost.iter().take(most);
            match leaders.find(|(_, entry)| !matches!(entry, Entry::Tried(_))) {
                None => return self.leaders(most),
                Some((&(_, slot), Entry::Estimated)) => {
                    self.set(slot, appraiser.close_cost(slot).map(|cost| (cost.into(), Entry::Refined)));
                }
                Some((&(_, slot), _)) => {
                    self.try_node(slot, judge);
                    if let Some(accounts) = judge.cycle.cache.accounts().filter(|_| judge.cycle.is_queued()) {
                        self.consents.insert(slot, judge.consents(slot, accounts));
                    }
                }
            }
        }
    }

    /// Those of the first `most` nodes that have been tried.
    pub fn leaders(&self, most: usize) -> Vec<Candidate> {
        let candidate = |(&(_, slot), entry): (&Place, &Entry)| match entry {
            Entry::Tried(victims) => Some(Candidate { slot, victims: victims.clone() }),
            _ => None,
        };
        self.by_cost.iter().take(most).filter_map(candidate).collect()
    }

    /// The first entry that is still first once it has been tried afresh.
    fn confirmed_best(&mut self, appraiser: &mut Appraiser<'_, '_>) -> Option<(Slot, Proposal)> {
        let mut fresh = HashSet::default();
        loop {
            self.let_in(1, appraiser);
            match self.by_cost.first_key_value()? {
                ((cost, slot), Entry::Tried(victims)) if fresh.contains(slot) => {
                    return Some((*slot, Proposal { victims: victims.clone(), cost: cost.to_vec() }));
                }
                (&(_, slot), _) => {
                    fresh.insert(slot);
                    self.try_node(slot, appraiser.judge);
                }
            }
        }
    }

    /// Lets nodes in until none outside could be among the first `most`.
    fn let_in(&mut self, most: usize, appraiser: &mut Appraiser<'_, '_>) {
        let is_settled = |ranking: &Self| {
            let last = ranking.by_cost.keys().nth(most.saturating_sub(1));
            last.is_some_and(|last| Some(last) <= ranking.horizon.as_ref()) || ranking.outside.is_empty()
        };
        while !is_settled(self) {
            let entrants = cheapest(&mut self.outside, FIRST_ENTRANTS.max(4 * self.by_cost.len()), appraiser);
            self.horizon = entrants.peek().cloned();
            entrants.into_iter().for_each(|(cost, slot)| self.set(slot, Some((cost, Entry::Estimated))));
        }
    }

    fn try_node(&mut self, slot: Slot, judge: &Judge<'_>) {
        self.set(slot, judge.proposal(slot).map(|Proposal { victims, cost }| (cost.into(), Entry::Tried(victims))));
    }

    fn set(&mut self, slot: Slot, entry: Option<(Cost, Entry)>) {
        self.outside.set(slot, false);
        if let Some(cost) = self.costs.remove(&slot) {
            self.by_cost.remove(&(cost, slot));
        }
        if let Some((cost, entry)) = entry {
            self.by_cost.insert((Rc::clone(&cost), slot), entry);
            self.costs.insert(slot, cost);
        }
    }
}

/// The `most` of `nodes` that could cost least. It takes out of `nodes` those on which it finds that there can be no
/// proposal.
fn cheapest(nodes: &mut NodeSet, most: usize, appraiser: &mut Appraiser<'_, '_>) -> BinaryHeap<Place> {
    /// The cost that a node must beat. Slots come in ascending order, so a tie loses.
    fn bar(cheapest: &BinaryHeap<Place>, most: usize) -> Option<&[i64]> {
        cheapest.peek().filter(|_| cheapest.len() == most).map(|(cost, _)| &**cost)
    }
    let mut cheapest = BinaryHeap::<Place>::new();
    for word in 0..nodes.words().len() {
        let (first, members) = (word * u64::BITS as Slot, nodes.words()[word]);
        let losers = bar(&cheapest, most).map_or(0, |bar| appraiser.cannot_beat(bar, first, members));
        for slot in ones(members & !losers).map(|bit| first + bit) {
            let bar = bar(&cheapest, most);
            let wins = |cost: &[i64]| bar.is_none_or(|bar| cost < bar);
            let has_refined = appraiser.has_refined(slot);
            let cost = match appraiser.least_cost(slot) {
                Some(cost) if has_refined && wins(cost) => appraiser.close_cost(slot),
                cost => cost,
            };
            match cost {
                None => nodes.set(slot, false),
                Some(cost) if wins(cost) => {
                    if bar.is_some() {
                        cheapest.pop();
                    }
                    cheapest.push((cost.into(), slot));
                }
                Some(_) => {}
            }
        }
    }
    cheapest
}

/// A ranking for the members of a gang that evict one after another. It is built the same way on the cached and the
/// plain path.
///
/// Each eviction draws on budgets and may move counts, and so could change every node's proposal. Trying them all again
/// for each member would take too long, so the nodes keep their order and only the leader is confirmed.
#[derive(Default)]
pub(crate) struct TrialRanking {
    ranking: Ranking,
    /// The nodes that it was built for, in ascending order; none for all.
    nodes: Option<Vec<Slot>>,
}

impl TrialRanking {
    /// The cheapest victims on one of `nodes`, and their node.
    pub fn cheapest(
        &mut self,
        decider: &mut Decider,
        cycle: CycleContext<'_>,
        nodes: Option<&[Slot]>,
    ) -> Option<(Slot, Proposal)> {
        if !cycle.can_preempt() {
            return None;
        }
        let judge = Judge::new(cycle);
        let mut nodes = nodes.map(<[Slot]>::to_vec);
        nodes.iter_mut().for_each(|nodes| nodes.sort_unstable());
        // What proposals read, such as the victims' gangs, is a reason to try the gang again when it changes.
        cycle.cache.citing(|| {
            if self.nodes == nodes {
                let mut appraiser = decider.estimates.entry(cycle.plan.profile).or_default().appraiser(&judge);
                if self.ranking.reset_changed(facet::Usage::MASK, nodes.as_deref(), &mut appraiser)
                    && let Some(best) = self.ranking.confirmed_best(&mut appraiser)
                {
                    return Some(best);
                }
            }
            let mut hopeful = cycle.cache.nodes().live().clone();
            if let Some(nodes) = &nodes {
                hopeful.clear();
                nodes.iter().for_each(|slot| hopeful.set(*slot, true));
            }
            decider.keep_suitable(cycle, facet::Objects::MASK, &mut hopeful);
            *self = Self { ranking: Ranking::of(hopeful, &judge), nodes };
            self.ranking.confirmed_best(&mut decider.estimates.entry(cycle.plan.profile).or_default().appraiser(&judge))
        })
    }
}
