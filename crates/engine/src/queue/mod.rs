//! The units that wait for a decision.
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
//! A woken class sends only its first unit, its *scout*. If that one comes back, the class sleeps again, so 10,000 stuck replicas
//! cost one attempt. A class dissolves when something read for its pods changes, since they may no longer be alike.

mod active;
mod class;
mod line;
mod unit;

use std::collections::BTreeSet;

use ahash::HashMap;
use slab::Slab;
use stowage_framework::QueueId;
use stowage_framework::host::Read;
use stowage_model::Condition;

pub(crate) use class::{Class, Key, Sample, WakeOn};

pub(crate) use unit::{GangId, Order, PodId, Unit};

use crate::protocol::Time;

/// The time between the turns of classes whose messages one change has outdated.
const BETWEEN_MESSAGES: Time = Time::from_millis(5);

/// A parked class's place in their table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClassId(usize);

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
    pod_places: Vec<Place>,
    gang_places: Vec<Place>,
    active: active::ActiveUnits,
    delayed: BTreeSet<(Time, Unit)>,
    classes: Slab<Class>,
    by_key: HashMap<Key, ClassId>,
    readers: BTreeSet<(Read, ClassId)>,
    timers: BTreeSet<(Time, ClassId)>,
    parked: usize,
    classes_made: u64,
    next_turn_to_speak: Time,
}

impl Queue {
    pub fn reserve(&mut self, more_pods: usize) {
        self.pod_places.reserve(more_pods);
        self.active.reserve(more_pods);
    }

    /// Makes a unit active, wherever it was.
    pub fn push(&mut self, order: Order) {
        self.remove(order.unit);
        self.active.insert(order);
        self.set_place(order.unit, Place::Active(order));
    }

    /// Makes a unit active at `until`.
    pub fn delay(&mut self, order: Order, until: Time) {
        self.remove(order.unit);
        self.delayed.insert((until, order.unit));
        self.set_place(order.unit, Place::Delayed(order, until));
    }

    /// A plugin's queue whose first active unit may have changed, with that unit. Each change is given once.
    pub fn take_new_head(&mut self) -> Option<(QueueId, Option<Order>)> {
        self.active.take_touched().map(|queue| (queue, self.active.first_of(queue)))
    }

    /// Takes out the first active unit, of those in the queue that was `picked` and those in none.
    pub fn pop(&mut self, picked: Option<QueueId>) -> Option<Unit> {
        let unit = self.active.pop(picked)?.unit;
        if let Place::Scouting(_, class) = self.set_place(unit, Place::Out) {
            self.send_scout(class);
        }
        Some(unit)
    }

    /// Takes a unit out, wherever it is.
    pub fn remove(&mut self, unit: Unit) {
        match self.set_place(unit, Place::Out) {
            Place::Out => {}
            Place::Active(order) => _ = self.active.remove(&order),
            Place::Delayed(_, until) => _ = self.delayed.remove(&(until, unit)),
            Place::Scouting(order, class) => {
                self.active.remove(&order);
                self.send_scout(class);
            }
            Place::Parked(order, class) => {
                self.classes[class.0].members.remove(&order);
                self.parked -= 1;
                self.retire_if_empty(class);
            }
        }
    }

    /// Whether the unit is active or parked: not delayed, and not busy elsewhere.
    pub fn is_waiting(&self, unit: Unit) -> bool {
        matches!(self.place(unit), Place::Active(_) | Place::Scouting(..) | Place::Parked(..))
    }

    pub fn is_active(&self, unit: Unit) -> bool {
        matches!(self.place(unit), Place::Active(_) | Place::Scouting(..))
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
        &self.classes[id.0]
    }

    pub fn classes(&self) -> impl Iterator<Item = (ClassId, &Class)> {
        self.classes.iter().map(|(id, class)| (ClassId(id), class))
    }

    pub fn find_class(&self, key: &Key) -> Option<ClassId> {
        self.by_key.get(key).copied()
    }

    /// The class for `key`, a new one if need be, which from now on wakes as `wake_on` says.
    pub fn class_for(&mut self, key: Key, wake_on: WakeOn) -> ClassId {
        if let Some(&id) = self.by_key.get(&key) {
            self.classes[id.0].wake_on = wake_on;
            return id;
        }
        self.classes_made += 1;
        let id = ClassId(self.classes.insert(Class::new(key.clone(), wake_on, self.classes_made)));
        self.by_key.insert(key, id);
        self.retire_if_empty(id);
        id
    }

    /// Parks a unit with its class, which goes to sleep until it is woken or one of `reads` changes.
    pub fn park(&mut self, order: Order, id: ClassId, reads: &[Read]) {
        if self.classes[id.0].reads.len() > 256 + 2 * reads.len() + 64 * self.classes[id.0].members.len() {
            // Most of these were made for pods that have left.
            self.dissolve(id);
        }
        if self.classes[id.0].is_empty() {
            self.set_timer(id, None);
        }
        if let Some(scout) = self.classes[id.0].scout.take() {
            self.active.remove(&scout);
            self.join(scout, id);
        }
        if self.place(order.unit) != Place::Parked(order, id) {
            self.remove(order.unit);
            self.join(order, id);
        }
        let fresh = reads.iter().filter(|read| self.readers.insert((**read, id)));
        self.classes[id.0].reads.extend(fresh);
    }

    /// Has a sleeping class try again.
    pub fn wake(&mut self, id: ClassId) {
        if self.classes[id.0].scout.is_none() {
            self.send_scout(id);
        }
    }

    /// Dissolves the classes for which `read` was made.
    pub fn dissolve_readers(&mut self, read: Read) {
        while let Some(&(_, id)) = self.readers.range((read, ClassId(0))..=(read, ClassId(usize::MAX))).next() {
            self.dissolve(id);
        }
    }

    /// Notes that the message of a class may be out of date, so that it wakes when it may next speak.
    pub fn outdate(&mut self, id: ClassId) {
        self.wake_by(id, self.classes[id.0].quiet_until);
    }

    /// The same for a change that may outdate many classes. Those that may speak already take turns, so that a new pod
    /// does not wait behind them all.
    pub fn outdate_in_turn(&mut self, id: ClassId, now: Time) {
        let (class, turn) = (&self.classes[id.0], self.next_turn_to_speak.max(now));
        if class.quiet_until > now {
            self.outdate(id);
        } else if class.timer.is_none_or(|timer| timer > turn) {
            self.next_turn_to_speak = turn + BETWEEN_MESSAGES;
            self.wake_by(id, turn);
        }
    }

    /// Has a class try again at `time`, if not before.
    pub fn wake_by(&mut self, id: ClassId, time: Time) {
        self.set_timer(id, Some(self.classes[id.0].timer.map_or(time, |set| set.min(time))));
    }

    /// Notes that all pods of a class have its current message.
    pub fn note_message(&mut self, id: ClassId, condition: Condition, now: Time, waiting_pods: usize) {
        self.classes[id.0].told = Some(condition);
        self.classes[id.0].back_off_messages(now, waiting_pods);
        self.set_timer(id, None);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.delayed.first().map(|it| it.0).into_iter().chain(self.timers.first().map(|it| it.0)).min()
    }

    /// Activates the units and wakes the classes whose time has come.
    pub fn tick(&mut self, now: Time) {
        while let Some(&(_, id)) = self.delayed.first().filter(|(until, _)| *until <= now) {
            let Place::Delayed(order, _) = self.place(id) else { unreachable!("only delayed pods have a time") };
            self.push(order);
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.set_timer(id, None);
            if self.classes[id.0].is_empty() { self.delete(id) } else { self.wake(id) }
        }
    }

    /// Drops the classes that have no pod, without waiting for their time.
    pub fn drop_empty_classes(&mut self) {
        let empty: Vec<_> = self.classes().filter(|(_, class)| class.is_empty()).map(|(id, _)| id).collect();
        empty.into_iter().for_each(|id| self.delete(id));
    }

    fn place(&self, unit: Unit) -> Place {
        let place = match unit {
            Unit::Pod(PodId(at)) => self.pod_places.get(at),
            Unit::Gang(GangId(at)) => self.gang_places.get(at),
        };
        place.copied().unwrap_or_default()
    }

    /// Returns the place that it had.
    fn set_place(&mut self, unit: Unit, place: Place) -> Place {
        let (places, at) = match unit {
            Unit::Pod(PodId(at)) => (&mut self.pod_places, at),
            Unit::Gang(GangId(at)) => (&mut self.gang_places, at),
        };
        if places.len() <= at {
            places.resize(at + 1, Place::Out);
        }
        std::mem::replace(&mut places[at], place)
    }

    fn join(&mut self, order: Order, id: ClassId) {
        self.classes[id.0].members.insert(order);
        self.parked += 1;
        self.set_place(order.unit, Place::Parked(order, id));
    }

    fn send_scout(&mut self, id: ClassId) {
        let class = &mut self.classes[id.0];
        class.scout = class.members.pop_first();
        let Some(scout) = class.scout else { return self.retire_if_empty(id) };
        self.parked -= 1;
        self.active.insert(scout);
        self.set_place(scout.unit, Place::Scouting(scout, id));
    }

    fn dissolve(&mut self, id: ClassId) {
        let class = &mut self.classes[id.0];
        self.parked -= class.members.len();
        class.reads.drain(..).for_each(|read| _ = self.readers.remove(&(read, id)));
        class.scout.iter().for_each(|scout| _ = self.active.remove(scout));
        for order in std::mem::take(&mut class.members).into_iter().chain(class.scout.take()) {
            self.active.insert(order);
            self.set_place(order.unit, Place::Active(order));
        }
        self.retire_if_empty(id);
    }

    /// An empty class stays until it may next speak, so that pods which come straight back are not reported again.
    fn retire_if_empty(&mut self, id: ClassId) {
        if self.classes[id.0].is_empty() {
            self.outdate(id);
        }
    }

    fn delete(&mut self, id: ClassId) {
        self.dissolve(id);
        self.set_timer(id, None);
        self.by_key.remove(&self.classes.remove(id.0).key);
    }

    fn set_timer(&mut self, id: ClassId, time: Option<Time>) {
        let old = std::mem::replace(&mut self.classes[id.0].timer, time);
        if old != time {
            if let Some(old) = old {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(time.map(|time| (time, id)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::time::Duration;

    use super::*;

    fn order(id: usize, rank: i64) -> Order {
        Order {
            first: Reverse(false),
            rank: Reverse(rank),
            arrival: id as u64,
            unit: Unit::Pod(PodId(id)),
            queue: None,
        }
    }

    fn drain(queue: &mut Queue) -> Vec<usize> {
        std::iter::from_fn(|| queue.pop(None)).filter_map(Unit::pod).map(|id| id.0).collect()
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
        assert_eq!(queue.pop(None), Some(Unit::Pod(PodId(0))));
        queue.park(order(0, 0), class, &[]);
        assert_eq!((queue.pop(None), queue.parked()), (None, 10_000));
    }

    #[test]
    fn a_woken_class_goes_on_when_its_scout_is_placed_or_deleted() {
        let (mut queue, class) = stuck(4, &[]);
        queue.wake(class);
        queue.remove(Unit::Pod(PodId(0)));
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
