//! Recounts the scheduler cache from its pods, a little at a time.

use std::sync::Arc;

use stowage_framework::Slot;
use stowage_framework::facet::Mask;

use super::SchedulerCache;
use crate::stats::Stats;

/// The nodes recounted in one step.
const NODES_A_STEP: usize = 128;

/// How far the audit has come, and what it has found.
#[derive(Default)]
pub(super) struct Audit {
    next: Slot,
    passes: u64,
    repairs: u64,
}

impl SchedulerCache {
    /// Recounts some nodes, and returns whether that ended a whole pass.
    pub(crate) fn audit(&mut self) -> bool {
        let slots = self.audit.next..self.nodes.states().len().min(self.audit.next + NODES_A_STEP);
        let pass_ended = slots.end == self.nodes.states().len();
        self.audit.next = if pass_ended { 0 } else { slots.end };

        let mut repairs = 0;
        for slot in slots {
            let is_known = |pod: &&Arc<_>| self.is_placed_at(pod, slot);
            let pods: Vec<_> = self.nodes.states()[slot].pods().iter().filter(is_known).cloned().collect();
            repairs += self.recount(slot, pods);
        }
        if pass_ended {
            repairs += self.restore_missing_pods() + self.count_index.audit(&self.nodes);
        }
        self.audit.repairs += repairs;
        self.audit.passes += u64::from(pass_ended);
        pass_ended
    }

    pub(crate) fn add_stats(&self, stats: &mut Stats) {
        stats.totals.audits = self.audit.passes;
        stats.totals.audit_repairs = self.audit.repairs;
        stats.nodes = self.nodes.len();
        stats.placed_pods = self.placed.len();
        stats.assumed_pods = self.assumed;
        stats.nominations = self.nominations.len();
        stats.departed_victims = self.recently_departed().count();
        stats.objects = self.store.len();
        stats.index_entries += self.count_index.entries() + self.deadlines.len() + self.pods_by_priority.len();
        stats.index_entries += self.being_evicted.len() + self.store.pod_entries();
        stats.index_entries += self.books.entries() + self.holds.len();
    }

    fn is_placed_at(&self, pod: &Arc<stowage_model::Pod>, slot: Slot) -> bool {
        self.placed.get(&pod.uid).is_some_and(|placed| placed.slot == slot && Arc::ptr_eq(&placed.pod, pod))
    }

    fn restore_missing_pods(&mut self) -> u64 {
        let states = self.nodes.states();
        if states.iter().map(|state| state.pods().len()).sum::<usize>() == self.placed.len() {
            return 0;
        }
        let mut pods_by_slot = vec![Vec::new(); states.len()];
        self.placed.values().for_each(|placed| pods_by_slot[placed.slot].push(Arc::clone(&placed.pod)));
        pods_by_slot.into_iter().enumerate().map(|(slot, pods)| self.recount(slot, pods)).sum()
    }

    fn recount(&mut self, slot: Slot, pods: Vec<Arc<stowage_model::Pod>>) -> u64 {
        let name = self.node(slot).name.clone();
        let differed = self.nodes.recount(slot, pods);
        if differed {
            tracing::error!(node = ?name, "the accounts of a node differed from a recount, and were repaired");
            self.changed(slot, Mask::ALL, true);
        }
        differed.into()
    }
}

#[cfg(test)]
mod tests {
    use stowage_model::{Node, Pod, Resource, Spec, Template};

    use super::*;

    #[test]
    fn lost_and_stray_charges_are_counted_and_repaired() {
        let pod = |uid: &str| {
            let spec = Spec { requests: [(Resource::Cpu, 100)].into_iter().collect(), ..Spec::default() };
            let template = Template { spec: spec.into(), ..Template::default() }.into();
            Arc::new(Pod { uid: uid.into(), template, ..Pod::default() })
        };
        let repairs = |cache: &mut SchedulerCache| {
            cache.audit();
            std::mem::take(&mut cache.audit.repairs)
        };
        let mut cache = SchedulerCache::new(&[]);
        ["a", "b"].into_iter().for_each(|name| cache.set_node(Node { name: name.into(), ..Node::default() }));
        let real = pod("real");
        cache.add(Arc::clone(&real), &"a".into());
        assert_eq!(repairs(&mut cache), 0);

        cache.nodes.remove_pod(0, &real);
        cache.nodes.add_pod(1, pod("stray"));
        assert_eq!(repairs(&mut cache), 2);
        let cpu: Vec<_> = cache.nodes.states().iter().map(|state| state.load().requested.cpu).collect();
        assert_eq!((cpu, repairs(&mut cache)), (vec![100, 0], 0));
    }
}
