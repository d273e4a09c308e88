//! What wakes a pod that waits.

use std::time::Duration;

use stowage_framework::facet::{self, Mask};
use stowage_framework::{Facets, Outcome, Verdict};

use super::Engine;
use crate::cache::Bulletin;
use crate::decide::{CycleContext, Judge};
use crate::guard::guard;
use crate::queue::{PodId, Sample, WakeOn};

/// With more changed nodes than this, an attempt through the columns is cheaper than a look at each.
const MOST_NODES_LOOKED_AT: usize = 64;

/// Any freed room wakes a gang for a whole trial. More parked gangs than this wait so long for each of them first, or
/// steady churn would leave no turn for newer pods.
const FEW_GANGS: usize = 8;
const REST_A_GANG: Duration = Duration::from_millis(10);

impl Engine {
    /// Tells the parked classes and the assumed pods of the objects that have changed.
    pub(super) fn pass_on_reads(&mut self) {
        while let Some(read) = self.cache.news.reads.pop() {
            self.queue.dissolve_readers(read);
            while let Some(&(_, id)) = self.flight_readers.range((read, 0)..=(read, PodId::MAX)).next() {
                self.flight_readers.remove(&(read, id));
                self.outbox.push_back(id);
            }
        }
    }

    /// Wakes the classes that the changes to nodes may help.
    pub(super) fn look_over_parked(&mut self) {
        let news = self.cache.news.take();
        if news.facets == Mask::NONE || self.queue.parked() == 0 {
            return;
        }
        let asleep: Vec<_> = self.queue.classes().filter(|(_, class)| class.is_asleep()).map(|(id, _)| id).collect();
        let gangs = asleep.iter().filter(|id| matches!(self.queue.class(**id).watch, WakeOn::Room(_))).count();
        let gangs_rest = (gangs > FEW_GANGS && !self.settings.offline).then(|| self.now + REST_A_GANG * gangs as u32);
        for class in asleep {
            let helped = match &self.queue.class(class).watch {
                WakeOn::Nothing => None,
                WakeOn::Message => news.facets.meets(facet::Name::MASK).then_some(false),
                WakeOn::Room(also) => Some(news.frees_room || news.facets.meets(*also)),
                WakeOn::Fit(Sample { pod, plan, since }) => {
                    self.cache.count_index.ready(plan.filter_counts(), &self.cache.nodes);
                    let cycle =
                        CycleContext::new(pod, plan, &self.settings, &self.cache, &self.gangs, &self.being_evicted);
                    guard(|| is_helped(cycle, *since, self.queue.class(class).is_outdated(), &news))
                        .unwrap_or(Some(true))
                }
            };
            let rest = gangs_rest.filter(|_| matches!(self.queue.class(class).watch, WakeOn::Room(_)));
            match helped {
                Some(true) if let Some(until) = rest => self.queue.wake_by(class, until),
                Some(true) => self.queue.wake(class),
                Some(false) => self.queue.outdate(class),
                None => {}
            }
        }
        self.queue.tick(self.now);
    }
}

/// Whether the changes may let the pod fit or preempt; `None` if they touch nothing that its plugins read.
fn is_helped(cycle: CycleContext<'_>, since: u64, is_outdated: bool, news: &Bulletin) -> Option<bool> {
    let (counts, nodes) = (cycle.plan.filter_counts(), &cycle.cache.nodes);
    let regrouped = news.facets.meets(facet::Labels::MASK | facet::Taints::MASK);
    let is_nominated = cycle.cache.nominations.node_of(&cycle.pod.uid).is_some();
    if counts.iter().any(|count| regrouped || count.stamp.get() > since) || (is_nominated && cycle.nominated.is_none())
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
