//! The DaemonSet controller: it replaces old pods node by node.

use std::collections::VecDeque;
use std::sync::Arc;

use super::strategy::Pace;
use super::swap::Swap;
use crate::Error;
use crate::cluster::Cluster;

pub struct RollingDaemonSet<'a> {
    pace: Pace,
    waiting: VecDeque<&'a Swap>,
    /// The nodes whose turn has come, and whose new pod is yet to be created.
    begun: Vec<&'a Swap>,
    /// The nodes whose new pod is not ready yet.
    starting: Vec<&'a Swap>,
}

impl<'a> RollingDaemonSet<'a> {
    pub fn new(pace: Pace, swaps: &'a [Swap], cluster: &Cluster<'_>) -> Self {
        // A DaemonSet has no pod for a node that was removed.
        let swaps = swaps.iter().filter(|swap| swap.is_due(cluster));
        // A node without a ready pod has nothing to lose, and waits for no turn.
        let (waiting, begun): (Vec<_>, _) = swaps.partition(|swap| swap.old.iter().any(|old| cluster.is_ready(old)));
        Self { pace, waiting: waiting.into(), begun, starting: Vec::new() }
    }

    /// Moves on to as many nodes as it may, and returns whether nothing is left to do.
    pub fn act(&mut self, cluster: &mut Cluster<'_>) -> Result<bool, Error> {
        let surges = self.pace.max_surge > 0;
        let started: Vec<_> = self.starting.extract_if(.., |swap| cluster.is_ready(&swap.new.uid)).collect();
        started.iter().flat_map(|swap| &swap.old).for_each(|old| cluster.delete(old));

        let under_way = self.begun.iter().chain(&self.starting);
        let turns = if surges {
            self.pace.max_surge.saturating_sub(under_way.filter(|swap| swap.old.is_some()).count())
        } else {
            self.pace.max_unavailable.saturating_sub(under_way.count())
        };
        self.begun.extend(self.waiting.drain(..turns.min(self.waiting.len())));

        for swap in std::mem::take(&mut self.begun) {
            match swap.old.as_ref().filter(|old| !surges && cluster.current(old).is_some()) {
                Some(old) => {
                    cluster.delete(old);
                    self.begun.push(swap);
                }
                None => {
                    cluster.create(&[Arc::clone(&swap.new)])?;
                    self.starting.push(swap);
                }
            }
        }
        Ok(self.waiting.is_empty() && self.begun.is_empty() && self.starting.is_empty())
    }
}
