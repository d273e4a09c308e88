//! Prometheus metrics: kube-scheduler's names where the meaning is the same, `stowage_*` for the rest.
//!
//! Every label's values come from the configuration, a closed set or a bounded number of queues, never from a pod or a node.

mod engine;
mod process;
mod queues;
mod referee;

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};
use smol_str::SmolStr;

use self::engine::EngineCounts;
use self::queues::QueueAccounts;
use self::referee::RefereeSeries;
pub(crate) use self::referee::ReviewResult;

/// Attempts beyond this share one series, as they do in kube-scheduler.
const MOST_ATTEMPTS: u32 = 15;

type Labels<const N: usize> = [(&'static str, Label); N];

/// A label's value. Short ones need no allocation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Label(SmolStr);

impl prometheus_client::encoding::EncodeLabelValue for Label {
    fn encode(&self, encoder: &mut prometheus_client::encoding::LabelValueEncoder) -> std::fmt::Result {
        self.0.as_str().encode(encoder)
    }
}

fn label(name: &'static str, value: &str) -> (&'static str, Label) {
    (name, Label(value.into()))
}

/// How an attempt to schedule a pod ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// The pod is bound.
    Scheduled,
    /// No node fits.
    Unschedulable,
    /// A plugin or the binding failed.
    Error,
}

impl Attempt {
    const LABELS: [&str; 3] = ["scheduled", "unschedulable", "error"];
}

/// How one binding request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Binding {
    /// The API server stored it.
    Bound,
    /// The API server definitely did not store it.
    Refused,
    /// It may or may not have been stored.
    Unknown,
}

impl Binding {
    const LABELS: [&str; 3] = ["bound", "refused", "unknown"];
}

/// The series of one profile, indexed by [`Attempt`]. They exist from the start, so that `rate` sees a first event.
#[derive(Debug)]
struct ProfileSeries {
    name: String,
    attempts: [(Counter, Histogram); 3],
}

/// Everything that `/metrics` reports.
#[derive(Debug)]
pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) engine: Arc<EngineCounts>,
    pub(crate) queues: Arc<QueueAccounts>,
    pub(crate) referee: RefereeSeries,
    profiles: Vec<ProfileSeries>,
    algorithm: Histogram,
    pod_latency: Family<Labels<1>, Histogram>,
    pod_attempts: Histogram,
    bindings: [Counter; 3],
    requests: Family<Labels<2>, Counter>,
    leader: Family<Labels<1>, Gauge>,
    relists: Family<Labels<1>, Counter>,
    undecodable: Family<Labels<1>, Counter>,
    dropped_events: Counter,
    missing_permissions: Family<Labels<1>, Gauge>,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// kube-scheduler's buckets, from 1 ms to 16 s, continued downwards to 4 µs.
fn decision_histogram() -> Histogram {
    Histogram::new([4e-6, 16e-6, 64e-6, 256e-6].into_iter().chain(exponential_buckets(0.001, 2.0, 15)))
}

/// kube-scheduler's buckets, from 10 ms to 87 minutes, continued downwards.
fn pod_histogram() -> Histogram {
    Histogram::new([0.0025, 0.005].into_iter().chain(exponential_buckets(0.01, 2.0, 20)))
}

impl Metrics {
    /// Creates the series for a scheduler with these profiles.
    pub(crate) fn new(profiles: &[impl AsRef<str>]) -> Arc<Self> {
        let mut registry = Registry::default();
        let engine = Arc::<EngineCounts>::default();
        registry.register_collector(Box::new(engine.clone()));
        let queues = Arc::<QueueAccounts>::default();
        registry.register_collector(Box::new(queues.clone()));
        registry.register_collector(Box::new(process::Process::new()));
        registry.register("stowage_build", "The running version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        let r = &mut registry;
        let bindings: Family<Labels<1>, Counter> =
            register(r, "stowage_bindings", "Binding requests, by how they ended", Family::default());
        Arc::new(Self {
            profiles: profile_series(r, profiles),
            algorithm: register(
                r,
                "scheduler_scheduling_algorithm_duration_seconds",
                "Time spent deciding one attempt",
                decision_histogram(),
            ),
            pod_latency: register(
                r,
                "scheduler_pod_scheduling_sli_duration_seconds",
                "Time from a pod's entering the queue to its binding",
                Family::new_with_constructor(pod_histogram as fn() -> Histogram),
            ),
            pod_attempts: register(
                r,
                "scheduler_pod_scheduling_attempts",
                "Attempts that a bound pod took",
                Histogram::new(exponential_buckets(1.0, 2.0, 5)),
            ),
            bindings: Binding::LABELS.map(|result| bindings.get_or_create_owned(&[label("result", result)])),
            requests: register(r, "rest_client_requests", "Requests to the API server", Family::default()),
            leader: register(r, "leader_election_master_status", "1 while this replica leads", Family::default()),
            relists: register(r, "stowage_watch_lists", "Full lists of a watched kind", Family::default()),
            undecodable: register(r, "stowage_undecodable_objects", "Objects not understood", Family::default()),
            dropped_events: register(r, "stowage_dropped_events", "Events that were never written", Counter::default()),
            missing_permissions: register(
                r,
                "stowage_missing_rights",
                "RBAC permissions that the ServiceAccount lacks",
                Family::default(),
            ),
            referee: RefereeSeries::new(r),
            engine,
            queues,
            registry,
        })
    }

    /// Records the time that the engine spent on one attempt.
    pub(crate) fn decided(&self, took: Duration) {
        self.algorithm.observe(took.as_secs_f64());
    }

    /// Records the end of an attempt; `took` includes its binding.
    pub(crate) fn attempt(&self, profile: &str, result: Attempt, took: Duration) {
        if let Some(series) = self.profiles.iter().find(|series| series.name == profile) {
            let (count, duration) = &series.attempts[result as usize];
            count.inc();
            duration.observe(took.as_secs_f64());
        }
    }

    /// Records a bound pod, `waited` after it first entered the queue.
    pub(crate) fn pod_scheduled(&self, attempts: u32, waited: Duration) {
        let text = if attempts < MOST_ATTEMPTS { attempts.to_string() } else { format!("{MOST_ATTEMPTS}+") };
        self.pod_latency.get_or_create(&[label("attempts", &text)]).observe(waited.as_secs_f64());
        self.pod_attempts.observe(attempts.into());
    }

    /// Records the end of one binding request.
    pub(crate) fn binding(&self, result: Binding) {
        self.bindings[result as usize].inc();
    }

    /// Records a request to the API server; `status` is absent if no reply came.
    pub(crate) fn request(&self, method: &Method, status: Option<StatusCode>) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        self.requests.get_or_create(&[label("code", code), label("method", method.as_str())]).inc();
    }

    /// Records whether this replica holds the lease.
    pub(crate) fn set_leader(&self, lease: &str, leading: bool) {
        self.leader.get_or_create(&[label("name", lease)]).set(leading.into());
    }

    /// Records a full list of a watched kind, the first one included.
    pub(crate) fn relisted(&self, kind: &str) {
        self.relists.get_or_create(&[label("kind", kind)]).inc();
        // An alert on `increase` misses a series that starts at 1.
        self.undecodable.get_or_create(&[label("kind", kind)]).inc_by(0);
    }

    /// Records a watched object that could not be decoded.
    pub(crate) fn undecodable(&self, kind: &str) {
        self.undecodable.get_or_create(&[label("kind", kind)]).inc();
    }

    /// Records an event that was given up.
    pub(crate) fn event_dropped(&self) {
        self.dropped_events.inc();
    }

    /// Records how many permissions the account lacks.
    pub(crate) fn set_missing_permissions(&self, essential: usize, optional: usize) {
        for (need, count) in [("essential", essential), ("optional", optional)] {
            self.missing_permissions.get_or_create(&[label("need", need)]).set(count as i64);
        }
    }

    /// The classic Prometheus text format.
    pub(crate) fn render(&self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        text
    }
}

fn profile_series(registry: &mut Registry, profiles: &[impl AsRef<str>]) -> Vec<ProfileSeries> {
    let counts: Family<Labels<2>, Counter> =
        register(registry, "scheduler_schedule_attempts", "Attempts to schedule a pod, by result", Family::default());
    let durations: Family<Labels<2>, Histogram> = register(
        registry,
        "scheduler_scheduling_attempt_duration_seconds",
        "Time that an attempt took, with its binding",
        Family::new_with_constructor(decision_histogram as fn() -> Histogram),
    );
    let series = |name: &str| ProfileSeries {
        name: name.to_owned(),
        attempts: Attempt::LABELS.map(|result| {
            let labels = [label("profile", name), label("result", result)];
            (counts.get_or_create_owned(&labels), durations.get_or_create_owned(&labels))
        }),
    };
    profiles.iter().map(|name| series(name.as_ref())).collect()
}

#[cfg(test)]
mod tests {
    use stowage_engine::Stats;

    use super::*;

    fn assert_lines(metrics: &Metrics, expected: &[&str]) {
        let text = metrics.render();
        for line in expected {
            assert!(text.lines().any(|found| found == *line), "no line {line} in\n{text}");
        }
    }

    #[test]
    fn attempts_are_counted_under_their_profile_and_result() {
        let metrics = Metrics::new(&["spread", "pack"]);
        metrics.attempt("pack", Attempt::Scheduled, Duration::from_millis(3));
        metrics.attempt("pack", Attempt::Error, Duration::from_millis(3));
        metrics.attempt("named by a pod", Attempt::Error, Duration::ZERO);
        metrics.binding(Binding::Unknown);
        assert_lines(
            &metrics,
            &[
                r#"scheduler_schedule_attempts_total{profile="pack",result="scheduled"} 1"#,
                r#"scheduler_schedule_attempts_total{profile="pack",result="error"} 1"#,
                r#"scheduler_schedule_attempts_total{profile="spread",result="scheduled"} 0"#,
                r#"stowage_bindings_total{result="unknown"} 1"#,
                r#"stowage_bindings_total{result="refused"} 0"#,
            ],
        );
        assert!(!metrics.render().contains("named by a pod"));
    }

    #[tokio::test]
    async fn a_scrape_gets_the_counts_that_it_asked_the_engine_for() {
        let metrics = Metrics::new(&["stowage"]);
        let mut stats = Stats::default();
        stats.unschedulable = 7;
        stats.assumed_pods = 2;
        stats.unknown_bindings = 1;
        stats.totals.collisions = 3;
        let engine = metrics.engine.clone();
        tokio::spawn(async move {
            engine.wanted().await;
            engine.publish(stats);
        });
        metrics.engine.refresh().await;
        assert_lines(
            &metrics,
            &[
                r#"scheduler_pending_pods{queue="unschedulable"} 7"#,
                r#"scheduler_cache_size{type="assumed_pods"} 2"#,
                "stowage_unknown_bindings 1",
                "stowage_collisions_total 3",
            ],
        );
    }

    #[test]
    fn many_attempts_share_one_series() {
        let metrics = Metrics::new(&["stowage"]);
        for attempts in [15, 16, 9000] {
            metrics.pod_scheduled(attempts, Duration::from_secs(1));
        }
        assert_lines(&metrics, &[r#"scheduler_pod_scheduling_sli_duration_seconds_count{attempts="15+"} 3"#]);
    }

    #[test]
    fn label_values_stay_text() {
        let metrics = Metrics::new(&["stowage"]);
        metrics.set_leader("a\"}\nb", true);
        metrics.request(&Method::POST, None);
        assert_lines(
            &metrics,
            &[
                r#"leader_election_master_status{name="a\"}\nb"} 1"#,
                r#"rest_client_requests_total{code="<error>",method="POST"} 1"#,
            ],
        );
    }
}
