//! What the referee costs: stowage works through a backlog while another scheduler binds, with the webhook and without.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use comfy_table::Table;
use serde_json::{Value, json};
use stowage_benches::fixtures;
use stowage_e2e::{Api, Cluster, Endpoint, Object, free_port, stowage_binary};

use crate::observer::{Observer, is_bound};
use crate::race::{Percentiles, cpu_seconds, paced, peak_mib, settle};
use crate::report::side_by_side;
use crate::workloads::Workload;
use crate::{Size, checks};

/// Twice kube-scheduler's default limit.
const BINDINGS_A_SECOND: u32 = 100;
const BINDINGS_AT_REST: usize = 300;
/// Whether each round has the webhook. In this order, a host that gets steadily slower or faster favours neither.
const TURNS: [bool; 4] = [false, true, true, false];
/// On a shared host, two like backlogs differ by more than the webhook costs, so it takes many to tell.
const REPEATS: usize = 10;

#[derive(Debug)]
pub struct Figures {
    pods_a_second: Mean,
    /// Of the other scheduler's binding requests.
    binding_in_backlog: Percentiles,
    binding_at_rest: Percentiles,
    /// For each of its bindings at rest.
    server_cpu_ms: f64,
    peak_mib: f64,
    /// During the backlog, if there was a webhook.
    reviews: Option<Reviews>,
}

#[derive(Debug, PartialEq)]
struct Mean {
    value: f64,
    standard_error: f64,
}

impl Mean {
    fn of(figures: &[f64]) -> Self {
        let count = figures.len() as f64;
        let value = figures.iter().sum::<f64>() / count;
        let variance = figures.iter().map(|figure| (figure - value).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        Self { value, standard_error: (variance / count).sqrt() }
    }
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
    pods_a_second: f64,
    bindings_in_backlog: Vec<Duration>,
    bindings_at_rest: Vec<Duration>,
    server_cpu_ms: f64,
    peak_mib: f64,
    /// As they were at the end of the backlog.
    metrics: String,
}

/// The figures without the webhook and with it. Every round starts from the same backup of etcd.
pub fn run(size: Size) -> [Figures; 2] {
    let mut cluster = Cluster::start(Workload::Referee.control_plane());
    let backlog = Workload::Referee.prepare(&cluster, size);
    let asked = backlog.len();
    let theirs = cluster.in_namespace("theirs");
    let elsewhere = json!({"spec": {"schedulerName": "by-hand"}});
    let count = asked.div_ceil(2) + BINDINGS_AT_REST;
    theirs.create_many((0..count).map(|n| fixtures::pod(&format!("theirs-{n}"), 0).with(elsewhere.clone())));
    let pending = theirs.list("Pod");
    cluster.create_many(backlog);
    cluster.create(json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "stowage"}}));
    cluster.back_up_etcd();

    let mut rounds = [Vec::new(), Vec::new()];
    for with_webhook in TURNS.repeat(REPEATS) {
        cluster.restore_etcd();
        // The server is still filling its caches.
        settle(cluster.apiserver_id().expect("a running API server"));
        let round = play(&cluster, &theirs, &pending, with_webhook, size);
        checks::verify(&cluster, Workload::Referee, size, asked);
        eprintln!("Referee: {:.1?}", sum_up(std::slice::from_ref(&round)));
        rounds[usize::from(with_webhook)].push(round);
    }
    rounds.map(|rounds| sum_up(&rounds))
}

fn play(cluster: &Cluster, theirs: &Api, pending: &[Value], with_webhook: bool, size: Size) -> Round {
    let (for_rest, for_backlog) = pending.split_at(BINDINGS_AT_REST);
    let observer = Observer::start(cluster, is_bound);
    let port = free_port();
    let url = format!("https://127.0.0.1:{port}");
    let mut command = Command::new(stowage_binary());
    command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}"), "--config"]);
    command.arg(cluster.configuration(json!({}))).args(with_webhook.then(|| format!("--webhook-url={url}")));
    let mut stowage = cluster.spawn(&mut command);
    let started = Instant::now();
    observer.times(1, || stowage.assert_alive());
    if with_webhook {
        stowage.logs("refereeing other schedulers' bindings");
    }

    let is_over = AtomicBool::new(false);
    let (last, bindings_in_backlog) = std::thread::scope(|scope| {
        let other = scope.spawn(|| bind_each(theirs, for_backlog, size, &is_over));
        let seen = observer.times(size.pods as usize, || stowage.assert_alive());
        is_over.store(true, Relaxed);
        let last = seen.into_values().map(|seen| seen.decided).max();
        (last.expect("a backlog"), other.join().expect("the other scheduler's bindings"))
    });
    let metrics = Endpoint::new(&url, Some(cluster.admin_token())).get("/metrics").expect("stowage's metrics");

    let server = cluster.apiserver_id().expect("a running API server");
    settle(stowage.id());
    let server_before = cpu_seconds(server);
    let bindings_at_rest = bind_each(theirs, for_rest, size, &AtomicBool::new(false));
    Round {
        pods_a_second: f64::from(size.pods) / (last - started).as_secs_f64(),
        bindings_in_backlog,
        bindings_at_rest,
        server_cpu_ms: (cpu_seconds(server) - server_before) * 1e3 / BINDINGS_AT_REST as f64,
        peak_mib: peak_mib(stowage.id()),
        metrics,
    }
}

/// Takes the mean of each figure, and percentiles over the requests of all rounds.
fn sum_up(rounds: &[Round]) -> Figures {
    let mean = |figure: fn(&Round) -> f64| Mean::of(&Vec::from_iter(rounds.iter().map(figure)));
    let reviews = reviews_in(&Vec::from_iter(rounds.iter().map(|it| it.metrics.as_str())).concat());
    Figures {
        pods_a_second: mean(|it| it.pods_a_second),
        binding_in_backlog: Percentiles::of(rounds.iter().flat_map(|it| it.bindings_in_backlog.clone())),
        binding_at_rest: Percentiles::of(rounds.iter().flat_map(|it| it.bindings_at_rest.clone())),
        server_cpu_ms: mean(|it| it.server_cpu_ms).value,
        peak_mib: mean(|it| it.peak_mib).value,
        reviews: Some(reviews).filter(|reviews| reviews.count > 0.0),
    }
}

/// Binds pods as kube-scheduler would, without waiting for each reply: at least one, until `is_over`. Returns how long the
/// requests took.
fn bind_each(api: &Api, pods: &[Value], size: Size, is_over: &AtomicBool) -> Vec<Duration> {
    let bind = |pod: &Value, number: u32| {
        let metadata = json!({"name": pod.name(), "uid": pod["metadata"]["uid"]});
        let target = json!({"kind": "Node", "name": fixtures::node_name(number % size.nodes)});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
        let sent = Instant::now();
        let reply = api.call("POST", &format!("{}/binding", api.path("Pod", pod.name())), &binding);
        assert!(reply.as_ref().err().is_none_or(|refusal| refusal.text.contains("came first")), "{reply:?}");
        sent.elapsed()
    };
    std::thread::scope(|scope| {
        let due = paced(BINDINGS_A_SECOND, pods.iter().zip(0..)).take_while(|(_, n)| *n == 0 || !is_over.load(Relaxed));
        let requests: Vec<_> = due.map(|(pod, number)| scope.spawn(move || bind(pod, number))).collect();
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
pub fn table(without: &Figures, with: &Figures) -> Table {
    side_by_side(
        "the referee",
        [without, with],
        &[
            ("Our backlog, pods a second", |it| Some(it.pods_a_second.value)),
            ("Its standard error", |it| Some(it.pods_a_second.standard_error)),
            ("Reviews during it", |it| Some(it.reviews.as_ref()?.count)),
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
    fn the_standard_error_is_that_of_a_sample() {
        assert_eq!(Mean::of(&[1.0, 5.0]), Mean { value: 3.0, standard_error: 2.0 });
    }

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
