//! Keeps one of each equal thing, for all who ask for it.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use ahash::HashMap;

/// Values by their hash. One that only the table holds is unused, and may be dropped.
pub(crate) struct Table<T> {
    by_hash: HashMap<u64, Rc<T>>,
    crowded_at: usize,
}

/// How many entries a table may gain between two sweeps, or more if it is larger.
const SLACK: usize = 256;

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { by_hash: HashMap::default(), crowded_at: SLACK }
    }
}

impl<T> Table<T> {
    /// The value made for a key equal to `key`, or else a new one. Unequal keys with one hash merely go unshared.
    pub fn intern<K>(
        &mut self,
        hash: u64,
        key: K,
        same: impl Fn(&T, &K) -> bool,
        make: impl FnOnce(K) -> Rc<T>,
    ) -> Rc<T> {
        match self.by_hash.entry(hash) {
            Entry::Occupied(known) if same(known.get(), &key) => Rc::clone(known.get()),
            Entry::Occupied(_) => make(key),
            Entry::Vacant(vacant) => Rc::clone(vacant.insert(make(key))),
        }
    }

    pub fn len(&self) -> usize {
        self.by_hash.len()
    }

    /// Each value and whether it is in use, in an order that must decide nothing.
    pub fn iter(&self) -> impl Iterator<Item = (&T, bool)> {
        self.by_hash.values().map(|value| (&**value, Rc::strong_count(value) > 1))
    }

    /// Some value, and in time every one as `turn` grows.
    pub fn nth(&self, turn: usize) -> Option<Rc<T>> {
        self.by_hash.values().nth(turn.checked_rem(self.len())?).cloned()
    }

    /// Whether it has grown enough to be worth a sweep.
    pub fn is_crowded(&self) -> bool {
        self.len() >= self.crowded_at
    }

    /// Drops the unused values that fail `keep`.
    pub fn sweep(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.by_hash.retain(|_, value| Rc::strong_count(value) > 1 || keep(value));
        self.crowded_at = self.len() + self.len().max(SLACK);
    }
}
