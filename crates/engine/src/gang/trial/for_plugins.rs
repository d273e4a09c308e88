//! What plugins may do with a trial.

use std::sync::Arc;
use std::time::SystemTime;

use stowage_framework::{Allowance, Cluster, Counting, Gang, GangTrial, Placement, Proposal, Savepoint, Slot};
use stowage_model::Pod;

use super::{Change, Trial};
use crate::decide::{CycleContext, Judge};
use crate::gang::search;

impl GangTrial for Trial<'_, '_> {
    fn gang(&self) -> &Gang {
        &self.cache().member(&self.pod(0).uid).expect("a candidate is a member").0.gang
    }

    fn members(&self) -> &[Arc<Pod>] {
        &self.pods
    }

    fn cluster(&self) -> Cluster<'_> {
        Cluster::new(self.cache().nodes(), self.cache().store().objects())
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.transaction.now()
    }

    fn savepoint(&self) -> Savepoint {
        Savepoint(self.changes.len())
    }

    fn roll_back(&mut self, Savepoint(length): Savepoint) {
        let Some(&(mark, _)) = self.changes.get(length) else { return };
        self.transaction.roll_back(mark);
        self.rankings.clear();
        for (_, change) in self.changes.split_off(length).into_iter().rev() {
            match change {
                Change::Placed(member, _) => self.set_node(member, None),
                Change::Evicted(pod) => _ = self.evicted.remove(&pod.uid),
                Change::Restored(uid, record) => _ = self.evicted.insert(uid, record),
                Change::Drew => {}
            }
        }
    }

    fn are_alike(&mut self, a: usize, b: usize) -> bool {
        self.shape(a) == self.shape(b)
    }

    fn capacities(&mut self, members: &[usize], counting: Counting) -> Vec<u32> {
        let estimate = members.first().and_then(|&first| {
            let fitting = self.fitting(first, None, true)?;
            self.decide(first, |decider, cycle| decider.capacities(cycle, &fitting))
        });
        let Some(mut by_slot) = estimate else { return vec![0; self.cache().nodes().capacity()] };
        if counting == Counting::Measured {
            let most = u32::try_from(members.len()).unwrap_or(u32::MAX);
            for (slot, capacity) in by_slot.iter_mut().enumerate().filter(|(_, capacity)| **capacity > 0) {
                let tried = (*capacity).min(most);
                let fitted = self.measure(&members[..tried as usize], slot) as u32;
                if fitted < tried {
                    *capacity = fitted;
                }
            }
        }
        by_slot
    }

    fn placements(&mut self) -> Vec<Placement> {
        self.placements_for(self.pods.len())
    }

    fn node_of(&self, member: usize) -> Option<Slot> {
        self.candidates[member].node
    }

    fn place(&mut self, member: usize, slot: Slot) -> bool {
        self.place_where(member, |_, cycle| {
            let exists = slot < cycle.cache.nodes().capacity() && cycle.cache.nodes().live().contains(slot);
            Ok((exists && cycle.extenders_accept(slot) && Judge::new(cycle).fits(slot)).then_some(slot))
        })
    }

    fn place_best(&mut self, member: usize, nodes: Option<&[Slot]>) -> bool {
        let within = nodes.map(|slots| self.node_set(slots));
        self.place_within(member, within.as_ref())
    }

    fn place_all(&mut self) -> bool {
        search::place_all(self)
    }

    fn place_all_in(&mut self, placement: &Placement) -> bool {
        search::place_all_in(self, placement)
    }

    fn is_for_queued_gang(&self) -> bool {
        self.cache().queue_of(&self.pod(0).uid).is_some()
    }

    fn is_plain(&mut self) -> bool {
        let is_one_shape = (1..self.candidates.len()).all(|member| self.are_alike(0, member));
        is_one_shape && !search::order_matters(self, 0)
    }

    fn has_substitutes(&mut self) -> bool {
        self.candidates.len() > self.pods.len() && (1..self.candidates.len()).any(|member| !self.are_alike(0, member))
    }

    fn may_evict(&mut self, member: usize, victim: &Pod) -> bool {
        let plan = self.first_plan(member);
        let allowed = self.transaction.decide(&self.candidates[member].info, &plan, |_, cycle| {
            cycle.may_evict(victim, cycle.cache.store().objects())
        });
        self.unless_failed(member, allowed) == Some(true)
    }

    fn cheapest_victims(
        &mut self,
        member: usize,
        nodes: Option<&[Slot]>,
        spared: &dyn Fn(&Pod) -> bool,
    ) -> Option<(Slot, Proposal)> {
        let shape = self.shape(member);
        let mut ranking = self.rankings.remove(&shape).unwrap_or_default();
        let best = self.decide(member, |decider, cycle| {
            ranking.cheapest(decider, CycleContext { spared: Some(spared), ..cycle }, nodes)
        });
        self.rankings.insert(shape, ranking);
        best?
    }

    fn evict(&mut self, victim: &Pod) {
        let before = self.transaction.savepoint();
        let is_peer = self.cache().store().gangs().are_peers(&self.pod(0).uid, &victim.uid);
        let placed = self.cache().placed(&victim.uid).filter(|_| !is_peer).map(|placed| Arc::clone(&placed.pod));
        if let Some(pod) = placed
            && let Some(record) = self.transaction.evict(&pod)
        {
            self.evicted.insert(pod.uid.clone(), record);
            self.changes.push((before, Change::Evicted(pod)));
        }
    }

    fn restore(&mut self, victim: &Pod) {
        // A pod that came back under a placed member could over-commit its node.
        assert_eq!(self.placed, 0, "a pod can be restored only while no member is placed");
        let before = self.transaction.savepoint();
        if let Some(record) = self.evicted.remove(&victim.uid) {
            self.transaction.restore(victim, record.clone());
            self.changes.push((before, Change::Restored(victim.uid.clone(), record)));
        }
    }

    fn draw(&mut self, allowance: Allowance) {
        self.changes.push((self.transaction.savepoint(), Change::Drew));
        self.transaction.draw(allowance);
    }
}
