//! Bounds on what a node's victims cost, from a compact outline of its pods.
//!
//! The quick bound supposes that the cheapest pods that free enough can go. The close one puts the pods back in the order
//! of `on_node`, and so is that search's own result wherever only room matters and no gang is in the way.
//!
//! The quick bound is asked for on every node, so all is laid out for it to touch few cache lines.

use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::SmallVec;
use stowage_framework::host::ones;
use stowage_framework::{Crowded, Estimator, NodeState, Slot};
use stowage_model::{Amount, Pod, Resource};

use super::cost::{Cost, Toll, importance, put_age_first, sort_and_charge};

/// Most preemptors need no more victims than this.
const FIRST_STEPS: usize = 5;

/// The most resources that are outlined besides those of the present pod.
const MOST_OTHER_RESOURCES: usize = 16;

/// Each list is by slot, and has entries only for the nodes that were asked about since they last changed.
#[derive(Default)]
pub(super) struct Outlines {
    /// The least important first. Every other list of a node's pods has this order.
    residents: Vec<Option<Box<[Resident]>>>,
    /// For the resources that some pod has needed.
    resources: Vec<OneResource>,
    /// With the eviction rules that each was worked out for.
    reprieves: Vec<Option<(u64, Reprieve)>>,
    /// The last answer.
    cost: Cost,
}

struct Resident {
    priority: i32,
    started: i64,
    /// Its place among the node's pods.
    place: u32,
}

struct OneResource {
    resource: Resource,
    free: Vec<Option<i64>>,
    /// It grows only once some pod has needed more than is free.
    sizes: Vec<Option<Sizes>>,
}

/// The requests for one resource on one node.
struct Sizes {
    /// The first of `steps` again, where they can be reached without following a pointer.
    first_steps: [Step; FIRST_STEPS],
    /// One for each resident.
    steps: Box<[Step]>,
}

/// What evicting the pods up to one would free.
#[derive(Clone, Copy)]
struct Step {
    freed: i64,
    /// The largest request among the pods of its priority and below.
    largest: i64,
    priority: i64,
    started: i64,
}

impl Step {
    /// One past the last pod. Nobody may evict it.
    const BEYOND: Self = Self { freed: i64::MAX, largest: i64::MAX, priority: i64::MAX, started: 0 };
}

/// The pods that may be evicted, in the order in which they are put back: each one's place among the residents, and
/// whether evicting it breaks a budget. There is none if one of them is in a gang.
type Reprieve = Option<Box<[(u32, bool)]>>;

impl Estimator for Outlines {
    fn forget(&mut self, slot: Slot) {
        forget(&mut self.residents, slot);
        forget(&mut self.reprieves, slot);
        for OneResource { free, sizes, .. } in &mut self.resources {
            forget(free, slot);
            forget(sizes, slot);
        }
    }

    fn least_cost(&mut self, node: &Crowded<'_>) -> Option<&[i64]> {
        let (mut toll, mut is_hopeless) = (None, false);
        let join = |_, sizes: &Sizes, lacking| match sizes.least_toll(lacking) {
            Some(next) => toll = Some(toll.map_or(next, |so_far| both(so_far, next))),
            None => is_hopeless = true,
        };
        let Some(()) = self.visit_lacks(node, join) else { return Some(&[]) };
        let toll = toll.or_else(|| toll_of_least_important(node.node.pods()))?;
        if is_hopeless || toll.highest_priority >= node.priority_ceiling {
            return None;
        }
        self.cost = toll.cost(0, 0);
        Some(self.answer(node))
    }

    /// The bound for one resource alone is never above that for all.
    fn cannot_beat(&self, bar: &[i64], needs: &[(Resource, Amount)], first: Slot, nodes: u64) -> u64 {
        let Ok(bar) = Cost::try_from(bar) else { return 0 };
        let mut losers = 0;
        for (resource, needed) in needs {
            let known = self.resources.iter().find(|known| known.resource == *resource);
            let (Some(known), Ok(needed)) = (known, i64::try_from(*needed)) else { return 0 };
            for bit in ones(nodes & !losers) {
                let toll = known.least_toll(first + bit, needed);
                losers |= u64::from(toll.is_some_and(|toll| toll.cost(0, 0) >= bar)) << bit;
            }
        }
        losers
    }

    fn least_cost_of_room(
        &mut self,
        node: &Crowded<'_>,
        rules: u64,
        may_evict: &dyn Fn(&Pod) -> bool,
    ) -> Option<&[i64]> {
        let mut lacks = SmallVec::<[_; 4]>::new();
        let Some(()) = self.visit_lacks(node, |at, _, lacking| lacks.push((at, lacking))) else { return Some(&[]) };
        let residents = entry(&mut self.residents, node.slot).get_or_insert_with(|| residents_of(node.node.pods()));
        let reprieve = entry(&mut self.reprieves, node.slot);
        if reprieve.as_ref().is_none_or(|(known, _)| *known != rules) {
            *reprieve = Some((rules, order_reprieve(residents, node, may_evict)));
        }
        let Some((_, Some(order))) = &self.reprieves[node.slot] else { return self.least_cost(node) };
        self.cost = self.cost_of_reprieve(node.slot, &lacks, order)?;
        Some(self.answer(node))
    }
}

impl Outlines {
    /// Visits each resource of which the node has too little: its place in `resources`, its sizes, and how much more must
    /// be free. Gives nothing if an amount is too large for 64 bits.
    #[inline(always)]
    fn visit_lacks(&mut self, node: &Crowded<'_>, mut visit: impl FnMut(usize, &Sizes, i64)) -> Option<()> {
        let &Crowded { slot, node, needs, .. } = node;
        if self.resources.len() > MOST_OTHER_RESOURCES + needs.len() {
            self.resources.clear();
        }
        for (resource, needed) in needs {
            let at = self.resources.iter().position(|known| known.resource == *resource);
            let at = at.unwrap_or_else(|| self.add_resource(resource));
            let OneResource { free, sizes, .. } = &mut self.resources[at];
            let free = match free.get(slot) {
                Some(Some(free)) => *free,
                _ => note_free(free, resource, slot, node)?,
            };
            let lacking = i64::try_from(needed - Amount::from(free)).ok()?;
            if lacking > 0 {
                match sizes.get(slot) {
                    Some(Some(sizes)) => visit(at, sizes, lacking),
                    _ => {
                        let fresh = Sizes::of(resource, entry(&mut self.residents, slot), node.pods())?;
                        visit(at, entry(sizes, slot).insert(fresh), lacking);
                    }
                }
            }
        }
        Some(())
    }

    #[cold]
    fn add_resource(&mut self, resource: &Resource) -> usize {
        self.resources.push(OneResource { resource: resource.clone(), free: Vec::new(), sizes: Vec::new() });
        self.resources.len() - 1
    }

    #[inline]
    fn steps(&self, resource: usize, slot: Slot) -> &[Step] {
        self.resources[resource].sizes[slot].as_ref().map_or(&[], |sizes| &sizes.steps)
    }

    #[inline]
    fn answer(&mut self, node: &Crowded<'_>) -> &[i64] {
        if node.is_for_queued_pod {
            put_age_first(&mut self.cost);
        }
        &self.cost
    }

    /// Takes all pods of `order` off the node, and puts back those that then fit.
    fn cost_of_reprieve(&self, slot: Slot, by_resource: &[(usize, i64)], order: &[(u32, bool)]) -> Option<Cost> {
        let pods = self.residents[slot].as_ref()?;
        let mut lacks = SmallVec::<[_; 4]>::new();
        lacks.extend(by_resource.iter().map(|&(resource, lacking)| (self.steps(resource, slot), lacking)));
        let lacks = &mut lacks[..];
        let requested = |steps: &[Step], pod: u32| {
            let pod = pod as usize;
            steps[pod].freed - pod.checked_sub(1).map_or(0, |before| steps[before].freed)
        };
        for (steps, lacking) in &mut *lacks {
            *lacking -= order.iter().map(|(pod, _)| requested(steps, *pod)).sum::<i64>();
            if *lacking > 0 {
                return None;
            }
        }
        let (mut victims, mut sum_of_priorities, mut broken_budgets, mut dearest) = (0, 0, 0, None);
        for &(pod, breaks_budget) in order {
            if lacks.iter().all(|(steps, lacking)| lacking + requested(steps, pod) <= 0) {
                lacks.iter_mut().for_each(|(steps, lacking)| *lacking += requested(steps, pod));
            } else {
                victims += 1;
                sum_of_priorities += i64::from(pods[pod as usize].priority);
                broken_budgets += usize::from(breaks_budget);
                dearest = dearest.max(Some(pod));
            }
        }
        let Resident { priority, started, .. } = pods[dearest? as usize];
        Some(Toll { highest_priority: priority.into(), sum_of_priorities, victims, started }.cost(broken_budgets, 0))
    }
}

impl OneResource {
    /// Nothing unless the node is outlined, lacks the resource, and could free enough of it.
    #[inline(always)]
    fn least_toll(&self, slot: Slot, needed: i64) -> Option<Toll> {
        let lacking = needed.checked_sub((*self.free.get(slot)?)?).filter(|lacking| *lacking > 0)?;
        self.sizes.get(slot)?.as_ref()?.least_toll(lacking)
    }
}

impl Sizes {
    #[cold]
    fn of(resource: &Resource, residents: &mut Option<Box<[Resident]>>, pods: &[Arc<Pod>]) -> Option<Self> {
        let residents = residents.get_or_insert_with(|| residents_of(pods));
        let mut steps = Vec::with_capacity(residents.len());
        let (mut freed, mut largest) = (0_i64, 0);
        for peers in residents.chunk_by(|a, b| a.priority == b.priority) {
            for &Resident { priority, started, place } in peers {
                let requested = pods[place as usize].spec().requests.get(resource).try_into().ok()?;
                freed = freed.checked_add(requested)?;
                largest = largest.max(requested);
                steps.push(Step { freed, largest, priority: priority.into(), started });
            }
            steps.iter_mut().rev().take(peers.len()).for_each(|step| step.largest = largest);
        }
        let first_steps = std::array::from_fn(|at| steps.get(at).copied().unwrap_or(Step::BEYOND));
        Some(Self { first_steps, steps: steps.into() })
    }

    /// The most important victim is no earlier than the pod at which the first ones have freed enough. The rest of the
    /// toll counts only between sets whose highest priority is that pod's.
    #[inline(always)]
    fn least_toll(&self, lacking: i64) -> Option<Toll> {
        let too_few = self.first_steps.iter().filter(|step| step.freed < lacking).count();
        let later = || self.steps.iter().find(|step| step.freed >= lacking);
        let Step { largest, priority, started, .. } = *self.first_steps.get(too_few).or_else(later)?;
        let victims = (lacking - 1) / largest + 1;
        let sum_of_priorities = priority + (victims - 1) * self.first_steps[0].priority;
        Some(Toll { highest_priority: priority, sum_of_priorities, victims, started })
    }
}

/// The bound for a node that has enough of everything.
#[cold]
fn toll_of_least_important(pods: &[Arc<Pod>]) -> Option<Toll> {
    let (Reverse(priority), started) = pods.iter().map(|pod| importance(pod)).max()?;
    Some(Toll { highest_priority: priority.into(), sum_of_priorities: priority.into(), victims: 1, started })
}

#[cold]
fn note_free(by_slot: &mut Vec<Option<i64>>, resource: &Resource, slot: Slot, node: &NodeState) -> Option<i64> {
    let free = node.room().resources.get(resource) - node.load().requested.get(resource);
    Some(*entry(by_slot, slot).insert(free.try_into().ok()?))
}

/// The bound for sets that must free two resources, given that for each.
fn both(a: Toll, b: Toll) -> Toll {
    if a.highest_priority != b.highest_priority {
        return std::cmp::max_by_key(a, b, |toll| toll.highest_priority);
    }
    Toll {
        highest_priority: a.highest_priority,
        sum_of_priorities: std::cmp::max_by_key(a, b, |toll| toll.victims).sum_of_priorities,
        victims: a.victims.max(b.victims),
        started: a.started.min(b.started),
    }
}

fn residents_of(pods: &[Arc<Pod>]) -> Box<[Resident]> {
    let resident = |(place, pod): (u32, &Arc<Pod>)| {
        let (Reverse(priority), started) = importance(pod);
        Resident { priority, started, place }
    };
    let mut residents: Box<[_]> = (0..).zip(pods).map(resident).collect();
    residents.sort_unstable_by_key(|it| (it.priority, Reverse(it.started)));
    residents
}

#[inline]
fn entry<T>(by_slot: &mut Vec<Option<T>>, slot: Slot) -> &mut Option<T> {
    if by_slot.len() <= slot {
        by_slot.resize_with(slot + 1, || None);
    }
    &mut by_slot[slot]
}

fn forget<T>(by_slot: &mut [Option<T>], slot: Slot) {
    by_slot.get_mut(slot).map(Option::take);
}

fn order_reprieve(residents: &[Resident], node: &Crowded<'_>, may_evict: &dyn Fn(&Pod) -> bool) -> Reprieve {
    let all = node.node.pods();
    let mut pods = Vec::with_capacity(all.len());
    pods.extend(all.iter().filter(|pod| may_evict(pod)));
    if pods.iter().any(|pod| node.objects.is_in_gang(pod)) {
        return None;
    }
    let breaks_budgets = sort_and_charge(&mut pods, node.objects, |_| 0);
    let place =
        |pod: &Arc<Pod>| residents.iter().position(|it| Arc::ptr_eq(&all[it.place as usize], pod)).map(|at| at as u32);
    let mut order =
        pods.into_iter().zip(breaks_budgets).map(|(pod, it)| Some((place(pod)?, it))).collect::<Reprieve>()?;
    order.sort_by_key(|(_, breaks_budget)| Reverse(*breaks_budget));
    Some(order)
}
