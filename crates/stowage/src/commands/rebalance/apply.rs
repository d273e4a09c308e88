//! `--apply`: makes the moves of a plan, a few at a time, and plans again whenever the cluster departs from it.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::time::Duration;

use stowage_cluster::{MarkKeys, Marks, Mover};
use stowage_engine::Settings;
use stowage_model::Name;
use stowage_offline::{Goal, History, Move, Progress, REBALANCE_TAINT, Rebalance, count, some_of};
use stowage_plugins::EXPECTED_OWNER_LABEL;

use super::Args;
use super::moving::{Moving, make_moves};
use crate::commands::output::tell;

/// A scheduler's watch of nodes may lag behind that of pods, so it is given this long to see the marks.
const TIME_TO_SEE_MARKS: Duration = Duration::from_millis(500);
/// The most plans in a row that are out of date before their first move.
const MOST_STALE_PLANS: usize = 5;
/// Later plans may bring the moves to so many times those of the first.
const MOST_GROWTH: usize = 2;

/// Carries out `plan`. However that ends, the nodes are left unmarked, or the error says which are not.
pub fn apply(plan: Rebalance, args: &Args, settings: &Settings, history: History) -> Result<(), Box<dyn Error>> {
    let keys = MarkKeys { taint: REBALANCE_TAINT, label: EXPECTED_OWNER_LABEL };
    let mover = Mover::new(args.sources.kubeconfig.as_deref(), args.sources.context.as_deref(), keys)?;
    let most_moves = args.max_moves.unwrap_or(usize::MAX).min(MOST_GROWTH * plan.moves().len());
    let mut run = Run { args, settings, mover, history, plan, most_moves, made: 0, sources: BTreeSet::new() };
    let outcome = run.carry_out();
    let unmarked = run.mover.unmark();
    let made = count(run.made, "move");
    match (outcome, unmarked) {
        (Ok(()), Ok(())) => {
            tell("done", &[format!("{made} made. {}", run.plan.achievement())]);
            Ok(())
        }
        (Err(cause), Ok(())) => Err(format!("stopped after {made}, and left no taint: {cause}").into()),
        (outcome, Err(cause)) => {
            tell("error", outcome.err().map(|cause| format!("stopped after {made}: {cause}")).as_slice());
            let nodes = some_of(run.mover.marked(), 5);
            Err(format!("the taint {REBALANCE_TAINT} may be left on {nodes} until the next --apply: {cause}").into())
        }
    }
}

struct Run<'a> {
    args: &'a Args,
    settings: &'a Settings,
    mover: Mover,
    history: History,
    /// What is left to do.
    plan: Rebalance,
    most_moves: usize,
    made: usize,
    /// The nodes that pods have left.
    sources: BTreeSet<Name>,
}

impl Run<'_> {
    fn carry_out(&mut self) -> Result<(), Box<dyn Error>> {
        let left = self.mover.marked().len();
        if left > 0 {
            tell("note", &[format!("clearing what an earlier run left on {}", count(left, "node"))]);
            self.mover.unmark()?;
        }
        let mut has_strayed = false;
        let mut stale_plans = 0;
        // Marking many nodes takes a while, so most of it comes before the check.
        self.mover.mark(&self.marks(&[]))?;
        while has_strayed || !self.plan.moves().is_empty() {
            let progress = Progress::hidden();
            let mut planner = self.args.look(self.settings, &mut self.history, &progress)?;
            self.mover.pause(Duration::from_millis(1))?;
            let at_once = if std::mem::take(&mut has_strayed) { 0 } else { planner.check(&self.plan) };
            if at_once == 0 {
                stale_plans += 1;
                if stale_plans > MOST_STALE_PLANS {
                    return Err(format!("the cluster changed under {MOST_STALE_PLANS} plans in a row").into());
                }
                self.plan = planner.plan(&Goal { max_moves: Some(self.most_moves - self.made), ..self.args.goal() })?;
                tell("planned again", &[self.plan.verdict()]);
                self.mover.mark(&self.marks(&[]))?;
                continue;
            }
            stale_plans = 0;
            has_strayed = !self.make(at_once)?;
        }
        Ok(())
    }

    /// Makes the plan's first moves, and returns whether every replacement went to its planned node.
    fn make(&mut self, at_once: usize) -> Result<bool, Box<dyn Error>> {
        let total = self.made + self.plan.moves().len();
        let moves = self.plan.take_moves(at_once);
        self.sources.extend(moves.iter().map(|it| it.from.clone()));
        self.mover.mark(&self.marks(&moves))?;
        self.mover.pause(TIME_TO_SEE_MARKS)?;
        let mut is_as_planned = true;
        let moving = moves.into_iter().map(|it| Moving::new(it, &self.mover)).collect::<Result<_, _>>()?;
        make_moves(moving, &mut self.mover, self.args.timeout, |Move { pod, from, to }, replacement| {
            self.made += 1;
            self.history.add_replacement(&replacement.uid);
            let node = replacement.node.as_deref().unwrap_or_default();
            is_as_planned &= node == to;
            let instead = if node == to { String::new() } else { format!(" instead of {to}") };
            let news = format!("{pod} has left {from}, and {} is on {node}{instead}", replacement.name);
            tell(&format!("{}/{total}", self.made), &[news]);
        })?;
        Ok(is_as_planned)
    }

    /// What the nodes should bear while `moves` are made.
    fn marks(&self, moves: &[Move]) -> BTreeMap<Name, Marks> {
        let mut marks = BTreeMap::<Name, Marks>::new();
        if moves.is_empty() && self.plan.moves().is_empty() {
            return marks;
        }
        // Schedulers favour empty nodes. A soft taint steers them away, and yet leaves the room to a pod that needs it.
        for node in self.plan.emptied() {
            marks.entry(node.clone()).or_default().taint = Some("PreferNoSchedule");
        }
        // A node that pods have left stays closed if it is to end empty, or if a pending pod is to have its room.
        let keeps_room = self.args.room_for.is_some();
        let closed: Vec<_> = self.sources.iter().filter(|node| keeps_room || marks.contains_key(*node)).collect();
        for node in closed.into_iter().chain(moves.iter().map(|it| &it.from)) {
            marks.entry(node.clone()).or_default().taint = Some("NoSchedule");
        }
        for Move { pod, to, .. } in moves {
            let label = pod.template.owner.as_ref().map(|owner| owner.uid.to_string());
            marks.insert(to.clone(), Marks { taint: None, label });
        }
        marks
    }
}
