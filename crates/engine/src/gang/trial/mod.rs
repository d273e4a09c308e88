//! A transaction with a gang's members in it.

mod for_plugins;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::host::{Read, Stage};
use stowage_framework::{GangTrial, Minimum, NodeSet, Placement, Point, Refusal, Savepoint, Slot};
use stowage_model::{Name, Pod, Uid};

use crate::cache::{PodRecord, SchedulerCache};
use crate::decide::{CycleContext, Decider, TrialRanking};
use crate::equivalence::{Plan, Shape};
use crate::failure::Failure;
use crate::guard::guard;
use crate::pod_info::PodInfo;
use crate::reservation::Reserved;
use crate::transaction::{Mark, Transaction};

/// How much work the searches for nodes may spend on going back on their choices, and again those for victims. Judging
/// one shape of member costs one step, and one more for each eight nodes that it fits.
const BACKTRACKING_STEPS: usize = 30_000;

/// A member's node in a trial.
pub(crate) struct MemberPlacement {
    pub pod: Arc<Pod>,
    pub slot: Slot,
    pub reserved: Reserved,
}

pub(crate) type PlannedPod = (Arc<Pod>, Rc<Plan>);

struct Candidate {
    info: PodInfo,
    /// Its role's place in the roles that are needed, if it has one of them.
    role: Option<usize>,
    /// Whether it had a nomination before the trial, and to which node if that still exists.
    nominated: Option<Option<Slot>>,
    /// Its place in [`Trial::shapes`].
    shape: OnceCell<usize>,
    node: Option<Slot>,
}

enum Change {
    Placed(usize, Reserved),
    Evicted(Arc<Pod>),
    Restored(Uid, PodRecord),
    Drew,
}

/// One attempt at one gang. Dropping it undoes all that it did.
pub(super) struct Trial<'t, 'e> {
    transaction: &'t mut Transaction<'e>,
    /// The transaction as it was handed over.
    outside: Mark,
    /// The first `needed.members` are the most wanted minimum.
    candidates: Vec<Candidate>,
    pods: Vec<Arc<Pod>>,
    needed: Minimum,
    placed: usize,
    placed_by_role: Vec<usize>,
    /// Each change, with the transaction's state before it.
    changes: Vec<(Mark, Change)>,
    evicted: HashMap<Uid, PodRecord>,
    /// The first candidate of each shape, with the plan that keeps the shape's columns alive.
    shapes: Vec<(usize, Rc<Plan>)>,
    shape_places: HashMap<(Shape, Option<usize>), usize>,
    /// By shape, the nodes in the order of what preempting there costs. Any rollback voids them.
    rankings: HashMap<usize, TrialRanking>,
    /// The labels by which the members' rules select pods.
    label_keys: Vec<Name>,
    steps_left: usize,
    /// The first member that a plugin refused, with the plan that says why.
    refused: Option<(usize, Rc<Plan>)>,
    /// The first error, and the member that met it.
    failure: Option<(usize, Failure)>,
}

impl<'t, 'e> Trial<'t, 'e> {
    pub fn new(transaction: &'t mut Transaction<'e>, infos: Vec<PodInfo>, needed: Minimum) -> Self {
        let outside = transaction.savepoint();
        let candidate = |info: PodInfo| {
            let own_role = transaction.cache().member(&info.pod.uid).and_then(|(_, member)| member.role.as_ref());
            let role = own_role.and_then(|own| needed.roles.iter().position(|(role, _)| role == own));
            // The members' nominations would count against each other.
            let is_nominated = transaction.cache().is_nominated(&info.pod.uid);
            let nominated = is_nominated.then(|| transaction.unnominate(&info.pod));
            Candidate { info, role, nominated, shape: OnceCell::new(), node: None }
        };
        let candidates = most_wanted_first(infos.into_iter().map(candidate).collect(), &needed);
        Self {
            transaction,
            outside,
            pods: candidates.iter().take(needed.members).map(|it| Arc::clone(&it.info.pod)).collect(),
            label_keys: label_keys(&candidates),
            candidates,
            placed: 0,
            placed_by_role: vec![0; needed.roles.len()],
            needed,
            changes: Vec::new(),
            evicted: HashMap::default(),
            shapes: Vec::new(),
            shape_places: HashMap::default(),
            rankings: HashMap::default(),
            steps_left: BACKTRACKING_STEPS,
            refused: None,
            failure: None,
        }
    }

    pub fn cache(&self) -> &SchedulerCache {
        self.transaction.cache()
    }

    pub fn needed(&self) -> &Minimum {
        &self.needed
    }

    pub fn candidates(&self) -> usize {
        self.candidates.len()
    }

    pub fn pod(&self, member: usize) -> &Arc<Pod> {
        &self.candidates[member].info.pod
    }

    pub fn role(&self, member: usize) -> Option<usize> {
        self.candidates[member].role
    }

    /// The node that a member was nominated to before the trial.
    pub fn nominated(&self, member: usize) -> Option<Slot> {
        self.candidates[member].nominated.flatten()
    }

    /// Each member that had a nomination, with its node unless that is gone.
    pub fn nominations(&self) -> Vec<(usize, Option<Slot>)> {
        self.candidates.iter().enumerate().filter_map(|(member, it)| Some((member, it.nominated?))).collect()
    }

    /// How many more members must be placed.
    pub fn missing(&self) -> usize {
        self.needed.members.saturating_sub(self.placed)
    }

    /// How many more members of a role must be placed.
    pub fn missing_as(&self, role: usize) -> usize {
        self.needed.roles[role].1.saturating_sub(self.placed_by_role[role])
    }

    pub fn is_complete(&self) -> bool {
        self.missing() == 0 && (0..self.needed.roles.len()).all(|role| self.missing_as(role) == 0)
    }

    /// Whether placing a member would bring the gang closer to what it needs.
    pub fn has_use_for(&self, member: usize) -> bool {
        let kept_for_roles: usize = (0..self.needed.roles.len()).map(|role| self.missing_as(role)).sum();
        self.missing() > kept_for_roles || self.role(member).is_some_and(|role| self.missing_as(role) > 0)
    }

    /// Takes `steps` from the budget for backtracking, and returns whether it had them.
    pub fn spend(&mut self, steps: usize) -> bool {
        self.steps_left = self.steps_left.saturating_sub(steps);
        self.steps_left > 0 && self.failure.is_none()
    }

    /// Gives the next searches a whole budget, whatever the earlier ones have spent.
    pub fn renew_budget(&mut self) {
        self.steps_left = BACKTRACKING_STEPS;
    }

    /// A number that members share if they can stand in for each other.
    pub fn shape(&mut self, member: usize) -> usize {
        let candidate = &self.candidates[member];
        *candidate.shape.get_or_init(|| {
            let plan = self.transaction.plan(&candidate.info);
            let answer = candidate.info.answers.nodes.as_ref().map(|answer| Rc::as_ptr(answer).addr());
            let shape = Shape::of(&candidate.info.pod, &plan, &self.label_keys, answer);
            *self.shape_places.entry((shape, candidate.role)).or_insert_with(|| {
                self.shapes.push((member, plan));
                self.shapes.len() - 1
            })
        })
    }

    /// The plan that a member's shape had when the trial first met it.
    pub fn first_plan(&mut self, member: usize) -> Rc<Plan> {
        let shape = self.shape(member);
        Rc::clone(&self.shapes[shape].1)
    }

    /// The read that changes with each placement of a member.
    pub fn gang_read(&self) -> Option<Read> {
        self.cache().member(&self.pod(0).uid).map(|(indexed, _)| indexed.read)
    }

    /// Runs plugins on a member. Gives nothing if one refuses the member or panics, which is noted for the message.
    pub fn decide<T>(&mut self, member: usize, work: impl FnOnce(&mut Decider, CycleContext<'_>) -> T) -> Option<T> {
        let plan = self.plan(member)?;
        let result = self.transaction.decide(&self.candidates[member].info, &plan, work);
        self.unless_failed(member, result)
    }

    /// The nodes that a member fits, among `within`. With `later`, those that it may come to fit as others are placed.
    pub fn fitting(&mut self, member: usize, within: Option<&NodeSet>, later: bool) -> Option<NodeSet> {
        let fitting = self.decide(member, |decider, cycle| {
            let cycle = CycleContext { within, skips_improvable_filters: later, ..cycle };
            decider.acceptable(cycle).cloned()
        });
        self.unless_failed(member, fitting?.map_err(Failure::error))
    }

    /// Puts a member on the node that it was nominated to, or else on the best one, among `within`.
    pub fn place_within(&mut self, member: usize, within: Option<&NodeSet>) -> bool {
        let nominated = self.nominated(member).filter(|slot| within.is_none_or(|nodes| nodes.contains(*slot)));
        self.place_where(member, |decider, cycle| decider.choose(CycleContext { within, nominated, ..cycle }))
    }

    /// How many of `members`, which are alike, really fit on one node together. It leaves none placed.
    pub fn measure(&mut self, members: &[usize], slot: Slot) -> usize {
        let start = self.savepoint();
        let fitted = members.iter().take_while(|member| self.place(**member, slot)).count();
        self.roll_back(start);
        fitted
    }

    pub fn node_set(&self, slots: &[Slot]) -> NodeSet {
        let mut nodes = NodeSet::with_capacity(self.cache().nodes().capacity());
        slots.iter().for_each(|slot| nodes.set(*slot, true));
        nodes
    }

    /// The first answer that `ask` gets from the profile's stages for gangs. A panic fails the attempt.
    pub fn ask_stages<T>(&mut self, mut ask: impl FnMut(&Stage, &mut Self) -> Option<T>) -> Option<T> {
        let profile = self.transaction.profile(self.candidates[0].info.profile);
        let stages = profile.stages_from(Point::PostFilter).map(|(_, enabled)| &enabled.stage);
        let stages = stages.filter(|stage| matches!(stage, Stage::GangPlacement(_) | Stage::GangPostFilter(_)));
        let stages: smallvec::SmallVec<[Stage; 2]> = stages.cloned().collect();
        let start = self.savepoint();
        guard(|| stages.iter().find_map(|stage| ask(stage, self))).unwrap_or_else(|panic| {
            self.roll_back(start);
            let failure = Failure::error(self.transaction.panicked(&panic));
            self.unless_failed(0, Err(failure))
        })
    }

    /// The placements to try for the first `pool` candidates.
    pub fn placements_for(&mut self, pool: usize) -> Vec<Placement> {
        let pods: Vec<_> = (0..pool).map(|member| Arc::clone(self.pod(member))).collect();
        let proposed = self.ask_stages(|stage, trial| match stage {
            Stage::GangPlacement(stage) => stage.placements(trial.gang(), &pods, trial.cluster()),
            _ => None,
        });
        proposed.unwrap_or_else(|| vec![Placement::default()])
    }

    pub fn can_preempt(&mut self) -> bool {
        let leaders: Vec<_> = self.shapes.iter().map(|(member, _)| *member).collect();
        self.failure.is_none()
            && leaders.into_iter().any(|member| self.decide(member, |_, cycle| cycle.can_preempt()) == Some(true))
    }

    pub fn has_evicted(&self) -> bool {
        !self.evicted.is_empty()
    }

    /// How many of the first candidates may use the victims' room: the wanted ones, for which the victims were chosen,
    /// and those that could have evicted them all.
    pub fn entitled_candidates(&mut self) -> usize {
        let victims = self.victims();
        let mut entitled_shapes = BTreeSet::new();
        let first_without_right = (self.pods.len()..self.candidates.len()).find(|&member| {
            entitled_shapes.insert(self.shape(member)) && !victims.iter().all(|victim| self.may_evict(member, victim))
        });
        first_without_right.unwrap_or(self.candidates.len())
    }

    /// The pods that are evicted, in the order in which they last were.
    pub fn victims(&self) -> Vec<Arc<Pod>> {
        let mut listed = ahash::HashSet::default();
        let evictions = self.changes.iter().filter_map(|(_, change)| match change {
            Change::Evicted(pod) if self.evicted.contains_key(&pod.uid) && listed.insert(&pod.uid) => Some(pod),
            _ => None,
        });
        evictions.cloned().collect()
    }

    /// Undoes all changes, and returns the members that were placed, in order.
    pub fn take_placements(&mut self) -> Vec<MemberPlacement> {
        let placements = self.changes.iter_mut().filter_map(|(_, change)| {
            let Change::Placed(member, reserved) = change else { return None };
            let Candidate { info, node, .. } = &self.candidates[*member];
            Some(MemberPlacement { pod: Arc::clone(&info.pod), slot: (*node)?, reserved: std::mem::take(reserved) })
        });
        let placements = placements.collect();
        self.roll_back(Savepoint(0));
        placements
    }

    /// The first member that a plugin refused, and the refusal.
    pub fn refusal(&self) -> Option<(&Name, &Refusal)> {
        let (member, plan) = self.refused.as_ref()?;
        Some((&self.pod(*member).name, plan.refusal.as_ref()?))
    }

    pub fn failure(&self) -> Option<(&Name, &Failure)> {
        self.failure.as_ref().map(|(member, failure)| (&self.pod(*member).name, failure))
    }

    pub fn has_met_more_than_lack_of_room(&self) -> bool {
        self.refused.is_some() || self.failure.is_some()
    }

    pub fn condition_for(&self, refusal: &Refusal) -> Option<stowage_model::Condition> {
        self.transaction.evaluator().condition_for(refusal)
    }

    /// One member of each shape with its plan, and all that was read for any member.
    pub fn what_to_watch(&mut self) -> (Vec<PlannedPod>, Vec<Read>) {
        let mut reads: Vec<Read> = self.refused.iter().flat_map(|(_, plan)| plan.reads()).copied().collect();
        let mut shapes = Vec::new();
        for member in 0..self.candidates.len() {
            let shape = self.shape(member);
            let plan = self.transaction.plan(&self.candidates[member].info);
            reads.extend(plan.reads());
            if self.shapes[shape].0 == member {
                shapes.push((Arc::clone(self.pod(member)), plan));
            }
        }
        reads.sort_unstable();
        reads.dedup();
        (shapes, reads)
    }

    /// The member's plan as the trial now stands, unless a plugin refuses the member.
    fn plan(&mut self, member: usize) -> Option<Rc<Plan>> {
        let plan = self.transaction.plan(&self.candidates[member].info);
        if plan.refusal.is_none() {
            return Some(plan);
        }
        self.refused.get_or_insert((member, plan));
        None
    }

    pub fn unless_failed<T>(&mut self, member: usize, result: Result<T, Failure>) -> Option<T> {
        result.map_err(|failure| _ = self.failure.get_or_insert((member, failure))).ok()
    }

    fn place_where(
        &mut self,
        member: usize,
        choose: impl FnOnce(&mut Decider, CycleContext<'_>) -> Result<Option<Slot>, String>,
    ) -> bool {
        let Some(plan) = self.candidates[member].node.is_none().then(|| self.plan(member)).flatten() else {
            return false;
        };
        let before = self.transaction.savepoint();
        let info = &self.candidates[member].info;
        let chosen = self.transaction.decide(info, &plan, choose).and_then(|slot| slot.map_err(Failure::error));
        let placed =
            chosen.and_then(|slot| slot.map(|slot| Ok((slot, self.transaction.place(info, &plan, slot)?))).transpose());
        let Some((slot, reserved)) = self.unless_failed(member, placed).flatten() else { return false };
        self.set_node(member, Some(slot));
        self.changes.push((before, Change::Placed(member, reserved)));
        true
    }

    fn set_node(&mut self, member: usize, node: Option<Slot>) {
        let step = |count: &mut usize| *count = if node.is_some() { *count + 1 } else { *count - 1 };
        step(&mut self.placed);
        if let Some(role) = self.role(member) {
            step(&mut self.placed_by_role[role]);
        }
        self.candidates[member].node = node;
    }
}

/// The places of a minimum that no member has taken yet.
pub(super) struct OpenPlaces {
    by_role: Vec<usize>,
    to_any: usize,
}

impl OpenPlaces {
    pub fn of(needed: &Minimum) -> Self {
        let by_role: Vec<usize> = needed.roles.iter().map(|(_, least)| *least).collect();
        Self { to_any: needed.members - by_role.iter().sum::<usize>(), by_role }
    }

    /// Gives a place to a member with this role, and returns whether there was one.
    pub fn take(&mut self, role: Option<usize>) -> bool {
        let own = role.map(|role| &mut self.by_role[role]).filter(|open| **open > 0);
        let open = own.unwrap_or(&mut self.to_any);
        let was_open = *open > 0;
        *open = open.saturating_sub(1);
        was_open
    }
}

/// Moves the most wanted set of candidates that would do to the front, and keeps their order otherwise.
fn most_wanted_first(candidates: Vec<Candidate>, needed: &Minimum) -> Vec<Candidate> {
    if needed.roles.is_empty() {
        return candidates;
    }
    let mut open = OpenPlaces::of(needed);
    let (mut wanted, others): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|it| open.take(it.role));
    wanted.extend(others);
    wanted
}

fn label_keys(candidates: &[Candidate]) -> Vec<Name> {
    let mut specs: Vec<_> = candidates.iter().map(|candidate| &candidate.info.pod.template.spec).collect();
    specs.dedup();
    let affinities = specs.iter().flat_map(|spec| &spec.pod_affinity).map(|rule| &rule.term.selector);
    let spreads = specs.iter().flat_map(|spec| &spec.spread).map(|constraint| &*constraint.selector);
    let requirements = affinities.chain(spreads).flat_map(|selector| selector.requirements());
    let keys: BTreeSet<_> = requirements.map(|requirement| &requirement.key).collect();
    keys.into_iter().cloned().collect()
}

impl Drop for Trial<'_, '_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.transaction.roll_back(self.outside);
        }
    }
}
