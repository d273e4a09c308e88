//! Sets of nodes, by slot.

use smallvec::SmallVec;

use crate::host::vectorized;

/// A node's place in every table. A slot is reused once its node and that node's pods are gone.
pub type Slot = usize;

const BITS: usize = u64::BITS as usize;

/// A bit for each slot. Sets that are combined must have the same capacity.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct NodeSet {
    words: Vec<u64>,
}

impl Clone for NodeSet {
    fn clone(&self) -> Self {
        Self { words: self.words.clone() }
    }

    fn clone_from(&mut self, source: &Self) {
        self.words.clone_from(&source.words);
    }
}

impl NodeSet {
    /// An empty set with room for at least `slots`.
    pub fn with_capacity(slots: usize) -> Self {
        Self { words: vec![0; slots.div_ceil(BITS)] }
    }

    /// How many slots it has room for, a multiple of 64.
    pub fn capacity(&self) -> usize {
        self.words.len() * BITS
    }

    /// Makes room for at least `slots`.
    pub(crate) fn grow(&mut self, slots: usize) {
        self.words.resize(self.words.len().max(slots.div_ceil(BITS)), 0);
    }

    /// The bits, lowest slot first.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// The bits, for a pass that judges 64 slots at a time.
    pub fn words_mut(&mut self) -> &mut [u64] {
        &mut self.words
    }

    /// Whether `slot` is in it.
    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.words.get(slot / BITS).is_some_and(|word| word >> (slot % BITS) & 1 == 1)
    }

    /// Puts `slot` in or takes it out.
    #[inline]
    pub fn set(&mut self, slot: Slot, present: bool) {
        let word = &mut self.words[slot / BITS];
        *word = *word & !(1 << (slot % BITS)) | u64::from(present) << (slot % BITS);
    }

    /// The slots within its capacity that are not in it.
    pub fn complement(&self) -> Self {
        Self { words: self.words.iter().map(|word| !word).collect() }
    }

    /// Empties it.
    pub fn clear(&mut self) {
        self.words.fill(0);
    }

    /// How many slots are in it.
    pub fn len(&self) -> usize {
        count(&self.words)
    }

    /// Whether no slot is in it.
    pub fn is_empty(&self) -> bool {
        self.first().is_none()
    }

    /// Its lowest slot.
    pub fn first(&self) -> Option<Slot> {
        Self::first_in_all(&[self])
    }

    /// The lowest slot that is in all of `sets`, of which there is at least one.
    #[inline]
    pub fn first_in_all(sets: &[&Self]) -> Option<Slot> {
        // Large sets nearly always meet in their first word.
        match sets.iter().fold(u64::MAX, |common, set| common & set.words.first().unwrap_or(&0)) {
            0 => first_in_all(sets),
            word => Some(word.trailing_zeros() as usize),
        }
    }

    /// The slot that has `rank` lower ones before it.
    pub fn nth(&self, rank: usize) -> Option<Slot> {
        nth(&self.words, rank)
    }

    /// Its slots, lowest first.
    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.words.iter().enumerate().flat_map(|(index, &word)| ones(word).map(move |bit| index * BITS + bit))
    }

    /// Keeps the slots that pass `keep`.
    #[inline]
    pub fn retain(&mut self, mut keep: impl FnMut(Slot) -> bool) {
        for (index, word) in self.words.iter_mut().enumerate() {
            for bit in ones(*word) {
                *word &= !(u64::from(!keep(index * BITS + bit)) << bit);
            }
        }
    }

    /// Keeps the slots that are also in `other`.
    pub fn intersect(&mut self, other: &Self) {
        combine(&mut self.words, &other.words, |ours, theirs| ours & theirs);
    }

    /// Adds the slots of `other`.
    pub fn unite(&mut self, other: &Self) {
        combine(&mut self.words, &other.words, |ours, theirs| ours | theirs);
    }

    /// Takes out the slots of `other`.
    pub fn subtract(&mut self, other: &Self) {
        combine(&mut self.words, &other.words, |ours, theirs| ours & !theirs);
    }

    /// Adds the slots that are in all of `sets`, of which there is at least one.
    pub fn unite_common(&mut self, sets: &[&Self]) {
        unite_common(&mut self.words, sets);
    }
}

/// The places of the bits that are set in `word`, lowest first.
#[inline]
pub fn ones(word: u64) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|rest| *rest != 0)
        .map(|rest| rest.trailing_zeros() as usize)
}

/// The words of several sets that are combined at a time, in registers.
const STRIDE: usize = 16;

/// The `N` words from `start` of the intersection of `sets`.
#[inline(always)]
fn common<const N: usize>(sets: &[&NodeSet], start: usize) -> [u64; N] {
    let mut common = [u64::MAX; N];
    for set in sets {
        common.iter_mut().zip(&set.words[start..start + N]).for_each(|(common, word)| *common &= word);
    }
    common
}

vectorized! {
    fn combine<F: Fn(u64, u64) -> u64>(ours: &mut [u64], theirs: &[u64], merge: F) {
        for (ours, theirs) in ours.iter_mut().zip(theirs) {
            *ours = merge(*ours, *theirs);
        }
    }
}

vectorized! {
    fn unite_common(ours: &mut [u64], sets: &[&NodeSet]) {
        let (strides, rest) = ours.as_chunks_mut::<STRIDE>();
        for (index, ours) in strides.iter_mut().enumerate() {
            let common = common::<STRIDE>(sets, index * STRIDE);
            ours.iter_mut().zip(&common).for_each(|(ours, common)| *ours |= common);
        }
        for (index, ours) in rest.iter_mut().enumerate() {
            *ours |= common::<1>(sets, strides.len() * STRIDE + index)[0];
        }
    }
}

vectorized! {
    fn count(words: &[u64]) -> usize {
        words.iter().map(|word| word.count_ones() as usize).sum()
    }
}

vectorized! {
    fn first_in_all(sets: &[&NodeSet]) -> Option<Slot> {
        let end = sets.iter().map(|set| set.words.len()).min()?;
        let first = |start: usize, words: &[u64]| {
            let index = words.iter().position(|word| *word != 0)?;
            Some((start + index) * BITS + words[index].trailing_zeros() as usize)
        };
        for start in (0..end / STRIDE).map(|stride| stride * STRIDE) {
            let words = common::<STRIDE>(sets, start);
            if words.iter().fold(0, |any, word| any | word) != 0 {
                return first(start, &words);
            }
        }
        (end / STRIDE * STRIDE..end).find_map(|start| first(start, &common::<1>(sets, start)))
    }
}

vectorized! {
    fn nth(words: &[u64], mut rank: usize) -> Option<Slot> {
        let mut index = 0;
        for chunk in words.as_chunks::<8>().0 {
            let here: usize = chunk.iter().map(|word| word.count_ones() as usize).sum();
            if rank < here {
                break;
            }
            (rank, index) = (rank - here, index + chunk.len());
        }
        for (index, &word) in words.iter().enumerate().skip(index) {
            match rank.checked_sub(word.count_ones() as usize) {
                Some(rest) => rank = rest,
                None => return ones(word).nth(rank).map(|bit| index * BITS + bit),
            }
        }
        None
    }
}

/// The nodes behind one entry of an index: a list while they are few, so that a hostname costs no bitset.
#[derive(Clone, Debug, Default)]
pub struct Members {
    few: SmallVec<[u32; 4]>,
    many: Option<Box<NodeSet>>,
    len: usize,
}

const FEW: usize = 32;

impl Members {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Their slots, in no fixed order.
    pub fn iter(&self) -> impl Iterator<Item = Slot> {
        self.few.iter().map(|slot| *slot as Slot).chain(self.many.iter().flat_map(|many| many.iter()))
    }

    /// Adds `slot`, unless it is there.
    pub fn insert(&mut self, slot: Slot) {
        if let Some(many) = &mut self.many {
            many.grow(slot + 1);
            self.len += usize::from(!many.contains(slot));
            many.set(slot, true);
        } else if !self.few.contains(&(slot as u32)) {
            self.few.push(slot as u32);
            self.len += 1;
            if self.len > FEW {
                let few = std::mem::replace(self, Self { many: Some(Box::default()), ..Self::default() });
                few.iter().for_each(|slot| self.insert(slot));
            }
        }
    }

    /// Adds the slots of `set`, which has room for every slot.
    pub fn unite(&mut self, set: &NodeSet) {
        if set.len() <= FEW {
            return set.iter().for_each(|slot| self.insert(slot));
        }
        let mut all = set.clone();
        self.add_to(&mut all);
        *self = Self { few: SmallVec::new(), len: all.len(), many: Some(Box::new(all)) };
    }

    /// Takes `slot` out, if it is there.
    pub fn remove(&mut self, slot: Slot) {
        if let Some(many) = self.many.as_mut().filter(|many| many.contains(slot)) {
            many.set(slot, false);
            self.len -= 1;
        } else if let Some(at) = self.few.iter().position(|known| *known as Slot == slot) {
            self.few.swap_remove(at);
            self.len -= 1;
        }
    }

    /// Puts them into `set`.
    pub fn add_to(&self, set: &mut NodeSet) {
        match &self.many {
            Some(many) => set.unite(many),
            None => self.few.iter().for_each(|slot| set.set(*slot as Slot, true)),
        }
    }

    /// Takes them out of `set`.
    pub fn remove_from(&self, set: &mut NodeSet) {
        match &self.many {
            Some(many) => set.subtract(many),
            None => self.few.iter().for_each(|slot| set.set(*slot as Slot, false)),
        }
    }

    /// Whether one of them is in `set`.
    pub fn meets(&self, set: &NodeSet) -> bool {
        match &self.many {
            Some(many) => NodeSet::first_in_all(&[many, set]).is_some(),
            None => self.few.iter().any(|slot| set.contains(*slot as Slot)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn random_set(dice: &mut fastrand::Rng, slots: usize) -> (NodeSet, BTreeSet<Slot>) {
        let size = [0, 1, 3, slots][dice.usize(..4)];
        let plain: BTreeSet<_> = (0..size).map(|_| dice.usize(..slots)).collect();
        let mut set = NodeSet::with_capacity(slots);
        plain.iter().for_each(|slot| set.set(*slot, true));
        (set, plain)
    }

    #[test]
    fn sets_behave_like_ordered_sets() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let slots = dice.usize(1..5000);
            let ((left, plain_left), (right, plain_right)) =
                (random_set(&mut dice, slots), random_set(&mut dice, slots));
            let rank = dice.usize(..=plain_left.len());
            assert_eq!((left.len(), left.nth(rank)), (plain_left.len(), plain_left.iter().nth(rank).copied()));
            assert_eq!(NodeSet::first_in_all(&[&left, &right]), (&plain_left & &plain_right).first().copied());

            let mut result = NodeSet::with_capacity(slots);
            result.unite_common(&[&left, &right]);
            assert!(result.iter().eq(&plain_left & &plain_right));
            result.unite(&left);
            result.subtract(&right);
            assert!(result.iter().eq(&plain_left - &plain_right));
        }
    }

    #[test]
    fn members_are_the_same_as_a_list_and_as_a_bitset() {
        let (mut members, mut plain) = (Members::default(), BTreeSet::new());
        let mut dice = fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let (added, removed) = (dice.usize(..200), dice.usize(..200));
            members.insert(added);
            plain.insert(added);
            members.remove(removed);
            plain.remove(&removed);

            let mut set = NodeSet::with_capacity(200);
            members.add_to(&mut set);
            assert!(set.iter().eq(plain.iter().copied()));
            assert_eq!((members.len(), members.meets(&set)), (plain.len(), !plain.is_empty()));
        }
    }
}
