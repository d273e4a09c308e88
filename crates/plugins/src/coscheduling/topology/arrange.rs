//! Puts the members that ask for a topology on the tightest nodes, or says why there are none.

use std::rc::Rc;

use stowage_framework::{Arrangement, Counting, GangTrial, NodeTree, Slot};
use stowage_model::Name;

use super::asks::{Levels, PodSet, pod_sets};
use super::slices::positions_in;
use super::solver::{Room, Slicing};

pub(super) fn arrange(levels: &Levels, trial: &mut dyn GangTrial) -> Arrangement {
    let sets = pod_sets(trial.gang().key(), trial.members(), trial.cluster().objects());
    let mut arrangement = Arrangement::Undecided;
    for (place, set) in sets.iter().enumerate() {
        arrangement = match Problem::new(levels, set, trial).arrange(trial) {
            Arrangement::Made => Arrangement::Made,
            // A later set may lack room only because of where an earlier one went.
            Arrangement::Impossible if place == 0 => return Arrangement::Impossible,
            _ => return Arrangement::Undecided,
        };
    }
    arrangement
}

pub(super) fn describe(levels: &Levels, trial: &mut dyn GangTrial) -> Option<String> {
    let sets = pod_sets(trial.gang().key(), trial.members(), trial.cluster().objects());
    sets.iter().find_map(|set| Problem::new(levels, set, trial).describe(trial))
}

/// One set of members, and the tree that they go into.
struct Problem {
    keys: Vec<Name>,
    tree: Rc<NodeTree>,
    /// In rank order.
    members: Vec<usize>,
    /// The members again, in lots of like ones.
    lots: Vec<Vec<usize>>,
    /// The levels that were asked for.
    required: Option<usize>,
    preferred: Option<usize>,
    slicing: Option<Slicing>,
    /// The members make up whole slices, with none missing or placed before.
    has_whole_slices: bool,
}

impl Problem {
    fn new(levels: &Levels, set @ PodSet { asks, members }: &PodSet, trial: &mut dyn GangTrial) -> Self {
        let keys = levels.for_asks(asks, trial.cluster());
        let level = |key: &Name| keys.iter().position(|level| level == key);
        let slicing =
            asks.slice.as_ref().and_then(|slice| Some(Slicing { level: level(&slice.key)?, size: slice.size }));

        let positions = positions_in(set, trial.members(), trial.gang());
        let mut ranked: Vec<_> = positions.into_iter().zip(members.iter().copied()).collect();
        ranked.sort_unstable();
        let size = slicing.map_or(1, |slicing| slicing.size);
        let is_whole = |slice: &[(usize, usize)]| slice.len() == size && slice[0].0 / size == slice[size - 1].0 / size;
        let has_whole_slices = ranked.chunks(size).all(is_whole);

        let mut lots: Vec<Vec<usize>> = Vec::new();
        for &(_, member) in &ranked {
            match lots.iter_mut().find(|lot| trial.are_alike(lot[0], member)) {
                Some(lot) => lot.push(member),
                None => lots.push(vec![member]),
            }
        }
        Self {
            tree: trial.cluster().tree(&keys),
            members: ranked.into_iter().map(|(_, member)| member).collect(),
            lots,
            required: asks.required.first().and_then(level),
            preferred: asks.preferred.as_ref().and_then(level),
            slicing,
            has_whole_slices,
            keys,
        }
    }

    /// By slot, how many members each node could take. For unlike members it is the least of any shape, so that a place
    /// will do for whichever member gets it.
    fn capacities(&self, counting: Counting, trial: &mut dyn GangTrial) -> Vec<u32> {
        let mut least = trial.capacities(&self.lots[0], counting);
        for lot in &self.lots[1..] {
            least.iter_mut().zip(trial.capacities(lot, counting)).for_each(|(least, own)| *least = own.min(*least));
        }
        least
    }

    fn arrange(&self, trial: &mut dyn GangTrial) -> Arrangement {
        // The estimate knows only of resources and ports. If the filters turn its answer down, the room is measured.
        for counting in [Counting::Estimated, Counting::Measured] {
            let Some(slots) = self.solve(self.capacities(counting, trial)) else {
                let is_proof = counting == Counting::Estimated && self.lots.len() == 1 && self.has_whole_slices;
                return if is_proof { Arrangement::Impossible } else { Arrangement::Undecided };
            };
            let start = trial.savepoint();
            if self.members.iter().zip(slots).all(|(member, slot)| trial.place(*member, slot)) {
                return Arrangement::Made;
            }
            trial.roll_back(start);
        }
        Arrangement::Undecided
    }

    /// A node for each member, in rank order.
    fn solve(&self, mut capacities: Vec<u32>) -> Option<Vec<Slot>> {
        let wanted = self.members.len().next_multiple_of(self.slicing.map_or(1, |slicing| slicing.size));
        let Some(preferred) = self.preferred.filter(|_| self.required.is_none()) else {
            return Room::new(&self.tree, &capacities, self.slicing).tightest(wanted, self.required);
        };
        // Nodes without the label come last.
        let mut unlabelled = Vec::new();
        for domain in self.tree.levels()[preferred].iter().filter(|domain| domain.value.is_none()) {
            unlabelled.resize(capacities.len(), 0);
            for &slot in &self.tree.slots()[domain.nodes.clone()] {
                unlabelled[slot] = std::mem::take(&mut capacities[slot]);
            }
        }
        let room = Room::new(&self.tree, &capacities, self.slicing);
        let labelled = room.total().min(wanted);
        let rest = match wanted - labelled {
            0 => Vec::new(),
            _ if unlabelled.is_empty() => return None,
            rest => Room::new(&self.tree, &unlabelled, self.slicing).tightest(rest, None)?,
        };
        Some([room.tightest(labelled, None)?, rest].concat())
    }

    /// Why the members cannot have the domains that they require, if that is so.
    fn describe(&self, trial: &mut dyn GangTrial) -> Option<String> {
        let key = &self.keys[self.required.or(self.slicing.map(|slicing| slicing.level))?];
        if !trial.cluster().has_label(key) {
            return Some(format!("its pods must share a value of the label {key}, and no node has that label"));
        }
        let (domain, most) = self.roomiest(trial)?;
        let pods = match self.members.len() {
            1 => "its pod".to_owned(),
            several => format!("its {several} pods"),
        };
        let sliced = self.slicing.map(|it| format!(", with each {} in one {}", it.size, self.keys[it.level]));
        let sliced = sliced.unwrap_or_default();
        Some(match self.required {
            None if most == 0 => format!("there is no room for {pods}{sliced}"),
            None => format!("there is room for only {most} of {pods}{sliced}"),
            Some(_) if most == 0 => format!("no {key} that it may use has room for {pods}{sliced}"),
            Some(level) => {
                let path = self.tree.path(level, domain).into_iter().map(Name::as_str).collect::<Vec<_>>().join("/");
                format!("no {key} has room for {pods}{sliced}; {path} has room for the most, {most}")
            }
        })
    }

    /// The required domain that would hold most members and their number, unless it would hold them all.
    fn roomiest(&self, trial: &mut dyn GangTrial) -> Option<(usize, usize)> {
        let falls_short = |(_, most): &(usize, usize)| *most < self.members.len();
        if let Some(level) = self.required.filter(|_| self.lots.len() > 1) {
            let fitted = self.tree.levels()[level].iter().enumerate().map(|(place, domain)| {
                let (start, nodes) = (trial.savepoint(), &self.tree.slots()[domain.nodes.clone()]);
                let fitted = self.members.iter().filter(|member| trial.place_best(**member, Some(nodes))).count();
                trial.roll_back(start);
                (place, fitted)
            });
            return fitted.rev().max_by_key(|(_, fitted)| *fitted).filter(falls_short);
        }
        [Counting::Estimated, Counting::Measured].into_iter().find_map(|counting| {
            let room = Room::new(&self.tree, &self.capacities(counting, trial), self.slicing);
            self.required.map_or(Some((0, room.total())), |level| room.roomiest(level)).filter(falls_short)
        })
    }
}
