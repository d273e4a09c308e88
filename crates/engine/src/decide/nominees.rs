//! The nodes that a pod cannot have because others are nominated to them. Columns leave nominations out.

use ahash::HashMap;
use stowage_framework::facet::Mask;
use stowage_framework::{NodeSet, Outcome, Slot};

use super::{CycleContext, Judge};
use crate::cache::Cursor;
use crate::equivalence::Rules;

/// The most sets that are kept, at a bit a node each.
const MOST_KEPT: usize = 64;

/// With no more nominations than this, their nodes are judged afresh.
const FEW: usize = 2;

/// For each set of rules, the nodes with a rival nominee that the pod does not fit, as of a place in the log.
#[derive(Default)]
pub(super) struct ClosedByNominees(HashMap<(Rules, bool), (NodeSet, Cursor)>);

/// A filter failed on some node, and only the plain path can say whether that matters.
pub(super) struct FilterFailed;

impl ClosedByNominees {
    /// Takes out of `fitting` the nodes on which the pod does not fit beside its rivals.
    pub fn narrow(&mut self, judge: &Judge<'_>, fitting: &mut NodeSet) -> Result<(), FilterFailed> {
        let CycleContext { cache, plan, pod, .. } = judge.cycle;
        // Counts, holds and queues can change a node's verdict with no change on that node.
        let follows_the_log = plan.filter_counts().is_empty()
            && !plan.has_uncached_filter
            && judge.holds().is_empty()
            && cache.queue_of(&pod.uid).is_none()
            && !cache.is_nominated(&pod.uid);
        if !follows_the_log || cache.nominations().len() <= FEW {
            for slot in cache.nominated_nodes() {
                fitting.set(slot, fitting.contains(slot) && !is_closed(slot, judge)?);
            }
            return Ok(());
        }

        let key = (Rules::of(pod, plan, cache), judge.cycle.skips_improvable_filters);
        let kept = self.0.remove(&key).filter(|(closed, _)| closed.capacity() == fitting.capacity());
        let behind = kept.and_then(|(closed, cursor)| {
            Some((closed, cache.log().since(cursor, Mask::ALL, cache.nominations().len())?.collect::<Vec<_>>()))
        });
        let (mut closed, changed) =
            behind.unwrap_or_else(|| (NodeSet::with_capacity(fitting.capacity()), cache.nominated_nodes().collect()));
        for slot in changed {
            closed.set(slot, cache.nodes().live().contains(slot) && is_closed(slot, judge)?);
        }
        fitting.subtract(&closed);
        if self.0.len() >= MOST_KEPT {
            self.0.clear();
        }
        self.0.insert(key, (closed, cache.log().end()));
        Ok(())
    }
}

fn is_closed(slot: Slot, judge: &Judge<'_>) -> Result<bool, FilterFailed> {
    let CycleContext { cache, pod, .. } = judge.cycle;
    if cache.rivals(&cache.node(slot).name, pod).next().is_none() {
        return Ok(false);
    }
    match judge.outcome(slot) {
        Outcome::Failed => Err(FilterFailed),
        outcome => Ok(outcome != Outcome::Fits),
    }
}
