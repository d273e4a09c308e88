//! Held room, as the decision about one pod meets it.

use stowage_framework::facet::{self, Mask};
use stowage_framework::host::NodeState;
use stowage_framework::{Facets, NodeSet, Slot, Verdict};
use stowage_model::Resources;

use super::{CycleContext, Decider, Judge};
use crate::cache::{Cursor, HoldBinding, Holder, holding_stage};

/// The most sets of closed nodes that are kept, at a bit a node each.
const MOST_KEPT: usize = 16;

/// The nodes that some holds close to pods with some requests, as of `cursor`.
struct Closed {
    binding: HoldBinding,
    requests: Resources,
    cursor: Cursor,
    nodes: NodeSet,
}

/// The columns of one plan of holds. The latest used is last.
#[derive(Default)]
pub(super) struct HoldColumns {
    version: u64,
    kept: Vec<Closed>,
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
        let (holds, requests) = (cache.holds(), &pod.spec().requests);
        let is_closed = |slot| holds.obstacle(judge.holds(), requests, slot, cache.state(slot)).is_some();
        if self.version != holds.version() {
            *self = Self { version: holds.version(), kept: Vec::new() };
        }
        let known = self.kept.iter().position(|kept| kept.binding == *judge.holds() && kept.requests == *requests);
        if known.is_none() && fitting.len() <= holds.nodes().len() / 2 {
            return fitting.retain(|slot| !is_closed(slot));
        }
        let known = known.map(|at| self.kept.remove(at)).filter(|kept| kept.nodes.capacity() == fitting.capacity());
        let room = facet::Usage::MASK | facet::Allocatable::MASK;
        let changed = known.as_ref().and_then(|kept| cache.log().since(kept.cursor, room, holds.nodes().len()));
        let mut closed = known.unwrap_or_else(|| Closed {
            binding: *judge.holds(),
            requests: requests.clone(),
            cursor: 0,
            nodes: NodeSet::with_capacity(fitting.capacity()),
        });
        let update = |slot| closed.nodes.set(slot, is_closed(slot));
        match changed {
            Some(changed) => changed.for_each(update),
            None => holds.nodes().for_each(update),
        }
        closed.cursor = cache.log().end();
        fitting.subtract(&closed.nodes);
        if self.kept.len() >= MOST_KEPT {
            self.kept.remove(0);
        }
        self.kept.push(closed);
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
