//! Waiting for a cluster to get somewhere.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, since only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);

/// Polls until `probe` gives a value, and panics after `limit`.
#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < limit, "waited {} s for {what}", limit.as_secs());
        sleep(POLL.max(start.elapsed() / 20).min(Duration::from_secs(1)));
    }
}

/// Polls until `probe` gives a value, and panics after a minute.
#[track_caller]
pub fn until_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, probe)
}

/// Polls until `holds` is true, and panics after a minute.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(()));
}

/// Panics unless `holds` stays true for all of `period`.
#[track_caller]
pub fn stays(period: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed() < period {
        assert!(holds(), "no longer true after {} ms: {what}", start.elapsed().as_millis());
        sleep(POLL);
    }
}
