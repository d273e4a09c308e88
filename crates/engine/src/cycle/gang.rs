//! An attempt at a gang: the members that must start together are one unit of the queue.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use stowage_framework::facet::{self, Mask};
use stowage_framework::host::Read;
use stowage_framework::{Facets, GangDemand, GangKey, Refusal};
use stowage_model::{Condition, Pod, Reason};

use super::admission::Applicant;
use super::{SchedulingCycle, VICTIM_RECHECK, result_of};
use crate::binding::Assignment;
use crate::gang::{self, GangDecision, GangOutcome, MemberPlacement};
use crate::handle::Handle;
use crate::pending::{Notice, PodState};
use crate::queue::{GangId, Key, PodId, Sample, Unit, WakeOn};
use crate::stats::AttemptResult;
use crate::transaction::Transaction;

/// A gang whose pods or group are still being created is told so only after this long.
const TIME_TO_ASSEMBLE: Duration = Duration::from_secs(3);

/// A gang with more shapes of member than this is tried whenever any room is freed, without a look at the node first.
const MOST_SHAPES_WATCHED: usize = 8;

impl SchedulingCycle<'_> {
    /// Hands a pod over to its gang's unit and returns true, if it cannot be placed by itself.
    pub(super) fn joins_its_gang(&mut self, id: PodId) -> bool {
        let handle = &mut self.handle;
        let pod = handle.pods.pod(id);
        let cache = handle.evaluator.cache();
        let Some((indexed, _)) = cache.member(&pod.uid).filter(|_| !gang::is_placed_singly(pod, cache)) else {
            return false;
        };
        let unit = handle.pods.join_gang(id, indexed.gang.key());
        handle.pods.activate_gang(unit, cache);
        true
    }

    /// Brings the waiting members of a gang into its unit. Returns whether another is pending, but busy.
    pub(super) fn gather(&mut self, unit: GangId) -> bool {
        let Handle { pods, evaluator, .. } = &mut self.handle;
        let indexed = evaluator.cache().store().gangs().get(pods.gang_key(unit));
        indexed.is_some_and(|indexed| pods.gather(&indexed.gang))
    }

    pub(super) fn try_gang(&mut self, unit: GangId, members: &[PodId], has_busy_member: bool) -> AttemptResult {
        let handle = &mut self.handle;
        let key = handle.pods.gang_key(unit).clone();
        let reads = RefCell::default();
        let mut transaction = Transaction::begin(handle.evaluator, handle.now);
        let demand = gang::demand(&mut transaction, handle.pods.info(members[0]), &reads);
        drop(transaction);
        match demand {
            Ok(Some((_, demand))) => self.meet_demand(unit, members, &key, demand, has_busy_member, reads.take()),
            Ok(None) => {
                // Nothing has to start together any more.
                members.iter().for_each(|id| self.handle.pods.activate(*id));
                AttemptResult::Deferred
            }
            Err(refusal) => self.refuse_gang(unit, members, key, &refusal, &reads.take()),
        }
    }

    /// Parks a gang that its plugin refused before any member was placed.
    fn refuse_gang(
        &mut self,
        unit: GangId,
        members: &[PodId],
        key: GangKey,
        refusal: &Refusal,
        reads: &[Read],
    ) -> AttemptResult {
        let handle = &mut self.handle;
        let (notice, wake_on) = match refusal {
            Refusal::Hold(_) => (None, WakeOn::Nothing),
            // The cluster as a whole is too small, so no node's reasons belong in the message.
            Refusal::Unschedulable(why) => {
                let condition = Condition { reason: Reason::Unschedulable, message: why.as_str().into() };
                (Some(Notice::warning(condition)), WakeOn::AnyRoom { also: Mask::NONE })
            }
            _ => (Notice::for_refusal(refusal, handle.evaluator), WakeOn::Message),
        };
        let speaks_at = handle.pods.waiting_since(unit) + TIME_TO_ASSEMBLE;
        let is_assembling = matches!(refusal, Refusal::Wait(_)) && handle.now < speaks_at;
        if notice.is_some() {
            self.drop_nominations(members);
        }
        let handle = &mut self.handle;
        let reason = notice.as_ref().map(|notice| notice.condition.reason);
        let result = result_of(notice.as_ref());
        if is_assembling {
            let class = handle.pods.class_for(Key::Gang(key, None), WakeOn::Nothing);
            handle.park(Unit::Gang(unit), class, reads, None);
            handle.pods.wake_by(class, speaks_at);
        } else {
            let class = handle.pods.class_for(Key::Gang(key, reason), wake_on);
            handle.park(Unit::Gang(unit), class, reads, notice);
        }
        result
    }

    fn meet_demand(
        &mut self,
        unit: GangId,
        members: &[PodId],
        key: &GangKey,
        GangDemand { candidates, needed, timeout, .. }: GangDemand,
        has_busy_member: bool,
        mut reads: Vec<Read>,
    ) -> AttemptResult {
        if self.members_ask_extenders(members) || has_busy_member {
            // The last member to come back tries the gang again.
            self.handle.pods.wait_for_members(key, &reads, self.handle.evaluator.cache());
            return AttemptResult::Deferred;
        }
        let handle = &mut self.handle;
        let ids = candidates.iter().filter_map(|pod| handle.pods.id_in(&pod.uid, PodState::WithGang(unit)));
        let infos: Vec<_> = ids.map(|id| handle.pods.info(id).clone()).collect();
        if infos.len() < needed.members {
            let cause = format!("gang {key} has too few pending pods, and needs {} more", needed.members - infos.len());
            return self.refuse_gang(unit, members, key.clone(), &Refusal::Wait(cause), &reads);
        }
        if handle.cache().accounts().is_some() {
            let members = gang::most_wanted(&infos, &needed, handle.cache());
            let pods: Vec<_> = members.iter().map(|info| Arc::clone(&info.pod)).collect();
            if let Err(refusal) = handle.cache().admit(&pods) {
                return self.wait_for_admission(Applicant { unit: Unit::Gang(unit), members, refusal });
            }
        }
        let class_key = Key::Gang(key.clone(), Some(Reason::Unschedulable));
        let has_answers = infos.iter().any(|info| !info.answers.is_empty());
        let wants_message = has_answers || handle.pods.any_needs_message(members, &class_key, handle.now);
        let mut transaction = Transaction::begin(handle.evaluator, handle.now);
        let mut decision = gang::decide(&mut transaction, infos, needed, wants_message);
        drop(transaction);

        if matches!(decision.outcome, GangOutcome::Starts) {
            // The search may have chosen other members than the most wanted, and larger ones.
            if handle.cache().accounts().is_some() {
                let pods: Vec<_> = decision.placements.iter().map(|it| Arc::clone(&it.pod)).collect();
                if let Err(refusal) = handle.cache().admit(&pods) {
                    let ids = pods.iter().filter_map(|pod| handle.pods.id(&pod.uid));
                    let members = ids.map(|id| handle.pods.info(id).clone()).collect();
                    return self.wait_for_admission(Applicant { unit: Unit::Gang(unit), members, refusal });
                }
            }
            self.start_gang(key, decision.placements, timeout);
            return AttemptResult::Scheduled;
        }
        reads.append(&mut decision.reads);
        self.keep_waiting(unit, members, key, decision, has_answers, &reads)
    }

    /// Starts the calls to extenders that members still need, and returns whether any member now waits for one.
    fn members_ask_extenders(&mut self, members: &[PodId]) -> bool {
        let mut any_waits = false;
        for &id in members {
            if self.lacks_filter_answer(id) {
                let plan = self.handle.evaluator.plan(self.handle.pods.info(id));
                any_waits |= plan.refusal.is_none()
                    && self.asks_filter_extenders(id, &plan, true).unwrap_or_else(|failure| {
                        self.handle.back_off(id, failure);
                        true
                    });
            }
        }
        any_waits
    }

    fn start_gang(&mut self, key: &GangKey, placements: Vec<MemberPlacement>, timeout: Option<Duration>) {
        let handle = &mut self.handle;
        handle.tell_gang(key, "Scheduled", false, || format!("found nodes for {} pods together", placements.len()));
        let assignments = placements.into_iter().filter_map(|MemberPlacement { pod, slot, reserved }| {
            Some(Assignment { id: handle.pods.id(&pod.uid)?, slot, reserved })
        });
        self.bindings.start_together(assignments.collect(), timeout, handle);
        // Members beyond the minimum take their turn again, and were not nominated for themselves.
        if let Some(unit) = handle.pods.gang_id(key) {
            let rest = handle.pods.pods_of(Unit::Gang(unit));
            handle.pods.activate_gang(unit, handle.evaluator.cache());
            self.drop_nominations(&rest);
        }
    }

    /// Parks a gang that does not start now, and evicts whoever must make room for it.
    fn keep_waiting(
        &mut self,
        unit: GangId,
        members: &[PodId],
        key: &GangKey,
        GangDecision { outcome, placements, condition, is_expected, shapes, .. }: GangDecision,
        has_answers: bool,
        reads: &[Read],
    ) -> AttemptResult {
        let handle = &mut self.handle;
        let notice = condition.map(|condition| Notice { condition, warns: !is_expected });
        let result = notice.as_ref().map_or(AttemptResult::Unschedulable, |notice| result_of(Some(notice)));
        let mut has_new_nomination = false;
        let (recheck_at, victims) = match outcome {
            GangOutcome::AwaitsVictims(until) => (Some(until), None),
            GangOutcome::Preempts(ref victims) => {
                let slots: HashMap<_, _> = placements.iter().map(|it| (&it.pod.uid, it.slot)).collect();
                for &id in members {
                    has_new_nomination |= handle.nominate(id, slots.get(&handle.pods.pod(id).uid).copied());
                    handle.pods.forget_message(id);
                }
                (Some(handle.now + VICTIM_RECHECK), Some(victims))
            }
            _ => {
                self.drop_nominations(members);
                (None, None)
            }
        };

        let handle = &mut self.handle;
        // No change in the cluster would tell us that an extender or an uncached filter has changed its mind.
        let is_uncached = has_answers || shapes.iter().any(|(_, plan)| plan.has_uncached_filter);
        let has_failed = matches!(outcome, GangOutcome::Failed);
        if has_failed || (is_uncached && recheck_at.is_none()) {
            for &id in members {
                handle.retry_later(id, notice.clone());
            }
            return result;
        }
        let wake_on = if recheck_at.is_some() || shapes.len() > MOST_SHAPES_WATCHED {
            let reads_objects = shapes.iter().any(|(_, plan)| plan.facets.meets(facet::Objects::MASK));
            let wants_company = shapes.iter().any(|(_, plan)| plan.has_improvable_filter());
            let objects = if reads_objects || recheck_at.is_none() { facet::Objects::MASK } else { Mask::NONE };
            WakeOn::AnyRoom { also: if wants_company { objects | facet::Pods::MASK } else { objects } }
        } else {
            let version = handle.cache().version();
            WakeOn::RoomForOneOf(shapes.into_iter().map(|(pod, plan)| Sample::new(pod, plan, version)).collect())
        };
        let reason = notice.as_ref().map_or(Reason::Unschedulable, |notice| notice.condition.reason);
        let class = handle.pods.class_for(Key::Gang(key.clone(), Some(reason)), wake_on);
        handle.park(Unit::Gang(unit), class, reads, notice);
        if let Some(time) = recheck_at {
            handle.pods.wake_by(class, time.max(handle.now + Duration::from_secs(1)));
        }
        if let Some(victims) = victims {
            let nominees: Vec<(Arc<Pod>, _)> = placements.into_iter().map(|it| (it.pod, it.slot)).collect();
            self.evictions.count_preemption_attempt();
            self.evictions.evict_for(&nominees, has_new_nomination, victims, handle);
        }
        result
    }

    fn drop_nominations(&mut self, members: &[PodId]) {
        for &id in members {
            let uid = &self.handle.pods.pod(id).uid;
            if self.handle.cache().is_nominated(uid) {
                self.handle.nominate(id, None);
                self.handle.report(id, None);
            }
        }
    }
}
