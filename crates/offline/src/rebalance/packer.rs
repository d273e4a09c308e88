//! Finds nodes for pods: the one that leaves the most usable room, or failing that one where other pods make way.

use ahash::AHashMap;
use stowage_framework::{NodeSet, Slot};
use stowage_model::{AffinityRole, Name, Pod};

use super::layout::{GuestId, Layout};
use super::load::Load;

/// The most nodes that are compared for one pod. Each choice goes on where the last one stopped.
const NODES_COMPARED: usize = 256;
/// How much more it costs for a pod to make way if it would not otherwise move.
const COST_OF_A_NEW_MOVE: f64 = 3.0;
/// The most pods that leave a node to make way for one.
const MOST_MAKING_WAY: usize = 3;
/// How many of the cheapest ways to make room are put to the filters.
const WAYS_TRIED: usize = 6;
/// The most sets of one node's pods that are weighed for one arrival.
const SETS_WEIGHED: usize = 400;

/// What a packer takes into account.
#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    /// Only where the pods now are. It decides as a new run would that found the cluster so.
    Fresh,
    /// Also where they really run. It would rather send on a pod that moves anyway, and keeps each pod in the domains
    /// that its own rules count in, so that its move passes those rules whenever it is made.
    OfHomes,
}

pub struct Packer {
    memory: Memory,
    /// What a unit of each resource is worth, by how scarce it is on the open nodes.
    prices: Load,
    /// The needs of the average pod.
    usual: Load,
    /// By guest, the price of taking it off a node. It rises for a pod that has proved hard to place.
    costs: Vec<f64>,
    domains: AHashMap<Vec<(Name, Option<Name>)>, NodeSet>,
    /// How many times pods have made way.
    pub displacements: usize,
    last_compared: Option<Slot>,
}

/// Pods whose leaving would give another the room that it needs.
struct Way {
    cost: f64,
    slot: Slot,
    leaving: Vec<GuestId>,
}

impl Packer {
    pub fn new(layout: &Layout<'_>, memory: Memory) -> Self {
        let demand = layout.demand();
        let room: Load = layout.open().iter().map(|slot| layout.host(slot).size).sum();
        let prices = demand.share_of(room).map(|use_| use_.powi(4)).share_of(demand);
        let costs = layout.guests().iter().map(|guest| guest.need.weighed(prices)).collect();
        let usual = demand.map(|amount| amount / layout.guests().len().max(1) as f64);
        Self { memory, prices, usual, costs, domains: AHashMap::new(), displacements: 0, last_compared: None }
    }

    pub fn worth(&self, load: Load) -> f64 {
        load.weighed(self.prices)
    }

    /// Finds open nodes for all of `pool`, with pods making way at most so many times. If it fails, it names the pod that
    /// was left over, and the caller must roll the layout back.
    pub fn place_all(&mut self, layout: &mut Layout<'_>, mut pool: Vec<GuestId>, most: usize) -> Result<(), GuestId> {
        let mut raised = Vec::new();
        let outcome = loop {
            pool.sort_by(|a, b| self.costs[*a].total_cmp(&self.costs[*b]).then(b.cmp(a)));
            let Some(guest) = pool.pop() else { break Ok(()) };
            if self.place(layout, guest) {
                continue;
            }
            if raised.len() == most {
                break Err(guest);
            }
            self.displacements += 1;
            let Some(left) = self.displace(layout, guest) else { break Err(guest) };
            pool.extend(left);
            // Without this, two pods would take one place from each other in turn.
            raised.push((guest, self.costs[guest]));
            self.costs[guest] += self.worth(layout.guest(guest).need);
        };
        raised.into_iter().rev().for_each(|(guest, cost)| self.costs[guest] = cost);
        outcome
    }

    /// Puts a guest on the best open node that it fits, or else leaves it lifted.
    pub fn place(&mut self, layout: &mut Layout<'_>, guest: GuestId) -> bool {
        layout.lift(guest);
        let allowed = self.allowed(layout, guest, layout.open());
        let need = layout.guest(guest).need;
        let mut best: Option<(f64, Slot)> = None;
        let (fitting, last) = (layout.fitting(guest, &allowed), self.last_compared);
        let was_compared = |slot: &Slot| Some(*slot) <= last;
        let in_turn = fitting.iter().skip_while(was_compared).chain(fitting.iter().take_while(was_compared));
        for slot in in_turn.take(NODES_COMPARED) {
            self.last_compared = Some(slot);
            let free = layout.host(slot).free;
            let (before, after) = (self.usable(free), self.usable(free - need));
            // A slight leaning to full nodes keeps large gaps for large pods.
            let loss = (before - after) * (1.0 + 0.1 * after / (after + 4.0));
            if best.is_none_or(|(least, _)| loss < least) {
                best = Some((loss, slot));
            }
        }
        best.is_some_and(|(_, slot)| layout.try_put(guest, slot))
    }

    /// Those of `nodes` that a guest may be sent to.
    pub fn allowed(&mut self, layout: &Layout<'_>, guest: GuestId, nodes: &NodeSet) -> NodeSet {
        let mut allowed = nodes.clone();
        let guest = layout.guest(guest);
        if let Some(home) = guest.home.filter(|_| self.memory == Memory::OfHomes) {
            let labels = &layout.node(home).labels;
            let domain: Vec<_> = counted_keys(&guest.pod).map(|key| (key.clone(), labels.get(key).cloned())).collect();
            allowed.intersect(self.domains.entry(domain).or_insert_with_key(|domain| {
                let mut nodes = layout.slots().clone();
                nodes.retain(|slot| {
                    domain.iter().all(|(key, value)| layout.node(slot).labels.get(key) == value.as_ref())
                });
                nodes
            }));
        }
        allowed
    }

    /// About how many usual pods `free` holds. It is a smooth minimum over the resources, so a placement loses least
    /// where it takes what is left over of one, and leaves the others in balance.
    fn usable(&self, free: Load) -> f64 {
        let crowding = self.usual.combine(free, |usual, free| if usual > 0.0 { usual / free.max(1e-9) } else { 0.0 });
        let squares = crowding.map(|it| it * it);
        1.0 / squares.weighed(squares).sqrt().sqrt()
    }

    /// Puts a lifted guest where the cheapest pods make way, and returns those, lifted.
    fn displace(&mut self, layout: &mut Layout<'_>, guest: GuestId) -> Option<Vec<GuestId>> {
        let allowed = self.allowed(layout, guest, layout.open());
        let need = layout.guest(guest).need;
        let mut ways: Vec<Way> = Vec::new();
        for slot in layout.eligible(guest, &allowed).iter() {
            let lacking = need.beyond(layout.host(slot).free);
            let limit = ways.get(WAYS_TRIED - 1).map_or(f64::INFINITY, |way| way.cost);
            if lacking.is_zero() || self.worth(lacking) >= limit || !need.is_within(layout.host(slot).size) {
                continue;
            }
            let mut search = WaySearch { packer: self, layout, slot, limit, sets_left: SETS_WEIGHED, best: None };
            search.extend(&mut Vec::new(), 0.0, lacking, &layout.host(slot).guests);
            if let Some(way) = search.best {
                ways.insert(ways.partition_point(|other| other.cost <= way.cost), way);
                ways.truncate(WAYS_TRIED);
            }
        }
        let mark = layout.mark();
        for Way { slot, leaving, .. } in ways {
            leaving.iter().for_each(|other| layout.lift(*other));
            if layout.try_put(guest, slot) {
                return Some(leaving);
            }
            layout.roll_back(mark);
        }
        None
    }

    /// The price of taking a guest off the node in `slot`, if it may leave.
    fn cost_of_leaving(&self, layout: &Layout<'_>, id: GuestId, slot: Slot) -> Option<f64> {
        let guest = layout.guest(id);
        let is_selected = layout.host(slot).is_selected;
        match self.memory {
            _ if guest.is_anchored => None,
            Memory::Fresh => is_selected.then_some(self.costs[id]),
            Memory::OfHomes if guest.has_moved() => Some(self.costs[id]),
            Memory::OfHomes => is_selected.then_some(COST_OF_A_NEW_MOVE * self.costs[id]),
        }
    }
}

/// The search for the cheapest pods of one node to make way.
struct WaySearch<'a, 'e> {
    packer: &'a Packer,
    layout: &'a Layout<'e>,
    slot: Slot,
    /// Only a way that costs less is of interest.
    limit: f64,
    sets_left: usize,
    best: Option<Way>,
}

impl WaySearch<'_, '_> {
    fn extend(&mut self, leaving: &mut Vec<GuestId>, cost: f64, lacking: Load, others: &[GuestId]) {
        for (at, &other) in others.iter().enumerate() {
            // No pod costs less than this, which is quicker to look up.
            if cost + self.packer.costs[other] >= self.limit {
                continue;
            }
            let Some(own_cost) = self.packer.cost_of_leaving(self.layout, other, self.slot) else { continue };
            let (cost, still_lacking) = (cost + own_cost, lacking.beyond(self.layout.guest(other).need));
            if self.sets_left == 0
                || (lacking - still_lacking).is_zero()
                || cost + self.packer.worth(still_lacking) >= self.limit
            {
                continue;
            }
            self.sets_left -= 1;
            leaving.push(other);
            if still_lacking.is_zero() {
                self.limit = cost;
                self.best = Some(Way { cost, slot: self.slot, leaving: leaving.clone() });
            } else if leaving.len() < MOST_MAKING_WAY {
                self.extend(leaving, cost, still_lacking, &others[at + 1..]);
            }
            leaving.pop();
        }
    }
}

/// The labels, other than the host name, over whose domains the pod's hard rules count pods.
fn counted_keys(pod: &Pod) -> impl Iterator<Item = &Name> {
    let spreads = pod.spec().spread.iter().filter(|spread| spread.hard).map(|spread| &spread.topology_key);
    let rules = pod.spec().pod_affinity.iter().filter(|rule| !matches!(rule.role, AffinityRole::Prefers(_)));
    spreads.chain(rules.map(|rule| &rule.term.topology_key)).filter(|key| *key != "kubernetes.io/hostname")
}
