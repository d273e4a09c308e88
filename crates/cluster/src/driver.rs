//! The loop around the engine: events in, decisions when they are allowed, commands out.
//!
//! It shares its thread with the watches and writers, so that passing an event or a command wakes no other thread.

mod versions;
mod watches;

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use stowage_engine::{AttemptResult, Engine, Event, Settings, Time};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::versions::SeenVersions;
use self::watches::Watches;
use crate::client::WRITE_TIMEOUT;
use crate::handover::{Ending, Handover};
use crate::inbox::{self, Input, Role};
use crate::lease_deadline::LeaseDeadline;
use crate::metrics::{Attempt, Metrics};
use crate::referee::Desk;
use crate::serve::Health;
use crate::supervisor::Supervisor;
use crate::watch::WatchContext;
use crate::write::{WriteContext, Writers};

/// One turn of the loop takes in the waiting inputs, and then starts scheduling attempts for at most this long.
const LONGEST_TURN: Duration = Duration::from_millis(5);
/// How long the writes under way at a stop have to finish.
const GRACE: Duration = Duration::from_secs(2);
const GRACE_POLL: Duration = Duration::from_millis(10);
/// The engine's audit recounts its caches bit by bit. It gets a slice of time each tick, and rests after a whole pass.
const AUDIT_SLICE: Duration = Duration::from_micros(500);
const AUDIT_TICK: Duration = Duration::from_secs(1);
const AUDIT_REST: Duration = Duration::from_secs(60);

/// The engine's time: the time of day at the start, carried on by a clock that never goes back.
struct Clock {
    started: Instant,
    time_at_start: Time,
}

impl Clock {
    fn new() -> Self {
        Self { started: Instant::now(), time_at_start: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    fn time(&self, instant: Instant) -> Time {
        self.time_at_start + (instant - self.started)
    }

    fn instant(&self, time: Time) -> Option<Instant> {
        self.started.checked_add(time.saturating_sub(self.time_at_start))
    }
}

/// What the driver works with.
pub(crate) struct Dependencies {
    pub(crate) watch: Arc<WatchContext>,
    pub(crate) write: Arc<WriteContext>,
    /// It runs the watches and the writers, and nothing else, since the driver may cancel all its tasks.
    pub(crate) supervisor: Supervisor,
    pub(crate) lease_deadline: Arc<LeaseDeadline>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) health: Arc<Health>,
    /// Absent if there is no referee.
    pub(crate) desk: Option<Desk>,
}

pub(crate) struct Driver {
    settings: Settings,
    dependencies: Dependencies,
    engine: Engine,
    writers: Writers,
    watches: Watches,
    versions: SeenVersions,
    clock: Clock,
    role: Role,
    /// The watches must start over, once nothing that the old ones sent is left in the inbox.
    must_list: bool,
    has_started_watches: bool,
    /// Set when the engine is replaced, until the new watches start. They may not start before this time, by which no
    /// write of the old engine can still land. Meanwhile every event in the inbox is the old engine's, and is dropped.
    old_writes_end_at: Option<Instant>,
    /// Only a replica that has led carries out commands. One that is stopping still finishes its writes.
    has_led: bool,
    /// The last turn ran out of time in a [round](Engine::is_mid_round) of attempts, so the next takes no input.
    is_mid_round: bool,
    stop_at: Option<Instant>,
    audit_at: Instant,
}

impl Driver {
    pub(crate) fn new(settings: Settings, dependencies: Dependencies) -> Self {
        Self {
            engine: Engine::new(settings.clone()),
            writers: Writers::new(dependencies.write.clone(), settings.most_binding_slots(), &dependencies.supervisor),
            settings,
            dependencies,
            watches: Watches::default(),
            versions: SeenVersions::default(),
            clock: Clock::new(),
            role: Role::Starting,
            must_list: false,
            has_started_watches: false,
            old_writes_end_at: None,
            has_led: false,
            is_mid_round: false,
            stop_at: None,
            audit_at: Instant::now() + AUDIT_REST,
        }
    }

    /// Runs until it is told to stop.
    pub(crate) async fn run(self, mut inbox: mpsc::Receiver<Input>) -> Ending {
        let mut alarm = pin!(sleep_until(self.audit_at));
        let driver = Rc::new(RefCell::new(self));
        let reviewed = Rc::new(Notify::new());
        let mut reviews = JoinSet::new();
        reviews.spawn_local(answer_reviews_at_once(Rc::clone(&driver), Rc::clone(&reviewed)));
        let mut inputs = Vec::new();
        loop {
            let is_mid_round = driver.borrow().is_mid_round;
            if !is_mid_round {
                tokio::select! {
                    biased;
                    _ = inbox.recv_many(&mut inputs, inbox::CAPACITY) => {}
                    () = reviewed.notified() => {}
                    () = &mut alarm => {}
                    Some(Err(failure)) = reviews.join_next() => std::panic::resume_unwind(failure.into_panic()),
                }
            }
            let wake_at = driver.borrow_mut().turn(inputs.drain(..));
            if inbox.is_empty() {
                driver.borrow_mut().start_watches_if_due();
            }
            let now = Instant::now();
            if let Some(ending) = driver.borrow().ending(now) {
                return ending;
            }
            if wake_at <= now {
                // The watches and writers share this thread, and must get to run between turns.
                tokio::task::yield_now().await;
            }
            // An early alarm costs one idle turn, which is less than moving it after every event would.
            if wake_at < alarm.deadline() || alarm.deadline() <= now {
                alarm.as_mut().reset(wake_at);
            }
        }
    }

    /// Gives nothing until it is time to stop.
    fn ending(&self, now: Instant) -> Option<Ending> {
        let is_due = now >= self.stop_at?;
        if !self.is_settled() {
            return is_due.then_some(Ending::InDoubt);
        }
        // A leader that has not caught up cannot speak for the one before it.
        let handover = || self.engine.confirmed_version().filter(|_| self.watches.is_synced()).map(Handover);
        (is_due || self.writers.is_idle()).then(|| Ending::Settled(handover()))
    }

    fn is_settled(&self) -> bool {
        self.engine.is_settled() && !self.writers.is_placing() && !self.old_writes_may_land()
    }

    fn old_writes_may_land(&self) -> bool {
        self.old_writes_end_at.is_some_and(|end_at| Instant::now() < end_at)
    }

    /// Returns when the next turn is due, if no input comes.
    fn turn(&mut self, inputs: impl Iterator<Item = Input>) -> Instant {
        let health = self.dependencies.health.clone();
        let _turn = health.turn();
        let now = Instant::now();
        let time = self.clock.time(now);
        let mut scraped = false;
        self.answer_reviews();
        for input in inputs {
            match input {
                Input::Event(_) | Input::VersionWentBack if self.old_writes_end_at.is_some() => {}
                Input::Event(event) if self.versions.went_back(&event) => self.replace_engine(),
                Input::Event(event) => self.handle(event, time),
                Input::VersionWentBack => self.replace_engine(),
                Input::Watch(number, status) => self.watches.set_status(number, status),
                Input::Role(role) => self.take_role(role),
                Input::Scrape => scraped = true,
            }
            self.answer_reviews();
        }
        for unavailable in self.watches.give_up_on_overdue(now) {
            self.engine.handle(unavailable, time);
        }
        let is_synced = self.watches.is_synced();
        if is_synced {
            health.set_synced(true);
        }
        let leads = matches!(self.role, Role::Leader(_));
        let may_decide = leads && is_synced && self.dependencies.lease_deadline.allows_writes();
        let decide_at = if may_decide { self.decide() } else { None };
        self.is_mid_round = may_decide && self.engine.is_mid_round();
        self.audit();
        if scraped {
            // The scrape goes on once it has the engine's counts, so they come last.
            self.dependencies.metrics.queues.publish(self.engine.queues());
            self.dependencies.metrics.engine.publish(self.engine.stats());
        }
        if self.has_led {
            self.writers.carry_out(self.engine.commands());
        }
        let poll_at = self.stop_at.map(|_| Instant::now() + GRACE_POLL);
        let timers = [decide_at, poll_at, self.watches.give_up_at(), self.old_writes_end_at];
        timers.into_iter().flatten().fold(self.audit_at, Instant::min)
    }

    fn handle(&mut self, event: Event, time: Time) {
        if let Some(desk) = &self.dependencies.desk {
            desk.observe(&event, &self.settings);
        }
        self.engine.handle(event, time);
    }

    /// Another scheduler's binding waits for this, so it comes between any two events, and any two attempts.
    /// Returns whether there was any review.
    fn answer_reviews(&mut self) -> bool {
        let Some(desk) = self.dependencies.desk.as_mut().filter(|desk| desk.has_work()) else { return false };
        desk.answer(&mut self.engine, self.watches.can_referee(), self.clock.time(Instant::now()));
        true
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
                // These are counted when the binding's reply comes.
                AttemptResult::Scheduled | AttemptResult::Deferred => None,
            };
            for result in std::iter::repeat_n(failed, attempt.pods).flatten() {
                self.dependencies.metrics.attempt(self.settings.profiles[attempt.profile].name(), result, took);
            }
            if attempt.result != AttemptResult::Deferred {
                self.dependencies.metrics.decided(took);
            }
            if self.answer_reviews() {
                now = Instant::now();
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

    fn take_role(&mut self, role: Role) {
        let was_standby = std::mem::replace(&mut self.role, role) == Role::Standby;
        self.has_led |= matches!(role, Role::Leader(_));
        match role {
            Role::Starting => {}
            Role::Leader(handover) if was_standby => {
                self.watches.take_over(handover);
                self.dependencies.health.set_synced(false);
            }
            Role::Standby | Role::Leader(_) => self.stop_watches(),
            Role::Stopping => self.stop_at = Some(Instant::now() + GRACE),
        }
    }

    /// Starts over, as a new process would, since the engine takes a lower version for a stale one and ignores it.
    ///
    /// The new engine knows nothing of the old one's writes. So if any may yet land, the lists wait until the server
    /// must have stored it or given up, and then show it.
    fn replace_engine(&mut self) {
        let wait = if self.is_settled() { Duration::ZERO } else { WRITE_TIMEOUT };
        tracing::warn!(
            "resource versions have gone back, as after a restore of etcd; listing everything again in {} s",
            wait.as_secs()
        );
        self.old_writes_end_at = Some(Instant::now() + wait);
        self.stop_watches();
        let Dependencies { write, supervisor, .. } = &self.dependencies;
        supervisor.cancel_all();
        self.writers = Writers::new(write.clone(), self.settings.most_binding_slots(), supervisor);
        self.engine = Engine::new(self.settings.clone());
        self.versions = SeenVersions::default();
    }

    /// Nothing is decided, and the replica is not ready, until new watches have listed everything again.
    fn stop_watches(&mut self) {
        self.watches = Watches::default();
        self.must_list = true;
        self.dependencies.health.set_synced(false);
    }

    /// The inbox must be empty.
    fn start_watches_if_due(&mut self) {
        if !self.must_list || self.old_writes_may_land() {
            return;
        }
        let Dependencies { watch, supervisor, .. } = &self.dependencies;
        let is_first = !std::mem::replace(&mut self.has_started_watches, true);
        self.watches = Watches::start(self.engine.kinds(), self.role, is_first, watch, supervisor);
        self.must_list = false;
        self.old_writes_end_at = None;
    }
}

/// Answers the reviews that come between two turns.
///
/// The driver's own task may wait behind hundreds of writers, each with a TLS handshake to make. This one is woken only by
/// the other thread, and so goes ahead of them.
async fn answer_reviews_at_once(driver: Rc<RefCell<Driver>>, reviewed: Rc<Notify>) {
    loop {
        poll_fn(|cx| driver.borrow_mut().dependencies.desk.as_mut().map_or(Poll::Pending, |desk| desk.poll_work(cx)))
            .await;
        driver.borrow_mut().answer_reviews();
        reviewed.notify_one();
    }
}

#[cfg(test)]
mod tests;
