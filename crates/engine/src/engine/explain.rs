//! Judges one pod in full, on the plain path, and leaves no trace.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::{NodeSet, Refusal, Slot, Verdict};
use stowage_model::Pod;

use super::Engine;
use super::attempt::Failure;
use super::gang::Fate;
use crate::decide::{CycleContext, Judge, PreemptionOutcome, plain_scores};
use crate::equivalence::{Check, ClassKey, Plan, Rating};
use crate::gangs::{GangKey, Standing};
use crate::queue::PodId;
use crate::{
    ClassExplanation, ColumnExplanation, Explanation, GangExplanation, NodeExplanation, Preemption, Rejection,
};

impl Engine {
    /// Judges `pod` against every node, as if it were pending, and leaves no trace. If a pod with its UID is placed,
    /// that one's room counts as free.
    pub fn explain(&mut self, pod: &Arc<Pod>) -> Explanation {
        self.cache.begin_trial();
        let node = self.cache.placed(&pod.uid).map(|placed| self.cache.node(placed.slot).name.clone());
        let lifted = node.zip(self.cache.lift(&pod.uid));
        let (known, standing) = (self.pending.id(&pod.uid), self.gangs.standing(&pod.uid));
        let id =
            known.unwrap_or_else(|| self.pending.insert(Arc::clone(pod), self.profile_of(pod).unwrap_or(0), self.now));
        self.set_standing_on_trial(pod, Some(Standing::Pending(self.pending[id].arrival, id)));
        let cached = std::mem::replace(&mut self.decider.cached, false);

        let mut explanation = Explanation::default();
        if let Err(Failure(condition)) = self.explain_into(id, &mut explanation) {
            (explanation.node, explanation.message) = (None, Some(condition.message.to_string()));
        }

        self.decider.cached = cached;
        self.set_standing_on_trial(pod, standing);
        if known.is_none() {
            self.pending.remove(id);
        }
        if let Some((node, mut placed)) = lifted {
            placed.slot = self.cache.nodes.slot_for(&node);
            self.cache.place(placed);
        }
        self.cache.end_trial();
        explanation
    }

    /// What holds a pending pod before any node is looked at, if anything does. Unlike [`Engine::explain`], it takes
    /// no longer in a large cluster.
    pub fn why_held(&mut self, pod: &Pod) -> Option<String> {
        let id = self.pending.id(&pod.uid)?;
        if let Some(refusal) = &self.plan(id).refusal {
            return Some(self.message_for(refusal));
        }
        let refusal = self.muster(id, &GangKey::of(pod)?, &RefCell::default()).err()?;
        Some(self.message_for(&refusal))
    }

    fn explain_into(&mut self, id: PodId, explanation: &mut Explanation) -> Result<(), Failure> {
        let plan = self.plan(id);
        explanation.profile = self.settings.profiles[plan.profile].name().clone();
        explanation.class = self.explain_class(id, &plan);
        if let Some(refusal) = &plan.refusal {
            let plugin =
                plan.running.get().map(|stage| self.settings.profiles[plan.profile].stages()[stage].plugin.clone());
            let rejection =
                Rejection { plugin: plugin.unwrap_or_default(), reason: refusal.cause().into(), detail: String::new() };
            let refused =
                |name| NodeExplanation { name, rejections: vec![rejection.clone()], ..NodeExplanation::default() };
            explanation.nodes = self.nodes().map(|state| refused(state.node().name.clone())).collect();
            explanation.message = Some(self.message_for(refusal));
            return Ok(());
        }
        explanation.nodes = self.decide(id, &plan, |_, cycle| explain_nodes(cycle))?;
        if let Some(slot) = self.choose(id, &plan)? {
            explanation.node = Some(self.cache.node(slot).name.clone());
        } else {
            let room = self.decide(id, &plan, |decider, cycle| decider.make_room(cycle, 1))?;
            explanation.message = self.words(id, &plan, &room)?.map(|words| words.message);
            if let PreemptionOutcome::Found(mut candidates) = room {
                let preemption = |it: crate::decide::Candidate| Preemption {
                    node: self.cache.node(it.slot).name.clone(),
                    victims: it.victims,
                };
                explanation.preemption = candidates.pop().map(preemption);
            }
        }
        self.explain_gang(id, explanation);
        Ok(())
    }

    fn message_for(&self, refusal: &Refusal) -> String {
        self.condition_for(refusal).map_or_else(|| refusal.cause().into(), |condition| condition.message.to_string())
    }

    /// Replaces the pod's own outcome with its gang's, if it must start with one.
    fn explain_gang(&mut self, id: PodId, explanation: &mut Explanation) {
        let Some(key) = GangKey::of(&self.pending[id].pod) else { return };
        let muster = match self.muster(id, &key, &RefCell::default()) {
            Ok(None) => return,
            Ok(Some(muster)) => muster,
            Err(refusal) => {
                (explanation.node, explanation.preemption) = (None, None);
                return explanation.message = Some(self.message_for(&refusal));
            }
        };
        let peers = self.gangs.get(&key).into_iter().flat_map(|members| members.pending()).filter(|peer| *peer != id);
        let members: Vec<_> = [id].into_iter().chain(peers).collect();
        let (seats, condition, preempts) = match self.judge_gang(&muster, &members, true) {
            Fate::Starts(seats) => (seats, None, false),
            Fate::Preempts(seats, condition) => (seats, Some(condition), true),
            Fate::Waits { seats, condition, .. } => (seats, Some(condition), false),
        };
        let name = |slot: Slot| self.cache.node(slot).name.clone();
        let own = seats.iter().find(|seat| seat.id == id).map(|seat| name(seat.slot));
        if condition.is_some() || own.is_some() {
            let victims = seats.iter().flat_map(|seat| seat.victims.iter().cloned()).collect();
            let node = own.clone().or_else(|| seats.first().map(|seat| name(seat.slot)));
            explanation.preemption = node.filter(|_| preempts).map(|node| Preemption { node, victims });
            explanation.node = own.filter(|_| condition.is_none());
            explanation.message = condition.map(|condition| condition.message.to_string());
        }
        let fitted = seats.iter().map(|seat| (Arc::clone(&self.pending[seat.id].pod), name(seat.slot))).collect();
        let (min_members, placed) = (muster.gang.min_members, muster.placed);
        explanation.gang = Some(GangExplanation { name: key.group.name, min_members, placed, fitted });
    }

    fn explain_class(&mut self, id: PodId, plan: &Plan) -> ClassExplanation {
        let pod = Arc::clone(&self.pending[id].pod);
        let owner = pod.template.owner.clone();
        let siblings = self.cache.placed_pods().filter(|other| owner.is_some() && other.template.owner == owner);
        let waiting = self.pending.iter().filter(|entry| entry.flight.is_none()).map(|entry| &entry.pod);
        let mut by_template = HashMap::default();
        for other in waiting.chain(siblings).filter(|other| other.uid != pod.uid) {
            by_template.entry(other.template.clone()).or_insert_with(|| (Arc::clone(other), 0)).1 += 1;
        }

        let profile = &self.settings.profiles[plan.profile];
        let filters = plan.filters.iter().map(|step| (step.stage, "filter"));
        let column = |(stage, kind): (usize, _)| ColumnExplanation {
            plugin: profile.stages()[stage].plugin.clone(),
            stage: kind,
            shared_with: 0,
        };
        let columns = filters.chain(plan.scores.iter().map(|step| (step.stage, "score"))).map(column).collect();
        let (claims, priority) = (plan.claims.iter().map(|claim| claim.as_str().into()).collect(), pod.spec().priority);
        let mut class = ClassExplanation { owner, claims, priority, columns, ..ClassExplanation::default() };
        for (other, count) in by_template.into_values() {
            class.compared += count;
            if self.profile_of(&other).unwrap_or(0) == plan.profile {
                let theirs = Plan::derive(&other, (plan.profile, profile), &mut self.cache, &mut self.decider.columns);
                class.classmates += count * usize::from(ClassKey::of(&other, &theirs) == ClassKey::of(&pod, plan));
                class
                    .columns
                    .iter_mut()
                    .zip(shared(plan, &theirs))
                    .for_each(|(it, shared)| it.shared_with += count * usize::from(shared));
            }
        }
        class
    }
}

/// For each filter and then each score of `ours`, whether `theirs` has an equal one.
fn shared<'a>(ours: &'a Plan, theirs: &'a Plan) -> impl Iterator<Item = bool> + 'a {
    let same_counts = |a: &std::ops::Range<usize>, b: &std::ops::Range<usize>| {
        ours.counts[a.clone()].iter().map(Rc::as_ptr).eq(theirs.counts[b.clone()].iter().map(Rc::as_ptr))
    };
    let filters = ours.filters.iter().map(move |step| {
        theirs.filters.iter().any(|other| match (&step.rule, &other.rule) {
            (Check::Node(a), Check::Node(b)) => Rc::ptr_eq(a, b),
            (Check::Counts(a, a_counts), Check::Counts(b, b_counts)) => {
                Rc::ptr_eq(a, b) && same_counts(a_counts, b_counts)
            }
            _ => false,
        })
    });
    filters.chain(ours.scores.iter().map(move |step| {
        theirs.scores.iter().any(|other| match (&step.rule, &other.rule) {
            (Rating::Node(a), Rating::Node(b)) => Rc::ptr_eq(a, b),
            (Rating::Counts(a, a_counts), Rating::Counts(b, b_counts)) => {
                a.equals(b.as_any()) && same_counts(a_counts, b_counts)
            }
            _ => false,
        })
    }))
}

fn explain_nodes(cycle: CycleContext<'_>) -> Vec<NodeExplanation> {
    let (judge, nodes) = (Judge::new(cycle), &cycle.cache.nodes);
    let plugin = |stage: usize| cycle.profile.stages()[stage].plugin.clone();
    let rejections = |stage: usize, verdict: &Verdict| -> Vec<Rejection> {
        let findings = verdict.findings().iter();
        findings
            .map(|it| Rejection { plugin: plugin(stage), reason: it.reason.clone(), detail: it.detail.clone() })
            .collect()
    };
    let (mut fitting, mut verdict) = (NodeSet::with_capacity(nodes.capacity()), Verdict::with_details());
    let mut explained = Vec::with_capacity(nodes.len());
    for slot in nodes.live().iter() {
        let mut node = NodeExplanation { name: cycle.cache.node(slot).name.clone(), ..NodeExplanation::default() };
        if let Some(first) = judge.judge(slot, &mut verdict) {
            node.rejections = rejections(first, &verdict);
            judge.each_objection(slot, &mut verdict, |stage, verdict| {
                node.further_rejections.extend(rejections(stage, verdict).into_iter().filter(|_| stage > first));
            });
        } else {
            fitting.set(slot, true);
            for step in &cycle.plan.scores {
                if let Rating::Node(column) = cycle.plan.enter(step) {
                    let remark = column.rule.remark(nodes.node_ref(slot, &cycle.cache.store));
                    node.remarks.extend(remark.map(|remark| (plugin(step.stage), remark)));
                }
            }
        }
        explained.push(node);
    }
    if !fitting.is_empty() {
        plain_scores(cycle, &fitting, |stage, scores| {
            for (node, score) in explained.iter_mut().filter(|node| node.rejections.is_empty()).zip(scores) {
                match node.scores.last_mut().filter(|(name, _)| *name == plugin(stage)) {
                    Some((_, total)) => *total += score,
                    None => node.scores.push((plugin(stage), *score)),
                }
            }
        });
    }
    explained
}
