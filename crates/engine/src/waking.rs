//! What wakes a pod that waits.

use std::time::Duration;

use stowage_framework::facet::{self, Mask};
use stowage_framework::{Facets, Outcome, Verdict};

use crate::cache::Bulletin;
use crate::decide::{CycleContext, Judge};
use crate::guard::guard;
use crate::handle::Handle;
use crate::queue::{Sample, WakeOn};

/// With more changed nodes than this, an attempt through the columns is cheaper than a look at each.
const MOST_NODES_LOOKED_AT: usize = 64;

/// Any freed room wakes a gang for a whole trial. More parked gangs than this wait so long for each of them first, or
/// steady churn would leave no turn for newer pods.
const FEW_GANGS: usize = 8;
const REST_A_GANG: Duration = Duration::from_millis(10);

/// Wakes the classes that the changes to nodes may help.
pub(crate) fn look_over_parked(handle: &mut Handle<'_>) {
    let news = handle.evaluator.cache_mut().take_news();
    let queue = handle.pods.queue_mut();
    if news.facets == Mask::NONE || queue.parked() == 0 {
        return;
    }
    let asleep: Vec<_> = queue.classes().filter(|(_, class)| class.is_asleep()).map(|(id, _)| id).collect();
    let gangs = asleep.iter().filter(|id| matches!(queue.class(**id).watch, WakeOn::Room(_))).count();
    let gangs_rest = (gangs > FEW_GANGS).then(|| handle.now + REST_A_GANG * gangs as u32);
    for class in asleep {
        let helped = match &queue.class(class).watch {
            WakeOn::Nothing => None,
            WakeOn::Message => news.facets.meets(facet::Name::MASK).then_some(false),
            WakeOn::Room(also) => Some(news.frees_room || news.facets.meets(*also)),
            WakeOn::Fit(Sample { pod, plan, since }) => {
                handle.evaluator.cache_mut().ready_counts(plan.filter_counts());
                let cycle = handle.evaluator.context(pod, plan);
                guard(|| is_helped(cycle, *since, queue.class(class).is_outdated(), &news)).unwrap_or(Some(true))
            }
        };
        let rest = gangs_rest.filter(|_| matches!(queue.class(class).watch, WakeOn::Room(_)));
        match helped {
            Some(true) if let Some(until) = rest => queue.wake_by(class, until),
            Some(true) => queue.wake(class),
            Some(false) => queue.outdate(class),
            None => {}
        }
    }
    queue.tick(handle.now);
}

/// Whether the changes may let the pod fit or preempt; `None` if they touch nothing that its plugins read.
fn is_helped(cycle: CycleContext<'_>, since: u64, is_outdated: bool, news: &Bulletin) -> Option<bool> {
    let (counts, nodes) = (cycle.plan.filter_counts(), cycle.cache.nodes());
    let regrouped = news.facets.meets(facet::Labels::MASK | facet::Taints::MASK);
    let is_nominated = cycle.cache.nominations().node_of(&cycle.pod.uid).is_some();
    if counts.iter().any(|count| regrouped || count.has_moved_since(since))
        || (is_nominated && cycle.nominated.is_none())
    {
        return Some(true);
    }
    let preempts = !is_nominated && cycle.can_preempt();
    let mut reads = cycle.plan.facets | facet::Name::MASK;
    if preempts || is_nominated || !counts.is_empty() {
        reads |= facet::Pods::MASK | facet::Objects::MASK;
    }
    // A class with a current message was refused on reads that are all cited.
    if !is_outdated && !news.touches_message {
        reads = reads.without(facet::Objects::MASK);
    }
    let slots = || news.nodes.iter().filter(|(_, facets)| facets.meets(reads)).map(|(slot, _)| *slot);
    let (judge, mut verdict) = (Judge::new(cycle), Verdict::default());
    let helps = |slot| {
        cycle.nominated == Some(slot)
            || (nodes.live().contains(slot) && {
                judge.judge(slot, &mut verdict);
                match verdict.outcome() {
                    Outcome::Fits | Outcome::Failed => true,
                    Outcome::Rejected => preempts && judge.proposal(slot).is_some(),
                    Outcome::Hopeless => false,
                }
            })
    };
    news.facets.meets(reads).then(|| slots().nth(MOST_NODES_LOOKED_AT).is_some() || slots().any(helps))
}
