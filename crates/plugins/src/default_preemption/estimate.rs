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

/// Each list is by slot, and has entries only for the nodes that were asked about since they last changed.
#[derive(Default)]
pub(super) struct Outlines {
    residents: Vec<Option<Residents>>,
    /// For the resources that some pod has needed.
    sizes: Vec<(Resource, Vec<Option<Sizes>>)>,
    /// With the eviction rules that each was worked out for.
    reprieves: Vec<Option<(u64, Reprieve)>>,
    /// The last answer.
    cost: Cost,
}

struct Residents {
    /// The least important first. Every other list of a node's pods has this order.
    pods: Box<[Resident]>,
    lowest_priority: i64,
}

struct Resident {
    priority: i64,
    started: i64,
    pod: Arc<Pod>,
}

/// One resource on one node.
struct Sizes {
    free: i64,
    /// It is empty until some pod has needed more than is free.
    steps: Box<[Step]>,
}

/// What evicting the pods up to one would free.
#[derive(Clone, Copy)]
struct Step {
    freed: i64,
    /// The largest request among the pods of its priority and below.
    largest: i64,
}

/// The pods that may be evicted, in the order in which they are put back: each one's place among the residents, and
/// whether evicting it breaks a budget. There is none if one of them is in a gang.
type Reprieve = Option<Box<[(u32, bool)]>>;

/// A resource's place in [`Outlines::sizes`], and how much more of it must be free.
type Lacks = SmallVec<[(usize, i64); 4]>;

impl Estimator for Outlines {
    fn forget(&mut self, slot: Slot) {
        if slot < self.residents.len() {
            self.residents[slot] = None;
            self.reprieves[slot] = None;
            self.sizes.iter_mut().for_each(|(_, by_slot)| by_slot[slot] = None);
        }
    }

    fn least_cost(&mut self, node: &Crowded<'_>) -> Option<&[i64]> {
        let Some(lacks) = self.lacks(node) else { return Some(&[]) };
        self.cost = self.least_toll(node, &lacks)?.cost(0, 0);
        Some(self.answer(node))
    }

    fn least_cost_of_room(
        &mut self,
        node: &Crowded<'_>,
        rules: u64,
        may_evict: &dyn Fn(&Pod) -> bool,
    ) -> Option<&[i64]> {
        let Some(lacks) = self.lacks(node) else { return Some(&[]) };
        let residents = &self.residents[node.slot].as_ref()?.pods;
        if self.reprieves[node.slot].as_ref().is_none_or(|(known, _)| *known != rules) {
            self.reprieves[node.slot] = Some((rules, order_reprieve(residents, node, may_evict)));
        }
        let Some((_, Some(order))) = &self.reprieves[node.slot] else { return self.least_cost(node) };
        self.cost = self.cost_of_reprieve(node.slot, order, lacks)?;
        Some(self.answer(node))
    }
}

impl Outlines {
    /// Outlines the node as far as its lacks call for. Gives nothing if an amount is too large for 64 bits.
    #[inline]
    fn lacks(&mut self, &Crowded { slot, node, needs, .. }: &Crowded<'_>) -> Option<Lacks> {
        if self.residents.len() <= slot {
            self.residents.resize_with(slot + 1, || None);
            self.reprieves.resize_with(slot + 1, || None);
            self.sizes.iter_mut().for_each(|(_, by_slot)| by_slot.resize_with(slot + 1, || None));
        }
        let slots = self.residents.len();
        let residents = self.residents[slot].get_or_insert_with(|| Residents::of(node.pods()));
        let mut lacks = Lacks::new();
        for (resource, needed) in needs {
            let at = self.sizes.iter().position(|(known, _)| known == resource).unwrap_or_else(|| {
                self.sizes.push((resource.clone(), (0..slots).map(|_| None).collect()));
                self.sizes.len() - 1
            });
            let sizes = match &mut self.sizes[at].1[slot] {
                Some(sizes) => sizes,
                unknown => {
                    let free = node.room().resources.get(resource) - node.load().requested.get(resource);
                    unknown.insert(Sizes { free: free.try_into().ok()?, steps: Box::default() })
                }
            };
            if *needed > Amount::from(sizes.free) {
                if sizes.steps.is_empty() {
                    sizes.steps = residents.steps(resource)?;
                }
                lacks.push((at, (needed - Amount::from(sizes.free)).try_into().ok()?));
            }
        }
        Some(lacks)
    }

    #[inline]
    fn steps(&self, resource: usize, slot: Slot) -> &[Step] {
        self.sizes[resource].1[slot].as_ref().map_or(&[], |sizes| &sizes.steps)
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
    fn least_toll(&self, node: &Crowded<'_>, lacks: &Lacks) -> Option<Toll> {
        // The most important victim is no earlier than the pod at which the first ones have freed enough.
        let mut last = 0;
        for &(resource, lacking) in lacks {
            last = last.max(self.steps(resource, node.slot).iter().position(|step| step.freed >= lacking)?);
        }
        let Residents { pods, lowest_priority } = self.residents[node.slot].as_ref()?;
        let Resident { priority, started, .. } = *pods.get(last).filter(|it| it.priority < node.priority_ceiling)?;
        // The rest counts only between sets whose highest priority is that one.
        let fewest =
            |&(resource, lacking): &(usize, i64)| (lacking - 1) / self.steps(resource, node.slot)[last].largest + 1;
        let victims = lacks.iter().map(fewest).max().unwrap_or(1);
        let sum_of_priorities = priority + (victims - 1) * lowest_priority;
        Some(Toll { highest_priority: priority, sum_of_priorities, victims, started })
    }

    /// Takes all pods of `order` off the node, and puts back those that then fit.
    fn cost_of_reprieve(&self, slot: Slot, order: &[(u32, bool)], mut lacks: Lacks) -> Option<Cost> {
        let pods = &self.residents[slot].as_ref()?.pods;
        let requested = |resource: usize, pod: u32| {
            let (steps, pod) = (self.steps(resource, slot), pod as usize);
            steps[pod].freed - pod.checked_sub(1).map_or(0, |before| steps[before].freed)
        };
        for (resource, lacking) in &mut lacks {
            *lacking -= order.iter().map(|(pod, _)| requested(*resource, *pod)).sum::<i64>();
            if *lacking > 0 {
                return None;
            }
        }
        let (mut victims, mut sum_of_priorities, mut broken_budgets, mut dearest) = (0, 0, 0, None);
        for &(pod, breaks_budget) in order {
            if lacks.iter().all(|(resource, lacking)| lacking + requested(*resource, pod) <= 0) {
                lacks.iter_mut().for_each(|(resource, lacking)| *lacking += requested(*resource, pod));
            } else {
                victims += 1;
                sum_of_priorities += pods[pod as usize].priority;
                broken_budgets += usize::from(breaks_budget);
                dearest = dearest.max(Some(pod));
            }
        }
        let Resident { priority, started, .. } = pods[dearest? as usize];
        Some(Toll { highest_priority: priority, sum_of_priorities, victims, started }.cost(broken_budgets, 0))
    }
}

impl Residents {
    fn of(pods: &[Arc<Pod>]) -> Self {
        let resident = |pod: &Arc<Pod>| {
            let (Reverse(priority), started) = importance(pod);
            Resident { priority: priority.into(), started, pod: Arc::clone(pod) }
        };
        let mut pods: Box<[_]> = pods.iter().map(resident).collect();
        pods.sort_unstable_by_key(|it| (it.priority, Reverse(it.started)));
        Self { lowest_priority: pods.first().map_or(0, |it| it.priority), pods }
    }

    fn steps(&self, resource: &Resource) -> Option<Box<[Step]>> {
        let mut steps = Vec::with_capacity(self.pods.len());
        let (mut freed, mut largest) = (0_i64, 0);
        for peers in self.pods.chunk_by(|a, b| a.priority == b.priority) {
            for peer in peers {
                let requested = peer.pod.spec().requests.get(resource).try_into().ok()?;
                freed = freed.checked_add(requested)?;
                largest = largest.max(requested);
                steps.push(Step { freed, largest });
            }
            steps.iter_mut().rev().take(peers.len()).for_each(|step| step.largest = largest);
        }
        Some(steps.into())
    }
}

fn order_reprieve(residents: &[Resident], node: &Crowded<'_>, may_evict: &dyn Fn(&Pod) -> bool) -> Reprieve {
    let mut pods: Vec<_> = residents.iter().map(|it| &it.pod).filter(|pod| may_evict(pod)).collect();
    if pods.iter().any(|pod| node.objects.is_in_gang(pod)) {
        return None;
    }
    let breaks_budgets = sort_and_charge(&mut pods, node.objects, |_| 0);
    let place = |pod: &Arc<Pod>| residents.iter().position(|it| Arc::ptr_eq(&it.pod, pod)).map(|at| at as u32);
    let mut order =
        pods.into_iter().zip(breaks_budgets).map(|(pod, it)| Some((place(pod)?, it))).collect::<Reprieve>()?;
    order.sort_by_key(|(_, breaks_budget)| Reverse(*breaks_budget));
    Some(order)
}
