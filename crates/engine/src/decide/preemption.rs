//! Finds the cheapest victims, keeping each node's proposal for the next like pod.

use std::sync::Arc;

use ahash::{HashMap, HashSet};
use stowage_framework::host::Stage;
use stowage_framework::{
    Accounts, Consent, Facets, NodeSet, Objects, Outcome, PostFilter, Proposal, Slot, Verdict, facet,
};
use stowage_model::{Pod, Uid};

use super::diagnosis::{Reasons, unavailable};
use super::ranking::Ranking;
use super::{CycleContext, Decider, Diagnosis, Judge};
use crate::cache::SchedulerCache;
use crate::equivalence::Rules;

/// The most classes whose proposals are kept.
const MOST_RANKINGS: usize = 16;

const NO_VICTIMS: &str = "No preemption victims found for incoming pod";
const VICTIMS_LEAVING: &str = "not eligible due to a terminating pod on the nominated node.";
const NOT_HELPFUL: &str = "Preemption is not helpful for scheduling";

/// A node, and who would have to go to make room there.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub slot: Slot,
    pub victims: Vec<Arc<Pod>>,
}

impl Candidate {
    /// The victims on the node itself. The others go with their gang.
    pub fn victims_on_node(&self, cache: &SchedulerCache) -> impl Iterator<Item = &Arc<Pod>> {
        self.victims.iter().filter(|victim| cache.placed(&victim.uid).is_some_and(|placed| placed.slot == self.slot))
    }

    /// The same with the further victims that extenders have `named`; or none if they have spared one. They cannot add
    /// a pod that the rules protect, or a member of a gang.
    pub fn widened_to(mut self, named: &[Uid], cycle: CycleContext<'_>) -> Option<Self> {
        if !self.victims_on_node(cycle.cache).all(|victim| named.contains(&victim.uid)) {
            return None;
        }
        let objects = cycle.cache.store().objects();
        for pod in cycle.cache.state(self.slot).pods().iter().filter(|pod| named.contains(&pod.uid)) {
            let is_victim = self.victims.iter().any(|victim| victim.uid == pod.uid);
            if !is_victim && cycle.may_evict(pod, objects) && !objects.is_in_gang(pod) {
                self.victims.push(Arc::clone(pod));
            }
        }
        self.victims.sort_unstable_by(|a, b| a.uid.cmp(&b.uid));
        Some(self)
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
pub(super) struct Rankings(HashMap<Rules, Ranking>);

impl<'a> CycleContext<'a> {
    pub(super) fn post_filters(self) -> impl Iterator<Item = &'a dyn PostFilter> {
        self.profile.stages().iter().enumerate().filter_map(move |(stage, enabled)| match &enabled.stage {
            Stage::PostFilter(post_filter) => {
                self.plan.enter_stage(Some(stage));
                Some(&**post_filter)
            }
            _ => None,
        })
    }

    /// Whether the pod may evict at all, and there is some pod that its rules or its queue might allow.
    pub fn can_preempt(self) -> bool {
        self.cache.may_reclaim(self.pod)
            || (!self.pod.spec().never_preempts && self.cache.has_pods_below(self.plan.eviction_ceiling()))
    }

    pub fn is_queued(self) -> bool {
        self.cache.queue_of(&self.pod.uid).is_some()
    }

    /// A priority such that the pod may evict none of that priority or a higher one.
    pub(super) fn priority_ceiling(self) -> i64 {
        if self.is_queued() { i64::MAX } else { self.plan.eviction_ceiling() }
    }

    /// Whether its profile has a way to make room.
    pub fn has_post_filter(self) -> bool {
        self.post_filters().next().is_some()
    }

    /// Whether the pod may evict `victim`.
    pub fn may_evict(self, victim: &Pod, objects: Objects<'_>) -> bool {
        let running = self.plan.last_stage();
        let consent = self.plan.eviction_rules.iter().map(|step| self.plan.enter(step).judge(victim, objects)).max();
        self.plan.enter_stage(running);
        let of_queues = self.cache.accounts().map(|accounts| accounts.consent(self.pod, victim, objects));
        consent.max(of_queues) == Some(Consent::Allow)
            && !self.pod.spec().never_preempts
            && !self.cache.is_stand_in(&victim.uid)
            && !self.cache.store().gangs().are_peers(&self.pod.uid, &victim.uid)
            && !self.spared.is_some_and(|is_spared| is_spared(victim))
    }

    /// See [`Accounts::victims_for_admission`]. The pod is the most important of `unit`.
    pub fn victims_for_admission(self, unit: &[Arc<Pod>], going: &[Arc<Pod>]) -> Option<Vec<Arc<Pod>>> {
        let (accounts, objects) = (self.cache.accounts()?, self.cache.store().objects());
        if !self.has_post_filter() || unit.iter().any(|pod| pod.spec().never_preempts) {
            return None;
        }
        let may_evict = |victim: &Pod| self.may_evict(victim, objects);
        accounts
            .victims_for_admission(unit, going, &may_evict, objects)
            .filter(|all| all.iter().all(|it| may_evict(it)))
    }

    /// Why nobody should be evicted for the pod now.
    pub fn hold_off(self) -> Option<String> {
        let hopeful = self.nominated.filter(|slot| Judge::new(self).outcome(*slot) != Outcome::Hopeless);
        // Stages tell a pod's victims by their priority, which says nothing between queues.
        let is_not_awaited = |it: &Arc<Pod>| {
            it.terminating
                && self.is_queued()
                && self.cache.placed(&it.uid).is_some()
                && !self.may_evict(it, self.cache.store().objects())
        };
        let pods_on = |slot| self.cache.pods_as_they_will_be(slot, self.pod).filter(|it| !is_not_awaited(it));
        let pods = hopeful.map(|slot| Vec::from_iter(pods_on(slot)));
        self.post_filters().find_map(|post_filter| post_filter.hold_off(self.pod, pods.as_deref())).or_else(|| {
            let is_victim = |it: &Arc<Pod>| it.terminating && it.preempted;
            (self.is_queued() && pods?.iter().any(is_victim)).then(|| VICTIMS_LEAVING.to_owned())
        })
    }
}

impl Judge<'_> {
    /// The victims on one node, if the pod does not fit there and would without them.
    pub fn proposal(&self, slot: Slot) -> Option<Proposal> {
        let mut verdict = Verdict::default();
        if !self.cycle.cache.nodes().live().contains(slot) || !self.has_evictable_pod(slot) {
            return None;
        }
        self.judge(slot, &mut verdict);
        let mut proposal = (verdict.outcome() == Outcome::Rejected).then(|| self.propose(slot, &mut verdict))??;
        // Room that is coming free anyway costs nothing. kube-scheduler charges for it, so pods in no queue do too.
        if self.cycle.is_queued() && proposal.victims.iter().all(|victim| self.cycle.cache.is_leaving(victim)) {
            proposal.cost.clear();
        }
        Some(proposal)
    }

    /// A digest of what the queues say of each pod on a node. That can change while the node does not.
    pub(super) fn consents(&self, slot: Slot, accounts: &dyn Accounts) -> u64 {
        let CycleContext { cache, pod, .. } = self.cycle;
        let consents = cache.state(slot).pods().iter().map(|it| accounts.consent(pod, it, cache.store().objects()));
        consents.fold(0, |digest: u64, consent| digest.wrapping_mul(3).wrapping_add(consent as u64))
    }

    pub(super) fn has_evictable_pod(&self, slot: Slot) -> bool {
        let (cycle, ceiling) = (self.cycle, self.cycle.priority_ceiling());
        let is_evictable = |pod: &Arc<Pod>| {
            i64::from(pod.spec().priority) < ceiling && cycle.may_evict(pod, cycle.cache.store().objects_for(slot))
        };
        cycle.cache.state(slot).pods().iter().any(is_evictable)
    }

    fn propose(&self, slot: Slot, why_not: &mut Verdict) -> Option<Proposal> {
        let objects = self.cycle.cache.store().objects_for(slot);
        self.cycle.post_filters().find_map(|post_filter| {
            why_not.reset();
            let proposal = post_filter.propose(&mut self.copy_of(slot), why_not)?;
            let victims = &proposal.victims;
            (!victims.is_empty() && victims.iter().all(|victim| self.cycle.may_evict(victim, objects)))
                .then_some(proposal)
        })
    }
}

impl Decider {
    /// What preemption can do for a pod that fits nowhere, with up to `most` candidates.
    pub fn make_room(&mut self, cycle: CycleContext<'_>, most: usize) -> PreemptionOutcome {
        if !cycle.has_post_filter() {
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
        let is_nominated = cycle.cache.is_nominated(&cycle.pod.uid);
        if self.cached && !is_nominated && !cycle.plan.has_uncached_filter {
            let found = self.best_of_kept_ranking(most, &judge);
            let uids = |victims: &[Arc<Pod>]| victims.iter().map(|victim| victim.uid.clone()).collect::<HashSet<_>>();
            let holds = |best: &Candidate| {
                judge.proposal(best.slot).is_some_and(|fresh| uids(&fresh.victims) == uids(&best.victims))
            };
            if found.first().is_none_or(holds) {
                return found;
            }
            self.disagree(cycle, "chose other victims than the plain path");
        }
        Ranking::of_every_node(&judge).leaders(most)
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
            // Whom a queued pod may evict also depends on its age and on the time, which a shared diagnosis does not follow.
            PreemptionOutcome::None if cycle.is_queued() => &self.confirmed_futility(cycle, diagnosis)?,
            PreemptionOutcome::None => match diagnosis.futility.get() {
                Some(known) => known,
                None => {
                    let fresh = self.confirmed_futility(cycle, diagnosis)?;
                    diagnosis.futility.get_or_init(|| fresh)
                }
            },
        };
        Some(format!("preemption: {why}"))
    }

    fn confirmed_futility(&mut self, cycle: CycleContext<'_>, diagnosis: &Diagnosis) -> Option<String> {
        let why = cycle.cache.citing(|| self.futility(cycle, diagnosis.curable()));
        if why.is_none() {
            self.disagree(cycle, "missed a node where evictions would help");
        }
        why
    }

    fn best_of_kept_ranking(&mut self, most: usize, judge: &Judge<'_>) -> Vec<Candidate> {
        let mut hopeful = judge.cycle.cache.nodes().live().clone();
        self.keep_suitable(judge.cycle, facet::Objects::MASK, &mut hopeful);
        let (rankings, rules) = (&mut self.rankings.0, Rules::of(judge.cycle.pod, judge.cycle.plan, judge.cycle.cache));
        if rankings.len() >= MOST_RANKINGS && !rankings.contains_key(&rules) {
            let oldest = rankings.values().map(|ranking| ranking.last_used).min();
            rankings.retain(|_, ranking| Some(ranking.last_used) != oldest);
        }
        let ranking = rankings.entry(rules).or_default();
        ranking.last_used = self.columns.decisions();
        let mut appraiser = self.estimates.entry(judge.cycle.plan.profile).or_default().appraiser(judge);
        ranking.catch_up(hopeful, &mut appraiser);
        ranking.best(most, &mut appraiser)
    }

    /// Why evictions help on none of the `curable` nodes; or `None` if they do help on one.
    fn futility(&mut self, cycle: CycleContext<'_>, curable: &NodeSet) -> Option<String> {
        let (judge, nodes) = (Judge::new(cycle), cycle.cache.nodes().len());
        let (mut reasons, mut tried) = (Reasons::default(), 0);
        let mut count = |why_not: &Verdict, nodes: usize| {
            why_not.findings().iter().for_each(|finding| reasons.add(&finding.reason, nodes));
            tried += if why_not.fits() { 0 } else { nodes };
        };
        if cycle.can_preempt() {
            let mut left = curable.clone();
            if self.cached
                && let Some(stripped) = self.estimates.entry(cycle.plan.profile).or_default().stripped(cycle, curable)
            {
                stripped.turn_down(cycle, &mut left, &mut count);
            }
            let mut why_not = Verdict::with_reasons();
            for slot in left.iter().filter(|slot| judge.has_evictable_pod(*slot)) {
                if judge.propose(slot, &mut why_not).is_some() {
                    return None;
                }
                count(&why_not, 1);
            }
        }
        reasons.add(NO_VICTIMS, curable.len() - tried);
        reasons.add(NOT_HELPFUL, nodes - curable.len());
        Some(unavailable(nodes, reasons))
    }
}
