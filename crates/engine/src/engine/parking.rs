//! Pods that must wait: what they are told, and what wakes them.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use stowage_framework::facet::{self, Mask};
use stowage_framework::host::{Read, Stage};
use stowage_framework::{Facets, Outcome, Verdict};
use stowage_model::Condition;

use super::Engine;
use crate::cache::Bulletin;
use crate::decide::{Case, Judge};
use crate::gangs::GangKey;
use crate::guard::guard;
use crate::queue::{ClassId, Order, PodId, Sample, Watch};
use crate::{Command, Report, Time};

/// With more changed nodes than this, an attempt through the columns is cheaper than a look at each.
const MOST_NODES_LOOKED_AT: usize = 64;

/// Any freed room wakes a gang for a whole trial. More parked gangs than this wait so long for each of them first, or
/// steady churn would leave no turn for newer pods.
const FEW_GANGS: usize = 8;
const REST_A_GANG: Duration = Duration::from_millis(10);

impl Engine {
    pub(super) fn order(&self, id: PodId) -> Order {
        let entry = &self.pending[id];
        let rank = match self.settings.profiles[0].stages().first().map(|enabled| &enabled.stage) {
            // A panic here will show again, with a message, when the pod is tried.
            Some(Stage::Sort(sort)) => guard(|| sort.rank(&entry.pod)).unwrap_or(i64::MIN),
            _ => 0,
        };
        let first = GangKey::of(&entry.pod).and_then(|key| self.gangs.get(&key)).is_some_and(|members| members.partial);
        Order { first: Reverse(first), rank: Reverse(rank), arrival: entry.arrival, id }
    }

    pub(super) fn requeue(&mut self, id: PodId) {
        self.queue.push(self.order(id));
    }

    /// Counts an error, and returns when the pod may be tried again.
    pub(super) fn count_failure(&mut self, id: PodId) -> Time {
        let entry = &mut self.pending[id];
        let delay = self.settings.initial_backoff.saturating_mul(1 << entry.failures.min(30));
        entry.failures = entry.failures.saturating_add(1);
        self.now + delay.min(self.settings.max_backoff)
    }

    /// Reports `condition`, and has the pod tried again after a delay.
    pub(super) fn back_off(&mut self, id: PodId, condition: Condition) {
        (self.pending[id].answer, self.pending[id].class) = (None, 0);
        self.report(id, Some(condition));
        let until = self.count_failure(id);
        self.queue.delay(self.order(id), until);
    }

    /// Brings the pod's nomination, and its condition if one is given, to the cluster, unless they are there.
    pub(super) fn report(&mut self, id: PodId, condition: Option<Condition>) {
        let entry = &mut self.pending[id];
        let nominated_node = match &entry.flight {
            Some(flight) => flight.is_slow.then(|| flight.node.clone()),
            None => self.cache.nominations.node_of(&entry.pod.uid).cloned(),
        };
        let seen = (!entry.touched).then(|| (entry.pod.condition.clone(), entry.pod.nominated_node.clone()));
        let old = entry.reported.take().map(|status| *status).or(seen);
        // A report replaces an unsent one, so it must repeat that one's condition.
        let condition = condition.or_else(|| old.as_ref()?.0.clone());
        let status = (condition, nominated_node);
        if old.as_ref() != Some(&status) {
            let (condition, nominated_node) = status.clone();
            self.commands.push(Command::Report(Report { pod: Arc::clone(&entry.pod), condition, nominated_node }));
        }
        (entry.touched, entry.reported) = (true, Some(Box::new(status)));
    }

    /// Whether a pod that is going back to `class` needs a fresh message.
    pub(super) fn must_speak(&self, id: PodId, class: ClassId) -> bool {
        let class = self.queue.class(class);
        self.pending[id].class != class.serial || self.now >= class.quiet_until
    }

    /// Parks pods with the class's current `condition`, or with the ones that they have.
    pub(super) fn park(&mut self, ids: &[PodId], class: ClassId, mut reads: &[Read], condition: Option<Condition>) {
        let untold: Vec<_> = ids.iter().copied().filter(|id| self.must_speak(*id, class)).collect();
        for &id in ids {
            self.pending[id].answer = None;
            self.queue.park(self.order(id), class, std::mem::take(&mut reads));
        }
        let parked = self.queue.class(class);
        let (serial, due) = (parked.serial, self.now >= parked.quiet_until);
        let Some(condition) = condition else {
            if !matches!(parked.watch, Watch::Nothing) {
                self.queue.outdate(class);
            }
            return;
        };
        let others_differ = parked.told.as_ref() != Some(&condition);
        for member in if due { parked.members().collect() } else { untold } {
            self.pending[member].class = serial;
            self.report(member, Some(condition.clone()));
        }
        if due {
            self.queue.spoke(class, condition, self.now);
        } else if others_differ {
            self.queue.outdate(class);
        }
    }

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
        let gangs = asleep.iter().filter(|id| matches!(self.queue.class(**id).watch, Watch::Room(_))).count();
        let gangs_rest = (gangs > FEW_GANGS && !self.settings.offline).then(|| self.now + REST_A_GANG * gangs as u32);
        for class in asleep {
            let helped = match &self.queue.class(class).watch {
                Watch::Nothing => None,
                Watch::Message => news.facets.meets(facet::Name::MASK).then_some(false),
                Watch::Room(also) => Some(news.frees_room || news.facets.meets(*also)),
                Watch::Fit(Sample { pod, plan, since }) => {
                    let cache = &mut self.cache;
                    cache.census.ready(plan.filter_tallies(), &cache.nodes);
                    let case = Case {
                        pod,
                        plan,
                        profile: &self.settings.profiles[plan.profile],
                        cache,
                        gangs: &self.gangs,
                        doomed: &self.doomed,
                        nominated: cache.nominations.node_of(&pod.uid).and_then(|node| cache.nodes.names().get(node)),
                        advice: None,
                    };
                    guard(|| is_helped(case, *since, self.queue.class(class).is_outdated(), &news))
                        .unwrap_or(Some(true))
                }
            };
            let rest = gangs_rest.filter(|_| matches!(self.queue.class(class).watch, Watch::Room(_)));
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
fn is_helped(case: Case<'_>, since: u64, is_outdated: bool, news: &Bulletin) -> Option<bool> {
    let (tallies, nodes) = (case.plan.filter_tallies(), &case.cache.nodes);
    let regrouped = news.facets.meets(facet::Labels::MASK | facet::Taints::MASK);
    let is_nominated = case.cache.nominations.node_of(&case.pod.uid).is_some();
    if tallies.iter().any(|tally| regrouped || tally.stamp.get() > since) || (is_nominated && case.nominated.is_none())
    {
        return Some(true);
    }
    let preempts = !is_nominated && case.can_preempt();
    let mut reads = case.plan.facets | facet::Name::MASK;
    if preempts || is_nominated || !tallies.is_empty() {
        reads |= facet::Pods::MASK | facet::Objects::MASK;
    }
    // A class with a current message was refused on reads that are all cited.
    if !is_outdated && !news.touches_message {
        reads = reads.without(facet::Objects::MASK);
    }
    let slots = || news.nodes.iter().filter(|(_, facets)| facets.meets(reads)).map(|(slot, _)| *slot);
    let (judge, mut verdict) = (Judge::new(case), Verdict::default());
    let helps = |slot| {
        case.nominated == Some(slot)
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
