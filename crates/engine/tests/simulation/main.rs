//! The engine against a model of the API server, with seeded changes and faults.
//!
//! Two engines get the same events, one with the equivalence cache and one without, and must issue the same commands.
//! `SEEDS=FIRST..END` picks the seeds, and a failure names the one to run again.

mod checks;
mod controllers;
mod generate;
mod network;
mod scenarios;
mod server;
mod world;

use std::sync::atomic::{AtomicU64, Ordering};

use world::{Coverage, World};

#[test]
fn cached_and_plain_runs_agree_and_give_no_room_away_twice() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..150".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    let (first, end): (u64, u64) = (first.parse().expect("a number"), end.parse().expect("a number"));
    let next = AtomicU64::new(first);
    let play = || {
        let mut coverage = Coverage::new();
        for seed in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end) {
            let Ok(seen) = std::panic::catch_unwind(|| World::new(seed).play()) else {
                next.store(end, Ordering::Relaxed);
                panic!("failed with SEEDS={seed}..{}", seed + 1);
            };
            seen.into_iter().for_each(|(what, count)| *coverage.entry(what).or_default() += count);
        }
        coverage
    };
    let mut coverage = Coverage::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..std::thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(play)).collect();
        for (what, count) in threads.into_iter().flat_map(|thread| thread.join().expect("a seed failed")) {
            *coverage.entry(what).or_default() += count;
        }
    });
    println!("{} seeds: {coverage:?}", end - first);

    let wanted =
        ["bound", "late binding", "eviction", "gang", "volume", "device", "column hit", "restart", "calm", "advice"];
    let missed: Vec<_> = wanted.into_iter().filter(|what| coverage.get(what).is_none_or(|count| *count == 0)).collect();
    assert!(end - first < 100 || missed.is_empty(), "the seeds never reached {missed:?}");
}
