//! Decides which parked units a change to the nodes may help.
//!
//! No unit waits for a periodic sweep, so a wake must never be missed. A needless one only costs an attempt. The answer
//! must not depend on which columns happen to be cached, or the cached and the plain path would take different turns.

use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::facet::{self, Mask};
use stowage_framework::{Facets, GangKey, Member, MemberState, NodeState, Outcome, Slot, Verdict};
use stowage_model::{Pod, Resources};

use crate::cache::{Bulletin, NodeChange, SchedulerCache};
use crate::decide::{CycleContext, Judge, most_room};
use crate::equivalence::Rules;
use crate::evaluator::Evaluator;
use crate::gang;
use crate::guard::guard;
use crate::pending::PendingPods;
use crate::protocol::Time;
use crate::queue::{Class, Sample, WakeOn};

/// With more changed nodes than this, an attempt through the columns is cheaper than a look at each.
const MOST_NODES_LOOKED_AT: usize = 64;

/// What the changes mean for one parked class.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    None,
    /// It still does not fit, but its message may be wrong by now.
    Outdates,
    MayHelp,
}

impl Effect {
    fn helps_if(may_help: bool) -> Self {
        if may_help { Self::MayHelp } else { Self::Outdates }
    }
}

/// The effects of one bulletin on pods, by their rules and by whether their message was out of date. Many owners'
/// classes have the same rules.
type Effects = HashMap<(Rules, bool), Effect>;

/// The nodes of one bulletin. Their size shows that most hopeless classes stay so, at far less cost than a trial.
struct ChangedNodes<'a> {
    nodes: Vec<&'a NodeState>,
    /// By a priority ceiling, each node's [`most_room`].
    rooms: HashMap<i64, Vec<Resources>>,
}

impl<'a> ChangedNodes<'a> {
    /// Gives nothing on the plain path, or if a class may wake without a look at the nodes.
    fn of(news: &Bulletin, evaluator: &'a mut Evaluator) -> Option<Self> {
        if !evaluator.decider_mut().is_cached() || news.touches_accounts || news.nodes.len() > MOST_NODES_LOOKED_AT {
            return None;
        }
        let cache = evaluator.cache();
        let live = news.nodes.iter().filter(|change| cache.nodes().live().contains(change.slot));
        Some(Self { nodes: live.map(|change| cache.state(change.slot)).collect(), rooms: HashMap::default() })
    }

    /// Whether the class needs no further look: its message is known to be out of date, and no eviction would help it here.
    fn are_too_small_for(&mut self, class: &Class) -> bool {
        let WakeOn::Fit(sample, prospect) = class.wake_on() else { return false };
        if !class.is_outdated() || class.rules().is_none() || counts_moved(sample) {
            return false;
        }
        let ceiling = prospect.priority_ceiling;
        let rooms = self.rooms.entry(ceiling);
        let rooms = rooms.or_insert_with(|| self.nodes.iter().map(|node| most_room(node, ceiling)).collect());
        !rooms.iter().any(|room| prospect.fits_in(room))
    }
}

/// Takes the cache's news, and wakes each class that it may help. All of them are woken before the next attempt, so
/// freed room goes to the earliest unit that can use it. Returns how many gangs were woken.
pub(crate) fn look_over_parked(pods: &mut PendingPods, evaluator: &mut Evaluator, now: Time) -> usize {
    if pods.queue().parked() == 0 {
        evaluator.cache_mut().drop_news();
        return 0;
    }
    let news = evaluator.cache_mut().take_news();
    if news.facets == Mask::NONE && !news.touches_accounts {
        return 0;
    }
    // Most news is of this kind, and a look at each class's plan would delay the binding that caused it.
    let only_takes_room =
        !(news.frees_room || news.touches_accounts || news.alters_pod || news.facets.meets(facet::Objects::MASK));
    let is_unmoved = |class: &Class| only_takes_room && class.is_outdated() && class.needs_freed_room();
    let mut changed = ChangedNodes::of(&news, evaluator);
    let mut is_out_of_reach = |class: &Class| changed.as_mut().is_some_and(|nodes| nodes.are_too_small_for(class));
    let asleep = pods.queue().classes();
    let asleep = asleep.filter(|(_, class)| class.is_asleep() && !is_unmoved(class) && !is_out_of_reach(class));
    let asleep: Vec<_> = asleep.map(|(id, _)| id).collect();
    let (mut gangs, mut known) = (0, Effects::default());
    for id in asleep {
        let class = pods.queue().class(id);
        match effect_on(class, &news, &mut known, pods, evaluator) {
            Effect::None => {}
            Effect::Outdates => pods.outdate(id, now),
            Effect::MayHelp => {
                gangs += usize::from(matches!(class.wake_on(), WakeOn::RoomForOneOf(_) | WakeOn::AnyRoom { .. }));
                pods.wake(id);
            }
        }
    }
    pods.tick(now);
    gangs
}

/// The member `changed` has come, gone, been placed or left its node. The gang's waiting unit tries again; and members
/// that were waiting singly form one, if the gang has fallen below its minimum.
pub(crate) fn gang_changed(key: &GangKey, changed: &Pod, pods: &mut PendingPods, cache: &SchedulerCache) {
    let is_coming = |member: &Member| member.state.is_placed() || member.state == MemberState::Pending;
    if pods.gang_id(key).is_none()
        && let Some(indexed) = cache.store().gangs().get(key).filter(|it| it.gang.count(MemberState::Pending) > 0)
        // The rest of a gang that has started goes before all, so it cannot wait for its members' own turns.
        && (indexed.gang.placed() > 0 || !cache.member(&changed.uid).is_some_and(|(_, member)| is_coming(member)))
        && let Some(pending) = indexed.gang.members().iter().find(|member| member.state == MemberState::Pending)
        && !gang::is_placed_singly(&pending.pod, cache)
    {
        pods.gather(&indexed.gang);
    }
    if let Some(unit) = pods.gang_id(key) {
        pods.activate_gang(unit, cache);
    }
}

#[expect(clippy::mutable_key_type, reason = "rules are hashed by their inputs, and not by what their columns hold")]
fn effect_on(
    class: &Class,
    news: &Bulletin,
    known: &mut Effects,
    pods: &PendingPods,
    evaluator: &mut Evaluator,
) -> Effect {
    let Some(first) = class.members().next() else { return Effect::None };
    // Holds and queues know pods apart that are alike to every filter. The first has the best chance.
    let lone = first.pod().map(|id| pods.pod(id));
    if news.touches_accounts && is_helped_by_accounts(class, pods.leader(first), evaluator.cache()) {
        return Effect::MayHelp;
    }
    // Only holds and queues can tell two such classes apart.
    let is_shared = evaluator.cache().holds().is_empty() && evaluator.cache().accounts().is_none();
    let mut judge = |sample: &Sample, effect: &dyn Fn(CycleContext<'_>) -> Effect| {
        evaluator.cache_mut().ready_counts(sample.plan.filter_counts());
        let cycle = evaluator.context(lone.unwrap_or(&sample.pod), &sample.plan);
        // A panic will show again in the attempt, which reports it.
        guard(|| if counts_moved(sample) { Effect::MayHelp } else { effect(cycle) }).unwrap_or(Effect::MayHelp)
    };
    match class.wake_on() {
        WakeOn::Nothing => Effect::None,
        WakeOn::Admission { refusal, members, sample } => judge(sample, &|cycle| {
            let unit = lone.map_or(&members[..], std::slice::from_ref);
            let is_nominated = cycle.cache.is_nominated(&cycle.pod.uid);
            // A nominee waits only while the evictions under way will do; another, only while none would help.
            let may_evict = || cycle.victims_for_admission(unit, &[]).map_or(is_nominated, |it| !it.is_empty());
            let may_help = cycle.cache.admit(unit).err().as_ref() != Some(refusal) || may_evict();
            if may_help { Effect::MayHelp } else { Effect::None }
        }),
        _ if news.facets == Mask::NONE => Effect::None,
        // The message has the number of nodes in it.
        WakeOn::Message if news.facets.meets(facet::Name::MASK) => Effect::Outdates,
        WakeOn::Message => Effect::None,
        WakeOn::Fit(sample, _) => {
            let mut effect = || judge(sample, &|cycle| effect_on_pod(cycle, class.is_outdated(), news));
            match class.rules().filter(|_| is_shared && !counts_moved(sample)) {
                Some(rules) => *known.entry((rules.clone(), class.is_outdated())).or_insert_with(effect),
                None => effect(),
            }
        }
        WakeOn::RoomForOneOf(samples) => {
            let is_helped = |sample| judge(sample, &|cycle| effect_on_member(cycle, news)) == Effect::MayHelp;
            Effect::helps_if(samples.iter().any(is_helped))
        }
        WakeOn::AnyRoom { also } => Effect::helps_if(news.frees_room || news.facets.meets(*also)),
    }
}

/// Whether a unit that found no room might now take some back from another queue, or pass a hold.
fn is_helped_by_accounts(class: &Class, leader: &Arc<Pod>, cache: &SchedulerCache) -> bool {
    let lacks_room = matches!(class.wake_on(), WakeOn::Fit(..) | WakeOn::RoomForOneOf(_) | WakeOn::AnyRoom { .. });
    if !lacks_room || cache.is_nominated(&leader.uid) {
        return false;
    }
    let entitlement = cache.ask_accounts(|accounts| accounts.entitlement(leader)).unwrap_or_default();
    // A unit that has come to be over a limit must stop asking autoscalers for a node.
    entitlement.is_over_limit || (entitlement.is_guaranteed && !cache.holds().is_empty()) || cache.may_reclaim(leader)
}

/// One placement can move a count for a whole zone, so there is no short list of nodes to look at.
fn counts_moved(Sample { plan, since, .. }: &Sample) -> bool {
    plan.filter_counts().iter().any(|count| count.has_moved_since(*since))
}

fn effect_on_pod(cycle: CycleContext<'_>, is_outdated: bool, news: &Bulletin) -> Effect {
    let is_nominated = cycle.cache.is_nominated(&cycle.pod.uid);
    if is_nominated && cycle.nominated.is_none() {
        // Its node is gone.
        return Effect::MayHelp;
    }
    let preempts = !is_nominated && cycle.can_preempt();
    let mut reads = cycle.plan.facets | facet::Name::MASK;
    if preempts || is_nominated || !cycle.plan.filter_counts().is_empty() {
        reads |= facet::Pods::MASK | facet::Objects::MASK;
    }
    // While its message is current, every object on which its refusal rests is cited, so no other object matters.
    if !is_outdated && !news.touches_message {
        reads = reads.without(facet::Objects::MASK);
    }
    if !news.facets.meets(reads) {
        return Effect::None;
    }
    // Which objects were read for a node depends on the columns, so a change to one counts only if it alters the verdict.
    let matters = |change: &&NodeChange| {
        let is_only_objects = !change.facets.meets(reads.without(facet::Objects::MASK));
        change.facets.meets(reads)
            && !(cycle.nominated == Some(change.slot) && is_only_objects && awaits_room(cycle, change.slot))
    };
    let changed = news.nodes.iter().filter(matters).map(|change| change.slot);
    Effect::helps_if(any_has_room(cycle, changed, preempts))
}

/// Whether all that keeps the pod from a node could be mended by pods leaving it.
fn awaits_room(cycle: CycleContext<'_>, slot: Slot) -> bool {
    let mut verdict = Verdict::default();
    Judge::new(cycle).judge(slot, &mut verdict);
    verdict.outcome() == Outcome::Rejected
}

/// A gang can only be helped by a node on which room was freed, and only if one of its members could use that node.
fn effect_on_member(cycle: CycleContext<'_>, news: &Bulletin) -> Effect {
    // Which objects a trial read for which nodes depends on the columns, so any object has to count.
    let reads_objects = cycle.plan.facets.meets(facet::Objects::MASK) && news.facets.meets(facet::Objects::MASK);
    let wants_company = cycle.plan.facets.meets(facet::Pods::MASK) && news.facets.meets(facet::Pods::MASK);
    if reads_objects || wants_company || (news.touches_message && cycle.can_preempt()) {
        return Effect::MayHelp;
    }
    if cycle.plan.refusal.is_some() || !news.frees_room {
        return Effect::Outdates;
    }
    // A new pod can be a victim too, if it gives its gang a member to spare; but then that gang's read was cited.
    let freed = news.nodes.iter().filter(|change| change.frees_room).map(|change| change.slot);
    Effect::helps_if(any_has_room(CycleContext { skips_improvable_filters: true, ..cycle }, freed, cycle.can_preempt()))
}

/// Whether the pod fits on one of `slots`, or could once victims had gone; or one is its nominated node.
fn any_has_room(cycle: CycleContext<'_>, mut slots: impl Iterator<Item = Slot> + Clone, preempts: bool) -> bool {
    let (judge, mut verdict) = (Judge::new(cycle), Verdict::default());
    let has_room = |slot| {
        if cycle.nominated == Some(slot) {
            return true;
        }
        cycle.cache.nodes().live().contains(slot) && {
            judge.judge(slot, &mut verdict);
            match verdict.outcome() {
                Outcome::Fits | Outcome::Failed => true,
                Outcome::Rejected => preempts && judge.proposal(slot).is_some(),
                Outcome::Hopeless => false,
            }
        }
    };
    slots.clone().nth(MOST_NODES_LOOKED_AT).is_some() || slots.any(has_room)
}
