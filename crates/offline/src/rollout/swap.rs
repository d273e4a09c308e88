//! The pods of a StatefulSet or a DaemonSet, each of which has its own ordinal or node.

use std::sync::Arc;

use ahash::AHashMap;
use stowage_model::{Name, Pod, Uid};

use super::strategy::Strategy;
use crate::cluster::Cluster;
use crate::controllers::target_node;

/// A new pod, and the old one of its ordinal or node.
pub struct Swap {
    pub old: Option<Uid>,
    pub new: Arc<Pod>,
    /// The strategy leaves the old pod alone.
    pub stays: bool,
}

impl Swap {
    /// Whether the rollout is to create the new pod.
    pub fn is_due(&self, cluster: &Cluster<'_>) -> bool {
        !self.stays && !cluster.lacks_node_of_daemon(&self.new)
    }
}

/// A swap for each of the `new` pods, and the old pods that have no place any more.
pub fn pair(strategy: Strategy, old: &[Arc<Pod>], new: &[Arc<Pod>]) -> (Vec<Swap>, Vec<Uid>) {
    let place = |pod: &Pod| -> Option<Name> {
        match strategy {
            Strategy::Deployment(_) | Strategy::BlueGreen => None,
            Strategy::StatefulSet { .. } => Some(pod.name.clone()),
            Strategy::DaemonSet(_) => target_node(pod).cloned(),
        }
    };
    let mut by_place: AHashMap<Name, &Uid> = old.iter().filter_map(|pod| Some((place(pod)?, &pod.uid))).collect();
    let mut swaps = Vec::new();
    for (index, new) in new.iter().enumerate() {
        let old = place(new).and_then(|place| by_place.remove(&place)).cloned();
        let is_exempt = match strategy {
            Strategy::StatefulSet { partition, .. } => index < partition,
            other => other == Strategy::DaemonSet(None),
        };
        swaps.push(Swap { stays: is_exempt && old.is_some(), old, new: Arc::clone(new) });
    }
    let surplus = old.iter().filter(|pod| place(pod).is_some_and(|place| by_place.contains_key(&place)));
    (swaps, surplus.map(|pod| pod.uid.clone()).collect())
}
