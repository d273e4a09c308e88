//! The accounts: every pod, and what each queue uses and waits for.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ahash::HashMap;
use slab::Slab;
use stowage_framework::{GangKey, Objects, Refusal, Standing};
use stowage_model::{Amount, Name, Pod, Resource, Resources, Uid};

use super::absentees::Absentees;
use super::charge::{Charge, Total};
use super::membership::{Membership, membership};
use super::share::Scarcity;
use super::tree::{ROOT, Tree};

/// One pod.
pub(super) struct Entry {
    pub pod: Arc<Pod>,
    pub standing: Standing,
    pub named: Option<Name>,
    pub queue: usize,
    pub refusal: Option<Refusal>,
    pub charge: Charge,
    /// Its gang, and that gang's minimum.
    pub gang: Option<(GangKey, usize)>,
    /// Its number in the order of arrival.
    number: u64,
    /// When it was first seen with a node, which stands in for a start that no kubelet has reported.
    placed_at: Option<SystemTime>,
    /// When room was cleared for it.
    nominated_at: Option<Moment>,
}

/// A time in Unix seconds, and a number that keeps the nominations of one second in their order.
type Moment = (i64, u64);

/// Sorts the pods of a queue: the most important first, then those that have run or waited longest. Running pods that
/// tie go by name, as victims do, so that a restart does not change their order.
pub(super) type Seniority = (Reverse<i32>, Moment, Name, u64);

/// One queue. The totals include its descendants' pods, and the tables do not.
#[derive(Default)]
pub(super) struct Account {
    pub placed: Total,
    pub being_evicted: Total,
    pub nominated: Total,
    pub waiting: Total,
    pub running_pods: usize,
    pub waiting_pods: usize,
    /// How many of the placed pods do not end by themselves.
    pub services: usize,
    /// The keys of the placed pods that are not leaving.
    pub running: BTreeMap<Seniority, usize>,
    /// How many pods of each priority and size wait alone, or are victims that will be made again.
    lots: HashMap<(i32, Resources), usize>,
    gangs: HashMap<GangKey, GangAccount>,
    /// The books' version when one of the totals last changed.
    pub changed: u64,
    /// The same for `placed`.
    pub placed_changed: u64,
}

#[derive(Default)]
struct GangAccount {
    minimum: usize,
    placed: usize,
    pending: BTreeMap<Seniority, usize>,
    /// What its next unit adds to the queue.
    wanted: OnceCell<Resources>,
}

/// Waiting units that are alike.
pub(super) struct Lot<'a> {
    pub priority: i32,
    pub each: &'a Resources,
    pub units: usize,
}

pub(super) struct Books {
    tree: Tree,
    accounts: Vec<Account>,
    entries: Slab<Entry>,
    keys: HashMap<Uid, usize>,
    absentees: Absentees,
    capacity: Resources,
    scarcity: Scarcity,
    /// How many pods in no queue have each negative priority.
    negative_priorities: BTreeMap<i32, usize>,
    /// How many pods come to the end of their `minRuntime` at each time.
    protections: BTreeMap<SystemTime, usize>,
    arrivals: u64,
    nominations: u64,
    version: u64,
    scarcity_changed: u64,
}

impl Entry {
    pub fn priority(&self) -> i32 {
        self.pod.spec().priority
    }

    pub fn seniority(&self) -> Seniority {
        let Pod { created, started, name, .. } = &*self.pod;
        match self.is_pending() {
            true => (Reverse(self.priority()), (created.unwrap_or(i64::MIN), 0), Name::default(), self.number),
            false => {
                // A pod that has evicted stays before those that started while it waited for its victims. Behind them
                // it would stand at a higher share than it evicted with, and its victims could evict it in turn.
                let start = (started.unwrap_or(i64::MAX), 0);
                let since = self.nominated_at.map_or(start, |(second, number)| start.min((second - 1, number)));
                (Reverse(self.priority()), since, name.clone(), self.number)
            }
        }
    }

    /// Whether others were evicted so that it could start.
    pub fn has_evicted(&self) -> bool {
        self.nominated_at.is_some()
    }

    fn is_victim(&self) -> bool {
        self.standing == Standing::BeingEvicted || (self.standing == Standing::Terminating && self.pod.preempted)
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.standing, Standing::Waiting | Standing::Nominated)
    }

    /// When it will have run for `min_runtime`, unless that is 0.
    pub fn protected_until(&self, min_runtime: Duration) -> Option<SystemTime> {
        if min_runtime.is_zero() {
            return None;
        }
        Some(self.pod.started.map(crate::unix_time).or(self.placed_at)? + min_runtime)
    }
}

impl Account {
    /// What the queue will use once the evictions under way are over and its nominated pods have started.
    #[inline]
    pub fn committed(&self, resource: &Resource) -> Amount {
        self.placed.get(resource) + self.nominated.get(resource)
    }
}

impl Books {
    pub fn new(tree: Tree) -> Self {
        Self {
            accounts: (0..tree.len()).map(|_| Account::default()).collect(),
            tree,
            entries: Slab::new(),
            keys: HashMap::default(),
            absentees: Absentees::default(),
            capacity: Resources::default(),
            scarcity: Scarcity::default(),
            negative_priorities: BTreeMap::new(),
            protections: BTreeMap::new(),
            arrivals: 0,
            nominations: 0,
            version: 1,
            scarcity_changed: 1,
        }
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn account(&self, queue: usize) -> &Account {
        &self.accounts[queue]
    }

    pub fn absentees(&self) -> &Absentees {
        &self.absentees
    }

    pub fn key_of(&self, pod: &Pod) -> Option<usize> {
        self.keys.get(&pod.uid).copied()
    }

    pub fn entry(&self, pod: &Pod) -> Option<&Entry> {
        self.entry_of(&pod.uid)
    }

    pub fn entry_of(&self, uid: &Uid) -> Option<&Entry> {
        self.keys.get(uid).map(|key| &self.entries[*key])
    }

    pub fn entry_at(&self, key: usize) -> &Entry {
        &self.entries[key]
    }

    pub fn queue_of(&self, pod: &Pod) -> usize {
        self.entry(pod).map_or(ROOT, |entry| entry.queue)
    }

    /// Grows with each change.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The version from which shares have been measured as they are now.
    pub fn scarcity_changed(&self) -> u64 {
        self.scarcity_changed
    }

    /// The share of a queue that uses so much.
    #[inline]
    pub fn share(&self, queue: usize, used: impl Fn(&Resource) -> Amount) -> f64 {
        self.scarcity.share(&self.tree[queue], used)
    }

    /// The share that a queue would have with `more` than it is committed to.
    pub fn share_with(&self, queue: usize, more: &Resources) -> f64 {
        self.share(queue, |resource| self.accounts[queue].committed(resource) + more.get(resource))
    }

    /// What the unit of a pending pod would add to its queue's commitments.
    pub fn wanted_by<'a>(&'a self, entry: &'a Entry) -> Cow<'a, Resources> {
        let gang = entry.gang.as_ref().and_then(|(key, _)| self.accounts[entry.queue].gangs.get(key));
        match gang.filter(|gang| gang.placed < gang.minimum) {
            Some(gang) => Cow::Borrowed(self.wanted_by_gang(gang)),
            None if entry.standing == Standing::Waiting => Cow::Borrowed(&entry.charge.amounts),
            None => Cow::Owned(Resources::default()),
        }
    }

    /// The units that wait in a queue itself, in no fixed order.
    pub fn lots(&self, queue: usize) -> impl Iterator<Item = Lot<'_>> {
        let Account { lots, gangs, .. } = &self.accounts[queue];
        let gangs = gangs.values().filter_map(|gang| {
            let (Reverse(priority), ..) = gang.pending.first_key_value()?.0;
            Some(Lot { priority: *priority, each: self.wanted_by_gang(gang), units: 1 })
        });
        lots.iter().map(|((priority, each), units)| Lot { priority: *priority, each, units: *units }).chain(gangs)
    }

    /// Whether some pod in no queue has a negative priority between these two.
    pub fn has_unqueued_between(&self, low: i32, high: i32) -> bool {
        low < 0 && low < high && self.negative_priorities.range(low + 1..high).next().is_some()
    }

    /// The next time at which some pod's `minRuntime` ends.
    pub fn next_protection_end(&self, now: SystemTime) -> Option<SystemTime> {
        self.protections.range(now..).map(|(time, _)| *time).find(|time| *time > now)
    }

    pub fn set_capacity(&mut self, capacity: Resources) {
        self.capacity = capacity;
        self.version += 1;
        self.measure_scarcity();
    }

    pub fn file(&mut self, pod: &Arc<Pod>, standing: Standing, objects: Objects<'_>) -> &Entry {
        let Membership { named, queue, refusal } = membership(pod, &self.tree, objects);
        let gang = objects.gang_key_of(pod).filter(|_| queue != ROOT);
        let gang = gang.and_then(|key| Some((key.clone(), objects.minimum_for(pod)?.members)));
        let charge = Charge::of(pod, self.tree.counts_pods(), objects);
        let old = self.take(&pod.uid);
        if old.is_none() {
            self.arrivals += 1;
            self.absentees.welcome(pod, objects.now());
        }
        let number = old.as_ref().map_or(self.arrivals, |old| old.number);
        let nominated_at = old.as_ref().and_then(|old| old.nominated_at);
        let old_standing = old.as_ref().map(|old| old.standing);
        let placed_at = old.and_then(|old| old.placed_at);
        let entry = Entry {
            pod: Arc::clone(pod),
            standing,
            named,
            queue,
            refusal,
            charge,
            gang,
            number,
            placed_at,
            nominated_at,
        };
        let key = self.entries.insert(entry);
        self.keys.insert(pod.uid.clone(), key);
        self.note_placement(key, old_standing, objects.now());
        self.count(key, true);
        self.measure_scarcity();
        &self.entries[key]
    }

    pub fn update(&mut self, pod: &Arc<Pod>, standing: Standing, now: SystemTime) {
        let Some(key) = self.key_of(pod) else { return };
        let entry = &mut self.entries[key];
        if (entry.standing, entry.pod.started, entry.pod.preempted) == (standing, pod.started, pod.preempted) {
            entry.pod = Arc::clone(pod);
            return;
        }
        let is_demand = |standing| !matches!(standing, Standing::BeingEvicted | Standing::Terminating);
        let changes_demand = is_demand(entry.standing) != is_demand(standing) || entry.refusal.is_some();
        self.count(key, false);
        self.entries[key].pod = Arc::clone(pod);
        let old_standing = std::mem::replace(&mut self.entries[key].standing, standing);
        self.note_placement(key, Some(old_standing), now);
        self.count(key, true);
        if changes_demand {
            self.measure_scarcity();
        }
    }

    pub fn remove(&mut self, uid: &Uid, now: SystemTime) {
        if let Some(victim) = self.take(uid).filter(|entry| entry.queue != ROOT && entry.is_victim()) {
            self.absentees.add(victim.pod, victim.queue, victim.charge.amounts, now);
        }
        self.measure_scarcity();
    }

    fn take(&mut self, uid: &Uid) -> Option<Entry> {
        let key = self.keys.remove(uid)?;
        self.count(key, false);
        Some(self.entries.remove(key))
    }

    fn note_placement(&mut self, key: usize, old_standing: Option<Standing>, now: SystemTime) {
        let entry = &mut self.entries[key];
        if entry.standing == Standing::Nominated && old_standing != Some(Standing::Nominated) {
            let seconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
            self.nominations += 1;
            entry.nominated_at = Some((seconds.cast_signed(), self.nominations));
        }
        if !entry.is_pending() {
            entry.placed_at.get_or_insert(now);
        }
    }

    fn wanted_by_gang<'a>(&self, gang: &'a GangAccount) -> &'a Resources {
        gang.wanted.get_or_init(|| {
            let unit = gang.pending.values().take(gang.minimum.saturating_sub(gang.placed).max(1));
            let mut wanted = Total::default();
            for member in unit.map(|key| &self.entries[*key]).filter(|it| it.standing == Standing::Waiting) {
                wanted.add(&member.charge);
            }
            wanted.amounts
        })
    }

    fn measure_scarcity(&mut self) {
        let all = &self.accounts[ROOT];
        let scarcity = Scarcity::of(&self.capacity, |resource| all.committed(resource) + all.waiting.get(resource));
        if scarcity != self.scarcity {
            self.scarcity = scarcity;
            self.scarcity_changed = self.version;
        }
    }

    /// Enters a pod in the accounts of its queue and that queue's ancestors, or takes it out.
    fn count(&mut self, key: usize, present: bool) {
        self.version += 1;
        let entry = &self.entries[key];
        if entry.refusal.is_some() && entry.is_pending() {
            return;
        }
        let branch = &self.tree[entry.queue];
        for &queue in branch.path.iter().chain(&[ROOT]) {
            self.accounts[queue].count_in_totals(entry, present, self.version);
        }
        if entry.queue != ROOT {
            self.accounts[entry.queue].count_in_tables(entry, key, present);
        } else if entry.priority() < 0 {
            count_in_order(&mut self.negative_priorities, entry.priority(), present);
        }
        if let Some(end) = entry.protected_until(branch.min_runtime).filter(|_| entry.standing == Standing::Placed) {
            count_in_order(&mut self.protections, end, present);
        }
    }
}

impl Account {
    fn count_in_totals(&mut self, entry: &Entry, present: bool, version: u64) {
        self.changed = version;
        let (total, pods) = match entry.standing {
            Standing::Waiting => (&mut self.waiting, &mut self.waiting_pods),
            Standing::Nominated => (&mut self.nominated, &mut self.waiting_pods),
            Standing::Placed => (&mut self.placed, &mut self.running_pods),
            Standing::BeingEvicted => (&mut self.being_evicted, &mut self.running_pods),
            Standing::Terminating => return,
        };
        if present {
            total.add(&entry.charge)
        } else {
            total.remove(&entry.charge)
        }
        step(pods, present);
        if entry.standing == Standing::Placed {
            self.placed_changed = version;
            if !entry.pod.spec().ends_by_itself {
                step(&mut self.services, present);
            }
        }
    }

    fn count_in_tables(&mut self, entry: &Entry, key: usize, present: bool) {
        let list = |table: &mut BTreeMap<Seniority, usize>| match present {
            true => table.insert(entry.seniority(), key),
            false => table.remove(&entry.seniority()),
        };
        if entry.is_victim() || (entry.standing == Standing::Waiting && entry.gang.is_none()) {
            count_by_hash(&mut self.lots, (entry.priority(), entry.charge.amounts.clone()), present);
        }
        if entry.standing == Standing::Placed {
            list(&mut self.running);
        }
        let Some((name, minimum)) = &entry.gang else { return };
        let gang = self.gangs.entry(name.clone()).or_default();
        gang.wanted.take();
        if entry.is_pending() {
            list(&mut gang.pending);
        } else if entry.standing == Standing::Placed {
            step(&mut gang.placed, present);
        }
        if gang.placed == 0 && gang.pending.is_empty() {
            self.gangs.remove(name);
        } else if present {
            gang.minimum = *minimum;
        }
    }
}

fn step(count: &mut usize, up: bool) {
    *count = if up { *count + 1 } else { *count - 1 };
}

fn count_in_order<K: Ord + Copy>(counts: &mut BTreeMap<K, usize>, key: K, present: bool) {
    let count = counts.entry(key).or_default();
    step(count, present);
    if *count == 0 {
        counts.remove(&key);
    }
}

fn count_by_hash<K: Hash + Eq>(counts: &mut HashMap<K, usize>, key: K, present: bool) {
    match counts.entry(key) {
        std::collections::hash_map::Entry::Occupied(last) if !present && *last.get() == 1 => _ = last.remove(),
        entry => step(entry.or_default(), present),
    }
}
