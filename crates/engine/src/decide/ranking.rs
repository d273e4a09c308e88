//! The nodes in the order of what preempting there costs, for one set of rules.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use stowage_framework::facet::{self, Mask};
use stowage_framework::{Facets, Proposal, Slot};
use stowage_model::Pod;

use super::{Candidate, CycleContext, Judge};
use crate::cache::{Cursor, HoldBinding};

type Cost = Rc<[i64]>;

/// A node's victims; or none, if it has not been tried and stands at the least that it could cost.
type Victims = Option<Vec<Arc<Pod>>>;

#[derive(Clone, Default)]
pub(super) struct Ranking {
    by_cost: BTreeMap<(Cost, Slot), Victims>,
    costs: HashMap<Slot, Cost>,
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
        let mut ranking = Self::default();
        judge.cycle.cache.nodes().live().iter().for_each(|slot| ranking.try_node(slot, judge));
        ranking
    }

    /// Puts each node that has changed back at the least that it could cost. If all may have, it starts from `untried`,
    /// a ranking in which no node is ever tried, and which so serves every pod of the profile.
    pub fn catch_up(&mut self, judge: &Judge<'_>, untried: &mut Self) {
        let CycleContext { cache, plan, .. } = judge.cycle;
        let revision = Some(plan.filter_counts().iter().map(|count| count.revision()).sum());
        let holds = (if judge.holds.is_empty() { 0 } else { cache.holds().version() }, judge.holds);
        if self.revision != revision || self.holds != holds || !self.reset_changed(judge) {
            if untried.revision.is_none() || !untried.reset_changed(judge) {
                *untried = Self::default();
                cache.nodes().live().iter().for_each(|slot| untried.reset(slot, judge));
                (untried.cursor, untried.revision) = (cache.log().end(), Some(0));
            }
            *self = Self { revision, holds, last_used: self.last_used, ..untried.clone() };
        }
        if let Some(accounts) = cache.accounts() {
            let changed = self.consents.iter().filter(|(slot, known)| judge.consents(**slot, accounts) != **known);
            let changed: Vec<_> = changed.map(|(slot, _)| *slot).collect();
            changed.into_iter().for_each(|slot| self.reset(slot, judge));
        }
    }

    /// Returns false if the log no longer says which nodes have changed.
    fn reset_changed(&mut self, judge: &Judge<'_>) -> bool {
        let log = judge.cycle.cache.log();
        let Some(changed) = log.since(self.cursor, Mask::ALL, usize::MAX) else { return false };
        let mut slots: Vec<Slot> = changed.collect();
        slots.sort_unstable();
        slots.dedup();
        slots.into_iter().for_each(|slot| self.reset(slot, judge));
        // Moved last, so that a plugin's panic leaves nothing that looks current.
        self.cursor = log.end();
        true
    }

    fn reset(&mut self, slot: Slot, judge: &Judge<'_>) {
        self.consents.remove(&slot);
        self.set(slot, judge.least_cost(slot).map(|cost| (cost, None)));
    }

    /// The `most` cheapest nodes, cheapest first. Only nodes that could be among them are tried.
    pub fn best(&mut self, most: usize, judge: &Judge<'_>) -> Vec<Candidate> {
        while let Some((&(_, slot), _)) = self.by_cost.iter().take(most).find(|(_, victims)| victims.is_none()) {
            self.try_node(slot, judge);
            if let Some(accounts) = judge.cycle.cache.accounts().filter(|_| judge.cycle.is_queued()) {
                self.consents.insert(slot, judge.consents(slot, accounts));
            }
        }
        let leaders = self.by_cost.iter().take(most);
        leaders.filter_map(|((_, slot), victims)| Some(Candidate { slot: *slot, victims: victims.clone()? })).collect()
    }

    /// The first entry that is still first once it has been tried afresh.
    fn confirmed_best(&mut self, judge: &Judge<'_>) -> Option<(Slot, Proposal)> {
        let mut fresh = HashSet::default();
        loop {
            let ((cost, slot), victims) = self.by_cost.first_key_value()?;
            if !fresh.insert(*slot) {
                return Some((*slot, Proposal { victims: victims.clone()?, cost: cost.to_vec() }));
            }
            self.try_node(*slot, judge);
        }
    }

    fn try_node(&mut self, slot: Slot, judge: &Judge<'_>) {
        self.set(slot, judge.proposal(slot).map(|Proposal { victims, cost }| (cost, Some(victims))));
    }

    fn set(&mut self, slot: Slot, entry: Option<(Vec<i64>, Victims)>) {
        if let Some(cost) = self.costs.remove(&slot) {
            self.by_cost.remove(&(cost, slot));
        }
        if let Some((cost, victims)) = entry {
            let cost = Rc::from(cost);
            self.by_cost.insert((Rc::clone(&cost), slot), victims);
            self.costs.insert(slot, cost);
        }
    }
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
    pub fn cheapest(&mut self, cycle: CycleContext<'_>, nodes: Option<&[Slot]>) -> Option<(Slot, Proposal)> {
        if !cycle.can_preempt() {
            return None;
        }
        let judge = Judge::new(cycle);
        let mut nodes = nodes.map(<[Slot]>::to_vec);
        nodes.iter_mut().for_each(|nodes| nodes.sort_unstable());
        // What proposals read, such as the victims' gangs, is a reason to try the gang again when it changes.
        cycle.cache.citing(|| {
            let known = if self.nodes == nodes { self.caught_up(&judge) } else { None };
            known.or_else(|| {
                *self = Self { ranking: Ranking { cursor: cycle.cache.log().end(), ..Ranking::default() }, nodes };
                let Self { ranking, nodes } = self;
                match nodes {
                    Some(nodes) => nodes.iter().for_each(|slot| ranking.reset(*slot, &judge)),
                    None => cycle.cache.nodes().live().iter().for_each(|slot| ranking.reset(slot, &judge)),
                }
                ranking.confirmed_best(&judge)
            })
        })
    }

    fn caught_up(&mut self, judge: &Judge<'_>) -> Option<(Slot, Proposal)> {
        self.ranking.by_cost.first_key_value()?;
        let log = judge.cycle.cache.log();
        for slot in log.since(self.ranking.cursor, facet::Usage::MASK, usize::MAX)? {
            if self.nodes.as_ref().is_none_or(|nodes| nodes.binary_search(&slot).is_ok()) {
                self.ranking.reset(slot, judge);
            }
        }
        self.ranking.cursor = log.end();
        self.ranking.confirmed_best(judge)
    }
}
