//! How a change to the scheduler cache reaches the counts, the columns and the waiting pods.

use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::facet::{self, Mask};
use stowage_framework::host::{Read, Store};
use stowage_framework::{Facets, NodeSet, Slot};
use stowage_model::{Name, Pod};

use super::{Bulletin, ChangeLog, Placed, SchedulerCache};
use crate::guard::guard;

/// The most reads whose last change is remembered. Beyond that, every plan is derived again.
const MOST_READS_REMEMBERED: usize = 4096;
/// The nodes for which a changed read was made are gathered in a set if they are more than this.
const FEW_READERS: usize = 16;

/// When each read last changed, so that a plan is voided only by what it read.
#[derive(Default)]
pub(super) struct ReadEpochs {
    current: u64,
    last_change: HashMap<Read, u64>,
    /// Changes up to this epoch are no longer in `last_change`.
    forgotten: u64,
}

impl ReadEpochs {
    fn record(&mut self, reads: &[Read]) {
        self.current += 1;
        if self.last_change.len() + reads.len() > MOST_READS_REMEMBERED {
            self.last_change.clear();
            self.forgotten = self.current;
        } else {
            self.last_change.extend(reads.iter().map(|read| (*read, self.current)));
        }
    }
}

impl SchedulerCache {
    pub(crate) fn log(&self) -> &ChangeLog {
        &self.log
    }

    /// Grows with each change outside a transaction.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// Grows with each change to anything that `prepare` can read, in a transaction too.
    pub(crate) fn epoch(&self) -> u64 {
        self.read_epochs.current
    }

    /// Whether the answer to one of `reads` may have changed since `epoch`.
    pub(crate) fn has_changed_since(&self, epoch: u64, reads: &[Read]) -> bool {
        let ReadEpochs { last_change, forgotten, .. } = &self.read_epochs;
        epoch < *forgotten || reads.iter().any(|read| last_change.get(read).is_some_and(|changed| *changed > epoch))
    }

    /// Grows with each change that could take room from under an assumed pod.
    pub(crate) fn disturbances(&self) -> u64 {
        self.disturbances
    }

    /// Whether waiting pods must be looked over before anyone else is placed.
    pub(crate) fn has_urgent_news(&self) -> bool {
        self.news.is_urgent()
    }

    /// Whether room has been freed since [`SchedulerCache::take_news`].
    pub(crate) fn has_freed_room(&self) -> bool {
        self.news.frees_room
    }

    /// Sets the time that plugins see.
    #[inline]
    pub(crate) fn set_time(&mut self, now: crate::protocol::Time) {
        self.store.set_time(now);
        self.absorb_object_changes();
    }

    /// What has changed on nodes since the last call.
    pub(crate) fn take_news(&mut self) -> Bulletin {
        self.news.take()
    }

    /// The same, when nobody is waiting to hear it.
    pub(crate) fn drop_news(&mut self) {
        self.news.clear();
    }

    /// A read whose answer has changed. Each change is given once.
    pub(crate) fn take_changed_read(&mut self) -> Option<Read> {
        self.news.reads.pop()
    }

    /// Starts a transaction. Its changes reach columns and counts, wake nobody, and must all be undone before it ends.
    pub(crate) fn begin_transaction(&mut self) {
        self.transactions += 1;
    }

    pub(crate) fn end_transaction(&mut self) {
        self.transactions -= 1;
    }

    pub(crate) fn in_transaction(&self) -> bool {
        self.transactions > 0
    }

    /// Says whether what is judged from now on is a question from outside, on which no waiting pod depends.
    pub(crate) fn set_explaining(&mut self, is_explaining: bool) {
        self.is_explaining = is_explaining;
    }

    /// Runs `work`, which finds that a unit must wait, and keeps what it reads for nodes as grounds to try that again.
    pub(crate) fn citing<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.is_explaining { work() } else { self.store.node_reads().citing(work) }
    }

    /// Changes the store, and passes on what that changed.
    pub(crate) fn change_objects(&mut self, change: impl FnOnce(&mut Store)) {
        change(&mut self.store);
        // Only scores read samples, so their columns hear of it and no waiting pod does.
        for node in self.store.take_resampled() {
            if let Some(slot) = self.live_slot(&node) {
                self.nodes.forget_digests(slot);
                self.log.record(slot, facet::Samples::MASK, self.nodes.capacity());
            }
        }
        self.absorb_object_changes();
    }

    pub(super) fn charge(&mut self, pod: Arc<Pod>, slot: Slot) {
        let priority = pod.spec().priority;
        if self.accounts().is_some() && !self.has_pods_below(i64::from(priority) + 1) {
            self.tell_of_leaving_pods();
        }
        *self.pods_by_priority.entry(priority).or_default() += 1;
        if pod.terminating {
            *self.terminating_by_node.entry(slot).or_default() += 1;
        }
        self.count(&pod, slot, true);
        self.nodes.add_pod(slot, pod);
    }

    pub(super) fn discharge(&mut self, Placed { pod, slot, .. }: &Placed) {
        let priority = pod.spec().priority;
        match self.pods_by_priority.get_mut(&priority) {
            Some(pods) if *pods > 1 => *pods -= 1,
            _ => _ = self.pods_by_priority.remove(&priority),
        }
        if pod.terminating {
            match self.terminating_by_node.get_mut(slot) {
                Some(pods) if *pods > 1 => *pods -= 1,
                _ => _ = self.terminating_by_node.remove(slot),
            }
        }
        self.count(pod, *slot, false);
        self.nodes.remove_pod(*slot, pod);
    }

    /// A queued unit that outranks no pod looks for no victims. Once it outranks one, it may also claim the room of other
    /// queues' pods that are leaving, on any node.
    fn tell_of_leaving_pods(&mut self) {
        let evicted = self.being_evicted.iter().filter_map(|uid| Some(self.placed.get(uid)?.slot));
        let slots: Vec<_> = evicted.chain(self.terminating_by_node.keys().copied()).collect();
        slots.into_iter().for_each(|slot| self.tell(slot, facet::Pods::MASK, true));
    }

    fn count(&mut self, pod: &Pod, slot: Slot, present: bool) {
        let mut facets = facet::Usage::MASK | facet::Pods::MASK;
        if !pod.spec().host_ports.is_empty() {
            facets |= facet::Ports::MASK;
        }
        self.changed(slot, facets, !present);
        let stamp = (!self.in_transaction()).then_some(self.version);
        self.news.frees_room |= self.count_index.count(pod, slot, present, stamp, &mut self.store);
        self.count_requests(pod, present);
        self.count_mounts(pod, present);
    }

    fn count_requests(&mut self, pod: &Pod, present: bool) {
        for sums in &self.sums {
            // A panic leaves the pod out of the sum, both when it comes and when it goes.
            if let Ok(Some(key)) = guard(|| sums.key(&pod.template)) {
                self.store.count_requests(sums, key, &pod.spec().requests, present);
            }
        }
    }

    /// Whether the pod is pending, and yet counts in sums of requests because it is nominated.
    pub(crate) fn is_summed_as_nominee(&self, pod: &Pod) -> bool {
        !self.sums.is_empty() && self.is_nominated(&pod.uid)
    }

    /// Runs `work` with the pod's own nomination left out of the sums.
    pub(crate) fn without_own_nomination<T>(&mut self, pod: &Pod, work: impl FnOnce(&mut Self) -> T) -> T {
        let nominee = self.is_summed_as_nominee(pod).then(|| self.nominations.of(&pod.uid)).flatten();
        let Some(nominee) = nominee.map(|(nominee, _)| Arc::clone(nominee)) else { return work(self) };
        self.begin_transaction();
        self.count_requests(&nominee, false);
        let result = work(self);
        self.count_requests(&nominee, true);
        self.absorb_object_changes();
        self.end_transaction();
        result
    }

    fn count_mounts(&mut self, pod: &Pod, present: bool) {
        for claim in &pod.template.claims {
            self.store.count_mount(pod.namespace(), &claim.name, present);
        }
        for disk in pod.spec().inline_volumes.iter().filter_map(|volume| volume.disk.as_ref()) {
            self.store.count_mount(&Name::default(), &disk.handle, present);
        }
        self.absorb_object_changes();
    }

    /// A nominated pod's rules, requests and mounts must be known to `prepare`, since filters will meet the pod.
    pub(super) fn nomination_changed(&mut self, pod: &Pod, node: &Name, present: bool) {
        self.count_index.count_rules(&pod.template, present, &mut self.store);
        self.count_requests(pod, present);
        self.count_mounts(pod, present);
        self.account_nomination(&pod.uid);
        if let Some(slot) = self.live_slot(node) {
            // Columns leave nominations out, but proposals and waiting pods depend on them in every filter.
            self.log.record(slot, facet::Pods::MASK, self.nodes.capacity());
            self.version += u64::from(!self.in_transaction());
            self.tell(slot, facet::Usage::MASK | facet::Pods::MASK | facet::Ports::MASK, !present);
        }
    }

    pub(super) fn changed(&mut self, slot: Slot, facets: Mask, frees_room: bool) {
        self.nodes.forget_digests(slot);
        self.log.record(slot, facets, self.nodes.capacity());
        self.version += u64::from(!self.in_transaction());
        self.tell(slot, facets, frees_room);
    }

    pub(super) fn tell(&mut self, slot: Slot, facets: Mask, frees_room: bool) {
        if !self.in_transaction() {
            self.news.record(slot, facets, frees_room);
        }
    }

    /// Marks each node for which a changed object was read as changed itself.
    #[inline]
    pub(super) fn absorb_object_changes(&mut self) {
        if self.store.has_changes() {
            self.absorb_changed_reads();
        }
    }

    #[inline(never)]
    fn absorb_changed_reads(&mut self) {
        self.version += u64::from(!self.in_transaction());
        let first = self.news.reads.len();
        self.store.take_changes(&mut self.news.reads);
        self.read_epochs.record(&self.news.reads[first..]);
        // One change often alters several reads, which were made for the same nodes.
        let mut many = None;
        for at in first..self.news.reads.len() {
            let (read, record) = (self.news.reads[at], self.store.node_reads());
            // After a transaction nobody looks at the node again, so its readers must stay on record.
            let (slots, was_cited) =
                if self.in_transaction() { (record.nodes(read), false) } else { record.take(read) };
            self.news.touches_message |= was_cited;
            match slots {
                Some(slots) if slots.len() > FEW_READERS => {
                    slots.add_to(many.get_or_insert_with(|| NodeSet::with_capacity(self.nodes.capacity())));
                }
                Some(slots) => self.read_changed(slots.iter()),
                None => {}
            }
        }
        match many {
            Some(nodes) if nodes.len() > self.nodes.capacity() / 2 => self.read_changed_widely(&nodes),
            Some(nodes) => self.read_changed(nodes.iter()),
            None => {}
        }
        if self.in_transaction() {
            return self.news.reads.truncate(first);
        }
        self.news.facets |= facet::Objects::MASK;
        if self.store.node_reads().count() > 65_536 + 16 * self.nodes.capacity() + 4 * self.store.len() {
            self.forget_node_reads();
        }
    }

    /// Drops the record of reads, in which those of absent objects pile up, and has every node read afresh.
    fn forget_node_reads(&mut self) {
        self.news.touches_message |= self.store.node_reads().clear();
        self.read_changed_widely(&self.nodes.live().clone());
    }

    fn read_changed(&mut self, slots: impl Iterator<Item = Slot>) {
        let capacity = self.nodes.capacity();
        for slot in slots {
            self.nodes.forget_digests(slot);
            self.log.record(slot, facet::Objects::MASK, capacity);
            self.tell(slot, facet::Objects::MASK, false);
        }
    }

    /// Listing most nodes would only push other changes out of the log: no column catches up on so many.
    fn read_changed_widely(&mut self, nodes: &NodeSet) {
        self.log.record_widespread(facet::Objects::MASK, self.nodes.capacity());
        self.store.node_reads().take_digested(nodes).into_iter().for_each(|slot| self.nodes.forget_digests(slot));
        if !self.in_transaction() {
            self.news.record_objects_of(nodes);
        }
    }
}
