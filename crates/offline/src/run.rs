//! Plays a world on one in-memory API server and one engine, and reads off what became of its pods.
//!
//! Removed nodes go first. Then the pending pods are placed, changed workloads are rolled out, and the outage or the
//! drain follows.

use std::sync::Arc;
use std::time::Duration;

use ahash::AHashSet;
use stowage_engine::{Engine, Settings};
use stowage_model::{Node, Pod};

use crate::cluster::Cluster;
pub use crate::cluster::{Decision, Eviction};
use crate::copies::NodeCopy;
use crate::disruption::drain::{self, Drained};
use crate::disruption::{outage, removal};
use crate::headroom::{self, Headroom};
use crate::pod_traits::Traits;
use crate::rollout::{self, Rolled, Strategy};
use crate::usage::Usage;
use crate::what_if::picks;
use crate::world::World;
use crate::{Error, Progress, Remarks, WhatIf};

/// All that decides how a run goes.
#[derive(Clone, Copy)]
pub struct Scenario<'a> {
    pub world: &'a World,
    pub what_if: &'a WhatIf,
    pub copies: &'a [Arc<NodeCopy>],
    /// One for each of the world's rollouts.
    pub strategies: &'a [Strategy],
    pub settings: &'a Settings,
    pub progress: &'a Progress,
}

/// One run of the scheduler, until it has nothing left to decide.
pub struct Run {
    /// The scheduler as the run left it.
    pub engine: Engine,
    pub decisions: Vec<Decision>,
    /// How many of the added nodes' DaemonSet pods have no node.
    stuck_on_copies: usize,
    pub evictions: Vec<Eviction>,
    /// The world's nodes before any pod was placed, and any node removed.
    pub before: Vec<Usage>,
    /// The engine's time on queueing the pods and deciding.
    pub took: Duration,
    /// One for each of the world's rollouts.
    pub rollouts: Vec<Rolled>,
    pub removed_nodes: usize,
    pub unreachable_nodes: usize,
    pub drained: Option<Drained>,
    pub headroom: Option<Headroom>,
    pub remarks: Remarks,
}

impl Run {
    pub fn new(
        Scenario { world, what_if, copies, strategies, settings, progress }: Scenario<'_>,
    ) -> Result<Self, Error> {
        progress.show(format_args!("Loading {} nodes", world.nodes.len() + copies.len()));
        let sandbox = world.sandbox(copies, settings)?;
        let before = sandbox.engine.nodes().take(world.nodes.len()).map(Usage::of).collect();
        let mut cluster = Cluster::new(sandbox, world.traits.clone(), world.quotas.clone(), progress);
        for pod in copies.iter().flat_map(|copy| &copy.mirror_pods) {
            cluster.traits.set(&pod.uid, Traits { is_mirror: true, ..Traits::default() });
        }
        let mut remarks = Remarks::default();
        let is_removed = |node: &&Node| picks(&what_if.without_nodes, node);
        let remaining = || world.nodes.iter().filter(|node| !is_removed(node));

        let removed: Vec<_> = world.nodes.iter().filter(is_removed).cloned().collect();
        let mut pending = Vec::new();
        if !removed.is_empty() {
            pending = removal::remove(&removed, world, &mut cluster, &mut remarks)?;
        }
        pending.extend(world.pending.iter().filter(|pod| !cluster.lacks_node_of_daemon(pod)).cloned());
        // A new node has its DaemonSet pods before other pods can take their room.
        let daemon_pods: Vec<Arc<Pod>> = copies.iter().flat_map(|copy| &copy.daemon_pods).cloned().collect();
        for pods in [&daemon_pods, &pending] {
            cluster.create(pods)?;
            cluster.schedule()?;
        }
        let rollouts = rollout::play(&world.rollouts, strategies, &mut cluster)?;

        // Counting on the room of surplus pods could be too hopeful, but so could counting on them to meet a budget.
        if !what_if.drain.nodes.is_empty() && !world.scale_downs.is_empty() {
            world.scale_downs.iter().for_each(|scale_down| scale_down.play(&mut cluster));
            cluster.play(|_| Ok(false))?;
        }

        // A copy shares the fate of its zone, but is new and needs no drain.
        let all_nodes = remaining().chain(copies.iter().map(|copy| &copy.node));
        let unreachable: Vec<_> = all_nodes.filter(|node| picks(&what_if.outage, node)).cloned().collect();
        if !unreachable.is_empty() {
            outage::play(&unreachable, world.owners.clone(), &mut cluster)?;
        }
        let mut drained = None;
        if !what_if.drain.nodes.is_empty() {
            let nodes: Vec<_> = remaining().filter(|node| picks(&what_if.drain.nodes, node)).cloned().collect();
            drained = Some(drain::play(&nodes, &what_if.drain, world, &mut cluster, &mut remarks)?);
        }

        let decisions = cluster.take_decisions();
        let on_copies: AHashSet<_> = daemon_pods.iter().map(|pod| &pod.uid).collect();
        let stuck_on_copies =
            decisions.iter().filter(|it| it.node.is_none() && on_copies.contains(&it.pod.uid)).count();
        let took = cluster.sandbox.scheduling_time();
        let headroom = what_if.headroom.as_ref().map(|it| headroom::measure(it, world, &mut cluster)).transpose()?;
        let (sandbox, evictions) = cluster.finish();
        Ok(Self {
            engine: sandbox.engine,
            decisions,
            stuck_on_copies,
            evictions,
            before,
            took,
            rollouts,
            removed_nodes: removed.len(),
            unreachable_nodes: unreachable.len(),
            drained,
            headroom,
            remarks,
        })
    }

    /// The pods that a what-if took off their nodes, or failed to.
    pub fn moved(&self) -> impl Iterator<Item = &Decision> {
        self.decisions.iter().filter(|decision| decision.from.is_some())
    }

    /// How much is left undone, to compare two runs by: the nodes that are not drained, and then the world's pods that
    /// end without a node or are never made. A drain that comes further may well leave more pods pending.
    pub fn shortfall(&self) -> (usize, usize) {
        let pending = self.decisions.iter().filter(|decision| decision.node.is_none()).map(|decision| &decision.pod);
        let pods = pending.chain(self.evictions.iter().map(|eviction| &eviction.victim));
        let without_a_node = pods.map(|pod| &pod.uid).collect::<AHashSet<_>>().len() - self.stuck_on_copies;
        let unmade: usize = self.rollouts.iter().map(|it| it.wanted - it.updated - it.stuck.len()).sum();
        (self.drained.as_ref().map_or(0, |drain| drain.nodes - drain.emptied), without_a_node + unmade)
    }
}
