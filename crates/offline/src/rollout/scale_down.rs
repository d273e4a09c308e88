//! Workloads whose manifest lowers their replicas, and leaves their template as it was.

use std::sync::Arc;

use stowage_model::{Pod, Uid};

use super::replica_set;
use crate::cluster::Cluster;
use crate::controllers::Shrunk;
use crate::input_pod::InputPod;

pub struct ScaleDown {
    pods: Vec<Uid>,
    /// How many of them must go.
    surplus: usize,
}

impl ScaleDown {
    pub fn new(Shrunk { pods: own, replicas, ordinals }: &Shrunk, pods: &[InputPod]) -> Self {
        let active = own.iter().map(|at| &pods[*at].pod).filter(|pod| !pod.terminating);
        let is_condemned = |pod: &&Arc<Pod>| {
            let ordinal = pod.name.rsplit('-').next().and_then(|last| last.parse().ok());
            ordinals.as_ref().is_none_or(|wanted| ordinal.is_some_and(|ordinal| !wanted.contains(&ordinal)))
        };
        let pods: Vec<_> = active.filter(is_condemned).map(|pod| pod.uid.clone()).collect();
        let staying = if ordinals.is_some() { 0 } else { *replicas as usize };
        Self { surplus: pods.len().saturating_sub(staying), pods }
    }

    pub fn play(&self, cluster: &mut Cluster<'_>) {
        replica_set::scale_down(&mut self.pods.clone(), self.surplus, &[], cluster);
    }
}
