//! The engine against the in-memory API server, with seeded changes and faults.
//!
//! Two engines get the same events, one with the equivalence cache and one without, and must issue the same commands.
//! `SEEDS=FIRST..END` picks the seeds, and a failure names the one to run again.

mod checks;
mod decisions;
mod describe;
mod gangs;
mod generate;
mod network;
mod scenarios;
mod second_scheduler;
mod server;
mod tenants;
mod users;
mod world;

use std::sync::Mutex;

use network::Coverage;
use world::World;

const MOST_FAILURES: usize = 8;

#[test]
fn cached_and_plain_runs_agree_and_give_no_room_away_twice() {
    let events = ["bound", "late binding", "eviction", "gang", "column hit", "restart", "calm", "advice"];
    let pending = ["pending pod", "pending mixed gang"];
    let rules = ["volume", "device", "spread", "pod affinity", "node affinity", "attach limit"];
    let referee = ["approved binding", "approved allocation", "lost approval", "refused binding", "refused allocation"];
    play_seeds(|seed| World::new(seed).play(), &[&events[..], &rules, &pending, &referee].concat());
}

#[test]
fn queues_keep_their_limits_and_guarantees_and_evictions_end() {
    let wanted = ["bound", "late binding", "restart", "gang", "reclaim", "hold"];
    play_seeds(|seed| World::with_queues(seed).play(), &wanted);
}

/// The first seeds reach none of these. A change to how worlds are generated needs new seeds for them.
#[test]
fn rare_turns_of_events_between_queues_end_well() {
    let cases = [
        (5409, "a gang makes the same plan again while its victim is overdue"),
        (5716, "a queued pod's message depends on its age"),
        (6431, "one queue's eviction frees capacity for another"),
        (11778, "an extender refuses a unit that evictions would bring under its limit"),
        (14840, "a victim is made again only after it has gone"),
        (20938, "the binding of the only pod with a hold is refused"),
    ];
    for (seed, case) in cases {
        println!("seed {seed}: {case}");
        World::with_queues(seed).play();
    }
}

/// Plays each seed on a thread of its name. Between them, the seeds must reach all that is `wanted`.
fn play_seeds(play_seed: fn(u64) -> Coverage, wanted: &[&str]) {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..150".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is FIRST..END");
    let (first, end): (u64, u64) = (first.parse().expect("a number"), end.parse().expect("a number"));
    let (seeds, tally) = (Mutex::new(first..end), Mutex::new((Coverage::new(), Vec::new())));
    let next = || seeds.lock().unwrap().next().filter(|_| tally.lock().unwrap().1.len() < MOST_FAILURES);
    let play = || {
        while let Some(seed) = next() {
            let played = std::thread::Builder::new().name(format!("seed {seed}")).spawn(move || play_seed(seed));
            let played = played.expect("a thread").join();
            let (coverage, failed) = &mut *tally.lock().unwrap();
            match played {
                Ok(seen) => seen.into_iter().for_each(|(what, count)| *coverage.entry(what).or_default() += count),
                Err(_) => failed.push(seed),
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(play)));
    let (coverage, failed) = tally.into_inner().unwrap();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    println!("{} seeds: {coverage:?}", end - first);

    let missed: Vec<_> = wanted.iter().filter(|what| coverage.get(**what).is_none_or(|count| *count == 0)).collect();
    assert!(end - first < 100 || missed.is_empty(), "the seeds never reached {missed:?}");
}
