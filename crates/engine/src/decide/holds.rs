//! Held room, as the decision about one pod meets it.

use stowage_framework::facet::{self, Mask};
use stowage_framework::host::NodeState;
use stowage_framework::{Facets, NodeSet, Slot, Verdict};
use stowage_model::{Amount, Resource};

use super::{CycleContext, Decider, Judge};
use crate::cache::{Cursor, HoldBinding, Holder, SchedulerCache, holding_stage};

/// The most columns that are kept, at 16 bytes a node each.
const MOST_KEPT: usize = 16;

/// What some holds leave of one resource, as of `cursor`.
struct Leftovers {
    binding: HoldBinding,
    resource: Resource,
    cursor: Cursor,
    /// The nodes on which they leave nothing.
    exhausted: NodeSet,
    /// Those on which they leave some, and by slot how much.
    limited: NodeSet,
    amounts: Vec<Amount>,
    /// No limited node has less.
    least: Amount,
}

/// The columns of one plan of holds.
#[derive(Default)]
pub(super) struct HoldColumns {
    version: u64,
    /// The oldest first.
    kept: Vec<Leftovers>,
}

impl Judge<'_> {
    /// Objects if the pod would take room that is held against it, and returns the stage that holds.
    pub(super) fn check_holds(&self, slot: Slot, state: &NodeState, verdict: &mut Verdict) -> Option<usize> {
        let CycleContext { cache, pod, profile, .. } = self.cycle;
        match cache.holds().obstacle(self.holds(), &pod.spec().requests, slot, state)? {
            (Holder::Gang(gang), _) => {
                verdict.reject(format_args!("node(s) were held for gang {}/{gang}", gang.namespace))
            }
            (Holder::Pod(_), holder) => verdict.reject(format_args!("node(s) were held for pod {holder}")),
        };
        holding_stage(profile)
    }
}

impl HoldColumns {
    /// Takes the nodes that holds close to the pod out of `fitting`.
    pub fn narrow(&mut self, judge: &Judge<'_>, fitting: &mut NodeSet) {
        let CycleContext { cache, pod, .. } = judge.cycle;
        let (holds, binding, requests) = (cache.holds(), judge.holds(), &pod.spec().requests);
        if self.version != holds.version() {
            *self = Self { version: holds.version(), kept: Vec::new() };
        }
        if self.kept.iter().all(|kept| kept.binding != *binding) && fitting.len() <= holds.nodes().len() {
            return fitting.retain(|slot| holds.obstacle(binding, requests, slot, cache.state(slot)).is_none());
        }
        for (resource, requested) in requests.iter() {
            let Leftovers { exhausted, limited, amounts, least, .. } = self.caught_up(binding, resource, cache);
            fitting.subtract(exhausted);
            if requested > *least {
                let mut doubtful = limited.clone();
                doubtful.intersect(fitting);
                doubtful.iter().for_each(|slot| fitting.set(slot, requested <= amounts[slot]));
            }
        }
    }

    fn caught_up(&mut self, binding: &HoldBinding, resource: Resource, cache: &SchedulerCache) -> &Leftovers {
        let (holds, slots) = (cache.holds(), cache.nodes().capacity());
        self.kept.retain(|kept| kept.amounts.len() == slots);
        let known = self.kept.iter().position(|kept| kept.binding == *binding && kept.resource == resource);
        let at = known.unwrap_or_else(|| {
            if self.kept.len() >= MOST_KEPT {
                self.kept.remove(0);
            }
            let (exhausted, limited) = (NodeSet::with_capacity(slots), NodeSet::with_capacity(slots));
            let (amounts, least) = (vec![0; slots], Amount::MAX);
            self.kept.push(Leftovers { binding: *binding, resource, cursor: 0, exhausted, limited, amounts, least });
            self.kept.len() - 1
        });
        let column = &mut self.kept[at];
        let room = facet::Usage::MASK | facet::Allocatable::MASK;
        match known.and_then(|_| cache.log().since(column.cursor, room, holds.nodes().len())) {
            Some(changed) => changed.for_each(|slot| column.update(slot, cache)),
            None => holds.nodes().for_each(|slot| column.update(slot, cache)),
        }
        column.cursor = cache.log().end();
        column
    }
}

impl Leftovers {
    fn update(&mut self, slot: Slot, cache: &SchedulerCache) {
        let Some(left) = cache.holds().leave(&self.binding, &self.resource, slot, cache.state(slot)) else { return };
        self.exhausted.set(slot, left <= 0);
        self.limited.set(slot, left > 0);
        if left > 0 {
            self.amounts[slot] = left;
            self.least = self.least.min(left);
        }
    }
}

impl Decider {
    /// The nodes that pass those of the pod's filters that look at no other pod.
    pub fn suitable(&mut self, cycle: CycleContext<'_>) -> NodeSet {
        let mut nodes = cycle.cache.nodes().live().clone();
        self.keep_suitable(cycle, Mask::NONE, &mut nodes);
        nodes
    }

    /// Narrows `nodes` in the same way, but not by the filters that read one of `unsure`.
    pub(super) fn keep_suitable(&mut self, cycle: CycleContext<'_>, unsure: Mask, nodes: &mut NodeSet) {
        let CycleContext { cache, plan, .. } = cycle;
        for column in plan.filters_of_node_alone().filter(|column| !column.reads.meets(unsure)) {
            match self.cached.then(|| column.passes(cache, self.columns.ledger())).flatten() {
                Some(passes) => nodes.intersect(&passes.nodes),
                None => _ = column.rule.narrow(cache.nodes(), cache.store(), nodes),
            }
        }
    }
}
