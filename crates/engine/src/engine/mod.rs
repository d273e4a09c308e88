//! The engine's interface. It owns the parts, and routes each call to the ones that it concerns.

mod events;

use std::sync::Arc;

use stowage_framework::host::NodeState;
use stowage_model::{Kind, Pod};

use crate::binding::BindingCycles;
use crate::cycle::SchedulingCycle;
use crate::evaluator::Evaluator;
use crate::evictions::Evictions;
use crate::explanation::Explanation;
use crate::extenders::ExtenderCalls;
use crate::handle::Handle;
use crate::outbox::Outbox;
use crate::pending::PendingPods;
use crate::protocol::{Command, Time};
use crate::settings::Settings;
use crate::stats::{Attempt, Stats};
use crate::waking;

/// The scheduler without its I/O. It is not `Send`: make it on the thread that drives it.
pub struct Engine {
    kinds: Vec<Kind>,
    /// The time of the latest call.
    now: Time,
    evaluator: Evaluator,
    pods: PendingPods,
    extenders: ExtenderCalls,
    outbox: Outbox,
    bindings: BindingCycles,
    evictions: Evictions,
    collisions: u64,
}

impl Engine {
    /// One that knows of no object yet.
    pub fn new(settings: Settings) -> Self {
        Self {
            kinds: settings.kinds(),
            now: Time::ZERO,
            pods: PendingPods::new(&settings),
            extenders: ExtenderCalls::new(settings.extenders.clone()),
            outbox: Outbox::default(),
            bindings: BindingCycles::new(settings.binding_slots),
            evictions: Evictions::default(),
            evaluator: Evaluator::new(settings),
            collisions: 0,
        }
    }

    /// The kinds to watch besides pods and nodes.
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// Sizes the tables once for so many pods to come, where they would else grow step by step.
    pub fn expect_pods(&mut self, bound: usize, pending: usize) {
        self.evaluator.cache_mut().expect_pods(bound + pending);
        self.pods.reserve(pending);
    }

    /// Acts on the deadlines that have passed, then tries one pod or gang, if one is ready and a binding slot is free.
    /// It may issue commands even when it returns `None`.
    pub fn step(&mut self, now: Time) -> Option<Attempt> {
        self.now = now;
        let has_passed_a_deadline = self.next_deadline().is_some_and(|deadline| deadline <= now);
        let mut cycle = self.cycle();
        if has_passed_a_deadline {
            cycle.handle.pods.queue_mut().tick(now);
            cycle.bindings.tick(&mut cycle.handle);
            cycle.report_gangs();
        }
        cycle.review_gangs();
        self.pass_on_reads();

        let mut cycle = self.cycle();
        cycle.bindings.advance(&mut cycle.handle);
        if !cycle.bindings.has_free_slot() {
            return None;
        }
        let handle = &mut cycle.handle;
        if handle.cache().has_urgent_news() || !handle.pods.queue().has_active() {
            waking::look_over_parked(handle);
        }
        if !handle.pods.queue().has_active() {
            handle.extenders.advance_lines(handle.pods);
        }
        let id = handle.pods.pop()?;
        let attempt = cycle.attempt(id);
        cycle.bindings.advance(&mut cycle.handle);
        Some(attempt)
    }

    /// Takes the commands issued so far, in order.
    pub fn commands(&mut self) -> impl Iterator<Item = Command> + use<'_> {
        self.outbox.drain()
    }

    /// When [`Engine::step`] must be called again even if no event comes.
    pub fn next_deadline(&self) -> Option<Time> {
        let cache = self.evaluator.cache();
        let deadlines = [
            self.pods.queue().next_deadline(),
            self.bindings.next_deadline(),
            cache.next_expiry(),
            cache.gangs.reports_due,
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Recounts a small part of the caches, and repairs any difference. Returns whether that ended a whole pass.
    pub fn audit(&mut self) -> bool {
        if self.pods.is_empty() {
            self.pods.queue_mut().drop_empty_classes();
            self.evaluator.rest();
        }
        self.evaluator.cache_mut().audit()
    }

    /// The nodes that exist, with their pods, in slot order.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeState> {
        self.evaluator.cache().live_nodes()
    }

    /// Whether every binding that was issued is known to have landed or not.
    pub fn is_settled(&self) -> bool {
        self.bindings.is_settled()
    }

    /// The counters and gauges. It takes time in proportion to the parked classes and columns.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        stats.totals.collisions = self.collisions;
        self.evaluator.add_stats(&mut stats);
        self.pods.add_stats(&mut stats);
        self.bindings.add_stats(&mut stats);
        self.evictions.add_stats(&mut stats);
        stats
    }

    /// Judges `pod` against every node, as if it were pending, and leaves no trace. If a pod with its UID is placed,
    /// that one's room counts as free.
    pub fn explain(&mut self, pod: &Arc<Pod>) -> Explanation {
        self.cycle().explain(pod)
    }

    /// What holds a pending pod before any node is looked at, if anything does. Unlike [`Engine::explain`], it takes
    /// no longer in a large cluster.
    pub fn why_held(&mut self, pod: &Pod) -> Option<String> {
        self.cycle().why_held(pod)
    }

    /// Lends out the parts.
    fn cycle(&mut self) -> SchedulingCycle<'_> {
        let Self { now, evaluator, pods, extenders, outbox, bindings, evictions, .. } = self;
        SchedulingCycle { handle: Handle { now: *now, evaluator, pods, extenders, outbox }, bindings, evictions }
    }

    /// Tells the parked classes and the assumed pods of the objects that have changed.
    fn pass_on_reads(&mut self) {
        while let Some(read) = self.evaluator.cache_mut().take_changed_read() {
            self.pods.queue_mut().dissolve_readers(read);
            self.bindings.read_changed(read);
        }
    }
}
