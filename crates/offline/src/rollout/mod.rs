//! Replaces the pods of changed workloads step by step, as their controllers would. All rollouts run side by side.

mod daemon_set;
mod deployment;
mod replica_set;
mod scale_down;
mod stateful_set;
mod strategy;
mod swap;

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use daemon_set::RollingDaemonSet;
use deployment::RollingDeployment;
pub use scale_down::ScaleDown;
use stateful_set::RollingStatefulSet;
use stowage_model::{Pod, Uid};
use strategy::Pace;
pub use strategy::Strategy;
use swap::Swap;

use crate::cluster::Cluster;
use crate::controllers::{Changed, Reconciled};
use crate::input_pod::InputPod;
use crate::text::count;
use crate::{Error, Remarks};

/// A changed workload, before any of its pods is replaced.
pub struct Rollout {
    /// Such as `Deployment default/web`.
    pub workload: String,
    pub strategy: Strategy,
    old: Vec<Arc<Pod>>,
    /// All that it should have in the end.
    pub new: Vec<Arc<Pod>>,
    swaps: Vec<Swap>,
    /// The old pods of ordinals or nodes that are no longer wanted.
    surplus: Vec<Uid>,
}

/// How far a rollout came.
pub struct Rolled {
    pub workload: String,
    /// How many new pods it was to create.
    pub wanted: usize,
    /// How many of them are ready.
    pub updated: usize,
    /// The new pods that it created and that are not.
    pub stuck: Vec<Uid>,
    /// A setting with which it was tried too, and went through.
    pub remedy: Option<String>,
}

impl Rolled {
    pub fn hangs(&self) -> bool {
        self.updated < self.wanted
    }
}

enum Controller<'a> {
    Deployment(RollingDeployment<'a>),
    StatefulSet(RollingStatefulSet),
    DaemonSet(RollingDaemonSet<'a>),
}

impl Controller<'_> {
    fn act(&mut self, cluster: &mut Cluster<'_>) -> Result<bool, Error> {
        match self {
            Self::Deployment(rolling) => rolling.act(cluster),
            Self::StatefulSet(rolling) => rolling.act(cluster),
            Self::DaemonSet(rolling) => rolling.act(cluster),
        }
    }
}

impl Rollout {
    fn new(workload: String, strategy: Strategy, old: Vec<Arc<Pod>>, new: Vec<Arc<Pod>>) -> Self {
        let (swaps, surplus) = swap::pair(strategy, &old, &new);
        Self { workload, strategy, old, new, swaps, surplus }
    }

    /// For a StatefulSet with `OnDelete`: each old pod, and the new one that would follow its deletion.
    pub fn on_deletion(&self) -> impl Iterator<Item = (&Uid, &Arc<Pod>)> {
        let is_on_delete = matches!(self.strategy, Strategy::StatefulSet { partition: usize::MAX, .. });
        self.swaps.iter().filter(move |_| is_on_delete).filter_map(|swap| Some((swap.old.as_ref()?, &swap.new)))
    }

    fn start(&self, strategy: Strategy, cluster: &mut Cluster<'_>) -> Result<Controller<'_>, Error> {
        for uid in &self.surplus {
            if let Some(pod) = cluster.current(uid) {
                cluster.delete(&pod.uid.clone());
            }
        }
        Ok(match strategy {
            Strategy::Deployment(pace) => {
                Controller::Deployment(RollingDeployment::start(Some(pace), &self.old, &self.new, cluster)?)
            }
            Strategy::BlueGreen => {
                Controller::Deployment(RollingDeployment::start(None, &self.old, &self.new, cluster)?)
            }
            Strategy::StatefulSet { in_order, .. } => {
                Controller::StatefulSet(RollingStatefulSet::new(in_order, &self.swaps))
            }
            Strategy::DaemonSet(pace) => {
                let pace = pace.unwrap_or(Pace { max_surge: 0, max_unavailable: 1 });
                Controller::DaemonSet(RollingDaemonSet::new(pace, &self.swaps, cluster))
            }
        })
    }

    fn outcome(&self, cluster: &mut Cluster<'_>) -> Rolled {
        let wanted: Vec<_> = self.swaps.iter().filter(|swap| swap.is_due(cluster)).map(|swap| &swap.new).collect();
        let unready: Vec<_> = wanted.iter().filter(|pod| !cluster.is_ready(&pod.uid)).collect();
        let created = unready.iter().filter(|pod| cluster.current(&pod.uid).is_some());
        let stuck: Vec<_> = created.map(|pod| pod.uid.clone()).collect();
        // A StatefulSet may wait for an old pod, and then has no pending pod of its own to show for it.
        let is_awaited = |pod: &&Arc<Pod>| !cluster.is_ready(&pod.uid);
        if stuck.is_empty()
            && let Some(next) = unready.last()
            && let Some(awaited) = self.old.iter().filter_map(|pod| cluster.current(&pod.uid)).find(is_awaited)
        {
            let cause = format!(
                "the rollout of {} does not begin while {awaited} is not ready: delete that pod, or use the \
                 podManagementPolicy Parallel",
                self.workload
            );
            cluster.hold(next, cause);
        }
        let updated = wanted.len() - unready.len();
        Rolled { workload: self.workload.clone(), wanted: wanted.len(), updated, stuck, remedy: None }
    }
}

/// Takes the changed workloads that replace their pods step by step out of `done`. Their old pods then no longer count
/// as outdated, nor their new ones as made.
pub fn take_from(done: &mut Reconciled, pods: &[InputPod], remarks: &mut Remarks) -> Result<Vec<Rollout>, Error> {
    let mut new_pods: AHashMap<usize, Vec<_>> = done.changed.iter().map(|it| (it.record.order, Vec::new())).collect();
    for InputPod { pod, order, .. } in &done.made {
        if let Some(new) = new_pods.get_mut(order) {
            new.push(Arc::clone(pod));
        }
    }
    let mut rollouts = Vec::new();
    let mut taken = AHashSet::new();
    for Changed { record, pods: old } in &done.changed {
        let new = new_pods.remove(&record.order).unwrap_or_default();
        // Pods whose template names their node meet no scheduler, in whatever order they come.
        let is_scheduled = new.first().is_some_and(|pod| pod.node.is_none());
        let Some(strategy) = Strategy::of(record, new.len())?.filter(|_| is_scheduled) else { continue };
        let mut old_pods = Vec::new();
        for at in old.iter().filter(|at| !pods[**at].pod.terminating) {
            done.outdated.remove(at);
            old_pods.push(Arc::clone(&pods[*at].pod));
        }
        let rollout = Rollout::new(format!("{} {}", record.api.kind, record.meta), strategy, old_pods, new);
        let staying = rollout.swaps.iter().filter(|swap| swap.stays).count();
        remarks.warn(staying > 0, || {
            let (workload, pods) = (&rollout.workload, count(staying, "old pod"));
            format!("{workload} keeps {pods}, by its partition or OnDelete, so the new template was not tried for them")
        });
        taken.insert(record.order);
        rollouts.push(rollout);
    }
    done.made.retain(|made| !taken.contains(&made.order));
    Ok(rollouts)
}

/// Plays each of `rollouts` with its own of `strategies`, until all are through or hang.
pub fn play(rollouts: &[Rollout], strategies: &[Strategy], cluster: &mut Cluster<'_>) -> Result<Vec<Rolled>, Error> {
    let started = rollouts.iter().zip(strategies).map(|(rollout, strategy)| rollout.start(*strategy, cluster));
    let mut active = started.collect::<Result<Vec<_>, _>>()?;
    cluster.play(|cluster| {
        for mut controller in std::mem::take(&mut active) {
            if !controller.act(cluster)? {
                active.push(controller);
            }
        }
        // The last pods may still be waiting for the scheduler.
        Ok(false)
    })?;
    Ok(rollouts.iter().map(|rollout| rollout.outcome(cluster)).collect())
}
