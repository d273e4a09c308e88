//! The reader through which plugins reach objects other than the pod and the node.

use std::cell::RefCell;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use stowage_model::{Kind, Name, Object, Pod, Resources, Uid};

use crate::host::{Read, Shelf, Store};
use crate::{Gang, GangKey, Member, Minimum, Refusal, RequestSums, Slot, Survey};

/// Reads watched objects, with what has been reserved but not yet seen laid over them.
///
/// Each read is recorded, absence included. When its answer changes, what was derived from it is derived again, and
/// pods that were waiting are tried again. So read no more than is needed: by name if possible, else by tag.
///
/// Reading a kind that no plugin [watches](crate::Plugin::watches) is a mistake in the plugin, and panics.
#[derive(Clone, Copy)]
pub struct Objects<'a> {
    store: &'a Store,
    reader: Reader<'a>,
}

#[derive(Clone, Copy)]
enum Reader<'a> {
    Nobody,
    List(&'a RefCell<Vec<Read>>),
    Node(Slot),
    Supposing(&'a Supposed<'a>),
    Digesting(&'a Digesting),
}

/// The node that is being digested, and what has been read for that so far.
pub(crate) struct Digesting {
    pub slot: Slot,
    pub reads: RefCell<Vec<Read>>,
}

/// What a trial on a copy of one node supposes.
#[doc(hidden)]
pub struct Supposed<'a> {
    /// The node.
    pub slot: Slot,
    /// The pods that have been taken off it.
    pub gone: &'a [Uid],
    /// The nominated pods that have been put on it.
    pub nominees: &'a [Arc<Pod>],
}

impl Store {
    /// A reader that records nothing.
    pub fn objects(&self) -> Objects<'_> {
        Objects { store: self, reader: Reader::Nobody }
    }

    /// A reader that records in `reads`.
    pub fn objects_into<'a>(&'a self, reads: &'a RefCell<Vec<Read>>) -> Objects<'a> {
        Objects { store: self, reader: Reader::List(reads) }
    }

    /// A reader that records its reads as part of the node in `slot`.
    #[inline]
    pub fn objects_for(&self, slot: Slot) -> Objects<'_> {
        Objects { store: self, reader: Reader::Node(slot) }
    }

    pub(crate) fn objects_digesting<'a>(&'a self, digesting: &'a Digesting) -> Objects<'a> {
        Objects { store: self, reader: Reader::Digesting(digesting) }
    }

    /// A reader that records its reads as part of a node, for a copy of that node.
    pub fn objects_supposing<'a>(&'a self, supposed: &'a Supposed<'a>) -> Objects<'a> {
        Objects { store: self, reader: Reader::Supposing(supposed) }
    }
}

/// The latest samples of one node, of the kinds that are [polled](stowage_model::Polling).
#[derive(Clone, Copy)]
pub struct NodeSamples<'a> {
    store: &'a Store,
    node: &'a Name,
}

impl<'a> NodeSamples<'a> {
    /// The node's sample, unless it has none that is fresh. Some plugin must [watch](crate::Plugin::watches) the kind.
    pub fn get<T: Object>(self) -> Option<&'a T> {
        const { assert!(T::POLLING.is_some(), "a kind that is watched is read through the facet Objects") };
        self.store.shelf(Kind::of::<T>()).get("", self.node)?.downcast_ref()
    }
}

impl<'a> Objects<'a> {
    pub(crate) fn samples_of(self, node: &'a Name) -> NodeSamples<'a> {
        NodeSamples { store: self.store, node }
    }

    #[inline]
    fn watched<T: Object>(self) -> &'a Shelf {
        const { assert!(T::POLLING.is_none(), "a kind that is polled is read by scores, through the facet Samples") };
        self.store.shelf(Kind::of::<T>())
    }

    /// The object called `name`. A cluster-wide one has an empty `namespace`.
    pub fn get<T: Object>(self, namespace: &str, name: &str) -> Option<&'a T> {
        self.record(|| Read::object(T::API.plural, namespace, name));
        self.watched::<T>().get(namespace, name)?.downcast_ref()
    }

    /// The objects that have the [tag](Object::tags) made of these three, by namespace and name.
    pub fn tagged<T: Object>(
        self,
        index: &'static str,
        first: &Name,
        second: &Name,
    ) -> impl Iterator<Item = &'a T> + Clone + use<'a, T> {
        let words = (index, first.as_str(), second.as_str());
        let read = Read::tag(T::API.plural, words);
        self.record(|| read);
        self.watched::<T>().tagged(read, words).iter().filter_map(|object| object.downcast_ref())
    }

    /// Every object of the kind, by namespace and name.
    pub fn all<T: Object>(self) -> Vec<&'a T> {
        self.record(|| Read::kind(T::API.plural));
        self.watched::<T>().sorted().into_iter().filter_map(|object| object.downcast_ref()).collect()
    }

    /// Whether a placed pod mounts the PersistentVolumeClaim called `claim`.
    pub fn is_claim_mounted(self, namespace: &Name, claim: &Name) -> bool {
        self.record(|| Read::mount(namespace, claim));
        self.store.is_mounted(namespace, claim)
    }

    /// Whether a placed pod names the disk with this CSI handle directly, without a claim.
    pub fn is_disk_mounted(self, handle: &Name) -> bool {
        self.is_claim_mounted(&Name::default(), handle)
    }

    /// What the placed and nominated pods request in all, of those that `sums` files under `key`.
    pub fn requested(self, sums: &RequestSums, key: &Name) -> &'a Resources {
        static NOTHING: LazyLock<Resources> = LazyLock::new(Resources::default);
        self.record(|| Read::sum(sums.id(), key));
        self.store.requested(sums, key).unwrap_or(&NOTHING)
    }

    /// What `survey` found when it was last taken, if it has been.
    pub fn surveyed<T: Send + Sync + 'static>(self, survey: &Survey<T>) -> Option<Arc<T>> {
        self.record(|| Read::survey(survey.erased().id()));
        Arc::clone(self.store.findings(survey.erased())?).downcast().ok()
    }

    /// The store and the node that it records reads for, if digests are to be kept there.
    #[inline]
    pub(crate) fn keeper_of_digests(self) -> Option<(&'a Store, Slot)> {
        match self.reader {
            Reader::Node(slot) if self.store.keeps_digests => Some((self.store, slot)),
            _ => None,
        }
    }

    /// Whether `pod` belongs to a gang. That follows from its template, so no read is recorded.
    pub fn is_in_gang(self, pod: &Pod) -> bool {
        self.gang_key_of(pod).is_some()
    }

    /// The name of the gang of `pod`. No read is recorded either.
    pub fn gang_key_of(self, pod: &Pod) -> Option<&'a GangKey> {
        self.store.gangs().of(&pod.uid).map(|(indexed, _)| indexed.gang.key())
    }

    /// The gang of `pod`, and the pod's entry in it.
    pub fn gang_of(self, pod: &Pod) -> Option<(&'a Gang, &'a Member)> {
        let (indexed, member) = self.store.gangs().of(&pod.uid)?;
        self.record(|| indexed.read);
        Some((&indexed.gang, member))
    }

    /// Every gang that has a member, in no fixed order.
    pub fn gangs(self) -> impl Iterator<Item = &'a Gang> {
        self.record(Read::gangs);
        self.store.gangs().iter().map(|indexed| &indexed.gang)
    }

    /// The gang's [minimum](crate::Grouping::minimum), if it has one that can be read.
    pub fn minimum_of(self, gang: &Gang) -> Option<Minimum> {
        self.store.gangs().get(gang.key())?.grouping.minimum(gang, self).ok()?
    }

    /// Whether a trial has evicted the pod with this UID from the node that is being judged, so that the devices which
    /// only it uses count as free. That is so only in trials for gangs and for pods in a queue.
    #[inline]
    pub fn is_supposed_gone(self, uid: &Uid) -> bool {
        let evicted_from = self.store.supposed_gone(uid);
        match self.reader {
            Reader::Supposing(supposed) => supposed.gone.contains(uid) || evicted_from == Some(supposed.slot),
            Reader::Node(slot) | Reader::Digesting(&Digesting { slot, .. }) => evicted_from == Some(slot),
            Reader::Nobody | Reader::List(_) => evicted_from.is_some(),
        }
    }

    /// The members of gangs and the queued pods that are nominated to the node that is being judged, and for whose
    /// devices the incoming pod must leave room.
    pub fn nominees(self) -> &'a [Arc<Pod>] {
        if let Reader::Supposing(supposed) = self.reader { supposed.nominees } else { &[] }
    }

    /// Whether `deadline` has come. If not, this is a read whose answer changes then.
    pub fn has_passed(self, deadline: SystemTime) -> bool {
        let deadline = deadline.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let has_passed = deadline <= self.store.clock().now();
        if !has_passed {
            self.record(Read::clock);
            self.store.clock().ring_by(deadline);
        }
        has_passed
    }

    /// The time. No read is recorded, so an answer that is kept must use [`Objects::has_passed`] instead.
    pub fn now(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.store.clock().now()
    }

    /// The [minimum](crate::Grouping::minimum) of the gang of `pod`, without a read of the gang's members.
    pub fn minimum_for(self, pod: &Pod) -> Option<Minimum> {
        self.minimum_of(&self.store.gangs().of(&pod.uid)?.0.gang)
    }

    /// Whether some plugin watches the kind, so that it may be read.
    pub fn is_watched<T: Object>(self) -> bool {
        self.store.keeps(Kind::of::<T>())
    }

    /// Fails if the kind is [unavailable](Objects::unavailable), for a plugin that would misjudge a pod without it.
    pub fn need<T: Object>(self) -> Result<(), Refusal> {
        self.unavailable::<T>()
            .map_or(Ok(()), |cause| Err(Refusal::Error(format!("{} cannot be read: {cause}", T::API.plural))))
    }

    /// Why the kind cannot be watched, such as a missing right. It then seems to have no objects, so a plugin that
    /// would misjudge a pod without them should refuse that pod with this cause.
    pub fn unavailable<T: Object>(self) -> Option<&'a str> {
        self.record(|| Read::access(T::API.plural));
        self.store.shelf(Kind::of::<T>()).unavailable()
    }

    /// Records a read of something that is not kept in the store.
    #[doc(hidden)]
    pub fn record(self, read: impl FnOnce() -> Read) {
        match self.reader {
            Reader::Nobody => {}
            Reader::List(reads) | Reader::Digesting(Digesting { reads, .. }) => reads.borrow_mut().push(read()),
            Reader::Node(slot) | Reader::Supposing(&Supposed { slot, .. }) => {
                self.store.node_reads().record(read(), slot)
            }
        }
    }
}
