//! Finds nodes for all the members that a gang needs.
//!
//! The cheap ways come first: the nodes that the members were nominated to; a plugin's arrangement; and each member on
//! its best node in turn. Only if those fail does the search go back on its choices. Before each, a count of the room
//! that is left rules out what cannot succeed, so a gang that is simply too large costs no placement at all.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ahash::HashMap;
use stowage_framework::host::Stage;
use stowage_framework::{Arrangement, GangTrial, NodeSet, Placement, Slot};

use super::trial::Trial;

/// A gang that misses more members than this is tried in two orders, without backtracking.
const MOST_MEMBERS_TO_BACKTRACK: usize = 256;

/// Members that can stand in for each other.
struct Lot {
    members: Vec<usize>,
    /// They must stay on the placement's nodes.
    is_confined: bool,
    /// How many of them are placed.
    placed: usize,
    /// The next may not go to a lower slot. Like members are placed in order, so no packing is tried twice.
    from: Slot,
    /// The search has decided to place no more of them.
    is_closed: bool,
}

/// The search of one placement.
struct Search<'s, 't, 'e> {
    trial: &'s mut Trial<'t, 'e>,
    lots: Vec<Lot>,
    /// The placement's nodes.
    nodes: NodeSet,
}

/// Places the most wanted minimum, or else any that will do. A failed search changes nothing.
pub(super) fn place_all(trial: &mut Trial<'_, '_>) -> bool {
    let wanted = trial.members().len();
    let nominees = if trial.has_evicted() { wanted } else { trial.candidates() };
    if place_as_nominated(trial, nominees) || place_from(trial, wanted, true) {
        return true;
    }
    if !trial.has_substitutes() {
        return false;
    }
    let pool = trial.entitled_candidates();
    pool > wanted && place_from(trial, pool, false)
}

/// Whether a member may come to fit a node only after another has been placed, or depends on where the others went.
pub(super) fn order_matters(trial: &mut Trial<'_, '_>, member: usize) -> bool {
    let plan = trial.first_plan(member);
    plan.has_improvable_filter() || trial.gang_read().is_some_and(|gang| plan.reads().contains(&gang))
}

/// Places as many of the wanted members as fit one by one. Returns one that does not, if there is one.
pub(super) fn place_what_fits(trial: &mut Trial<'_, '_>) -> Option<usize> {
    let pool = trial.members().len();
    let mut search = Search::new(trial, pool, &Placement::default());
    let order = search.largest_first();
    search.place_in_turn(order).first().map(|(member, _)| *member)
}

/// Places the most wanted members in one placement, or changes nothing.
pub(super) fn place_all_in(trial: &mut Trial<'_, '_>, placement: &Placement) -> bool {
    let pool = trial.members().len();
    let mut search = Search::new(trial, pool, placement);
    search.has_room(false) && (search.place_greedily() || search.backtrack())
}

fn place_as_nominated(trial: &mut Trial<'_, '_>, pool: usize) -> bool {
    let start = trial.savepoint();
    let mut left: Vec<_> = trial.nominations().into_iter().filter_map(|(member, slot)| Some((member, slot?))).collect();
    left.retain(|(member, _)| *member < pool);
    let mut has_placed = left.len() >= trial.missing();
    // A member may need another's company, so those left get another turn after any round that placed one.
    while has_placed && !trial.is_complete() {
        let before = left.len();
        left.retain(|(member, slot)| !(trial.has_use_for(*member) && trial.place(*member, *slot)));
        has_placed = left.len() < before;
    }
    if !trial.is_complete() {
        trial.roll_back(start);
    }
    trial.is_complete()
}

/// Places what the gang needs from its first `pool` candidates.
fn place_from(trial: &mut Trial<'_, '_>, pool: usize, may_arrange: bool) -> bool {
    let anywhere = Placement::default();
    if !Search::new(trial, pool, &anywhere).has_room(false) {
        return false;
    }
    let start = trial.savepoint();
    let arrangement = trial.ask_stages(|stage, trial| match stage {
        Stage::GangPlacement(stage) if may_arrange => {
            Some(stage.arrange(trial)).filter(|it| *it != Arrangement::Undecided)
        }
        _ => None,
    });
    if arrangement == Some(Arrangement::Made) {
        let mut rest = Search::new(trial, pool, &anywhere);
        if rest.place_greedily() || rest.backtrack() {
            return true;
        }
    }
    trial.roll_back(start);
    if arrangement == Some(Arrangement::Impossible) {
        return false;
    }

    let mut hopeful = Vec::new();
    for placement in trial.placements_for(pool) {
        let mut search = Search::new(trial, pool, &placement);
        if placement.members.is_empty() || search.has_room(false) {
            if search.place_greedily() {
                return true;
            }
            hopeful.push(placement);
        }
    }
    // The narrower a search, the sooner it ends, so those that confine nobody come last.
    hopeful.sort_by_key(|placement| placement.members.is_empty());
    hopeful.iter().any(|placement| Search::new(trial, pool, placement).backtrack())
}

impl<'s, 't, 'e> Search<'s, 't, 'e> {
    /// A search for those of the first `pool` candidates that have no node yet.
    fn new(trial: &'s mut Trial<'t, 'e>, pool: usize, placement: &Placement) -> Self {
        let mut lots: Vec<Lot> = Vec::new();
        let mut places = HashMap::default();
        for member in 0..pool {
            if trial.node_of(member).is_some() {
                continue;
            }
            let (shape, is_confined) = (trial.shape(member), placement.confines(member));
            let place = *places.entry((shape, is_confined, placement.parts.get(member))).or_insert_with(|| {
                lots.push(Lot { members: Vec::new(), is_confined, placed: 0, from: 0, is_closed: false });
                lots.len() - 1
            });
            lots[place].members.push(member);
        }
        let nodes = if placement.members.is_empty() { NodeSet::default() } else { trial.node_set(&placement.nodes) };
        Self { trial, lots, nodes }
    }

    /// The next member of a lot, if the gang has a use for it.
    fn next_of(&self, lot: usize) -> Option<usize> {
        let Lot { members, placed, is_closed, .. } = &self.lots[lot];
        members.get(*placed).copied().filter(|member| !is_closed && self.trial.has_use_for(*member))
    }

    fn fitting(&mut self, lot: usize, member: usize, later: bool) -> NodeSet {
        let within = self.lots[lot].is_confined.then_some(&self.nodes);
        self.trial.fitting(member, within, later).unwrap_or_default()
    }

    /// Whether there could be room for what the gang misses, if each lot had the nodes to itself. With `measures`, the
    /// room on each node is tried out and not only estimated.
    fn has_room(&mut self, measures: bool) -> bool {
        let mut by_role = vec![0; self.trial.needed().roles.len()];
        let mut total = 0;
        for lot in 0..self.lots.len() {
            let Some(member) = self.next_of(lot) else { continue };
            let fitting = self.fitting(lot, member, true);
            let Lot { members, placed, from, .. } = &self.lots[lot];
            let (unplaced, slots) = (&members[*placed..], fitting.iter().filter(|slot| slot >= from));
            let room = if measures {
                count_up_to(unplaced.len(), slots.map(|slot| self.trial.measure(unplaced, slot)))
            } else if *from == 0 && fitting.len() >= unplaced.len() {
                unplaced.len()
            } else {
                let estimate = self.trial.decide(member, |_, cycle| {
                    count_up_to(unplaced.len(), slots.map(|slot| cycle.capacity(slot) as usize))
                });
                estimate.unwrap_or(0)
            };
            total += room;
            if let Some(role) = self.trial.role(member) {
                by_role[role] += room;
            }
        }
        total >= self.trial.missing()
            && by_role.iter().enumerate().all(|(role, room)| *room >= self.trial.missing_as(role))
    }

    /// Each member with its lot. If all are needed, the largest come first, since they have the fewest nodes to choose
    /// from; otherwise the most wanted.
    fn largest_first(&self) -> Vec<(usize, usize)> {
        let lots = self.lots.iter().enumerate();
        let mut order: Vec<_> = lots.flat_map(|(place, lot)| lot.members.iter().map(move |it| (*it, place))).collect();
        if self.lots.len() > 1 {
            let all_are_needed = order.len() <= self.trial.missing();
            order.sort_by_cached_key(|&(member, _)| {
                let size = all_are_needed.then(|| self.trial.pod(member).spec().requests.size_key());
                (Reverse((self.trial.nominated(member).is_some(), size)), member)
            });
        }
        order
    }

    /// Gives each member its best node. If some are left, it starts again with those. A failure changes nothing.
    fn place_greedily(&mut self) -> bool {
        let start = self.trial.savepoint();
        let order = self.largest_first();
        let left = self.place_in_turn(order.clone());
        if !self.trial.is_complete() && self.lots.len() > 1 {
            let placed: Vec<_> =
                order.into_iter().filter(|(member, _)| self.trial.node_of(*member).is_some()).collect();
            self.trial.roll_back(start);
            self.place_in_turn([left, placed].concat());
        }
        if !self.trial.is_complete() {
            self.trial.roll_back(start);
        }
        self.trial.is_complete()
    }

    /// Places members in `order` until the gang is complete, and returns the rest.
    fn place_in_turn(&mut self, mut order: Vec<(usize, usize)>) -> Vec<(usize, usize)> {
        // A member may need another's company, so those left get another turn after any round that placed one.
        let mut has_placed = true;
        while has_placed && !self.trial.is_complete() {
            has_placed = false;
            // The lot that has just found no node. Its other members would find none either.
            let mut stuck = None;
            order.retain(|&(member, lot)| {
                if stuck == Some(lot) || !self.trial.has_use_for(member) {
                    return true;
                }
                let fits = self.trial.place_within(member, self.lots[lot].is_confined.then_some(&self.nodes));
                stuck = (!fits).then_some(lot);
                has_placed |= fits;
                !fits
            });
        }
        order
    }

    /// Tries every packing, within the trial's budget.
    fn backtrack(&mut self) -> bool {
        if self.trial.missing() > MOST_MEMBERS_TO_BACKTRACK || !self.trial.spend(1) {
            return false;
        }
        if self.lots.iter().any(|lot| order_matters(self.trial, lot.members[0])) {
            self.try_every_order(&mut Vec::new(), &mut BTreeSet::new())
        } else {
            self.has_room(true) && self.try_hardest_first()
        }
    }

    /// The next member of each lot that has one, with the nodes that it fits now; or none, if the search should turn back.
    fn choices(&mut self) -> Option<Vec<(usize, usize, Vec<Slot>)>> {
        if !self.trial.spend(self.lots.len()) || !self.has_room(false) {
            return None;
        }
        let mut choices = Vec::new();
        for lot in 0..self.lots.len() {
            if let Some(member) = self.next_of(lot) {
                let from = self.lots[lot].from;
                let slots: Vec<_> = self.fitting(lot, member, false).iter().filter(|slot| *slot >= from).collect();
                self.trial.spend(slots.len() / 8);
                choices.push((lot, member, slots));
            }
        }
        Some(choices)
    }

    /// Places a member, and keeps it there if `rest` then succeeds.
    fn try_on(&mut self, lot: usize, member: usize, slot: Slot, rest: impl FnOnce(&mut Self) -> bool) -> bool {
        let start = self.trial.savepoint();
        if !self.trial.spend(1) || !self.trial.place(member, slot) {
            return false;
        }
        self.lots[lot].placed += 1;
        if self.trial.is_complete() || rest(self) {
            return true;
        }
        self.lots[lot].placed -= 1;
        self.trial.roll_back(start);
        false
    }

    /// For members that only take room from each other. Any order then finds the same packings, so the lot with the
    /// fewest nodes goes next: it either gets one of them, or is left out from here on.
    fn try_hardest_first(&mut self) -> bool {
        let hardest = self.choices().and_then(|choices| choices.into_iter().min_by_key(|(.., slots)| slots.len()));
        let Some((lot, member, slots)) = hardest else { return false };
        let from = self.lots[lot].from;
        let is_placed = slots.into_iter().any(|slot| {
            self.lots[lot].from = slot;
            self.try_on(lot, member, slot, Self::try_hardest_first)
        });
        if is_placed {
            return true;
        }
        self.lots[lot].from = from;
        self.lots[lot].is_closed = true;
        let fits_without = self.try_hardest_first();
        self.lots[lot].is_closed = false;
        fits_without
    }

    /// For members that may need each other. Any of them may have to come next, so each is tried. `placed` has the lot
    /// and node of each member so far, and `seen` the sets of those that another order has already led to.
    fn try_every_order(&mut self, placed: &mut Vec<(usize, Slot)>, seen: &mut BTreeSet<Vec<(usize, Slot)>>) -> bool {
        let Some(mut choices) = self.choices() else { return false };
        choices.sort_by_key(|(.., slots)| slots.len());
        for (lot, member, slots) in choices {
            for slot in slots {
                let at = placed.partition_point(|earlier| *earlier < (lot, slot));
                placed.insert(at, (lot, slot));
                let is_new = self.trial.spend(0) && seen.insert(placed.clone());
                if is_new && self.try_on(lot, member, slot, |search| search.try_every_order(placed, seen)) {
                    return true;
                }
                placed.remove(at);
            }
        }
        false
    }
}

/// The sum of `counts`, or `most` as soon as it gets there.
fn count_up_to(most: usize, mut counts: impl Iterator<Item = usize>) -> usize {
    counts.try_fold(0, |sum: usize, count| Some(sum.saturating_add(count)).filter(|sum| *sum < most)).unwrap_or(most)
}
