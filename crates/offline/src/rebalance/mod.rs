//! Plans moves of running pods, whoever scheduled them, that empty nodes or make room for a pending pod.
//!
//! The searches propose, and the engine's filters decide: every move is made in an experiment, at its turn, before it
//! is in a plan. Their bounds count steps and not time, so the same cluster gives the same plan.

mod anchors;
mod bound;
mod emptying;
mod layout;
mod load;
mod order;
mod packer;
mod plan;
mod room;

use std::rc::Rc;
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
pub use anchors::History;
use anchors::{Rules, is_resident};
use bound::Bound;
use layout::{Layout, Role, Step};
pub(crate) use plan::Outcome;
pub use plan::{Move, Rebalance};
use stowage_engine::{Engine, Experiment, Settings};
use stowage_model::{Name, Node, Pod, Uid};

use crate::simulation::warn_of_extenders;
use crate::text::count;
use crate::usage::Usage;
use crate::world::World;
use crate::{Error, Input, NodeChoice, Progress, WhatIf};

/// The key of the taints that keep pods off a node while a plan is applied. A plan disregards them.
pub const REBALANCE_TAINT: &str = "stowage.scheduler/rebalance";

/// The most moves that are made at the same time.
const MOST_AT_ONCE: usize = 16;

/// What a plan is for.
#[derive(Clone, Debug, Default)]
pub struct Goal {
    /// The nodes that pods may leave: those that any of these picks, or all if there is none.
    pub nodes: Vec<NodeChoice>,
    /// The pending pod to make room for, as `NAMESPACE/NAME` or `NAME`. Without one, nodes are emptied.
    pub room_for: Option<String>,
    /// The most moves.
    pub max_moves: Option<usize>,
}

impl Goal {
    fn selects(&self, node: &Node) -> bool {
        self.nodes.is_empty() || self.nodes.iter().any(|choice| choice.picks(node))
    }
}

/// One look at a cluster, in which moves are planned and checked.
pub struct Planner<'a> {
    world: Rc<World>,
    engine: Engine,
    anchors: AHashMap<Uid, String>,
    settings: &'a Settings,
    progress: &'a Progress,
}

impl<'a> Planner<'a> {
    /// For the cluster in `input`. A first look has an empty `history`.
    pub fn new(mut input: Input<'a>, settings: &'a Settings, history: &mut History) -> Result<Self, Error> {
        let progress = input.progress;
        let rules = Rules::read(&input, history)?;
        for node in input.nodes.iter_mut().filter(|node| node.taints.iter().any(|it| it.key == REBALANCE_TAINT)) {
            node.taints = node.taints.iter().filter(|it| it.key != REBALANCE_TAINT).cloned().collect::<Vec<_>>().into();
        }
        let (world, _) = World::new(input, &WhatIf::default())?;
        progress.show(format_args!("Loading {} nodes", world.nodes.len()));
        let mut sandbox = world.sandbox(&[], settings)?;
        // They are never tried, but a nominated one holds its room, and a gang must be known whole.
        sandbox.submit(&world.pending);
        let anchors = rules.anchors(&world, &sandbox.engine, history);
        Ok(Self { world: Rc::new(world), engine: sandbox.engine, anchors, settings, progress })
    }

    /// The best plan that the search finds.
    pub fn plan(&mut self, goal: &Goal) -> Result<Rebalance, Error> {
        let mut remarks = self.world.remarks.clone();
        for choice in goal.nodes.iter().filter(|it| !self.world.nodes.iter().any(|node| it.picks(node))) {
            remarks.warnings.push(format!("--nodes {} selects no node", choice.text));
        }
        let wanted = self.pod_to_make_room_for(goal)?;
        let Self { world, engine, anchors, settings, progress } = self;
        let before = engine.nodes().map(Usage::of).collect();
        let mut experiment = engine.experiment();
        let unit = wanted.as_ref().map(|pod| unit_of(pod, &mut experiment)).unwrap_or_default();
        let role_of = |pod: &Pod| match anchors.contains_key(&pod.uid) {
            true => Role::Anchored,
            false if is_resident(pod, world) => Role::Resident,
            false => Role::Movable,
        };
        let mut layout = Layout::new(experiment, &unit, |node| goal.selects(node), role_of);
        let max_moves = goal.max_moves.unwrap_or(usize::MAX);

        let (steps, outcome, emptied, blocked);
        if let Some(pod) = wanted {
            progress.show(format_args!("Making room for {pod}"));
            let found = make_room(&mut layout, &pod, max_moves);
            outcome = Outcome::MakesRoom { pod, obstacle: found.as_ref().err().cloned() };
            steps = found.unwrap_or_default();
            emptied = Vec::new();
            blocked = plan::blocked(&mut layout, anchors, None);
        } else {
            let bound = Bound::of(&layout);
            steps = emptying::plan(&mut layout, &bound, max_moves, progress);
            let selected = layout.slots().iter().filter(|slot| layout.host(*slot).is_selected).count();
            outcome = Outcome::Empties { selected, bound: bound.most_emptied };
            emptied = layout.emptied().map(|slot| layout.node(slot).name.clone()).collect();
            let otherwise = match goal.max_moves {
                Some(_) => "--max-moves leaves too few moves for its node",
                None => "no order was found in which its node's pods could move",
            };
            blocked = plan::blocked(&mut layout, anchors, Some(otherwise));
            let pending = world.pending.len();
            remarks.note(pending > 0, || format!("the plan keeps no room for {}", count(pending, "pending pod")));
        }
        let name = |slot| layout.node(slot).name.clone();
        let moved = |Step { guest, from, to }| Move {
            pod: Arc::clone(&layout.guest(guest).pod),
            from: name(from),
            to: name(to),
        };
        let moves: Vec<_> = steps.into_iter().map(moved).collect();
        warn_of_extenders(moves.iter().map(|it| &it.pod), settings, &mut remarks);
        let after = layout.experiment().nodes().map(|(_, state)| Usage::of(state)).collect();
        Ok(Rebalance { world: Rc::clone(world), moves, emptied, blocked, outcome, usage: [before, after], remarks })
    }

    /// How many of the first moves of a plan from an earlier look can now be made at the same time. It is 0 unless
    /// every move still passes at its turn, and all together still achieve what they did.
    pub fn check(&mut self, plan: &Rebalance) -> usize {
        let Self { world, engine, anchors, settings, .. } = self;
        let pods: AHashMap<&Uid, &Arc<Pod>> =
            world.bound.iter().chain(&world.pending).map(|it| (&it.uid, it)).collect();
        let mut experiment = engine.experiment();
        let slots: AHashMap<Name, _> = experiment.nodes().map(|(slot, it)| (it.node().name.clone(), slot)).collect();
        let make = |experiment: &mut Experiment<'_>, Move { pod, from, to }: &Move| {
            let (Some(pod), Some(&target)) = (pods.get(&pod.uid), slots.get(to)) else { return false };
            experiment.lift(pod);
            let may_leave = pod.node.as_ref() == Some(from) && !pod.terminating && !anchors.contains_key(&pod.uid);
            let passes = may_leave && experiment.fits(pod, target);
            experiment.put(pod, target);
            passes
        };

        let start = experiment.checkpoint();
        let starts = |experiment: &mut Experiment<'_>, pod: &Pod| {
            pods.get(&pod.uid).is_none_or(|pod| pod.node.is_some() || experiment.would_start(pod))
        };
        let is_done = matches!(&plan.outcome, Outcome::MakesRoom { pod, .. } if starts(&mut experiment, pod));
        if is_done || !plan.moves.iter().all(|it| make(&mut experiment, it)) {
            return 0;
        }
        let achieves = match &plan.outcome {
            Outcome::MakesRoom { pod, .. } => starts(&mut experiment, pod),
            Outcome::Empties { .. } => {
                let left = plan.emptied.iter().filter_map(|node| slots.get(node));
                left.flat_map(|slot| experiment.node(*slot).pods()).all(|pod| is_resident(pod, world))
            }
        };
        if !achieves {
            return 0;
        }

        // Replacements come in any order, so each move must pass without the others, and have its node to itself.
        let is_ours = |it: &Move| settings.profiles.iter().any(|own| *own.name() == it.pod.spec().scheduler_name);
        let (mut owners, mut sources, mut targets) = (AHashSet::new(), AHashSet::new(), AHashSet::new());
        let goes_along = |it: &&Move| {
            experiment.roll_back(start);
            sources.insert(it.from.clone());
            is_ours(it)
                && owners.insert(it.pod.template.owner.clone())
                && !sources.contains(&it.to)
                && !targets.contains(&it.from)
                && targets.insert(it.to.clone())
                && make(&mut experiment, it)
        };
        plan.moves.iter().take(MOST_AT_ONCE).take_while(goes_along).count().max(1)
    }

    fn pod_to_make_room_for(&self, goal: &Goal) -> Result<Option<Arc<Pod>>, Error> {
        let Some(wanted) = &goal.room_for else { return Ok(None) };
        let (namespace, name) = wanted.split_once('/').unwrap_or((&self.world.namespace, wanted));
        let mut pods = self.world.pending.iter().chain(&self.world.bound);
        match pods.find(|pod| pod.namespace() == namespace && pod.name == name) {
            Some(pod) => Ok(Some(Arc::clone(pod))),
            None => Err(Error::Question(format!("--for: there is no pending pod {namespace}/{name}"))),
        }
    }
}

/// The pending pods that need room if `pod` is to start.
fn unit_of(pod: &Arc<Pod>, experiment: &mut Experiment<'_>) -> Vec<Arc<Pod>> {
    if pod.node.is_some() {
        return Vec::new();
    }
    let (mut members, needed) = experiment.unit_of(pod);
    members.truncate(needed);
    if members.iter().all(|member| member.uid != pod.uid) {
        members.push(Arc::clone(pod));
    }
    members
}

/// The moves after which `pod` starts, or why there are none.
fn make_room(layout: &mut Layout<'_>, pod: &Arc<Pod>, max_moves: usize) -> Result<Vec<Step>, String> {
    if pod.node.is_some() {
        return Ok(Vec::new());
    }
    if let Some(refusal) = layout.experiment().refusal(pod) {
        return Err(refusal);
    }
    room::plan(layout, pod, max_moves).ok_or_else(|| match max_moves {
        usize::MAX => "no moves were found that let it start".into(),
        most => format!("no plan of at most {} was found", count(most, "move")),
    })
}
