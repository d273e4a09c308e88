//! Our pods, from their arrival until the watch shows them bound.

mod gangs;
mod parking;
mod status;
mod turns;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use slab::Slab;
use smallvec::{SmallVec, smallvec};
use stowage_framework::host::Stage;
use stowage_framework::{Gang, GangKey, MemberState, QueueId, Sort};
use stowage_model::{Name, Pod, Uid};

use crate::cache::SchedulerCache;
use crate::guard::guard;
use crate::outbox::Outbox;
use crate::pod_info::{ExtenderAnswers, PodInfo, ReplicaTable};
use crate::protocol::{Command, Ticket, Time};
use crate::queue::{GangId, Order, PodId, Queue, Unit, WakeOn};
use crate::settings::Settings;
use crate::stats::Stats;
use gangs::GangUnits;
pub(crate) use parking::Parking;
pub(crate) use status::Notice;
use status::WrittenStatus;

/// Where a pending pod is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodState {
    /// It is a unit of the queue, or has just been taken from it for an attempt.
    Queued,
    /// It must start together with others, and the queue holds their gang as one unit.
    WithGang(GangId),
    /// Waiting for its turn to ask extenders that are busy.
    InExtenderLine,
    /// Waiting for extenders to answer the question with this ticket.
    AskingExtenders(Ticket),
    /// It takes room on a node, and has a binding cycle.
    Assumed,
    /// It was not bound after all, and waits until the writes with this ticket have undone its reservation.
    RollingBack(Ticket),
}

struct Entry {
    info: PodInfo,
    state: PodState,
    /// Its rank when it was last queued.
    rank: i64,
    queue: Option<QueueId>,
    arrival: u64,
    /// When it was first free to be scheduled.
    since: Time,
    attempts: u32,
    /// Errors so far, which set its delay.
    failures: u32,
    status: WrittenStatus,
    /// The serial number of the parked class whose message it was last given, unless it has had another since.
    told_by: Option<u64>,
}

/// The pending pods and their queue.
pub(crate) struct PendingPods {
    entries: Slab<Entry>,
    by_uid: HashMap<Uid, PodId>,
    replicas: ReplicaTable,
    queue: Queue,
    gangs: GangUnits,
    pods_in_gangs: usize,
    arrivals: u64,
    sort: Option<Arc<dyn Sort>>,
    initial_backoff: Duration,
    max_backoff: Duration,
}

impl PendingPods {
    pub fn new(settings: &Settings) -> Self {
        let sort = settings.profiles[0].stages().iter().find_map(|enabled| match &enabled.stage {
            Stage::Sort(sort) => Some(Arc::clone(sort)),
            _ => None,
        });
        Self {
            entries: Slab::new(),
            by_uid: HashMap::default(),
            replicas: ReplicaTable::default(),
            queue: Queue::default(),
            gangs: GangUnits::default(),
            pods_in_gangs: 0,
            arrivals: 0,
            sort,
            initial_backoff: settings.initial_backoff,
            max_backoff: settings.max_backoff,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn reserve(&mut self, more: usize) {
        self.entries.reserve(more);
        self.by_uid.reserve(more);
        self.queue.reserve(more);
    }

    pub fn id(&self, uid: &Uid) -> Option<PodId> {
        self.by_uid.get(uid).copied()
    }

    /// The pod with this UID, if it is in `state`.
    pub fn id_in(&self, uid: &Uid, state: PodState) -> Option<PodId> {
        self.id(uid).filter(|id| self.state(*id) == state)
    }

    pub fn info(&self, id: PodId) -> &PodInfo {
        &self.entry(id).info
    }

    pub fn pod(&self, id: PodId) -> &Arc<Pod> {
        &self.entry(id).info.pod
    }

    pub fn state(&self, id: PodId) -> PodState {
        self.entry(id).state
    }

    /// Its number in the order of arrival.
    pub fn arrival(&self, id: PodId) -> u64 {
        self.entry(id).arrival
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Pod>, PodState)> {
        self.entries.iter().map(|(_, entry)| (&entry.info.pod, entry.state))
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// Adds a pod. The caller must queue it next.
    pub fn insert(&mut self, pod: Arc<Pod>, profile: usize, queue: Option<QueueId>, now: Time) -> PodId {
        let id = PodId(self.entries.vacant_key());
        self.arrivals += 1;
        self.by_uid.insert(pod.uid.clone(), id);
        let replicas = self.replicas.join(&pod.template);
        self.entries.insert(Entry {
            info: PodInfo { pod, profile, replicas, answers: ExtenderAnswers::default() },
            state: PodState::Queued,
            rank: 0,
            queue,
            arrival: self.arrivals,
            since: now,
            attempts: 0,
            failures: 0,
            status: WrittenStatus::default(),
            told_by: None,
        });
        id
    }

    /// Stores a newer value of a pod, and returns whether its template changed.
    pub fn update(&mut self, id: PodId, pod: Arc<Pod>, now: Time) -> bool {
        let entry = &mut self.entries[id.0];
        if !entry.info.pod.spec().gates.is_empty() {
            entry.since = now;
        }
        let has_changed = entry.info.pod.template != pod.template;
        if has_changed {
            self.replicas.leave(&entry.info);
            let old = std::mem::replace(&mut entry.info.replicas, self.replicas.join(&pod.template));
            if entry.state == PodState::Assumed {
                old.count_assumed(false);
                entry.info.replicas.count_assumed(true);
            }
        }
        entry.info.pod = pod;
        has_changed
    }

    pub fn remove(&mut self, id: PodId) {
        self.take_out(id, PodState::Queued);
        let Entry { info, .. } = self.entries.remove(id.0);
        self.by_uid.remove(&info.pod.uid);
        self.replicas.leave(&info);
    }

    /// The turn that the pod has by itself.
    pub fn order(&self, id: PodId) -> Order {
        let Entry { rank, arrival, queue, .. } = *self.entry(id);
        Order { first: Reverse(false), rank: Reverse(rank), arrival, unit: Unit::Pod(id), queue }
    }

    fn order_of(&self, unit: Unit, cache: &SchedulerCache) -> Order {
        match unit {
            Unit::Pod(id) => self.order(id),
            Unit::Gang(id) => {
                let gang = cache.store().gangs().get(self.gangs.key(id));
                self.gangs.order(id, gang.is_some_and(|indexed| indexed.gang.placed() > 0))
            }
        }
    }

    fn rank(&self, pod: &Pod) -> i64 {
        // A panic here will show again, with a message, when the pod is tried.
        self.sort.as_ref().map_or(0, |sort| guard(|| sort.rank(pod)).unwrap_or(i64::MIN))
    }

    /// Makes a pod ready for an attempt, wherever it was. If it must start with its gang, that attempt hands it over.
    pub fn activate(&mut self, id: PodId) {
        self.requeue(id);
        self.queue.push(self.order(id));
    }

    /// Makes a pod ready for an attempt at `time`.
    pub fn activate_at(&mut self, id: PodId, time: Time) {
        self.requeue(id);
        self.entry_mut(id).told_by = None;
        self.queue.delay(self.order(id), time);
    }

    fn requeue(&mut self, id: PodId) {
        self.set_state(id, PodState::Queued);
        self.entry_mut(id).rank = self.rank(self.pod(id));
    }

    /// Takes a pod out of the queue, for the reason that `state` gives.
    pub fn take_out(&mut self, id: PodId, state: PodState) {
        self.queue.remove(Unit::Pod(id));
        self.set_state(id, state);
    }

    /// Whether the pod's unit is active or parked, so that it is neither backing off nor busy elsewhere.
    pub fn is_waiting(&self, id: PodId) -> bool {
        match self.state(id) {
            PodState::WithGang(gang) => self.queue.is_waiting(Unit::Gang(gang)),
            _ => self.queue.is_waiting(Unit::Pod(id)),
        }
    }

    /// The pods of a unit, the most important first.
    pub fn pods_of(&self, unit: Unit) -> SmallVec<[PodId; 1]> {
        match unit {
            Unit::Pod(id) => smallvec![id],
            Unit::Gang(gang) => self.gangs.members(gang).collect(),
        }
    }

    pub fn gang_id(&self, key: &GangKey) -> Option<GangId> {
        self.gangs.id(key)
    }

    pub fn gang_key(&self, gang: GangId) -> &GangKey {
        self.gangs.key(gang)
    }

    /// When the first of a gang's waiting members became free to be scheduled.
    pub fn waiting_since(&self, gang: GangId) -> Time {
        self.gangs.members(gang).map(|id| self.entry(id).since).min().unwrap_or_default()
    }

    /// Makes a pod that is in no gang's unit part of that of the gang `key`.
    pub fn join_gang(&mut self, id: PodId, key: &GangKey) -> GangId {
        let gang = self.gangs.id_for(key);
        self.take_out(id, PodState::WithGang(gang));
        self.gangs.join(gang, self.order(id));
        self.pods_in_gangs += 1;
        gang
    }

    /// Makes every waiting member of a gang part of its unit. Returns whether some other member is pending but busy: it
    /// is backing off, or waits for an extender or a rollback.
    pub fn gather(&mut self, gang: &Gang) -> bool {
        let mut has_busy_member = false;
        for member in gang.members().iter().filter(|member| member.state == MemberState::Pending) {
            match self.id(&member.pod.uid) {
                Some(id) if matches!(self.state(id), PodState::WithGang(_)) => {}
                Some(id) if self.is_waiting(id) => _ = self.join_gang(id, gang.key()),
                _ => has_busy_member = true,
            }
        }
        has_busy_member
    }

    /// Makes a gang's unit ready for an attempt.
    pub fn activate_gang(&mut self, gang: GangId, cache: &SchedulerCache) {
        self.queue.push(self.order_of(Unit::Gang(gang), cache));
    }

    pub fn count_attempt(&mut self, id: PodId) {
        self.entry_mut(id).attempts += 1;
    }

    /// How long the pod has been free to be scheduled, and how many attempts it has had.
    pub fn effort(&self, id: PodId, now: Time) -> (Duration, u32) {
        let entry = self.entry(id);
        (now.saturating_sub(entry.since), entry.attempts.max(1))
    }

    /// Since when the pod has been free to be scheduled, if its last attempt failed and did not merely find it early.
    pub fn refused_since(&self, id: PodId) -> Option<Time> {
        let entry = self.entry(id);
        entry.status.has_warned().then_some(entry.since)
    }

    pub fn failures(&self, id: PodId) -> u32 {
        self.entry(id).failures
    }

    /// Counts an error, and returns when the pod may be tried again.
    pub fn count_failure(&mut self, id: PodId, now: Time) -> Time {
        let delay = self.initial_backoff.saturating_mul(1 << self.failures(id).min(30));
        let entry = self.entry_mut(id);
        entry.failures = entry.failures.saturating_add(1);
        now + delay.min(self.max_backoff)
    }

    pub fn set_answers(&mut self, id: PodId, answers: ExtenderAnswers) {
        self.entry_mut(id).info.answers = answers;
    }

    pub fn forget_answers(&mut self, id: PodId) {
        self.set_answers(id, ExtenderAnswers::default());
    }

    /// Whether we have written to the pod, so that the status in the watch may lag behind ours.
    pub fn was_written_to(&self, id: PodId) -> bool {
        !matches!(self.entry(id).status, WrittenStatus::Untouched)
    }

    pub fn note_binding_sent(&mut self, id: PodId) {
        self.entry_mut(id).status = WrittenStatus::Unknown;
    }

    /// Gives the pod this nomination, and this notice if there is one, unless it has them already.
    pub fn report(&mut self, id: PodId, notice: Option<Notice>, nominated: Option<Name>, outbox: &mut Outbox) {
        let entry = self.entry_mut(id);
        if let Some(report) = entry.status.update(&entry.info.pod, notice, nominated) {
            outbox.send(Command::Report(report));
        }
    }

    /// The cache's figures must be in `stats` already.
    pub fn add_stats(&self, stats: &mut Stats) {
        let size = |unit| match unit {
            Unit::Pod(_) => 1,
            Unit::Gang(gang) => self.gangs.members(gang).count(),
        };
        for (_, class) in self.queue.classes() {
            let pods: usize = class.members().map(size).sum();
            stats.parked_classes += usize::from(pods > 0);
            match class.wake_on() {
                WakeOn::Nothing => stats.gated += pods,
                _ => stats.unschedulable += pods,
            }
        }
        let active_gangs = self.gangs.ids().map(Unit::Gang).filter(|unit| self.queue.is_active(*unit));
        stats.active = self.queue.active() + active_gangs.map(|unit| size(unit) - 1).sum::<usize>();
        let elsewhere = stats.active + stats.gated + stats.unschedulable + stats.assumed_pods;
        stats.backoff = self.entries.len().saturating_sub(elsewhere);
        stats.index_entries += self.replicas.len() + self.queue.entries() + self.gangs.len();
    }

    /// Takes a pod out of its gang's unit, if it is in it, and gives it a new state.
    fn set_state(&mut self, id: PodId, state: PodState) {
        let entry = self.entry_mut(id);
        let old = std::mem::replace(&mut entry.state, state);
        if (old == PodState::Assumed) != (state == PodState::Assumed) {
            entry.info.replicas.count_assumed(state == PodState::Assumed);
        }
        if let PodState::WithGang(gang) = old {
            self.pods_in_gangs -= 1;
            if self.gangs.leave(gang, &self.order(id)) {
                self.queue.remove(Unit::Gang(gang));
            }
        }
    }

    fn entry(&self, id: PodId) -> &Entry {
        &self.entries[id.0]
    }

    fn entry_mut(&mut self, id: PodId) -> &mut Entry {
        &mut self.entries[id.0]
    }
}
