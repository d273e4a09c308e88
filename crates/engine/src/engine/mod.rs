//! The engine's interface. It owns the parts, and routes each call to the ones that it concerns.

mod events;
mod sharing;

use std::sync::Arc;

use stowage_framework::host::{GangChange, NodeState, Read};
use stowage_framework::{GangKey, QueueReport};
use stowage_model::{Kind, Pod, Version};

use crate::binding::BindingCycles;
use crate::cycle::SchedulingCycle;
use crate::evaluator::Evaluator;
use crate::evictions::Evictions;
use crate::experiment::Experiment;
use crate::explanation::Explanation;
use crate::extenders::ExtenderCalls;
use crate::gang_statuses::GangStatuses;
use crate::handle::Handle;
use crate::holding::{self, HoldPlanner};
use crate::outbox::Outbox;
use crate::overview::{self, WaitingUnit};
use crate::pending::PendingPods;
use crate::protocol::{Command, Review, Ruling, Time};
use crate::queue::Unit;
use crate::queue_statuses::QueueStatuses;
use crate::referee::Referee;
use crate::settings::Settings;
use crate::stats::{Attempt, Stats};
use crate::surveys::Surveys;
use crate::{explain, waiting_gangs, waking};

/// After the gangs that a change woke, this many further units get a turn before the next events are taken in.
const TURNS_AFTER_GANGS: usize = 16;

/// The scheduler without its I/O. It is not `Send`: make it on the thread that drives it.
pub struct Engine {
    kinds: Vec<Kind>,
    /// The time of the latest call.
    now: Time,
    evaluator: Evaluator,
    pods: PendingPods,
    extenders: ExtenderCalls,
    outbox: Outbox,
    surveys: Surveys,
    bindings: BindingCycles,
    evictions: Evictions,
    referee: Referee,
    gang_statuses: GangStatuses,
    queue_statuses: QueueStatuses,
    holds: HoldPlanner,
    /// Empty between calls, and kept for its capacity.
    gang_changes: Vec<GangChange>,
    /// How many attempts are left of the round that began when gangs were last woken.
    round_left: usize,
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
            surveys: Surveys::new(&settings),
            bindings: BindingCycles::new(&settings),
            evictions: Evictions::default(),
            holds: HoldPlanner::new(&settings),
            queue_statuses: QueueStatuses::default(),
            referee: Referee::default(),
            evaluator: Evaluator::new(settings),
            gang_statuses: GangStatuses::default(),
            gang_changes: Vec::new(),
            round_left: 0,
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

    /// Acts on the deadlines that have passed, then tries one unit, a pod or a gang, if one is ready and a binding slot is free.
    /// It may issue commands even when it returns `None`.
    pub fn step(&mut self, now: Time) -> Option<Attempt> {
        self.set_time(now);
        self.refresh_accounts();
        if self.next_deadline().is_some_and(|deadline| deadline <= now) {
            let SchedulingCycle { mut handle, bindings, evictions } = self.cycle();
            handle.pods.tick(now);
            bindings.tick(&mut handle);
            evictions.tick(&mut handle);
            self.with_referee(now, Referee::tick);
            self.gang_statuses.tick(now, self.evaluator.cache(), &mut self.outbox);
            self.queue_statuses.tick(now, self.evaluator.cache_mut(), &mut self.outbox);
        }
        self.surveys.take_if_due(&self.pods, &mut self.evaluator);
        self.advance_bindings();
        let Some(unit) = self.next_unit() else {
            self.round_left = 0;
            return None;
        };
        self.round_left = self.round_left.saturating_sub(1);
        let watched = self
            .holds
            .is_watching()
            .then(|| (holding::holder_of(unit, &self.pods), Arc::clone(self.pods.leader(unit))));
        let attempt = self.cycle().attempt(unit);
        if let Some((holder, leader)) = watched {
            self.holds.attempted(holder, &leader, attempt.result, &mut self.evaluator);
        }
        self.advance_bindings();
        Some(attempt)
    }

    /// Whether the driver should go on calling [`Engine::step`] before it passes in more events.
    ///
    /// Each change wakes all the gangs that it may help, and they go before any later unit. If events came in between
    /// their attempts, steady churn would wake the first ones again and again, and later units would never get a turn.
    pub fn is_mid_round(&self) -> bool {
        self.round_left > 0
    }

    /// Judges a write that another scheduler is making. If it is allowed, its room is held from this call on.
    pub fn review(&mut self, review: &Review, now: Time) -> Ruling {
        self.with_referee(now, |referee, handle| referee.review(review, handle))
    }

    /// The same for a dry run, which holds no room.
    pub fn judge(&mut self, review: &Review, now: Time) -> Ruling {
        self.with_referee(now, |referee, handle| referee.judge(review, handle))
    }

    /// Holds the room of a write that goes ahead unjudged.
    pub fn let_through(&mut self, review: &Review, now: Time) {
        self.with_referee(now, |referee, handle| referee.let_through(review, handle));
    }

    /// Takes the commands issued so far, in order.
    pub fn commands(&mut self) -> impl Iterator<Item = Command> + use<'_> {
        self.outbox.drain()
    }

    /// When [`Engine::step`] must be called again even if no event comes.
    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.pods.queue().next_deadline(),
            self.bindings.next_deadline(),
            self.evictions.next_deadline(),
            self.referee.next_deadline(),
            self.gang_statuses.next_deadline(),
            self.queue_statuses.next_deadline(),
            self.evaluator.cache().next_expiry(),
            self.evaluator.cache().store().clock().alarm(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Recounts a small part of the caches, and repairs any difference. Returns whether that ended a whole pass.
    pub fn audit(&mut self) -> bool {
        self.refresh_accounts();
        if self.pods.is_empty() {
            self.pods.drop_empty_classes();
            self.evaluator.rest();
        }
        let pass_ended = self.evaluator.cache_mut().audit();
        if pass_ended {
            self.gang_statuses.sweep(self.evaluator.cache());
        }
        pass_ended
    }

    /// The nodes that exist, with their pods, in slot order.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeState> {
        self.evaluator.cache().live_nodes()
    }

    /// The watched objects, with what has been reserved laid over them.
    pub fn objects(&self) -> stowage_framework::Objects<'_> {
        self.evaluator.cache().store().objects()
    }

    /// The gang that `pod` belongs to, if any.
    pub fn gang_of(&self, pod: &Pod) -> Option<GangKey> {
        self.evaluator.cache().groupings().gang_of(&pod.template)
    }

    /// Whether every binding that was issued is known to have landed or not.
    pub fn is_settled(&self) -> bool {
        self.bindings.is_settled()
    }

    /// A version by which a watch of pods has shown every pod that takes room. There is none while any room is only
    /// promised: to an assumed pod, to a nominated one, or to another scheduler's write.
    pub fn confirmed_version(&self) -> Option<Version> {
        let Stats { assumed_pods, nominations, approvals, .. } = self.stats();
        (assumed_pods + nominations + approvals == 0).then(|| self.evaluator.cache().newest_placed_version())
    }

    /// The counters and gauges. It takes time in proportion to the parked classes, columns and gangs.
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        stats.totals.collisions = self.collisions;
        self.evaluator.add_stats(&mut stats);
        self.pods.add_stats(&mut stats);
        waiting_gangs::add_stats(&self.pods, self.evaluator.cache(), &mut stats);
        self.bindings.add_stats(&mut stats);
        self.evictions.add_stats(&mut stats);
        self.referee.add_stats(&mut stats);
        stats.index_entries += self.gang_statuses.entries();
        stats
    }

    /// Judges `pod` against every node, as if it were pending, and leaves no trace. If a pod with its UID is placed,
    /// that one's room counts as free.
    pub fn explain(&mut self, pod: &Arc<Pod>) -> Explanation {
        self.refresh_for_explaining();
        self.surveys.take_if_due(&self.pods, &mut self.evaluator);
        explain::explain(pod, &self.pods, &mut self.evaluator, self.now)
    }

    /// The same for a pod that is not as the engine knows it. `pod` and `peers`, the members of its gang that were
    /// edited with it, stand in for the pods with their UIDs. The class is left out.
    pub fn explain_edited(&mut self, pod: &Arc<Pod>, peers: &[Arc<Pod>]) -> Explanation {
        self.refresh_for_explaining();
        explain::explain_edited(pod, peers, &self.pods, &mut self.evaluator, self.now)
    }

    /// Starts to ask what would fit where if pods were elsewhere. That leaves no trace.
    pub fn experiment(&mut self) -> Experiment<'_> {
        Experiment::begin(&mut self.evaluator, self.now)
    }

    /// What holds a pending pod before any node is looked at, if anything does. Unlike [`Engine::explain`], it takes
    /// no longer in a large cluster.
    pub fn why_held(&mut self, pod: &Pod) -> Option<String> {
        self.refresh_accounts();
        explain::why_held(pod, &self.pods, &mut self.evaluator, self.now)
    }

    /// The queues that the profiles' plugins keep, each parent before its children.
    pub fn queues(&self) -> Vec<QueueReport> {
        self.evaluator.cache().ask_accounts(|accounts| accounts.reports()).unwrap_or_default()
    }

    /// Every pod or gang that has no node, in the order in which they would be tried. It takes time in proportion to
    /// their number.
    pub fn waiting_units(&self) -> Vec<WaitingUnit> {
        overview::waiting_units(&self.pods, self.evaluator.cache(), self.now)
    }

    fn set_time(&mut self, now: Time) {
        self.now = now;
        self.evaluator.cache_mut().set_time(now);
    }

    fn with_referee<T>(&mut self, now: Time, work: impl FnOnce(&mut Referee, &mut Handle<'_>) -> T) -> T {
        let Self { evaluator, pods, extenders, outbox, referee, .. } = self;
        let result = work(referee, &mut Handle { now, evaluator, pods, extenders, outbox });
        self.pass_on_changes();
        result
    }

    /// Lends out the parts.
    fn cycle(&mut self) -> SchedulingCycle<'_> {
        let Self { now, evaluator, pods, extenders, outbox, bindings, evictions, .. } = self;
        SchedulingCycle { handle: Handle { now: *now, evaluator, pods, extenders, outbox }, bindings, evictions }
    }

    /// Moves binding cycles on, and passes on the changes that this and all before it have caused.
    fn advance_bindings(&mut self) {
        loop {
            self.pass_on_changes();
            self.restore_holds_of_returned_pods();
            if !self.bindings.can_advance() {
                return;
            }
            let SchedulingCycle { mut handle, bindings, .. } = self.cycle();
            bindings.advance(&mut handle);
        }
    }

    /// The unit whose turn it is. There is none while all binding slots are in use, so a decision rests on fresh state.
    fn next_unit(&mut self) -> Option<Unit> {
        if !self.bindings.has_free_slot() {
            return None;
        }
        self.holds.refresh(&mut self.pods, &mut self.evaluator);
        // Changes that only take room can help a unit too, through affinity, but they can wait until the queue is empty.
        if self.evaluator.cache().has_urgent_news() || !self.pods.queue().has_active() {
            let gangs = waking::look_over_parked(&mut self.pods, &mut self.evaluator, self.now);
            if gangs > 0 && !self.is_mid_round() {
                self.round_left = gangs + TURNS_AFTER_GANGS;
            }
        }
        if !self.pods.queue().has_active() {
            self.extenders.advance_lines(&mut self.pods);
        }
        self.pods.pop(self.evaluator.cache_mut())
    }

    /// Tells the other parts of the changes to objects and gangs that the cache has recorded.
    #[inline]
    fn pass_on_changes(&mut self) {
        if self.evaluator.cache().may_have_changes_to_pass_on() {
            self.pass_on_each_change();
        }
        self.queue_statuses.schedule(self.evaluator.cache(), self.now);
    }

    #[inline(never)]
    fn pass_on_each_change(&mut self) {
        while let Some(read) = self.evaluator.cache_mut().take_changed_read() {
            self.pods.read_changed(read);
            self.bindings.read_changed(read);
            self.evaluator.cache_mut().refile_readers(read);
            if read == Read::clock() {
                self.holds.outdate();
            }
        }
        self.requeue_moved_pods();
        self.evaluator.cache_mut().take_gang_changes(&mut self.gang_changes);
        let (cache, settings) = (self.evaluator.cache(), self.evaluator.settings());
        for GangChange { key, pod, matters } in self.gang_changes.drain(..) {
            if let Some(profile) = settings.profile_of(&pod) {
                self.gang_statuses.member_changed(&key, settings.profiles[profile].name(), cache, self.now);
            }
            if matters {
                self.holds.gang_changed(&key, &pod, &self.pods, cache);
                waking::gang_changed(&key, &pod, &mut self.pods, cache);
            }
        }
    }
}
