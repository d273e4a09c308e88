//! FairShare: teams share the cluster through Queues, with guarantees, limits and weights.
//!
//! One figure, a queue's *share*, decides both who starts next and who may be evicted for whom. `books` keeps the
//! accounts, `turns` picks the next queue, `ranking` and `reclaim` decide evictions, and `limits` admission.

mod absentees;
mod books;
mod charge;
mod limits;
mod membership;
mod ranking;
mod reclaim;
mod share;
mod status;
mod tree;
mod turns;

use std::sync::Arc;
use std::time::SystemTime;

use stowage_framework::{
    Accounts, Cluster, Consent, Entitlement, Head, Objects, Plugin, QueueId, QueueReport, Refusal, Sharing, Standing,
    Write,
};
use stowage_model::workloads::Namespace;
use stowage_model::{Name, Pod, Queue, Uid};

use crate::NoArgs;
use crate::dynamic_resources::DeviceCounter;
use books::Books;
use tree::{ROOT, Tree};

pub(crate) fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().watches::<Queue>().watches::<Namespace>().sharing(FairShare))
}

struct FairShare;

impl Sharing for FairShare {
    fn accounts(&self, objects: Objects<'_>) -> Option<Box<dyn Accounts>> {
        let queues = objects.all::<Queue>();
        // Queues that cannot be read may have limits, so the pods that name one must wait.
        if queues.is_empty() && objects.unavailable::<Queue>().is_none() {
            return None;
        }
        let tree = Tree::new(&queues);
        Some(Box::new(Queues {
            turns: turns::Turns::new(&tree),
            books: Books::new(tree),
            reclaim: reclaim::Reclaim::default(),
            statuses: status::Statuses::default(),
            devices: DeviceCounter::default(),
        }))
    }
}

struct Queues {
    books: Books,
    turns: turns::Turns,
    reclaim: reclaim::Reclaim,
    statuses: status::Statuses,
    devices: DeviceCounter,
}

impl Accounts for Queues {
    fn file(&mut self, pod: &Arc<Pod>, standing: Standing, objects: Objects<'_>) -> Option<QueueId> {
        let entry = self.books.file(pod, standing, objects);
        (entry.queue != ROOT && entry.refusal.is_none()).then_some(QueueId(entry.queue as u32))
    }

    fn update(&mut self, pod: &Arc<Pod>, standing: Standing, objects: Objects<'_>) {
        self.books.update(pod, standing, objects.now());
    }

    fn remove(&mut self, uid: &Uid, objects: Objects<'_>) {
        self.books.remove(uid, objects.now());
    }

    fn survey(&mut self, cluster: Cluster<'_>) {
        self.books.set_capacity(charge::capacity(cluster, &self.devices));
    }

    fn set_head(&mut self, queue: QueueId, head: Option<Head<'_>>) {
        self.turns.set_head(queue.0 as usize, head, &self.books);
    }

    fn pick(&mut self) -> Option<QueueId> {
        self.turns.pick(&self.books).map(|queue| QueueId(queue as u32))
    }

    fn admit(&self, unit: &[Arc<Pod>]) -> Result<(), Refusal> {
        limits::admit(unit, &self.books)
    }

    fn victims_for_admission(
        &self,
        unit: &[Arc<Pod>],
        going: &[Arc<Pod>],
        may_evict: &dyn Fn(&Pod) -> bool,
        objects: Objects<'_>,
    ) -> Option<Vec<Arc<Pod>>> {
        limits::victims(unit, going, self.may_reclaim(&unit[0], objects), may_evict, &self.books, objects)
    }

    fn consent(&self, pod: &Pod, victim: &Pod, objects: Objects<'_>) -> Consent {
        self.reclaim.consent(pod, victim, &self.books, objects.now())
    }

    fn overdue_at(&self, victim: &Pod, objects: Objects<'_>) -> Option<SystemTime> {
        Some(crate::default_preemption::overdue_at(victim, objects.now()))
    }

    fn may_reclaim(&self, pod: &Pod, objects: Objects<'_>) -> bool {
        self.reclaim.may_reclaim(pod, &self.books, objects)
    }

    fn respects_nomination(&self, pod: &Pod, nominee: &Pod) -> bool {
        match self.books.queue_of(nominee) {
            ROOT => !reclaim::may_evict_unqueued(pod, nominee),
            queue => queue != self.books.queue_of(pod),
        }
    }

    fn entitlement(&self, pod: &Pod) -> Entitlement {
        self.books.entry(pod).map(|entry| reclaim::entitlement(entry, &self.books)).unwrap_or_default()
    }

    fn eviction_cause(&self, pod: &Pod, victim: &Pod, objects: Objects<'_>) -> Option<String> {
        self.reclaim.cause(pod, victim, &self.books, objects.now())
    }

    fn statuses(&mut self, most: usize, has_failed: bool, objects: Objects<'_>) -> Vec<Write> {
        self.statuses.writes(most, has_failed, &self.books, objects)
    }

    fn queue_name(&self, pod: &Pod) -> Option<Name> {
        self.books.entry(pod)?.named.clone()
    }

    fn reports(&self) -> Vec<QueueReport> {
        self.books.tree().listed().map(|queue| status::report(queue, &self.books)).collect()
    }

    fn starting_order(&self, units: &[&Pod]) -> Vec<usize> {
        turns::starting_order(units, &self.books)
    }
}
