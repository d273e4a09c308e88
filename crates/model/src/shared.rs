//! Values that many objects have in common, stored once.

use std::any::{Any, TypeId};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use ahash::RandomState;
use dashmap::DashMap;

use crate::Name;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

struct Hashed<T> {
    hash: u64,
    value: T,
}

/// An immutable value that is cheap to clone, hash and compare. Equality is by content, interned or not.
pub struct Shared<T>(Arc<Hashed<T>>);

impl<T: Hash> Shared<T> {
    /// Wraps `value` without looking for an equal one; see [`Interner::share`].
    pub fn new(value: T) -> Self {
        Self(Arc::new(Hashed { hash: HASHER.hash_one(&value), value }))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || (self.0.hash == other.0.hash && self.0.value == other.0.value)
    }
}

impl<T: Eq> Eq for Shared<T> {}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.value.fmt(f)
    }
}

impl<T: Default + Hash> Default for Shared<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Hash> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

/// Lets concurrent decoders share equal templates, label sets, taints and long names.
///
/// Entries are weak. Dead ones are swept out whenever the table has doubled, so it holds at most twice the live
/// values, plus 1,024.
#[derive(Default)]
pub struct Interner {
    values: WeakTable<dyn Any + Send + Sync>,
    names: WeakTable<str>,
}

impl Interner {
    /// Returns the live value that equals `value`, or else `value` itself, which later calls will find.
    pub fn share<T: Hash + Eq + Send + Sync + 'static>(&self, value: T) -> Shared<T> {
        let hash = HASHER.hash_one(&value);
        let key = HASHER.hash_one((TypeId::of::<T>(), hash));
        let known = self.values.get(key).and_then(|found| found.downcast::<Hashed<T>>().ok());
        if let Some(known) = known.filter(|known| known.value == value) {
            return Shared(known);
        }
        let fresh = Arc::new(Hashed { hash, value });
        self.values.insert(key, Arc::<Hashed<T>>::downgrade(&fresh));
        Shared(fresh)
    }

    /// Returns `text` as a name, sharing its bytes with equal ones. For text that recurs, such as label keys.
    pub fn name(&self, text: &str) -> Name {
        const INLINE_BYTES: usize = 23;
        if text.len() <= INLINE_BYTES {
            return Name::new_inline(text);
        }
        let key = HASHER.hash_one(text);
        let shared = self.names.get(key).filter(|known| **known == *text).unwrap_or_else(|| {
            let fresh = Arc::from(text);
            self.names.insert(key, Arc::downgrade(&fresh));
            fresh
        });
        shared.into()
    }
}

/// Weak references by hash. Two values with one hash merely go unshared.
struct WeakTable<T: ?Sized> {
    by_hash: DashMap<u64, Weak<T>, RandomState>,
    inserts_until_sweep: AtomicUsize,
}

const SWEEP_SLACK: usize = 1024;

impl<T: ?Sized> Default for WeakTable<T> {
    fn default() -> Self {
        Self { by_hash: DashMap::default(), inserts_until_sweep: AtomicUsize::new(SWEEP_SLACK) }
    }
}

impl<T: ?Sized> WeakTable<T> {
    fn get(&self, hash: u64) -> Option<Arc<T>> {
        self.by_hash.get(&hash)?.upgrade()
    }

    fn insert(&self, hash: u64, value: Weak<T>) {
        self.by_hash.insert(hash, value);
        if self.inserts_until_sweep.fetch_sub(1, Ordering::Relaxed) == 1 {
            self.by_hash.retain(|_, entry| entry.strong_count() > 0);
            self.inserts_until_sweep.store(self.by_hash.len() + SWEEP_SLACK, Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_stored_once() {
        let interner = Interner::default();
        let (first, second) = (interner.share(vec![1, 2]), interner.share(vec![1, 2]));
        assert!(Arc::ptr_eq(&first.0, &second.0));
        assert_eq!(first, Shared::new(vec![1, 2]));
        assert_ne!(first, interner.share(vec![2, 1]));
    }

    #[test]
    fn long_names_share_their_bytes() {
        let interner = Interner::default();
        let [first, second] = ["topology.kubernetes.io/zone"; 2].map(|text| interner.name(text));
        assert_eq!(first.as_ptr(), second.as_ptr());
    }

    #[test]
    fn dead_entries_are_swept_out() {
        let interner = Interner::default();
        (0..20 * SWEEP_SLACK).for_each(|number| drop(interner.share(number)));
        assert!(interner.values.by_hash.len() <= SWEEP_SLACK + 2);
    }
}
