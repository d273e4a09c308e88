//! Which of two units comes first for held room. Between two queues priority does not count.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::SystemTime;

use stowage_framework::{Contender, Waiter};

#[inline]
fn are_in_two_queues(a: &Contender, b: &Contender) -> bool {
    a.queue.is_some() && b.queue.is_some() && a.queue != b.queue
}

/// The greater is earlier.
fn within_a_queue(unit: &Contender) -> (i32, bool, Reverse<SystemTime>) {
    (unit.priority, unit.has_started, Reverse(unit.since))
}

fn between_queues(unit: &Contender) -> (bool, bool, Reverse<SystemTime>) {
    (unit.has_started, unit.entitlement.is_guaranteed, Reverse(unit.since))
}

#[inline]
pub(super) fn is_earlier(a: &Contender, b: &Contender) -> bool {
    if are_in_two_queues(a, b) { between_queues(a) > between_queues(b) } else { within_a_queue(a) > within_a_queue(b) }
}

#[inline]
pub(super) fn outranks(a: &Contender, b: &Contender) -> bool {
    a.priority > b.priority && !are_in_two_queues(a, b)
}

/// Whether `holder` is sure to be allowed to evict `pod` once that runs.
#[inline]
pub(super) fn may_evict(holder: &Contender, pod: &Contender) -> bool {
    holder.preempts
        && match (holder.queue, pod.queue) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                holder.entitlement.is_guaranteed && pod.entitlement.is_reclaimable
            }
            (Some(_), None) => pod.priority < holder.priority.min(0),
            _ => pod.priority < holder.priority,
        }
}

/// The places of `waiters`, the earliest first. Each queue keeps its own order, and competes with its first unit.
pub(super) fn earliest_first(waiters: &[Waiter]) -> Vec<usize> {
    let unit = |at: usize| &waiters[at].contender;
    let mut lines = BTreeMap::<_, Vec<usize>>::new();
    (0..waiters.len()).for_each(|at| lines.entry(unit(at).queue).or_default().push(at));
    // Each line has its first unit at the end.
    lines.values_mut().for_each(|line| line.sort_unstable_by_key(|at| (within_a_queue(unit(*at)), Reverse(*at))));
    let mut unqueued = lines.remove(&None).unwrap_or_default();
    let head = |line: &mut Vec<usize>| line.pop().map(|at| (between_queues(unit(at)), Reverse(at)));
    let mut heads: BinaryHeap<_> = lines.values_mut().filter_map(head).collect();

    let mut order = Vec::with_capacity(waiters.len());
    while let Some((_, Reverse(queued))) = heads.pop() {
        order.extend(std::iter::from_fn(|| unqueued.pop_if(|other| is_earlier(unit(*other), unit(queued)))));
        order.push(queued);
        heads.extend(lines.get_mut(&unit(queued).queue).and_then(head));
    }
    order.extend(unqueued.into_iter().rev());
    order
}
