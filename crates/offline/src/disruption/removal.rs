//! `--without-nodes`: nodes go for good, and all their pods are placed again.

use std::sync::Arc;

use ahash::AHashSet;
use stowage_model::{Api, Name, Node, Pod};

use super::owners::Remake;
use crate::cluster::Cluster;
use crate::text::{count, some_of};
use crate::world::World;
use crate::{Error, Remarks};

/// Deletes `nodes` with their pods, and returns the pods to create in their place.
pub fn remove(
    nodes: &[Node],
    world: &World,
    cluster: &mut Cluster<'_>,
    remarks: &mut Remarks,
) -> Result<Vec<Arc<Pod>>, Error> {
    let names: AHashSet<&Name> = nodes.iter().map(|node| &node.name).collect();
    let mut owners = world.owners.clone();
    let mut replacements = Vec::new();
    let mut unowned = Vec::new();
    for pod in world.bound.iter().filter(|pod| pod.node.as_ref().is_some_and(|node| names.contains(node))) {
        if !pod.terminating && !cluster.belongs_to_its_node(pod) {
            replacements.push(cluster.replacement(pod)?);
            if let Remake::Never(reason) = owners.lose(pod) {
                unowned.push(format!("{pod} ({reason})"));
            }
        }
        cluster.sandbox.server.store.delete_pod(&pod.uid);
    }
    // From the last to the first, since the store closes each gap.
    for node in nodes.iter().rev() {
        cluster.sandbox.server.store.delete(&Api::NODES, "", &node.name);
    }
    remarks.warn(!unowned.is_empty(), || {
        let (number, names) = (count(unowned.len(), "pod"), some_of(unowned.iter(), 5));
        format!("nothing would really make {number} of the removed nodes again: {names}")
    });
    Ok(replacements)
}
