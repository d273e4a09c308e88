//! The loop around the engine: events in, decisions when they are allowed, commands out.
//!
//! It shares its thread with the watches and writers, so that passing an event or a command wakes no other thread.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stowage_engine::{AttemptResult, Engine, Event, Settings, Time};
use stowage_model::Name;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use crate::lease::Mandate;
use crate::metrics::{Attempt, Metrics};
use crate::serve::Health;
use crate::supervisor::Supervisor;
use crate::watch::{Source, Subject, Watch};
use crate::write::Writers;

/// The most inputs that wait, and that a turn takes in. Beyond it the watches stop reading.
const INBOX: usize = 1024;
/// A turn starts no attempt after this.
const LONGEST_TURN: Duration = Duration::from_millis(5);
/// How long the writes under way at a stop have to finish.
const GRACE: Duration = Duration::from_secs(2);
const GRACE_POLL: Duration = Duration::from_millis(10);
/// The audit gets a slice of time each tick, and rests after each whole pass.
const AUDIT_SLICE: Duration = Duration::from_micros(500);
const AUDIT_TICK: Duration = Duration::from_secs(1);
const AUDIT_REST: Duration = Duration::from_secs(60);

/// What this replica is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Nothing yet.
    Starting,
    /// Keep its caches warm.
    Standby,
    /// Schedule.
    Leader,
    /// Finish what it is writing, and end.
    Stopping,
}

pub(crate) enum Input {
    Event(Event),
    /// Whether decisions may rest on what the watch with this number has told.
    Synced(usize, bool),
    Role(Role),
    /// Someone waits for the engine's counts.
    Scrape,
}

/// The way to the driver.
#[derive(Clone)]
pub(crate) struct Inbox(mpsc::Sender<Input>);

impl Inbox {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Input>) {
        let (sender, receiver) = mpsc::channel(INBOX);
        (Self(sender), receiver)
    }

    pub(crate) async fn send(&self, input: Input) {
        // It is closed only at a stop.
        self.0.send(input).await.ok();
    }

    pub(crate) async fn event(&self, event: Event) {
        self.send(Input::Event(event)).await;
    }
}

/// The time of day at the start, carried on by a clock that never goes back.
struct Clock(Instant, Time);

impl Clock {
    fn new() -> Self {
        Self(Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    fn time(&self, instant: Instant) -> Time {
        self.1 + (instant - self.0)
    }

    fn instant(&self, time: Time) -> Option<Instant> {
        self.0.checked_add(time.saturating_sub(self.1))
    }
}

/// What the driver works with.
pub(crate) struct Surroundings {
    pub(crate) source: Arc<Source>,
    pub(crate) writers: Arc<Writers>,
    pub(crate) supervisor: Supervisor,
    pub(crate) mandate: Arc<Mandate>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) health: Arc<Health>,
}

pub(crate) struct Driver {
    engine: Engine,
    around: Surroundings,
    profiles: Vec<Name>,
    clock: Clock,
    role: Role,
    /// Each watch's task, and whether it is synced.
    watches: Vec<(Option<AbortHandle>, bool)>,
    /// The watches must start over, once nothing that they said is left in the inbox.
    must_list: bool,
    /// It has led, so it has commands to carry out.
    has_led: bool,
    stop_at: Option<Instant>,
    audit_at: Instant,
}

impl Driver {
    pub(crate) fn new(settings: Settings, around: Surroundings) -> Self {
        Self {
            profiles: settings.profiles.iter().map(|profile| profile.name().clone()).collect(),
            engine: Engine::new(settings),
            around,
            clock: Clock::new(),
            role: Role::Starting,
            watches: Vec::new(),
            must_list: false,
            has_led: false,
            stop_at: None,
            audit_at: Instant::now() + AUDIT_REST,
        }
    }

    /// Runs until it is told to stop. Returns whether no write that takes room can land afterwards.
    pub(crate) async fn run(mut self, mut inbox: mpsc::Receiver<Input>) -> bool {
        let mut alarm = pin!(sleep_until(self.audit_at));
        let mut inputs = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = inbox.recv_many(&mut inputs, INBOX) => {}
                () = &mut alarm => {}
            }
            let wake_at = self.turn(inputs.drain(..));
            if self.must_list && inbox.is_empty() {
                self.start_watches();
            }
            let now = Instant::now();
            if self
                .stop_at
                .is_some_and(|stop_at| now >= stop_at || (self.is_settled() && self.around.writers.is_idle()))
            {
                return self.is_settled();
            }
            if wake_at <= now {
                tokio::task::yield_now().await;
            }
            // An early alarm costs one idle turn, which is less than moving it after every event would.
            if wake_at < alarm.deadline() || alarm.deadline() <= now {
                alarm.as_mut().reset(wake_at);
            }
        }
    }

    fn is_settled(&self) -> bool {
        self.engine.is_settled() && !self.around.writers.is_placing()
    }

    /// Returns when the next turn is due, if no input comes.
    fn turn(&mut self, inputs: impl Iterator<Item = Input>) -> Instant {
        let health = self.around.health.clone();
        let _turn = health.turn();
        let time = self.clock.time(Instant::now());
        let mut scraped = false;
        for input in inputs {
            match input {
                Input::Event(event) => self.engine.handle(event, time),
                Input::Synced(number, synced) => self.set_synced(number, synced),
                Input::Role(role) => self.take_role(role),
                Input::Scrape => scraped = true,
            }
        }
        let may_decide = self.role == Role::Leader && self.is_synced() && self.around.mandate.holds();
        let decide_at = if may_decide { self.decide() } else { None };
        self.audit();
        if scraped {
            self.around.metrics.engine.publish(self.engine.stats());
        }
        if self.has_led {
            self.around.writers.carry_out(self.engine.commands());
        }
        let poll_at = self.stop_at.map(|_| Instant::now() + GRACE_POLL);
        [decide_at, poll_at].into_iter().flatten().fold(self.audit_at, Instant::min)
    }

    /// Makes attempts for a while, and returns when to go on.
    fn decide(&mut self) -> Option<Instant> {
        let mut now = Instant::now();
        let end = now + LONGEST_TURN;
        while let Some(attempt) = self.engine.step(self.clock.time(now)) {
            let took = now.elapsed();
            now += took;
            let failed = match attempt.result {
                AttemptResult::Unschedulable => Some(Attempt::Unschedulable),
                AttemptResult::Error => Some(Attempt::Error),
                // The binding's reply ends the attempt.
                AttemptResult::Scheduled | AttemptResult::Deferred => None,
            };
            for result in std::iter::repeat_n(failed, attempt.pods).flatten() {
                self.around.metrics.attempt(&self.profiles[attempt.profile], result, took);
            }
            if attempt.result != AttemptResult::Deferred {
                self.around.metrics.decided(took);
            }
            if now >= end {
                return Some(now);
            }
        }
        self.engine.next_deadline().and_then(|time| self.clock.instant(time))
    }

    fn audit(&mut self) {
        let now = Instant::now();
        if now >= self.audit_at {
            let mut finished = self.engine.audit();
            while !finished && now.elapsed() < AUDIT_SLICE {
                finished = self.engine.audit();
            }
            self.audit_at = now + if finished { AUDIT_REST } else { AUDIT_TICK };
        }
    }

    fn is_synced(&self) -> bool {
        !self.must_list && self.watches.iter().all(|(_, synced)| *synced)
    }

    fn set_synced(&mut self, number: usize, synced: bool) {
        self.watches[number].1 = synced;
        if self.is_synced() {
            self.around.health.set_synced(true);
        }
    }

    fn take_role(&mut self, role: Role) {
        self.role = role;
        self.has_led |= role == Role::Leader;
        match role {
            Role::Starting => {}
            // A standby's watches may lag behind the last leader's writes, so a new leader lists everything again.
            Role::Standby | Role::Leader => {
                self.watches.iter().filter_map(|(task, _)| task.as_ref()).for_each(AbortHandle::abort);
                self.must_list = true;
            }
            Role::Stopping => self.stop_at = Some(Instant::now() + GRACE),
        }
    }

    fn start_watches(&mut self) {
        let others = self.engine.kinds().iter().copied().map(Subject::Other);
        let subjects = [Subject::Pods, Subject::Nodes].into_iter().chain(others);
        let Surroundings { source, supervisor, .. } = &self.around;
        let start =
            |(number, subject)| (supervisor.spawn("watch", Watch::new(source.clone(), subject, number).run()), false);
        self.watches = subjects.enumerate().map(start).collect();
        self.must_list = false;
    }
}
