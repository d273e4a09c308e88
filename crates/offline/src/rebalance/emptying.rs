//! The search for moves that empty as many nodes as possible.
//!
//! A *sweep* tries to empty one node after another. A *repack* chooses at once which nodes stay, and packs the pods of
//! all others onto them, the hardest first, which mostly takes fewer moves. Every plan ends with a sweep that knows nothing
//! of the moves so far and finds nothing, and the deeper search is made only if such a sweep finds something. So
//! planning again from the result finds nothing either.

use std::cmp::Reverse;

use stowage_framework::Slot;

use super::bound::Bound;
use super::layout::{GuestId, Layout, Step};
use super::load::{Load, sort_by_amounts};
use super::order::{moves_that_empty, play, replay, send_home};
use super::packer::{Memory, Packer};
use crate::Progress;

/// The bounds of one sweep.
#[derive(Clone, Copy)]
struct Effort {
    /// How often pods may make way for those of one node.
    for_one_node: usize,
    /// The same, over all the nodes that are not emptied in the end.
    in_vain: usize,
    /// It stops when it has emptied so many nodes.
    nodes: usize,
}

const LIGHT: Effort = Effort { for_one_node: 16, in_vain: 300, nodes: usize::MAX };
const DEEP: Effort = Effort { for_one_node: 200, in_vain: 1000, ..LIGHT };
/// Beyond this size a repack is as good as a sweep, and much quicker.
const FIRST: Effort = Effort { nodes: 1000, ..LIGHT };
/// The most sweeps at the end of a plan, each of which but the last empties a node.
const MOST_SWEEPS: usize = 32;

/// Some moves, in order, and how many nodes are empty after them.
struct Plan {
    moves: Vec<Step>,
    emptied: usize,
}

impl Plan {
    fn of(layout: &mut Layout<'_>) -> Self {
        Self { moves: moves_that_empty(layout), emptied: layout.emptied().count() }
    }

    fn merit(&self) -> (usize, Reverse<usize>) {
        (self.emptied, Reverse(self.moves.len()))
    }

    fn or_better(self, other: Self) -> Self {
        if other.merit() > self.merit() { other } else { self }
    }
}

/// Returns at most `max_moves` moves, and leaves the layout as they do.
pub fn plan(layout: &mut Layout<'_>, bound: &Bound, max_moves: usize, progress: &Progress) -> Vec<Step> {
    let mut plan = best_plan(layout, bound, progress);
    if plan.moves.len() > max_moves {
        progress.show(format_args!("Cutting the plan to {max_moves} moves"));
        plan = within(layout, plan, max_moves);
    }
    if layout.steps_since(layout.start()) != plan.moves {
        replay(layout, plan.moves.clone());
    }
    layout.close_emptied();
    plan.moves
}

fn best_plan(layout: &mut Layout<'_>, bound: &Bound, progress: &Progress) -> Plan {
    let nothing = Plan { moves: Vec::new(), emptied: layout.emptied().count() };
    progress.show("Emptying one node after another");
    // A node that is empty already may be worth filling, to empty two smaller ones.
    if !sweep(layout, Memory::Fresh, FIRST, None) && nothing.emptied == 0 {
        return nothing;
    }
    let swept = Plan { moves: layout.steps_since(layout.start()), emptied: layout.emptied().count() };

    progress.show("Choosing the nodes to keep");
    layout.roll_back(layout.start());
    repack(layout, bound);
    progress.show("Making way for the pods of more nodes");
    sweep(layout, Memory::OfHomes, DEEP, None);
    let mut best = finish(layout);
    if swept.emptied >= best.emptied {
        replay(layout, swept.moves);
        best = best.or_better(finish(layout));
    }
    nothing.or_better(best)
}

/// Sweeps as a new run would, until that finds nothing.
fn finish(layout: &mut Layout<'_>) -> Plan {
    let mut best: Option<Plan> = None;
    let mut sweeps = 0..MOST_SWEEPS;
    loop {
        let plan = Plan::of(layout);
        if let Some(best) = best.take_if(|best| best.emptied >= plan.emptied) {
            return best;
        }
        let mut has_gained = false;
        while sweeps.next().is_some() && sweep(layout, Memory::Fresh, LIGHT, None) {
            has_gained = true;
        }
        if !has_gained {
            return plan;
        }
        best = Some(plan);
    }
}

/// The better of two plans of at most `max_moves`: the cheapest nodes of `full`, or the cheapest of all.
fn within(layout: &mut Layout<'_>, full: Plan, max_moves: usize) -> Plan {
    replay(layout, full.moves);
    let mut emptied: Vec<Slot> = layout.emptied().collect();
    emptied.sort_by_key(|slot| layout.host(*slot).natives.len());
    while layout.moved() > max_moves
        && let Some(dearest) = emptied.pop()
    {
        reopen(layout, dearest);
    }
    send_home(layout);
    let complete = |layout: &mut Layout<'_>| {
        sweep(layout, Memory::OfHomes, LIGHT, Some(max_moves));
        sweep(layout, Memory::Fresh, LIGHT, Some(max_moves));
        Plan::of(layout)
    };
    let cut = complete(layout);
    layout.roll_back(layout.start());
    let greedy = complete(layout);
    if cut.moves.len() <= max_moves { greedy.or_better(cut) } else { greedy }
}

/// Tries to empty each node, and returns whether it emptied any. The smallest go first, since they take least room with
/// them; but with `max_moves`, those that take the fewest moves.
fn sweep(layout: &mut Layout<'_>, memory: Memory, effort: Effort, max_moves: Option<usize>) -> bool {
    layout.close_emptied();
    let mut packer = Packer::new(layout, memory);
    let rank = |slot: &Slot| {
        let host = layout.host(*slot);
        let at_home = || host.guests.iter().filter(|guest| !layout.guest(**guest).has_moved()).count();
        (max_moves.map(|_| at_home()), packer.worth(host.size), packer.worth(host.size - host.free))
    };
    let mut nodes: Vec<_> = layout.open().iter().filter(|slot| layout.can_be_emptied(*slot)).collect();
    sort_by_amounts(&mut nodes, rank);

    let mut spare: Load = layout.open().iter().map(|slot| layout.host(slot).free).sum();
    let mut in_vain = effort.in_vain;
    let mut emptied = 0;
    for slot in nodes {
        if emptied == effort.nodes {
            break;
        }
        let (size, guests) = (layout.host(slot).size, layout.host(slot).guests.clone());
        let at_home = guests.iter().filter(|guest| !layout.guest(**guest).has_moved()).count();
        if !size.is_within(spare) || max_moves.is_some_and(|most| layout.moved() + at_home > most) {
            continue;
        }
        let (mark, displacements) = (layout.mark(), packer.displacements);
        layout.set_open(slot, false);
        let mut is_emptied = packer.place_all(layout, guests, effort.for_one_node.min(in_vain)).is_ok();
        if is_emptied && memory == Memory::Fresh && packer.displacements > displacements {
            // Pods that made way for each other may each need the other to go first.
            let steps = layout.steps_since(mark);
            layout.roll_back(mark);
            layout.set_open(slot, false);
            is_emptied = play(layout, steps).is_complete;
        }
        if is_emptied && max_moves.is_none_or(|most| layout.moved() <= most) {
            spare = spare - size;
            emptied += 1;
        } else {
            layout.roll_back(mark);
            in_vain = in_vain.saturating_sub(packer.displacements - displacements);
        }
    }
    emptied > 0
}

/// Closes the smallest nodes, as far as the others have the room in sum, and places their pods. For a pod that finds no
/// place, a node is opened again.
fn repack(layout: &mut Layout<'_>, bound: &Bound) {
    // The resources that the bound leaves out still tell nodes apart that are alike in the others.
    let weights = (bound.parts + Load([0.1, 0.1, 0.1, 0.0])).share_of(layout.demand());
    let rank = |slot: &Slot| (layout.host(*slot).size.weighed(weights), layout.host(*slot).guests.len());
    let mut nodes: Vec<_> = layout.slots().iter().filter(|slot| layout.can_be_emptied(*slot)).collect();
    sort_by_amounts(&mut nodes, rank);
    let mut spare: Load = layout.slots().iter().map(|slot| layout.host(slot).free).sum();
    nodes.retain(|slot| {
        let size = layout.host(*slot).size;
        let can_close = size.is_within(spare);
        if can_close {
            spare = spare - size;
            layout.set_open(*slot, false);
        }
        can_close
    });

    let mut packer = Packer::new(layout, Memory::OfHomes);
    let open = layout.open().clone();
    let mut pool: Vec<(usize, f64, GuestId)> = Vec::new();
    for guest in nodes.iter().flat_map(|slot| layout.host(*slot).guests.clone()).collect::<Vec<_>>() {
        // Pods with few nodes to choose from go first, in steps, so that size still orders most.
        let choice = 4 * layout.eligible(guest, &open).len() / open.len().max(1);
        pool.push((choice.min(2), -packer.worth(layout.guest(guest).need), guest));
    }
    sort_by_amounts(&mut pool, |it| *it);
    for (.., guest) in pool {
        let Some(home) = layout.guest(guest).home.filter(|home| !layout.open().contains(*home)) else { continue };
        if packer.place(layout, guest) {
            continue;
        }
        let slot = roomier_than_home(layout, &mut packer, guest, &nodes).unwrap_or(home);
        reopen(layout, slot);
        if slot != home && !packer.place(layout, guest) {
            reopen(layout, home);
        }
    }
}

/// The largest of the closed `nodes`, which are in order of size, that has room for `guest` beside its own pods.
fn roomier_than_home(layout: &mut Layout<'_>, packer: &mut Packer, guest: GuestId, nodes: &[Slot]) -> Option<Slot> {
    let allowed = packer.allowed(layout, guest, layout.slots());
    let eligible = layout.eligible(guest, &allowed);
    let guest = layout.guest(guest);
    let at_home = packer.worth(layout.host(guest.home?).size);
    let has_room = |slot: &Slot| {
        let host = layout.host(*slot);
        let own: Load = host.natives.iter().map(|native| layout.guest(*native).need).sum();
        packer.worth(host.size) > at_home && guest.need.is_within(host.size - own)
    };
    nodes.iter().rev().copied().filter(|slot| eligible.contains(*slot) && !layout.open().contains(*slot)).find(has_room)
}

/// Lets a node that was to be emptied stay, with all its own pods.
fn reopen(layout: &mut Layout<'_>, slot: Slot) {
    layout.set_open(slot, true);
    for native in layout.host(slot).natives.clone() {
        if layout.guest(native).has_moved() {
            layout.put(native, slot);
        }
    }
}
