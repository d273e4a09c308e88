//! Decisions about a gang. They are made in a transaction, and so change nothing.
//!
//! Plugins say who belongs to a gang, which members must start together, where they should go and who makes way. This
//! module has only the mechanism: `trial` is the transaction that those plugins work in, `search` finds nodes for all
//! members, and `message` says why there are none.

mod message;
mod search;
mod trial;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use stowage_framework::host::{Read, Stage};
use stowage_framework::{Cluster, GangDemand, GangTrial, MemberState, Minimum, Outcome, Refusal, Slot};
use stowage_model::{Condition, Pod};

use crate::cache::SchedulerCache;
use crate::decide::{CycleContext, Judge};
use crate::guard::guard;
use crate::pod_info::PodInfo;
use crate::protocol::Time;
use crate::transaction::Transaction;
pub(crate) use trial::MemberPlacement;
use trial::{OpenPlaces, PlannedPod, Trial};

/// What a trial found.
pub(crate) struct GangDecision {
    pub outcome: GangOutcome,
    /// The members that found a node. Unless the gang starts or preempts, they are too few.
    pub placements: Vec<MemberPlacement>,
    /// Why it does not start now. It is worded only if that was asked for, or if more than room is at stake.
    pub condition: Option<Condition>,
    /// What stops it is expected to pass, so the condition calls for no warning.
    pub is_expected: bool,
    /// Unless it starts: one member of each shape, with its plan.
    pub shapes: Vec<PlannedPod>,
    /// Unless it starts: what was read for its members.
    pub reads: Vec<Read>,
}

pub(crate) enum GangOutcome {
    Starts,
    /// It would start without these pods.
    Preempts(Vec<Arc<Pod>>),
    /// Its victims are on their way out. It keeps its nominations, and looks elsewhere at this time at the latest.
    AwaitsVictims(Time),
    DoesNotFit,
    /// A plugin failed, which no change in the cluster may mend.
    Failed,
}

/// Whether a pending pod is a unit by itself: it is in no gang, or its gang has its minimum already.
pub(crate) fn is_placed_singly(pod: &Pod, cache: &SchedulerCache) -> bool {
    matches!(unmet_minimum(pod, cache, &RefCell::default()), Ok(Ok(None)))
}

/// The minimum of the pod's gang, if the placed members fall short of it. The outer error is a plugin's panic.
fn unmet_minimum(
    pod: &Pod,
    cache: &SchedulerCache,
    reads: &RefCell<Vec<Read>>,
) -> Result<Result<Option<Minimum>, Refusal>, String> {
    let Some((indexed, _)) = cache.member(&pod.uid).filter(|(_, member)| member.state == MemberState::Pending) else {
        return Ok(Ok(None));
    };
    guard(|| {
        let gang = &indexed.gang;
        let minimum = indexed.grouping.minimum(gang, cache.store().objects_into(reads))?;
        if gang.count(MemberState::Reserving) > 0 {
            return Err(Refusal::Hold(format!("gang {} is waiting for its volumes or devices", gang.key())));
        }
        Ok(minimum.filter(|minimum| !gang.meets(minimum)))
    })
}

/// The members of the gang of `leader`, its most important pending member, that must start together, if any must.
pub(crate) fn demand(
    transaction: &mut Transaction<'_>,
    leader: &PodInfo,
    reads: &RefCell<Vec<Read>>,
) -> Result<Option<(Minimum, GangDemand)>, Refusal> {
    let minimum = unmet_minimum(&leader.pod, transaction.cache(), reads);
    let Some(minimum) = minimum.unwrap_or_else(|panic| Err(Refusal::Error(transaction.panicked(&panic))))? else {
        return Ok(None);
    };
    let plan = transaction.plan(leader);
    let demand = transaction.decide(leader, &plan, |_, cycle| {
        let (indexed, _) = cycle.cache.member(&leader.pod.uid)?;
        let cluster = Cluster::new(cycle.cache.nodes(), cycle.cache.store().objects_into(reads));
        let may_evict = |victim: &Pod| cycle.may_evict(victim, cluster.objects());
        let may_evict = cycle.can_preempt().then_some(&may_evict as &dyn Fn(&Pod) -> bool);
        plan.enter_stage(None);
        Some(indexed.grouping.demand(&indexed.gang, &minimum, cluster, may_evict))
    });
    let demand = demand.map_err(|failure| Refusal::Error(failure.0.message.to_string()))?.transpose()?;
    Ok(demand.map(|mut demand| {
        // A gang that is short of its minimum always goes this way, even if it needs no two members together.
        demand.needed.members = demand.needed.members.max(1);
        (minimum, demand)
    }))
}

/// The most wanted of `candidates` that make up `needed`, in their order.
pub(crate) fn most_wanted(candidates: &[PodInfo], needed: &Minimum, cache: &SchedulerCache) -> Vec<PodInfo> {
    let mut open = OpenPlaces::of(needed);
    let role = |info: &PodInfo| {
        let own = cache.member(&info.pod.uid)?.1.role.as_ref()?;
        needed.roles.iter().position(|(role, _)| role == own)
    };
    candidates.iter().filter(|info| open.take(role(info))).cloned().collect()
}

/// Looks for nodes for `needed` of `candidates`, and failing that for victims. There must be that many candidates.
pub(crate) fn decide(
    transaction: &mut Transaction<'_>,
    candidates: Vec<PodInfo>,
    needed: Minimum,
    wants_message: bool,
) -> GangDecision {
    let mut trial = Trial::new(transaction, candidates, needed);
    if trial.place_all() {
        let (shapes, reads) = Default::default();
        return GangDecision {
            outcome: GangOutcome::Starts,
            placements: trial.take_placements(),
            condition: None,
            is_expected: true,
            shapes,
            reads,
        };
    }
    let (mut outcome, mut placements) = (GangOutcome::DoesNotFit, Vec::new());
    if let Some(until) = awaited_victims(&mut trial) {
        outcome = GangOutcome::AwaitsVictims(until);
    } else if let Some(victims) = make_room(&mut trial) {
        outcome = GangOutcome::Preempts(victims);
        placements = trial.take_placements();
    }

    // Nobody is evicted before the plain pass behind the message has confirmed that the gang does not fit.
    let is_preempting = matches!(outcome, GangOutcome::Preempts(_));
    let mut condition = None;
    if wants_message || is_preempting || trial.has_met_more_than_lack_of_room() {
        let (worded, fitted) = message::word(&mut trial);
        condition = Some(worded);
        if !is_preempting {
            placements = fitted;
        }
    }
    if let Some(failure) = message::failure(&trial) {
        (outcome, condition) = (GangOutcome::Failed, Some(failure));
    }
    let (shapes, reads) = trial.what_to_watch();
    GangDecision { outcome, placements, condition, is_expected: message::is_expected(&trial), shapes, reads }
}

/// Until when the gang should wait for pods to leave its nominated nodes, if those nodes can still serve it.
fn awaited_victims(trial: &mut Trial<'_, '_>) -> Option<Time> {
    let mut slots: Vec<Slot> = Vec::new();
    for (member, nominated) in trial.nominations() {
        let slot = nominated?;
        let outcome = trial.decide(member, |_, cycle| {
            Judge::new(CycleContext { skips_improvable_filters: true, ..cycle }).outcome(slot)
        });
        if outcome? == Outcome::Hopeless {
            return None;
        }
        slots.push(slot);
    }
    slots.sort_unstable();
    slots.dedup();
    let for_devices = slots.iter().filter_map(|slot| trial.cache().end_of_wait_for_devices(*slot)).max();
    let pods: Vec<_> =
        slots.into_iter().flat_map(|slot| trial.cache().pods_as_they_will_be(slot, trial.pod(0))).collect();
    let now = trial.now();
    let until = trial.ask_stages(|stage, _| match stage {
        Stage::GangPostFilter(stage) if !pods.is_empty() => stage.wait_for_victims(&pods, now),
        _ => None,
    });
    let until = until?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(for_devices.map_or(until, |end| end.min(until)))
}

/// Whether the members of some shape would not all fit even if every pod went that any member might evict.
fn is_too_large_for_any_victims(trial: &mut Trial<'_, '_>) -> bool {
    if trial.has_substitutes() {
        return false;
    }
    // By shape, its first member and their number.
    let mut lots = BTreeMap::new();
    (0..trial.members().len()).for_each(|member| lots.entry(trial.shape(member)).or_insert((member, 0)).1 += 1);
    let ceiling_of = |&(member, _): &(usize, usize)| trial.decide(member, |_, cycle| cycle.prospect().priority_ceiling);
    let ceiling = lots.values().map(ceiling_of).map(|it| it.unwrap_or(i64::MAX)).max().unwrap_or(i64::MAX);
    lots.into_values().any(|(member, count)| {
        trial.decide(member, |decider, cycle| decider.could_ever_hold(cycle, count, ceiling)) == Some(false)
    })
}

/// Has the plugins evict pods until the gang fits. Returns the victims, and leaves the members placed in the trial.
fn make_room(trial: &mut Trial<'_, '_>) -> Option<Vec<Arc<Pod>>> {
    if !trial.can_preempt() || is_too_large_for_any_victims(trial) {
        return None;
    }
    trial.renew_budget();
    let start = trial.savepoint();
    trial.ask_stages(|stage, trial| {
        let Stage::GangPostFilter(stage) = stage else { return None };
        // The plugin's word is not taken for it: nobody is evicted unless the whole gang has nodes.
        if stage.make_room(trial) && trial.is_complete() {
            return Some(trial.victims());
        }
        trial.roll_back(start);
        None
    })
}
