//! A plan of moves, and what it leaves as it is.

use std::rc::Rc;
use std::sync::Arc;

use ahash::AHashMap;
use stowage_framework::Slot;
use stowage_model::{Name, Pod, Uid};

use super::layout::{GuestId, Layout};
use super::packer::{Memory, Packer};
use crate::Remarks;
use crate::text::count;
use crate::usage::Usage;
use crate::world::World;

/// The eviction of a pod, and where its replacement should go.
#[derive(Clone, Debug)]
pub struct Move {
    /// The pod that is evicted.
    pub pod: Arc<Pod>,
    /// Its node.
    pub from: Name,
    /// Its replacement's.
    pub to: Name,
}

/// A node that stays, and a pod that keeps it.
pub struct Blocked {
    pub node: Name,
    pub pod: Arc<Pod>,
    pub reason: String,
}

/// What a plan achieves.
pub enum Outcome {
    Empties {
        /// How many nodes it might have emptied, were it not for their pods.
        selected: usize,
        /// The most that any plan could.
        bound: usize,
    },
    /// After the moves this pod starts, unless there is an obstacle.
    MakesRoom { pod: Arc<Pod>, obstacle: Option<String> },
}

/// Moves of running pods that empty nodes, or make room for a pending pod.
pub struct Rebalance {
    pub(crate) world: Rc<World>,
    pub(crate) moves: Vec<Move>,
    pub(crate) emptied: Vec<Name>,
    pub(crate) blocked: Vec<Blocked>,
    pub(crate) outcome: Outcome,
    /// Every node, before the moves and after them.
    pub(crate) usage: [Vec<Usage>; 2],
    pub(crate) remarks: Remarks,
}

impl Rebalance {
    /// The moves that are yet to be made, in order.
    pub fn moves(&self) -> &[Move] {
        &self.moves
    }

    /// Takes out the first moves, in order to make them.
    pub fn take_moves(&mut self, count: usize) -> Vec<Move> {
        self.moves.drain(..count.min(self.moves.len())).collect()
    }

    /// The selected nodes that end with no pod that keeps them.
    pub fn emptied(&self) -> &[Name] {
        &self.emptied
    }

    /// What there is to say besides.
    pub fn remarks(&self) -> &Remarks {
        &self.remarks
    }

    /// What holds once all the moves are made.
    pub fn achievement(&self) -> String {
        match &self.outcome {
            Outcome::Empties { selected, .. } => {
                format!("{} of {} empty.", self.emptied.len(), count(*selected, "node"))
            }
            Outcome::MakesRoom { pod, obstacle: None } => format!("{pod} has room."),
            Outcome::MakesRoom { .. } => self.verdict(),
        }
    }

    /// The answer in a sentence or two.
    pub fn verdict(&self) -> String {
        let moves = count(self.moves.len(), "move");
        match &self.outcome {
            Outcome::Empties { selected, bound } => format!(
                "{} of {} empty after {moves}. No plan could empty more than {bound}.",
                self.emptied.len(),
                count(*selected, "node")
            ),
            Outcome::MakesRoom { pod, obstacle: Some(obstacle) } => format!("No room is made for {pod}: {obstacle}."),
            Outcome::MakesRoom { pod, .. } if self.moves.is_empty() => format!("{pod} has room, with no move."),
            Outcome::MakesRoom { pod, .. } => format!("{pod} has room after {moves}."),
        }
    }
}

/// A pod for each selected node that has an anchored one; and `with_others`, for each other that keeps a pod of its own.
pub fn blocked(layout: &mut Layout<'_>, anchors: &AHashMap<Uid, String>, with_others: Option<&str>) -> Vec<Blocked> {
    let mut packer = Packer::new(layout, Memory::Fresh);
    let mut blocked = Vec::new();
    for slot in layout.slots().clone().iter() {
        if !layout.host(slot).is_selected {
            continue;
        }
        let natives = &layout.host(slot).natives;
        let anchored = natives.iter().find_map(|id| Some((*id, anchors.get(&layout.guest(*id).pod.uid)?.clone())));
        if let Some((id, reason)) = anchored.or_else(|| left_over(layout, &mut packer, slot, with_others?)) {
            let pod = Arc::clone(&layout.guest(id).pod);
            blocked.push(Blocked { node: layout.node(slot).name.clone(), pod, reason });
        }
    }
    blocked
}

/// The first of a node's own pods that finds no other node. If all do, it is the first of all, `otherwise`.
fn left_over(layout: &mut Layout<'_>, packer: &mut Packer, slot: Slot, otherwise: &str) -> Option<(GuestId, String)> {
    let mut staying = layout.host(slot).natives.clone();
    staying.retain(|id| !layout.guest(*id).has_moved());
    let first = *staying.first()?;
    let has_newcomers = layout.host(slot).guests.len() > staying.len();
    let mark = layout.mark();
    layout.set_open(slot, false);
    let found = match staying.into_iter().find(|id| !packer.place(layout, *id)) {
        Some(id) => {
            let open = layout.open().clone();
            let eligible = layout.eligible(id, &open);
            let need = layout.guest(id).need;
            let pod = Arc::clone(&layout.guest(id).pod);
            let reason = if let Some(refusal) = layout.experiment().refusal(&pod) {
                format!("it could not be placed again: {refusal}")
            } else if eligible.iter().any(|other| need.is_within(layout.host(other).free)) {
                "its rules about other pods, its ports or a further resource rule out each node that has room".into()
            } else if eligible.is_empty() && !open.is_empty() {
                "its node affinity, its volumes or taints rule out every other node that stays".into()
            } else {
                "no other node that stays has room for it".into()
            };
            (id, reason)
        }
        None if has_newcomers => (first, "its node takes pods from other nodes".into()),
        None => (first, otherwise.into()),
    };
    layout.roll_back(mark);
    Some(found)
}
