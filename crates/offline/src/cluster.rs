//! A world in motion: the in-memory API server and the engine, with what controllers need to act on them.
//!
//! Time passes in rounds. In each, controllers create and delete pods; the scheduler meets the new pods while the
//! deleted ones still hold their room; and then those go. A pod is ready as soon as it has a node.

use std::sync::Arc;
use std::time::Duration;

use ahash::{AHashMap, AHashSet};
use stowage_apiserver::{Observer, Sandbox, Store};
use stowage_engine::Command;
use stowage_model::{Name, Node, Pod, Uid};

use crate::admission::Quotas;
use crate::controllers::target_node;
use crate::pod_traits::{PodTraits, Traits};
use crate::records::Uids;
use crate::{Error, Progress, claims, remake};

/// The time that a round takes, so that pods that back off are tried again on the way.
const ROUND: Duration = Duration::from_secs(1);

/// What became of a pod that needed a node, or that should have left its own.
pub struct Decision {
    /// The pod, as it was while pending.
    pub pod: Arc<Pod>,
    pub node: Option<Name>,
    /// Why it has no node.
    pub message: Option<Arc<str>>,
    /// The node that a what-if first took it from, or failed to.
    pub from: Option<Name>,
}

/// A pod that was preempted.
pub struct Eviction {
    pub victim: Arc<Pod>,
    pub node: Name,
    pub preemptor: Arc<Pod>,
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

pub struct Cluster<'a> {
    pub sandbox: Sandbox,
    pub traits: PodTraits,
    /// No kubelet answers on these nodes, so no pod there starts or ends.
    pub unreachable: AHashSet<Name>,
    log: Log<'a>,
    uids: Uids,
    /// The pods that the answer is about, in the order in which they came.
    listed: Vec<Arc<Pod>>,
    /// Those of them that were deleted again, or are among the held.
    unlisted: AHashSet<Uid>,
    /// Pods that are pending for a cause that is not the scheduler's.
    held: Vec<Decision>,
    /// Why a pod would not start, even if it got a node.
    start_failures: AHashMap<Uid, Arc<str>>,
    /// The pod that was made in the place of each.
    replacements: AHashMap<Uid, Uid>,
    origins: AHashMap<Uid, Name>,
    /// The pods whose grace period ends with this round.
    leaving: Vec<Uid>,
    /// No operator's controller is simulated, so a pod that waits only for one counts as placed on this node.
    reserved: AHashMap<Uid, Name>,
    quotas: Quotas,
    /// The pods that a quota refused. Meanwhile the server has each with that as its fault.
    over_quota: Vec<Arc<Pod>>,
    /// Whether a controller has done anything in this round.
    has_changed: bool,
}

impl<'a> Cluster<'a> {
    pub fn new(sandbox: Sandbox, traits: PodTraits, quotas: Quotas, progress: &'a Progress) -> Self {
        Self {
            sandbox,
            traits,
            unreachable: AHashSet::new(),
            log: Log { progress, pods: 0, attempts: 0, evictions: Vec::new() },
            uids: Uids::for_replacements(),
            listed: Vec::new(),
            unlisted: AHashSet::new(),
            held: Vec::new(),
            start_failures: AHashMap::new(),
            replacements: AHashMap::new(),
            origins: AHashMap::new(),
            leaving: Vec::new(),
            reserved: AHashMap::new(),
            quotas,
            over_quota: Vec::new(),
            has_changed: false,
        }
    }

    pub fn store(&self) -> &Store {
        &self.sandbox.server.store
    }

    pub fn evictions(&self) -> &[Eviction] {
        &self.log.evictions
    }

    /// The pod of this UID, or the last that was made in its place.
    pub fn current(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        let line = std::iter::successors(Some(uid), |uid| self.replacements.get(*uid));
        self.store().pod(line.last()?)
    }

    /// Whether the [current](Self::current) pod of this UID is ready.
    pub fn is_ready(&self, uid: &Uid) -> bool {
        self.current(uid).is_some_and(|pod| {
            let node = pod.node.as_ref().or_else(|| self.reserved.get(&pod.uid));
            node.is_some_and(|node| !self.unreachable.contains(node))
                && !pod.terminating
                && !self.traits.of(&pod.uid).is_unready
                && !self.start_failures.contains_key(&pod.uid)
        })
    }

    /// The pods that a controller would move off `nodes`, by name.
    pub fn movable_pods(&self, nodes: &[Node]) -> Vec<Arc<Pod>> {
        self.guests(nodes).into_iter().filter(|pod| !pod.terminating).collect()
    }

    /// The pods on `nodes` that do not belong there, by name.
    pub fn guests(&self, nodes: &[Node]) -> Vec<Arc<Pod>> {
        let names: AHashSet<&Name> = nodes.iter().map(|node| &node.name).collect();
        let states = self.sandbox.engine.nodes().filter(|state| names.contains(&state.node().name));
        let stored = states.flat_map(|state| state.pods()).filter_map(|pod| self.store().pod(&pod.uid));
        let mut pods: Vec<_> =
            stored.filter(|pod| pod.node.is_some() && !self.belongs_to_its_node(pod)).cloned().collect();
        pods.sort_by(|a, b| (a.namespace(), &a.name).cmp(&(b.namespace(), &b.name)));
        pods
    }

    /// Whether it is a DaemonSet's pod or a mirror pod.
    pub fn belongs_to_its_node(&self, pod: &Pod) -> bool {
        remake::is_daemon(pod) || self.traits.of(&pod.uid).is_mirror
    }

    /// Whether `pod` is a DaemonSet's, for a node that is not there.
    pub fn lacks_node_of_daemon(&self, pod: &Pod) -> bool {
        remake::is_daemon(pod) && target_node(pod).is_some_and(|node| self.store().node(node).is_none())
    }

    pub fn update_node(&mut self, node: Node) {
        self.sandbox.server.store.update_node(node);
        self.has_changed = true;
    }

    /// Creates pods, and has the scheduler queue them.
    pub fn create(&mut self, pods: &[Arc<Pod>]) -> Result<(), Error> {
        if !pods.is_empty() {
            self.sandbox.sync()?;
            let mut admitted = pods.to_vec();
            for pod in &mut admitted {
                if let Err(refused) = self.quotas.admit(pod) {
                    self.over_quota.push(std::mem::replace(pod, refused));
                }
            }
            self.sandbox.submit(&admitted);
            self.listed.extend_from_slice(pods);
            self.log.pods += pods.len();
            self.has_changed = true;
        }
        Ok(())
    }

    /// Creates the refused pods for which a quota has room now, as their controllers would on their next try. Returns
    /// whether there were any.
    fn retry_over_quota(&mut self) -> Result<bool, Error> {
        let store = &mut self.sandbox.server.store;
        // A quota stops counting a terminating pod when its grace period ends, even if its node never answers.
        let is_past_grace = |pod: &Arc<Pod>| pod.terminating && pod.node.iter().any(|it| self.unreachable.contains(it));
        if self.over_quota.is_empty() || !self.quotas.release(|uid| store.pod(uid).is_none_or(is_past_grace)) {
            return Ok(false);
        }
        self.over_quota.retain(|pod| store.pod(&pod.uid).is_some_and(|stored| !stored.terminating));
        let admitted: Vec<_> = self.over_quota.extract_if(.., |pod| self.quotas.admit(pod).is_ok()).collect();
        admitted.iter().for_each(|pod| store.delete_pod(&pod.uid));
        self.sandbox.sync()?;
        self.sandbox.submit(&admitted);
        self.has_changed |= !admitted.is_empty();
        Ok(!admitted.is_empty())
    }

    /// A pod called `name` that is like `pod`, with new claims in the place of those that were `pod`'s alone. It is yet
    /// to be [created](Self::create).
    pub fn copy(&mut self, pod: &Pod, name: Name, claims: claims::Renew) -> Result<Arc<Pod>, Error> {
        let traits = self.traits.of(&pod.uid);
        let mut copy = Pod { uid: self.uids.next(), name, ..remake::unbound(pod, traits.template_names_node) };
        claims::renew(pod, &mut copy, claims, &mut self.sandbox.server.store)?;
        self.traits.set(&copy.uid, Traits { is_unready: false, ..traits });
        Ok(Arc::new(copy))
    }

    /// The pod that a controller makes when `pod` must leave its node. The answer calls it by the same name.
    pub fn replacement(&mut self, pod: &Pod) -> Result<Arc<Pod>, Error> {
        let replacement = self.copy(pod, pod.name.clone(), claims::Renew::Generated)?;
        self.replace(pod, &replacement);
        Ok(replacement)
    }

    /// Notes that `replacement` takes the place of `pod`.
    pub fn replace(&mut self, pod: &Pod, replacement: &Pod) {
        self.replacements.insert(pod.uid.clone(), replacement.uid.clone());
        if let Some(origin) = self.origin(pod) {
            self.origins.insert(replacement.uid.clone(), origin);
        }
    }

    /// Deletes a pod gracefully, and leaves it out of the answer.
    pub fn delete(&mut self, uid: &Uid) {
        let Some(pod) = self.store().pod(uid).filter(|pod| !pod.terminating) else { return };
        if pod.node.as_ref().is_some_and(|node| !self.unreachable.contains(node)) {
            self.leaving.push(uid.clone());
        }
        self.sandbox.server.terminate_pod(uid);
        self.unlisted.insert(uid.clone());
        self.has_changed = true;
    }

    /// Puts `pod` in the answer as pending, for a cause that the scheduler does not see.
    pub fn hold(&mut self, pod: &Arc<Pod>, cause: String) {
        self.unlisted.insert(pod.uid.clone());
        let from = self.origin(pod);
        self.held.push(Decision { pod: Arc::clone(pod), node: None, message: Some(cause.into()), from });
    }

    /// With a cause, `pod` counts as pending even if it gets a node.
    pub fn set_start_failure(&mut self, pod: &Uid, cause: Option<String>) {
        match cause {
            Some(cause) => self.start_failures.insert(pod.clone(), cause.into()),
            None => self.start_failures.remove(pod),
        };
    }

    fn origin(&self, pod: &Pod) -> Option<Name> {
        self.origins.get(&pod.uid).or(pod.node.as_ref()).cloned()
    }

    /// Lets the scheduler do all that it can at once.
    pub fn schedule(&mut self) -> Result<(), Error> {
        Ok(self.sandbox.run(&mut self.log)?)
    }

    /// Plays rounds in which `controllers` act, until they do nothing and either return true, to say that they are
    /// done, or have waited in vain for the scheduler.
    pub fn play(&mut self, mut controllers: impl FnMut(&mut Self) -> Result<bool, Error>) -> Result<(), Error> {
        let mut has_waited = false;
        loop {
            let are_done = controllers(self)?;
            if std::mem::take(&mut self.has_changed) {
                self.finish_round()?;
                has_waited = false;
            } else if are_done || has_waited {
                return Ok(());
            } else {
                self.settle()?;
                has_waited = true;
            }
        }
    }

    fn finish_round(&mut self) -> Result<(), Error> {
        self.schedule()?;
        for uid in self.leaving.drain(..) {
            self.sandbox.server.store.delete_pod(&uid);
        }
        self.retry_over_quota()?;
        Ok(self.sandbox.run_until(self.sandbox.server.now() + ROUND, &mut self.log)?)
    }

    /// Runs until the scheduler has nothing left to decide.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.schedule()?;
        loop {
            while self.let_awaited_pods_go() {
                self.schedule()?;
            }
            self.sandbox.settle(&mut self.log)?;
            if !self.let_awaited_pods_go() && !self.retry_over_quota()? {
                break;
            }
        }
        self.reserved = self.sandbox.waiting_pods().into_iter().collect();
        Ok(())
    }

    /// Ends the terminating pods that a nominated pod of higher priority waits for, and returns whether there were any.
    ///
    /// Other terminating pods of the input keep their room, since nothing says that they will ever go.
    fn let_awaited_pods_go(&mut self) -> bool {
        let store = &mut self.sandbox.server.store;
        let mut highest = AHashMap::new();
        for pod in store.pods().filter(|pod| pod.node.is_none() && !pod.terminating) {
            if let Some(node) = pod.nominated_node.as_ref().filter(|node| !self.unreachable.contains(*node)) {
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

    /// Takes what became of each pod that was created or held since the last call.
    pub fn take_decisions(&mut self) -> Vec<Decision> {
        let evictions: AHashMap<_, _> = self.log.evictions.iter().map(|it| (&it.victim.uid, it)).collect();
        let mut decisions = Vec::with_capacity(self.listed.len());
        for pod in self.listed.drain(..).filter(|pod| !self.unlisted.contains(&pod.uid)) {
            let stored = self.sandbox.server.store.pod(&pod.uid);
            let node = stored.and_then(|stored| stored.node.as_ref()).or_else(|| self.reserved.get(&pod.uid));
            let condition = stored.and_then(|stored| stored.condition.as_ref());
            let message = if let Some(node) = node {
                if self.unreachable.contains(node) {
                    Some(format!("it tolerates the taints of the unreachable node {node}, and is sent there").into())
                } else {
                    self.start_failures.get(&pod.uid).cloned()
                }
            } else if let Some(Eviction { node, preemptor, .. }) = evictions.get(&pod.uid) {
                Some(format!("preempted by {preemptor} on node {node}").into())
            } else if condition == pod.condition.as_ref()
                && let Some(cause) = self.sandbox.engine.why_held(&pod)
            {
                // Nothing is written to a pod that is held before the queue, so its condition is absent or out of date.
                Some(cause.into())
            } else {
                Some(condition.map_or_else(|| "it was not tried".into(), |condition| Arc::clone(&condition.message)))
            };
            let node = node.filter(|_| message.is_none()).cloned();
            decisions.push(Decision { from: self.origins.get(&pod.uid).cloned(), pod, node, message });
        }
        decisions.append(&mut self.held);
        decisions
    }

    /// The scheduler, and the pods that it has preempted.
    pub fn finish(self) -> (Sandbox, Vec<Eviction>) {
        (self.sandbox, self.log.evictions)
    }
}
