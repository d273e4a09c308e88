//! How much the referee slows stowage's own backlog.
//!
//! On a shared host, two like backlogs in a row differ by far more than the webhook costs. So two clusters, one with the
//! webhook and one without, have the machine in short turns, and each is timed only while it runs.

use std::thread::{Scope, sleep};
use std::time::{Duration, Instant};

use comfy_table::{Table, presets};
use stowage_e2e::Process;

use super::SharedCluster;
use crate::observer::{Observer, is_bound};
use crate::race::paced;
use crate::report::{mean, rounded};

/// The other scheduler is idle, at kube-scheduler's default limit, and at twice that.
const BINDINGS_A_SECOND: [u32; 3] = [0, 50, 100];
const TURNS_A_SECOND: u32 = 10;
/// A multiple of 4, so that each cluster has the webhook, and goes first, equally often.
const ROUNDS: usize = 12;

pub fn run(clusters: &mut [SharedCluster; 2]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "Their bindings a second",
        "Our pods a second without the referee",
        "With it",
        "Percent of the pace that is left",
        "Its standard error",
    ]);
    for rate in BINDINGS_A_SECOND {
        let rounds = Vec::from_iter((0..ROUNDS).map(|round| play(clusters, round, rate)));
        let left = Vec::from_iter(rounds.iter().map(|[without, with]| 100.0 * with / without));
        let figures =
            [mean(&rounds, |it| it[0]), mean(&rounds, |it| it[1]), mean(&left, |it| *it), standard_error(&left)];
        table.add_row([rate.to_string()].into_iter().chain(figures.map(rounded)));
    }
    table
}

/// The pods a second without the webhook, and with it.
fn play(clusters: &mut [SharedCluster; 2], round: usize, rate: u32) -> [f64; 2] {
    clusters.iter_mut().for_each(SharedCluster::restore);
    let mut sides = [false, true].map(|with_webhook| {
        let shared = &clusters[(round + usize::from(with_webhook)) % 2];
        let observer = Observer::start(&shared.cluster, is_bound);
        shared.cluster.signal_all("STOP");
        Side { shared, with_webhook, observer, stowage: None, their_bindings: 0, time: Duration::ZERO, is_done: false }
    });
    let first = round / 2 % 2;
    std::thread::scope(|scope| {
        while sides.iter().any(|side| !side.is_done) {
            [first, 1 - first].into_iter().for_each(|side| sides[side].take_turn(rate, scope));
        }
        clusters.iter().for_each(|shared| shared.cluster.signal_all("CONT"));
    });
    let paces = sides.map(Side::finish);
    eprintln!("Referee, beside {rate} bindings a second: {paces:.0?}");
    paces
}

struct Side<'a> {
    shared: &'a SharedCluster,
    with_webhook: bool,
    observer: Observer,
    stowage: Option<Process>,
    their_bindings: u32,
    /// How long it has run, from the start of stowage's process.
    time: Duration,
    is_done: bool,
}

impl<'a> Side<'a> {
    /// The other scheduler binds `rate` pods a second, from our first binding on.
    fn take_turn<'scope>(&mut self, rate: u32, scope: &'scope Scope<'scope, '_>)
    where
        'a: 'scope,
    {
        if self.is_done {
            return;
        }
        let shared = self.shared;
        shared.cluster.signal_all("CONT");
        let start = Instant::now();
        self.stowage.get_or_insert_with(|| shared.start_stowage(self.with_webhook).0).assert_alive();
        let due = if self.observer.count() > 0 { rate / TURNS_A_SECOND } else { 0 };
        let pods = shared.their_pods.iter().zip(0..).skip(self.their_bindings as usize).take(due as usize);
        paced(rate, pods).for_each(|(pod, number)| _ = scope.spawn(move || shared.bind(pod, number)));
        self.their_bindings += due;
        sleep((Duration::from_secs(1) / TURNS_A_SECOND).saturating_sub(start.elapsed()));
        shared.cluster.signal_all("STOP");

        self.is_done = self.observer.count() >= shared.size.pods as usize;
        let end = self.is_done.then(|| self.observer.last_decision()).flatten().unwrap_or_else(Instant::now);
        self.time += end.saturating_duration_since(start);
    }

    /// Checks the round, and returns its pods a second.
    fn finish(mut self) -> f64 {
        if let Some(stowage) = self.stowage.take().filter(|_| self.with_webhook) {
            stowage.logs(super::IS_REFEREEING);
        }
        self.shared.verify();
        f64::from(self.shared.size.pods) / self.time.as_secs_f64()
    }
}

/// Of the sample's mean.
fn standard_error(sample: &[f64]) -> f64 {
    let centre = mean(sample, |figure| *figure);
    (mean(sample, |figure| (figure - centre).powi(2)) / (sample.len() - 1) as f64).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_error_is_that_of_a_sample() {
        assert_eq!(standard_error(&[1.0, 5.0]), 2.0);
    }
}
