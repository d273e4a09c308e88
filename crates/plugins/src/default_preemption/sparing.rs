//! Spares every victim that a gang turns out not to need.
//!
//! Victims are chosen member by member, so a later choice can make an earlier one needless: a gang that is evicted for
//! the second member may free a node for the first, too.

use std::cmp::Reverse;
use std::sync::Arc;

use ahash::HashSet;
use stowage_framework::{Counting, GangTrial, Objects, Slot};
use stowage_model::Pod;

use super::cost::{Budgets, cost, strict_importance};
use super::victim_gang::VictimGang;

/// Victims that are spared together or not at all.
struct Unit {
    pods: Vec<Arc<Pod>>,
    breaks_budget: bool,
    /// If these are what a gang needs to survive, the number of all its members.
    gang_members: usize,
    /// If this is a further member of such a gang, one of those pods. It can be spared only if they are.
    depends_on: Option<Arc<Pod>>,
}

/// What it costs to evict `victims`, none of whom may be evicted in the trial. Those that are leaving anyway are free.
pub(super) fn price(victims: &[Arc<Pod>], objects: Objects<'_>) -> Vec<i64> {
    let mut staying: Vec<_> = victims.iter().filter(|pod| !pod.terminating).cloned().collect();
    staying.sort_by(|a, b| strict_importance(a).cmp(&strict_importance(b)));
    let (mut budgets, mut gangs) = (Budgets::default(), Vec::new());
    let broken_budgets = staying.iter().filter(|pod| budgets.charge(pod, objects, |_| 0)).count();
    staying.iter().for_each(|pod| _ = VictimGang::note(pod, &mut gangs, objects));
    let in_whole_gangs = gangs.iter().filter(|it| !it.survives()).map(|it| it.gang.placed()).sum();
    cost(&staying, staying.len(), broken_budgets, in_whole_gangs)
}

/// Those of `victims` that the gang cannot do without. It must fit, on `used` nodes, once all are evicted. The trial
/// is left as it was.
pub(super) fn needed(victims: &[Arc<Pod>], used: &HashSet<Slot>, trial: &mut dyn GangTrial) -> Vec<Arc<Pod>> {
    let units = units(victims, used, trial.cluster().objects());
    let members: Vec<_> = (0..trial.members().len()).collect();
    let is_plain = trial.is_plain();
    let has_room = |trial: &mut dyn GangTrial| {
        !is_plain
            || trial.capacities(&members, Counting::Estimated).iter().map(|it| *it as usize).sum::<usize>()
                >= members.len()
    };
    let fits = |trial: &mut dyn GangTrial| {
        let start = trial.savepoint();
        let fits = has_room(trial) && trial.place_all();
        trial.roll_back(start);
        fits
    };

    let start = trial.savepoint();
    victims.iter().for_each(|victim| trial.evict(victim));
    let all_evicted = trial.savepoint();
    // For plain members the estimate is nearly always right, and spares a search for each victim.
    let mut spared = if is_plain { Some(spare(&units, has_room, trial)) } else { None };
    if spared.as_ref().is_some_and(|spared| !spared.is_empty() && !fits(trial)) {
        trial.roll_back(all_evicted);
        spared = None;
    }
    let spared = spared.unwrap_or_else(|| spare(&units, fits, trial));
    trial.roll_back(start);
    victims.iter().filter(|victim| !spared.contains(&victim.uid)).cloned().collect()
}

/// Puts back each unit with which the gang still `fits`, the dearest first, and returns their pods.
///
/// It tries twice as many units at once after each success, so a long run of needless victims takes few searches.
fn spare(
    mut units: &[Unit],
    fits: impl Fn(&mut dyn GangTrial) -> bool,
    trial: &mut dyn GangTrial,
) -> HashSet<stowage_model::Uid> {
    let mut spared = HashSet::default();
    let mut at_once = 1;
    while !units.is_empty() {
        let (tried, rest) = units.split_at(at_once.min(units.len()));
        let start = trial.savepoint();
        let mut restored = Vec::new();
        for unit in tried {
            if unit.depends_on.as_ref().is_none_or(|pod| spared.contains(&pod.uid)) {
                unit.pods.iter().for_each(|pod| trial.restore(pod));
                spared.extend(unit.pods.iter().map(|pod| pod.uid.clone()));
                restored.extend(&unit.pods);
            }
        }
        if restored.is_empty() || fits(trial) {
            (units, at_once) = (rest, at_once * 2);
            continue;
        }
        trial.roll_back(start);
        restored.into_iter().for_each(|pod| _ = spared.remove(&pod.uid));
        if tried.len() == 1 {
            units = rest;
        }
        at_once = tried.len().div_ceil(2);
    }
    spared
}

/// The victims as units, in the order in which they are spared.
fn units(victims: &[Arc<Pod>], used: &HashSet<Slot>, objects: Objects<'_>) -> Vec<Unit> {
    let mut victims: Vec<_> = victims.iter().collect();
    victims.sort_by_cached_key(|pod| (pod.terminating, strict_importance(pod)));
    let (mut budgets, mut gangs) = (Budgets::default(), Vec::new());
    let (mut units, mut members) = (Vec::new(), Vec::new());
    for pod in victims {
        let breaks_budget = !pod.terminating && budgets.charge(pod, objects, |_| 0);
        if let Some((gang, member)) = VictimGang::note(pod, &mut gangs, objects) {
            members.push((gang, member, units.len()));
        }
        units.push(Unit { pods: vec![Arc::clone(pod)], breaks_budget, gang_members: 0, depends_on: None });
    }

    // A gang that goes whole comes back as one unit of just enough members, if possible ones that are not in the way.
    members.retain(|(gang, ..)| !gangs[*gang].survives());
    members.sort_by_key(|(gang, member, _)| (*gang, member.node.is_some_and(|node| used.contains(&node))));
    for own in members.chunk_by(|a, b| a.0 == b.0) {
        let gang = &mut gangs[own[0].0];
        let mut core =
            Unit { pods: Vec::new(), breaks_budget: false, gang_members: gang.gang.placed(), depends_on: None };
        let mut further = Vec::new();
        for &(_, member, at) in own {
            core.breaks_budget |= units[at].breaks_budget;
            if gang.needs(member) {
                gang.count(member, false);
                core.pods.append(&mut units[at].pods);
            } else {
                further.push(at);
            }
        }
        further.into_iter().for_each(|at| units[at].depends_on = core.pods.first().cloned());
        units.push(core);
    }
    units.retain(|unit| !unit.pods.is_empty());
    units.sort_by_key(|unit| Reverse((unit.breaks_budget, unit.gang_members)));
    units
}
