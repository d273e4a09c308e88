//! Places a gang's members one after another, and takes it all back.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use stowage_framework::{Refusal, Slot};
use stowage_model::{Condition, Name, Pod, Reason};

use super::SchedulingCycle;
use crate::cache::Placed;
use crate::decide::Candidate;
use crate::equivalence::Plan;
use crate::failure::Failure;
use crate::gangs::{GangKey, Standing};
use crate::queue::PodId;
use crate::reservation::Reserved;

/// A member's place in a trial.
pub(super) struct Seat {
    pub id: PodId,
    pub slot: Slot,
    pub reserved: Reserved,
    pub victims: Vec<Arc<Pod>>,
}

/// What a trial found. The cache is as it was before.
#[derive(Default)]
pub(super) struct GangTrial {
    pub seats: Vec<Seat>,
    /// The members that found no node.
    pub left: Vec<PodId>,
    /// What stopped the first of those.
    pub obstacle: Option<Condition>,
    /// An error stopped one, which a change in the cluster may not end.
    pub failed: bool,
}

/// What a trial may do.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// It ends when this many members have a seat.
    pub needed: usize,
    pub evicts: bool,
    /// It words the obstacle, which takes a plain pass.
    pub explains: bool,
}

/// The victims that a trial has taken off their nodes, each with where it stood in its own gang.
type Lifted = Vec<(Placed, Option<Standing>)>;

impl SchedulingCycle<'_> {
    /// Tries the largest members first, and if that fails, those that were left.
    pub(super) fn try_members(&mut self, members: &[PodId], terms: Terms) -> GangTrial {
        let mut members = members.to_vec();
        members.sort_by_cached_key(|id| {
            let pod = self.handle.pods.pod(*id);
            let (spec, requests) = (pod.spec(), &pod.spec().requests);
            let scalars: i128 = requests.scalars().iter().map(|(_, amount)| amount).sum();
            let is_nominated = self.handle.evaluator.cache().nominations().node_of(&pod.uid).is_some();
            Reverse((is_nominated, spec.priority, scalars, requests.cpu, requests.memory))
        });
        let first = self.run_trial(&members, terms);
        let spec = |id: &PodId| &self.handle.pods.pod(*id).template.spec;
        if first.seats.len() >= terms.needed
            || first.seats.is_empty()
            || members.iter().all(|id| spec(id) == spec(&members[0]))
        {
            return first;
        }
        let members: Vec<_> = first.left.iter().copied().chain(first.seats.iter().map(|seat| seat.id)).collect();
        let second = self.run_trial(&members, terms);
        if second.seats.len() > first.seats.len() { second } else { first }
    }

    fn run_trial(&mut self, members: &[PodId], terms: Terms) -> GangTrial {
        let placements = self.handle.evaluator.decider_mut().placements();
        let nominated = |id: &PodId| {
            Some((*id, self.handle.evaluator.cache().nominations().node_of(&self.handle.pods.pod(*id).uid)?.clone()))
        };
        let nominations: Vec<(PodId, Name)> = members.iter().filter_map(nominated).collect();
        let (mut trial, mut lifted) = (GangTrial { left: members.to_vec(), ..GangTrial::default() }, Vec::new());
        self.handle.evaluator.cache_mut().begin_trial();
        self.seat_members(&mut trial, terms, &mut lifted);
        if trial.seats.len() < terms.needed
            && !trial.failed
            && let Some(&id) = trial.left.first()
        {
            self.find_obstacle(id, terms.explains, &mut trial);
        }

        for seat in trial.seats.iter().rev() {
            self.handle.evaluator.drop_overlays(&seat.reserved.overlays);
            self.handle.evaluator.cache_mut().forget(&self.handle.pods.pod(seat.id).uid);
        }
        for (placed, standing) in lifted.into_iter().rev() {
            self.set_standing_on_trial(&placed.pod, standing);
            self.handle.evaluator.cache_mut().place(placed);
        }
        nominations
            .iter()
            .for_each(|(id, node)| self.handle.evaluator.cache_mut().nominate(self.handle.pods.pod(*id), Some(node)));
        self.handle.evaluator.cache_mut().end_trial();
        self.handle.evaluator.decider_mut().rewind_placements(placements);
        self.handle.evaluator.decider_mut().end_gang_trial();
        trial
    }

    fn seat_members(&mut self, trial: &mut GangTrial, terms: Terms, lifted: &mut Lifted) {
        // A member may need another's company, so those left get another turn after any round that seated one.
        let mut seated = usize::MAX;
        while seated != trial.seats.len() && trial.seats.len() < terms.needed {
            seated = trial.seats.len();
            // The plan that has just found no node. Its other pods would find none either.
            let mut stuck: Option<Rc<Plan>> = None;
            for id in std::mem::take(&mut trial.left) {
                if trial.seats.len() >= terms.needed {
                    trial.left.push(id);
                    continue;
                }
                let plan = self.handle.evaluator.plan(self.handle.pods.info(id));
                let is_nominated =
                    self.handle.evaluator.cache().nominations().node_of(&self.handle.pods.pod(id).uid).is_some();
                let is_plain = !is_nominated && self.handle.pods.info(id).answers.is_empty();
                if !is_plain || !stuck.as_ref().is_some_and(|stuck| Rc::ptr_eq(stuck, &plan)) {
                    match self.seat(id, &plan, terms.evicts, lifted) {
                        Ok(Some(seat)) => {
                            trial.seats.push(seat);
                            stuck = None;
                            continue;
                        }
                        Ok(None) => stuck = is_plain.then_some(plan),
                        Err(Failure(condition)) => (trial.obstacle, trial.failed) = (Some(condition), true),
                    }
                }
                trial.left.push(id);
            }
        }
    }

    fn seat(&mut self, id: PodId, plan: &Rc<Plan>, evicts: bool, lifted: &mut Lifted) -> Result<Option<Seat>, Failure> {
        if plan.refusal.is_some() {
            return Ok(None);
        }
        let candidate = match self.handle.evaluator.choose(self.handle.pods.info(id), plan)? {
            Some(slot) => Some(Candidate { slot, victims: Vec::new() }),
            None if evicts => self
                .handle
                .evaluator
                .decide(self.handle.pods.info(id), plan, |decider, cycle| decider.gang_candidate(cycle))?,
            None => None,
        };
        // Members of one gang never evict each other.
        let (pod, gang) = (Arc::clone(self.handle.pods.pod(id)), GangKey::of(self.handle.pods.pod(id)));
        let candidate = candidate.filter(|it| it.victims.iter().all(|victim| GangKey::of(victim) != gang));
        let Some(Candidate { slot, victims }) = candidate else { return Ok(None) };
        let reserved = self.handle.evaluator.reserve(self.handle.pods.info(id), plan, slot, self.handle.now)?;
        for victim in &victims {
            let standing = self.handle.evaluator.cache().gangs.standing(&victim.uid);
            self.set_standing_on_trial(victim, standing.map(|_| Standing::Aside));
            lifted.extend(self.handle.evaluator.cache_mut().lift(&victim.uid).map(|placed| (placed, standing)));
        }
        self.handle.evaluator.assume(&pod, slot, &reserved.overlays);
        Ok(Some(Seat { id, slot, reserved, victims }))
    }

    /// Lets proposals see that a victim's own gang has shrunk, without waking that gang.
    pub(super) fn set_standing_on_trial(&mut self, pod: &Pod, standing: Option<Standing>) {
        let Some(key) = GangKey::of(pod) else { return };
        let changed = std::mem::take(&mut self.handle.evaluator.cache_mut().gangs.changed);
        match standing {
            Some(standing) => self.handle.evaluator.cache_mut().gangs.set(pod, standing),
            None => self.handle.evaluator.cache_mut().gangs.remove(&pod.uid),
        }
        self.handle.evaluator.cache_mut().gangs.changed = changed;
        self.handle.evaluator.cache_mut().announce(key.read());
    }

    fn find_obstacle(&mut self, id: PodId, explains: bool, trial: &mut GangTrial) {
        let plan = self.handle.evaluator.plan(self.handle.pods.info(id));
        let unschedulable = |message: &str| Condition { reason: Reason::Unschedulable, message: message.into() };
        trial.obstacle = Some(match &plan.refusal {
            Some(Refusal::Hold(why)) => Failure::error(why).0,
            Some(refusal) => self.handle.evaluator.condition_for(refusal).unwrap_or_else(|| unschedulable("")),
            None if !explains => unschedulable(""),
            None => match self
                .handle
                .evaluator
                .decide(self.handle.pods.info(id), &plan, |decider, cycle| decider.diagnose(cycle))
            {
                Ok(Some(diagnosis)) => unschedulable(&diagnosis.message),
                failure => {
                    trial.failed = true;
                    failure.err().unwrap_or_else(|| Failure::error("it fits after all, and will be tried again")).0
                }
            },
        });
    }
}
