//! The cohorts, the counts, and the index that joins them.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::rc::{Rc, Weak};

use ahash::{HashMap, RandomState};
use slab::Slab;
use smallvec::SmallVec;
use stowage_framework::host::{Nodes, Store};
use stowage_framework::{Count, PlacedRule, PodQuery, Slot};
use stowage_model::{Kind, Meta, Object, Pod, PodAffinityRule, Shared, Template};

use super::domain_count::{DomainCount, Figures};
use super::layout::{Layout, Layouts};
use super::regrouping::Regrouping;
use super::tags::{self, Tag};
use crate::table::Table;

/// A count that no pod needs is dropped once this many others have been made since its last use.
const IDLE_COUNTS: u64 = 256;

/// A count is wide if more cohorts than this may be in it. Many placements must update it, so it is dropped sooner.
const WIDE_COHORTS: usize = 64;
const IDLE_WIDE_COUNTS: u64 = 16;
/// So many counts keep their figures, at a few bits a node each. The others are counted again when they are needed.
const MOST_FIGURES: usize = 4096;

/// Placed pods that no count can tell apart.
struct Cohort {
    template: Shared<Template>,
    terminating: bool,
    slots: SmallVec<[u32; 4]>,
    /// The counts that it counts in, with its weight in each.
    counts: SmallVec<[(Weak<DomainCount>, i32); 2]>,
}

impl Cohort {
    /// Starts to count in `count`, if that counts such pods. It must not have joined before.
    fn join(&mut self, count: &Rc<DomainCount>) {
        let weight = count.declared.pods.weight(&self.template, self.terminating) as i32;
        if weight > 0 {
            if self.counts.len() == self.counts.capacity() {
                self.counts.retain(|(known, _)| known.strong_count() > 0);
            }
            self.counts.push((Rc::downgrade(count), weight));
            // Nearly all its weak references are those of its cohorts.
            count.is_wide.update(|is_wide| is_wide || Rc::weak_count(count) > WIDE_COHORTS);
        }
    }

    /// Its weight in `count`, if it has joined that. The newest count is the likeliest to be asked for.
    fn joined_weight(&self, count: &Rc<DomainCount>) -> Option<i32> {
        self.counts.iter().rfind(|(known, _)| known.as_ptr() == Rc::as_ptr(count)).map(|(_, weight)| *weight)
    }
}

#[derive(Default)]
struct Cohorts {
    all: Slab<Cohort>,
    /// Those that are not terminating, and those that are.
    by_template: [HashMap<Shared<Template>, usize>; 2],
    /// By a tag that they have, and then by their namespace.
    by_tag: BTreeSet<(Tag, Tag, u32)>,
    /// `by_tag` is kept only from the first count on. Batch jobs have a cohort for each pod, and seldom any count.
    is_indexed: bool,
}

impl Cohorts {
    fn start_indexing(&mut self) {
        if !std::mem::replace(&mut self.is_indexed, true) {
            self.by_tag = self.all.iter().flat_map(|(id, cohort)| index_entries(&cohort.template, id)).collect();
        }
    }

    /// The cohorts with one of `tags` in the namespaces of `query`, some perhaps twice.
    fn candidates<'a>(&'a self, query: &'a PodQuery, tags: &'a [Tag]) -> impl Iterator<Item = usize> + 'a {
        let named = tags::namespaces(query);
        let spans = named.into_iter().flatten().map(Tag::everything_in).map(|namespace| (namespace, namespace));
        let spans = spans.chain(named.is_none().then_some(Tag::SPAN));
        let ranges =
            spans.flat_map(|(first, last)| tags.iter().map(move |tag| (*tag, first, 0)..=(*tag, last, u32::MAX)));
        ranges.flat_map(|range| self.by_tag.range(range)).map(|(.., id)| *id as usize)
    }

    fn distinct_candidates(&self, count: &DomainCount) -> Vec<usize> {
        let mut ids: Vec<_> = self.candidates(&count.declared.pods, &count.tags).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

/// Keeps every declared count current as pods come and go.
#[derive(Default)]
pub(crate) struct CountIndex {
    cohorts: Cohorts,
    counts: Table<DomainCount>,
    /// Filed within each of their namespaces, or else for any.
    counts_by_tag: HashMap<Tag, SmallVec<[Weak<DomainCount>; 2]>>,
    /// Those that were given figures.
    counted: Vec<Weak<DomainCount>>,
    layouts: Layouts,
    /// Each affinity rule of a placed pod: its name in the store, and how many have it.
    rules: HashMap<Shared<PodAffinityRule>, (Meta, usize)>,
    counts_made: u64,
    /// The wide counts made since idle ones were last dropped.
    wide_counts_made: u64,
    evictions: u64,
    audits: usize,
    hasher: RandomState,
}

impl CountIndex {
    /// The live count for `declared`, shared with all who declare an equal one.
    pub fn declare(&mut self, declared: Count) -> Rc<DomainCount> {
        if self.counts.is_crowded() {
            let horizon = self.counts_made.saturating_sub(IDLE_COUNTS);
            self.drop_counts(|count| count.last_used.get() < horizon);
        }
        if self.wide_counts_made >= IDLE_WIDE_COUNTS {
            self.wide_counts_made = 0;
            let horizon = self.counts_made - IDLE_WIDE_COUNTS;
            self.drop_counts(|count| count.is_wide.get() && count.last_used.get() < horizon);
        }
        self.cohorts.start_indexing();
        let make = |declared: Count| {
            let rarity = |tags: &Vec<Tag>| self.cohorts.candidates(&declared.pods, tags).take(64).count();
            let mut choices = Tag::choices(&declared.pods);
            let tags = if choices.len() == 1 { choices.pop() } else { choices.into_iter().rev().min_by_key(rarity) };
            let count = Rc::new(DomainCount::new(declared, tags.unwrap_or_default()));
            let candidates = self.cohorts.distinct_candidates(&count);
            count.is_wide.set(candidates.len() > WIDE_COHORTS);
            self.wide_counts_made += u64::from(count.is_wide.get());
            for id in candidates {
                self.cohorts.all[id].join(&count);
            }
            filing(&count).for_each(|tag| self.counts_by_tag.entry(tag).or_default().push(Rc::downgrade(&count)));
            self.counts_made += 1;
            count
        };
        let count =
            self.counts.intern(self.hasher.hash_one(&declared), declared, |known, new| known.declared == *new, make);
        count.last_used.set(self.counts_made);
        count
    }

    /// Gives figures to those of `counts` that have none. They last until the next call.
    #[inline]
    pub fn ready(&mut self, counts: &[Rc<DomainCount>], nodes: &Nodes) {
        while self.counted.len() > MOST_FIGURES {
            // At random, since pods that take turns would always need the oldest next. No answer depends on it.
            self.evictions += 1;
            let at = self.hasher.hash_one(self.evictions) as usize % self.counted.len();
            self.counted.swap_remove(at).upgrade().inspect(|evicted| drop(evicted.figures.take()));
        }
        for count in counts {
            if count.figures.borrow().as_ref().map(Figures::capacity) != Some(nodes.capacity()) {
                self.count_from_cohorts(count, nodes);
            }
        }
    }

    /// The plain counterpart of all this: counts by looking at every pod. Returns whether the figures differed.
    pub fn recount(&mut self, count: &DomainCount, nodes: &Nodes) -> bool {
        let pods = nodes.states().iter().map(|state| state.pods().iter().map(|pod| count.weight(pod)).sum());
        let figures = Figures::new(self.layout(count, nodes), pods.enumerate().collect());
        let differed = count.figures.borrow().as_ref().is_some_and(|old| !old.agrees_with(&figures));
        count.figures.replace(Some(figures));
        differed
    }

    /// Counts a pod in or out. `stamp` is the cache's version, or none in a transaction. Returns whether a parked class
    /// was waiting for that.
    pub fn count(&mut self, pod: &Pod, slot: Slot, present: bool, stamp: Option<u64>, store: &mut Store) -> bool {
        let id = match self.cohorts.by_template[usize::from(pod.terminating)].get(&pod.template) {
            Some(id) => *id,
            None if present => self.found_cohort(pod, store),
            None => return false,
        };
        let cohort = &mut self.cohorts.all[id];
        let mut awaited = false;
        for (count, weight) in cohort.counts.iter().filter_map(|(count, weight)| Some((count.upgrade()?, *weight))) {
            let change = if present { weight } else { -weight };
            count.figures.borrow_mut().iter_mut().for_each(|figures| figures.add(slot, change));
            count.revision.update(|revision| revision + 1);
            if let Some(stamp) = stamp {
                count.stamp.set(stamp);
                awaited |= count.waiters.get() > 0;
            }
        }
        if present {
            cohort.slots.push(slot as u32);
        } else if let Some(at) = cohort.slots.iter().rposition(|own| *own as Slot == slot) {
            cohort.slots.swap_remove(at);
            if cohort.slots.is_empty() {
                self.disband_cohort(id, store);
            }
        }
        awaited
    }

    /// Notes that one more cohort or nominated pod, or one fewer, has the affinity rules of `pod`.
    pub fn count_rules(&mut self, pod: &Template, present: bool, store: &mut Store) {
        for rule in &pod.spec.pod_affinity {
            match self.rules.entry(rule.clone()) {
                Entry::Occupied(mut known) if present => known.get_mut().1 += 1,
                Entry::Occupied(mut known) if known.get().1 > 1 => known.get_mut().1 -= 1,
                Entry::Occupied(last) => store.remove(Kind::of::<PlacedRule>(), &last.remove().0),
                Entry::Vacant(first) => {
                    let placed = PlacedRule::new(rule.clone());
                    first.insert((placed.meta().clone(), 1));
                    store.put(placed);
                }
            }
        }
    }

    /// Voids the figures of the counts that a change to a node bears on. `stamp` is the cache's version after it.
    pub fn regroup(&mut self, change: &Regrouping, stamp: u64) {
        self.void(change, |count| count.stamp.set(stamp));
    }

    fn void(&mut self, change: &Regrouping, also: impl Fn(&DomainCount)) {
        self.layouts.drop_altered(change);
        for (count, _) in self.counts.iter().filter(|(it, _)| change.alters(&it.declared.domains, &it.declared.scope)) {
            count.figures.take();
            count.revision.update(|revision| revision + 1);
            also(count);
        }
        self.counted.retain(|count| count.upgrade().is_some_and(|count| count.figures.borrow().is_some()));
    }

    /// Recounts one count, a different one each time, and returns how many were wrong.
    pub fn audit(&mut self, nodes: &Nodes) -> u64 {
        if self.cohorts.all.is_empty() {
            self.drop_counts(|_| true);
        }
        self.audits += 1;
        let Some(count) = self.counts.nth(self.audits) else { return 0 };
        self.ready(std::slice::from_ref(&count), nodes);
        let differed = self.recount(&count, nodes);
        if differed {
            tracing::error!(count = ?count.declared, "a count of pods differed from a recount, and was repaired");
            count.revision.update(|revision| revision + 1);
        }
        differed.into()
    }

    pub fn entries(&self) -> usize {
        let Cohorts { all, by_template, by_tag, .. } = &self.cohorts;
        let cohorts = all.len() + by_template.iter().map(HashMap::len).sum::<usize>() + by_tag.len();
        cohorts + self.counts.len() + self.counts_by_tag.len() + self.layouts.len() + self.rules.len()
    }

    fn layout(&mut self, count: &DomainCount, nodes: &Nodes) -> Rc<Layout> {
        if self.layouts.capacity().is_some_and(|capacity| capacity != nodes.capacity()) {
            self.void(&Regrouping::Everything, |_| {});
        }
        self.layouts.get(&count.declared.domains, &count.declared.scope, nodes)
    }

    #[cold]
    fn count_from_cohorts(&mut self, count: &Rc<DomainCount>, nodes: &Nodes) {
        let layout = self.layout(count, nodes);
        let cohorts = self.cohorts.distinct_candidates(count).into_iter().map(|id| &self.cohorts.all[id]);
        let counting = cohorts.filter_map(|cohort| Some((cohort, cohort.joined_weight(count)?)));
        let pods = counting.flat_map(|(cohort, weight)| cohort.slots.iter().map(move |slot| (*slot as Slot, weight)));
        count.figures.replace(Some(Figures::new(layout, pods.collect())));
        self.counted.push(Rc::downgrade(count));
    }

    fn drop_counts(&mut self, is_idle: impl Fn(&DomainCount) -> bool) {
        self.counts.sweep(|count| !is_idle(count));
        self.counts_by_tag.retain(|_, counts| {
            counts.retain(|count| count.strong_count() > 0);
            !counts.is_empty()
        });
        self.layouts.drop_unused();
    }

    fn found_cohort(&mut self, pod: &Pod, store: &mut Store) -> usize {
        let (template, id) = (&pod.template, self.cohorts.all.vacant_key());
        let mut cohort = Cohort {
            template: template.clone(),
            terminating: pod.terminating,
            slots: SmallVec::new(),
            counts: SmallVec::new(),
        };
        if self.cohorts.is_indexed {
            let mut counts = SmallVec::<[_; 8]>::new();
            for entry @ (tag, namespace, _) in index_entries(template, id) {
                self.cohorts.by_tag.insert(entry);
                let candidates = [tag, tag.mixed(namespace)].into_iter().filter_map(|tag| self.counts_by_tag.get(&tag));
                counts.extend(candidates.flatten().filter_map(Weak::upgrade));
            }
            counts.sort_unstable_by_key(Rc::as_ptr);
            counts.dedup_by_key(|count| Rc::as_ptr(count));
            counts.iter().for_each(|count| cohort.join(count));
        }
        self.count_rules(template, true, store);
        self.cohorts.by_template[usize::from(pod.terminating)].insert(template.clone(), id);
        self.cohorts.all.insert(cohort)
    }

    fn disband_cohort(&mut self, id: usize, store: &mut Store) {
        let Cohort { template, terminating, .. } = self.cohorts.all.remove(id);
        if self.cohorts.is_indexed {
            index_entries(&template, id).for_each(|entry| _ = self.cohorts.by_tag.remove(&entry));
        }
        self.count_rules(&template, false, store);
        self.cohorts.by_template[usize::from(terminating)].remove(&template);
    }
}

/// The entries of the cohort `id` in [`Cohorts::by_tag`].
fn index_entries(template: &Template, id: usize) -> impl Iterator<Item = (Tag, Tag, u32)> {
    let namespace = Tag::everything_in(&template.namespace);
    Tag::of_pod(template).map(move |tag| (tag, namespace, id as u32))
}

/// The tags under which new cohorts look for `count`.
fn filing(count: &DomainCount) -> impl Iterator<Item = Tag> {
    let namespaces = tags::namespaces(&count.declared.pods);
    let within =
        namespaces.into_iter().flatten().flat_map(|namespace| count.tags.iter().map(|tag| tag.within(namespace)));
    within.chain(count.tags.iter().copied().take_while(move |_| namespaces.is_none()))
}
