//! Moves the in-memory cluster from one event to the next, and writes down what happens to each pod.
//!
//! All that happens in one second, ends and arrivals alike, reaches the scheduler before it decides anything.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;
use stowage_apiserver::{Change, Lifetime, Observer, Sandbox};
use stowage_engine::{Settings, Time};
use stowage_framework::QueueReport;
use stowage_model::{Pod, Uid};

use super::claims::OwnedClaims;
use super::history::{PodHistory, PodRun};
use super::jobs::TEAM;
use super::script::{Arrival, Script};
use crate::controllers::pinned;
use crate::remake::unbound;
use crate::timing::round_up;
use crate::world::World;
use crate::{Error, Progress};

/// A pod that is evicted this often while no job arrives or ends is in a circle, and the replay would never end.
const MOST_EVICTIONS_IN_A_ROW: usize = 100;

/// A pod that no event can wake is retried for ever. So the longer nothing has happened, the less often the scheduler
/// is woken: at most once in this part of that time.
const IDLE_TIME_PER_WAKING: u32 = 100;

/// With no event left, the scheduler's own timers are followed for this long.
const LONGEST_IDLE_TIME: Duration = Duration::from_secs(366 * 24 * 3600);

/// What a replay leaves.
pub struct Played {
    /// The script's bound pods, and then its pending ones.
    pub pods: Vec<PodHistory>,
    pub queues: Vec<QueueReport>,
}

pub fn play(world: &World, script: Script, settings: &Settings, progress: &Progress) -> Result<Played, Error> {
    let mut player = Player {
        sandbox: world.sandbox_at(
            clock(script.zero),
            &[],
            &Settings { fallback_profile: Some(0), ..settings.clone() },
        )?,
        claims: OwnedClaims::of(world),
        log: Log::new(script.zero),
        arrivals: VecDeque::new(),
        deletions: BTreeSet::new(),
    };
    script.bound.into_iter().for_each(|arrival| player.add_bound(arrival));
    script.pending.into_iter().for_each(|arrival| player.add_pending(arrival));

    let mut next = Some(clock(script.zero));
    while let Some(time) = next {
        player.play_second(time)?;
        let days = (time - clock(script.zero)).as_secs() / (24 * 3600);
        let (all, to_come) = (player.log.pods.len(), player.arrivals.len());
        progress.show(format_args!("Day {}: {} of {all} pods have arrived", days + 1, all - to_come));
        next = player.next_time();
    }
    Ok(player.finish())
}

/// A time in Unix seconds, as the server's clock shows it.
fn clock(seconds: i64) -> Time {
    Duration::from_secs(seconds.max(0).unsigned_abs())
}

/// The histories so far. A pod is known by its index among them.
struct Log {
    zero: i64,
    pods: Vec<PodHistory>,
    /// The pods that are pending or running now.
    live: AHashMap<Uid, usize>,
    /// The victims that have gone, and have yet to arrive again.
    gone: Vec<usize>,
    /// When a pod last arrived, started, ended or was evicted.
    last_event: Time,
    /// When a pod last arrived for the first time, or finished, in seconds since time 0.
    last_change_of_demand: i64,
}

impl Log {
    fn new(zero: i64) -> Self {
        let (pods, live, gone) = Default::default();
        Self { zero, pods, live, gone, last_event: clock(zero), last_change_of_demand: 0 }
    }

    fn since_zero(&self, time: Time) -> i64 {
        time.as_secs().cast_signed() - self.zero
    }
}

impl Observer for Log {
    fn changed(&mut self, change: &Change, now: Time) {
        let (Change::Bound(pod) | Change::Preempted(pod) | Change::Finished(pod) | Change::Deleted(pod)) = change
        else {
            return;
        };
        let Some(&index) = self.live.get(&pod.uid) else { return };
        self.last_event = now;
        let now = self.since_zero(now);
        let history = &mut self.pods[index];
        let open_run = history.runs.last_mut().filter(|run| run.end.is_none());
        match (change, open_run) {
            (Change::Bound(_), _) => {
                history.runs.extend(pod.node.clone().map(|node| PodRun {
                    node,
                    start: now,
                    end: None,
                    evicted: false,
                }));
            }
            (Change::Preempted(_), Some(run)) => run.evicted = true,
            (Change::Finished(_), Some(run)) => {
                run.end = Some(now);
                self.live.remove(&pod.uid);
                self.last_change_of_demand = now;
            }
            (Change::Deleted(_), run) => {
                if let Some(run) = run {
                    run.end = Some(now);
                }
                self.live.remove(&pod.uid);
                // One that the input shows as terminating has its successor there already, if it has any.
                if !history.pod.terminating {
                    self.gone.push(index);
                }
            }
            _ => {}
        }
    }
}

struct Player<'a> {
    sandbox: Sandbox,
    claims: OwnedClaims<'a>,
    log: Log,
    /// The pods that are still to come, the earliest first.
    arrivals: VecDeque<(Time, usize)>,
    /// When the grace periods of the input's terminating pods end.
    deletions: BTreeSet<(Time, Uid)>,
}

impl Player<'_> {
    fn add(&mut self, Arrival { pod, at, runs_for }: Arrival) -> usize {
        let gang = self.sandbox.engine.gang_of(&pod);
        self.log.pods.push(PodHistory { pod, gang, arrived: at - self.log.zero, runs_for, ..PodHistory::default() });
        self.log.pods.len() - 1
    }

    fn add_pending(&mut self, arrival: Arrival) {
        let time = clock(arrival.at);
        let index = self.add(arrival);
        self.arrivals.push_back((time, index));
    }

    fn add_bound(&mut self, arrival: Arrival) {
        let pod = Arc::clone(&arrival.pod);
        let runs_for = arrival.runs_for;
        let index = self.add(arrival);
        let start = pod.started.map_or(0, |started| started - self.log.zero);
        // One that was due to end before time 0 frees its room as the replay begins.
        let end = runs_for.map(|duration| start + duration.as_secs().cast_signed()).filter(|end| *end < 0);
        self.log.pods[index].runs.extend(pod.node.clone().map(|node| PodRun { node, start, end, evicted: false }));
        self.follow(&pod, index);
        if end.is_some() {
            self.log.live.remove(&pod.uid);
        }
        if pod.terminating {
            self.deletions.insert((clock(pod.grace_ends.unwrap_or(0)), pod.uid.clone()));
        }
    }

    /// Has the kubelets and the log look after a pod that the server holds.
    fn follow(&mut self, pod: &Pod, index: usize) {
        let lifetime = Lifetime { runs_for: self.log.pods[index].runs_for, grace_period: pod.spec().grace_period };
        self.sandbox.server.set_lifetime(&pod.uid, lifetime);
        self.log.live.insert(pod.uid.clone(), index);
    }

    fn play_second(&mut self, now: Time) -> Result<(), Error> {
        self.sandbox.server.advance_to(now);
        while self.deletions.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, uid)) = self.deletions.pop_first()
        {
            self.sandbox.server.store.delete_pod(&uid);
        }
        self.sandbox.sync_observed(&mut self.log)?;
        self.bring_back_victims()?;
        while let Some((_, index)) = self.arrivals.pop_front_if(|(time, _)| *time <= now) {
            self.log.last_event = now;
            self.log.last_change_of_demand = self.log.since_zero(now);
            self.submit(Arc::clone(&self.log.pods[index].pod), index);
        }
        self.sandbox.run(&mut self.log)?;
        // A victim with no grace period has gone already.
        while !self.log.gone.is_empty() {
            self.bring_back_victims()?;
            self.sandbox.run(&mut self.log)?;
        }
        Ok(())
    }

    fn submit(&mut self, pod: Arc<Pod>, index: usize) {
        self.sandbox.submit(std::slice::from_ref(&pod));
        self.follow(&pod, index);
    }

    /// Makes each victim that has gone again, as its controller would.
    fn bring_back_victims(&mut self) -> Result<(), Error> {
        let mut gone = std::mem::take(&mut self.log.gone);
        gone.sort_unstable();
        for index in gone {
            let PodHistory { pod: original, runs, .. } = &self.log.pods[index];
            let in_a_row = runs.iter().rev().take_while(|run| run.start >= self.log.last_change_of_demand).count();
            if in_a_row >= MOST_EVICTIONS_IN_A_ROW {
                let cause = format!("{original} was evicted {in_a_row} times while no job arrived or ended");
                return Err(Error::Question(format!("the replay would never end: {cause}")));
            }
            let uid: Uid = format!("replayed-{index}-{}", runs.len()).into();
            let created = Some(self.sandbox.server.now().as_secs().cast_signed());
            let mut pod = Pod { uid, created, ..unbound(original, false) };
            let is_mirror = original.template.owner.as_ref().is_some_and(|owner| owner.kind == "Node");
            if is_mirror && let Some(node) = &original.node {
                pod = pinned(pod, node);
            }
            self.claims.remake(&original.uid, &pod.uid, &mut self.sandbox.server.store)?;
            self.submit(Arc::new(pod), index);
        }
        Ok(())
    }

    /// The next second in which anything can happen.
    fn next_time(&self) -> Option<Time> {
        let now = self.sandbox.server.now();
        let arrival = self.arrivals.front().map(|(time, _)| *time);
        let deletion = self.deletions.first().map(|(time, _)| *time);
        let event = [arrival, deletion, self.sandbox.server.next_deadline()].into_iter().flatten().min();

        let idle = now - self.log.last_event;
        let pause = (idle / IDLE_TIME_PER_WAKING).max(Duration::from_secs(1));
        let timer = self.sandbox.engine.next_deadline().filter(|_| event.is_some() || idle < LONGEST_IDLE_TIME);
        let timer = timer.map(|deadline| round_up(deadline.max(now + pause)));
        event.into_iter().chain(timer).min()
    }

    /// Gives the pods that still wait their messages, and all pods their queues.
    fn finish(self) -> Played {
        let Self { mut sandbox, mut log, .. } = self;
        for (uid, index) in log.live {
            let Some(pod) = sandbox.server.store.pod(&uid).filter(|pod| pod.node.is_none()) else { continue };
            log.pods[index].message = Some(match &pod.condition {
                Some(condition) => Arc::clone(&condition.message),
                None => sandbox.engine.why_held(pod).map_or_else(|| "it was not tried".into(), Arc::from),
            });
        }
        let queues = sandbox.engine.queues();
        if !queues.is_empty() {
            name_queues(&mut log.pods, &mut sandbox);
        }
        for history in log.pods.iter_mut().filter(|history| history.queue.is_none()) {
            history.queue = history.pod.template.labels.get(TEAM).cloned();
        }
        Played { pods: log.pods, queues }
    }
}

/// The engine names the queue of a pod only while it waits, so it is given a pending copy of each, and tries none.
fn name_queues(pods: &mut [PodHistory], sandbox: &mut Sandbox) {
    let uid_of_copy = |index: usize| Uid::from(format!("copy-{index}"));
    let copy = |(index, history): (usize, &PodHistory)| Pod { uid: uid_of_copy(index), ..unbound(&history.pod, false) };
    sandbox.submit(&Vec::from_iter(pods.iter().enumerate().map(copy).map(Arc::new)));
    let mut queues = AHashMap::new();
    for unit in sandbox.engine.waiting_units() {
        queues.extend(unit.pods.iter().map(|pod| (pod.uid.clone(), unit.queue.clone())));
    }
    for (index, history) in pods.iter_mut().enumerate() {
        history.queue = queues.remove(&uid_of_copy(index)).flatten();
    }
}
