//! Cells that list their nodes, a word at a time. A split costs one step for each listed word, however many came before.

use smallvec::SmallVec;
use stowage_framework::host::ones;
use stowage_framework::{NodeSet, Slot};

use super::Split;
use crate::equivalence::Keys;

/// Scoring one node by itself costs about as much as this many steps of a split.
const STEPS_A_NODE: usize = 16;

const UNNUMBERED: u32 = u32::MAX;

/// The nodes of one cell within one word of a [`NodeSet`]. There is at least one.
#[derive(Clone, Copy)]
struct Piece {
    nodes: u64,
    word: u32,
    cell: u32,
}

impl Piece {
    fn slots(self) -> impl Iterator<Item = Slot> {
        ones(self.nodes).map(move |bit| self.word as Slot * u64::BITS as Slot + bit)
    }
}

#[derive(Default)]
pub(super) struct ListedCells {
    pieces: Vec<Piece>,
    /// How many numbers were given out. A split may leave some without a piece.
    cells: u32,
    /// The most steps that one split is worth.
    allowance: usize,
    /// Scratch space, for the new number of each cell or part of one.
    numbers: Vec<u32>,
}

impl ListedCells {
    /// Starts again with one cell of `count` nodes.
    pub fn reset(&mut self, nodes: &NodeSet, count: usize) {
        let words = (0..).zip(nodes.words()).filter(|(_, nodes)| **nodes != 0);
        self.pieces.clear();
        self.pieces.extend(words.map(|(word, &nodes)| Piece { nodes, word, cell: 0 }));
        (self.cells, self.allowance) = (1, count * STEPS_A_NODE);
    }

    /// Puts one node of each cell into `samples`, and numbers the cells by their places there.
    pub fn sample(&mut self, samples: &mut Vec<Slot>) {
        self.numbers.clear();
        self.numbers.resize(self.cells as usize, UNNUMBERED);
        for piece in &mut self.pieces {
            let number = &mut self.numbers[piece.cell as usize];
            if *number == UNNUMBERED {
                *number = samples.len() as u32;
                samples.extend(piece.slots().next());
            }
            piece.cell = *number;
        }
    }

    /// Adds to `winners` the nodes whose cell's score and own sum add up to most.
    pub fn take_best(&self, samples: &[Slot], scores: &[i64], sums: &Keys, winners: &mut NodeSet) {
        let sum_of = |slot: Slot| i64::from(sums.by_slot[slot]);
        let greatest_sum = sums.greatest_level().unwrap_or(i32::MAX);
        let mut best = samples.iter().zip(scores).map(|(slot, score)| score + sum_of(*slot)).max().unwrap_or(0);
        let mut ties = SmallVec::<[Slot; 64]>::new();
        for piece in &self.pieces {
            let score = scores[piece.cell as usize];
            if score + i64::from(greatest_sum) < best {
                continue;
            }
            for slot in piece.slots() {
                let total = score + sum_of(slot);
                if total > best {
                    best = total;
                    ties.clear();
                }
                if total == best {
                    ties.push(slot);
                }
            }
        }
        ties.into_iter().for_each(|slot| winners.set(slot, true));
    }
}

impl<'a> Split<'a> for ListedCells {
    /// The nodes of the first class stay where they are. In a count those are the empty domains, and so usually most.
    fn split(&mut self, mut classes: impl Iterator<Item = &'a NodeSet> + Clone) -> bool {
        let first = classes.next().map_or(&[][..], NodeSet::words);
        let others: SmallVec<[_; 8]> = classes.map(NodeSet::words).collect();
        if others.is_empty() {
            return true;
        } else if self.pieces.len() * others.len() > self.allowance {
            return false;
        }
        self.numbers.clear();
        self.numbers.resize(self.cells as usize * others.len(), UNNUMBERED);
        for at in 0..self.pieces.len() {
            let Piece { nodes, word, cell } = self.pieces[at];
            let mut leaving = nodes & !first[word as usize];
            if leaving == 0 {
                continue;
            }
            self.pieces[at].nodes &= !leaving;
            for (class, number) in others.iter().zip(&mut self.numbers[cell as usize * others.len()..]) {
                let nodes = leaving & class[word as usize];
                if nodes == 0 {
                    continue;
                }
                if *number == UNNUMBERED {
                    *number = self.cells;
                    self.cells += 1;
                }
                let piece = Piece { nodes, word, cell: *number };
                if self.pieces[at].nodes == 0 {
                    self.pieces[at] = piece
                } else {
                    self.pieces.push(piece)
                }
                leaving &= !nodes;
                if leaving == 0 {
                    break;
                }
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::levels::Levels;

    const SLOTS: usize = 320;

    #[test]
    fn the_winners_are_those_that_scoring_each_node_gives() {
        for seed in 0..300 {
            let rng = &mut Rng::with_seed(seed);
            let all = NodeSet::with_capacity(SLOTS).complement();
            let mut column = |percent_above_0: u8| {
                let by_slot =
                    Vec::from_iter((0..SLOTS).map(|_| rng.i32(1..4) * i32::from(rng.u8(..100) < percent_above_0)));
                Keys { levels: Levels::of_keys(&all, &by_slot, SLOTS), by_slot }
            };
            let (columns, mut sums) = ([0, 3, 20, 100].map(&mut column), column(50));
            sums.levels.take_if(|_| rng.bool());
            let mut fitting = all.clone();
            fitting.retain(|slot| slot / 64 != 2 && rng.u8(..4) > 0);
            let weights: [i64; 4] = std::array::from_fn(|_| rng.i64(..).rem_euclid(3));
            let score =
                |slot: Slot| columns.iter().zip(weights).map(|(it, weight)| i64::from(it.by_slot[slot]) * weight).sum();

            let (mut cells, mut samples, mut winners) =
                (ListedCells::default(), Vec::new(), NodeSet::with_capacity(SLOTS));
            cells.reset(&fitting, fitting.len());
            for levels in columns.iter().flat_map(|column| &column.levels) {
                assert!(cells.split(levels.as_slice().iter().map(|level| &level.nodes)));
            }
            cells.sample(&mut samples);
            cells.take_best(&samples, &Vec::from_iter(samples.iter().copied().map(score)), &sums, &mut winners);

            let total = |slot: Slot| -> i64 { score(slot) + i64::from(sums.by_slot[slot]) };
            let best = fitting.iter().map(total).max();
            fitting.retain(|slot| Some(total(slot)) == best);
            assert_eq!(winners, fitting, "seed {seed}");
        }
    }
}
