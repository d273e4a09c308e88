//! Drives the engine until it has nothing left to decide.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ahash::{AHashMap, AHashSet};
use stowage_engine::{Command, Engine, Event, Settings, Time};
use stowage_model::{Name, Pod, Uid};

use crate::Progress;
use crate::copies::Copy;
use crate::usage::Usage;
use crate::world::World;

/// The engine's clock stands still at this time.
pub fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// What became of a pending pod.
pub struct Decision {
    pub pod: Arc<Pod>,
    pub node: Option<Name>,
    /// Why it has no node. The engine says nothing of a pod that is held before the queue.
    pub message: Option<Arc<str>>,
    nominated_node: Option<Name>,
}

pub struct Eviction {
    pub victim: Arc<Pod>,
    pub node: Name,
    pub preemptor: Arc<Pod>,
}

/// One run of the engine.
pub struct Run {
    pub engine: Engine,
    /// The added nodes' own pods, then the world's pending ones.
    pub decisions: Vec<Decision>,
    /// How many of the decisions are for the added nodes' own pods.
    pub residents: usize,
    pub evictions: Vec<Eviction>,
    /// The world's nodes before any pod was placed.
    pub before: Vec<Usage>,
    /// From queueing the first pod to the last decision.
    pub took: Duration,
    now: Time,
    /// Read only when the engine rests, so that the reading is not timed as scheduling.
    unread: Vec<Command>,
}

impl Run {
    pub fn new(world: &World, copies: &[Copy], settings: &Settings, progress: &Progress) -> Self {
        progress.show(format_args!("Loading {} nodes", world.nodes.len() + copies.len()));
        let now = now();
        let mut engine = world.engine(settings, now);
        let before = engine.nodes().map(Usage::of).collect();
        let mut residents = Vec::new();
        for Copy { node, objects, pods } in copies {
            objects.iter().for_each(|object| engine.handle(Event::Object(Arc::clone(object)), now));
            engine.handle(Event::Node(Box::new(node.clone())), now);
            let (bound, pending): (Vec<_>, Vec<_>) = pods.iter().cloned().partition(|pod| pod.node.is_some());
            bound.into_iter().for_each(|pod| engine.handle(Event::Pod(pod), now));
            residents.extend(pending);
        }
        let undecided = |pod: &Arc<Pod>| Decision {
            pod: Arc::clone(pod),
            node: None,
            message: None,
            nominated_node: pod.nominated_node.clone(),
        };
        let decisions: Vec<_> = residents.iter().chain(&world.pending).map(undecided).collect();
        let places = residents.iter().chain(&world.pending).enumerate().map(|(at, pod)| (&pod.uid, at)).collect();
        let unread = Vec::with_capacity(decisions.len());
        let mut run = Self {
            engine,
            decisions,
            residents: residents.len(),
            evictions: Vec::new(),
            before,
            took: Duration::ZERO,
            now,
            unread,
        };

        let started = Instant::now();
        for pods in [&residents, &world.pending] {
            pods.iter().for_each(|pod| run.engine.handle(Event::Pod(Arc::clone(pod)), now));
            run.settle(progress);
        }
        loop {
            run.took = started.elapsed();
            run.read_commands(&places);
            if !run.let_terminating_pods_go() {
                return run;
            }
            run.settle(progress);
        }
    }

    fn settle(&mut self, progress: &Progress) {
        for attempts in 1.. {
            let mut is_busy = self.engine.step(self.now).is_some();
            let mut evicted = Vec::new();
            for command in self.engine.commands() {
                match &command {
                    Command::Evict { ticket, victim, .. } => evicted.push((*ticket, victim.uid.clone())),
                    Command::Bind { .. } | Command::Report(_) => {}
                    _ => continue,
                }
                self.unread.push(command);
            }
            for (ticket, victim) in evicted {
                self.engine.handle(Event::Evicted(ticket, Ok(())), self.now);
                self.engine.handle(Event::PodDeleted(victim), self.now);
                is_busy = true;
            }
            if !is_busy {
                return;
            }
            progress.tick(attempts, format_args!("Placing {} pods: {attempts} tried", self.decisions.len()));
        }
    }

    fn read_commands(&mut self, places: &AHashMap<&Uid, usize>) {
        for command in self.unread.drain(..) {
            let (pod, node, message, nominated_node) = match command {
                Command::Bind { pod, node, .. } => (pod, Some(node), None, None),
                Command::Report(report) => {
                    (report.pod, None, report.condition.map(|it| it.message), report.nominated_node)
                }
                Command::Evict { victim, node, preemptor, .. } => {
                    let message = format!("preempted by {preemptor} on node {node}").into();
                    self.evictions.push(Eviction { victim: Arc::clone(&victim), node, preemptor });
                    (victim, None, Some(message), None)
                }
                _ => continue,
            };
            if let Some(decision) = places.get(&pod.uid).map(|at| &mut self.decisions[*at]) {
                decision.message = message.or(decision.message.take()).filter(|_| node.is_none());
                (decision.node, decision.nominated_node) = (node, nominated_node);
            }
        }
    }

    /// Ends the lesser pods that a nominated pod is only waiting for, and returns whether there were any.
    fn let_terminating_pods_go(&mut self) -> bool {
        let mut highest = AHashMap::new();
        for Decision { pod, nominated_node, .. } in &self.decisions {
            if let Some(node) = nominated_node {
                let priority = highest.entry(node).or_insert(i32::MIN);
                *priority = pod.spec().priority.max(*priority);
            }
        }
        let awaited = self.engine.nodes().filter_map(|state| Some((state, *highest.get(&state.node().name)?)));
        let leaving = awaited.flat_map(|(state, priority)| {
            state.pods().iter().filter(move |pod| pod.terminating && pod.spec().priority < priority)
        });
        let leaving: Vec<Uid> = leaving.map(|pod| pod.uid.clone()).collect();
        leaving.iter().for_each(|uid| self.engine.handle(Event::PodDeleted(uid.clone()), self.now));
        !leaving.is_empty()
    }

    /// How many of the world's pods end without a node.
    pub fn homeless(&self) -> usize {
        let pending = self.decisions[self.residents..].iter().filter(|decision| decision.node.is_none());
        let pods = pending.map(|decision| &decision.pod).chain(self.evictions.iter().map(|eviction| &eviction.victim));
        pods.map(|pod| &pod.uid).collect::<AHashSet<_>>().len()
    }
}
