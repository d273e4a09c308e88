//! `--drain`: what `kubectl drain --ignore-daemonsets` does, to all the nodes or to a few at a time.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use stowage_model::{Effect, Name, Node, Pod, Taint, Uid};

use super::budgets::Budgets;
use super::owners::{Owners, Remake};
use crate::cluster::Cluster;
use crate::pod_traits::UNREACHABLE;
use crate::text::{count, some_of};
use crate::world::World;
use crate::{Drain, Error, Remarks};

/// How far a drain came.
pub struct Drained {
    pub nodes: usize,
    /// How many of them were emptied.
    pub emptied: usize,
}

struct Drainer<'a> {
    options: &'a Drain,
    budgets: Budgets<'a>,
    owners: Owners,
    /// The pods that follow those of a StatefulSet that is updated `OnDelete`.
    updated: AHashMap<&'a Uid, &'a Arc<Pod>>,
    /// The replacements that are not created yet.
    awaited: Vec<Awaited>,
    /// The replacements of the pods of the nodes that are being drained.
    replacements: Vec<Uid>,
    /// The pods without a controller that `--force` deleted.
    deleted: Vec<Arc<Pod>>,
}

struct Awaited {
    evicted: Uid,
    replacement: Arc<Pod>,
    in_order: bool,
}

/// Drains `nodes`. With `at_a_time`, each batch comes back empty before the next, and one that is blocked ends it all.
pub fn play(
    nodes: &[Node],
    options: &Drain,
    world: &World,
    cluster: &mut Cluster<'_>,
    remarks: &mut Remarks,
) -> Result<Drained, Error> {
    let mut drainer = Drainer {
        options,
        budgets: Budgets::new(&world.budgets, &world.parents, cluster),
        owners: world.owners.clone(),
        updated: world.rollouts.iter().flat_map(|rollout| rollout.on_deletion()).collect(),
        awaited: Vec::new(),
        replacements: Vec::new(),
        deleted: Vec::new(),
    };
    let mut emptied = 0;
    let mut interrupted = Vec::new();
    for batch in nodes.chunks(options.at_a_time.map_or(usize::MAX, usize::from)) {
        let blocked = drainer.drain(batch, cluster)?;
        emptied += batch.len() - blocked;
        if blocked > 0 || options.at_a_time.is_none() {
            break;
        }
        let replacements = drainer.replacements.drain(..).filter(|uid| !cluster.is_ready(uid));
        interrupted.extend(replacements.filter_map(|uid| cluster.current(&uid).map(ToString::to_string)));
        batch.iter().for_each(|node| cluster.update_node(node.clone()));
        cluster.play(|cluster| drainer.create_awaited(cluster).map(|()| true))?;
    }
    cluster.play(|cluster| drainer.create_awaited(cluster).map(|()| false))?;
    for Awaited { replacement, .. } in &drainer.awaited {
        let cause = "its StatefulSet does not make it again while a pod with a lower ordinal is not ready";
        cluster.hold(replacement, cause.into());
    }

    interrupted.sort_unstable();
    interrupted.dedup();
    remarks.warn(!interrupted.is_empty(), || {
        let (number, names) = (count(interrupted.len(), "pod"), some_of(interrupted.iter(), 5));
        format!("{number} had nowhere to run while a node was drained: {names}")
    });
    remarks.warn(!drainer.deleted.is_empty(), || {
        let (number, names) = (count(drainer.deleted.len(), "pod"), some_of(drainer.deleted.iter(), 5));
        format!("--force deletes {number} that nothing makes again: {names}")
    });
    Ok(Drained { nodes: nodes.len(), emptied })
}

impl Drainer<'_> {
    /// Cordons `nodes` and evicts their pods, and returns how many of the nodes are blocked.
    fn drain(&mut self, nodes: &[Node], cluster: &mut Cluster<'_>) -> Result<usize, Error> {
        nodes.iter().for_each(|node| cluster.update_node(cordoned(node)));
        let mut pods = cluster.guests(nodes);
        // kubectl evicts nothing from a node on which it objects to any pod.
        let mut blocked = AHashSet::new();
        for pod in &pods {
            if let Some(objection) = self.objection(pod, cluster) {
                block(pod, &objection, &mut blocked, cluster);
            }
        }
        pods.retain(|pod| !pod.terminating && !blocked.contains(&pod.node));

        let mut refused: Vec<_> = pods.into_iter().map(|pod| (pod, String::new())).collect();
        cluster.play(|cluster| {
            self.create_awaited(cluster)?;
            self.budgets.recount();
            for (pod, _) in std::mem::take(&mut refused) {
                // Preemption may have been quicker.
                if cluster.store().pod(&pod.uid).is_none() {
                    continue;
                }
                match self.budgets.admit(&pod, cluster) {
                    Ok(()) => self.evict(&pod, cluster)?,
                    Err(refusal) => refused.push((pod, refusal)),
                }
            }
            Ok(refused.is_empty())
        })?;
        for (pod, refusal) in &refused {
            block(pod, refusal, &mut blocked, cluster);
        }
        Ok(blocked.len())
    }

    /// Why kubectl would not go on with `pod` on the node.
    fn objection(&self, pod: &Pod, cluster: &Cluster<'_>) -> Option<String> {
        let node = cluster.store().node(pod.node.as_ref()?)?;
        if node.taints.iter().any(|taint| taint.key == UNREACHABLE) {
            return Some("the node is unreachable, so the pod never finishes terminating".into());
        } else if pod.terminating {
            return None;
        }
        let mut objections = Vec::new();
        if pod.template.owner.is_none() && !self.options.force {
            objections.push("it has no controller (--force would delete it for good)");
        }
        if cluster.traits.of(&pod.uid).has_empty_dir && !self.options.delete_emptydir_data {
            objections.push("it has local data in an emptyDir (--delete-emptydir-data would discard that)");
        }
        (!objections.is_empty()).then(|| objections.join(", and "))
    }

    fn evict(&mut self, pod: &Arc<Pod>, cluster: &mut Cluster<'_>) -> Result<(), Error> {
        cluster.delete(&pod.uid);
        let remake = self.owners.lose(pod);
        if let Remake::Never(reason) = remake {
            match pod.template.owner {
                Some(_) => cluster.hold(pod, format!("lost in the drain: {reason}")),
                None => self.deleted.push(Arc::clone(pod)),
            }
            return Ok(());
        }
        let replacement = match self.updated.get(&pod.uid) {
            Some(updated) => {
                cluster.replace(pod, updated);
                Arc::clone(updated)
            }
            None => cluster.replacement(pod)?,
        };
        self.replacements.push(replacement.uid.clone());
        if matches!(remake, Remake::AtOnce) {
            return cluster.create(&[replacement]);
        }
        self.awaited.push(Awaited {
            evicted: pod.uid.clone(),
            replacement,
            in_order: matches!(remake, Remake::InOrder),
        });
        Ok(())
    }

    /// Creates the replacements whose turn has come.
    fn create_awaited(&mut self, cluster: &mut Cluster<'_>) -> Result<(), Error> {
        let key = |pod: &Pod| (pod.namespace().clone(), pod.name.clone());
        let absent: AHashSet<_> = self.awaited.iter().map(|awaited| key(&awaited.replacement)).collect();
        let is_due = |Awaited { evicted, replacement, in_order }: &mut Awaited| {
            let namespace = replacement.namespace();
            let is_unready = |name: Name| match cluster.store().pod_named(namespace, &name) {
                Some(pod) => !cluster.is_ready(&pod.uid),
                None => absent.contains(&(namespace.clone(), name)),
            };
            cluster.store().pod(evicted).is_none() && !(*in_order && lower_ordinals(replacement).any(is_unready))
        };
        let due: Vec<_> = self.awaited.extract_if(.., is_due).map(|awaited| awaited.replacement).collect();
        cluster.create(&due)
    }
}

fn block(pod: &Arc<Pod>, cause: &str, blocked: &mut AHashSet<Option<Name>>, cluster: &mut Cluster<'_>) {
    blocked.insert(pod.node.clone());
    cluster.hold(pod, format!("it blocks the drain of its node: {cause}"));
}

/// The names of the pods that come before `pod` in its StatefulSet, the nearest first.
fn lower_ordinals(pod: &Pod) -> impl Iterator<Item = Name> {
    /// A set's ordinals may start anywhere, so the search needs an end of its own.
    const MOST: usize = 10_000;
    let (set, ordinal) = pod.name.rsplit_once('-').unwrap_or_default();
    (0..ordinal.parse::<u32>().unwrap_or(0)).rev().take(MOST).map(move |lower| format!("{set}-{lower}").into())
}

fn cordoned(node: &Node) -> Node {
    let taint = Taint { key: "node.kubernetes.io/unschedulable".into(), value: "".into(), effect: Effect::NoSchedule };
    let taints: Vec<_> = node.taints.iter().filter(|own| **own != taint).cloned().chain([taint.clone()]).collect();
    Node { unschedulable: true, taints: taints.into(), ..node.clone() }
}
