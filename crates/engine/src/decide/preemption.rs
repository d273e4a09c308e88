//! Finds the cheapest victims, keeping each node's proposal for the next like pod.

use std::rc::Rc;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use stowage_framework::host::Stage;
use stowage_framework::{NodeSet, Outcome, PostFilter, Proposal, Slot, Verdict};
use stowage_model::{Pod, Uid};

use super::diagnosis::{Reasons, unavailable};
use super::ranking::Ranking;
use super::{CycleContext, Decider, Diagnosis, Judge};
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

impl Candidate {
    /// The same with the further victims that extenders have `named`; or none if they have spared one.
    pub fn widened_to(self, named: &[Uid], cycle: CycleContext<'_>) -> Option<Self> {
        let priority = cycle.pod.spec().priority;
        let on_node = cycle.cache.state(self.slot).pods().iter();
        let mut victims: Vec<_> =
            on_node.filter(|pod| named.contains(&pod.uid) && pod.spec().priority < priority).cloned().collect();
        victims.sort_unstable_by(|a, b| a.uid.cmp(&b.uid));
        self.victims.iter().all(|victim| named.contains(&victim.uid)).then_some(Self { victims, ..self })
    }
}

/// What preemption can do for a pod.
pub(crate) enum PreemptionOutcome {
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

impl<'a> CycleContext<'a> {
    fn post_filters(self) -> impl Iterator<Item = &'a dyn PostFilter> {
        self.profile.stages().iter().enumerate().filter_map(move |(stage, enabled)| match &enabled.stage {
            Stage::PostFilter(post_filter) => {
                self.plan.enter_stage(Some(stage));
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
        let as_it_will_be = |pod: &Arc<Pod>| match self.cache.is_being_evicted(&pod.uid) {
            true => Arc::new(Pod { terminating: true, preempted: true, ..Pod::clone(pod) }),
            false => Arc::clone(pod),
        };
        let pods = hopeful.map(|slot| self.cache.state(slot).pods().iter().map(as_it_will_be).collect::<Vec<_>>());
        self.post_filters().find_map(|post_filter| post_filter.hold_off(self.pod, pods.as_deref()))
    }
}

impl Judge<'_> {
    /// The victims on one node, if the pod does not fit there and would without them.
    pub fn proposal(&self, slot: Slot) -> Option<Proposal> {
        let mut verdict = Verdict::default();
        if !self.cycle.cache.nodes().live().contains(slot) || !self.has_lower_pods(slot) {
            return None;
        }
        self.judge(slot, &mut verdict);
        (verdict.outcome() == Outcome::Rejected).then(|| self.propose(slot, &mut verdict))?
    }

    /// The least that a proposal for one node could cost, if there could be one.
    pub(super) fn least_cost(&self, slot: Slot) -> Option<Vec<i64>> {
        let pods = Some(self.cycle.cache.state(slot).pods()).filter(|pods| !pods.is_empty())?;
        self.cycle.post_filters().map(|post_filter| post_filter.least_cost(pods)).min()
    }

    fn has_lower_pods(&self, slot: Slot) -> bool {
        let priority = self.cycle.pod.spec().priority;
        self.cycle.cache.state(slot).pods().iter().any(|pod| pod.spec().priority < priority)
    }

    fn propose(&self, slot: Slot, why_not: &mut Verdict) -> Option<Proposal> {
        let priority = self.cycle.pod.spec().priority;
        self.cycle.post_filters().find_map(|post_filter| {
            why_not.reset();
            let proposal = post_filter.propose(&mut self.copy_of(slot), why_not)?;
            let victims = &proposal.victims;
            (!victims.is_empty() && victims.iter().all(|victim| victim.spec().priority < priority)).then_some(proposal)
        })
    }
}

impl Decider {
    /// What preemption can do for a pod that fits nowhere, with up to `most` candidates.
    pub fn make_room(&mut self, cycle: CycleContext<'_>, most: usize) -> PreemptionOutcome {
        if cycle.post_filters().next().is_none() {
            PreemptionOutcome::Unasked
        } else if cycle.pod.spec().never_preempts {
            PreemptionOutcome::Forbidden
        } else if let Some(why) = cycle.hold_off() {
            PreemptionOutcome::Coming(why)
        } else {
            Some(self.candidates(cycle, most))
                .filter(|found| !found.is_empty())
                .map_or(PreemptionOutcome::None, PreemptionOutcome::Found)
        }
    }

    /// Up to `most` nodes where evictions would make the pod fit, best first.
    pub fn candidates(&mut self, cycle: CycleContext<'_>, most: usize) -> Vec<Candidate> {
        if !cycle.can_preempt() {
            return Vec::new();
        }
        let judge = Judge::new(cycle);
        let is_nominated = cycle.cache.nominations().node_of(&cycle.pod.uid).is_some();
        if self.cached && !is_nominated && !cycle.plan.has_uncached_filter {
            let found = self.kept_ranking(&judge).best(most, &judge);
            let uids = |victims: &[Arc<Pod>]| victims.iter().map(|victim| victim.uid.clone()).collect::<HashSet<_>>();
            let holds = |best: &Candidate| {
                judge.proposal(best.slot).is_some_and(|fresh| uids(&fresh.victims) == uids(&best.victims))
            };
            if found.first().is_none_or(holds) {
                return found;
            }
            self.disagree(cycle, "chose other victims than the plain path");
        }
        Ranking::of_every_node(&judge).best(most, &judge)
    }

    /// The node for a gang's next member to preempt on. Where each member moves a count, and so may change every
    /// node's proposal, the nodes keep the order that the first member found until they run out.
    pub fn gang_candidate(&mut self, cycle: CycleContext<'_>) -> Option<Candidate> {
        if !cycle.can_preempt() || (cycle.plan.filter_counts().is_empty() && cycle.nominated.is_none()) {
            return self.candidates(cycle, 1).pop();
        }
        let (judge, rules) = (Judge::new(cycle), Rules::of(cycle.pod, cycle.plan));
        let (_, ranking) = self.hints.0.entry(rules).or_insert_with(|| (Rc::clone(cycle.plan), Ranking::default()));
        ranking.confirmed_best(&judge).or_else(|| {
            *ranking = Ranking::of_every_node(&judge);
            ranking.best(1, &judge).pop()
        })
    }

    pub fn end_gang_trial(&mut self) {
        self.hints.0.clear();
    }

    /// What the pod's message says of preemption. `None` if the plain pass finds victims that the cache missed.
    pub fn preemption_message(
        &mut self,
        cycle: CycleContext<'_>,
        room: &PreemptionOutcome,
        diagnosis: &Diagnosis,
    ) -> Option<String> {
        let why = match room {
            PreemptionOutcome::Unasked | PreemptionOutcome::Found(_) => return Some(String::new()),
            PreemptionOutcome::Forbidden => "not eligible due to preemptionPolicy=Never.",
            PreemptionOutcome::Coming(why) => why,
            PreemptionOutcome::None => match diagnosis.futility.get() {
                Some(known) => known,
                None => {
                    let Some(fresh) = cycle.cache.citing(|| futility(cycle, &diagnosis.curable)) else {
                        self.disagree(cycle, "missed a node where evictions would help");
                        return None;
                    };
                    diagnosis.futility.get_or_init(|| fresh)
                }
            },
        };
        Some(format!("preemption: {why}"))
    }

    fn kept_ranking(&mut self, judge: &Judge<'_>) -> &mut Ranking {
        let (rankings, rules) = (&mut self.rankings.0, Rules::of(judge.cycle.pod, judge.cycle.plan));
        if rankings.len() >= MOST_RANKINGS && !rankings.contains_key(&rules) {
            let oldest = rankings.values().map(|(_, ranking)| ranking.last_used).min();
            rankings.retain(|_, (_, ranking)| Some(ranking.last_used) != oldest);
        }
        let (_, ranking) = rankings.entry(rules).or_insert_with(|| (Rc::clone(judge.cycle.plan), Ranking::default()));
        ranking.last_used = self.columns.decisions();
        ranking.catch_up(judge, self.untried.entry(judge.cycle.plan.profile).or_default());
        ranking
    }
}

fn futility(cycle: CycleContext<'_>, curable: &NodeSet) -> Option<String> {
    let (judge, nodes, can_preempt) = (Judge::new(cycle), cycle.cache.nodes().len(), cycle.can_preempt());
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
