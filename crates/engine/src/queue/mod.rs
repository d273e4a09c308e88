//! The pods that wait for a decision.
//!
//! ```text
//!             pop                   park
//!   active ────────▶ (being tried) ───────▶ parked with its class
//!    ▲ ▲                  │ delay                 │
//!    │ └── time ── delayed◀┘                      │
//!    └───── wake: one scout at a time ────────────┤
//!    └───── dissolve: all at once ────────────────┘
//! ```
//!
//! A woken class sends only its first pod. If that one comes back, the class sleeps again, so 10,000 stuck replicas
//! cost one attempt. A class dissolves when something read for its pods changes, since they may no longer be alike.

mod class;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ahash::HashMap;
use slab::Slab;
use stowage_framework::host::Read;
use stowage_model::Condition;

pub(crate) use class::{Class, Key, Sample, WakeOn};

use crate::Time;

/// A pending pod's place in the engine's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PodId(pub usize);

impl PodId {
    pub const FIRST: Self = Self(0);
    pub const LAST: Self = Self(usize::MAX);
}

pub(crate) type ClassId = usize;

/// A pod's turn: lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Order {
    /// It completes a gang that has started.
    pub first: Reverse<bool>,
    pub rank: Reverse<i64>,
    pub arrival: u64,
    pub id: PodId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Out,
    Active(Order),
    Scouting(Order, ClassId),
    Parked(Order, ClassId),
    Delayed(Order, Time),
}

#[derive(Default)]
pub(crate) struct Queue {
    places: Vec<Place>,
    active: BTreeSet<Order>,
    delayed: BTreeSet<(Time, PodId)>,
    classes: Slab<Class>,
    by_key: HashMap<Key, ClassId>,
    readers: BTreeSet<(Read, ClassId)>,
    timers: BTreeSet<(Time, ClassId)>,
    parked: usize,
    classes_made: u64,
}

impl Queue {
    /// Makes a pod active, wherever it was.
    pub fn push(&mut self, order: Order) {
        self.remove(order.id);
        self.active.insert(order);
        self.set_place(order.id, Place::Active(order));
    }

    /// Makes a pod active at `until`.
    pub fn delay(&mut self, order: Order, until: Time) {
        self.remove(order.id);
        self.delayed.insert((until, order.id));
        self.set_place(order.id, Place::Delayed(order, until));
    }

    /// Takes out the first active pod.
    pub fn pop(&mut self) -> Option<PodId> {
        let id = self.active.pop_first()?.id;
        if let Place::Scouting(_, class) = std::mem::take(&mut self.places[id.0]) {
            self.send_scout(class);
        }
        Some(id)
    }

    /// Takes a pod out, wherever it is.
    pub fn remove(&mut self, id: PodId) {
        match self.places.get_mut(id.0).map_or(Place::Out, std::mem::take) {
            Place::Out => {}
            Place::Active(order) => _ = self.active.remove(&order),
            Place::Delayed(_, until) => _ = self.delayed.remove(&(until, id)),
            Place::Scouting(order, class) => {
                self.active.remove(&order);
                self.send_scout(class);
            }
            Place::Parked(order, class) => {
                self.classes[class].members.remove(&order);
                self.parked -= 1;
                self.retire_if_empty(class);
            }
        }
    }

    /// Whether the pod is active or parked: not delayed, and not busy elsewhere.
    pub fn is_waiting(&self, id: PodId) -> bool {
        matches!(self.places.get(id.0), Some(Place::Active(_) | Place::Scouting(..) | Place::Parked(..)))
    }

    pub fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    pub fn active(&self) -> usize {
        self.active.len()
    }

    pub fn parked(&self) -> usize {
        self.parked
    }

    pub fn entries(&self) -> usize {
        self.classes.len() + self.by_key.len() + self.readers.len() + self.timers.len()
    }

    pub fn class(&self, id: ClassId) -> &Class {
        &self.classes[id]
    }

    pub fn classes(&self) -> impl Iterator<Item = (ClassId, &Class)> {
        self.classes.iter()
    }

    /// The class for `key`, a new one if need be, which from now on wakes for `watch`.
    pub fn class_for(&mut self, key: Key, watch: WakeOn) -> ClassId {
        if let Some(&id) = self.by_key.get(&key) {
            self.classes[id].watch = watch;
            return id;
        }
        self.classes_made += 1;
        let id = self.classes.insert(Class::new(key.clone(), watch, self.classes_made));
        self.by_key.insert(key, id);
        self.retire_if_empty(id);
        id
    }

    /// Parks a pod with its class, which goes to sleep until it is woken or one of `reads` changes.
    pub fn park(&mut self, order: Order, id: ClassId, reads: &[Read]) {
        if self.classes[id].reads.len() > 256 + 64 * self.classes[id].members.len() {
            // Most of these were made for pods that have left.
            self.dissolve(id);
        }
        if self.classes[id].is_empty() {
            self.set_timer(id, None);
        }
        if let Some(scout) = self.classes[id].scout.take() {
            self.active.remove(&scout);
            self.join(scout, id);
        }
        if self.places.get(order.id.0) != Some(&Place::Parked(order, id)) {
            self.remove(order.id);
            self.join(order, id);
        }
        let fresh = reads.iter().filter(|read| self.readers.insert((**read, id)));
        self.classes[id].reads.extend(fresh);
    }

    /// Has a sleeping class try again.
    pub fn wake(&mut self, id: ClassId) {
        if self.classes[id].scout.is_none() {
            self.send_scout(id);
        }
    }

    /// Dissolves the classes for which `read` was made.
    pub fn dissolve_readers(&mut self, read: Read) {
        while let Some(&(_, id)) = self.readers.range((read, 0)..=(read, ClassId::MAX)).next() {
            self.dissolve(id);
        }
    }

    /// Notes that the message of a class may be out of date, so that it wakes when it may next speak.
    pub fn outdate(&mut self, id: ClassId) {
        self.wake_by(id, self.classes[id].quiet_until);
    }

    /// Has a class try again at `time`, if not before.
    pub fn wake_by(&mut self, id: ClassId, time: Time) {
        self.set_timer(id, Some(self.classes[id].timer.map_or(time, |set| set.min(time))));
    }

    /// Notes that all pods of a class have its current message.
    pub fn spoke(&mut self, id: ClassId, condition: Condition, now: Time) {
        self.classes[id].told = Some(condition);
        self.classes[id].back_off_messages(now, self.parked);
        self.set_timer(id, None);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.delayed.first().map(|it| it.0).into_iter().chain(self.timers.first().map(|it| it.0)).min()
    }

    /// Activates the pods and wakes the classes whose time has come.
    pub fn tick(&mut self, now: Time) {
        while let Some(&(_, id)) = self.delayed.first().filter(|(until, _)| *until <= now) {
            let Place::Delayed(order, _) = self.places[id.0] else { unreachable!("only delayed pods have a time") };
            self.push(order);
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.set_timer(id, None);
            if self.classes[id].is_empty() { self.delete(id) } else { self.wake(id) }
        }
    }

    /// Drops the classes that have no pod, without waiting for their time.
    pub fn drop_empty_classes(&mut self) {
        let empty: Vec<_> = self.classes.iter().filter(|(_, class)| class.is_empty()).map(|(id, _)| id).collect();
        empty.into_iter().for_each(|id| self.delete(id));
    }

    fn set_place(&mut self, id: PodId, place: Place) {
        if self.places.len() <= id.0 {
            self.places.resize(id.0 + 1, Place::Out);
        }
        self.places[id.0] = place;
    }

    fn join(&mut self, order: Order, id: ClassId) {
        self.classes[id].members.insert(order);
        self.parked += 1;
        self.set_place(order.id, Place::Parked(order, id));
    }

    fn send_scout(&mut self, id: ClassId) {
        let class = &mut self.classes[id];
        class.scout = class.members.pop_first();
        let Some(scout) = class.scout else { return self.retire_if_empty(id) };
        self.parked -= 1;
        self.active.insert(scout);
        self.places[scout.id.0] = Place::Scouting(scout, id);
    }

    fn dissolve(&mut self, id: ClassId) {
        let class = &mut self.classes[id];
        self.parked -= class.members.len();
        for order in std::mem::take(&mut class.members).into_iter().chain(class.scout.take()) {
            self.active.insert(order);
            self.places[order.id.0] = Place::Active(order);
        }
        class.reads.drain(..).for_each(|read| _ = self.readers.remove(&(read, id)));
        self.retire_if_empty(id);
    }

    /// An empty class stays until it may next speak, so that pods which come straight back are not reported again.
    fn retire_if_empty(&mut self, id: ClassId) {
        if self.classes[id].is_empty() {
            self.outdate(id);
        }
    }

    fn delete(&mut self, id: ClassId) {
        self.dissolve(id);
        self.set_timer(id, None);
        self.by_key.remove(&self.classes.remove(id).key);
    }

    fn set_timer(&mut self, id: ClassId, time: Option<Time>) {
        let old = std::mem::replace(&mut self.classes[id].timer, time);
        if old != time {
            old.into_iter().for_each(|old| _ = self.timers.remove(&(old, id)));
            self.timers.extend(time.map(|time| (time, id)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn order(id: usize, rank: i64) -> Order {
        Order { first: Reverse(false), rank: Reverse(rank), arrival: id as u64, id: PodId(id) }
    }

    fn drain(queue: &mut Queue) -> Vec<usize> {
        std::iter::from_fn(|| queue.pop()).map(|id| id.0).collect()
    }

    fn stuck(pods: usize, reads: &[Read]) -> (Queue, ClassId) {
        let mut queue = Queue::default();
        let class = queue.class_for(Key::Alone("class".into()), WakeOn::Nothing);
        (0..pods).for_each(|id| queue.park(order(id, 0), class, reads));
        (queue, class)
    }

    #[test]
    fn rank_comes_before_arrival_and_a_delay_before_both() {
        let mut queue = Queue::default();
        [(0, 1), (1, 5), (2, 1)].into_iter().for_each(|(id, rank)| queue.push(order(id, rank)));
        queue.delay(order(3, 9), Duration::from_secs(2));
        assert_eq!((drain(&mut queue), queue.next_deadline()), (vec![1, 0, 2], Some(Duration::from_secs(2))));
        queue.tick(Duration::from_secs(2));
        assert_eq!(drain(&mut queue), [3]);
    }

    #[test]
    fn a_woken_class_that_is_still_stuck_costs_one_attempt() {
        let (mut queue, class) = stuck(10_000, &[]);
        queue.wake(class);
        assert_eq!(queue.pop(), Some(PodId(0)));
        queue.park(order(0, 0), class, &[]);
        assert_eq!((queue.pop(), queue.parked()), (None, 10_000));
    }

    #[test]
    fn a_woken_class_goes_on_when_its_scout_is_placed_or_deleted() {
        let (mut queue, class) = stuck(4, &[]);
        queue.wake(class);
        queue.remove(PodId(0));
        assert_eq!(drain(&mut queue), [1, 2, 3]);
    }

    #[test]
    fn a_changed_read_frees_every_pod_and_leaves_nothing_behind() {
        let (mut queue, _) = stuck(3, &[Read::of("claim")]);
        queue.dissolve_readers(Read::of("other"));
        assert!(!queue.has_active());
        queue.dissolve_readers(Read::of("claim"));
        assert_eq!(drain(&mut queue), [0, 1, 2]);
        queue.tick(Duration::ZERO);
        assert_eq!(queue.entries(), 0);
    }
}
