//! Turns where the pods should end into moves that can be made one after another, and of which each is needed.

use ahash::{AHashMap, AHashSet};
use stowage_framework::Slot;

use super::layout::{Layout, Step};

/// The most times that steps which are refused are put off until after the others.
const MOST_DELAYS: usize = 16;

/// What came of making some steps.
pub struct Played {
    /// Those that passed every filter, in the order in which they did.
    pub made: Vec<Step>,
    pub is_complete: bool,
    /// By node, the steps off it that no later step onto it needed.
    pub unneeded: AHashMap<Slot, Vec<Step>>,
}

/// Makes the steps that the filters allow, in this order as far as they do.
pub fn play(layout: &mut Layout<'_>, mut steps: Vec<Step>) -> Played {
    let mut made = Vec::with_capacity(steps.len());
    let mut unneeded = AHashMap::<Slot, Vec<Step>>::new();
    for _ in 0..MOST_DELAYS {
        let before = steps.len();
        steps.retain(|step| {
            let mark = layout.mark();
            layout.lift(step.guest);
            if !layout.fits(step.guest, step.to) {
                layout.roll_back(mark);
                return true;
            }
            if let Some(earlier) = unneeded.get_mut(&step.to) {
                earlier.retain(|earlier| fits_without(layout, *step, *earlier));
            }
            layout.put(step.guest, step.to);
            unneeded.entry(step.from).or_default().push(*step);
            made.push(*step);
            false
        });
        if steps.len() == before {
            break;
        }
    }
    Played { made, is_complete: steps.is_empty(), unneeded }
}

/// Whether `step` would pass if `earlier` had not been made.
fn fits_without(layout: &mut Layout<'_>, step: Step, earlier: Step) -> bool {
    let mark = layout.mark();
    layout.put(earlier.guest, earlier.from);
    let fits = layout.fits(step.guest, step.to);
    layout.roll_back(mark);
    fits
}

/// The moves that lead to the layout, less those that cannot be made and those that then serve nothing. The layout is
/// left as they leave it.
pub fn moves_that_empty(layout: &mut Layout<'_>) -> Vec<Step> {
    send_home(layout);
    let as_found = layout.steps_since(layout.start());
    // Pods make way first, while there is most room. Then one node after another is emptied, the quickest first.
    let mut steps = as_found.clone();
    steps.sort_by_key(|step| layout.is_emptied(step.from).then(|| (layout.host(step.from).natives.len(), step.from)));
    let mut played = replay(layout, steps);
    if !played.is_complete {
        let other = replay(layout, as_found);
        played = if other.made.len() > played.made.len() { other } else { replay(layout, played.made) };
    }
    // Each round drops a move, so this ends.
    loop {
        let targets: AHashSet<Slot> = played.made.iter().map(|step| step.to).collect();
        let mut dropped = AHashSet::new();
        for (node, steps) in played.unneeded.iter().filter(|(node, _)| !layout.is_emptied(**node)) {
            // Of two pods that left a node, either may be enough to make way.
            let at_once = if targets.contains(node) { 1 } else { steps.len() };
            dropped.extend(steps.iter().take(at_once).map(|step| step.guest));
        }
        if dropped.is_empty() {
            layout.close_emptied();
            return played.made;
        }
        played.made.retain(|step| !dropped.contains(&step.guest));
        played = replay(layout, played.made);
    }
}

/// Makes `steps` from the cluster as it really is.
pub fn replay(layout: &mut Layout<'_>, steps: Vec<Step>) -> Played {
    layout.roll_back(layout.start());
    play(layout, steps)
}

/// Lets each pod stay after all, whose node stays and has room for it again.
pub fn send_home(layout: &mut Layout<'_>) {
    let mut away = layout.steps_since(layout.start());
    away.retain(|step| !layout.is_emptied(step.from));
    loop {
        let before = away.len();
        away.retain(|step| {
            let has_room = layout.guest(step.guest).need.is_within(layout.host(step.from).free);
            !(has_room && !layout.is_emptied(step.from) && layout.try_put(step.guest, step.from))
        });
        if away.len() == before {
            return;
        }
    }
}
