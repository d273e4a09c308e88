//! Pods that have had room made for them on a node, by any scheduler, and are not yet placed.

use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::Slot;
use stowage_model::{Name, Pod, Uid};

use super::SchedulerCache;

#[derive(Debug, Default)]
pub(crate) struct Nominations {
    node_by_pod: HashMap<Uid, Name>,
    pods_by_node: HashMap<Name, Vec<Arc<Pod>>>,
}

impl SchedulerCache {
    pub(crate) fn is_nominated(&self, uid: &Uid) -> bool {
        self.nominations.node_of(uid).is_some()
    }

    /// The node to which a pod is nominated, if that exists.
    pub(crate) fn nominated_slot(&self, uid: &Uid) -> Option<Slot> {
        self.live_slot(self.nominations.node_of(uid)?)
    }

    /// The nodes that exist and have a nominated pod, in no fixed order.
    pub(crate) fn nominated_nodes(&self) -> impl Iterator<Item = Slot> {
        self.nominations.nodes().filter_map(|node| self.live_slot(node))
    }

    /// The pods nominated to `node` for which `pod` must leave room.
    pub(crate) fn rivals<'a>(&'a self, node: &Name, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.nominations.on(node).iter().filter(|other| other.uid != pod.uid && self.holds_against(other, pod))
    }

    /// The pods nominated to `node` whose room `pod` may take.
    pub(crate) fn overruled_by<'a>(
        &'a self,
        node: &Name,
        pod: &'a Pod,
    ) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.nominations.on(node).iter().filter(|other| !self.holds_against(other, pod))
    }

    /// Kubernetes' rule for `nominatedNodeName`, which every scheduler on the cluster must share. Queues may ask more.
    fn holds_against(&self, nominee: &Pod, pod: &Pod) -> bool {
        nominee.spec().priority >= pod.spec().priority
            || (self.queue_of(&pod.uid).is_some()
                && self.ask_accounts(|accounts| accounts.respects_nomination(pod, nominee)) == Some(true))
    }
}

impl Nominations {
    pub fn len(&self) -> usize {
        self.node_by_pod.len()
    }

    pub fn node_of(&self, uid: &Uid) -> Option<&Name> {
        self.node_by_pod.get(uid)
    }

    /// The pod with this UID and its node, if it is nominated.
    pub fn of(&self, uid: &Uid) -> Option<(&Arc<Pod>, &Name)> {
        let node = self.node_of(uid)?;
        Some((self.on(node).iter().find(|pod| pod.uid == *uid)?, node))
    }

    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.node_by_pod.keys()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.pods_by_node.keys()
    }

    pub fn on(&self, node: &Name) -> &[Arc<Pod>] {
        self.pods_by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub(super) fn insert(&mut self, pod: Arc<Pod>, node: Name) {
        self.node_by_pod.insert(pod.uid.clone(), node.clone());
        // Sorted, so that their order does not depend on which transactions have taken them out and put them back.
        let pods = self.pods_by_node.entry(node).or_default();
        pods.insert(pods.partition_point(|known| known.uid < pod.uid), pod);
    }

    pub(super) fn remove(&mut self, uid: &Uid) -> Option<(Arc<Pod>, Name)> {
        if self.node_by_pod.is_empty() {
            return None;
        }
        let node = self.node_by_pod.remove(uid)?;
        let pods = self.pods_by_node.get_mut(&node)?;
        let pod = pods.remove(pods.iter().position(|pod| pod.uid == *uid)?);
        if pods.is_empty() {
            self.pods_by_node.remove(&node);
        }
        Some((pod, node))
    }
}
