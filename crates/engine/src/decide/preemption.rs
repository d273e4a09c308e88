//! Finds the cheapest victims, keeping each node's proposal for the next like pod.

use std::rc::Rc;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use stowage_framework::host::Stage;
use stowage_framework::{NodeSet, Outcome, PostFilter, Proposal, Slot, Verdict};
use stowage_model::Pod;

use super::diagnosis::{Reasons, unavailable};
use super::ranking::Ranking;
use super::{Case, Decider, Diagnosis, Judge};
use crate::equivalence::{Plan, Rules};

/// The most classes whose proposals are kept.
const MOST_RANKINGS: usize = 16;

const NO_VICTIMS: &str = "No preemption victims found for incoming pod";
const NOT_HELPFUL: &str = "Preemption is not helpful for scheduling";

/// A node, and who would have to leave it.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub slot: Slot,
    pub victims: Vec<Arc<Pod>>,
}

/// What preemption can do for a pod.
pub(crate) enum Room {
    /// Its profile does not preempt.
    Unasked,
    /// It may not preempt.
    Forbidden,
    /// Room is already being made for it, as the text says.
    Coming(String),
    /// No eviction would help.
    None,
    /// The best candidates, best first.
    Found(Vec<Candidate>),
}

#[derive(Default)]
pub(super) struct Rankings(HashMap<Rules, (Rc<Plan>, Ranking)>);

impl<'a> Case<'a> {
    fn post_filters(self) -> impl Iterator<Item = &'a dyn PostFilter> {
        self.profile.stages().iter().enumerate().filter_map(move |(stage, enabled)| match &enabled.stage {
            Stage::PostFilter(post_filter) => {
                self.plan.running.set(Some(stage));
                Some(&**post_filter)
            }
            _ => None,
        })
    }

    /// Whether the pod may evict, and some pod is of lower priority.
    pub fn can_preempt(self) -> bool {
        let spec = self.pod.spec();
        !spec.never_preempts && self.cache.has_pods_below(spec.priority) && self.post_filters().next().is_some()
    }

    /// Why nobody should be evicted for the pod now.
    pub fn hold_off(self) -> Option<String> {
        let hopeful = self.nominated.filter(|slot| {
            let mut verdict = Verdict::default();
            Judge::new(self).judge(*slot, &mut verdict);
            verdict.outcome() != Outcome::Hopeless
        });
        let as_it_will_be = |pod: &Arc<Pod>| match self.doomed.contains(&pod.uid) {
            true => Arc::new(Pod { terminating: true, preempted: true, ..Pod::clone(pod) }),
            false => Arc::clone(pod),
        };
        let pods =
            hopeful.map(|slot| self.cache.nodes.states()[slot].pods().iter().map(as_it_will_be).collect::<Vec<_>>());
        self.post_filters().find_map(|post_filter| post_filter.hold_off(self.pod, pods.as_deref()))
    }
}

impl Judge<'_> {
    /// The victims on one node, if the pod does not fit there and would without them.
    pub fn proposal(&self, slot: Slot) -> Option<Proposal> {
        let mut verdict = Verdict::default();
        if !self.case.cache.nodes.live().contains(slot) || !self.has_lower_pods(slot) {
            return None;
        }
        self.judge(slot, &mut verdict);
        (verdict.outcome() == Outcome::Rejected).then(|| self.propose(slot, &mut verdict))?
    }

    /// The least that a proposal for one node could cost, if there could be one.
    pub(super) fn least_cost(&self, slot: Slot) -> Option<Vec<i64>> {
        let pods = Some(self.case.cache.nodes.states()[slot].pods()).filter(|pods| !pods.is_empty())?;
        self.case.post_filters().map(|post_filter| post_filter.least_cost(pods)).min()
    }

    fn has_lower_pods(&self, slot: Slot) -> bool {
        let priority = self.case.pod.spec().priority;
        self.case.cache.nodes.states()[slot].pods().iter().any(|pod| pod.spec().priority < priority)
    }

    fn propose(&self, slot: Slot, why_not: &mut Verdict) -> Option<Proposal> {
        let priority = self.case.pod.spec().priority;
        self.case.post_filters().find_map(|post_filter| {
            why_not.reset();
            let proposal = post_filter.propose(&mut self.sketch(slot), why_not)?;
            let victims = &proposal.victims;
            (!victims.is_empty() && victims.iter().all(|victim| victim.spec().priority < priority)).then_some(proposal)
        })
    }
}

impl Decider {
    /// What preemption can do for a pod that fits nowhere, with up to `most` candidates.
    pub fn make_room(&mut self, case: Case<'_>, most: usize) -> Room {
        if case.post_filters().next().is_none() {
            Room::Unasked
        } else if case.pod.spec().never_preempts {
            Room::Forbidden
        } else if let Some(why) = case.hold_off() {
            Room::Coming(why)
        } else {
            Some(self.candidates(case, most)).filter(|found| !found.is_empty()).map_or(Room::None, Room::Found)
        }
    }

    /// Up to `most` nodes where evictions would make the pod fit, best first.
    pub fn candidates(&mut self, case: Case<'_>, most: usize) -> Vec<Candidate> {
        if !case.can_preempt() {
            return Vec::new();
        }
        let judge = Judge::new(case);
        let is_nominated = case.cache.nominations.node_of(&case.pod.uid).is_some();
        if self.cached && !is_nominated && !case.plan.fickle_filter {
            let found = self.kept_ranking(&judge).best(most, &judge);
            let uids = |victims: &[Arc<Pod>]| victims.iter().map(|victim| victim.uid.clone()).collect::<HashSet<_>>();
            let holds = |best: &Candidate| {
                judge.proposal(best.slot).is_some_and(|fresh| uids(&fresh.victims) == uids(&best.victims))
            };
            if found.first().is_none_or(holds) {
                return found;
            }
            self.disagree(case, "chose other victims than the plain path");
        }
        Ranking::of_every_node(&judge).best(most, &judge)
    }

    /// The node for a gang's next member to preempt on. Where each member moves a count, and so may change every
    /// node's proposal, the nodes keep the order that the first member found until they run out.
    pub fn gang_candidate(&mut self, case: Case<'_>) -> Option<Candidate> {
        if !case.can_preempt() || (case.plan.filter_tallies().is_empty() && case.nominated.is_none()) {
            return self.candidates(case, 1).pop();
        }
        let (judge, rules) = (Judge::new(case), Rules::of(case.pod, case.plan));
        let (_, ranking) = self.hints.0.entry(rules).or_insert_with(|| (Rc::clone(case.plan), Ranking::default()));
        ranking.confirmed_best(&judge).or_else(|| {
            *ranking = Ranking::of_every_node(&judge);
            ranking.best(1, &judge).pop()
        })
    }

    pub fn end_gang_trial(&mut self) {
        self.hints.0.clear();
    }

    /// What the pod's message says of preemption. `None` if the plain pass finds victims that the cache missed.
    pub fn words_for(&mut self, case: Case<'_>, room: &Room, diagnosis: &Diagnosis) -> Option<String> {
        let why = match room {
            Room::Unasked | Room::Found(_) => return Some(String::new()),
            Room::Forbidden => "not eligible due to preemptionPolicy=Never.",
            Room::Coming(why) => why,
            Room::None => match diagnosis.futility.get() {
                Some(known) => known,
                None => {
                    let Some(fresh) = case.cache.citing(|| futility(case, &diagnosis.curable)) else {
                        self.disagree(case, "missed a node where evictions would help");
                        return None;
                    };
                    diagnosis.futility.get_or_init(|| fresh)
                }
            },
        };
        Some(format!("preemption: {why}"))
    }

    fn kept_ranking(&mut self, judge: &Judge<'_>) -> &mut Ranking {
        let (rankings, rules) = (&mut self.rankings.0, Rules::of(judge.case.pod, judge.case.plan));
        if rankings.len() >= MOST_RANKINGS && !rankings.contains_key(&rules) {
            let oldest = rankings.values().map(|(_, ranking)| ranking.last_used).min();
            rankings.retain(|_, (_, ranking)| Some(ranking.last_used) != oldest);
        }
        let (_, ranking) = rankings.entry(rules).or_insert_with(|| (Rc::clone(judge.case.plan), Ranking::default()));
        ranking.last_used = self.columns.ledger.decisions;
        ranking.catch_up(judge, self.untried.entry(judge.case.plan.profile).or_default());
        ranking
    }
}

fn futility(case: Case<'_>, curable: &NodeSet) -> Option<String> {
    let (judge, nodes, can_preempt) = (Judge::new(case), case.cache.nodes.len(), case.can_preempt());
    let (mut reasons, mut why_not, mut tried) = (Reasons::default(), Verdict::with_reasons(), 0);
    for slot in curable.iter().filter(|slot| can_preempt && judge.has_lower_pods(*slot)) {
        if judge.propose(slot, &mut why_not).is_some() {
            return None;
        }
        reasons.add_findings(&why_not);
        tried += usize::from(!why_not.fits());
    }
    reasons.add(NO_VICTIMS, curable.len() - tried);
    reasons.add(NOT_HELPFUL, nodes - curable.len());
    Some(unavailable(nodes, reasons))
}
