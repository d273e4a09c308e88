//! Sums of the requests of placed pods, by a key of a plugin's choosing.

use std::sync::Arc;

use stowage_model::{Name, Template};

/// Has the engine add up the requests of all placed and nominated pods, whoever scheduled them, under the key that a
/// function gives each. A quota is such a sum and an [`Admit`](crate::Admit) stage that reads it.
///
/// Name it in [`Plugin::keeps`](crate::Plugin::keeps), and read it with [`Objects::requested`](crate::Objects::requested).
/// The sums follow every trial, so a gang is counted member by member. A nominated pod counts for every pod but itself,
/// so that no room is cleared for more pods than a quota would then let start.
#[derive(Clone)]
pub struct RequestSums(Arc<KeyOf>);

type KeyOf = dyn Fn(&Template) -> Option<Name> + Send + Sync;

/// It equals its clones.
impl PartialEq for RequestSums {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl RequestSums {
    /// Sums by `key`, which must depend on the pod alone. A pod that gets no key is not counted.
    pub fn by(key: impl Fn(&Template) -> Option<Name> + Send + Sync + 'static) -> Self {
        Self(Arc::new(key))
    }

    /// The key of `pod`.
    pub fn key(&self, pod: &Template) -> Option<Name> {
        self.0(pod)
    }

    /// What it and its clones have in common.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}
