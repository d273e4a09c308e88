//! Our pods, from their arrival until the watch shows them bound.

use std::cell::RefCell;
use std::collections::hash_map;
use std::ops::{Index, IndexMut};
use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use slab::Slab;
use stowage_model::{Condition, Name, Pod, Shared, Template, Uid};

use super::flight::Flight;
use crate::decide::ExtenderVerdicts;
use crate::equivalence::Plan;
use crate::queue::PodId;
use crate::{Ticket, Time};

/// The plan that the pods of one template share. It keeps their columns from eviction until the last one leaves.
type SharedPlan = Rc<RefCell<Option<Rc<Plan>>>>;

/// A condition and a nominated node.
pub(super) type Status = (Option<Condition>, Option<Name>);

pub(super) struct Entry {
    pub pod: Arc<Pod>,
    pub profile: usize,
    pub plan: SharedPlan,
    pub arrival: u64,
    /// When it was first free to be scheduled.
    pub since: Time,
    pub attempts: u32,
    /// Errors so far, which set its delay.
    pub failures: u32,
    /// We have written to it, so its status in the watch may lag behind ours.
    pub touched: bool,
    /// What we last reported, unless a binding may have voided that.
    pub reported: Option<Box<Status>>,
    /// The serial of the class whose message it has.
    pub class: u64,
    /// The reply that it waits for, outside the queue.
    pub awaits: Option<Ticket>,
    pub answer: Option<Box<Answer>>,
    /// Set while it is assumed.
    pub flight: Option<Box<Flight>>,
}

impl Entry {
    pub fn has_queued_replicas(&self) -> bool {
        // The table holds the plan too.
        Rc::strong_count(&self.plan) > 2
    }
}

/// What extenders have said, good for one attempt.
#[derive(Default)]
pub(super) struct Answer {
    pub advice: Option<ExtenderVerdicts>,
    /// The nodes where they allow preemption, with the victims.
    pub vetted: Option<Vec<(Name, Vec<Uid>)>>,
}

#[derive(Default)]
pub(super) struct Pending {
    entries: Slab<Entry>,
    by_uid: HashMap<Uid, PodId>,
    plans: HashMap<Shared<Template>, SharedPlan>,
    arrivals: u64,
}

impl Pending {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn reserve(&mut self, more: usize) {
        self.entries.reserve(more);
        self.by_uid.reserve(more);
    }

    pub fn templates(&self) -> usize {
        self.plans.len()
    }

    pub fn id(&self, uid: &Uid) -> Option<PodId> {
        self.by_uid.get(uid).copied()
    }

    pub fn get(&self, id: PodId) -> Option<&Entry> {
        self.entries.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    pub fn insert(&mut self, pod: Arc<Pod>, profile: usize, now: Time) -> PodId {
        self.arrivals += 1;
        self.by_uid.insert(pod.uid.clone(), self.entries.vacant_key());
        self.entries.insert(Entry {
            plan: Rc::clone(self.plans.entry(pod.template.clone()).or_default()),
            pod,
            profile,
            arrival: self.arrivals,
            since: now,
            attempts: 0,
            failures: 0,
            touched: false,
            reported: None,
            class: 0,
            awaits: None,
            answer: None,
            flight: None,
        })
    }

    /// Stores a newer value of a pod, and returns whether its template changed.
    pub fn update(&mut self, id: PodId, pod: Arc<Pod>) -> bool {
        let entry = &mut self.entries[id];
        let old = std::mem::replace(&mut entry.pod, pod);
        let changed = old.template != entry.pod.template;
        if changed {
            release(&mut self.plans, &old.template, &entry.plan);
            entry.plan = Rc::clone(self.plans.entry(entry.pod.template.clone()).or_default());
        }
        changed
    }

    pub fn remove(&mut self, id: PodId) -> Entry {
        let entry = self.entries.remove(id);
        self.by_uid.remove(&entry.pod.uid);
        release(&mut self.plans, &entry.pod.template, &entry.plan);
        entry
    }
}

/// Drops the table's hold on `plan` if the caller's is the only other.
fn release(plans: &mut HashMap<Shared<Template>, SharedPlan>, template: &Shared<Template>, plan: &SharedPlan) {
    if Rc::strong_count(plan) == 2
        && let hash_map::Entry::Occupied(last) = plans.entry(template.clone())
    {
        last.remove();
    }
}

impl Index<PodId> for Pending {
    type Output = Entry;

    fn index(&self, id: PodId) -> &Entry {
        &self.entries[id]
    }
}

impl IndexMut<PodId> for Pending {
    fn index_mut(&mut self, id: PodId) -> &mut Entry {
        &mut self.entries[id]
    }
}
