//! The Deployment controller's rolling update.

use std::sync::Arc;

use stowage_model::{Pod, Uid};

use super::replica_set;
use super::strategy::Pace;
use crate::Error;
use crate::claims::{self, Renew};
use crate::cluster::Cluster;

pub struct RollingDeployment<'a> {
    /// None if all the new pods come before any old one goes.
    pace: Option<Pace>,
    old: Vec<Uid>,
    /// One for each replica, of which there is at least one.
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
        self.attach_volume(cluster);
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
        Ok(self.old.is_empty() && ready == replicas)
    }

    fn create_new(&mut self, cluster: &mut Cluster<'_>) -> Result<(), Error> {
        let most = self.new.len().saturating_add(self.pace.map_or(usize::MAX, |pace| pace.max_surge));
        let wanted = most.saturating_sub(self.old.len()).clamp(self.created, self.new.len());
        cluster.create(&self.new[self.created..wanted])?;
        self.created = wanted;
        Ok(())
    }

    /// If the pods share a volume that attaches to one node, keeps the new pods on other nodes from starting.
    fn attach_volume(&self, cluster: &mut Cluster<'_>) {
        let Some(claim) = claims::attached_to_one_node(&self.new[0], cluster.store()) else { return };
        let new = || self.new[..self.created].iter().map(|pod| &pod.uid);
        let running = new().filter(|uid| cluster.is_ready(uid));
        let pods = self.old.iter().chain(running).chain(new()).filter_map(|uid| cluster.current(uid));
        let mut users = pods.filter(|pod| pod.template.claims.iter().any(|mounted| mounted.name == claim));
        let Some(attached) = users.find_map(|pod| pod.node.clone()) else { return };
        for uid in new() {
            let elsewhere = cluster.current(uid).and_then(|pod| pod.node.as_ref()).filter(|node| **node != attached);
            let cause = elsewhere.map(|node| {
                format!("it cannot start on node {node}, as the volume of its claim {claim} is attached to {attached}")
            });
            cluster.set_start_failure(uid, cause);
        }
    }

    fn delete_old(&mut self, count: usize, cluster: &mut Cluster<'_>) {
        replica_set::scale_down(&mut self.old, count, &self.new[..self.created], cluster);
    }
}
