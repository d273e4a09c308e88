//! A value for each node, held the other way round: for each distinct value, its nodes.

use stowage_framework::NodeSet;
use stowage_framework::host::vectorized;

/// The nodes that share one value.
#[derive(Debug)]
pub(crate) struct Level {
    pub value: i32,
    pub nodes: NodeSet,
    /// How many units it holds: nodes in a column, domains in a count.
    pub size: u32,
}

/// Levels, lowest first. None is empty.
#[derive(Debug, Default)]
pub(crate) struct Levels {
    levels: Vec<Level>,
    /// The last level to be emptied, since a placement that empties one usually opens another.
    spare: Option<NodeSet>,
    capacity: usize,
}

impl Levels {
    /// Levels in which `size` units, made of `nodes`, all have the value 0.
    pub fn at_zero(nodes: NodeSet, size: u32) -> Self {
        let capacity = nodes.capacity();
        let levels = if size == 0 { Vec::new() } else { vec![Level { value: 0, nodes, size }] };
        Self { levels, spare: None, capacity }
    }

    /// The levels of `nodes` by their `keys`, unless there would be more than `most`.
    pub fn of_keys(nodes: &NodeSet, keys: &[i32], most: usize) -> Option<Self> {
        let mut levels: Vec<Level> = Vec::new();
        let mut guesses = [0_u16; 256];
        for (block, (keys, word)) in keys.as_chunks::<64>().0.iter().zip(nodes.words()).enumerate() {
            let mut left = *word;
            while left != 0 {
                let value = keys[left.trailing_zeros() as usize];
                let guess = &mut guesses[usize::from(value as u8)];
                if levels.get(usize::from(*guess)).is_none_or(|level| level.value != value) {
                    let at = levels.iter().position(|level| level.value == value).unwrap_or(levels.len());
                    if at == most {
                        return None;
                    } else if at == levels.len() {
                        levels.push(Level { value, nodes: NodeSet::with_capacity(nodes.capacity()), size: 0 });
                    }
                    *guess = at as u16;
                }
                let (level, equal) = (&mut levels[usize::from(*guess)], left & equal_to(keys, value));
                level.nodes.words_mut()[block] = equal;
                level.size += equal.count_ones();
                left &= !equal;
            }
        }
        levels.sort_unstable_by_key(|level| level.value);
        Some(Self { levels, spare: None, capacity: nodes.capacity() })
    }

    pub fn as_slice(&self) -> &[Level] {
        &self.levels
    }

    pub fn get(&self, value: i32) -> Option<&NodeSet> {
        self.find(value).ok().map(|at| &self.levels[at].nodes)
    }

    pub fn bytes(&self) -> usize {
        (self.levels.len() + 1) * (size_of::<Level>() + self.capacity / 8)
    }

    /// Adds a unit to the level of `value`, and returns the set to put its nodes in.
    pub fn enter(&mut self, value: i32) -> &mut NodeSet {
        let at = self.find(value).unwrap_or_else(|at| {
            let nodes = self.spare.take().unwrap_or_else(|| NodeSet::with_capacity(self.capacity));
            self.levels.insert(at, Level { value, nodes, size: 0 });
            at
        });
        self.levels[at].size += 1;
        &mut self.levels[at].nodes
    }

    /// Takes a unit out of the level of `value`. `remove` takes out its nodes, and says whether they were there.
    pub fn leave(&mut self, value: i32, remove: impl FnOnce(&mut NodeSet) -> bool) {
        let Ok(at) = self.find(value) else { return };
        let level = &mut self.levels[at];
        level.size -= u32::from(remove(&mut level.nodes));
        if level.size == 0 {
            self.spare = Some(self.levels.remove(at).nodes);
        }
    }

    fn find(&self, value: i32) -> Result<usize, usize> {
        self.levels.binary_search_by_key(&value, |level| level.value)
    }
}

vectorized! {
    /// A bit for each of `keys` that is `value`.
    fn equal_to(keys: &[i32; 64], value: i32) -> u64 {
        (0..64).fold(0, |bits, bit| bits | u64::from(keys[bit] == value) << bit)
    }
}
