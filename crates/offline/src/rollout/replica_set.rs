//! The ReplicaSet controller's choice of pods to delete.

use std::cmp::Reverse;
use std::sync::Arc;

use ahash::AHashMap;
use stowage_model::{Name, Pod, Uid};

use crate::cluster::Cluster;

/// Deletes `count` of `pods`: first those without a node, then the unready, the cheap, those that share a node with
/// each other or with `related` pods of the same Deployment, and the young.
pub fn scale_down(pods: &mut Vec<Uid>, count: usize, related: &[Arc<Pod>], cluster: &mut Cluster<'_>) {
    if count == 0 {
        return;
    }
    let mut ranked: Vec<_> = pods.iter().filter_map(|uid| cluster.current(uid)).collect();
    let related = related.iter().filter_map(|pod| cluster.current(&pod.uid));
    let mut on_node = AHashMap::<Option<&Name>, usize>::new();
    for pod in ranked.iter().copied().chain(related) {
        *on_node.entry(pod.node.as_ref()).or_default() += 1;
    }
    ranked.sort_by_cached_key(|pod| {
        let cost = cluster.traits.of(&pod.uid).deletion_cost;
        let neighbours = on_node.get(&pod.node.as_ref()).copied();
        let started = pod.started.unwrap_or(i64::MAX);
        (pod.node.is_some(), cluster.is_ready(&pod.uid), cost, Reverse(neighbours), Reverse(started))
    });
    *pods = ranked.iter().map(|pod| pod.uid.clone()).collect();
    for uid in pods.drain(..count.min(pods.len())) {
        cluster.delete(&uid);
    }
}
