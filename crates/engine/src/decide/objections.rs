//! Which nodes turn a pod down, and for which reasons.
//!
//! No column is used here. So the answer also confirms what the columns said.

use std::collections::BTreeMap;

use stowage_framework::{Facets, Members, NodeSet, Outcome, Slot, Verdict, facet};

use super::Judge;
use crate::equivalence::Check;

/// The first objection of each node.
#[derive(Clone)]
pub(super) struct Objections {
    by_reason: BTreeMap<String, Members>,
    by_stage: Vec<(usize, NodeSet)>,
    /// The nodes that have none.
    pub fitting: NodeSet,
    /// Those, and the ones that evictions might make fit.
    pub curable: NodeSet,
}

impl Objections {
    fn none(judge: &Judge<'_>) -> Self {
        let empty = NodeSet::with_capacity(judge.cycle.cache.nodes().capacity());
        Self { by_reason: BTreeMap::new(), by_stage: Vec::new(), fitting: empty.clone(), curable: empty }
    }

    /// The plain way.
    pub fn node_by_node(judge: &Judge<'_>) -> Self {
        let mut objections = Self::none(judge);
        objections.add_nodes(judge.cycle.cache.nodes().live().iter(), judge);
        objections
    }

    /// The same, but each filter in turn judges the nodes that are left, a group of like ones at a time.
    pub fn filter_by_filter(judge: &Judge<'_>) -> Self {
        let (cache, plan) = (judge.cycle.cache, judge.cycle.plan);
        let (mut objections, mut verdict) = (Self::none(judge), Verdict::with_reasons());
        let mut left = cache.nodes().live().clone();
        // These need all filters at once: nodes with nominated pods, and those on which a filter fails.
        let mut singly = NodeSet::with_capacity(left.capacity());
        cache.nominated_nodes().for_each(|slot| singly.set(slot, true));
        left.subtract(&singly);

        for step in judge.cycle.filters() {
            let among = left.clone();
            let mut note = |nodes: &NodeSet, verdict: &mut Verdict, left: &mut NodeSet| {
                judge.settle(verdict);
                match verdict.outcome() {
                    Outcome::Fits => return,
                    Outcome::Failed => singly.unite(nodes),
                    Outcome::Rejected | Outcome::Hopeless => objections.add_group(nodes, step.stage, verdict),
                }
                left.subtract(nodes);
            };
            match plan.enter(step) {
                Check::Node(column) => {
                    // A refusal must cite just the objects that were read for its own nodes, as on the plain path.
                    let was_grouped = !column.reads.meets(facet::Objects::MASK)
                        && column.rule.check_groups(
                            cache.nodes(),
                            cache.store(),
                            &among,
                            &mut verdict,
                            &mut |it, verdict| {
                                note(it, verdict, &mut left);
                            },
                        );
                    if !was_grouped {
                        column.rule.each_objection(
                            cache.nodes(),
                            cache.store(),
                            &among,
                            &mut verdict,
                            &mut |slot, verdict| {
                                left.set(slot, false);
                                judge.settle(verdict);
                                match verdict.outcome() {
                                    Outcome::Failed => singly.set(slot, true),
                                    _ => objections.add_node(slot, step.stage, verdict),
                                }
                            },
                        );
                    }
                }
                Check::Counts(rule, counts) => {
                    for (index, count) in plan.counts[counts.clone()].iter().enumerate() {
                        for (here, nodes) in count.figures().classes() {
                            verdict.reset();
                            rule.check(index, here, &judge.totals()[counts.clone()], &mut verdict);
                            if !verdict.fits() {
                                let mut group = left.clone();
                                group.intersect(nodes);
                                note(&group, &mut verdict, &mut left);
                            }
                        }
                    }
                }
            }
        }

        // Holds and extenders have their say after the filters.
        if !judge.holds().is_empty() {
            cache.holds().nodes().filter(|slot| left.contains(*slot)).for_each(|slot| singly.set(slot, true));
            left.subtract(&singly);
        }
        if judge.cycle.extender_verdicts.is_some() {
            singly.unite(&left);
        } else {
            objections.fitting.unite(&left);
            objections.curable.unite(&left);
        }
        objections.add_nodes(singly.iter(), judge);
        objections
    }

    /// Judges some nodes afresh. None may be named twice.
    pub fn judge_again(&mut self, slots: &[Slot], judge: &Judge<'_>) {
        for &slot in slots {
            self.by_reason.values_mut().for_each(|nodes| nodes.remove(slot));
            self.by_stage.iter_mut().for_each(|(_, nodes)| nodes.set(slot, false));
            self.fitting.set(slot, false);
            self.curable.set(slot, false);
        }
        self.by_reason.retain(|_, nodes| !nodes.is_empty());
        let live = judge.cycle.cache.nodes().live();
        self.add_nodes(slots.iter().copied().filter(|slot| live.contains(*slot)), judge);
    }

    /// Each reason, and how many nodes give it.
    pub fn reasons(&self) -> impl Iterator<Item = (&str, usize)> {
        self.by_reason.iter().map(|(reason, nodes)| (reason.as_str(), nodes.len()))
    }

    /// The stages that turned a node down.
    pub fn stages(&self) -> impl Iterator<Item = usize> {
        self.by_stage.iter().filter(|(_, nodes)| !nodes.is_empty()).map(|(stage, _)| *stage)
    }

    fn add_nodes(&mut self, slots: impl Iterator<Item = Slot>, judge: &Judge<'_>) {
        let mut verdict = Verdict::with_reasons();
        for slot in slots {
            if let Some(stage) = judge.judge(slot, &mut verdict) {
                self.add_node(slot, stage, &verdict);
                continue;
            }
            match judge.cycle.extender_verdicts.map(|verdicts| verdicts.get(&judge.cycle.cache.node(slot).name)) {
                Some(Some(Err(reason))) => self.file(reason, |nodes| nodes.insert(slot)),
                Some(None) => self.file("node(s) were not put to the extenders", |nodes| nodes.insert(slot)),
                Some(Some(Ok(_))) | None => {
                    self.fitting.set(slot, true);
                    self.curable.set(slot, true);
                }
            }
        }
    }

    fn add_node(&mut self, slot: Slot, stage: usize, verdict: &Verdict) {
        verdict.findings().iter().for_each(|finding| self.file(&finding.reason, |nodes| nodes.insert(slot)));
        self.refused_by(stage).set(slot, true);
        self.curable.set(slot, verdict.outcome() == Outcome::Rejected);
    }

    fn add_group(&mut self, group: &NodeSet, stage: usize, verdict: &Verdict) {
        if group.is_empty() {
            return;
        }
        verdict.findings().iter().for_each(|finding| self.file(&finding.reason, |nodes| nodes.unite(group)));
        self.refused_by(stage).unite(group);
        if verdict.outcome() == Outcome::Rejected {
            self.curable.unite(group);
        }
    }

    fn file(&mut self, reason: &str, add: impl FnOnce(&mut Members)) {
        match self.by_reason.get_mut(reason) {
            Some(nodes) => add(nodes),
            None => add(self.by_reason.entry(reason.to_owned()).or_default()),
        }
    }

    fn refused_by(&mut self, stage: usize) -> &mut NodeSet {
        let at = self.by_stage.iter().position(|(known, _)| *known == stage).unwrap_or_else(|| {
            self.by_stage.push((stage, NodeSet::with_capacity(self.fitting.capacity())));
            self.by_stage.len() - 1
        });
        &mut self.by_stage[at].1
    }
}
