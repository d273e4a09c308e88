//! The Deployment controller's rolling update, with the ReplicaSet controller's choice of pods to delete.

use std::cmp::Reverse;
use std::sync::Arc;

use ahash::AHashMap;
use stowage_model::{Name, Pod, Uid};

use super::strategy::Pace;
use crate::Error;
use crate::claims::Renew;
use crate::cluster::Cluster;

pub struct RollingDeployment<'a> {
    /// None if all the new pods come before any old one goes.
    pace: Option<Pace>,
    old: Vec<Uid>,
    /// One for each replica.
    new: &'a [Arc<Pod>],
    created: usize,
}

impl<'a> RollingDeployment<'a> {
    /// If the number of replicas changes with the template, the controller first scales the old ReplicaSet to it.
    pub fn start(
        pace: Option<Pace>,
        old: &[Arc<Pod>],
        new: &'a [Arc<Pod>],
        cluster: &mut Cluster<'_>,
    ) -> Result<Self, Error> {
        let mut rolling = Self { pace, old: old.iter().map(|pod| pod.uid.clone()).collect(), new, created: 0 };
        rolling.delete_old(old.len().saturating_sub(new.len()), cluster);
        if let Some(sample) = old.last() {
            for number in old.len()..new.len() {
                let pod = cluster.copy(sample, format!("{}-{number}", sample.name).into(), Renew::Generated)?;
                rolling.old.push(pod.uid.clone());
                cluster.create(&[pod])?;
            }
        }
        Ok(rolling)
    }

    /// Scales both ReplicaSets as far as the pods that are ready allow, and returns whether nothing is left to do.
    pub fn act(&mut self, cluster: &mut Cluster<'_>) -> Result<bool, Error> {
        let replicas = self.new.len();
        self.old.retain(|uid| cluster.current(uid).is_some());
        self.create_new(cluster)?;
        // Old pods that are not ready go first, and cost no availability, so all the old ones count here.
        let ready = self.new[..self.created].iter().filter(|pod| cluster.is_ready(&pod.uid)).count();
        let spare = match self.pace {
            Some(pace) => (self.old.len() + ready).saturating_sub(replicas.saturating_sub(pace.max_unavailable)),
            None if ready == replicas => self.old.len(),
            None => 0,
        };
        self.delete_old(spare, cluster);
        self.create_new(cluster)?;
        Ok(self.old.is_empty() && self.created == replicas)
    }

    fn create_new(&mut self, cluster: &mut Cluster<'_>) -> Result<(), Error> {
        let most = self.new.len().saturating_add(self.pace.map_or(usize::MAX, |pace| pace.max_surge));
        let wanted = most.saturating_sub(self.old.len()).clamp(self.created, self.new.len());
        cluster.create(&self.new[self.created..wanted])?;
        self.created = wanted;
        Ok(())
    }

    /// Deletes first the pods without a node, then the unready, the cheap, those that share a node, and the young.
    fn delete_old(&mut self, count: usize, cluster: &mut Cluster<'_>) {
        if count == 0 {
            return;
        }
        let mut old: Vec<_> = self.old.iter().filter_map(|uid| cluster.current(uid)).collect();
        let new = self.new[..self.created].iter().filter_map(|pod| cluster.current(&pod.uid));
        let mut on_node = AHashMap::<Option<&Name>, usize>::new();
        for pod in old.iter().copied().chain(new) {
            *on_node.entry(pod.node.as_ref()).or_default() += 1;
        }
        old.sort_by_cached_key(|pod| {
            let cost = cluster.traits.of(&pod.uid).deletion_cost;
            let neighbours = on_node.get(&pod.node.as_ref()).copied();
            let started = pod.started.unwrap_or(i64::MAX);
            (pod.node.is_some(), cluster.is_ready(&pod.uid), cost, Reverse(neighbours), Reverse(started))
        });
        self.old = old.iter().map(|pod| pod.uid.clone()).collect();
        for uid in self.old.drain(..count.min(self.old.len())) {
            cluster.delete(&uid);
        }
    }
}
