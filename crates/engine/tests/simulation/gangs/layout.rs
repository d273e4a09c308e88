//! Which pods are on which nodes, the rules for adding one, and a search of every way to add several.
//!
//! It uses none of the scheduler's code.

use std::collections::BTreeSet;

use super::model::{BLOCK, Gang, Node, Pod, RACK, Term};
use crate::checks::{Verdict, must};

/// A pod that takes room.
#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub pod: &'a Pod,
    pub node: &'a Node,
    /// It is terminating, or its eviction has been ordered.
    pub is_leaving: bool,
}

#[derive(Clone)]
pub struct Layout<'a> {
    pub nodes: &'a [Node],
    pub seats: Vec<Seat<'a>>,
}

/// The pending pods of which some must start together.
pub struct Unit<'a> {
    pub candidates: Vec<&'a Pod>,
    pub needed: usize,
    pub needed_tasks: Vec<(&'static str, usize)>,
}

impl<'a> Unit<'a> {
    pub fn single(pod: &'a Pod) -> Self {
        Self { candidates: vec![pod], needed: 1, needed_tasks: Vec::new() }
    }

    /// What must start of a gang that is short of its minimum. If none of it runs, that is the whole minimum;
    /// otherwise it is as much of the rest as exists.
    pub fn of_gang(gang: &Gang, running: &[&Pod], pending: Vec<&'a Pod>) -> Self {
        let count = |pods: &[&Pod], task| pods.iter().filter(|pod| pod.task == task).count();
        let missing = |least: usize, has, exist| {
            if running.is_empty() { least } else { least.saturating_sub(has).min(exist) }
        };
        let tasks = gang.min_tasks.iter();
        let needed_tasks: Vec<_> =
            tasks.map(|&(task, least)| (task, missing(least, count(running, task), count(&pending, task)))).collect();
        let for_tasks = needed_tasks.iter().map(|(_, least)| least).sum();
        let needed = missing(gang.min_members, running.len(), pending.len()).max(for_tasks).max(1);
        Self { candidates: pending, needed, needed_tasks }
    }

    pub fn is_met_by(&self, pods: &[&Pod]) -> bool {
        let count = |task| pods.iter().filter(|pod| pod.task == task).count();
        pods.len() >= self.needed && self.needed_tasks.iter().all(|(task, least)| count(*task) >= *least)
    }
}

impl<'a> Layout<'a> {
    /// The members of a gang that count towards its minimum.
    pub fn members(&self, gang: usize) -> Vec<&'a Pod> {
        self.seats.iter().filter(|seat| seat.pod.gang == Some(gang) && !seat.is_leaving).map(|seat| seat.pod).collect()
    }

    pub fn without(&self, pods: &[&Pod]) -> Self {
        let stays = |seat: &&Seat| !pods.iter().any(|pod| pod.name == seat.pod.name);
        Self { nodes: self.nodes, seats: self.seats.iter().filter(stays).copied().collect() }
    }

    /// Whether any choice of a unit's pods fits, on any nodes and in any order.
    pub fn has_room_for(&self, unit: &Unit<'a>) -> bool {
        self.clone().search(unit, &mut vec![None; unit.candidates.len()], &mut BTreeSet::new())
    }

    /// `chosen` has each candidate's node so far, and `seen` the choices that have led nowhere.
    fn search(
        &mut self,
        unit: &Unit<'a>,
        chosen: &mut [Option<usize>],
        seen: &mut BTreeSet<Vec<Option<usize>>>,
    ) -> bool {
        let placed: Vec<_> =
            unit.candidates.iter().zip(&*chosen).filter_map(|(pod, node)| node.map(|_| *pod)).collect();
        if placed.len() == unit.needed {
            return unit.is_met_by(&placed);
        }
        if !seen.insert(chosen.to_vec()) {
            return false;
        }
        for (at, pod) in unit.candidates.iter().enumerate() {
            for (place, node) in self.nodes.iter().enumerate() {
                if chosen[at].is_some() || self.admits(pod, node).is_err() {
                    continue;
                }
                chosen[at] = Some(place);
                self.seats.push(Seat { pod, node, is_leaving: false });
                if self.search(unit, chosen, seen) {
                    return true;
                }
                self.seats.pop();
                chosen[at] = None;
            }
        }
        false
    }

    fn admits(&self, pod: &Pod, node: &Node) -> Verdict {
        let neighbours = || self.seats.iter().filter(|seat| seat.node.name == node.name).map(|seat| seat.pod);
        must(pod.cores + neighbours().map(|it| it.cores).sum::<u32>() <= node.cores, "cpu")?;
        must(pod.gpus + neighbours().map(|it| it.gpus).sum::<u32>() <= node.gpus, "gpus")?;
        must(!pod.has_host_port || neighbours().all(|it| !it.has_host_port), "host port")?;
        for seat in &self.seats {
            let repels = |owner: &Pod, other: &Pod| {
                let term = owner.anti_affinity.as_ref();
                term.is_some_and(|term| term.app == other.app && share_a_value(term.key, node, seat.node))
            };
            must(!repels(pod, seat.pod) && !repels(seat.pod, pod), "anti-affinity")?;
        }
        must(pod.affinity.as_ref().is_none_or(|term| self.keeps_affinity(pod, node, term)), "pod affinity")?;
        must(pod.spread.as_ref().is_none_or(|term| self.keeps_spread(node, term)), "spread")?;
        self.keeps_topology(pod, node)
    }

    /// Whether `pod` on `node` is in the domains that it must share with its peers.
    pub fn keeps_topology(&self, pod: &Pod, node: &Node) -> Verdict {
        let peers = || self.seats.iter().filter(|seat| seat.pod.gang == pod.gang && !seat.is_leaving);
        // A domain is its whole path.
        let is_with = |key, seat: &Seat| share_a_value(BLOCK, node, seat.node) && share_a_value(key, node, seat.node);
        if let Some(key) = pod.required_topology {
            let mut sharing = peers().filter(|seat| seat.pod.required_topology == Some(key));
            must(node.label(key).is_some() && sharing.all(|seat| is_with(key, seat)), "required topology")?;
        }
        if let Some(size) = pod.slice_size {
            let mut slice =
                peers().filter(|seat| seat.pod.slice_size.is_some() && seat.pod.rank / size == pod.rank / size);
            must(node.rack.is_some() && slice.all(|seat| is_with(RACK, seat)), "slice")?;
        }
        Ok(())
    }

    fn keeps_affinity(&self, pod: &Pod, node: &Node, Term { key, app }: &Term) -> bool {
        let peers = || self.seats.iter().filter(|seat| seat.pod.app == *app && seat.node.label(key).is_some());
        // The first of some pods that attract each other may go anywhere.
        let is_first = pod.app == *app && peers().next().is_none();
        node.label(key).is_some() && (is_first || peers().any(|seat| share_a_value(key, node, seat.node)))
    }

    /// Pods spread only from their own app, so a skew of 1 leaves them the emptiest domains.
    fn keeps_spread(&self, node: &Node, Term { key, app }: &Term) -> bool {
        let peers = || self.seats.iter().filter(|seat| seat.pod.app == *app && !seat.is_leaving);
        let around = |node: &Node| peers().filter(|seat| share_a_value(key, node, seat.node)).count();
        let mut labelled = self.nodes.iter().filter(|other| other.label(key).is_some());
        node.label(key).is_some() && labelled.all(|other| around(node) <= around(other))
    }
}

fn share_a_value(key: &str, a: &Node, b: &Node) -> bool {
    a.label(key).is_some() && a.label(key) == b.label(key)
}
