//! Pauses between the tries of a request.

use std::time::Duration;

use crate::client::CallError;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(10);

/// Counts failures in a row. The pause doubles with each, up to 10 s, less a random part so that clients drift apart.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff {
    pub(crate) failures: u32,
}

impl Backoff {
    /// Counts a failure, and returns a pause of `at_least` or more.
    pub(crate) fn next(&mut self, at_least: Duration) -> Duration {
        let pause = FIRST.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        pause.mul_f64(1.0 - fastrand::f64() / 4.0).max(at_least)
    }

    pub(crate) async fn wait(&mut self, at_least: Duration) {
        tokio::time::sleep(self.next(at_least)).await;
    }
}

/// Makes a request, and again after a pause for each of up to `most` failures that `may_pass`.
pub(crate) async fn retry<T, F: Future<Output = Result<T, CallError>>>(
    most: u32,
    may_pass: impl Fn(&CallError) -> bool,
    request: impl Fn() -> F,
) -> Result<T, CallError> {
    let mut backoff = Backoff::default();
    loop {
        match request().await {
            Err(failure) if may_pass(&failure) && backoff.failures < most => backoff.wait(failure.retry_after()).await,
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_to_a_bound_and_honour_the_server() {
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..100).map(|_| backoff.next(Duration::ZERO)).collect();
        assert!(pauses[..7].is_sorted() && pauses[0] <= FIRST, "{pauses:?}");
        assert!(pauses[7..].iter().all(|pause| (LONGEST / 2..=LONGEST).contains(pause)), "{pauses:?}");
        assert_eq!(backoff.next(3 * LONGEST), 3 * LONGEST);
    }
}
