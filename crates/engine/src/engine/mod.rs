//! The engine's state and interface. Each submodule adds the methods of one job.

mod attempt;
mod binding;
mod events;
mod evictions;
mod explain;
mod extenders;
mod flight;
mod gang;
mod gang_trial;
mod parking;
mod pending;
mod reservation;
mod waking;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ahash::{HashMap, HashSet};
use stowage_framework::Write;
use stowage_framework::host::{NodeState, Read};
use stowage_model::{Kind, Name, Pod, Uid};

use crate::cache::SchedulerCache;
use crate::decide::Decider;
use crate::gangs::{GangKey, Gangs};
use crate::queue::{PodId, Queue, WakeOn};
use crate::{Attempt, Command, Settings, Stats, Ticket, Time, Totals};
use pending::Pending;

/// The scheduler without its I/O. It is not `Send`: make it on the thread that drives it.
pub struct Engine {
    settings: Settings,
    kinds: Vec<Kind>,
    cache: SchedulerCache,
    decider: Decider,
    queue: Queue,
    pending: Pending,
    gangs: Gangs,
    /// The time of the call that is under way.
    now: Time,
    commands: Vec<Command>,
    /// What each unanswered command was for.
    tickets: HashMap<Ticket, Purpose>,
    /// Numbers tickets and overlays.
    serial: u64,
    slots_in_use: usize,
    /// Assumed pods that wait for a slot.
    outbox: VecDeque<PodId>,
    flight_timers: BTreeSet<(Time, PodId)>,
    /// What the conditions of assumed pods have read.
    flight_readers: BTreeSet<(Read, PodId)>,
    /// Victims that are being evicted.
    being_evicted: HashSet<Uid>,
    lines: BTreeMap<Vec<usize>, extenders::Line>,
    gang_reports_due: Option<Time>,
    /// The groups whose status is being written.
    gang_reports_open: HashSet<GangKey>,
    totals: Totals,
}

enum Purpose {
    /// With the extender that binds, if one does.
    Bind(Uid, Option<usize>),
    Steps(reservation::Writing),
    /// With its writes, and the time before which the pod is not tried again.
    Rollback(Uid, Vec<Write>, Time),
    /// A group's status.
    GangReport(GangKey),
    /// Writes whose outcome changes nothing here.
    Tidy,
    Evict {
        victim: Arc<Pod>,
        preemptor: Uid,
    },
    Consult {
        uid: Uid,
        extenders: Vec<usize>,
        offered: Vec<Name>,
    },
}

impl Engine {
    /// One that knows of no object yet.
    pub fn new(settings: Settings) -> Self {
        let kinds = settings.kinds();
        Self {
            cache: SchedulerCache::new(&kinds),
            decider: Decider::new(&settings),
            settings,
            kinds,
            queue: Queue::default(),
            pending: Pending::default(),
            gangs: Gangs::default(),
            now: Time::ZERO,
            commands: Vec::new(),
            tickets: HashMap::default(),
            serial: 0,
            slots_in_use: 0,
            outbox: VecDeque::new(),
            flight_timers: BTreeSet::new(),
            flight_readers: BTreeSet::new(),
            being_evicted: HashSet::default(),
            lines: BTreeMap::new(),
            gang_reports_due: None,
            gang_reports_open: HashSet::default(),
            totals: Totals::default(),
        }
    }

    /// The kinds to watch besides pods and nodes.
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// Sizes the tables once for so many pods to come, where they would else grow step by step.
    pub fn expect_pods(&mut self, bound: usize, pending: usize) {
        self.cache.expect_pods(bound + pending);
        self.pending.reserve(pending);
    }

    /// Acts on the deadlines that have passed, then tries one pod or gang, if one is ready and a binding slot is free.
    /// It may issue commands even when it returns `None`.
    pub fn step(&mut self, now: Time) -> Option<Attempt> {
        self.now = now;
        if self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.queue.tick(now);
            self.tick_flights();
            self.report_gangs();
        }
        self.review_gangs();
        self.pass_on_reads();
        self.send_what_waits();
        if self.slots_in_use >= self.settings.binding_slots {
            return None;
        }
        if self.cache.news.is_urgent() || !self.queue.has_active() {
            self.look_over_parked();
        }
        if !self.queue.has_active() {
            self.advance_lines();
        }
        let id = self.queue.pop()?;
        let attempt = self.attempt(id);
        self.send_what_waits();
        Some(attempt)
    }

    /// Takes the commands issued so far, in order.
    pub fn commands(&mut self) -> impl Iterator<Item = Command> + use<'_> {
        self.commands.drain(..)
    }

    /// When [`Engine::step`] must be called again even if no event comes.
    pub fn next_deadline(&self) -> Option<Time> {
        let flights = self.flight_timers.first().map(|(time, _)| *time);
        [self.queue.next_deadline(), flights, self.cache.next_expiry(), self.gang_reports_due]
            .into_iter()
            .flatten()
            .min()
    }

    /// Recounts a small part of the caches, and repairs any difference. Returns whether that ended a whole pass.
    pub fn audit(&mut self) -> bool {
        if self.pending.len() == 0 {
            self.queue.drop_empty_classes();
            if self.cache.placed_pods().len() == 0 { self.decider.clear_unused() } else { self.decider.drop_idle() }
        }
        let audited = self.cache.audit();
        self.totals.audit_repairs += audited.repairs;
        self.totals.audits += u64::from(audited.pass_ended);
        audited.pass_ended
    }

    /// The nodes that exist, with their pods, in slot order.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeState> {
        self.cache.nodes.live().iter().map(|slot| &self.cache.nodes.states()[slot])
    }

    /// Whether every binding that was issued is known to have landed or not.
    pub fn is_settled(&self) -> bool {
        !self.tickets.values().any(|purpose| matches!(purpose, Purpose::Bind(..) | Purpose::Steps(_)))
            && self.bindings_in_doubt() == 0
    }

    /// The counters and gauges. It takes time in proportion to the parked classes and columns.
    pub fn stats(&self) -> Stats {
        let (cache, queue, columns) = (&self.cache, &self.queue, &self.decider.columns);
        let held = queue.classes().filter(|(_, class)| matches!(class.watch, WakeOn::Nothing));
        let gated = held.map(|(_, class)| class.members().len()).sum();
        let ledger = &columns.ledger;
        let (column_hits, column_misses, column_evictions) = (ledger.hits.get(), ledger.misses.get(), ledger.evictions);
        let own = self.flight_timers.len()
            + self.flight_readers.len()
            + self.being_evicted.len()
            + self.pending.templates()
            + self.gang_reports_open.len();
        Stats {
            totals: Totals {
                column_hits,
                column_misses,
                column_evictions,
                disagreements: self.decider.disagreements,
                ..self.totals
            },
            active: queue.active(),
            backoff: self.pending.len().saturating_sub(queue.active() + queue.parked() + cache.assumed_pods()),
            unschedulable: queue.parked() - gated,
            gated,
            parked_classes: queue.classes().filter(|(_, class)| class.members().len() > 0).count(),
            nodes: cache.nodes.len(),
            placed_pods: cache.placed_pods().len(),
            assumed_pods: cache.assumed_pods(),
            unknown_bindings: self.bindings_in_doubt(),
            nominations: cache.nominations.len(),
            objects: cache.store.len(),
            columns: columns.columns(),
            column_bytes: ledger.bytes.get(),
            index_entries: own + cache.index_entries() + queue.entries() + columns.entries() + self.gangs.entries(),
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Issues a command that gets a reply.
    fn ask(&mut self, purpose: Purpose, command: impl FnOnce(Ticket) -> Command) -> Ticket {
        let ticket = self.next_serial();
        self.tickets.insert(ticket, purpose);
        self.commands.push(command(ticket));
        ticket
    }
}
