//! Limits: whether a unit may start, and who would have to go so that it may.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use smallvec::SmallVec;
use stowage_framework::{GangKey, Objects, Refusal, Standing};
use stowage_model::{Amount, Pod, Resource, Resources, readable};

use super::books::{Books, Entry};
use super::charge::Total;
use crate::default_preemption::{Budgets, VictimGang};

/// One limit that concerns a unit.
struct Limit<'a> {
    queue: usize,
    resource: &'a Resource,
    most: Amount,
    /// What the unit adds.
    wanted: Amount,
    /// What is promised to other nominated pods.
    promised: Amount,
}

/// Whether a queue and its ancestors could take `more` now.
pub(super) fn has_room(queue: usize, more: &Resources, books: &Books) -> bool {
    each_limit(queue, books).all(|(queue, resource, most)| {
        more.get(resource) == 0 || books.account(queue).committed(resource) + more.get(resource) <= most
    })
}

/// Whether they could if nothing else ran.
pub(super) fn could_ever_fit(queue: usize, more: &Resources, books: &Books) -> bool {
    each_limit(queue, books).all(|(_, resource, most)| more.get(resource) <= most)
}

fn each_limit(queue: usize, books: &Books) -> impl Iterator<Item = (usize, &Resource, Amount)> {
    let path = books.tree()[queue].path.iter().rev();
    path.flat_map(|queue| books.tree()[*queue].spec.limit.iter().map(|(resource, most)| (*queue, resource, *most)))
}

/// The limits on the resources that a unit asks for, those of its own queue first.
fn limits_on<'a>(unit: &[Arc<Pod>], books: &'a Books) -> Result<SmallVec<[Limit<'a>; 4]>, Refusal> {
    let mut limited: SmallVec<[&Entry; 4]> = SmallVec::new();
    for entry in unit.iter().filter_map(|pod| books.entry(pod)) {
        if let Some(refusal) = &entry.refusal {
            return Err(refusal.clone());
        } else if books.tree()[entry.queue].is_limited {
            limited.push(entry);
        }
    }
    // A gang's members may name different queues.
    let mut queues: SmallVec<[usize; 4]> = limited.iter().map(|entry| entry.queue).collect();
    queues.sort_unstable();
    queues.dedup();
    let limits = queues.into_iter().flat_map(|queue| each_limit(queue, books)).map(|(queue, resource, most)| {
        let account = books.account(queue);
        let inside = limited.iter().filter(|entry| books.tree()[entry.queue].path.contains(&queue));
        let nominated = inside.clone().filter(|entry| entry.standing == Standing::Nominated);
        let own = Total::default().growth(nominated.map(|entry| &entry.charge), resource);
        let wanted = account.placed.growth(inside.map(|entry| &entry.charge), resource);
        Limit { queue, resource, most, wanted, promised: account.nominated.get(resource) - own }
    });
    Ok(limits.filter(|limit| limit.wanted > 0).collect())
}

pub(super) fn admit(unit: &[Arc<Pod>], books: &Books) -> Result<(), Refusal> {
    for Limit { queue, resource, most, wanted, promised } in limits_on(unit, books)? {
        let account = books.account(queue);
        // An eviction may yet fail, so its victim counts until it is seen to go.
        if account.placed.get(resource) + account.being_evicted.get(resource) + promised + wanted <= most {
            continue;
        }
        let (own, name) = (&books.tree()[books.queue_of(&unit[0])].name, &books.tree()[queue].name);
        let subject =
            if own == name { format!("queue {own}") } else { format!("queue {own} is under queue {name}, which") };
        let asker =
            if unit.len() == 1 { "the pod needs".into() } else { format!("the gang's {} pods need", unit.len()) };
        let is_hopeless = wanted > most;
        let (most, wanted) = (readable(resource, most), readable(resource, wanted));
        return Err(Refusal::Wait(match is_hopeless {
            true => format!("{subject} has a limit of {most} {resource}, and {asker} {wanted}"),
            false => format!("{subject} has too little left of its limit of {most} {resource}: {asker} {wanted}"),
        }));
    }
    Ok(())
}

/// Pods that go together, by their keys.
struct Unit {
    pods: Vec<usize>,
    breaks_budget: bool,
    is_whole_gang: bool,
}

/// The limits that a unit is over, and what is used under each without the victims so far.
struct Excess<'a> {
    books: &'a Books,
    limits: Vec<(Limit<'a>, Total)>,
    /// For each victim, how many chosen units it is part of.
    chosen: HashMap<usize, usize>,
}

impl Excess<'_> {
    fn is_gone(&self) -> bool {
        self.limits.iter().all(|(limit, used)| !limit.is_passed(used))
    }

    fn is_eased_by(&self, key: usize) -> bool {
        let entry = self.books.entry_at(key);
        self.limits.iter().any(|(limit, used)| {
            limit.is_passed(used) && limit.covers(entry, self.books) && entry.charge.amounts.get(limit.resource) > 0
        })
    }

    fn choose(&mut self, pods: &[usize], is_chosen: bool) {
        for &key in pods {
            let units = self.chosen.entry(key).or_default();
            *units = if is_chosen { *units + 1 } else { *units - 1 };
            if *units != usize::from(is_chosen) {
                continue;
            }
            let entry = self.books.entry_at(key);
            for (_, used) in self.limits.iter_mut().filter(|(limit, _)| limit.covers(entry, self.books)) {
                if is_chosen { used.remove(&entry.charge) } else { used.add(&entry.charge) }
            }
        }
    }
}

impl Limit<'_> {
    fn is_passed(&self, used: &Total) -> bool {
        used.get(self.resource) + self.promised + self.wanted > self.most
    }

    fn covers(&self, entry: &Entry, books: &Books) -> bool {
        entry.standing == Standing::Placed && books.tree()[entry.queue].path.contains(&self.queue)
    }
}

/// See [`Accounts::victims_for_admission`](stowage_framework::Accounts::victims_for_admission).
pub(super) fn victims(
    unit: &[Arc<Pod>],
    going: &[Arc<Pod>],
    may_reclaim: bool,
    may_evict: &dyn Fn(&Pod) -> bool,
    books: &Books,
    objects: Objects<'_>,
) -> Option<Vec<Arc<Pod>>> {
    let mut limits = limits_on(unit, books).ok()?;
    limits.retain(|limit| limit.is_passed(&books.account(limit.queue).placed));
    let Some(widest) = limits.iter().map(|limit| limit.queue).min_by_key(|it| books.tree()[*it].path.len()) else {
        return Some(Vec::new());
    };
    let own = books.account(books.queue_of(&unit[0])).running.last_key_value();
    let outranks_own = own.is_some_and(|((priority, ..), _)| priority.0 < unit[0].spec().priority);
    let has_others = may_reclaim && !books.tree()[widest].children.is_empty();
    if !(outranks_own || has_others) || limits.iter().any(|limit| limit.wanted > limit.most) {
        return None;
    }

    let limits = limits.into_iter().map(|limit| (books.account(limit.queue).placed.clone(), limit));
    let limits = limits.map(|(used, limit)| (limit, used)).collect();
    let mut excess = Excess { books, limits, chosen: HashMap::default() };
    let going: Vec<_> = going.iter().filter_map(|pod| books.key_of(pod)).collect();
    excess.choose(&going, true);

    let running = books.tree().subtree(widest).flat_map(|queue| books.account(queue).running.values().copied());
    let is_candidate =
        |key: &usize| !going.contains(key) && excess.is_eased_by(*key) && may_evict(&books.entry_at(*key).pod);
    let mut candidates: Vec<_> = running.filter(is_candidate).collect();
    candidates.sort_unstable_by_key(|key| Reverse(books.entry_at(*key).seniority()));

    let mut taken = Vec::new();
    for unit in units(&candidates, &going, may_evict, books, objects) {
        if unit.pods.iter().any(|key| excess.is_eased_by(*key)) {
            excess.choose(&unit.pods, true);
            taken.push(unit);
        }
    }
    if !excess.is_gone() {
        return None;
    }
    // A large victim may have made earlier ones needless. The dearest are spared first.
    let mut victims = Vec::new();
    for unit in taken.into_iter().rev() {
        excess.choose(&unit.pods, false);
        if !excess.is_gone() {
            excess.choose(&unit.pods, true);
            victims.extend(unit.pods);
        }
    }
    let mut listed: HashSet<_> = going.into_iter().collect();
    victims.retain(|key| listed.insert(*key));
    Some(victims.into_iter().map(|key| Arc::clone(&books.entry_at(key).pod)).collect())
}

/// The units that `candidates` can go in, the cheapest first: lone pods and spare members before whole gangs, and
/// whatever breaks no disruption budget before both.
fn units(
    candidates: &[usize],
    going: &[usize],
    may_evict: &dyn Fn(&Pod) -> bool,
    books: &Books,
    objects: Objects<'_>,
) -> Vec<Unit> {
    let mut gangs: BTreeMap<&GangKey, Option<VictimGang<'_>>> = BTreeMap::new();
    let mut budgets = Budgets::default();
    let mut units = Vec::new();
    for (at, &key) in going.iter().chain(candidates).enumerate() {
        let (pod, is_going) = (&books.entry_at(key).pod, at < going.len());
        if let Some((gang, member)) = objects.gang_of(pod).filter(|(_, member)| member.state.is_placed())
            && let Some(gang) = gangs.entry(gang.key()).or_insert_with(|| VictimGang::of(gang, objects))
        {
            gang.count(member, true);
            if !is_going && !gang.survives() {
                gang.count(member, false);
                continue;
            }
        }
        let breaks_budget = budgets.charge(pod, objects, |_| 0);
        units.extend((!is_going).then(|| Unit { pods: vec![key], breaks_budget, is_whole_gang: false }));
    }
    for VictimGang { gang, .. } in gangs.into_values().flatten() {
        let key = |pod: &Pod| books.key_of(pod).filter(|_| may_evict(pod));
        if let Some(mut pods) = gang.placed_members().map(|member| key(&member.pod)).collect::<Option<Vec<_>>>() {
            pods.sort_unstable_by_key(|key| books.entry_at(*key).seniority());
            let mut budgets = Budgets::default();
            let breaks_budget = gang.placed_members().any(|member| budgets.charge(&member.pod, objects, |_| 0));
            units.push(Unit { pods, breaks_budget, is_whole_gang: true });
        }
    }
    units.sort_by_key(|unit| {
        let gang = unit.pods.first().filter(|_| unit.is_whole_gang).map(|key| books.entry_at(*key).seniority());
        (unit.breaks_budget, gang.map(|seniority| (unit.pods.len(), Reverse(seniority))))
    });
    units
}
