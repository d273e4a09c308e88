//! One attempt at one pod.

use std::rc::Rc;

use stowage_framework::host::Stage;
use stowage_framework::{Refusal, Slot, Write};
use stowage_model::{Condition, Reason};

use super::{Engine, Purpose};
use crate::decide::{CycleContext, Decider, Diagnosis, PreemptionOutcome, unavailable};
use crate::equivalence::{AnyColumn, ClassKey, Plan};
use crate::guard::guard;
use crate::queue::{Key, PodId, Sample, WakeOn};
use crate::{Attempt, AttemptResult, Command};

/// Why an attempt ended early, and is to be repeated after a delay.
pub(super) struct Failure(pub Condition);

impl Failure {
    pub fn error(message: impl AsRef<str>) -> Self {
        Self(Condition { reason: Reason::SchedulerError, message: message.as_ref().into() })
    }
}

/// A pod's message, and the writes that would give back what it has reserved.
pub(super) struct Words {
    pub message: String,
    pub releases: Vec<Write>,
}

impl Engine {
    pub(super) fn attempt(&mut self, id: PodId) -> Attempt {
        let profile = self.pending[id].profile;
        self.pending[id].attempts += 1;
        let outcome = self.try_gang(id).transpose().unwrap_or_else(|| Ok((self.try_pod(id)?, 1)));
        let (result, pods) = outcome.unwrap_or_else(|Failure(condition)| {
            let result = result_of(Some(&condition));
            self.back_off(id, condition);
            (result, 1)
        });
        Attempt { profile, result, pods }
    }

    /// The pod's plan, with its counts ready.
    pub(super) fn plan(&mut self, id: PodId) -> Rc<Plan> {
        let entry = &self.pending[id];
        let shared = entry.plan.borrow().clone().filter(|plan| plan.epoch == self.cache.epoch);
        let plan = shared.unwrap_or_else(|| {
            let profile = (entry.profile, &self.settings.profiles[entry.profile]);
            let plan = Plan::derive(&entry.pod, profile, &mut self.cache, &mut self.decider.columns);
            self.totals.plugin_panics += u64::from(plan.panicked);
            if entry.has_queued_replicas() {
                plan.columns().for_each(AnyColumn::expect_reuse);
            }
            entry.plan.replace((self.decider.cached && !plan.personal).then(|| Rc::clone(&plan)));
            plan
        });
        if self.decider.cached {
            self.cache.count_index.ready(&plan.counts, &self.cache.nodes);
        } else {
            plan.counts.iter().for_each(|count| _ = self.cache.count_index.recount(count, &self.cache.nodes));
        }
        plan
    }

    /// Runs plugins on a pod. A panic fails this attempt alone.
    pub(super) fn decide<T>(
        &mut self,
        id: PodId,
        plan: &Rc<Plan>,
        work: impl FnOnce(&mut Decider, CycleContext<'_>) -> T,
    ) -> Result<T, Failure> {
        let entry = &self.pending[id];
        let advice = entry.answer.as_ref().and_then(|answer| answer.advice.as_ref());
        let cycle = CycleContext {
            advice,
            ..CycleContext::new(&entry.pod, plan, &self.settings, &self.cache, &self.gangs, &self.being_evicted)
        };
        guard(|| work(&mut self.decider, cycle)).map_err(|panic| {
            self.totals.plugin_panics += 1;
            plan.drop_results(&self.decider.columns.ledger);
            Failure::error(plan.blame(cycle.profile, &panic))
        })
    }

    pub(super) fn choose(&mut self, id: PodId, plan: &Rc<Plan>) -> Result<Option<Slot>, Failure> {
        self.decide(id, plan, |decider, cycle| decider.choose(cycle))?.map_err(Failure::error)
    }

    fn try_pod(&mut self, id: PodId) -> Result<AttemptResult, Failure> {
        let plan = self.plan(id);
        if let Some(refusal) = &plan.refusal {
            return Ok(self.refuse(id, &plan, refusal));
        }
        if self.waits_in_line(id, |it| it.binds) || self.seek_advice(id, &plan, false)? {
            return Ok(AttemptResult::Deferred);
        }
        let cached = self.decider.cached;
        let mut result = self.place_or_park(id, &plan);
        if matches!(result, Ok(None)) {
            self.decider.cached = false;
            result = self.place_or_park(id, &plan);
            self.decider.cached = cached;
        }
        result?.ok_or_else(|| Failure::error("a plugin gave two answers for one node"))
    }

    /// Returns `None` if the plain path contradicts the cache.
    fn place_or_park(&mut self, id: PodId, plan: &Rc<Plan>) -> Result<Option<AttemptResult>, Failure> {
        let Some(slot) = self.choose(id, plan)? else { return self.unfit(id, plan) };
        let reserved = self.reserve(id, plan, slot)?;
        self.launch(id, slot, reserved, None);
        Ok(Some(AttemptResult::Scheduled))
    }

    /// What a refusal tells the pod; nothing, if it is a hold.
    pub(super) fn condition_for(&self, refusal: &Refusal) -> Option<Condition> {
        let (reason, message) = match refusal {
            Refusal::Hold(_) => return None,
            Refusal::Error(error) => (Reason::SchedulerError, error.as_str().into()),
            Refusal::Unschedulable(why) => (Reason::Unschedulable, unavailable(self.cache.nodes.len(), why).into()),
        };
        Some(Condition { reason, message })
    }

    fn refuse(&mut self, id: PodId, plan: &Rc<Plan>, refusal: &Refusal) -> AttemptResult {
        let condition = self.condition_for(refusal);
        let watch = if condition.is_some() { WakeOn::Message } else { WakeOn::Nothing };
        let class = self.queue.class_for(self.class_key(id, plan), watch);
        let result = result_of(condition.as_ref());
        if condition.is_some() {
            self.nominate(id, None);
        } else {
            self.pending[id].attempts -= 1;
        }
        self.park(&[id], class, &plan.reads, condition);
        result
    }

    fn class_key(&self, id: PodId, plan: &Rc<Plan>) -> Key {
        Key::Alike(Box::new(ClassKey::of(&self.pending[id].pod, plan)), Rc::clone(plan))
    }

    /// Makes room for a pod that fits nowhere, or else says why there is none.
    fn unfit(&mut self, id: PodId, plan: &Rc<Plan>) -> Result<Option<AttemptResult>, Failure> {
        if self.advice_is_outdated(id, plan)? {
            self.pending[id].answer = None;
            self.requeue(id);
            return Ok(Some(AttemptResult::Deferred));
        }
        let most = self.candidates_wanted(id);
        let room = self.decide(id, plan, |decider, cycle| decider.make_room(cycle, most))?;
        if self.seek_vetting(id, &room) {
            return Ok(Some(AttemptResult::Deferred));
        }
        let old_nomination = self.cache.nominations.node_of(&self.pending[id].pod.uid).cloned();
        let key = match room {
            PreemptionOutcome::Coming(_) | PreemptionOutcome::Found(_) => Key::Alone(self.pending[id].pod.uid.clone()),
            _ => self.class_key(id, plan),
        };
        let watch = WakeOn::Fit(Sample::new(self.pending[id].pod.clone(), Rc::clone(plan), self.cache.version));
        let class = self.queue.class_for(key, watch);

        // No change in the cluster would tell us that an extender or an uncached filter has changed its mind.
        let on_a_timer = plan.has_uncached_filter || self.pending[id].answer.is_some();
        let settled = matches!(room, PreemptionOutcome::Coming(_))
            || (old_nomination.is_none() && !matches!(room, PreemptionOutcome::Found(_)));
        if settled && !on_a_timer && !self.must_speak(id, class) {
            self.park(&[id], class, &plan.reads, None);
            return Ok(Some(AttemptResult::Unschedulable));
        }

        let Some(Words { message, releases }) = self.words(id, plan, &room)? else { return Ok(None) };
        let condition = Condition { reason: Reason::Unschedulable, message: message.into() };
        self.totals.preemption_attempts +=
            u64::from(matches!(room, PreemptionOutcome::None | PreemptionOutcome::Found(_)));
        let releasing = !releases.is_empty();
        let chosen = match room {
            PreemptionOutcome::Found(candidates) if !releasing => self.pick_vetted(id, candidates),
            _ => None,
        };
        if chosen.is_some() || !settled {
            self.nominate(id, chosen.as_ref().map(|chosen| chosen.slot));
        }
        if releasing {
            self.ask(Purpose::Tidy, |ticket| Command::Write { ticket, writes: releases });
        }
        if releasing || (on_a_timer && chosen.is_none()) {
            return Err(Failure(condition));
        }
        self.pending[id].class = 0;
        self.park(&[id], class, &plan.reads, Some(condition));
        chosen.into_iter().for_each(|chosen| self.evict_for(id, chosen));
        Ok(Some(AttemptResult::Unschedulable))
    }

    /// The message of a pod that fits nowhere, or `None` if the plain path finds that it does or could.
    pub(super) fn words(
        &mut self,
        id: PodId,
        plan: &Rc<Plan>,
        room: &PreemptionOutcome,
    ) -> Result<Option<Words>, Failure> {
        self.decide(id, plan, |decider, cycle| {
            let diagnosis = decider.diagnose(cycle)?;
            let (mut remarks, releases) = release(cycle, &diagnosis);
            if cycle.cache.nodes.is_empty() || (matches!(room, PreemptionOutcome::Found(_)) && releases.is_empty()) {
                remarks.clear();
            } else if releases.is_empty() {
                remarks.push(decider.preemption_message(cycle, room, &diagnosis)?);
            }
            remarks.retain(|remark| !remark.is_empty());
            let message = format!("{} {}", diagnosis.message, remarks.join(", ")).trim_end().to_owned();
            Some(Words { message, releases })
        })
    }
}

fn release(cycle: CycleContext<'_>, diagnosis: &Diagnosis) -> (Vec<String>, Vec<Write>) {
    let (stages, mut remarks, mut writes) = (cycle.profile.stages(), Vec::new(), Vec::new());
    for (place, enabled) in stages.iter().enumerate() {
        if let Stage::Release(release) = &enabled.stage {
            cycle.plan.running.set(Some(place));
            let objected = diagnosis.objectors.iter().any(|objector| stages[*objector].plugin == enabled.plugin);
            let relief = release.release(cycle.pod, cycle.cache.store.objects(), objected);
            remarks.push(relief.message);
            writes.extend(relief.writes);
        }
    }
    (remarks, writes)
}

pub(super) fn result_of(condition: Option<&Condition>) -> AttemptResult {
    match condition.map(|condition| condition.reason) {
        Some(Reason::Unschedulable) => AttemptResult::Unschedulable,
        Some(Reason::SchedulerError) => AttemptResult::Error,
        None => AttemptResult::Deferred,
    }
}
