//! The referee's series.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BUCKETS: [f64; 12] = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.0];

/// How a review ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReviewResult {
    Allowed,
    Refused,
    /// It was let through, since it could not be judged in time.
    Unjudged,
    /// It lacked the secret, or was malformed or too large.
    Invalid,
}

impl ReviewResult {
    const LABELS: [&str; 4] = ["allowed", "refused", "unjudged", "invalid"];
}

#[derive(Debug)]
pub(crate) struct RefereeSeries {
    reviews: [Counter; 4],
    durations: Histogram,
    withdrawn: Gauge,
}

impl RefereeSeries {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let reviews = Family::<[(&str, &str); 1], Counter>::default();
        let series = Self {
            reviews: ReviewResult::LABELS.map(|result| reviews.get_or_create_owned(&[("result", result)])),
            durations: Histogram::new(BUCKETS),
            withdrawn: Gauge::default(),
        };
        registry.register("stowage_reviews", "Reviews of other schedulers' writes, by result", reviews);
        registry.register("stowage_review_duration_seconds", "Time that a review took", series.durations.clone());
        let help = "1 while this replica leads and its referee is not at work";
        registry.register("stowage_referee_withdrawn", help, series.withdrawn.clone());
        series
    }

    pub(crate) fn reviewed(&self, result: ReviewResult, took: Option<Duration>) {
        self.reviews[result as usize].inc();
        if let Some(took) = took {
            self.durations.observe(took.as_secs_f64());
        }
    }

    pub(crate) fn set_withdrawn(&self, is_withdrawn: bool) {
        self.withdrawn.set(is_withdrawn.into());
    }
}
