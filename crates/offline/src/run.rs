//! Schedules a world's pending pods on the in-memory API server, and reads off what became of them.

use std::sync::Arc;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use stowage_apiserver::{Observer, Sandbox};
use stowage_engine::{Command, Engine, Settings};
use stowage_model::{Name, Pod, Uid};

use crate::copies::NodeCopy;
use crate::usage::Usage;
use crate::world::World;
use crate::{Error, Progress};

/// What became of a pending pod.
pub struct Decision {
    /// The pod, as it was while pending.
    pub pod: Arc<Pod>,
    pub node: Option<Name>,
    /// Why it has no node.
    pub message: Option<Arc<str>>,
}

/// A pod that was preempted.
pub struct Eviction {
    pub victim: Arc<Pod>,
    pub node: Name,
    pub preemptor: Arc<Pod>,
}

/// One run of the scheduler, until it has nothing left to decide.
pub struct Run {
    /// The scheduler as the run left it.
    pub engine: Engine,
    /// The added nodes' DaemonSet pods, then the world's pending ones.
    pub decisions: Vec<Decision>,
    /// How many of the decisions are for the added nodes' DaemonSet pods.
    daemon_pods: usize,
    pub evictions: Vec<Eviction>,
    /// The world's nodes before any pod was placed.
    pub before: Vec<Usage>,
    /// The engine's time on queueing the pods and deciding.
    pub took: Duration,
}

/// Shows a run's progress, and keeps its evictions, of which the server keeps no trace.
struct Log<'a> {
    progress: &'a Progress,
    pods: usize,
    attempts: usize,
    evictions: Vec<Eviction>,
}

impl Observer for Log<'_> {
    fn attempted(&mut self) {
        self.attempts += 1;
        self.progress.tick(self.attempts, format_args!("Placing {} pods: {} tried", self.pods, self.attempts));
    }

    fn commanded(&mut self, command: &Command) {
        if let Command::Evict { victim, node, preemptor, .. } = command {
            let eviction =
                Eviction { victim: Arc::clone(victim), node: node.clone(), preemptor: Arc::clone(preemptor) };
            self.evictions.push(eviction);
        }
    }
}

impl Run {
    pub fn new(world: &World, copies: &[NodeCopy], settings: &Settings, progress: &Progress) -> Result<Self, Error> {
        progress.show(format_args!("Loading {} nodes", world.nodes.len() + copies.len()));
        let mut sandbox = world.sandbox(copies, settings)?;
        let before = sandbox.engine.nodes().take(world.nodes.len()).map(Usage::of).collect();
        let daemon_pods: Vec<_> = copies.iter().flat_map(|copy| &copy.daemon_pods).cloned().collect();
        let pods = daemon_pods.len() + world.pending.len();
        let mut log = Log { progress, pods, attempts: 0, evictions: Vec::new() };

        // A new node has its DaemonSet pods before other pods can take their room.
        sandbox.submit(&daemon_pods);
        sandbox.run(&mut log)?;
        sandbox.submit(&world.pending);
        sandbox.run(&mut log)?;
        loop {
            while let_awaited_pods_go(&mut sandbox) {
                sandbox.run(&mut log)?;
            }
            sandbox.settle(&mut log)?;
            if !let_awaited_pods_go(&mut sandbox) {
                break;
            }
        }

        let decisions = decisions(daemon_pods.iter().chain(&world.pending), &log.evictions, &mut sandbox);
        let took = sandbox.scheduling_time();
        Ok(Self {
            engine: sandbox.engine,
            decisions,
            daemon_pods: daemon_pods.len(),
            evictions: log.evictions,
            before,
            took,
        })
    }

    /// How many of the world's pods end without a node.
    pub fn pods_without_a_node(&self) -> usize {
        let pending = self.decisions[self.daemon_pods..].iter().filter(|decision| decision.node.is_none());
        let pods = pending.map(|decision| &decision.pod).chain(self.evictions.iter().map(|eviction| &eviction.victim));
        pods.map(|pod| &pod.uid).collect::<AHashSet<_>>().len()
    }
}

/// Ends the terminating pods that a nominated pod of higher priority waits for, and returns whether there were any.
///
/// Other terminating pods of the input keep their room, since nothing says that they will ever go.
fn let_awaited_pods_go(sandbox: &mut Sandbox) -> bool {
    let store = &mut sandbox.server.store;
    let mut highest = AHashMap::new();
    for pod in store.pods().filter(|pod| pod.node.is_none() && !pod.terminating) {
        if let Some(node) = &pod.nominated_node {
            let priority = highest.entry(node).or_insert(i32::MIN);
            *priority = pod.spec().priority.max(*priority);
        }
    }
    let is_awaited = |pod: &&Arc<Pod>| {
        let nominated = pod.node.as_ref().and_then(|node| highest.get(node));
        nominated.is_some_and(|priority| pod.spec().priority < *priority)
    };
    let leaving = store.pods().filter(|pod| pod.terminating).filter(is_awaited);
    let leaving: Vec<Uid> = leaving.map(|pod| pod.uid.clone()).collect();
    for uid in &leaving {
        store.delete_pod(uid);
    }
    !leaving.is_empty()
}

/// What the server shows of each of `pods`.
fn decisions<'a>(
    pods: impl Iterator<Item = &'a Arc<Pod>>,
    evictions: &[Eviction],
    sandbox: &mut Sandbox,
) -> Vec<Decision> {
    let evictions: AHashMap<_, _> = evictions.iter().map(|eviction| (&eviction.victim.uid, eviction)).collect();
    // No operator's controller is simulated, so a pod that waits only for one counts as placed.
    let waiting: AHashMap<_, _> = sandbox.waiting_pods().into_iter().collect();
    let decide = |pod: &Arc<Pod>| {
        let stored = sandbox.server.store.pod(&pod.uid);
        let node = stored.and_then(|stored| stored.node.as_ref()).or_else(|| waiting.get(&pod.uid)).cloned();
        let condition = stored.and_then(|stored| stored.condition.as_ref());
        let message = if node.is_some() {
            None
        } else if let Some(Eviction { node, preemptor, .. }) = evictions.get(&pod.uid) {
            Some(format!("preempted by {preemptor} on node {node}").into())
        } else if condition == pod.condition.as_ref()
            && let Some(cause) = sandbox.engine.why_held(pod)
        {
            // Nothing is written to a pod that is held before the queue, so its condition is absent or out of date.
            Some(cause.into())
        } else {
            Some(condition.map_or_else(|| "it was not tried".into(), |condition| Arc::clone(&condition.message)))
        };
        Decision { pod: Arc::clone(pod), node, message }
    };
    pods.map(decide).collect()
}
