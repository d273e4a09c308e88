//! The table of nodes and what is on them, with its indexes.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use stowage_model::{HostPort, Name, Node, Pod, Shared, Taint};

use super::Store;
use crate::digest::Digests;
use crate::facet::{self, Facets, Load, Mask, Room};
use crate::host::resource_arrays::ResourceArrays;
use crate::{ImageIndex, LabelIndex, NameIndex, NodeIndex, NodeSet, NodeTree, Objects, Slot};

/// The most trees that are kept.
const MOST_TREES: usize = 16;

/// A node and its pods.
#[derive(Clone, Debug, Default)]
pub struct NodeState {
    pub(crate) load: Load,
    pub(crate) node: Node,
    pub(crate) ports: Vec<HostPort>,
    pub(crate) pods: Vec<Arc<Pod>>,
    pub(crate) digests: Digests,
}

impl NodeState {
    /// The node; only its name, if it does not exist.
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// What it offers.
    #[inline]
    pub fn room(&self) -> Room<'_> {
        Room { resources: &self.node.allocatable, pods: self.node.max_pods }
    }

    /// What its pods take.
    pub fn load(&self) -> &Load {
        &self.load
    }

    /// The ports that its pods hold, once for each pod.
    pub fn ports(&self) -> &[HostPort] {
        &self.ports
    }

    /// Its pods.
    pub fn pods(&self) -> &[Arc<Pod>] {
        &self.pods
    }

    /// Charges `pod` to it.
    #[doc(hidden)]
    pub fn add(&mut self, pod: Arc<Pod>) {
        let spec = pod.spec();
        self.load.requested += &spec.requests;
        self.load.padded_cpu += spec.padded_cpu;
        self.load.padded_memory += spec.padded_memory;
        self.load.pods += 1;
        self.ports.extend_from_slice(&spec.host_ports);
        self.pods.push(pod);
        self.digests.clear();
    }

    /// Undoes [`NodeState::add`] of this very value, and returns whether it was there.
    #[doc(hidden)]
    pub fn remove(&mut self, pod: &Arc<Pod>) -> bool {
        let Some(at) = self.position(pod) else { return false };
        self.pods.swap_remove(at);
        self.digests.clear();
        let spec = pod.spec();
        self.load.requested -= &spec.requests;
        self.load.padded_cpu -= spec.padded_cpu;
        self.load.padded_memory -= spec.padded_memory;
        self.load.pods -= 1;
        for port in &spec.host_ports {
            if let Some(at) = self.ports.iter().position(|held| held == port) {
                self.ports.swap_remove(at);
            }
        }
        true
    }

    fn with_pods(&self, pods: impl IntoIterator<Item = Arc<Pod>>) -> Self {
        let mut state = Self { node: self.node.clone(), ..Self::default() };
        pods.into_iter().for_each(|pod| state.add(pod));
        state
    }

    fn position(&self, pod: &Arc<Pod>) -> Option<usize> {
        self.pods.iter().rposition(|own| Arc::ptr_eq(own, pod))
    }
}

/// All that a plugin's view of one node is cut from.
#[derive(Clone, Copy)]
pub struct NodeRef<'a> {
    /// The node, or a trial copy of it.
    pub state: &'a NodeState,
    /// A reader that records for its slot.
    pub objects: Objects<'a>,
}

/// Every node by slot. A name keeps its slot for as long as the node exists or has pods.
///
/// The capacity is a multiple of 64, and every array and set that is used with the table has that length.
#[derive(Clone, Debug, Default)]
pub struct Nodes {
    states: Vec<NodeState>,
    free: Vec<Slot>,
    live: NodeSet,
    len: usize,
    names: NameIndex,
    labels: LabelIndex,
    taints: NodeIndex<Shared<Vec<Taint>>>,
    images: ImageIndex,
    arrays: ResourceArrays,
    /// The trees that were asked for since labels last changed, with their keys.
    trees: RefCell<Vec<(Vec<Name>, Rc<NodeTree>)>>,
}

impl Nodes {
    /// How many nodes exist.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no node exists.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The slots whose nodes exist.
    pub fn live(&self) -> &NodeSet {
        &self.live
    }

    /// The length of arrays and sets.
    pub fn capacity(&self) -> usize {
        self.live.capacity()
    }

    /// Every slot that was ever used.
    pub fn states(&self) -> &[NodeState] {
        &self.states
    }

    /// The node in `slot`, ready for a plugin.
    #[inline]
    pub fn node_ref<'a>(&'a self, slot: Slot, store: &'a Store) -> NodeRef<'a> {
        NodeRef { state: &self.states[slot], objects: store.objects_for(slot) }
    }

    /// The slots by name, those of absent nodes with pods included.
    pub fn names(&self) -> &NameIndex {
        &self.names
    }

    /// The nodes by label.
    pub fn labels(&self) -> &LabelIndex {
        &self.labels
    }

    /// The nodes by their list of taints.
    pub fn taints(&self) -> &NodeIndex<Shared<Vec<Taint>>> {
        &self.taints
    }

    pub(crate) fn tree(&self, keys: &[Name]) -> Rc<NodeTree> {
        let mut trees = self.trees.borrow_mut();
        if let Some((_, tree)) = trees.iter().find(|(known, _)| known == keys) {
            return Rc::clone(tree);
        }
        let nodes = self.live.iter().map(|slot| (slot, &self.states[slot].node.name, &*self.states[slot].node.labels));
        let tree = Rc::new(NodeTree::new(keys, nodes));
        trees.truncate(MOST_TREES - 1);
        trees.insert(0, (keys.to_vec(), Rc::clone(&tree)));
        tree
    }

    pub(crate) fn images(&self) -> &ImageIndex {
        &self.images
    }

    pub(crate) fn arrays(&self) -> &ResourceArrays {
        &self.arrays
    }

    /// The slot for `name`, a new one if need be. Put the node or a pod there next.
    pub fn slot_for(&mut self, name: &Name) -> Slot {
        if let Some(slot) = self.names.get(name) {
            return slot;
        }
        let slot = self.free.pop().unwrap_or_else(|| {
            self.states.push(NodeState::default());
            self.states.len() - 1
        });
        if slot >= self.capacity() {
            // A new capacity voids every column, so grow by a share and not by a word.
            self.live.grow(slot + slot / 32 + 1);
            let slots = self.capacity();
            self.states.reserve_exact(slots - self.states.len());
            self.arrays.grow(slots);
        }
        self.states[slot].node.name = name.clone();
        self.names.0.insert(name.clone(), slot);
        slot
    }

    /// Stores the node of `slot`, or its absence. Returns the facets that changed: all, if it came or went.
    pub fn set_node(&mut self, slot: Slot, node: Option<Node>) -> Mask {
        let (was_live, is_live) = (self.live.contains(slot), node.is_some());
        let new = node.unwrap_or_else(|| Node { name: self.states[slot].node.name.clone(), ..Node::default() });
        let old = std::mem::replace(&mut self.states[slot].node, new);
        let changed = if was_live == is_live { difference(&old, &self.states[slot].node) } else { Mask::ALL };
        self.forget_digests(slot);
        self.live.set(slot, is_live);
        self.len = self.len + usize::from(is_live) - usize::from(was_live);
        for (node, present) in [(&old, false), (&self.states[slot].node, is_live)] {
            if changed.meets(facet::Labels::MASK) {
                self.labels.set(&node.labels, slot, present);
            }
            if changed.meets(facet::Taints::MASK) {
                self.taints.set(&node.taints, slot, present);
            }
            if changed.meets(facet::Images::MASK) {
                node.images.iter().for_each(|image| self.images.set(image, slot, present));
            }
        }
        if changed.meets(facet::Labels::MASK) {
            self.trees.get_mut().clear();
        }
        if changed.meets(facet::Allocatable::MASK) {
            self.arrays.set_room(slot, self.states[slot].room(), self.states.iter().map(NodeState::load));
        }
        self.release_if_vacant(slot);
        changed
    }

    /// Drops what plugins have worked out about the node in `slot`, since it or an object that was read for it changed.
    pub fn forget_digests(&mut self, slot: Slot) {
        self.states[slot].digests.clear();
    }

    /// Charges `pod` to `slot`.
    pub fn add_pod(&mut self, slot: Slot, pod: Arc<Pod>) {
        self.states[slot].add(pod);
        self.copy_load(slot);
    }

    /// Takes this very value off `slot`, and returns whether it was there.
    pub fn remove_pod(&mut self, slot: Slot, pod: &Arc<Pod>) -> bool {
        let found = self.states[slot].remove(pod);
        self.copy_load(slot);
        self.release_if_vacant(slot);
        found
    }

    /// Works out the load and ports of `slot` again from `pods`, and returns whether anything differed.
    pub fn recount(&mut self, slot: Slot, pods: impl IntoIterator<Item = Arc<Pod>>) -> bool {
        let state = &self.states[slot];
        let fresh = state.with_pods(pods);
        let same_ports =
            fresh.ports.len() == state.ports.len() && fresh.ports.iter().all(|it| state.ports.contains(it));
        let differed = fresh.load != state.load || fresh.pods.len() != state.pods.len() || !same_ports;
        if differed {
            self.set_state(slot, fresh);
        }
        differed
    }

    /// Leaves just `pods` on the node in `slot`.
    pub fn replace_pods(&mut self, slot: Slot, pods: impl IntoIterator<Item = Arc<Pod>>) {
        self.set_state(slot, self.states[slot].with_pods(pods));
    }

    fn set_state(&mut self, slot: Slot, state: NodeState) {
        self.states[slot] = state;
        self.copy_load(slot);
        self.release_if_vacant(slot);
    }

    fn copy_load(&mut self, slot: Slot) {
        self.arrays.set_load(slot, &self.states[slot].load);
    }

    fn release_if_vacant(&mut self, slot: Slot) {
        let state = &mut self.states[slot];
        if state.pods.is_empty() && !self.live.contains(slot) && self.names.0.remove(&state.node.name).is_some() {
            *state = NodeState::default();
            self.free.push(slot);
        }
    }
}

fn difference(old: &Node, new: &Node) -> Mask {
    let Node { name: _, labels, annotations, taints, unschedulable, allocatable, max_pods, images, features, json: _ } =
        old;
    [
        (*labels != new.labels, facet::Labels::MASK),
        (*annotations != new.annotations, facet::Annotations::MASK),
        (*taints != new.taints, facet::Taints::MASK),
        (*unschedulable != new.unschedulable, facet::Unschedulable::MASK),
        (*allocatable != new.allocatable || *max_pods != new.max_pods, facet::Allocatable::MASK),
        (*images != new.images, facet::Images::MASK),
        (*features != new.features, facet::Features::MASK),
    ]
    .into_iter()
    .fold(Mask::NONE, |changed, (differs, mask)| if differs { changed | mask } else { changed })
}
