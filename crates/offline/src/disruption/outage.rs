//! `--outage`: nodes stop answering, and stay in the cluster.
//!
//! The node lifecycle controller taints them, and their pods are deleted when their tolerations run out. No kubelet
//! confirms that, so the pods stay terminating, and keep their names, volumes and devices.

use std::sync::Arc;

use ahash::AHashMap;
use stowage_model::{Effect, Name, Node, Pod, Taint};

use super::owners::{Owners, Remake};
use crate::cluster::Cluster;
use crate::pod_traits::UNREACHABLE;
use crate::{Error, claims};

/// kube-controller-manager's defaults: in a zone of at most so many nodes, nothing is evicted while so large a share
/// of them is down, unless all are.
const SMALL_ZONE: usize = 50;
const UNHEALTHY_PERCENT: usize = 55;

/// Makes `nodes` unreachable, and plays what the controllers then do.
pub fn play(nodes: &[Node], mut owners: Owners, cluster: &mut Cluster<'_>) -> Result<(), Error> {
    cluster.unreachable.extend(nodes.iter().map(|node| node.name.clone()));
    let zones = zones(cluster);
    let (spared, evicted): (Vec<_>, Vec<_>) =
        nodes.iter().cloned().partition(|node| zones.get(&zone_of(node)).is_some_and(Zone::is_spared));
    for (nodes, effects) in [(&spared, &[Effect::NoSchedule][..]), (&evicted, &[Effect::NoSchedule, Effect::NoExecute])]
    {
        for node in nodes {
            let added = effects.iter().map(|&effect| Taint { key: UNREACHABLE.into(), value: "".into(), effect });
            let taints: Vec<_> = node.taints.iter().cloned().chain(added).collect();
            cluster.update_node(Node { taints: taints.into(), ..node.clone() });
        }
    }
    for pod in cluster.movable_pods(&spared) {
        let cause = format!(
            "stuck on an unreachable node: nothing is evicted from a zone of up to {SMALL_ZONE} nodes while \
             {UNHEALTHY_PERCENT}% of them are down, but not all"
        );
        cluster.hold(&pod, cause);
    }
    let mut replacements = Vec::new();
    for pod in cluster.movable_pods(&evicted) {
        replacements.extend(evict(&pod, &mut owners, cluster)?);
    }
    cluster.create(&replacements)?;
    cluster.play(|_| Ok(false))
}

/// Deletes a pod of an unreachable node, and returns the one that its controller then makes.
fn evict(pod: &Arc<Pod>, owners: &mut Owners, cluster: &mut Cluster<'_>) -> Result<Option<Arc<Pod>>, Error> {
    if cluster.traits.of(&pod.uid).outlasts_outage {
        cluster.hold(pod, "stuck on an unreachable node, which it tolerates without tolerationSeconds".into());
        return Ok(None);
    }
    cluster.delete(&pod.uid);
    let cause = match owners.lose(pod) {
        Remake::AtOnce => {
            let replacement = cluster.replacement(pod)?;
            if let Some(claim) = claims::attached_to_one_node(pod, cluster.store()) {
                let cause = format!(
                    "stuck: the volume of its claim {claim} stays attached to the unreachable node, until that is \
                     deleted or tainted node.kubernetes.io/out-of-service"
                );
                cluster.set_start_failure(&replacement.uid, Some(cause));
            }
            return Ok(Some(replacement));
        }
        Remake::Never(reason) => format!("lost with its node: {reason}"),
        Remake::WhenGone | Remake::InOrder => format!(
            "stuck terminating on an unreachable node: its {} makes no other until it has gone, which takes the \
             node's deletion or the taint node.kubernetes.io/out-of-service",
            pod.template.owner.as_ref().map_or("", |owner| &owner.kind)
        ),
    };
    cluster.hold(pod, cause);
    Ok(None)
}

#[derive(Default)]
struct Zone {
    nodes: usize,
    down: usize,
}

impl Zone {
    /// Whether the node lifecycle controller suspects the network rather than the nodes, and so evicts nothing.
    fn is_spared(&self) -> bool {
        let Self { nodes, down } = *self;
        nodes <= SMALL_ZONE && 2 < down && down < nodes && 100 * down >= UNHEALTHY_PERCENT * nodes
    }
}

fn zone_of(node: &Node) -> [Option<Name>; 2] {
    ["region", "zone"].map(|level| {
        let label = |prefix| node.labels.get(&format!("{prefix}.kubernetes.io/{level}"));
        label("failure-domain.beta").or_else(|| label("topology")).cloned()
    })
}

fn zones(cluster: &Cluster<'_>) -> AHashMap<[Option<Name>; 2], Zone> {
    let mut zones = AHashMap::<_, Zone>::new();
    let nodes = cluster.sandbox.engine.nodes().map(|state| state.node());
    for node in nodes.filter(|node| node.labels.get("node.kubernetes.io/exclude-disruption").is_none()) {
        let was_down = node.taints.iter().any(|it| it.key == UNREACHABLE || it.key == "node.kubernetes.io/not-ready");
        let zone = zones.entry(zone_of(node)).or_default();
        zone.nodes += 1;
        zone.down += usize::from(was_down || cluster.unreachable.contains(&node.name));
    }
    zones
}
