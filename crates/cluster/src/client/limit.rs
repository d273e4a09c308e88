//! The client's own rate limit, for those who configure one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// `clientConnection.qps` and `burst`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    /// Requests a second, above zero.
    pub qps: f64,
    /// How many may go at once after a pause.
    pub burst: u32,
}

/// A token bucket, kept as the time at which it is full again.
pub(super) struct Limiter {
    interval: Duration,
    depth: Duration,
    full_at: Mutex<Instant>,
}

impl Limiter {
    pub(super) fn new(limit: RateLimit) -> Self {
        let interval = Duration::from_secs_f64(1.0 / limit.qps.max(1e-3));
        Self { interval, depth: interval * limit.burst.max(1), full_at: Mutex::new(Instant::now()) }
    }

    pub(super) async fn admit(&self) {
        let wait = self.reserve(Instant::now());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    fn reserve(&self, now: Instant) -> Duration {
        let mut full_at = self.full_at.lock();
        *full_at = (*full_at).max(now) + self.interval;
        (*full_at - now).saturating_sub(self.depth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let limiter = Limiter::new(RateLimit { qps: 10.0, burst: 3 });
        let waits = |now| [(); 5].map(|()| limiter.reserve(now).as_millis());
        let now = Instant::now();
        assert_eq!(waits(now), [0, 0, 0, 100, 200]);
        assert_eq!(waits(now + Duration::from_secs(60)), [0, 0, 0, 100, 200]);
    }
}
