//! Decides when holds are planned again, and has a plugin plan them.

mod trial;

use std::sync::Arc;
use std::time::SystemTime;

use ahash::HashMap;
use stowage_framework::host::Stage;
use stowage_framework::{GangKey, Holding, MemberState};
use stowage_model::Pod;

use crate::cache::{Holder, Holds, SchedulerCache};
use crate::evaluator::Evaluator;
use crate::guard::guard;
use crate::pending::PendingPods;
use crate::protocol::Time;
use crate::queue::Unit;
use crate::settings::Settings;
use crate::stats::AttemptResult;
use trial::Trial;

/// While units are ready to be tried, a plan waits for one attempt for each so many nodes and pending pods that it must
/// look at. So a burst in a large cluster does not pay for a plan with every pod, and a small cluster always has a fresh one.
const WORK_AN_ATTEMPT: usize = 512;

/// Beyond this many, it waits one attempt for each, since a new plan also has most waiting units tried again. Meanwhile
/// the old holds stand, and units are tried in their order.
const WORK_ALWAYS_AFFORDED: usize = 4096;

pub(crate) struct HoldPlanner {
    stage: Option<Arc<dyn Holding>>,
    is_stale: bool,
    /// Some unit had waited long enough at the last plan, whether or not it got a hold.
    has_waiters: bool,
    attempts_since_plan: usize,
    /// When each waiter last failed although all that it held was free.
    held_in_vain: HashMap<Holder, SystemTime>,
}

pub(crate) fn holder_of(unit: Unit, pods: &PendingPods) -> Holder {
    match unit {
        Unit::Pod(id) => Holder::Pod(pods.pod(id).uid.clone()),
        Unit::Gang(gang) => Holder::Gang(pods.gang_key(gang).clone()),
    }
}

/// Whether all pending pods are of one gang, which nobody could then overtake.
fn are_one_gang(pods: &PendingPods, cache: &SchedulerCache) -> bool {
    let gang = pods.iter().next().and_then(|(pod, _)| cache.member(&pod.uid));
    gang.is_some_and(|(indexed, _)| indexed.gang.count(MemberState::Pending) == pods.len())
}

impl HoldPlanner {
    pub fn new(settings: &Settings) -> Self {
        let mut stages = settings.profiles.iter().flat_map(|profile| profile.stages());
        let stage = stages.find_map(|enabled| match &enabled.stage {
            Stage::Holding(stage) => Some(Arc::clone(stage)),
            _ => None,
        });
        Self { stage, is_stale: false, has_waiters: false, attempts_since_plan: 0, held_in_vain: HashMap::default() }
    }

    /// A deadline has passed, or the queues have changed.
    pub fn outdate(&mut self) {
        self.is_stale = true;
        self.attempts_since_plan = usize::MAX;
    }

    /// A pending pod has changed or gone, or room has been freed.
    pub fn outdate_if_needed(&mut self) {
        self.is_stale |= self.has_waiters;
    }

    /// Has a plan made when the unit of this pending pod may hold room.
    pub fn expect(&mut self, pod: &Pod, created: Time, cache: &SchedulerCache) {
        let Some(stage) = &self.stage else { return };
        let contender = cache.contender(pod, SystemTime::UNIX_EPOCH + created, false);
        if guard(|| stage.holds_from(&contender)).is_ok_and(|from| cache.store().objects().has_passed(from)) {
            // The first waiter must not be overtaken for the sake of speed, as it would be after a restart.
            if self.has_waiters { self.is_stale = true } else { self.outdate() }
        }
    }

    /// A member of a gang has come, gone, been placed or left its node.
    pub fn gang_changed(&mut self, key: &GangKey, changed: &Pod, pods: &PendingPods, cache: &SchedulerCache) {
        self.outdate_if_needed();
        let Some(indexed) = cache.store().gangs().get(key).filter(|it| it.gang.count(MemberState::Pending) > 0) else {
            return;
        };
        let pending = match cache.member(&changed.uid).map(|(_, member)| member) {
            Some(member) if member.state == MemberState::Pending => Some(member),
            Some(member) if member.state.is_placed() => None,
            _ => indexed.gang.members().iter().find(|member| member.state == MemberState::Pending),
        };
        if let Some(id) = pending.and_then(|member| pods.id(&member.pod.uid)) {
            self.expect(pods.pod(id), pods.created(id), cache);
        }
    }

    /// Whether [`HoldPlanner::attempted`] needs to hear of attempts.
    #[inline]
    pub fn is_watching(&self) -> bool {
        self.has_waiters || self.is_stale
    }

    /// Notes how the attempt at a unit with this `leader` ended.
    pub fn attempted(&mut self, holder: Holder, leader: &Pod, result: AttemptResult, evaluator: &mut Evaluator) {
        self.attempts_since_plan = self.attempts_since_plan.saturating_add(1);
        if result == AttemptResult::Scheduled {
            evaluator.cache_mut().release_hold(&holder);
        }
        let (cache, settings) = (evaluator.cache(), evaluator.settings());
        let holds = cache.holds();
        let is_nominated = cache.is_nominated(&leader.uid);
        let may_await_extender = result == AttemptResult::Deferred && !settings.extenders.is_empty();
        match (holds.of(&holder), cache.placed(&leader.uid)) {
            (Some(_), _) if result == AttemptResult::Scheduled || is_nominated => self.is_stale = true,
            (Some(hold), _) if hold.is_free && !self.is_stale && !may_await_extender => {
                self.held_in_vain.insert(holder, cache.store().objects().now());
                self.is_stale = true;
            }
            (None, Some(placed)) if holds.is_held(placed.slot) => {
                let profile = &settings.profiles[settings.profile_of(leader).unwrap_or(0)];
                let binding = guard(|| cache.binding_of(leader, profile)).unwrap_or_default();
                self.is_stale |= holds.has_other_than(&binding, placed.slot);
            }
            _ => self.is_stale |= is_nominated && self.has_waiters,
        }
    }

    /// Plans the holds again, if that is due.
    #[inline]
    pub fn refresh(&mut self, pods: &mut PendingPods, evaluator: &mut Evaluator) {
        self.is_stale |= self.has_waiters && evaluator.cache().has_freed_room();
        if self.is_stale {
            let work = evaluator.cache().nodes().len() + pods.len();
            let patience = work.saturating_sub(WORK_ALWAYS_AFFORDED);
            let is_due = self.attempts_since_plan >= patience.max(work / WORK_AN_ATTEMPT);
            if !pods.queue().has_active() || (is_due && !are_one_gang(pods, evaluator.cache())) {
                self.plan_if_stale(pods, evaluator);
            }
        }
    }

    pub fn plan_if_stale(&mut self, pods: &mut PendingPods, evaluator: &mut Evaluator) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        self.attempts_since_plan = 0;
        let Some(stage) = &self.stage else { return };
        let planned = guard(|| {
            let mut trial = Trial::new(&**stage, pods, evaluator, &self.held_in_vain);
            self.has_waiters = trial.has_seen_waiters();
            self.held_in_vain.retain(|holder, _| trial.has_waiter(holder));
            let holds = if self.has_waiters { stage.plan(&mut trial) } else { Vec::new() };
            trial.with_holders(holds)
        });
        let holds = planned.unwrap_or_else(|panic| {
            let cause = evaluator.panicked(&panic);
            tracing::error!(?cause, "no room is held");
            Vec::new()
        });
        let cache = evaluator.cache_mut();
        let has_holds = !holds.is_empty();
        let nominated = cache.nominations().uids().filter(|_| has_holds);
        let nominees = nominated.filter_map(|uid| Some((uid.clone(), cache.nominated_slot(uid)?)));
        cache.set_holds(Holds::new(stage, holds, nominees.collect()));

        // A holder whose room is free either starts now, or shows that it holds in vain.
        for pod in cache.holds().with_free_room() {
            let Some(id) = pods.id(&pod.uid).filter(|id| pods.is_waiting(*id)) else { continue };
            match pods.unit_of(id) {
                Some(Unit::Gang(gang)) => pods.activate_gang(gang, cache),
                _ => pods.activate(id),
            }
        }
    }
}
