//! The time until which this replica may write. The election moves it, and the client checks it before each write.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Holds nothing when leader election is off, and then never passes.
#[derive(Debug)]
pub(crate) struct LeaseDeadline(Option<Mutex<Instant>>);

impl LeaseDeadline {
    /// With an election, the deadline starts as passed, until the lease is won.
    pub(crate) fn new(has_election: bool) -> Arc<Self> {
        Arc::new(Self(has_election.then(|| Mutex::new(Instant::now()))))
    }

    pub(crate) fn allows_writes(&self) -> bool {
        self.0.as_ref().is_none_or(|until| Instant::now() < *until.lock())
    }

    pub(crate) fn set(&self, deadline: Instant) {
        if let Some(until) = &self.0 {
            *until.lock() = deadline;
        }
    }
}
