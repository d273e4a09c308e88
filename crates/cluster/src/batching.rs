//! Lets replies gather while many writes are open, so that the engine's thread wakes once for several of them.
//!
//! Each wake-up costs a context switch, and finds the CPU's caches filled by some other process. Without the pause, a
//! backlog takes about a quarter more CPU time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

/// With fewer open writes there is little to gather, and a pause would only delay them.
pub(crate) const MANY_WRITES: usize = 8;
/// Longer pauses save little more, and leave the API server idle.
pub(crate) const PAUSE: Duration = Duration::from_millis(1);

/// Counts the writers' requests that are under way, including the reads that some writes need.
#[derive(Default)]
pub(crate) struct OpenWrites(AtomicUsize);

/// One such write, until it is dropped.
pub(crate) struct OpenWrite<'a>(&'a OpenWrites);

impl OpenWrites {
    pub(crate) fn open(&self) -> OpenWrite<'_> {
        self.0.fetch_add(1, Relaxed);
        OpenWrite(self)
    }

    pub(crate) fn are_many(&self) -> bool {
        self.0.load(Relaxed) >= MANY_WRITES
    }

    /// What the runtime is to call when it has nothing to do. [`thread::Thread::unpark`] ends the pause early.
    pub(crate) fn pause_if_many(self: Arc<Self>, pause: Duration) -> impl Fn() {
        move || {
            if self.are_many() {
                thread::park_timeout(pause);
            }
        }
    }
}

impl Drop for OpenWrite<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Relaxed);
    }
}
