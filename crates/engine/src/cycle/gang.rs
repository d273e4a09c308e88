//! Gangs: groups that start whole or not at all.

use std::cell::RefCell;
use std::time::Duration;

use ahash::HashMap;
use stowage_framework::facet::{self, Load, Mask, Room};
use stowage_framework::host::Read;
use stowage_framework::{Facets, Gang, Refusal};
use stowage_model::{Condition, Pod, Reason, Resources, readable};

use super::SchedulingCycle;
use super::gang_trial::{GangTrial, Seat, Terms};
use super::result_of;
use crate::binding::Assignment;
use crate::decide::Candidate;
use crate::failure::Failure;
use crate::gangs::{GangKey, groupings};
use crate::guard::guard;
use crate::queue::{Key, PodId, WakeOn};
use crate::{AttemptResult, Command};

/// A group's status is written at most this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// A gang that has not started.
pub(super) struct Muster {
    pub key: GangKey,
    pub gang: Gang,
    pub placed: usize,
    /// How many more must be placed.
    pub needed: usize,
}

/// How a gang fares.
pub(super) enum Fate {
    Starts(Vec<Seat>),
    /// It would start without the victims of these seats.
    Preempts(Vec<Seat>, Condition),
    Waits {
        seats: Vec<Seat>,
        condition: Condition,
        /// Its victims are on their way out. Its timeout does not end this: with one shorter than their grace period,
        /// their replacements would take the room as it came free, and be evicted in turn for ever.
        keeps_nominations: bool,
        on_a_timer: bool,
    },
}

impl SchedulingCycle<'_> {
    /// Tries the pod's gang, unless the pod is to be placed by itself.
    pub(super) fn try_gang(&mut self, id: PodId) -> Result<Option<(AttemptResult, usize)>, Failure> {
        let Some(key) =
            GangKey::of(self.handle.pods.pod(id)).filter(|_| self.handle.pods.pod(id).spec().gates.is_empty())
        else {
            return Ok(None);
        };
        self.report_soon(key.clone());
        let reads = RefCell::new(vec![key.read()]);
        let muster = match self.muster(id, &key, &reads) {
            Ok(None) => return Ok(None),
            Ok(Some(muster)) => muster,
            Err(refusal) => {
                let condition = self.handle.evaluator.condition_for(&refusal);
                let watch = if condition.is_some() { WakeOn::Message } else { WakeOn::Nothing };
                let class = self.handle.pods.class_for(Key::Gang(key, None), watch);
                let result = result_of(condition.as_ref());
                self.handle.nominate(id, None);
                self.handle.park(&[id], class, &reads.take(), condition);
                return Ok(Some((result, 1)));
            }
        };
        let plan = self.handle.evaluator.plan(self.handle.pods.info(id));
        if plan.refusal.is_none() && self.asks_filter_extenders(id, &plan, true)? {
            return Ok(Some((AttemptResult::Deferred, 1)));
        }
        let members: Vec<_> =
            self.handle.evaluator.cache().gangs.get(&key).into_iter().flat_map(|members| members.pending()).collect();
        if self.waits_for_peers(id, &members) {
            // The last of them to come back tries the gang. Parking would void this pod's advice, so keep that.
            let class = self.handle.pods.class_for(Key::Gang(key, None), WakeOn::Message);
            self.handle.pods.park_silently(id, class, &reads.take());
            return Ok(Some((AttemptResult::Deferred, 1)));
        }
        // The gang may start without this pod, which then takes its turn like any other.
        self.handle.pods.activate(id);
        Ok(Some(self.settle_gang(&muster, &members, reads.take())))
    }

    /// What the pod's gang still needs, if anything.
    pub(super) fn muster(
        &mut self,
        id: PodId,
        key: &GangKey,
        reads: &RefCell<Vec<Read>>,
    ) -> Result<Option<Muster>, Refusal> {
        let (profile, objects) = (
            &self.handle.evaluator.settings().profiles[self.handle.pods.info(id).profile],
            self.handle.evaluator.cache().store().objects_into(reads),
        );
        let gang = guard(|| key.gang(profile, objects))
            .unwrap_or_else(|panic| Err(Refusal::Error(self.handle.evaluator.panicked(&panic))))?;
        if self.handle.evaluator.cache().gangs.get(key).is_some_and(|members| members.held > 0) {
            return Err(Refusal::Hold(format!("gang {} is waiting for its volumes or devices", key.group.name)));
        }
        let Some((gang, members)) = gang
            .zip(self.handle.evaluator.cache().gangs.get(key))
            .filter(|(gang, it)| it.placed < gang.min_members.max(1))
        else {
            return Ok(None);
        };
        // Members that have done their work count as peers, or the last pods of a Job could never start.
        let (placed, pending) = (members.placed, members.pending().len());
        let peers = placed + pending + members.progress().succeeded;
        if peers < gang.min_members {
            let (name, wanted) = (&key.group.name, gang.min_members);
            return Err(Refusal::Error(format!("gang {name} has {peers} of the {wanted} pods that it needs to start")));
        }
        Ok(Some(Muster { key: key.clone(), needed: (gang.min_members.max(1) - placed).min(pending), gang, placed }))
    }

    /// Whether another member is busy, and starts those that have yet to ask their extenders.
    fn waits_for_peers(&mut self, id: PodId, members: &[PodId]) -> bool {
        let mut waits = false;
        for &peer in members.iter().filter(|peer| **peer != id) {
            if !self.handle.pods.is_waiting(peer) {
                waits = true;
            } else if self.lacks_filter_answer(peer)
                && !self.handle.evaluator.cache().nodes().is_empty()
                && self.handle.evaluator.plan(self.handle.pods.info(peer)).refusal.is_none()
            {
                self.handle.pods.activate(peer);
                waits = true;
            }
        }
        waits
    }

    /// Works out a gang's fate, and changes nothing.
    pub(super) fn judge_gang(&mut self, muster: &Muster, members: &[PodId], explains: bool) -> Fate {
        let name = &muster.key.group.name;
        if let Some(shortage) = self.shortage(muster, members) {
            let condition =
                Condition { reason: Reason::Unschedulable, message: format!("gang {name} {shortage}").into() };
            return Fate::Waits { seats: Vec::new(), condition, keeps_nominations: false, on_a_timer: false };
        }
        let terms = Terms { needed: muster.needed, evicts: false, explains };
        let GangTrial { seats, left, obstacle, failed } = self.try_members(members, terms);
        let Some((Condition { reason, message }, next)) =
            obstacle.zip(left.first()).filter(|_| seats.len() < muster.needed)
        else {
            return Fate::Starts(seats);
        };
        let (fit, needed, next) = (seats.len(), muster.needed, &self.handle.pods.pod(*next).name);
        let message = format!(
            "gang {name} cannot start: {fit} of the {needed} pods that it needs would fit; then for {next}: {message}"
        );
        let condition = Condition { reason, message: message.into() };

        let (mut can_preempt, mut keeps_nominations) = (false, false);
        for &id in members {
            let plan = self.handle.evaluator.plan(self.handle.pods.info(id));
            let asked = self.handle.evaluator.decide(self.handle.pods.info(id), &plan, |_, cycle| {
                let open = cycle.plan.refusal.is_none();
                (open && cycle.can_preempt(), open && cycle.nominated.is_some() && cycle.hold_off().is_some())
            });
            let (can, holds_off) = asked.unwrap_or_default();
            (can_preempt, keeps_nominations) = (can_preempt || can, keeps_nominations || holds_off);
        }
        if can_preempt && !keeps_nominations && !failed {
            let trial = self.try_members(members, Terms { evicts: true, explains: false, ..terms });
            if trial.seats.len() >= muster.needed {
                return Fate::Preempts(trial.seats, condition);
            }
        }
        Fate::Waits { seats, condition, keeps_nominations, on_a_timer: failed }
    }

    /// What the cluster lacks of the gang's minimum. Its own members' room counts as free, and so does that of the
    /// pods that it could evict.
    fn shortage(&self, Muster { key, gang, placed, .. }: &Muster, members: &[PodId]) -> Option<String> {
        if gang.min_pods == 0 && gang.min_resources == Resources::default() {
            return None;
        }
        // The nodes' totals mostly settle it, without a look at each pod.
        let as_it_is = lacking(
            gang,
            self.handle.evaluator.cache().live_nodes().map(|state| (state.room(), state.load().clone())),
        )?;
        let specs = members.iter().map(|id| self.handle.pods.pod(*id).spec());
        let priority = specs.filter(|spec| !spec.never_preempts).map(|spec| spec.priority).max().unwrap_or(i32::MIN);
        if *placed == 0 && !self.handle.evaluator.cache().has_pods_below(priority) {
            return Some(as_it_is);
        }
        let is_free = |pod: &Pod| pod.spec().priority < priority || GangKey::of(pod).as_ref() == Some(key);
        let lightened = self.handle.evaluator.cache().live_nodes().map(|state| {
            let mut load = state.load().clone();
            for pod in state.pods().iter().filter(|pod| is_free(pod)) {
                load.requested -= &pod.spec().requests;
                load.pods -= 1;
            }
            (state.room(), load)
        });
        lacking(gang, lightened)
    }

    /// Starts the gang, or else parks its members and evicts whoever must make room for them.
    fn settle_gang(&mut self, muster: &Muster, members: &[PodId], mut reads: Vec<Read>) -> (AttemptResult, usize) {
        let key = |reason| Key::Gang(muster.key.clone(), Some(reason));
        let class = self.handle.pods.class_for(key(Reason::Unschedulable), WakeOn::Room(Mask::ALL));
        let explains = members.iter().any(|id| self.handle.pods.needs_message(*id, class, self.handle.now));
        let (nominations, condition, on_a_timer) = match self.judge_gang(muster, members, explains) {
            Fate::Starts(seats) => return (AttemptResult::Scheduled, self.start_gang(muster, seats)),
            // Nobody is evicted before the plain path has confirmed the refusal.
            Fate::Preempts(..) if !explains => {
                members.iter().for_each(|id| self.handle.pods.forget_message(*id));
                return self.settle_gang(muster, members, reads);
            }
            Fate::Preempts(seats, condition) => (Some(seats), condition, false),
            Fate::Waits { condition, keeps_nominations, on_a_timer, .. } => {
                let asked = members.iter().any(|id| !self.handle.pods.info(*id).answers.is_empty());
                ((!keeps_nominations).then(Vec::new), condition, on_a_timer || (asked && !keeps_nominations))
            }
        };

        let (also, uncached) = self.watch_members(members, &mut reads);
        if let Some(seats) = &nominations {
            let slots: HashMap<_, _> = seats.iter().map(|seat| (seat.id, seat.slot)).collect();
            members.iter().for_each(|id| self.handle.nominate(*id, slots.get(id).copied()));
        }
        let (result, worded) = (result_of(Some(&condition)), explains || condition.reason == Reason::SchedulerError);
        let class = self.handle.pods.class_for(key(condition.reason), WakeOn::Room(also));
        if on_a_timer || uncached {
            members.iter().for_each(|id| self.handle.back_off(*id, Failure(condition.clone())));
        } else {
            self.handle.park(members, class, &reads, worded.then_some(condition));
            members.iter().for_each(|id| self.handle.report(*id, None));
        }
        if nominations.as_ref().is_some_and(|seats| !seats.is_empty()) {
            self.evictions.count_preemption_attempt();
        }
        for Seat { id, slot, victims, .. } in nominations.into_iter().flatten() {
            self.evictions.evict_for(id, Candidate { slot, victims }, &mut self.handle);
        }
        (result, members.len())
    }

    /// Adds what the members' plans read to `reads`. Returns the facets whose changes may help them though no room is
    /// freed, and whether an uncached filter has a say.
    fn watch_members(&mut self, members: &[PodId], reads: &mut Vec<Read>) -> (Mask, bool) {
        let (mut also, mut uncached) = (Mask::NONE, false);
        for &id in members {
            let plan = self.handle.evaluator.plan(self.handle.pods.info(id));
            reads.extend(plan.reads());
            uncached |= plan.has_uncached_filter;
            // Any object will do: which ones a trial reads for nodes depends on the columns, and a wake must not.
            if plan.facets.meets(facet::Objects::MASK) {
                also |= facet::Objects::MASK;
            }
            if !plan.filter_counts().is_empty() {
                also |= facet::Pods::MASK;
            }
        }
        reads.sort_unstable();
        reads.dedup();
        (also, uncached)
    }

    fn start_gang(&mut self, muster: &Muster, seats: Vec<Seat>) -> usize {
        let count = seats.len();
        let members = seats.into_iter().map(|Seat { id, slot, reserved, .. }| Assignment { id, slot, reserved });
        self.bindings.start_together(members.collect(), muster.gang.timeout, &mut self.handle);
        count
    }

    /// Passes on the changes to groups, and moves the rest of a gang that has started in part to the front.
    pub fn review_gangs(&mut self) {
        while let Some((key, matters)) = self.handle.evaluator.cache_mut().gangs.changed.pop_first() {
            self.report_soon(key.clone());
            if matters {
                self.handle.evaluator.cache_mut().announce(key.read());
            }
            let Some(members) = self.handle.evaluator.cache().gangs.get(&key) else { continue };
            let needs_more = |id: PodId| {
                let (profile, objects) = (
                    &self.handle.evaluator.settings().profiles[self.handle.pods.info(id).profile],
                    self.handle.evaluator.cache().store().objects(),
                );
                matches!(guard(|| key.gang(profile, objects)), Ok(Ok(Some(gang))) if members.placed < gang.min_members)
            };
            let partial = members.placed > 0 && members.pending().next().map_or(members.partial, needs_more);
            if partial != members.partial {
                members.pending().for_each(|id| self.handle.pods.set_goes_first(id, partial));
                let waiting: Vec<_> = members.pending().filter(|id| self.handle.pods.is_waiting(*id)).collect();
                self.handle
                    .evaluator
                    .cache_mut()
                    .gangs
                    .get_mut(&key)
                    .into_iter()
                    .for_each(|members| members.partial = partial);
                waiting.into_iter().for_each(|id| self.handle.pods.activate(id));
            }
        }
    }

    fn report_soon(&mut self, key: GangKey) {
        {
            self.handle.evaluator.cache_mut().gangs.unreported.insert(key);
            self.handle.evaluator.cache_mut().gangs.reports_due.get_or_insert(self.handle.now + REPORT_INTERVAL);
        }
    }

    /// Writes the status of the changed groups that have had a pod of ours.
    pub fn report_gangs(&mut self) {
        if self.handle.evaluator.cache_mut().gangs.reports_due.take_if(|due| *due <= self.handle.now).is_none() {
            return;
        }
        for key in std::mem::take(&mut self.handle.evaluator.cache_mut().gangs.unreported) {
            // One write at a time, so that a failing server is not sent another every second.
            if self.handle.cache().gangs.reports_open.contains_key(&key) {
                self.report_soon(key);
                continue;
            }
            let Some(members) = self.handle.evaluator.cache().gangs.get(&key) else { continue };
            let ours =
                self.handle.evaluator.settings().profiles.iter().find(|profile| *profile.name() == members.scheduler);
            let (progress, objects) = (members.progress(), self.handle.evaluator.cache().store().objects());
            let report = || {
                ours.into_iter()
                    .flat_map(groupings)
                    .find_map(|it| it.report(&key.namespace, &key.group, progress, objects))
            };
            if let Ok(Some(write)) = guard(report) {
                let ticket = self.handle.outbox.ask(|ticket| Command::Write { ticket, writes: vec![write] });
                self.handle.evaluator.cache_mut().gangs.reports_open.insert(key, ticket);
            }
        }
    }
}

/// The first of the gang's minimums that the free room of `nodes` falls short of, in words.
fn lacking<'a>(gang: &Gang, nodes: impl Iterator<Item = (Room<'a>, Load)>) -> Option<String> {
    let (mut free, mut pods) = (Resources::default(), 0);
    for (room, load) in nodes {
        pods += (room.pods - load.pods).max(0);
        for (resource, _) in gang.min_resources.iter() {
            free.add(&resource, (room.resources.get(&resource) - load.requested.get(&resource)).max(0));
        }
    }
    let (wanted, free) = match gang.min_resources.iter().find(|(resource, wanted)| free.get(resource) < *wanted) {
        Some((it, wanted)) => (format!("{} {it}", readable(&it, wanted)), readable(&it, free.get(&it)).to_string()),
        None if pods < gang.min_pods => (format!("{} pods", gang.min_pods), pods.to_string()),
        None => return None,
    };
    Some(format!("needs {wanted} for its minResources, and the cluster has {free} free"))
}
