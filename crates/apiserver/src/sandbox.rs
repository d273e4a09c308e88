//! An engine and a server, with nothing between them that could be slow or fail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stowage_engine::{BindOutcome, Command, Engine, Event, Settings, Time};
use stowage_model::{Name, Pod, Uid};

use crate::error::Error;
use crate::server::Server;
use crate::store::Change;

/// How long [`Sandbox::settle`] goes on after the last decision. It covers four retries, after 1, 2, 4 and 8 seconds,
/// and one of a pod that has reached the longest backoff.
const PATIENCE: Duration = Duration::from_secs(15);

/// A run is given up after this many steps with no pod bound or evicted, and [`STEPS_A_POD`] more for each pod.
const MOST_IDLE_STEPS: usize = 100_000;
const STEPS_A_POD: usize = 100;

/// The engine is answered once it has issued this many commands. That bounds the binding cycles that are open.
const MOST_UNANSWERED: usize = 256;

/// Hears what a [`Sandbox`] does.
pub trait Observer {
    /// The engine has tried a pod or a gang.
    fn attempted(&mut self) {}

    /// The server is about to answer `command`.
    fn commanded(&mut self, _command: &Command) {}

    /// The kubelets and controllers are about to act on `change`, at `now`.
    fn changed(&mut self, _change: &Change, _now: Time) {}
}

impl Observer for () {}

/// An engine that schedules a [`Server`]'s pods. Requests and controllers take no time on the clock.
pub struct Sandbox {
    /// The scheduler.
    pub engine: Engine,
    /// The cluster. The engine hears of changes to it at the next run.
    pub server: Server,
    /// Commands that the server has yet to answer.
    unanswered: Vec<Command>,
    /// When the engine last bound or evicted a pod, by the server's clock.
    last_decision: Time,
    stopwatch: Stopwatch,
}

/// The real time that the engine has spent on queueing pods and trying them.
#[derive(Default)]
struct Stopwatch {
    total: Duration,
    /// The total at the last binding or eviction, or at the end of the first try at new pods.
    at_last_decision: Duration,
    has_new_pods: bool,
}

impl Sandbox {
    /// Starts an engine, and gives it a list of all that `server` holds.
    ///
    /// The engine asks no extender, has no limit on its open requests, and backs off as by default.
    pub fn new(settings: &Settings, mut server: Server) -> Result<Self, Error> {
        let Settings { initial_backoff, max_backoff, .. } = Settings::new(Vec::new());
        let mut engine = Engine::new(Settings {
            extenders: Vec::new(),
            binding_slots: usize::MAX,
            initial_backoff,
            max_backoff,
            ..settings.clone()
        });
        server.reconcile_all()?;
        while server.store.next_event().is_some() {}
        for list in server.store.apis().into_iter().flat_map(|api| server.store.list(api)) {
            engine.handle(list, server.now());
        }
        Ok(Self {
            engine,
            last_decision: server.now(),
            server,
            unanswered: Vec::new(),
            stopwatch: Stopwatch::default(),
        })
    }

    /// Creates pods that are already decoded, and has the engine queue them in this order.
    pub fn submit(&mut self, pods: &[Arc<Pod>]) {
        self.engine.expect_pods(self.server.store.pods().len(), pods.len());
        pods.iter().for_each(|pod| self.server.store.load_pod(Arc::clone(pod)));
        let (started, now) = (Instant::now(), self.server.now());
        pods.iter().for_each(|pod| self.engine.handle(Event::Pod(Arc::clone(pod)), now));
        self.stopwatch.total += started.elapsed();
        self.stopwatch.has_new_pods = true;
    }

    /// Lets the controllers act and the watches catch up, and tries no pod.
    pub fn sync(&mut self) -> Result<(), Error> {
        self.sync_observed(&mut ())
    }

    /// The same, and `observer` hears of each change.
    pub fn sync_observed(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        while let Some(change) = self.server.store.next_change() {
            observer.changed(&change, self.server.now());
            self.server.reconcile(&change)?;
        }
        while let Some((_, event)) = self.server.store.next_event() {
            self.engine.handle(event, self.server.now());
        }
        Ok(())
    }

    /// Does all that can be done without moving the clock.
    pub fn run(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        self.sync_observed(observer)?;
        let most_steps = MOST_IDLE_STEPS + STEPS_A_POD * self.server.store.pods().len();
        let mut steps_left = most_steps;
        loop {
            let has_tried_all = self.decide(&mut steps_left, observer)?;
            let is_at_rest = self.unanswered.is_empty();
            let has_decided = self.answer(observer)?;
            if has_decided {
                steps_left = most_steps;
                self.last_decision = self.server.now();
            }
            if (has_tried_all && std::mem::take(&mut self.stopwatch.has_new_pods)) || has_decided {
                self.stopwatch.at_last_decision = self.stopwatch.total;
            }
            if is_at_rest {
                return Ok(());
            }
        }
    }

    /// When the engine or the server next has something to do by itself.
    pub fn next_deadline(&self) -> Option<Time> {
        self.engine.next_deadline().into_iter().chain(self.server.next_deadline()).min()
    }

    /// Runs, and plays each deadline on the way, until the clock shows `end`.
    pub fn run_until(&mut self, end: Time, observer: &mut impl Observer) -> Result<(), Error> {
        self.run(observer)?;
        while self.server.now() < end {
            // A deadline that has passed and is still there must not stop the clock.
            let next = self.next_deadline().map_or(end, |it| it.max(self.server.now() + Duration::from_millis(1)));
            self.server.advance_to(next.min(end));
            self.run(observer)?;
        }
        Ok(())
    }

    /// Runs until no pod has been bound or evicted for 15 seconds, so that pods that back off get their next tries.
    pub fn settle(&mut self, observer: &mut impl Observer) -> Result<(), Error> {
        self.last_decision = self.server.now();
        while self.server.now() < self.last_decision + PATIENCE {
            self.run_until(self.last_decision + PATIENCE, observer)?;
        }
        Ok(())
    }

    /// The real time that the engine has spent on queueing [submitted](Sandbox::submit) pods and on trying pods, up to
    /// its last decision. The server's work is not in it, and nor is the engine's reading of the server's answers.
    pub fn scheduling_time(&self) -> Duration {
        self.stopwatch.at_last_decision
    }

    /// The pods that hold room and are not bound, each with its node. Their reservations wait for a controller that
    /// the server does not play.
    pub fn waiting_pods(&self) -> Vec<(Uid, Name)> {
        let mut waiting = Vec::new();
        if self.engine.stats().assumed_pods > 0 {
            for state in self.engine.nodes() {
                let is_unbound = |uid: &&Uid| self.server.store.pod(uid).is_some_and(|pod| pod.node.is_none());
                let unbound = state.pods().iter().map(|pod| &pod.uid).filter(is_unbound);
                waiting.extend(unbound.map(|uid| (uid.clone(), state.node().name.clone())));
            }
        }
        waiting
    }

    /// Steps the engine until it rests, evicts or has many commands open. Returns whether it rests.
    ///
    /// Other commands can wait for their answers, since the engine already counts on them. A victim's room is not free
    /// until it has gone, and meanwhile later pods would be tried before the one that it was evicted for.
    fn decide(&mut self, steps_left: &mut usize, observer: &mut impl Observer) -> Result<bool, Error> {
        let (started, now) = (Instant::now(), self.server.now());
        loop {
            *steps_left = steps_left.checked_sub(1).ok_or(Error::Restless)?;
            let attempt = self.engine.step(now);
            let mut evicts = false;
            for command in self.engine.commands() {
                evicts |= matches!(command, Command::Evict { .. });
                self.unanswered.push(command);
            }
            if attempt.is_some() {
                observer.attempted();
            }
            if attempt.is_none() || evicts || (self.unanswered.len() >= MOST_UNANSWERED && !self.engine.is_mid_round())
            {
                self.stopwatch.total += started.elapsed();
                return Ok(attempt.is_none());
            }
        }
    }

    /// Has the server answer every command, and returns whether that bound or evicted any pod.
    fn answer(&mut self, observer: &mut impl Observer) -> Result<bool, Error> {
        let mut has_decided = false;
        let mut commands = std::mem::take(&mut self.unanswered);
        for command in commands.drain(..) {
            observer.commanded(&command);
            for reply in self.server.answer(command) {
                has_decided |= matches!(reply, Event::Bound(_, BindOutcome::Bound) | Event::Evicted(..));
                self.engine.handle(reply, self.server.now());
            }
            self.sync_observed(observer)?;
        }
        self.unanswered = commands;
        Ok(has_decided)
    }
}
