//! The StatefulSet controller: it fills missing ordinals upwards, and replaces old pods downwards, one at a time.

use std::sync::Arc;

use stowage_model::{Pod, Uid};

use super::swap::Swap;
use crate::Error;
use crate::cluster::Cluster;

pub struct RollingStatefulSet {
    /// Nothing is done while any pod is not ready.
    in_order: bool,
    ordinals: Vec<Ordinal>,
}

struct Ordinal {
    pod: Option<Uid>,
    /// The new pod, until it is created.
    next: Option<Arc<Pod>>,
    /// It is below the partition.
    stays: bool,
}

impl RollingStatefulSet {
    /// `swaps` are in the order of their ordinals.
    pub fn new(in_order: bool, swaps: &[Swap]) -> Self {
        let ordinal = |swap: &Swap| Ordinal {
            pod: swap.old.clone(),
            next: (!swap.stays).then(|| Arc::clone(&swap.new)),
            stays: swap.stays,
        };
        Self { in_order, ordinals: swaps.iter().map(ordinal).collect() }
    }

    /// Takes the next step, if it may, and returns whether nothing is left to do.
    pub fn act(&mut self, cluster: &mut Cluster<'_>) -> Result<bool, Error> {
        for ordinal in &mut self.ordinals {
            if ordinal.pod.as_ref().is_none_or(|uid| cluster.current(uid).is_none())
                && let Some(next) = ordinal.next.take()
            {
                ordinal.pod = Some(next.uid.clone());
                cluster.create(&[next])?;
            }
            if self.in_order && ordinal.is_unready(cluster) {
                return Ok(false);
            }
        }
        for ordinal in self.ordinals.iter().rev().filter(|ordinal| !ordinal.stays) {
            if ordinal.next.is_some() {
                if let Some(old) = ordinal.pod.as_ref().and_then(|uid| cluster.current(uid)) {
                    cluster.delete(&old.uid.clone());
                }
                return Ok(false);
            } else if ordinal.is_unready(cluster) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Ordinal {
    fn is_unready(&self, cluster: &Cluster<'_>) -> bool {
        self.pod.as_ref().is_some_and(|uid| cluster.current(uid).is_some() && !cluster.is_ready(uid))
    }
}
