//! Bounds on what a node's victims cost, from a compact outline of its pods.
//!
//! The quick bound supposes that the cheapest pods that free enough can go. The close one puts the pods back in the order
//! of `on_node`, and so is that search's own result wherever only room matters and no gang is in the way.
//!
//! The quick bound is asked for on every node, so all is laid out for it to touch few cache lines.

use std::cmp::Reverse;
use std::sync::Arc;

use smallvec::SmallVec;
use stowage_framework::{Crowded, Estimator, Slot};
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
    /// For the node that was asked about last: a resource's place in `resources`, and how much more of it must be free.
    lacks: Vec<(usize, i64)>,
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
        let Some(()) = self.find_lacks(node) else { return Some(&[]) };
        self.cost = self.least_toll(node)?.cost(0, 0);
        Some(self.answer(node))
    }

    fn least_cost_of_room(
        &mut self,
        node: &Crowded<'_>,
        rules: u64,
        may_evict: &dyn Fn(&Pod) -> bool,
    ) -> Option<&[i64]> {
        let Some(()) = self.find_lacks(node) else { return Some(&[]) };
        let residents = entry(&mut self.residents, node.slot).get_or_insert_with(|| residents_of(node.node.pods()));
        let reprieve = entry(&mut self.reprieves, node.slot);
        if reprieve.as_ref().is_none_or(|(known, _)| *known != rules) {
            *reprieve = Some((rules, order_reprieve(residents, node, may_evict)));
        }
        let Some((_, Some(order))) = &self.reprieves[node.slot] else { return self.least_cost(node) };
        self.cost = self.cost_of_reprieve(node.slot, order)?;
        Some(self.answer(node))
    }
}

impl Outlines {
    /// Fills `lacks`, and outlines the node as far as they call for. Gives nothing if an amount is too large for 64 bits.
    #[inline]
    fn find_lacks(&mut self, &Crowded { slot, node, needs, .. }: &Crowded<'_>) -> Option<()> {
        if self.resources.len() > MOST_OTHER_RESOURCES + needs.len() {
            self.resources.clear();
        }
        self.lacks.clear();
        for (resource, needed) in needs {
            let at = self.resources.iter().position(|known| known.resource == *resource).unwrap_or_else(|| {
                self.resources.push(OneResource { resource: resource.clone(), free: Vec::new(), sizes: Vec::new() });
                self.resources.len() - 1
            });
            let OneResource { free, sizes, .. } = &mut self.resources[at];
            let free = entry(free, slot);
            if free.is_none() {
                *free = (node.room().resources.get(resource) - node.load().requested.get(resource)).try_into().ok();
            }
            let lacking = i64::try_from(needed - Amount::from((*free)?)).ok()?;
            if lacking > 0 {
                let sizes = entry(sizes, slot);
                if sizes.is_none() {
                    *sizes = Some(Sizes::of(resource, entry(&mut self.residents, slot), node.pods())?);
                }
                self.lacks.push((at, lacking));
            }
        }
        Some(())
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

    /// A toll that no set of the node's pods can beat, if it is to free all that is lacking.
    #[inline]
    fn least_toll(&self, node: &Crowded<'_>) -> Option<Toll> {
        let mut tolls = self
            .lacks
            .iter()
            .map(|&(resource, lacking)| self.resources[resource].sizes[node.slot].as_ref()?.least_toll(lacking));
        let toll = match tolls.next() {
            Some(first) => tolls.try_fold(first?, |so_far, next| Some(both(so_far, next?)))?,
            None => {
                let (Reverse(priority), started) = node.node.pods().iter().map(|pod| importance(pod)).max()?;
                Toll { highest_priority: priority.into(), sum_of_priorities: priority.into(), victims: 1, started }
            }
        };
        (toll.highest_priority < node.priority_ceiling).then_some(toll)
    }

    /// Takes all pods of `order` off the node, and puts back those that then fit.
    fn cost_of_reprieve(&self, slot: Slot, order: &[(u32, bool)]) -> Option<Cost> {
        let pods = self.residents[slot].as_ref()?;
        let mut lacks = SmallVec::<[_; 4]>::new();
        lacks.extend(self.lacks.iter().map(|&(resource, lacking)| (self.steps(resource, slot), lacking)));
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
    #[inline]
    fn least_toll(&self, lacking: i64) -> Option<Toll> {
        let too_few = self.first_steps.iter().filter(|step| step.freed < lacking).count();
        let later = || self.steps.iter().find(|step| step.freed >= lacking);
        let Step { largest, priority, started, .. } = *self.first_steps.get(too_few).or_else(later)?;
        let victims = (lacking - 1) / largest + 1;
        let sum_of_priorities = priority + (victims - 1) * self.first_steps[0].priority;
        Some(Toll { highest_priority: priority, sum_of_priorities, victims, started })
    }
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
