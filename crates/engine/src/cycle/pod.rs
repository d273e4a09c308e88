//! An attempt at a pod that is placed by itself.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use stowage_framework::Refusal;
use stowage_model::{Condition, Reason};

use super::admission::Applicant;
use super::{SchedulingCycle, VICTIM_RECHECK, result_of};
use crate::binding::Assignment;
use crate::decide::{Candidate, PreemptionOutcome, Refused};
use crate::equivalence::{ClassKey, Plan};
use crate::extenders::Verb;
use crate::failure::Failure;
use crate::pending::Notice;
use crate::protocol::{Command, Question};
use crate::queue::{ClassId, Key, PodId, Sample, Unit, WakeOn};
use crate::stats::AttemptResult;

/// The most candidates for preemption that extenders are shown.
const MOST_CANDIDATES: usize = 100;

impl SchedulingCycle<'_> {
    pub(super) fn try_pod(&mut self, id: PodId) -> AttemptResult {
        self.schedule(id).unwrap_or_else(|Failure(condition)| {
            let notice = Notice::warning(condition);
            let result = result_of(Some(&notice));
            self.handle.retry_later(id, Some(notice));
            result
        })
    }

    fn schedule(&mut self, id: PodId) -> Result<AttemptResult, Failure> {
        let handle = &mut self.handle;
        let plan = handle.evaluator.plan(handle.pods.info(id));
        if let Some(refusal) = &plan.refusal {
            return Ok(self.refuse(id, &plan, refusal));
        }
        if let Err(refusal) = handle.cache().admit(std::slice::from_ref(handle.pods.pod(id))) {
            return self.refused_by_its_queue(id, &plan, refusal);
        }
        if handle.extenders.joins_line(id, Verb::Bind, handle.pods) || self.asks_filter_extenders(id, &plan, false)? {
            return Ok(AttemptResult::Deferred);
        }
        if let Some(result) = self.place_or_park(id, &plan)? {
            return Ok(result);
        }
        let was_cached = self.handle.evaluator.decider_mut().use_cache(false);
        let result = self.place_or_park(id, &plan);
        self.handle.evaluator.decider_mut().use_cache(was_cached);
        result?.ok_or_else(|| Failure::error("a plugin gave two answers for one node"))
    }

    /// Returns `None` if the plain path contradicts the cache.
    fn place_or_park(&mut self, id: PodId, plan: &Rc<Plan>) -> Result<Option<AttemptResult>, Failure> {
        let handle = &mut self.handle;
        let info = handle.pods.info(id);
        let Some(slot) = handle.evaluator.choose(info, plan)? else { return self.preempt_or_park(id, plan) };
        let reserved = handle.evaluator.reserve(info, plan, slot, handle.now)?;
        self.bindings.start(Assignment { id, slot, reserved }, handle);
        handle.pods.info(id).replicas.drop_spent_plan();
        Ok(Some(AttemptResult::Scheduled))
    }

    /// Parks a pod that a plugin refused before any node was looked at.
    fn refuse(&mut self, id: PodId, plan: &Rc<Plan>, refusal: &Refusal) -> AttemptResult {
        let notice = Notice::for_refusal(refusal, self.handle.evaluator);
        let wake_on = if notice.is_some() { WakeOn::Message } else { WakeOn::Nothing };
        let class = self.handle.pods.class_for(self.class_key(id, plan), wake_on);
        let result = result_of(notice.as_ref());
        if notice.is_some() {
            self.handle.nominate(id, None);
        }
        self.handle.park(Unit::Pod(id), class, plan.reads(), notice);
        result
    }

    fn refused_by_its_queue(&mut self, id: PodId, plan: &Rc<Plan>, refusal: Refusal) -> Result<AttemptResult, Failure> {
        // Nobody is evicted for a pod that its extenders would then turn down.
        if self.lacks_filter_answer(id) {
            let info = self.handle.pods.info(id);
            let victims = self
                .handle
                .evaluator
                .decide(info, plan, |_, cycle| cycle.victims_for_admission(std::slice::from_ref(cycle.pod), &[]))?;
            if victims.is_some_and(|victims| !victims.is_empty()) && self.asks_filter_extenders(id, plan, true)? {
                return Ok(AttemptResult::Deferred);
            }
        }
        let members = vec![self.handle.pods.info(id).clone()];
        Ok(self.wait_for_admission(Applicant { unit: Unit::Pod(id), members, refusal }))
    }

    fn class_key(&self, id: PodId, plan: &Rc<Plan>) -> Key {
        Key::Alike(Box::new(ClassKey::of(self.handle.pods.pod(id), plan, self.handle.cache())))
    }

    /// Deals with a pod that fits nowhere: evicts for it if that helps, and parks it with a message that says why.
    ///
    /// Writing the message takes a plain pass over all nodes, which also confirms what the cache found. A pod whose
    /// state does not change skips that pass until its class's message is due. Returns `None` if the pass disagrees.
    fn preempt_or_park(&mut self, id: PodId, plan: &Rc<Plan>) -> Result<Option<AttemptResult>, Failure> {
        if self.fits_a_node_that_extenders_have_not_seen(id, plan)? {
            self.handle.pods.forget_answers(id);
            self.handle.pods.activate(id);
            return Ok(Some(AttemptResult::Deferred));
        }
        let pod = Arc::clone(self.handle.pods.pod(id));
        let most = if self.handle.extenders.serves(&pod, Verb::Preempt) { MOST_CANDIDATES } else { 1 };
        let info = self.handle.pods.info(id);
        let outcome = self.handle.evaluator.decide(info, plan, |decider, cycle| decider.make_room(cycle, most))?;
        if self.asks_preempt_extenders(id, &outcome) {
            return Ok(Some(AttemptResult::Deferred));
        }

        let is_nominated = self.handle.cache().is_nominated(&pod.uid);
        let (key, nomination_stays) = match outcome {
            PreemptionOutcome::Coming(_) => (Key::Alone(pod.uid.clone()), true),
            PreemptionOutcome::Found(_) => (Key::Alone(pod.uid.clone()), false),
            _ => (self.class_key(id, plan), !is_nominated),
        };
        let sample = Sample::new(pod, Rc::clone(plan), self.handle.cache().version());
        let handle = &mut self.handle;
        let prospect = handle.evaluator.decide(handle.pods.info(id), plan, |_, cycle| cycle.prospect())?;
        let class = handle.pods.class_for(key, WakeOn::Fit(sample, prospect));
        // No change in the cluster would tell us that an extender or an uncached filter has changed its mind.
        let needs_timer = plan.has_uncached_filter || !handle.pods.info(id).answers.is_empty();
        if nomination_stays && !needs_timer && !handle.pods.needs_message(id, class, handle.now) {
            handle.park(Unit::Pod(id), class, plan.reads(), None);
            self.limit_wait_for_victims(id, class);
            return Ok(Some(AttemptResult::Unschedulable));
        }

        let info = handle.pods.info(id);
        let refused = handle.evaluator.decide(info, plan, |decider, cycle| decider.word_refusal(cycle, &outcome))?;
        let Some(Refused { message, releases }) = refused else { return Ok(None) };
        let condition = Condition { reason: Reason::Unschedulable, message: message.into() };
        if matches!(outcome, PreemptionOutcome::None | PreemptionOutcome::Found(_)) {
            self.evictions.count_preemption_attempt();
        }
        // What the pod gives back may be all that stood in its way, so nobody is evicted yet.
        let is_releasing = !releases.is_empty();
        let chosen = match outcome {
            PreemptionOutcome::Found(candidates) if !is_releasing => self.best_allowed(id, plan, candidates)?,
            _ => None,
        };
        let handle = &mut self.handle;
        let has_new_nomination = !nomination_stays && handle.nominate(id, chosen.as_ref().map(|chosen| chosen.slot));
        if is_releasing {
            handle.outbox.ask(|ticket| Command::Write { ticket, writes: releases });
        }
        if is_releasing || (needs_timer && chosen.is_none()) {
            return Err(Failure(condition));
        }
        handle.pods.forget_message(id);
        handle.park(Unit::Pod(id), class, plan.reads(), Some(Notice::warning(condition)));
        self.limit_wait_for_victims(id, class);
        if let Some(Candidate { slot, victims }) = chosen {
            let handle = &mut self.handle;
            self.evictions.evict_for(&[(Arc::clone(handle.pods.pod(id)), slot)], has_new_nomination, &victims, handle);
        }
        Ok(Some(AttemptResult::Unschedulable))
    }

    /// Has a nominated pod tried again when it should stop waiting for a victim or its devices. No event marks that time.
    fn limit_wait_for_victims(&mut self, id: PodId, class: ClassId) {
        let (cache, pod, now) = (self.handle.cache(), self.handle.pods.pod(id), self.handle.now);
        let Some(slot) = cache.nominated_slot(&pod.uid) else { return };
        let for_devices =
            cache.evicts_for_devices(pod).then(|| cache.end_of_wait_for_devices(slot).unwrap_or(now + VICTIM_RECHECK));
        let is_queued = cache.queue_of(&pod.uid).is_some();
        let victims = cache.state(slot).pods().iter().filter(|it| is_queued && it.terminating);
        let overdue_times = victims.filter_map(|victim| {
            let time = cache.ask_accounts(|accounts| accounts.overdue_at(victim, cache.store().objects()))??;
            time.duration_since(SystemTime::UNIX_EPOCH).ok().filter(|time| *time > now)
        });
        if let Some(time) = overdue_times.chain(for_devices).min() {
            self.handle.pods.wake_by(class, time);
        }
    }

    /// Whether the pod has extenders that filter, and no answer from them.
    pub(super) fn lacks_filter_answer(&self, id: PodId) -> bool {
        let info = self.handle.pods.info(id);
        info.answers.nodes.is_none() && self.handle.extenders.serves(&info.pod, Verb::Filter)
    }

    /// Asks extenders which of the fitting nodes will do, if that is needed, and returns whether the pod now waits.
    /// For a gang's member they are asked about every node, since its peers or its victims change which ones fit.
    pub(super) fn asks_filter_extenders(&mut self, id: PodId, plan: &Rc<Plan>, in_gang: bool) -> Result<bool, Failure> {
        if !self.lacks_filter_answer(id) {
            return Ok(false);
        }
        let handle = &mut self.handle;
        let offered = match in_gang {
            true => handle.cache().nodes().live().clone(),
            false => {
                let info = handle.pods.info(id);
                let fitting = handle.evaluator.decide(info, plan, |decider, cycle| decider.fitting(cycle).cloned());
                fitting?.map_err(Failure::error)?
            }
        };
        if offered.is_empty() {
            return Ok(false);
        }
        if !handle.extenders.joins_line(id, Verb::Filter, handle.pods) {
            let nodes = offered.iter().map(|slot| handle.cache().node(slot).clone()).collect();
            handle.extenders.ask(id, Question::Filter(nodes), handle.pods, handle.outbox);
        }
        Ok(true)
    }

    fn fits_a_node_that_extenders_have_not_seen(&mut self, id: PodId, plan: &Rc<Plan>) -> Result<bool, Failure> {
        self.handle.evaluator.decide(self.handle.pods.info(id), plan, |decider, cycle| {
            let Some(verdicts) = cycle.extender_verdicts else { return false };
            let is_new = |slot| !verdicts.contains_key(&cycle.cache.node(slot).name);
            decider.fitting(cycle).is_ok_and(|fitting| fitting.iter().any(is_new))
        })
    }

    /// Asks extenders which candidates for preemption will do, if that is needed, and returns whether the pod now waits.
    fn asks_preempt_extenders(&mut self, id: PodId, outcome: &PreemptionOutcome) -> bool {
        let PreemptionOutcome::Found(candidates) = outcome else { return false };
        let handle = &mut self.handle;
        let info = handle.pods.info(id);
        if info.answers.victims.is_some() || !handle.extenders.serves(&info.pod, Verb::Preempt) {
            return false;
        }
        if !handle.extenders.joins_line(id, Verb::Preempt, handle.pods) {
            let cache = handle.cache();
            let named = candidates
                .iter()
                .map(|it| (cache.node(it.slot).name.clone(), it.victims_on_node(cache).cloned().collect()))
                .collect();
            handle.extenders.ask(id, Question::Preempt(named), handle.pods, handle.outbox);
        }
        true
    }

    /// The best candidate that the extenders allow, with any victims that they add. They cannot spare one, since the
    /// pod would then not fit.
    fn best_allowed(&mut self, id: PodId, plan: &Rc<Plan>, all: Vec<Candidate>) -> Result<Option<Candidate>, Failure> {
        let info = self.handle.pods.info(id);
        let Some(allowed) = &info.answers.victims else { return Ok(all.into_iter().next()) };
        self.handle.evaluator.decide(info, plan, |_, cycle| {
            all.into_iter().find_map(|candidate| {
                let node = &cycle.cache.node(candidate.slot).name;
                let (_, named) = allowed.iter().find(|(known, _)| known == node)?;
                candidate.widened_to(named, cycle)
            })
        })
    }
}
