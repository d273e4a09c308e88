//! The search for the fewest moves that let a pending pod start, with its gang.
//!
//! Each member in turn takes the node that is cheapest to clear. The first member's node can decide where the others
//! may go, so each node is tried for it, the most promising first.

use std::sync::Arc;

use stowage_framework::Slot;
use stowage_model::Pod;

use super::layout::{GuestId, Layout, Step};
use super::load::{Load, sort_by_amounts};
use super::order::{replay, send_home};
use super::packer::{Memory, Packer};

/// How much one search may do. Rating a node for a member costs 1, and trying to clear one costs `CLEARING`.
const WORK: usize = 4_000_000;
const CLEARING: usize = 400;
/// How often other pods may make way for those that leave one node.
const MOST_DISPLACEMENTS: usize = 4;
/// How many sets of pods are tried for one node.
const SETS_TRIED: usize = 4;

/// The fewest moves found after which `pod` starts, if there are at most `max_moves`. The layout's pending guests are
/// those that must start with it, and it is left as the moves leave it.
pub fn plan(layout: &mut Layout<'_>, pod: &Arc<Pod>, max_moves: usize) -> Option<Vec<Step>> {
    if layout.experiment().would_start(pod) {
        return Some(Vec::new());
    }
    let members: Vec<GuestId> = (0..layout.guests().len()).filter(|id| layout.guest(*id).home.is_none()).collect();
    let (&first, others) = members.split_first()?;
    let mut search = Search { packer: Packer::new(layout, Memory::Fresh), work_left: WORK };
    let mut best: Option<Vec<Step>> = None;
    for (least, slot) in search.rate(layout, first) {
        let most = best.as_ref().map_or(max_moves, |best| best.len().saturating_sub(1));
        if least.max(1) > most || search.work_left == 0 {
            break;
        }
        let all_fit = search.clear(layout, first, slot)
            && others.iter().all(|member| layout.moved() <= most && search.clear_cheapest(layout, *member));
        if all_fit && let Some(moves) = needed_moves(layout, pod).filter(|moves| moves.len() <= most) {
            best = Some(moves);
        }
        layout.roll_back(layout.start());
    }
    best.map(|moves| replay(layout, moves).made)
}

/// The moves that lead to the layout, in order and less those that `pod` starts without; or none if it does not start.
fn needed_moves(layout: &mut Layout<'_>, pod: &Arc<Pod>) -> Option<Vec<Step>> {
    send_home(layout);
    let serve = |layout: &mut Layout<'_>, steps| {
        let played = replay(layout, steps);
        (played.is_complete && layout.experiment().would_start(pod)).then_some(played)
    };
    let steps = layout.steps_since(layout.start());
    let mut played = serve(layout, steps)?;
    for step in played.made.clone() {
        if !played.unneeded.get(&step.from).is_some_and(|steps| steps.contains(&step)) {
            continue;
        }
        // Undoing one move is a quick test that spares most of the replays.
        let mark = layout.mark();
        layout.put(step.guest, step.from);
        let starts_anyway = layout.experiment().would_start(pod);
        layout.roll_back(mark);
        if starts_anyway {
            let rest = played.made.iter().copied().filter(|other| *other != step).collect();
            played = serve(layout, rest).unwrap_or_else(|| replay(layout, played.made));
        }
    }
    Some(played.made)
}

struct Search {
    packer: Packer,
    work_left: usize,
}

impl Search {
    /// The nodes that could take `member`, each with the fewest further moves that this may need, in that order.
    fn rate(&mut self, layout: &mut Layout<'_>, member: GuestId) -> Vec<(usize, Slot)> {
        let open = layout.open().clone();
        let eligible = layout.eligible(member, &open);
        self.work_left = self.work_left.saturating_sub(eligible.len().max(1));
        let rated = eligible.iter().filter_map(|slot| Some((fewest_leaving(layout, member, slot)?, slot)));
        let mut rated: Vec<_> = rated.collect();
        // Among equals, the less has to leave, the likelier it is to find a place.
        sort_by_amounts(&mut rated, |(least, slot)| (*least, self.packer.worth(lacking(layout, member, *slot))));
        rated
    }

    /// Puts `member` on the node that takes the fewest further moves.
    fn clear_cheapest(&mut self, layout: &mut Layout<'_>, member: GuestId) -> bool {
        let (mark, moved) = (layout.mark(), layout.moved());
        let mut best: Option<(usize, Slot)> = None;
        for (least, slot) in self.rate(layout, member) {
            if self.work_left == 0 || best.is_some_and(|(fewest, _)| fewest <= least) {
                break;
            }
            if self.clear(layout, member, slot) {
                let moves = layout.moved().saturating_sub(moved);
                if moves <= least {
                    return true;
                }
                best = best.filter(|(fewest, _)| *fewest <= moves).or(Some((moves, slot)));
            }
            layout.roll_back(mark);
        }
        best.is_some_and(|(_, slot)| self.clear(layout, member, slot))
    }

    /// Puts `member` on a node, and elsewhere the pods that must leave for it. If it fails, nothing has changed.
    fn clear(&mut self, layout: &mut Layout<'_>, member: GuestId, slot: Slot) -> bool {
        self.work_left = self.work_left.saturating_sub(CLEARING);
        if layout.try_put(member, slot) {
            return true;
        }
        let mark = layout.mark();
        let lacking = lacking(layout, member, slot);
        let mut candidates: Vec<GuestId> = may_leave(layout, slot).collect();
        // The pods that free least are the first to stay. One that moves anyway costs nothing, and is the last.
        let rank = |id: &GuestId| {
            let guest = layout.guest(*id);
            (guest.has_moved(), guest.need.share_of(lacking).map(|part| part.min(1.0)).weighed(Load([1.0; 4])))
        };
        candidates.reverse();
        sort_by_amounts(&mut candidates, rank);
        let mut fewest: Option<(usize, Vec<GuestId>, usize)> = None;
        for _ in 0..SETS_TRIED {
            let Some(leaving) = must_leave(layout, member, slot, &candidates) else { break };
            for displacements in [0, MOST_DISPLACEMENTS] {
                if self.swap(layout, member, slot, &leaving, displacements) {
                    if displacements == 0 && fewest.as_ref().is_none_or(|(moved, ..)| layout.moved() <= *moved) {
                        return true;
                    }
                    if fewest.as_ref().is_none_or(|(moved, ..)| layout.moved() < *moved) {
                        fewest = Some((layout.moved(), leaving.clone(), displacements));
                    }
                }
                layout.roll_back(mark);
            }
            // Smaller pods may find places where the largest finds none.
            candidates.retain(|id| Some(id) != leaving.iter().min());
        }
        fewest.is_some_and(|(_, leaving, displacements)| self.swap(layout, member, slot, &leaving, displacements))
    }

    /// Moves `leaving` off a node and `member` onto it. If it fails, the caller must roll the layout back.
    fn swap(&mut self, layout: &mut Layout<'_>, member: GuestId, slot: Slot, leaving: &[GuestId], most: usize) -> bool {
        layout.set_open(slot, false);
        let have_left = self.packer.place_all(layout, leaving.to_vec(), most).is_ok();
        layout.set_open(slot, true);
        have_left && layout.try_put(member, slot)
    }
}

/// Those of `candidates` without which `member` fits a node, when the earlier ones stay if they can.
fn must_leave(layout: &mut Layout<'_>, member: GuestId, slot: Slot, candidates: &[GuestId]) -> Option<Vec<GuestId>> {
    let mark = layout.mark();
    candidates.iter().for_each(|id| layout.lift(*id));
    let leaving = layout.fits(member, slot).then(|| {
        let is_in_the_way = |id: &GuestId| {
            let without = layout.mark();
            layout.put(*id, slot);
            let fits = layout.fits(member, slot);
            if !fits {
                layout.roll_back(without);
            }
            !fits
        };
        candidates.iter().copied().filter(is_in_the_way).collect()
    });
    layout.roll_back(mark);
    leaving
}

fn may_leave(layout: &Layout<'_>, slot: Slot) -> impl Iterator<Item = GuestId> {
    let host = layout.host(slot);
    host.guests.iter().copied().filter(|id| {
        let guest = layout.guest(*id);
        !guest.is_anchored && (host.is_selected || guest.has_moved())
    })
}

/// What a node lacks for `member`, of the resources that it has at all. Devices may serve another.
fn lacking(layout: &Layout<'_>, member: GuestId, slot: Slot) -> Load {
    let host = layout.host(slot);
    layout
        .guest(member)
        .need
        .beyond(host.free)
        .combine(host.size, |lacking, size| if size > 0.0 { lacking } else { 0.0 })
}

/// The fewest pods that must leave their home for `member` to have room on a node, if any number will do.
fn fewest_leaving(layout: &Layout<'_>, member: GuestId, slot: Slot) -> Option<usize> {
    let mut fewest = 0;
    for (axis, mut lacking) in lacking(layout, member, slot).0.into_iter().enumerate().filter(|(_, it)| *it > 0.0) {
        let mut amounts = Vec::new();
        for guest in may_leave(layout, slot).map(|id| layout.guest(id)) {
            if guest.has_moved() { lacking -= guest.need.0[axis] } else { amounts.push(guest.need.0[axis]) }
        }
        amounts.sort_unstable_by(f64::total_cmp);
        let mut leaving = 0;
        while lacking > 0.0 {
            lacking -= amounts.pop()?;
            leaving += 1;
        }
        fewest = fewest.max(leaving);
    }
    Some(fewest)
}
