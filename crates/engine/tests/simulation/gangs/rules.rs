//! What each step of the engine must keep to, and what may be left pending at rest.

use super::layout::{Layout, Unit};
use super::model::{Gang, Pod};
use crate::generate::HOST;
use crate::network::Coverage;

/// The cluster at one moment, as the engine has been shown it and with the pods that it has assumed.
pub struct Moment<'a> {
    pub layout: Layout<'a>,
    pub pending: Vec<&'a Pod>,
    pub gangs: &'a [Gang],
    /// Nominations or holds keep room from others, which the layout does not show.
    pub has_hidden_room: bool,
}

impl<'a> Moment<'a> {
    /// The pods that have got a node `after` this moment started with their gangs, and in their domains.
    pub fn check_placements(&self, after: &Moment<'a>, coverage: &mut Coverage) {
        let is_new = |pod: &Pod| self.pending.iter().any(|it| it.name == pod.name);
        let new: Vec<_> = after.layout.seats.iter().filter(|seat| is_new(seat.pod)).collect();
        for seat in &new {
            let verdict = after.layout.keeps_topology(seat.pod, seat.node);
            assert_eq!(verdict, Ok(()), "{} on {} has left its domain", seat.pod.name, seat.node.name);
            let has_peers = seat.pod.gang.is_some_and(|gang| !self.layout.members(gang).is_empty());
            saw(coverage, "required topology", seat.pod.required_topology.is_some());
            saw(coverage, "late member of a domain", seat.pod.required_topology.is_some() && has_peers);
            saw(coverage, "slice", seat.pod.slice_size.is_some());
        }
        let Some(first) = new.first() else { return };
        let pods: Vec<_> = new.iter().map(|seat| seat.pod).collect();
        let unit = self.unit_of(first.pod);
        assert!(unit.is_met_by(&pods), "{:?} are too few to start", names(&pods));
        saw(coverage, "unlike members", pods.iter().any(|pod| pod.cores != first.pod.cores));
        saw(coverage, "task minimum", !unit.needed_tasks.is_empty());
    }

    /// `victims` leave every gang whole or gone, and `preemptor` needs them all and then fits.
    pub fn check_evictions(&self, preemptor: &'a Pod, victims: &[&'a Pod], coverage: &mut Coverage) {
        let unit = self.unit_of(preemptor);
        let what = format!("{} evicts {:?}", preemptor.name, names(victims));
        let outranks = |victim: &&Pod| unit.candidates.iter().any(|pod| pod.priority > victim.priority);
        assert!(victims.iter().all(outranks), "{what}, and does not outrank them");
        assert_eq!(self.gang_broken_by(victims), None, "{what}, which breaks a gang");

        // A pod that is leaving may be in the way, or be the company that the unit needs.
        let leaving: Vec<_> = self.layout.seats.iter().filter(|seat| seat.is_leaving).map(|seat| seat.pod).collect();
        let cleared = self.layout.without(victims);
        let fits = subsets(&leaving).rev().any(|gone| cleared.without(&gone).has_room_for(&unit));
        assert!(fits, "{what}, and still does not fit");

        for gang in victims.iter().filter_map(|victim| victim.gang) {
            saw(coverage, if cleared.members(gang).is_empty() { "whole victim" } else { "surplus victim" }, true);
        }
        saw(coverage, "gang that evicts", unit.needed > 1);
        if self.has_hidden_room {
            return;
        }
        for spared in victims.iter().flat_map(|victim| ways_to_spare(victim, victims)) {
            let mut rest = victims.to_vec();
            rest.retain(|victim| !spared.iter().any(|it| it.name == victim.name));
            // A member that does not outrank a victim has no right to its room.
            let mut unit = self.unit_of(preemptor);
            unit.candidates.retain(|pod| rest.iter().all(|victim| pod.priority > victim.priority));
            let would_do = self.gang_broken_by(&rest).is_none() && self.layout.without(&rest).has_room_for(&unit);
            // A lone pod looks for victims on one node. Only a gang that goes whole takes it to others.
            let mut nodes = self.layout.seats.iter().filter(|seat| rest.iter().any(|it| it.name == seat.pod.name));
            let first = nodes.next().map(|seat| &seat.node.name);
            let is_scattered = nodes.any(|seat| Some(&seat.node.name) != first);
            let takes_no_whole_gang =
                rest.iter().filter_map(|it| it.gang).all(|gang| !self.layout.without(&rest).members(gang).is_empty());
            if preemptor.gang.is_none() && is_scattered && takes_no_whole_gang {
                continue;
            }
            assert!(!would_do, "{what}, and could spare {:?}", names(&spared));
        }
    }

    /// No unit that is left pending fits. Nor would one whose pods are of one priority, without all that it may evict.
    pub fn check_pending(&self, coverage: &mut Coverage) {
        for pod in &self.pending {
            let unit = self.unit_of(pod);
            if unit.candidates[0].name != pod.name {
                continue;
            }
            let what = format!("{:?} are left pending", names(&unit.candidates));
            assert!(!self.layout.has_room_for(&unit), "{what}, and {} of them fit", unit.needed);
            saw(coverage, "pending gang", unit.needed > 1 && unit.candidates.len() >= unit.needed);

            // As in kube-scheduler, no victim is sought on another node for the sake of a rule between pods.
            let repels_widely = |pod: &Pod| pod.anti_affinity.as_ref().is_some_and(|term| term.key != HOST);
            let is_simple = |it: &&Pod| it.priority == pod.priority && it.affinity.is_none() && !repels_widely(it);
            if unit.candidates.iter().all(is_simple) && !self.layout.seats.iter().any(|seat| repels_widely(seat.pod)) {
                let may_go = |victim: &&Pod| {
                    let peers = victim.gang.map_or_else(|| vec![*victim], |gang| self.layout.members(gang));
                    (victim.gang.is_none() || victim.gang != pod.gang)
                        && peers.iter().all(|it| it.priority < pod.priority)
                };
                let victims: Vec<_> = self.layout.seats.iter().map(|seat| seat.pod).filter(may_go).collect();
                assert!(
                    !self.layout.without(&victims).has_room_for(&unit),
                    "{what}, and could evict {:?}",
                    names(&victims)
                );
            }
        }
    }

    fn unit_of(&self, pod: &'a Pod) -> Unit<'a> {
        let Some(place) = pod.gang else { return Unit::single(pod) };
        let (gang, running) = (&self.gangs[place], self.layout.members(place));
        if gang.is_met_by(&running) {
            return Unit::single(pod);
        }
        Unit::of_gang(gang, &running, self.pending.iter().copied().filter(|it| it.gang == pod.gang).collect())
    }

    /// A gang that would lose members, and be left with some but too few.
    fn gang_broken_by(&self, victims: &[&Pod]) -> Option<&str> {
        let after = self.layout.without(victims);
        let is_broken = |place: &usize| {
            let left = after.members(*place);
            !left.is_empty() && !self.gangs[*place].is_met_by(&left)
        };
        victims.iter().filter_map(|victim| victim.gang).find(is_broken).map(|place| self.gangs[place].name.as_str())
    }
}

/// The victim alone, and with any of the other victims from its gang.
fn ways_to_spare<'a>(victim: &'a Pod, victims: &[&'a Pod]) -> Vec<Vec<&'a Pod>> {
    let is_later_peer = |pod: &&Pod| victim.gang.is_some() && pod.gang == victim.gang && pod.name > victim.name;
    let peers: Vec<_> = victims.iter().copied().filter(is_later_peer).collect();
    subsets(&peers).map(|some| [vec![victim], some].concat()).collect()
}

/// From none of `pods` to all.
fn subsets<'a>(pods: &[&'a Pod]) -> impl DoubleEndedIterator<Item = Vec<&'a Pod>> {
    (0..1_u64 << pods.len()).map(|bits| (0..pods.len()).filter(|at| bits >> at & 1 == 1).map(|at| pods[at]).collect())
}

fn names<'a>(pods: &[&'a Pod]) -> Vec<&'a str> {
    pods.iter().map(|pod| pod.name.as_str()).collect()
}

fn saw(coverage: &mut Coverage, what: &'static str, happened: bool) {
    *coverage.entry(what).or_default() += usize::from(happened);
}
