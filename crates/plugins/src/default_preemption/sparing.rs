//! Spares every victim that a gang turns out not to need.
//!
//! Victims are chosen member by member, so a later choice can make an earlier one needless: a gang that is evicted for
//! the second member may free a node for the first, too.

use std::cmp::Reverse;
use std::sync::Arc;

use ahash::HashSet;
use stowage_framework::{Counting, GangTrial, Objects, Slot};
use stowage_model::{Pod, Uid};

use super::cost::{Budgets, cost, strict_importance};
use super::survivors::{Room, Shortfall};
use super::victim_gang::VictimGang;

/// Victims that are spared together or not at all.
struct Unit {
    pods: Vec<Arc<Pod>>,
    breaks_budget: bool,
    /// If these are what a gang needs to survive, the number of all its members.
    gang_members: usize,
    /// The gang that goes whole unless it gets back its minimum, if these are of one.
    whole_gang: Option<usize>,
    /// If other members could make up that minimum too, all that are evicted.
    choice: Option<Choice>,
}

struct Choice {
    shortfall: Shortfall,
    members: Vec<Arc<Pod>>,
    roles: Vec<Option<usize>>,
}

/// A trial in which victims are put back while the gang still `fits`.
struct Sparing<'t, F> {
    trial: &'t mut dyn GangTrial,
    fits: F,
    spared: HashSet<Uid>,
    /// The gangs that have got back their minimum.
    surviving: HashSet<usize>,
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
fn spare(mut units: &[Unit], fits: impl Fn(&mut dyn GangTrial) -> bool, trial: &mut dyn GangTrial) -> HashSet<Uid> {
    let mut sparing = Sparing { trial, fits, spared: HashSet::default(), surviving: HashSet::default() };
    let mut at_once = 1;
    while !units.is_empty() {
        let (tried, rest) = units.split_at(at_once.min(units.len()));
        if sparing.spare_all(tried) {
            (units, at_once) = (rest, at_once * 2);
            continue;
        }
        if let [unit] = tried {
            sparing.spare_others_in_place_of(unit);
            units = rest;
        }
        at_once = tried.len().div_ceil(2);
    }
    sparing.spared
}

impl<F: Fn(&mut dyn GangTrial) -> bool> Sparing<'_, F> {
    /// Puts back all of `units` that can be spared in their turn, or else none.
    fn spare_all(&mut self, units: &[Unit]) -> bool {
        let start = self.trial.savepoint();
        let (mut restored, mut revived) = (Vec::new(), Vec::new());
        for unit in units {
            match unit.whole_gang {
                Some(gang) if unit.gang_members > 0 => revived.push(gang),
                // A further member is of use only beside the minimum.
                Some(gang) if !self.surviving.contains(&gang) && !revived.contains(&gang) => continue,
                _ => {}
            }
            restored.extend(unit.pods.iter().filter(|pod| self.spared.insert(pod.uid.clone())));
        }
        restored.iter().for_each(|pod| self.trial.restore(pod));
        if restored.is_empty() || (self.fits)(self.trial) {
            self.surviving.extend(revived);
            return true;
        }
        self.trial.roll_back(start);
        restored.into_iter().for_each(|pod| _ = self.spared.remove(&pod.uid));
        false
    }

    /// Looks for other members that would keep a gang alive, since those of `unit` are in the way.
    fn spare_others_in_place_of(&mut self, unit: &Unit) {
        let Some(Choice { shortfall, members, roles }) = &unit.choice else { return };
        if let Some(kept) = shortfall.make_up(roles, &mut Members { sparing: self, members }) {
            self.spared.extend(kept.into_iter().map(|member| members[member].uid.clone()));
            self.surviving.extend(unit.whole_gang);
        }
    }
}

/// One gang's evicted members.
struct Members<'m, 't, F> {
    sparing: &'m mut Sparing<'t, F>,
    members: &'m [Arc<Pod>],
}

impl<F: Fn(&mut dyn GangTrial) -> bool> Room for Members<'_, '_, F> {
    fn put_back(&mut self, member: usize) -> bool {
        self.sparing.trial.restore(&self.members[member]);
        let fits = (self.sparing.fits)(self.sparing.trial);
        if !fits {
            self.take_off(member);
        }
        fits
    }

    fn take_off(&mut self, member: usize) {
        self.sparing.trial.evict(&self.members[member]);
    }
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
        units.push(Unit {
            pods: vec![Arc::clone(pod)],
            breaks_budget,
            gang_members: 0,
            whole_gang: None,
            choice: None,
        });
    }

    // A gang that goes whole comes back as one unit of just enough members, if possible ones that are not in the way.
    members.retain(|(gang, ..)| !gangs[*gang].survives());
    members.sort_by_key(|(gang, member, _)| (*gang, member.node.is_some_and(|node| used.contains(&node))));
    for own in members.chunk_by(|a, b| a.0 == b.0) {
        let (place, gang) = (own[0].0, &gangs[own[0].0]);
        own.iter().for_each(|(.., at)| units[*at].whole_gang = Some(place));
        let members: Vec<_> = own.iter().map(|(.., at)| Arc::clone(&units[*at].pods[0])).collect();
        let roles: Vec<_> = own.iter().map(|(_, member, _)| gang.role_of(member)).collect();
        let shortfall = gang.shortfall();
        let pods: Vec<_> = shortfall.first_choice(&roles).into_iter().map(|at| Arc::clone(&members[at])).collect();
        units.push(Unit {
            breaks_budget: own.iter().any(|(.., at)| units[*at].breaks_budget),
            gang_members: gang.gang.placed(),
            whole_gang: Some(place),
            choice: (pods.len() < members.len()).then_some(Choice { shortfall, members, roles }),
            pods,
        });
    }
    units.sort_by_key(|unit| Reverse((unit.breaks_budget, unit.gang_members)));
    units
}
