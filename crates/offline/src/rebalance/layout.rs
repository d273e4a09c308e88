//! Where each pod is during a search. It keeps the engine's experiment in step with sums that are quick to scan.

use std::cmp::Reverse;
use std::sync::Arc;

use stowage_engine::{Checkpoint, Experiment};
use stowage_framework::{NodeSet, Slot};
use stowage_model::{Node, Pod};

use super::load::{Axes, Load, sort_by_amounts};

/// A guest's place in [`Layout::guests`].
pub type GuestId = usize;

/// A pod that keeps its node from being empty, or a pending one that room is wanted for.
pub struct Guest {
    pub pod: Arc<Pod>,
    pub need: Load,
    /// The node that it really runs on.
    pub home: Option<Slot>,
    /// It must not move.
    pub is_anchored: bool,
    /// The node that the search has it on.
    pub node: Option<Slot>,
}

impl Guest {
    pub fn has_moved(&self) -> bool {
        self.home.is_some() && self.node != self.home
    }
}

/// A node.
#[derive(Clone, Default)]
pub struct Host {
    /// Its room for guests, which is never less than those that it has at first take.
    pub size: Load,
    pub free: Load,
    /// Pods may leave it.
    pub is_selected: bool,
    /// In ascending order, so that it does not matter how they came here.
    pub guests: Vec<GuestId>,
    /// The guests whose home it is.
    pub natives: Vec<GuestId>,
}

/// A guest's way from one node to another.
#[derive(Clone, Copy, PartialEq)]
pub struct Step {
    pub guest: GuestId,
    pub from: Slot,
    pub to: Slot,
}

/// What was so before one change.
enum Undo {
    Node(GuestId, Option<Slot>),
    Open(Slot, bool),
}

/// A state that a layout can return to.
#[derive(Clone, Copy)]
pub struct Mark(usize, Checkpoint);

/// What a pod of the cluster is to the search.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It takes room, and keeps no node.
    Resident,
    Anchored,
    Movable,
}

pub struct Layout<'e> {
    experiment: Experiment<'e>,
    /// The largest first.
    guests: Vec<Guest>,
    /// By slot.
    hosts: Vec<Host>,
    slots: NodeSet,
    /// The nodes that may take pods. The others are to end empty.
    open: NodeSet,
    /// How many guests are away from home.
    moved: usize,
    log: Vec<Undo>,
    start: Mark,
}

impl<'e> Layout<'e> {
    /// The cluster as it is, and the `pending` pods on no node.
    pub fn new(
        experiment: Experiment<'e>,
        pending: &[Arc<Pod>],
        is_selected: impl Fn(&Node) -> bool,
        role_of: impl Fn(&Pod) -> Role,
    ) -> Self {
        let mut pods: Vec<_> = pending.iter().map(|pod| (pod, None, Role::Anchored)).collect();
        for (slot, state) in experiment.nodes() {
            pods.extend(state.pods().iter().map(|pod| (pod, Some(slot), role_of(pod))));
        }
        pods.retain(|(_, _, role)| *role != Role::Resident);
        let deciding = pods.iter().filter(|(_, home, _)| pending.is_empty() || home.is_none());
        let axes = Axes::for_pods(deciding.map(|(pod, ..)| &***pod));
        let guest = |(pod, home, role): (&Arc<Pod>, _, _)| Guest {
            pod: Arc::clone(pod),
            need: axes.need(pod),
            home,
            is_anchored: role == Role::Anchored,
            node: home,
        };
        let mut guests: Vec<Guest> = pods.into_iter().map(guest).collect();
        guests.sort_by(|a, b| (a.pod.namespace(), &a.pod.name).cmp(&(b.pod.namespace(), &b.pod.name)));
        sort_by_amounts(&mut guests, |guest| Reverse(guest.need));

        let mut slots = experiment.no_nodes();
        let mut hosts = vec![Host::default(); slots.capacity()];
        for (slot, state) in experiment.nodes() {
            let (node, load) = (state.node(), state.load());
            let free = axes.load(&node.allocatable, node.max_pods).beyond(axes.load(&load.requested, load.pods));
            hosts[slot] = Host { size: free, free, is_selected: is_selected(node), ..Host::default() };
            slots.set(slot, true);
        }
        for (id, guest) in guests.iter().enumerate() {
            if let Some(home) = guest.home {
                let host = &mut hosts[home];
                host.size = host.size + guest.need;
                host.guests.push(id);
                host.natives.push(id);
            }
        }
        let start = Mark(0, experiment.checkpoint());
        Self { experiment, guests, hosts, open: slots.clone(), slots, moved: 0, log: Vec::new(), start }
    }

    pub fn guests(&self) -> &[Guest] {
        &self.guests
    }

    pub fn guest(&self, id: GuestId) -> &Guest {
        &self.guests[id]
    }

    pub fn host(&self, slot: Slot) -> &Host {
        &self.hosts[slot]
    }

    pub fn node(&self, slot: Slot) -> &Node {
        self.experiment.node(slot).node()
    }

    pub fn experiment(&mut self) -> &mut Experiment<'e> {
        &mut self.experiment
    }

    pub fn slots(&self) -> &NodeSet {
        &self.slots
    }

    pub fn open(&self) -> &NodeSet {
        &self.open
    }

    pub fn moved(&self) -> usize {
        self.moved
    }

    /// What all the guests take together.
    pub fn demand(&self) -> Load {
        self.guests.iter().map(|guest| guest.need).sum()
    }

    pub fn is_emptied(&self, slot: Slot) -> bool {
        self.hosts[slot].is_selected && self.hosts[slot].guests.is_empty()
    }

    pub fn emptied(&self) -> impl Iterator<Item = Slot> {
        self.slots.iter().filter(|slot| self.is_emptied(*slot))
    }

    /// Whether all of the node's guests are free to leave it.
    pub fn can_be_emptied(&self, slot: Slot) -> bool {
        let host = &self.hosts[slot];
        host.is_selected && host.guests.iter().all(|guest| !self.guests[*guest].is_anchored)
    }

    pub fn set_open(&mut self, slot: Slot, is_open: bool) {
        self.log.push(Undo::Open(slot, self.open.contains(slot)));
        self.open.set(slot, is_open);
    }

    /// Leaves open just the nodes that are not emptied.
    pub fn close_emptied(&mut self) {
        for slot in self.slots.clone().iter() {
            if self.open.contains(slot) == self.is_emptied(slot) {
                self.set_open(slot, !self.is_emptied(slot));
            }
        }
    }

    /// Takes a guest off its node, if it has one.
    pub fn lift(&mut self, id: GuestId) {
        if self.guests[id].node.is_some() {
            self.experiment.lift(&self.guests[id].pod);
            self.log.push(Undo::Node(id, self.guests[id].node));
            self.account(id, None);
        }
    }

    /// Takes a guest to a node. No filter is asked.
    pub fn put(&mut self, id: GuestId, slot: Slot) {
        self.lift(id);
        self.experiment.put(&self.guests[id].pod, slot);
        self.log.push(Undo::Node(id, None));
        self.account(id, Some(slot));
    }

    /// Whether a lifted guest passes every filter on a node.
    pub fn fits(&mut self, id: GuestId, slot: Slot) -> bool {
        self.experiment.fits(&self.guests[id].pod, slot)
    }

    /// Takes a guest to a node if it passes every filter there, and else changes nothing.
    pub fn try_put(&mut self, id: GuestId, slot: Slot) -> bool {
        let mark = self.mark();
        self.lift(id);
        let fits = self.fits(id, slot);
        if fits {
            self.put(id, slot)
        } else {
            self.roll_back(mark)
        }
        fits
    }

    /// See [`Experiment::fitting`].
    pub fn fitting(&mut self, id: GuestId, within: &NodeSet) -> NodeSet {
        self.experiment.fitting(&self.guests[id].pod, within)
    }

    /// See [`Experiment::eligible`].
    pub fn eligible(&mut self, id: GuestId, within: &NodeSet) -> NodeSet {
        self.experiment.eligible(&self.guests[id].pod, within)
    }

    /// The cluster as it really is.
    pub fn start(&self) -> Mark {
        self.start
    }

    pub fn mark(&self) -> Mark {
        Mark(self.log.len(), self.experiment.checkpoint())
    }

    pub fn roll_back(&mut self, Mark(length, checkpoint): Mark) {
        self.experiment.roll_back(checkpoint);
        while self.log.len() > length {
            match self.log.pop() {
                Some(Undo::Node(id, node)) => self.account(id, node),
                Some(Undo::Open(slot, was_open)) => self.open.set(slot, was_open),
                None => {}
            }
        }
    }

    /// One step for each guest that is now on another node than at `mark`, in the order in which they got there.
    pub fn steps_since(&self, Mark(length, _): Mark) -> Vec<Step> {
        let mut ways = ahash::AHashMap::new();
        for (turn, undo) in self.log[length..].iter().enumerate() {
            if let Undo::Node(guest, before) = undo {
                ways.entry(*guest).or_insert((*before, turn)).1 = turn;
            }
        }
        let step = |(guest, (from, turn)): (GuestId, (Option<Slot>, usize))| {
            Some((turn, Step { guest, from: from?, to: self.guests[guest].node? }))
        };
        let mut steps: Vec<_> = ways.into_iter().filter_map(step).filter(|(_, step)| step.from != step.to).collect();
        steps.sort_unstable_by_key(|(turn, _)| *turn);
        steps.into_iter().map(|(_, step)| step).collect()
    }

    fn account(&mut self, id: GuestId, node: Option<Slot>) {
        let guest = &mut self.guests[id];
        self.moved -= usize::from(guest.has_moved());
        if let Some(old) = std::mem::replace(&mut guest.node, node) {
            let host = &mut self.hosts[old];
            host.free = host.free + guest.need;
            host.guests.retain(|other| *other != id);
        }
        if let Some(new) = node {
            let host = &mut self.hosts[new];
            host.free = host.free - guest.need;
            host.guests.insert(host.guests.partition_point(|other| *other < id), id);
        }
        self.moved += usize::from(guest.has_moved());
    }
}
