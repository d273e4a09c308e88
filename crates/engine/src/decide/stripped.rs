//! The nodes as they would be without every pod that some preemptors may evict.
//!
//! A filter can judge these in groups, as it does the real ones. That says why no eviction helps, without a trial on each.

use stowage_framework::facet::{self, Mask};
use stowage_framework::host::Nodes;
use stowage_framework::{Facets, NodeSet, Outcome, Slot, Verdict};

use super::CycleContext;
use crate::cache::Cursor;
use crate::equivalence::Check;

pub(super) struct StrippedNodes {
    nodes: Nodes,
    /// Those that have lost a pod.
    with_victims: NodeSet,
    cursor: Cursor,
}

impl StrippedNodes {
    pub fn new(cycle: CycleContext<'_>) -> Self {
        let real = cycle.cache.nodes();
        let with_victims = NodeSet::with_capacity(real.capacity());
        let mut stripped = Self { nodes: real.clone(), with_victims, cursor: cycle.cache.log().end() };
        real.live().iter().for_each(|slot| stripped.strip(slot, cycle));
        stripped
    }

    /// Gives nothing if a node has come or gone, or the log no longer says which have changed.
    pub fn caught_up(mut self, cycle: CycleContext<'_>) -> Option<Self> {
        let (log, real) = (cycle.cache.log(), cycle.cache.nodes());
        if !log.is_quiet(self.cursor, facet::Name::MASK) || real.capacity() != self.nodes.capacity() {
            return None;
        }
        for slot in log.since(self.cursor, Mask::ALL, real.len())?.filter(|slot| real.live().contains(*slot)) {
            self.nodes.set_node(slot, Some(cycle.cache.node(slot).clone()));
            self.strip(slot, cycle);
        }
        self.cursor = log.end();
        Some(self)
    }

    fn strip(&mut self, slot: Slot, cycle: CycleContext<'_>) {
        let (pods, objects) = (cycle.cache.state(slot).pods(), cycle.cache.store().objects_for(slot));
        self.nodes.replace_pods(slot, pods.iter().filter(|pod| !cycle.may_evict(pod, objects)).cloned());
        self.with_victims.set(slot, self.nodes.states()[slot].pods().len() < pods.len());
    }

    /// Takes the nodes that need no trial out of `left`. For those that have victims, it calls `each` with what a trial
    /// would find, and with their number.
    pub fn turn_down(&self, cycle: CycleContext<'_>, left: &mut NodeSet, each: &mut dyn FnMut(&Verdict, usize)) {
        let (store, mut verdict) = (cycle.cache.store(), Verdict::with_reasons());
        left.intersect(&self.with_victims);
        // A trial adds the nominated pods.
        let mut open = left.clone();
        cycle.cache.nominated_nodes().for_each(|slot| open.set(slot, false));
        for step in cycle.filters() {
            // Counts and objects are the real ones, so from the first filter that reads any, only a trial can tell.
            let Check::Node(column) = cycle.plan.enter(step) else { return };
            if column.reads.meets(facet::Objects::MASK) || open.is_empty() {
                return;
            }
            let among = open.clone();
            let was_grouped =
                column.rule.check_groups(&self.nodes, store, &among, &mut verdict, &mut |group, verdict| {
                    if !verdict.fits() {
                        open.subtract(group);
                    }
                    if matches!(verdict.outcome(), Outcome::Rejected | Outcome::Hopeless) {
                        left.subtract(group);
                        each(verdict, group.len());
                    }
                });
            if !was_grouped {
                column.rule.each_objection(&self.nodes, store, &among, &mut verdict, &mut |slot, verdict| {
                    open.set(slot, false);
                    if verdict.outcome() != Outcome::Failed {
                        left.set(slot, false);
                        each(verdict, 1);
                    }
                });
            }
        }
    }
}
