//! How long reviews take while stowage works through a backlog, and what they add to another scheduler's bindings.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use comfy_table::Table;
use serde_json::Value;
use stowage_e2e::Endpoint;

use super::SharedCluster;
use crate::observer::{Observer, is_bound};
use crate::race::{Percentiles, cpu_seconds, paced, peak_mib, settle};
use crate::report::{mean, side_by_side};

/// Twice kube-scheduler's default limit.
const BINDINGS_A_SECOND: u32 = 100;
pub const BINDINGS_AT_REST: usize = 300;
/// Whether each round has the webhook. In this order, a host that gets steadily slower or faster favours neither.
const ROUNDS: [bool; 8] = [false, true, true, false, false, true, true, false];

#[derive(Debug)]
struct Figures {
    /// Of the other scheduler's binding requests.
    binding_in_backlog: Percentiles,
    binding_at_rest: Percentiles,
    /// For each of its bindings at rest.
    server_cpu_ms: f64,
    peak_mib: f64,
    /// During the backlog, if there was a webhook.
    reviews: Option<Reviews>,
}

#[derive(Debug)]
struct Reviews {
    count: f64,
    unjudged: f64,
    /// The bound of the histogram's bucket that holds the 99th percentile.
    p99_ms: f64,
    percent_within_1_ms: f64,
    percent_within_5_ms: f64,
}

/// One backlog, and then the other scheduler alone.
#[derive(Debug)]
struct Round {
    bindings_in_backlog: Vec<Duration>,
    bindings_at_rest: Vec<Duration>,
    server_cpu_ms: f64,
    peak_mib: f64,
    /// As they were at the end of the backlog.
    metrics: String,
}

pub fn run(shared: &mut SharedCluster) -> Table {
    let mut rounds = [Vec::new(), Vec::new()];
    for with_webhook in ROUNDS {
        shared.restore();
        let round = play(shared, with_webhook);
        shared.verify();
        eprintln!("Referee: {:.1?}", sum_up(std::slice::from_ref(&round)));
        rounds[usize::from(with_webhook)].push(round);
    }
    let [without, with] = rounds.map(|rounds| sum_up(&rounds));
    table(&without, &with)
}

fn play(shared: &SharedCluster, with_webhook: bool) -> Round {
    let SharedCluster { cluster, their_pods, size, .. } = shared;
    let (for_rest, for_backlog) = their_pods.split_at(BINDINGS_AT_REST);
    let observer = Observer::start(cluster, is_bound);
    let (mut stowage, url) = shared.start_stowage(with_webhook);
    observer.wait_for(1, || stowage.assert_alive());
    if with_webhook {
        stowage.logs(super::IS_REFEREEING);
    }

    let is_over = AtomicBool::new(false);
    let bindings_in_backlog = std::thread::scope(|scope| {
        let other = scope.spawn(|| bind_each(shared, for_backlog, &is_over));
        observer.wait_for(size.pods as usize, || stowage.assert_alive());
        is_over.store(true, Relaxed);
        other.join().expect("the other scheduler's bindings")
    });
    let metrics = Endpoint::new(&url, Some(cluster.admin_token())).get("/metrics").expect("stowage's metrics");

    settle(stowage.id());
    let server_before = cpu_seconds(shared.server());
    let bindings_at_rest = bind_each(shared, for_rest, &AtomicBool::new(false));
    Round {
        bindings_in_backlog,
        bindings_at_rest,
        server_cpu_ms: (cpu_seconds(shared.server()) - server_before) * 1e3 / BINDINGS_AT_REST as f64,
        peak_mib: peak_mib(stowage.id()),
        metrics,
    }
}

/// Takes the mean of each figure, and percentiles over the requests of all rounds.
fn sum_up(rounds: &[Round]) -> Figures {
    let reviews = reviews_in(&Vec::from_iter(rounds.iter().map(|it| it.metrics.as_str())).concat());
    Figures {
        binding_in_backlog: Percentiles::of(rounds.iter().flat_map(|it| it.bindings_in_backlog.clone())),
        binding_at_rest: Percentiles::of(rounds.iter().flat_map(|it| it.bindings_at_rest.clone())),
        server_cpu_ms: mean(rounds, |it| it.server_cpu_ms),
        peak_mib: mean(rounds, |it| it.peak_mib),
        reviews: Some(reviews).filter(|reviews| reviews.count > 0.0),
    }
}

/// Binds pods as kube-scheduler would, without waiting for each reply: at least one, until `is_over`. Returns how long the
/// requests took.
fn bind_each(shared: &SharedCluster, pods: &[Value], is_over: &AtomicBool) -> Vec<Duration> {
    std::thread::scope(|scope| {
        let due = paced(BINDINGS_A_SECOND, pods.iter().zip(0..)).take_while(|(_, n)| *n == 0 || !is_over.load(Relaxed));
        let requests: Vec<_> = due.map(|(pod, number)| scope.spawn(move || shared.bind(pod, number))).collect();
        requests.into_iter().map(|request| request.join().expect("a binding")).collect()
    })
}

/// Adds up the series of several scrapes.
fn reviews_in(metrics: &str) -> Reviews {
    const BUCKET: &str = "stowage_review_duration_seconds_bucket{le=\"";
    let number = |text: &str| text.parse::<f64>().expect("a number");
    let value = |series: &str| {
        let scraped = metrics.lines().filter_map(|line| line.strip_prefix(series));
        scraped.map(number).reduce(|sum, it| sum + it).expect("a series")
    };
    let count = value("stowage_review_duration_seconds_count ");
    let within = |bound: &str| value(&format!("{BUCKET}{bound}\"}} "));
    let mut bounds = metrics.lines().filter_map(|line| Some(line.strip_prefix(BUCKET)?.split_once('"')?.0));
    let bound = bounds.find(|bound| within(bound) >= 0.99 * count).expect("a bucket for all");
    Reviews {
        count,
        unjudged: value("stowage_reviews_total{result=\"unjudged\"} "),
        p99_ms: number(bound) * 1e3,
        percent_within_1_ms: 100.0 * within("0.001") / count,
        percent_within_5_ms: 100.0 * within("0.005") / count,
    }
}

/// The two runs side by side, as a Markdown table.
fn table(without: &Figures, with: &Figures) -> Table {
    side_by_side(
        "the referee",
        [without, with],
        &[
            ("Reviews during our backlog", |it| Some(it.reviews.as_ref()?.count)),
            ("Of those, unjudged", |it| Some(it.reviews.as_ref()?.unjudged)),
            ("Within 1 ms, percent", |it| Some(it.reviews.as_ref()?.percent_within_1_ms)),
            ("Within 5 ms, percent", |it| Some(it.reviews.as_ref()?.percent_within_5_ms)),
            ("A review, 99th percentile, at most ms", |it| Some(it.reviews.as_ref()?.p99_ms)),
            ("Their binding during it, median ms", |it| Some(it.binding_in_backlog.median_ms)),
            ("Their binding during it, 99th percentile ms", |it| Some(it.binding_in_backlog.p99_ms)),
            ("Their binding at rest, median ms", |it| Some(it.binding_at_rest.median_ms)),
            ("Their binding at rest, 99th percentile ms", |it| Some(it.binding_at_rest.p99_ms)),
            ("API server's CPU ms for each of those", |it| Some(it.server_cpu_ms)),
            ("stowage's peak MiB", |it| Some(it.peak_mib)),
        ],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_percentile_is_the_first_bucket_that_holds_99_in_100() {
        let metrics = "stowage_reviews_total{result=\"unjudged\"} 0\n\
                       stowage_review_duration_seconds_count 200\n\
                       stowage_review_duration_seconds_bucket{le=\"0.001\"} 197\n\
                       stowage_review_duration_seconds_bucket{le=\"0.005\"} 198\n\
                       stowage_review_duration_seconds_bucket{le=\"+Inf\"} 200\n";
        assert_eq!(reviews_in(metrics).p99_ms, 5.0);
        assert_eq!(reviews_in(&[metrics, &metrics.replace("197", "199")].concat()).p99_ms, 1.0);
    }
}
