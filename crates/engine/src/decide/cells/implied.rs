//! Cells that are only the sets in which they lie. Large sets meet in their first word, so a few splits cost next to
//! nothing at any number of nodes. But to find that a cell is empty takes a pass over all its sets.

use smallvec::SmallVec;
use stowage_framework::{NodeSet, Slot};

use super::Split;
use crate::equivalence::{Intersection, Keys, with};

/// What trying one cell with one class costs, besides the words that are combined.
const WORDS_A_PAIR: usize = 128;

/// So many pairs are always worth trying.
const FEW_PAIRS: usize = 16;

struct Cell<'a> {
    nodes: Intersection<'a>,
    first: Slot,
}

pub(super) struct ImpliedCells<'a> {
    /// Those that were split come first.
    cells: SmallVec<[Cell<'a>; 16]>,
    split: usize,
    /// How many more words are worth combining.
    allowance: usize,
}

impl<'a> ImpliedCells<'a> {
    /// One cell, whose splits fail once they have combined about `allowance` words.
    #[inline]
    pub fn new(nodes: &'a NodeSet, allowance: usize) -> Self {
        let mut cells = Self { cells: SmallVec::new(), split: 0, allowance: allowance + FEW_PAIRS * WORDS_A_PAIR };
        cells.add(with(&[], nodes));
        cells
    }

    /// Puts one node of each cell into `samples`.
    pub fn sample(&self, samples: &mut Vec<Slot>) {
        samples.extend(self.cells[self.split..].iter().map(|cell| cell.first));
    }

    /// Adds to `winners` the nodes whose cell's score and own sum add up to most.
    pub fn take_best(&self, scores: &[i64], sums: &Keys, winners: &mut NodeSet) {
        let cells = &self.cells[self.split..];
        // The best cells first, so that the others stop early.
        let mut order: SmallVec<[usize; 16]> = (0..cells.len()).collect();
        order.sort_unstable_by_key(|cell| -scores[*cell]);
        let (mut best, mut ties) = (0, SmallVec::<[(usize, i32); 8]>::new());
        for cell in order {
            let Some(sum) = sums.best(&cells[cell].nodes, best - scores[cell]) else { continue };
            if scores[cell] + i64::from(sum) > best {
                best = scores[cell] + i64::from(sum);
                ties.clear();
            }
            ties.push((cell, sum));
        }
        ties.into_iter().for_each(|(cell, sum)| sums.collect(&cells[cell].nodes, sum, winners));
    }

    #[inline(always)]
    fn add(&mut self, nodes: Intersection<'a>) {
        let first = NodeSet::first_in_all(&nodes);
        let words_passed = first.unwrap_or(nodes[0].capacity()) / u64::BITS as usize;
        self.allowance = self.allowance.saturating_sub(WORDS_A_PAIR + words_passed * nodes.len());
        if let Some(first) = first {
            self.cells.push(Cell { nodes, first });
        }
    }
}

impl<'a> Split<'a> for ImpliedCells<'a> {
    fn split(&mut self, classes: impl Iterator<Item = &'a NodeSet> + Clone) -> bool {
        let whole = self.split..self.cells.len();
        let pairs = whole.len() * classes.clone().count();
        if pairs == whole.len() {
            return true;
        } else if pairs * WORDS_A_PAIR > self.allowance {
            return false;
        }
        self.split = whole.end;
        for cell in whole {
            classes.clone().for_each(|class| self.add(with(&self.cells[cell].nodes, class)));
        }
        true
    }
}
