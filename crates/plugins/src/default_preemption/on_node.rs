//! The victims for one pod on one node.
//!
//! As in kube-scheduler, every pod that may be evicted is taken off the node, and they are put back one at a time, the
//! dearest first; those that no longer fit are the victims. What a gang needs to survive is put back as one, and if it
//! does not fit, the gang goes from every node.

use std::cmp::Reverse;
use std::sync::Arc;

use stowage_framework::{Member, Proposal, Trial, Verdict};
use stowage_model::Pod;

use super::cost::{Budgets, cost, importance, put_age_first, sort_and_charge};
use super::survivors::Room;
use super::victim_gang::VictimGang;

/// A pod on the node that may be evicted.
struct Candidate<'a> {
    pod: &'a Arc<Pod>,
    /// Evicting it would break a budget, if all the more important candidates went too.
    breaks_budget: bool,
    /// Its gang's place in [`Search::gangs`], and its entry there.
    member: Option<(usize, &'a Member)>,
    is_back: bool,
}

/// What is put back in one go.
#[derive(Clone, Copy)]
enum Item {
    Pod(usize),
    /// The members that this gang needs to survive.
    Gang(usize),
}

/// How dear an item is. The dearest is put back first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Dearness {
    /// It is a gang with a member that may not be evicted.
    must_stay: bool,
    breaks_budget: bool,
    gang_members: usize,
}

struct Search<'s, 'a> {
    trial: &'s mut dyn Trial<'a>,
    /// The most important first.
    candidates: Vec<Candidate<'a>>,
    gangs: Vec<VictimGang<'a>>,
    /// The gangs that go whole.
    going_whole: Vec<usize>,
    /// Their members on other nodes.
    elsewhere: Vec<&'a Arc<Pod>>,
}

pub(super) fn propose<'a>(trial: &mut dyn Trial<'a>, why_not: &mut Verdict) -> Option<Proposal> {
    let mut pods: Vec<_> = trial.pods().iter().filter(|pod| trial.may_evict(pod)).collect();
    pods.iter().for_each(|pod| trial.remove(pod));
    if !trial.fits(why_not) {
        return None;
    }
    let (objects, mut gangs) = (trial.objects(), Vec::new());
    let breaks_budgets = sort_and_charge(&mut pods, objects, |budget| trial.drawn(budget));
    let candidate = |(pod, breaks_budget): (&'a Arc<Pod>, bool)| Candidate {
        pod,
        breaks_budget,
        member: VictimGang::note(pod, &mut gangs, objects),
        is_back: false,
    };
    let candidates = pods.into_iter().zip(breaks_budgets).map(candidate).collect();
    let mut search = Search { trial, candidates, gangs, going_whole: Vec::new(), elsewhere: Vec::new() };

    for (dearness, item) in search.items() {
        match item {
            Item::Pod(at) => _ = search.put_back(at),
            Item::Gang(gang) if search.keep_alive(gang) => {}
            Item::Gang(_) if dearness.must_stay => {
                why_not.reject("node(s) held part of a gang that cannot be evicted whole");
                return None;
            }
            Item::Gang(gang) => search.evict_whole(gang, why_not)?,
        }
    }
    search.proposal()
}

impl<'a> Search<'_, 'a> {
    /// In the order in which they are put back. A gang comes before its own members, since it is at least as dear.
    fn items(&self) -> Vec<(Dearness, Item)> {
        let endangered = (0..self.gangs.len()).filter(|gang| !self.gangs[*gang].survives());
        let gangs = endangered.map(|gang| (self.dearness_of_gang(gang), Item::Gang(gang)));
        let pods = self.candidates.iter().enumerate();
        let pods =
            pods.map(|(at, it)| (Dearness { breaks_budget: it.breaks_budget, ..Dearness::default() }, Item::Pod(at)));
        let mut items: Vec<_> = gangs.chain(pods).collect();
        items.sort_by(|(a, _), (b, _)| b.cmp(a));
        items
    }

    fn dearness_of_gang(&self, gang: usize) -> Dearness {
        let members = self.gangs[gang].gang.placed_members();
        let is_here = |candidate: &Candidate<'_>| candidate.member.is_some_and(|(own, _)| own == gang);
        Dearness {
            must_stay: members.clone().any(|member| !self.trial.may_evict(&member.pod)),
            breaks_budget: self.candidates.iter().any(|candidate| is_here(candidate) && candidate.breaks_budget)
                || self.overdrawn_by(members.map(|member| &member.pod)) > 0,
            gang_members: self.gangs[gang].gang.placed(),
        }
    }

    /// How many of `victims` would overdraw a budget.
    fn overdrawn_by<'p>(&self, victims: impl Iterator<Item = &'p Arc<Pod>>) -> usize {
        let mut budgets = Budgets::default();
        victims.filter(|pod| budgets.charge(pod, self.trial.objects(), |budget| self.trial.drawn(budget))).count()
    }

    /// Spares a candidate if the incoming pod still fits beside it, and returns whether it did.
    fn put_back(&mut self, at: usize) -> bool {
        let Candidate { pod, member, is_back, .. } = self.candidates[at];
        if is_back || member.is_some_and(|(gang, _)| self.going_whole.contains(&gang)) {
            return false;
        }
        self.trial.restore(pod);
        let fits = self.trial.fits(&mut Verdict::default());
        if fits {
            self.mark(at, true);
        } else {
            self.trial.remove(pod);
        }
        fits
    }

    fn mark(&mut self, at: usize, is_back: bool) {
        self.candidates[at].is_back = is_back;
        if let Some((gang, member)) = self.candidates[at].member {
            self.gangs[gang].count(member, !is_back);
        }
    }

    /// Puts back as many of a gang's members as it needs to survive, or else none.
    fn keep_alive(&mut self, gang: usize) -> bool {
        let own = self.candidates.iter().enumerate();
        let mut members: Vec<_> =
            own.filter_map(|(at, it)| Some((at, it.member.filter(|it| it.0 == gang)?.1))).collect();
        members.sort_by_key(|(at, _)| Reverse(self.candidates[*at].breaks_budget));
        let mut smallest_first = members.clone();
        smallest_first.sort_by_key(|(_, member)| member.pod.spec().requests.size_key());
        // The search is bounded, so among many members it may not get as far as leaving out a large, important one.
        let shortfall = self.gangs[gang].shortfall();
        [members, smallest_first].into_iter().any(|order| {
            let roles: Vec<_> = order.iter().map(|(_, member)| self.gangs[gang].role_of(member)).collect();
            let candidates = order.into_iter().map(|(at, _)| at).collect();
            shortfall.make_up(&roles, &mut MembersHere { search: self, candidates }).is_some()
        })
    }

    /// Takes a gang's members off the other nodes too. That may cost the incoming pod an affinity, or unbalance its spread.
    fn evict_whole(&mut self, gang: usize, why_not: &mut Verdict) -> Option<()> {
        self.going_whole.push(gang);
        let here = self.candidates.iter().find_map(|it| it.member.filter(|(own, _)| *own == gang)?.1.node);
        for member in self.gangs[gang].gang.placed_members().filter(|member| member.node != here) {
            self.trial.remove(&member.pod);
            self.elsewhere.push(&member.pod);
        }
        self.trial.fits(why_not).then_some(())
    }

    fn proposal(mut self) -> Option<Proposal> {
        self.candidates.retain(|candidate| !candidate.is_back);
        self.candidates.sort_by_key(|victim| importance(victim.pod));
        self.elsewhere.sort_by_key(|pod| (pod.namespace(), &pod.name));
        let here = self.candidates.iter().map(|victim| victim.pod);
        let victims: Vec<_> = here.chain(self.elsewhere.iter().copied()).cloned().collect();
        let mut broken_budgets = self.candidates.iter().filter(|victim| victim.breaks_budget).count();
        if !self.elsewhere.is_empty() {
            broken_budgets = broken_budgets.max(self.overdrawn_by(victims.iter()));
        }
        let in_whole_gangs = self.going_whole.iter().map(|gang| self.gangs[*gang].gang.placed()).sum();
        let mut cost = cost(&victims, self.candidates.len(), broken_budgets, in_whole_gangs);
        if self.trial.is_for_queued_pod() {
            put_age_first(&mut cost);
        }
        (!victims.is_empty()).then_some(Proposal { victims, cost })
    }
}

/// One gang's members on the node.
struct MembersHere<'m, 's, 'a> {
    search: &'m mut Search<'s, 'a>,
    /// Their places in [`Search::candidates`].
    candidates: Vec<usize>,
}

impl Room for MembersHere<'_, '_, '_> {
    fn put_back(&mut self, member: usize) -> bool {
        self.search.put_back(self.candidates[member])
    }

    fn take_off(&mut self, member: usize) {
        let at = self.candidates[member];
        self.search.trial.remove(self.search.candidates[at].pod);
        self.search.mark(at, false);
    }
}
