//! Finds out whether a binding asks for room that we have given away.
//!
//! That is so if the pod fits its node without our pods, and not with them. Only the filters that
//! [guard room](stowage_framework::Filter::GUARDS_ROOM) are asked, and nominations do not count: the other scheduler
//! has rules of its own, and would choose the same node again for ever.

use std::rc::Rc;
use std::sync::Arc;

use stowage_framework::{Outcome, Slot, Totals, Verdict};
use stowage_model::Pod;

use crate::counts::DomainCount;
use crate::decide::CycleContext;
use crate::equivalence::{Check, Plan};
use crate::pod_info::PodInfo;
use crate::transaction::Transaction;

/// Why a binding is to be refused.
pub(super) struct Conflict {
    pub message: String,
    /// The pods of ours that are in the way.
    pub ours: Vec<Arc<Pod>>,
    /// All of those are bound, so another scheduler can see them.
    pub is_visible: bool,
}

/// What the filters have against a node.
#[derive(Default)]
struct Objections {
    /// In the words of the first that objects.
    reason: Option<String>,
    /// One objects to what is on the node itself.
    on_node: bool,
    /// The counts that are too high in the node's domain.
    counts: Vec<Rc<DomainCount>>,
}

/// A pod that cannot be judged, as when a plugin panics, has no conflict.
pub(super) fn find(pod: &Arc<Pod>, slot: Slot, transaction: &mut Transaction<'_>) -> Option<Conflict> {
    let info = PodInfo::alone(Arc::clone(pod), transaction.evaluator().settings().profile_of(pod).unwrap_or(0));
    let plan = transaction.derive_for_room(&info);
    if plan.refusal.is_some() {
        return None;
    }
    let judge = |transaction: &mut Transaction<'_>| {
        transaction.ready_counts(&plan);
        transaction.decide(&info, &plan, |_, cycle| objections(cycle, &plan, slot)).ok()
    };
    let found = judge(transaction).filter(|found| found.reason.is_some())?;

    // An approved binding may have failed, which its scheduler would know and we would not. So those are lifted too.
    let (cache, settings) = (transaction.cache(), transaction.evaluator().settings());
    let mut pods = in_the_way(&found, slot, transaction);
    // The oldest first, as far as versions tell. A node keeps its pods in no fixed order.
    pods.sort_unstable_by(|a, b| (a.version, &a.uid).cmp(&(b.version, &b.uid)));
    let (ours, mut approved): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| settings.profile_of(pod).is_some());
    approved.retain(|pod| cache.is_stand_in(&pod.uid));
    if ours.is_empty() {
        return None;
    }
    let is_visible = ours.iter().all(|pod| cache.placed(&pod.uid).is_some_and(|placed| !placed.assumed));
    let mut lifted = Vec::new();
    for other in ours.iter().rev().chain(approved.iter().rev()) {
        lifted.push((other, transaction.savepoint()));
        transaction.evict(other);
    }
    if judge(transaction)?.reason.is_some() {
        return None;
    }

    // The pods go back one by one, to name the one that takes the last room.
    while let Some((other, savepoint)) = lifted.pop() {
        transaction.roll_back(savepoint);
        if let Some(reason) = judge(transaction)?.reason {
            let node = &transaction.cache().node(slot).name;
            let message = format!("pod {pod} no longer fits node {node}, since pod {other} came first: {reason}");
            return Some(Conflict { message, ours: ours.clone(), is_visible });
        }
    }
    None
}

fn objections(cycle: CycleContext<'_>, plan: &Plan, slot: Slot) -> Objections {
    let mut found = Objections::default();
    let mut verdict = Verdict::with_reasons();
    for step in &plan.filters {
        match plan.enter(step) {
            Check::Node(column) => {
                verdict.reset();
                column.rule.check(cycle.cache.nodes().node_ref(slot, cycle.cache.store()), &mut verdict);
                if matches!(verdict.outcome(), Outcome::Rejected | Outcome::Hopeless) {
                    found.on_node = true;
                    found.note(&verdict);
                }
            }
            Check::Counts(rule, places) => {
                let counts = &plan.counts[places.clone()];
                let totals: Vec<Totals> = counts.iter().map(|count| count.figures().totals()).collect();
                for (index, count) in counts.iter().enumerate() {
                    verdict.reset();
                    rule.check(index, count.figures().at(slot), &totals, &mut verdict);
                    if verdict.outcome() == Outcome::Rejected {
                        found.counts.push(Rc::clone(count));
                        found.note(&verdict);
                    }
                }
            }
        }
    }
    found
}

impl Objections {
    fn note(&mut self, verdict: &Verdict) {
        self.reason.get_or_insert_with(|| verdict.findings()[0].reason.clone());
    }
}

/// Every pod, of any scheduler, that may be a cause of the objections.
fn in_the_way(found: &Objections, slot: Slot, transaction: &Transaction<'_>) -> Vec<Arc<Pod>> {
    let cache = transaction.cache();
    if found.counts.is_empty() {
        return cache.state(slot).pods().to_vec();
    }
    let mut pods = Vec::new();
    for other in cache.nodes().live().iter() {
        let near: Vec<_> = found.counts.iter().filter(|count| count.figures().share_domain(slot, other)).collect();
        let takes_room = found.on_node && other == slot;
        if takes_room || !near.is_empty() {
            let counts = |pod: &&Arc<Pod>| takes_room || near.iter().any(|count| count.weight(pod) > 0);
            pods.extend(cache.state(other).pods().iter().filter(counts).cloned());
        }
    }
    pods
}
