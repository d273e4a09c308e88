//! Our pods, from their arrival until the watch shows them bound.

mod status;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use slab::Slab;
use stowage_framework::Sort;
use stowage_framework::host::{Read, Stage};
use stowage_model::{Condition, Name, Pod, Uid};

use crate::cache::SchedulerCache;
use crate::guard::guard;
use crate::outbox::Outbox;
use crate::pod_info::{ExtenderAnswers, PodInfo, ReplicaTable};
use crate::protocol::{Command, Ticket, Time};
use crate::queue::{ClassId, Key, Order, PodId, Queue, WakeOn};
use crate::settings::Settings;
use crate::stats::Stats;
use status::WrittenStatus;

/// Where a pending pod is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PodState {
    /// In the queue, or just taken from it for an attempt.
    Queued,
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
    arrival: u64,
    /// When it was first free to be scheduled.
    since: Time,
    attempts: u32,
    /// Errors so far, which set its delay.
    failures: u32,
    status: WrittenStatus,
    /// The serial number of the parked class whose message it was last given, unless it has had another since.
    told_by: Option<u64>,
    goes_first: bool,
}

/// The pending pods and their queue.
pub(crate) struct PendingPods {
    entries: Slab<Entry>,
    by_uid: HashMap<Uid, PodId>,
    replicas: ReplicaTable,
    queue: Queue,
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
    pub fn insert(&mut self, pod: Arc<Pod>, profile: usize, now: Time) -> PodId {
        let id = PodId(self.entries.vacant_key());
        self.arrivals += 1;
        self.by_uid.insert(pod.uid.clone(), id);
        let replicas = self.replicas.join(&pod.template);
        self.entries.insert(Entry {
            info: PodInfo { pod, profile, replicas, answers: ExtenderAnswers::default() },
            state: PodState::Queued,
            arrival: self.arrivals,
            since: now,
            attempts: 0,
            failures: 0,
            status: WrittenStatus::default(),
            told_by: None,
            goes_first: false,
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
            entry.info.replicas = self.replicas.join(&pod.template);
        }
        entry.info.pod = pod;
        has_changed
    }

    pub fn remove(&mut self, id: PodId) {
        self.queue.remove(id);
        let Entry { info, .. } = self.entries.remove(id.0);
        self.by_uid.remove(&info.pod.uid);
        self.replicas.leave(&info);
    }

    pub fn set_goes_first(&mut self, id: PodId, first: bool) {
        self.entry_mut(id).goes_first = first;
    }

    pub fn order(&self, id: PodId) -> Order {
        let entry = self.entry(id);
        // A panic here will show again, with a message, when the pod is tried.
        let rank = self.sort.as_ref().map_or(0, |sort| guard(|| sort.rank(&entry.info.pod)).unwrap_or(i64::MIN));
        Order { first: Reverse(entry.goes_first), rank: Reverse(rank), arrival: entry.arrival, id }
    }

    /// Makes a pod ready for an attempt, wherever it was.
    pub fn activate(&mut self, id: PodId) {
        self.entry_mut(id).state = PodState::Queued;
        self.queue.push(self.order(id));
    }

    /// Makes a pod ready for an attempt at `time`.
    pub fn activate_at(&mut self, id: PodId, time: Time) {
        let entry = self.entry_mut(id);
        entry.state = PodState::Queued;
        entry.told_by = None;
        self.queue.delay(self.order(id), time);
    }

    /// Takes a pod out of the queue, for the reason that `state` gives.
    pub fn take_out(&mut self, id: PodId, state: PodState) {
        self.queue.remove(id);
        self.entry_mut(id).state = state;
    }

    /// Takes the first active pod for an attempt.
    pub fn pop(&mut self) -> Option<PodId> {
        self.queue.pop()
    }

    /// Whether the pod is active or parked: neither backing off nor busy elsewhere.
    pub fn is_waiting(&self, id: PodId) -> bool {
        self.queue.is_waiting(id)
    }

    pub fn count_attempt(&mut self, id: PodId) {
        self.entry_mut(id).attempts += 1;
    }

    /// How long the pod has been free to be scheduled, and how many attempts it has had.
    pub fn effort(&self, id: PodId, now: Time) -> (Duration, u32) {
        let entry = self.entry(id);
        (now.saturating_sub(entry.since), entry.attempts.max(1))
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

    /// Gives the pod this nomination, and this condition if there is one, unless it has them already.
    pub fn report(&mut self, id: PodId, condition: Option<Condition>, nominated: Option<Name>, outbox: &mut Outbox) {
        let entry = self.entry_mut(id);
        if let Some(report) = entry.status.update(&entry.info.pod, condition, nominated) {
            outbox.send(Command::Report(report));
        }
    }

    /// The parked class for `key`, a new one if need be.
    pub fn class_for(&mut self, key: Key, wake_on: WakeOn) -> ClassId {
        self.queue.class_for(key, wake_on)
    }

    /// Whether a pod that is going to `class` needs a fresh message: it has none from this class, or that one is due.
    pub fn needs_message(&self, id: PodId, class: ClassId, now: Time) -> bool {
        let class = self.queue.class(class);
        self.entry(id).told_by != Some(class.serial) || now >= class.quiet_until
    }

    /// Has the pod get the next message of its class, even if it is not due.
    pub fn forget_message(&mut self, id: PodId) {
        self.entry_mut(id).told_by = None;
    }

    pub fn park_silently(&mut self, id: PodId, class: ClassId, reads: &[Read]) {
        self.queue.park(self.order(id), class, reads);
    }

    /// Parks pods with the class's current `condition`, or with the ones that they have.
    #[expect(clippy::too_many_arguments, reason = "the pods, where they go, and what they are told")]
    pub fn park(
        &mut self,
        ids: &[PodId],
        class: ClassId,
        mut reads: &[Read],
        condition: Option<Condition>,
        now: Time,
        cache: &SchedulerCache,
        outbox: &mut Outbox,
    ) {
        let untold: Vec<_> = ids.iter().copied().filter(|id| self.needs_message(*id, class, now)).collect();
        for &id in ids {
            self.forget_answers(id);
            self.queue.park(self.order(id), class, std::mem::take(&mut reads));
        }
        let parked = self.queue.class(class);
        let (serial, due) = (parked.serial, now >= parked.quiet_until);
        let Some(condition) = condition else {
            if !matches!(parked.watch, WakeOn::Nothing) {
                self.queue.outdate(class);
            }
            return;
        };
        let others_differ = parked.told.as_ref() != Some(&condition);
        for member in if due { parked.members().collect() } else { untold } {
            self.entry_mut(member).told_by = Some(serial);
            let nominated = cache.nominations().node_of(&self.pod(member).uid).cloned();
            self.report(member, Some(condition.clone()), nominated, outbox);
        }
        if due {
            self.queue.spoke(class, condition, now);
        } else if others_differ {
            self.queue.outdate(class);
        }
    }

    pub fn queue_mut(&mut self) -> &mut Queue {
        &mut self.queue
    }

    /// The cache's figures must be in `stats` already.
    pub fn add_stats(&self, stats: &mut Stats) {
        let queue = &self.queue;
        let held = queue.classes().filter(|(_, class)| matches!(class.watch, WakeOn::Nothing));
        stats.gated = held.map(|(_, class)| class.members().len()).sum();
        stats.active = queue.active();
        stats.unschedulable = queue.parked() - stats.gated;
        stats.backoff = self.entries.len().saturating_sub(queue.active() + queue.parked() + stats.assumed_pods);
        stats.parked_classes = queue.classes().filter(|(_, class)| class.members().len() > 0).count();
        stats.index_entries += self.replicas.len() + queue.entries();
    }

    fn entry(&self, id: PodId) -> &Entry {
        &self.entries[id.0]
    }

    fn entry_mut(&mut self, id: PodId) -> &mut Entry {
        &mut self.entries[id.0]
    }
}
