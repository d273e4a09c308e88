//! `--add-nodes`: the search for the fewest copies of some nodes that let everything fit.

use std::sync::Arc;

use ahash::AHashSet;
use stowage_model::Name;

use crate::copies::{Copier, NodeCopy};
use crate::run::{Run, Scenario};
use crate::text::count;
use crate::{Error, limits};

/// The answer to `--add-nodes`.
pub struct Added {
    /// Each node to copy, with the number of its copies.
    pub like: Vec<(Name, usize)>,
    pub copies: Vec<Arc<NodeCopy>>,
    /// Whether everything fits with them.
    pub suffice: bool,
    /// Whether the search stopped at its limit, so that still more copies might help.
    pub is_cut_short: bool,
}

struct Search<'a> {
    scenario: Scenario<'a>,
    copier: &'a mut Copier,
    best: Run,
    /// How many copies of each node the best run had.
    counts: Vec<usize>,
}

/// The run that leaves the least undone, with so few copies that one less of any node leaves more.
///
/// It at least doubles the copies until everything fits, taking the nodes in turn, and then bisects: first their total,
/// so that they stay even, and then the copies of each node. Each trial loads the whole cluster, so it aims at the number
/// that the trials so far suggest.
pub fn fewest_copies(scenario: Scenario<'_>, copier: &mut Copier) -> Result<(Run, Added), Error> {
    let names = copier.names();
    let in_turn =
        |total: usize| Vec::from_iter((0..names.len()).map(|at| (total + names.len() - 1 - at) / names.len()));
    // Pods that fit anyway spread onto the copies too, and a gang gains nothing until there are many. Only with a copy
    // for every pod to place is each sure to find an empty one, so no earlier lack of gain ends the search.
    let worth_trying = pods_to_place(scenario).saturating_mul(names.len());
    let most = worth_trying.min(limits::ADDED_NODES);
    let mut search = Search { scenario, copier, best: Run::new(scenario)?, counts: in_turn(0) };
    let (_, stuck_at_first) = search.best.shortfall();
    let mut too_few = 0;
    let mut tried = 0;
    while search.best.shortfall() != (0, 0) && tried < most {
        let helped = stuck_at_first.saturating_sub(search.best.shortfall().1);
        let at_this_rate = if helped == 0 { 0 } else { (tried * stuck_at_first).div_ceil(helped) };
        let total = at_this_rate.max(2 * tried).clamp(1, most);
        let run = search.run(&in_turn(total))?;
        if run.shortfall() < search.best.shortfall() {
            too_few = tried;
            search.best = run;
            search.counts = in_turn(total);
        }
        tried = total;
    }
    search.bisect(too_few + 1, search.counts.iter().sum(), in_turn)?;
    if names.len() > 1 {
        for at in (0..names.len()).rev() {
            let counts = search.counts.clone();
            let with = |copies| [&counts[..at], &[copies], &counts[at + 1..]].concat();
            search.bisect(0, counts[at], with)?;
        }
    }
    let Search { copier, best, counts, .. } = search;
    let suffice = best.shortfall() == (0, 0);
    let copies = copier.copies(&counts)?;
    let like = names.into_iter().zip(counts).collect();
    Ok((best, Added { like, copies, suffice, is_cut_short: !suffice && most < worth_trying }))
}

impl Search<'_> {
    fn run(&mut self, counts: &[usize]) -> Result<Run, Error> {
        let copies = self.copier.copies(counts)?;
        self.scenario.progress.show(format_args!("Trying {}", count(copies.len(), "new node")));
        Run::new(Scenario { copies: &copies, ..self.scenario })
    }

    /// Finds the least number from `least` to `enough` whose `counts` do as well as the best run, which had `enough`.
    fn bisect(
        &mut self,
        mut least: usize,
        mut enough: usize,
        counts: impl Fn(usize) -> Vec<usize>,
    ) -> Result<(), Error> {
        // `enough` is often the answer or close to it, so the first trials stay near.
        let mut reach: usize = 1;
        while least < enough {
            let middle = least.midpoint(enough).max(enough.saturating_sub(reach));
            reach = reach.saturating_mul(8);
            let run = self.run(&counts(middle))?;
            if run.shortfall() <= self.best.shortfall() {
                enough = middle;
                self.best = run;
                self.counts = counts(middle);
            } else {
                least = middle + 1;
            }
        }
        Ok(())
    }
}

/// At least as many as can need a node at one time.
fn pods_to_place(Scenario { world, what_if, .. }: Scenario<'_>) -> usize {
    let rolled: usize = world.rollouts.iter().map(|rollout| rollout.new.len()).sum();
    let chosen = world.nodes.iter().filter(|node| what_if.disrupts(node));
    let chosen: AHashSet<&Name> = chosen.map(|node| &node.name).collect();
    let moved = world.bound.iter().filter(|pod| pod.node.as_ref().is_some_and(|node| chosen.contains(node))).count();
    world.pending.len() + rolled + moved
}
