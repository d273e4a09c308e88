//! Watched objects, and the overlays of reservations.

use std::collections::hash_map;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use smallvec::SmallVec;
use stowage_model::{AnyObject, Kind, Meta, Name, Pod, Resources, Tag, Template, Uid, Version};

use super::reads::{NodeReads, Read, Words};
use super::{Clock, GangChange, Gangs, IndexedGang};
use crate::survey::{AnySurvey, Findings};
use crate::{Grouping, MemberState, Membership, PlacedRule, RequestSums, Slot};

type Stored = Arc<dyn AnyObject>;
type Filed = (Tag, SmallVec<[Stored; 1]>);

fn words(Tag(index, first, second): &Tag) -> Words<'_> {
    (index, first, second)
}

/// Every object that plugins can read.
pub struct Store {
    shelves: Vec<Shelf>,
    node_reads: NodeReads,
    /// How many placed pods mount each claim, by namespace and name.
    mounts: HashMap<(Name, Name), u32>,
    /// By the id of their [`RequestSums`] and their key: the requests, and how many pods make them.
    sums: HashMap<(usize, Name), (Resources, usize)>,
    gangs: Gangs,
    changes: Vec<Read>,
    clock: Clock,
    /// The pods with devices that a transaction has evicted, each with its node.
    supposed_gone: HashMap<Uid, Slot>,
    /// The nodes whose samples have changed.
    resampled: Vec<Name>,
    /// By the id of their survey.
    findings: HashMap<usize, Findings>,
    /// Whether nodes keep their [digests](crate::Digest). On the plain path they do not.
    pub keeps_digests: bool,
}

pub(crate) struct Shelf {
    kind: Kind,
    by_namespace: HashMap<Name, HashMap<Name, Entry>>,
    /// Each tag under its read, so that a lookup hashes it once. Each list is sorted by namespace and name.
    by_tag: HashMap<Read, SmallVec<[Filed; 1]>>,
    /// The latest version that the watch has shown of any of them.
    reached: Version,
    /// The overlays whose objects were written before the watch had shown them at all.
    unseen: Vec<Overlay>,
    unavailable: Option<String>,
    len: usize,
}

#[derive(Default)]
struct Entry {
    watched: Option<Stored>,
    /// The last one is what readers see.
    overlays: Vec<Overlay>,
}

struct Overlay {
    id: u64,
    object: Stored,
    /// The version from which the watched object includes it, once that is known.
    written: Option<Version>,
}

impl Entry {
    fn visible(&self) -> Option<&Stored> {
        self.overlays.last().map(|overlay| &overlay.object).or(self.watched.as_ref())
    }

    fn drop_overtaken_overlays(&mut self) {
        let seen = self.watched.as_ref().map(|watched| watched.identity().version);
        self.overlays.retain(|overlay| overlay.written.zip(seen).is_none_or(|(written, seen)| seen < written));
    }
}

impl Store {
    /// An empty store for these kinds.
    pub fn new(kinds: &[Kind]) -> Self {
        let shelf = |kind| Shelf {
            kind,
            by_namespace: HashMap::default(),
            by_tag: HashMap::default(),
            reached: 0,
            unseen: Vec::new(),
            unavailable: None,
            len: 0,
        };
        let shelves = [Kind::of::<PlacedRule>()].iter().chain(kinds).copied().map(shelf).collect();
        let (node_reads, mounts, sums, gangs, changes) = Default::default();
        Self {
            shelves,
            node_reads,
            mounts,
            sums,
            gangs,
            changes,
            resampled: Vec::new(),
            findings: HashMap::default(),
            keeps_digests: false,
            clock: Clock::default(),
            supposed_gone: HashMap::default(),
        }
    }

    /// Whether it keeps objects of `kind`.
    pub fn keeps(&self, kind: Kind) -> bool {
        self.shelves.iter().any(|shelf| shelf.kind == kind)
    }

    /// Whether it has an object of the kind and name of `object`.
    pub fn has_one_like(&self, object: &dyn AnyObject) -> bool {
        self.shelf(object.kind()).get(&object.identity().namespace, &object.identity().name).is_some()
    }

    /// For an `overlay` that has the version on which its write is based: whether the watch has moved on from that
    /// version, or the object is gone.
    pub fn is_past(&self, overlay: &dyn AnyObject) -> bool {
        let (shelf, meta) = (self.shelf(overlay.kind()), overlay.identity());
        match shelf.by_namespace.get(&meta.namespace).and_then(|names| names.get(&meta.name)) {
            Some(Entry { watched: Some(watched), .. }) => watched.identity().version > meta.version,
            Some(_) => shelf.reached >= meta.version,
            None => true,
        }
    }

    /// How many objects it holds.
    pub fn len(&self) -> usize {
        self.shelves.iter().map(|shelf| shelf.len).sum()
    }

    /// Whether it holds no object.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Stores what the watch shows.
    pub fn put(&mut self, object: Stored) {
        let (kind, version) = (object.kind(), object.identity().version);
        self.set_watched(object);
        self.reach(kind, version);
    }

    /// Forgets an object that is gone, with the overlays on it.
    pub fn remove(&mut self, kind: Kind, meta: &Meta) {
        self.change(kind, meta, |entry| *entry = Entry::default());
        self.reach(kind, meta.version);
    }

    /// Replaces all watched objects of `kind`. Samples that are stale beside the newest are left out: that needs no clock,
    /// so it holds for a dump of any age.
    pub fn replace(&mut self, kind: Kind, mut objects: Vec<Stored>) {
        if let Some(polling) = kind.polling {
            let newest = objects.iter().filter_map(|sample| sample.sample_time()).max().unwrap_or(0);
            objects.retain(|sample| polling.is_fresh(&**sample, newest));
        }
        let listed: HashSet<_> = objects.iter().map(|it| key(it.identity())).collect();
        let entries = self.shelf(kind).by_namespace.values().flat_map(HashMap::values);
        let watched = entries.filter_map(|entry| entry.watched.as_ref().map(|it| it.identity()));
        let mut gone: Vec<_> = watched.filter(|meta| !listed.contains(&key(meta))).cloned().collect();
        gone.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
        gone.iter().for_each(|meta| self.change(kind, meta, |entry| *entry = Entry::default()));
        let newest = objects.iter().map(|it| it.identity().version).max().unwrap_or(0);
        objects.into_iter().for_each(|object| self.set_watched(object));
        // Versions go back when the server is restored from a backup.
        self.shelf_mut(kind).reached = 0;
        self.reach(kind, newest);
    }

    /// Says why `kind` cannot be watched, or that it can.
    pub fn set_unavailable(&mut self, kind: Kind, cause: Option<String>) {
        if self.shelf(kind).unavailable != cause {
            self.shelf_mut(kind).unavailable = cause;
            self.changes.push(Read::access(kind.api.plural));
        }
    }

    /// Lays `object` over the watched one, under an `id` of the caller's.
    pub fn assume(&mut self, id: u64, object: &Stored) {
        let overlay = Overlay { id, object: Arc::clone(object), written: None };
        self.change(object.kind(), object.identity(), |entry| entry.overlays.push(overlay));
    }

    /// Keeps the overlay `id` on `object` only until the watch shows the version `written`. With none, drops it now.
    pub fn settle(&mut self, id: u64, object: &Stored, written: Option<Version>) {
        let mut is_unseen = false;
        self.change(object.kind(), object.identity(), |entry| {
            entry.overlays.retain(|overlay| overlay.id != id || written.is_some());
            entry.overlays.iter_mut().filter(|overlay| overlay.id == id).for_each(|overlay| overlay.written = written);
            entry.drop_overtaken_overlays();
            is_unseen = entry.watched.is_none() && !entry.overlays.is_empty();
        });
        if is_unseen && written.is_some() {
            self.shelf_mut(object.kind()).unseen.push(Overlay { id, object: Arc::clone(object), written });
            self.reach(object.kind(), 0);
        }
    }

    /// Notes that one placed pod more, or one fewer, mounts a claim.
    pub fn count_mount(&mut self, namespace: &Name, claim: &Name, mounted: bool) {
        match self.mounts.entry((namespace.clone(), claim.clone())) {
            hash_map::Entry::Occupied(mut pods) if mounted => return *pods.get_mut() += 1,
            hash_map::Entry::Occupied(mut pods) if *pods.get() > 1 => return *pods.get_mut() -= 1,
            hash_map::Entry::Occupied(last) => _ = last.remove(),
            hash_map::Entry::Vacant(first) if mounted => _ = first.insert(1),
            hash_map::Entry::Vacant(_) => return,
        }
        self.changes.push(Read::mount(namespace, claim));
    }

    pub(crate) fn is_mounted(&self, namespace: &Name, claim: &Name) -> bool {
        self.mounts.contains_key(&(namespace.clone(), claim.clone()))
    }

    /// Adds a pod's `requests` to the sum under `key`, or takes them away.
    pub fn count_requests(&mut self, sums: &RequestSums, key: Name, requests: &Resources, present: bool) {
        self.changes.push(Read::sum(sums.id(), &key));
        match self.sums.entry((sums.id(), key)) {
            hash_map::Entry::Occupied(last) if !present && last.get().1 == 1 => _ = last.remove(),
            hash_map::Entry::Occupied(mut sum) if !present => {
                sum.get_mut().0 -= requests;
                sum.get_mut().1 -= 1;
            }
            entry if present => {
                let (requested, pods) = entry.or_default();
                *requested += requests;
                *pods += 1;
            }
            _ => {}
        }
    }

    pub(crate) fn requested(&self, sums: &RequestSums, key: &Name) -> Option<&Resources> {
        self.sums.get(&(sums.id(), key.clone())).map(|(requested, _)| requested)
    }

    /// Stores what a survey has found.
    pub fn set_findings(&mut self, survey: &AnySurvey, findings: Findings) {
        self.findings.insert(survey.id(), findings);
        self.changes.push(Read::survey(survey.id()));
    }

    pub(crate) fn findings(&self, survey: &AnySurvey) -> Option<&Findings> {
        self.findings.get(&survey.id())
    }

    /// The size of the tables that follow from pods.
    pub fn pod_entries(&self) -> usize {
        self.sums.len() + self.gangs.entries()
    }

    /// The gangs.
    pub fn gangs(&self) -> &Gangs {
        &self.gangs
    }

    /// See [`Gangs::set`]. If `log` is given, the changes are added to it.
    #[inline]
    pub fn set_member<'g>(
        &mut self,
        pod: &Arc<Pod>,
        standing: (MemberState, Option<Slot>),
        membership: impl FnOnce(&Template) -> Option<(&'g Arc<dyn Grouping>, Membership)>,
        log: Option<&mut Vec<GangChange>>,
    ) {
        self.gangs.set(pod, standing, membership, recorder(&mut self.changes, log));
    }

    /// See [`Gangs::remove`]. If `log` is given, the change is added to it.
    #[inline]
    pub fn remove_member(&mut self, uid: &Uid, log: Option<&mut Vec<GangChange>>) {
        self.gangs.remove(uid, recorder(&mut self.changes, log));
    }

    /// The node from which a transaction has evicted a pod with devices.
    #[inline]
    pub fn supposed_gone(&self, uid: &Uid) -> Option<Slot> {
        if self.supposed_gone.is_empty() { None } else { self.supposed_gone.get(uid).copied() }
    }

    pub(crate) fn supposes_any_gone(&self) -> bool {
        !self.supposed_gone.is_empty()
    }

    /// Sets what [`Store::supposed_gone`] gives.
    pub fn suppose_gone(&mut self, uid: &Uid, from: Option<Slot>) {
        match from {
            Some(slot) => self.supposed_gone.insert(uid.clone(), slot),
            None => self.supposed_gone.remove(uid),
        };
    }

    /// The time, and the next deadline that a plugin waits for.
    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Sets the time, which is a change if a deadline has passed.
    #[inline]
    pub fn set_time(&mut self, now: std::time::Duration) {
        if self.clock.advance(now) {
            self.changes.push(Read::clock());
        }
    }

    /// Notes that something kept elsewhere has changed.
    pub fn announce(&mut self, read: Read) {
        self.changes.push(read);
    }

    /// Whether anything has changed since [`Store::take_changes`].
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Moves the reads whose answers have changed since the last call to the end of `changes`.
    pub fn take_changes(&mut self, changes: &mut Vec<Read>) {
        changes.append(&mut self.changes);
    }

    /// The nodes whose samples have changed since the last call.
    pub fn take_resampled(&mut self) -> Vec<Name> {
        std::mem::take(&mut self.resampled)
    }

    /// What has been read for which node.
    pub fn node_reads(&self) -> &NodeReads {
        &self.node_reads
    }

    #[inline]
    pub(crate) fn shelf(&self, kind: Kind) -> &Shelf {
        &self.shelves[self.position(kind)]
    }

    fn shelf_mut(&mut self, kind: Kind) -> &mut Shelf {
        let at = self.position(kind);
        &mut self.shelves[at]
    }

    #[inline]
    fn position(&self, kind: Kind) -> usize {
        let found = self.shelves.iter().position(|shelf| shelf.kind == kind);
        found.unwrap_or_else(|| panic!("{} is not watched: name it with Plugin::watches", kind.api.kind))
    }

    fn set_watched(&mut self, object: Stored) {
        let meta = object.identity().clone();
        self.change(object.kind(), &meta, |entry| {
            if entry.watched.as_ref().is_some_and(|old| old.identity().uid != meta.uid) {
                entry.overlays.retain(|overlay| overlay.object.identity().uid.is_empty());
            }
            entry.watched = Some(object);
            entry.drop_overtaken_overlays();
        });
    }

    /// Notes that the watch has come at least as far as `version`. An object that was written before that and has not
    /// been shown never will be: a relist missed its whole life.
    fn reach(&mut self, kind: Kind, version: Version) {
        let Shelf { reached, unseen, .. } = self.shelf_mut(kind);
        *reached = version.max(*reached);
        let passed: Vec<_> = unseen.extract_if(.., |overlay| overlay.written <= Some(*reached)).collect();
        passed.iter().for_each(|overlay| self.settle(overlay.id, &overlay.object, None));
    }

    fn change(&mut self, kind: Kind, meta: &Meta, edit: impl FnOnce(&mut Entry)) {
        let at = self.position(kind);
        let shelf = &mut self.shelves[at];
        let names = shelf.by_namespace.entry(meta.namespace.clone()).or_default();
        let entry = names.entry(meta.name.clone()).or_default();
        let old = entry.visible().cloned();
        edit(entry);
        let new = entry.visible().cloned();
        if new.is_none() {
            names.remove(&meta.name);
            if names.is_empty() {
                shelf.by_namespace.remove(&meta.namespace);
            }
        }
        shelf.len = shelf.len + usize::from(new.is_some()) - usize::from(old.is_some());

        let same = match (&old, &new) {
            (Some(old), Some(new)) => old.equals(&**new),
            (old, new) => old.is_none() && new.is_none(),
        };
        // A sample is found by its node alone, and no read of it is recorded.
        if kind.polling.is_some() {
            return self.resampled.extend((!same).then(|| meta.name.clone()));
        }
        let plural = kind.api.plural;
        for (object, present) in [(old, false), (new, true)] {
            let Some(object) = object else { continue };
            for tag in object.index_tags() {
                let read = Read::tag(plural, words(&tag));
                if !same {
                    self.changes.push(read);
                }
                shelf.file(read, tag, &object, present);
            }
        }
        if !same {
            self.changes.extend([Read::object(plural, &meta.namespace, &meta.name), Read::kind(plural)]);
        }
    }
}

/// Records the changes to gangs' members.
fn recorder(reads: &mut Vec<Read>, mut log: Option<&mut Vec<GangChange>>) -> impl FnMut(&IndexedGang, &Arc<Pod>, bool) {
    move |indexed, pod, matters| {
        if matters {
            reads.extend([indexed.read, Read::gangs()]);
        }
        if let Some(log) = &mut log {
            log.push(GangChange { key: indexed.gang.key().clone(), pod: Arc::clone(pod), matters });
        }
    }
}

fn key(meta: &Meta) -> (&Name, &Name) {
    (&meta.namespace, &meta.name)
}

impl Shelf {
    pub(crate) fn get(&self, namespace: &str, name: &str) -> Option<&Stored> {
        self.by_namespace.get(namespace)?.get(name)?.visible()
    }

    pub(crate) fn tagged(&self, read: Read, wanted: Words<'_>) -> &[Stored] {
        let filed = self.by_tag.get(&read).and_then(|tags| tags.iter().find(|(tag, _)| words(tag) == wanted));
        filed.map_or(&[], |(_, objects)| objects)
    }

    pub(crate) fn sorted(&self) -> Vec<&Stored> {
        let mut objects: Vec<_> =
            self.by_namespace.values().flat_map(HashMap::values).filter_map(Entry::visible).collect();
        objects.sort_unstable_by_key(|object| key(object.identity()));
        objects
    }

    pub(crate) fn unavailable(&self) -> Option<&str> {
        self.unavailable.as_deref()
    }

    fn file(&mut self, read: Read, tag: Tag, object: &Stored, present: bool) {
        let tags = self.by_tag.entry(read).or_default();
        let at = tags.iter().position(|(known, _)| *known == tag).unwrap_or_else(|| {
            tags.push((tag, SmallVec::new()));
            tags.len() - 1
        });
        let objects = &mut tags[at].1;
        match objects.binary_search_by_key(&key(object.identity()), |filed| key(filed.identity())) {
            Err(at) if present => objects.insert(at, Arc::clone(object)),
            Ok(at) if !present => drop(objects.remove(at)),
            _ => {}
        }
        tags.retain(|(_, objects)| !objects.is_empty());
        if tags.is_empty() {
            self.by_tag.remove(&read);
        }
    }
}

#[cfg(test)]
mod tests;
