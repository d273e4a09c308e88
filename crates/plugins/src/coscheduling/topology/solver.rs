//! Finds the tightest nodes for like members, exactly.
//!
//! Tightest means the fewest domains of the coarsest level, then of each finer level, then the fewest nodes; and among
//! equals, the fewest free places left in the coarsest domains that are used. Taking the roomiest domains first, level by
//! level, often misses that: two racks with room for four members each may need eight nodes, and two others only two.
//!
//! So each domain works out a *frontier*: for each number of members, the cheapest way to hold them, keeping only the
//! ways that no other beats in both. A domain's frontier follows from its children's, as in a knapsack. Most gangs fit
//! in one domain of some level, and then only those domains need be looked at.

use std::ops::Range;

use stowage_framework::{NodeTree, Slot};

/// The bits of a cost that hold free places. The counts of domains and nodes lie above them.
const FREE_PLACE_BITS: u32 = 40;

/// Each `size` members share a domain of `level`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slicing {
    pub level: usize,
    pub size: usize,
}

/// How many members each part of a tree has room for.
pub(super) struct Room<'a> {
    tree: &'a NodeTree,
    slicing: Option<Slicing>,
    /// By level and domain, in whole slices from the slices' level up. One more level holds the nodes, in tree order.
    by_level: Vec<Vec<usize>>,
}

/// A way to hold `members`.
#[derive(Clone, Copy)]
struct Way {
    members: usize,
    cost: u128,
    /// Its place in [`Solver::choices`].
    choice: usize,
}

enum Choice {
    /// So many nodes of a domain of the finest level.
    Nodes {
        domain: usize,
        count: usize,
    },
    Both(Way, Way),
}

struct Solver<'a> {
    room: &'a Room<'a>,
    wanted: usize,
    /// What using one domain of each level costs, and last a node. Each outweighs any number of the finer ones.
    weights: Vec<u128>,
    free_place_weight: u128,
    choices: Vec<Choice>,
}

impl<'a> Room<'a> {
    /// `capacities` says by slot how many members each node has room for.
    pub fn new(tree: &'a NodeTree, capacities: &[u32], slicing: Option<Slicing>) -> Self {
        let mut by_level = vec![tree.slots().iter().map(|slot| capacities[*slot] as usize).collect::<Vec<_>>()];
        for (level, domains) in tree.levels().iter().enumerate().rev() {
            let sums = domains.iter().map(|domain| by_level[0][domain.children.clone()].iter().sum());
            by_level.insert(0, sums.map(|members| in_whole_slices(members, level, slicing)).collect());
        }
        Self { tree, slicing, by_level }
    }

    pub fn total(&self) -> usize {
        self.by_level[0].iter().sum()
    }

    /// The first of the domains of `level` that hold most members, and how many it holds.
    pub fn roomiest(&self, level: usize) -> Option<(usize, usize)> {
        self.by_level[level].iter().copied().enumerate().rev().max_by_key(|(_, members)| *members)
    }

    /// A node for each of `wanted` members, such that those of any domain or node are next to each other. With a
    /// `required` level, all are in one of its domains.
    pub fn tightest(&self, wanted: usize, required: Option<usize>) -> Option<Vec<Slot>> {
        if wanted == 0 {
            return Some(Vec::new());
        }
        let mut solver = Solver::new(self, wanted);
        let holds_all = |level: &usize| self.by_level[*level].iter().any(|members| *members >= wanted);
        let way = match (required.unwrap_or(0)..self.by_level.len()).rev().find(holds_all) {
            Some(level) if level == self.node_level() => {
                return self.candidates(level, wanted).min().map(|(.., node)| vec![self.tree.slots()[node]; wanted]);
            }
            Some(level) => solver.best_single_domain(level)?,
            None if required.is_none() && self.total() >= wanted => solver.best_of_several_domains()?,
            None => return None,
        };
        Some(solver.slots_of(way))
    }

    fn node_level(&self) -> usize {
        self.tree.levels().len()
    }

    fn children(&self, level: usize, domain: usize) -> Range<usize> {
        self.tree.levels()[level][domain].children.clone()
    }

    /// The places on the nodes of each coarsest domain, whether or not they make up slices.
    fn free_places(&self) -> Vec<usize> {
        if self.slicing.is_none() {
            return self.by_level[0].clone();
        }
        let nodes = &self.by_level[self.node_level()];
        self.tree.levels()[0].iter().map(|domain| nodes[domain.nodes.clone()].iter().sum()).collect()
    }

    /// The domains of `level` that hold all `wanted`. Each comes after the room of its coarsest domain, of its parent and
    /// of itself, so that the tightest sort first and roomy domains stay whole for larger gangs.
    fn candidates(&self, level: usize, wanted: usize) -> impl Iterator<Item = (usize, usize, usize, usize)> {
        let free_places = self.free_places();
        let parent_level = level.saturating_sub(1);
        let parents = self.by_level[parent_level].iter().copied().enumerate().filter(move |(_, room)| *room >= wanted);
        parents.flat_map(move |(parent, parent_room)| {
            let levels = self.tree.levels()[..=parent_level].iter().skip(1).rev();
            let coarsest = levels.fold(parent, |domain, level| level[domain].parent);
            let domains = if level == 0 { parent..parent + 1 } else { self.children(parent_level, parent) };
            let free = free_places[coarsest];
            let rooms = domains.map(move |domain| (free, parent_room, self.by_level[level][domain], domain));
            rooms.filter(move |(_, _, room, _)| *room >= wanted)
        })
    }
}

fn in_whole_slices(members: usize, level: usize, slicing: Option<Slicing>) -> usize {
    slicing.filter(|slicing| slicing.level == level).map_or(members, |slicing| members - members % slicing.size)
}

impl<'a> Solver<'a> {
    fn new(room: &'a Room<'a>, wanted: usize) -> Self {
        // No count exceeds `wanted`. With too many levels for 128 bits, the finest criteria weigh nothing.
        let bits = usize::BITS - wanted.leading_zeros();
        let shift = |level: usize| 126_u32.checked_sub(bits * (level as u32 + 1));
        let weights = (0..room.by_level.len()).map(|level| shift(level).map_or(0, |shift| 1 << shift)).collect();
        let has_bits_left = shift(room.node_level()).is_some_and(|shift| shift >= FREE_PLACE_BITS);
        Self { room, wanted, weights, free_place_weight: has_bits_left.into(), choices: Vec::new() }
    }

    /// `level` is the finest on which one domain holds all members.
    fn best_single_domain(&mut self, level: usize) -> Option<Way> {
        let mut candidates: Vec<_> = self.room.candidates(level, self.wanted).collect();
        candidates.sort_unstable();
        let mut best: Option<Way> = None;
        for (.., domain) in candidates {
            if best.is_none_or(|best| self.least_cost(level, domain) < best.cost) {
                let way = self.frontier(level, domain).pop()?;
                best = best.filter(|best| best.cost <= way.cost).or(Some(way));
            }
        }
        best
    }

    fn best_of_several_domains(&mut self) -> Option<Way> {
        let mut ways = Vec::new();
        for (domain, free) in self.room.free_places().into_iter().enumerate() {
            let mut own = self.frontier(0, domain);
            let free = (free as u128).min(1 << (FREE_PLACE_BITS / 2));
            own.iter_mut().for_each(|way| way.cost += free * self.free_place_weight);
            ways = self.combine(&ways, &own);
        }
        ways.pop().filter(|way| way.members == self.wanted)
    }

    /// A cost that no way to hold all members in this domain can beat.
    fn least_cost(&self, level: usize, domain: usize) -> u128 {
        let mut within = domain..domain + 1;
        let mut cost = self.weights[level];
        for above in level..self.room.node_level() {
            within = self.room.children(above, within.start).start..self.room.children(above, within.end - 1).end;
            let roomiest = self.room.by_level[above + 1][within.clone()].iter().copied().max().unwrap_or(0);
            cost += self.weights[above + 1] * self.wanted.div_ceil(roomiest.max(1)) as u128;
        }
        cost
    }

    /// The ways to hold members in one domain, by ascending number and cost.
    fn frontier(&mut self, level: usize, domain: usize) -> Vec<Way> {
        if self.room.by_level[level][domain] == 0 {
            return Vec::new();
        }
        let mut ways = Vec::new();
        if level + 1 == self.room.node_level() {
            let mut members = 0;
            for (at, (room, _)) in self.nodes_by_room(domain).into_iter().enumerate() {
                members = self.wanted.min(members + room);
                self.choices.push(Choice::Nodes { domain, count: at + 1 });
                ways.push(Way {
                    members,
                    cost: self.weights[level + 1] * (at as u128 + 1),
                    choice: self.choices.len() - 1,
                });
                if members == self.wanted {
                    break;
                }
            }
        } else {
            for child in self.room.children(level, domain) {
                let own = self.frontier(level + 1, child);
                ways = self.combine(&ways, &own);
            }
        }
        for way in &mut ways {
            way.members = in_whole_slices(way.members, level, self.room.slicing);
            way.cost += self.weights[level];
        }
        ways.retain(|way| way.members > 0);
        ways.dedup_by_key(|way| way.members);
        ways
    }

    /// The frontier of using the domains behind `earlier`, those behind `later`, or both.
    fn combine(&mut self, earlier: &[Way], later: &[Way]) -> Vec<Way> {
        if earlier.is_empty() || later.is_empty() {
            return [earlier, later].concat();
        }
        let most = self.wanted.min(earlier[earlier.len() - 1].members + later[later.len() - 1].members);
        let mut cheapest: Vec<Option<(u128, &Way, Option<&Way>)>> = vec![None; most + 1];
        let mut offer = |members: usize, cost, first, second| {
            let known = &mut cheapest[members.min(most)];
            if known.is_none_or(|(least, ..)| cost < least) {
                *known = Some((cost, first, second));
            }
        };
        earlier.iter().chain(later).for_each(|way| offer(way.members, way.cost, way, None));
        for first in earlier.iter().filter(|way| way.members < self.wanted) {
            for second in later {
                offer(first.members + second.members, first.cost + second.cost, first, Some(second));
            }
        }

        let mut ways: Vec<Way> = Vec::new();
        for (members, offer) in cheapest.into_iter().enumerate().rev() {
            if let Some((cost, first, second)) =
                offer.filter(|(cost, ..)| ways.last().is_none_or(|more| *cost < more.cost))
            {
                self.choices.extend(second.map(|second| Choice::Both(*first, *second)));
                ways.push(Way { members, cost, choice: second.map_or(first.choice, |_| self.choices.len() - 1) });
            }
        }
        ways.reverse();
        ways
    }

    /// The nodes of a domain of the finest level that have any room, the roomiest first.
    fn nodes_by_room(&self, domain: usize) -> Vec<(usize, Slot)> {
        let level = self.room.node_level();
        let nodes =
            self.room.children(level - 1, domain).map(|at| (self.room.by_level[level][at], self.room.tree.slots()[at]));
        let mut nodes: Vec<_> = nodes.filter(|(room, _)| *room > 0).collect();
        nodes.sort_by_key(|(room, _)| std::cmp::Reverse(*room));
        nodes
    }

    /// Fills the chosen domains one after another, so that ranks are contiguous in each.
    fn slots_of(&self, way: Way) -> Vec<Slot> {
        let mut slots = Vec::with_capacity(self.wanted);
        let mut to_fill = vec![(way, self.wanted)];
        while let Some((way, members)) = to_fill.pop() {
            match self.choices[way.choice] {
                Choice::Both(first, second) => {
                    let in_first = first.members.min(members);
                    to_fill.extend([(second, members - in_first), (first, in_first)]);
                }
                Choice::Nodes { domain, count } => {
                    let (nodes, mut left) = (self.nodes_by_room(domain), members);
                    for at in 0..count {
                        // The last members take the fullest node that holds them.
                        let fullest =
                            nodes[at..].iter().filter(|(room, _)| *room >= left).min_by_key(|(room, _)| *room);
                        let (room, slot) = *fullest.unwrap_or(&nodes[at]);
                        slots.extend(std::iter::repeat_n(slot, room.min(left)));
                        left -= room.min(left);
                    }
                }
            }
        }
        slots
    }
}
