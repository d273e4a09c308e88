//! The scheduler cache: which pods take room where.

mod accounts;
mod audit;
mod changes;
mod devices;
mod holds;
mod log;
mod members;
mod news;
mod nominations;
mod placed;
mod record;
mod stand_ins;

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ahash::{HashMap, HashSet};
use stowage_framework::host::{GangChange, NodeState, Nodes, Read, Stage, Store};
use stowage_framework::{Facets, GangKey, RequestSums, Slot, facet};
use stowage_model::{Api, Kind, Meta, Name, Node, Pod, Shared, Template, Uid, Version};

pub(crate) use devices::may_have_devices;
pub(crate) use holds::{Binding as HoldBinding, Holder, Holds, holding_stage};
pub(crate) use log::{ChangeLog, Cursor};
use news::News;
pub(crate) use news::{Bulletin, NodeChange};
pub(crate) use nominations::Nominations;
pub(crate) use placed::Placed;
use placed::PlacedPods;
pub(crate) use record::PodRecord;

use crate::counts::{CountIndex, DomainCount, Regrouping};
use crate::guard::guard;
use crate::membership::Groupings;
use crate::protocol::Time;
use crate::settings::Settings;

/// How long the watch may take to show a binding that the server accepted, before the server is asked.
const CONFIRMATION_TIME: Duration = Duration::from_secs(30);

/// The nodes, and every pod that takes room on one, whoever put it there.
///
/// ```text
///                assume                   add
///   (pending) ───────────▶ assumed ────────────────▶ bound ◀──┐ add, for an update
///       ▲                   │ │ ▲   on any node       │ │ ▲   │
///       └───────────────────┘ │ │                     │ │ └───┘
///              forget         └─┘                     │ └───────── add ── (unknown)
///        (refused or fenced)  expire: ask the server  │
///                              │                      │ remove
///                              └────── remove ────────┴──────────▶ (gone)
/// ```
///
/// The watch is the truth: `add` always replaces the stored pod, and moves its charge if it names another node. Time
/// alone frees nothing. An unknown pod or node is an ordinary case in every call.
pub struct SchedulerCache {
    nodes: Nodes,
    store: Store,
    count_index: CountIndex,
    nominations: Nominations,
    log: ChangeLog,
    news: News,
    version: u64,
    read_epochs: changes::ReadEpochs,
    disturbances: u64,
    /// How many transactions have changes to undo.
    transactions: u32,
    is_explaining: bool,
    placed: PlacedPods,
    assumed: usize,
    pods_by_priority: BTreeMap<i32, usize>,
    terminating_by_node: HashMap<Slot, usize>,
    /// Assumed pods whose bindings were accepted, earliest deadline first.
    deadlines: VecDeque<(Time, Uid)>,
    /// Our victims, which the watch may not show as terminating yet.
    being_evicted: HashSet<Uid>,
    stand_ins: HashSet<Uid>,
    audit: audit::Audit,
    groupings: Groupings,
    /// The template that was last found to be in no gang. Its replicas usually follow.
    last_outside_gangs: Option<Shared<Template>>,
    gang_changes: Vec<GangChange>,
    /// The sums that plugins have asked for.
    sums: Vec<RequestSums>,
    books: accounts::Bookkeeper,
    holds: Holds,
    departed: devices::Departed,
}

/// What [`SchedulerCache::add`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    /// The pod took no room before.
    New,
    /// It was assumed on this node.
    Confirmed,
    /// It was assumed on another node.
    Moved,
    /// It was bound already.
    Updated,
}

impl SchedulerCache {
    /// An empty one, which also keeps objects of `kinds`.
    pub fn new(kinds: &[Kind]) -> Self {
        Self {
            nodes: Nodes::default(),
            store: Store::new(kinds),
            count_index: CountIndex::default(),
            nominations: Nominations::default(),
            log: ChangeLog::default(),
            news: News::default(),
            version: 0,
            read_epochs: changes::ReadEpochs::default(),
            disturbances: 0,
            transactions: 0,
            is_explaining: false,
            placed: PlacedPods::default(),
            assumed: 0,
            pods_by_priority: BTreeMap::new(),
            terminating_by_node: HashMap::default(),
            deadlines: VecDeque::new(),
            being_evicted: HashSet::default(),
            stand_ins: HashSet::default(),
            audit: audit::Audit::default(),
            groupings: Groupings::default(),
            last_outside_gangs: None,
            gang_changes: Vec::new(),
            sums: Vec::new(),
            books: accounts::Bookkeeper::default(),
            holds: Holds::default(),
            departed: devices::Departed::default(),
        }
    }

    /// An empty one that keeps all that the profiles read.
    pub(crate) fn for_profiles(settings: &Settings) -> Self {
        let stages = settings.profiles.iter().flat_map(|profile| profile.stages());
        let mut sums = Vec::new();
        for enabled in stages {
            if let Stage::Sums(wanted) = &enabled.stage
                && !sums.contains(wanted)
            {
                sums.push(wanted.clone());
            }
        }
        let books = accounts::Bookkeeper::new(settings);
        let mut cache =
            Self { groupings: Groupings::new(&settings.profiles), sums, books, ..Self::new(&settings.kinds()) };
        cache.store.keeps_digests = settings.cached;
        cache
    }

    /// Stores a node, new or changed. Pods that outlived an earlier node of its name count on it.
    pub fn set_node(&mut self, node: Node) {
        let slot = self.nodes.slot_for(&node.name);
        self.change_node(slot, Some(node));
    }

    /// Forgets a node, and keeps its pods under its name.
    pub(crate) fn remove_node(&mut self, name: &str) {
        if let Some(slot) = self.live_slot(name) {
            self.change_node(slot, None);
        }
    }

    /// Charges a pending pod to the node in `slot`, before its binding is sent.
    pub fn assume(&mut self, pod: Arc<Pod>, slot: Slot) {
        self.nominate(&pod, None);
        self.set_member(&pod, self.state_of_assumed(&pod), Some(slot));
        self.place(Placed { version: pod.version, pod, slot, assumed: true });
    }

    /// Stores a pod that the server shows bound to `node`, for the first time or again.
    pub fn add(&mut self, pod: Arc<Pod>, node: &Name) -> Added {
        let slot = self.nodes.slot_for(node);
        let added = match self.placed.get(&pod.uid) {
            None => Added::New,
            Some(old) if old.assumed && old.slot == slot => Added::Confirmed,
            Some(old) if old.assumed => Added::Moved,
            Some(old) if old.slot == slot && looks_the_same(&old.pod, &pod) => {
                self.placed.insert(Placed { version: pod.version, ..old.clone() });
                return Added::Updated;
            }
            Some(_) => Added::Updated,
        };
        self.nominate(&pod, None);
        self.disturbances += u64::from(added != Added::Confirmed);
        self.news.alters_pod |= added == Added::Updated;
        self.set_member(&pod, self.state_of_bound(&pod), Some(slot));
        self.place(Placed { version: pod.version, pod, slot, assumed: false });
        self.drop_met_deadlines();
        added
    }

    /// The highest version of a pod that takes room, or 0.
    pub(crate) fn newest_placed_version(&self) -> Version {
        self.placed.values().map(|placed| placed.version).max().unwrap_or(0)
    }

    /// Forgets a pod that is deleted.
    pub fn remove(&mut self, uid: &Uid) {
        self.release(uid);
        self.remove_member(uid);
    }

    fn release(&mut self, uid: &Uid) {
        self.note_departure(uid);
        self.unnominate(uid);
        self.lift(uid);
        self.drop_met_deadlines();
        self.being_evicted.remove(uid);
    }

    /// Frees the room of an assumed pod that is known never to be bound by what was sent. A bound pod stays.
    pub fn forget(&mut self, uid: &Uid) {
        if self.is_assumed(uid) {
            self.lift(uid);
            self.drop_met_deadlines();
        }
    }

    /// Starts the wait for the watch to show a binding that the server accepted.
    pub fn await_confirmation(&mut self, uid: &Uid, now: Time) {
        self.deadlines.push_back((now + CONFIRMATION_TIME, uid.clone()));
    }

    /// Returns an assumed pod whose wait is over, to ask the server about. It keeps its room, and waits again.
    pub fn expire(&mut self, now: Time) -> Option<Uid> {
        let (_, uid) = self.deadlines.pop_front_if(|(deadline, _)| *deadline <= now)?;
        self.await_confirmation(&uid, now);
        self.drop_met_deadlines();
        Some(uid)
    }

    /// The slot of the node called `name`, if it exists.
    pub fn live_slot(&self, name: &str) -> Option<Slot> {
        self.nodes.names().get(name).filter(|slot| self.nodes.live().contains(*slot))
    }

    /// Makes room for `pods` in all, so that a list does not grow the table step by step.
    pub(crate) fn expect_pods(&mut self, pods: usize) {
        self.placed.reserve(pods.saturating_sub(self.placed.len()));
    }

    pub(crate) fn next_expiry(&self) -> Option<Time> {
        self.deadlines.front().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// The nodes that exist, in slot order.
    pub(crate) fn live_nodes(&self) -> impl Iterator<Item = &NodeState> {
        self.nodes.live().iter().map(|slot| self.state(slot))
    }

    pub(crate) fn state(&self, slot: Slot) -> &NodeState {
        &self.nodes.states()[slot]
    }

    pub(crate) fn node(&self, slot: Slot) -> &Node {
        self.state(slot).node()
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub(crate) fn nominations(&self) -> &Nominations {
        &self.nominations
    }

    /// Every pod that it knows anything of, some more than once.
    pub(crate) fn known_uids(&self) -> impl Iterator<Item = &Uid> {
        let placed = self.placed_pods().map(|pod| &pod.uid).filter(|uid| !self.is_stand_in(uid));
        placed.chain(self.nominations.uids()).chain(self.store.gangs().uids())
    }

    /// The pods on a node, with those that we are evicting shown as the watch soon will. If `nominee` may have evicted
    /// for devices, victims that have only just gone are among them.
    pub(crate) fn pods_as_they_will_be(&self, slot: Slot, nominee: &Pod) -> impl Iterator<Item = Arc<Pod>> {
        let pods = self.state(slot).pods().iter().map(|pod| match self.is_being_evicted(&pod.uid) {
            true => Arc::new(Pod { terminating: true, preempted: true, ..Pod::clone(pod) }),
            false => Arc::clone(pod),
        });
        pods.chain(self.evicts_for_devices(nominee).then(|| self.departed_from(slot)).into_iter().flatten())
    }

    /// The object that stands for a gang, if it has one.
    pub(crate) fn object_of_gang(&self, key: &GangKey) -> Option<(&'static Api, Meta)> {
        self.groupings.iter().find_map(|(_, grouping)| guard(|| grouping.object(key, self.store.objects())).ok()?)
    }

    /// Lends what deriving a plan needs: nodes and objects to read, and the index in which it declares its counts.
    pub(crate) fn for_planning(&mut self) -> (&Nodes, &Store, &mut CountIndex) {
        (&self.nodes, &self.store, &mut self.count_index)
    }

    /// Makes `counts` ready to be read.
    pub(crate) fn ready_counts(&mut self, counts: &[Rc<DomainCount>]) {
        self.count_index.ready(counts, &self.nodes);
    }

    /// The same on the plain path, which looks at every pod.
    pub(crate) fn recount_pods(&mut self, counts: &[Rc<DomainCount>]) {
        counts.iter().for_each(|count| _ = self.count_index.recount(count, &self.nodes));
    }

    pub(crate) fn placed(&self, uid: &Uid) -> Option<&Placed> {
        self.placed.get(uid)
    }

    pub(crate) fn placed_pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.placed.values().map(|placed| &placed.pod)
    }

    /// How many pods take room, leaving out the assumed ones.
    pub(crate) fn bound_pods(&self) -> usize {
        self.placed.len() - self.assumed
    }

    pub(crate) fn has_pods_below(&self, priority: i64) -> bool {
        self.pods_by_priority.first_key_value().is_some_and(|(lowest, _)| i64::from(*lowest) < priority)
    }

    /// Nominates `pod` to `node`, or to none.
    pub(crate) fn nominate(&mut self, pod: &Arc<Pod>, node: Option<&Name>) {
        let Some(node) = node else { return self.unnominate(&pod.uid) };
        if !self.nominations.on(node).iter().any(|known| known.uid == pod.uid && known.template == pod.template) {
            self.unnominate(&pod.uid);
            self.nominations.insert(Arc::clone(pod), node.clone());
            self.nomination_changed(pod, node, true);
        }
    }

    fn unnominate(&mut self, uid: &Uid) {
        if let Some((pod, node)) = self.nominations.remove(uid) {
            self.nomination_changed(&pod, &node, false);
        }
    }

    /// Takes a pod off its node. [`SchedulerCache::place`] undoes that, while its node exists.
    pub(crate) fn lift(&mut self, uid: &Uid) -> Option<Placed> {
        let old = self.placed.remove(uid)?;
        self.assumed -= usize::from(old.assumed);
        self.discharge(&old);
        Some(old)
    }

    /// Puts a pod on a node, in place of any earlier value of it.
    pub(crate) fn place(&mut self, new: Placed) {
        self.assumed += usize::from(new.assumed);
        let (pod, slot) = (Arc::clone(&new.pod), new.slot);
        let Some(old) = self.placed.insert(new) else { return self.charge(pod, slot) };
        self.assumed -= usize::from(old.assumed);
        if old.slot == slot && old.pod.template == pod.template && old.pod.terminating == pod.terminating {
            // Add first, or the slot of an absent node would be released in between.
            self.nodes.add_pod(slot, pod);
            self.nodes.remove_pod(slot, &old.pod);
            self.changed(slot, facet::Pods::MASK, false);
        } else {
            self.charge(pod, slot);
            self.discharge(&old);
        }
    }

    fn is_assumed(&self, uid: &Uid) -> bool {
        self.placed.get(uid).is_some_and(|placed| placed.assumed)
    }

    fn drop_met_deadlines(&mut self) {
        // A pod that a transaction has lifted will be back, and still needs its deadline.
        while !self.in_transaction() && self.deadlines.front().is_some_and(|(_, uid)| !self.is_assumed(uid)) {
            self.deadlines.pop_front();
        }
    }

    fn change_node(&mut self, slot: Slot, node: Option<Node>) {
        let regrouping = Regrouping::between(self.nodes.live().contains(slot).then(|| self.node(slot)), node.as_ref());
        let facets = self.nodes.set_node(slot, node);
        if facets == facet::Mask::NONE {
            return;
        }
        if facets.meets(facet::Labels::MASK) {
            self.store.announce(Read::node_labels());
        }
        if facets.meets(facet::Allocatable::MASK) {
            self.outdate_survey();
        }
        if facets.meets(facet::Images::MASK) {
            self.store.announce(Read::nodes());
        }
        self.disturbances += 1;
        self.changed(slot, facets, true);
        if let Some(regrouping) = regrouping {
            self.count_index.regroup(&regrouping, self.version);
        }
        self.absorb_object_changes();
    }
}

/// Whether an update changes nothing that a plugin could see.
fn looks_the_same(old: &Pod, new: &Pod) -> bool {
    old.template == new.template
        && (old.phase, old.terminating, old.grace_ends, old.preempted, old.started)
            == (new.phase, new.terminating, new.grace_ends, new.preempted, new.started)
}
