//! The units that may hold room, and the cluster, as the plugin that plans holds sees them.

use std::sync::Arc;
use std::time::SystemTime;

use ahash::HashMap;
use stowage_framework::host::{IndexedGang, Stage};
use stowage_framework::{
    Cluster, GangDemand, Hold, HoldTrial, Holding, MemberState, Minimum, NodeSet, Placement, Profile, Slot, Waiter,
};
use stowage_model::Pod;

use crate::cache::{Holder, SchedulerCache, holding_stage};
use crate::decide::{CycleContext, Decider};
use crate::evaluator::Evaluator;
use crate::gang;
use crate::pending::PendingPods;
use crate::queue::PodId;

pub(super) struct Trial<'a> {
    pods: &'a PendingPods,
    evaluator: &'a mut Evaluator,
    waiters: Vec<Waiter>,
    /// In the same order.
    holders: Vec<Holder>,
    /// Some unit has waited long enough, even if it is no waiter for now.
    has_seen_waiters: bool,
}

impl<'a> Trial<'a> {
    pub fn new(
        stage: &dyn Holding,
        pods: &'a PendingPods,
        evaluator: &'a mut Evaluator,
        held_in_vain: &HashMap<Holder, SystemTime>,
    ) -> Self {
        let (cache, profiles) = (evaluator.cache(), &evaluator.settings().profiles);
        // For each profile that holds room, whether it preempts.
        let preempts: Vec<_> = profiles.iter().map(|it| holding_stage(it).map(|_| has_post_filter(it))).collect();
        let mut has_seen_waiters = false;
        let mut found = Vec::new();
        let mut consider = |first: PodId, unit: &dyn Fn() -> Option<(Holder, Vec<Arc<Pod>>)>| {
            let Some(preempts) = preempts[pods.info(first).profile] else { return };
            let since = SystemTime::UNIX_EPOCH + pods.created(first);
            let contender = cache.contender(pods.pod(first), since, preempts);
            if !cache.store().objects().has_passed(stage.holds_from(&contender)) {
                return;
            }
            has_seen_waiters = true;
            let is_nominated = |pod: &Arc<Pod>| cache.is_nominated(&pod.uid);
            if let Some((holder, members)) = unit().filter(|(_, members)| !members.iter().any(is_nominated)) {
                let waiter = Waiter::new(contender, members, held_in_vain.get(&holder).copied());
                found.push(((since, pods.arrival(first)), holder, waiter));
            }
        };

        for indexed in cache.store().gangs().iter().filter(|it| it.gang.count(MemberState::Pending) > 0) {
            let pending = indexed.gang.members().iter().filter(|member| member.state == MemberState::Pending);
            let first = pending.min_by_key(|it| (-i64::from(it.pod.spec().priority), it.pod.created, it.arrival));
            if let Some(first) = first.and_then(|member| pods.id(&member.pod.uid)) {
                consider(first, &|| Some((Holder::Gang(indexed.gang.key().clone()), missing_members(indexed, cache)?)));
            }
        }
        if cache.accounts().is_some() {
            for id in pods.unplaced().filter(|id| pods.order(*id).queue.is_some()) {
                let pod = pods.pod(id);
                if pod.spec().gates.is_empty() && pods.is_alone(id) && gang::is_placed_singly(pod, cache) {
                    consider(id, &|| Some((Holder::Pod(pod.uid.clone()), vec![Arc::clone(pod)])));
                }
            }
        }
        found.sort_unstable_by_key(|(age, ..)| *age);
        let (holders, waiters) = found.into_iter().map(|(_, holder, waiter)| (holder, waiter)).unzip();
        Self { pods, evaluator, waiters, holders, has_seen_waiters }
    }

    pub fn has_seen_waiters(&self) -> bool {
        self.has_seen_waiters
    }

    pub fn has_waiter(&self, holder: &Holder) -> bool {
        self.holders.contains(holder)
    }

    /// Each hold with its holder, and a pod of that holder.
    pub fn with_holders(&self, holds: Vec<Hold>) -> Vec<(Holder, Arc<Pod>, Hold)> {
        let live = self.evaluator.cache().nodes().live();
        let sound = holds.into_iter().filter(|hold| hold.room.iter().all(|(slot, _)| live.contains(*slot)));
        sound
            .map(|hold| (self.holders[hold.waiter].clone(), Arc::clone(&self.waiters[hold.waiter].pods[0]), hold))
            .collect()
    }

    /// Runs plugins on a member, unless one refuses it or panics.
    fn decide<T>(
        &mut self,
        waiter: usize,
        member: usize,
        work: impl FnOnce(&mut Decider, CycleContext<'_>) -> T,
    ) -> Option<T> {
        let info = self.pods.info(self.pods.id(&self.waiters[waiter].pods[member].uid)?);
        let plan = Some(self.evaluator.plan(info)).filter(|plan| plan.refusal.is_none())?;
        self.evaluator.decide(info, &plan, work).ok()
    }
}

fn has_post_filter(profile: &Profile) -> bool {
    profile.stages().iter().any(|enabled| matches!(enabled.stage, Stage::PostFilter(_)))
}

/// The members that a gang lacks of its minimum, if it has enough to start or runs already.
fn missing_members(IndexedGang { gang, .. }: &IndexedGang, cache: &SchedulerCache) -> Option<Vec<Arc<Pod>>> {
    let minimum = cache.store().objects().minimum_of(gang).filter(|minimum| !gang.meets(minimum))?;
    let pending = gang.count(MemberState::Pending);
    if gang.placed() == 0 && pending + gang.count(MemberState::Succeeded) < minimum.members {
        return None;
    }
    let mut members = GangDemand::oldest_first(gang, Minimum::default()).candidates;
    members.truncate(minimum.members.saturating_sub(gang.placed()).max(1));
    Some(members)
}

impl HoldTrial for Trial<'_> {
    fn waiters(&self) -> &[Waiter] {
        &self.waiters
    }

    fn cluster(&self) -> Cluster<'_> {
        let cache = self.evaluator.cache();
        Cluster::new(cache.nodes(), cache.store().objects())
    }

    fn nominated(&self, slot: Slot) -> &[Arc<Pod>] {
        let cache = self.evaluator.cache();
        cache.nominations().on(&cache.node(slot).name)
    }

    fn is_leaving(&self, pod: &Pod) -> bool {
        self.evaluator.cache().is_leaving(pod)
    }

    fn admits(&self, pods: &[Arc<Pod>]) -> bool {
        self.evaluator.cache().admit(pods).is_ok()
    }

    fn suitable(&mut self, waiter: usize, member: usize) -> NodeSet {
        self.decide(waiter, member, |decider, cycle| decider.suitable(cycle)).unwrap_or_default()
    }

    fn placements(&mut self, waiter: usize) -> Option<Vec<Placement>> {
        let Holder::Gang(key) = &self.holders[waiter] else { return None };
        let (members, settings) = (&self.waiters[waiter].pods, self.evaluator.settings());
        let gang = &self.evaluator.cache().store().gangs().get(key)?.gang;
        settings.profiles[settings.profile_of(&members[0])?].stages().iter().find_map(|enabled| match &enabled.stage {
            Stage::GangPlacement(stage) => stage.placements(gang, members, self.cluster()),
            _ => None,
        })
    }

    fn may_evict(&mut self, waiter: usize, victim: &Pod) -> bool {
        self.decide(waiter, 0, |_, cycle| cycle.may_evict(victim, cycle.cache.store().objects())) == Some(true)
    }
}
