//! The room that is held for writes that the referee has let through.
//!
//! The API server may still refuse such a write, and tells us nothing. So the room is held until the watch settles the
//! matter, or until a read that begins after the server must have given up shows that the write was not stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use smallvec::SmallVec;
use stowage_framework::Write;
use stowage_model::{AnyObject, Api, Meta, Name, Pod, Uid, Version};

use crate::evaluator::Evaluator;
use crate::handle::Handle;
use crate::protocol::{Command, Ticket, Time, WriteOutcome};

/// The API server gives up on a write after 34 s.
const LONGEST_WRITE: Duration = Duration::from_secs(35);
/// The pause after a read that settled nothing.
const READ_PERIOD: Duration = Duration::from_secs(15);
/// Beyond this many, a write that is let through holds no room.
const MOST_APPROVALS: usize = 16_384;

/// The approvals are numbered in the order in which they were given.
type Number = u64;

enum Held {
    /// The cache holds a copy of the pod under another UID. So the pod itself, which may be one of ours that an earlier
    /// leader is binding, keeps its own state; and it can hold room on two nodes, while either binding may land.
    Binding { pod: Arc<Pod>, node: Name, stand_in: Arc<Pod> },
    /// The object as it will be, laid over the watched one.
    Write { object: Arc<dyn AnyObject>, overlay: u64 },
}

impl Held {
    fn target(&self) -> (&'static Api, Meta) {
        match self {
            Self::Binding { pod, .. } => {
                let (namespace, name, uid) = (pod.namespace().clone(), pod.name.clone(), pod.uid.clone());
                (&Api::PODS, Meta { namespace, name, uid, version: pod.version })
            }
            Self::Write { object, .. } => (object.kind().api, object.identity().clone()),
        }
    }
}

enum Wait {
    Until(Time),
    ForRead(Ticket),
}

struct Approval {
    held: Held,
    /// The latest version of its pod or object that is known not to include the write.
    unwritten_at: Version,
    wait: Wait,
}

#[derive(Default)]
pub(super) struct Approvals {
    all: BTreeMap<Number, Approval>,
    /// By the UID of their pod or object.
    by_uid: HashMap<Uid, SmallVec<[Number; 1]>>,
    timers: BTreeSet<(Time, Number)>,
    reads: HashMap<Ticket, Number>,
    given: Number,
}

impl Approvals {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn stand_ins_of(&self, uid: &Uid) -> impl Iterator<Item = &Arc<Pod>> {
        self.numbers_of(uid).into_iter().filter_map(|number| match &self.all[&number].held {
            Held::Binding { stand_in, .. } => Some(stand_in),
            Held::Write { .. } => None,
        })
    }

    pub fn hold_binding(&mut self, pod: &Arc<Pod>, node: &Name, handle: &mut Handle<'_>) {
        for number in self.numbers_of(&pod.uid) {
            if matches!(&self.all[&number].held, Held::Binding { node: earlier, .. } if earlier == node) {
                self.release(number, handle.evaluator);
            }
        }
        if self.all.len() < MOST_APPROVALS {
            let uid = format!("approval-{}", self.given).into();
            let stand_in = Arc::new(Pod { uid, json: None, ..Pod::clone(pod) });
            handle.evaluator.cache_mut().place_stand_in(Arc::clone(&stand_in), node);
            self.insert(Held::Binding { pod: Arc::clone(pod), node: node.clone(), stand_in }, handle.now);
        }
    }

    pub fn hold_write(&mut self, object: &Arc<dyn AnyObject>, handle: &mut Handle<'_>) {
        if self.all.len() < MOST_APPROVALS {
            let overlay = handle.evaluator.lay_over(object);
            self.insert(Held::Write { object: Arc::clone(object), overlay }, handle.now);
            self.release_settled_writes(Some(&object.identity().uid), handle.evaluator);
        }
    }

    pub fn note_unbound(&mut self, pod: &Pod) {
        for number in self.numbers_of(&pod.uid) {
            let approval = self.all.get_mut(&number).expect("an indexed approval");
            approval.unwritten_at = approval.unwritten_at.max(pod.version);
        }
    }

    pub fn release_all_of(&mut self, uid: &Uid, evaluator: &mut Evaluator) {
        for number in self.numbers_of(uid) {
            self.release(number, evaluator);
        }
    }

    /// Releases the writes, to the object `uid` or to any, that the watch has overtaken.
    pub fn release_settled_writes(&mut self, uid: Option<&Uid>, evaluator: &mut Evaluator) {
        for number in uid.map_or_else(|| self.all.keys().copied().collect(), |uid| self.numbers_of(uid)) {
            if self.is_settled_write(number, evaluator) {
                self.release(number, evaluator);
            }
        }
    }

    pub fn read_overdue(&mut self, handle: &mut Handle<'_>) {
        while let Some(&(time, number)) = self.timers.first().filter(|(time, _)| *time <= handle.now) {
            self.timers.remove(&(time, number));
            let approval = self.all.get_mut(&number).expect("an approval with a timer");
            // An edit that changes nothing is a read, and unlike `Command::Read` its reply says which read it answers.
            let (api, target) = approval.held.target();
            let writes = vec![Write::update(api, &target, |_| Ok(()))];
            let ticket = handle.outbox.ask(|ticket| Command::Write { ticket, writes });
            approval.wait = Wait::ForRead(ticket);
            self.reads.insert(ticket, number);
        }
    }

    pub fn was_read(&mut self, ticket: Ticket, outcome: &WriteOutcome, handle: &mut Handle<'_>) {
        let Some(number) = self.reads.remove(&ticket) else { return };
        let version = outcome.versions.first();
        let was_not_stored = version.is_some_and(|version| *version <= self.all[&number].unwritten_at);
        if was_not_stored || self.is_settled_write(number, handle.evaluator) {
            return self.release(number, handle.evaluator);
        }
        let approval = self.all.get_mut(&number).expect("an approval that is being read");
        // The read may have failed because the pod is gone, which a watch that never showed it will not tell.
        if let (None, Held::Binding { pod, .. }) = (version, &approval.held) {
            handle.outbox.send(Command::Read(Arc::clone(pod)));
        }
        approval.wait = Wait::Until(handle.now + READ_PERIOD);
        self.timers.insert((handle.now + READ_PERIOD, number));
    }

    fn is_settled_write(&self, number: Number, evaluator: &Evaluator) -> bool {
        matches!(&self.all[&number].held, Held::Write { object, .. } if evaluator.cache().store().is_past(&**object))
    }

    fn numbers_of(&self, uid: &Uid) -> SmallVec<[Number; 1]> {
        self.by_uid.get(uid).cloned().unwrap_or_default()
    }

    fn insert(&mut self, held: Held, now: Time) {
        let (_, Meta { uid, version, .. }) = held.target();
        let number = self.given;
        self.given += 1;
        self.by_uid.entry(uid).or_default().push(number);
        self.timers.insert((now + LONGEST_WRITE, number));
        self.all.insert(number, Approval { held, unwritten_at: version, wait: Wait::Until(now + LONGEST_WRITE) });
    }

    fn release(&mut self, number: Number, evaluator: &mut Evaluator) {
        let Approval { held, wait, .. } = self.all.remove(&number).expect("an approval is released once");
        match wait {
            Wait::Until(time) => _ = self.timers.remove(&(time, number)),
            Wait::ForRead(ticket) => _ = self.reads.remove(&ticket),
        }
        let (_, Meta { uid, .. }) = held.target();
        let numbers = self.by_uid.get_mut(&uid).expect("an indexed approval");
        numbers.retain(|other| *other != number);
        if numbers.is_empty() {
            self.by_uid.remove(&uid);
        }
        let cache = evaluator.cache_mut();
        match held {
            Held::Binding { stand_in, .. } => cache.remove_stand_in(&stand_in.uid),
            Held::Write { object, overlay } => cache.change_objects(|store| store.settle(overlay, &object, None)),
        }
    }
}
