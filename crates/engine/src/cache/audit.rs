//! Recounts the scheduler cache from its pods, a little at a time.

use std::sync::Arc;

use stowage_framework::Slot;
use stowage_framework::facet::Mask;

use super::SchedulerCache;

/// The nodes recounted in one step.
const NODES_A_STEP: usize = 128;

/// What one step of the audit found.
pub(crate) struct Audited {
    pub repairs: u64,
    pub pass_ended: bool,
}

impl SchedulerCache {
    pub(crate) fn audit(&mut self) -> Audited {
        let slots = self.audited..self.nodes.states().len().min(self.audited + NODES_A_STEP);
        let pass_ended = slots.end == self.nodes.states().len();
        self.audited = if pass_ended { 0 } else { slots.end };

        let mut repairs = 0;
        for slot in slots {
            let is_known = |pod: &&Arc<_>| self.is_placed_at(pod, slot);
            let pods: Vec<_> = self.nodes.states()[slot].pods().iter().filter(is_known).cloned().collect();
            repairs += self.recount(slot, pods);
        }
        if pass_ended {
            repairs += self.restore_missing_pods() + self.count_index.audit(&self.nodes);
        }
        Audited { repairs, pass_ended }
    }

    /// Entries in the tables that grow with the pods seen.
    pub(crate) fn index_entries(&self) -> usize {
        self.count_index.entries() + self.deadlines.len() + self.pods_by_priority.len()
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
        let mut cache = SchedulerCache::new(&[]);
        ["a", "b"].into_iter().for_each(|name| cache.set_node(Node { name: name.into(), ..Node::default() }));
        let real = pod("real");
        cache.add(Arc::clone(&real), &"a".into());
        assert_eq!(cache.audit().repairs, 0);

        cache.nodes.remove_pod(0, &real);
        cache.nodes.add_pod(1, pod("stray"));
        assert_eq!(cache.audit().repairs, 2);
        let cpu: Vec<_> = cache.nodes.states().iter().map(|state| state.load().requested.cpu).collect();
        assert_eq!((cpu, cache.audit().repairs), (vec![100, 0], 0));
    }
}
