//! Judges one pod in full, on the plain path, and leaves no trace.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::{NodeSet, Refusal, Slot, Verdict};
use stowage_model::Pod;

use super::SchedulingCycle;
use super::gang::Fate;
use crate::decide::{CycleContext, Judge, PreemptionOutcome, plain_scores};
use crate::equivalence::{Check, ClassKey, Plan, Rating};
use crate::failure::Failure;
use crate::gangs::{GangKey, Standing};
use crate::queue::PodId;
use crate::{
    ClassExplanation, ColumnExplanation, Explanation, GangExplanation, NodeExplanation, Preemption, Rejection,
};

impl SchedulingCycle<'_> {
    /// Judges `pod` against every node, as if it were pending, and leaves no trace. If a pod with its UID is placed,
    /// that one's room counts as free.
    pub fn explain(&mut self, pod: &Arc<Pod>) -> Explanation {
        self.handle.evaluator.cache_mut().begin_trial();
        let node = self
            .handle
            .evaluator
            .cache()
            .placed(&pod.uid)
            .map(|placed| self.handle.evaluator.cache().node(placed.slot).name.clone());
        let lifted = node.zip(self.handle.evaluator.cache_mut().lift(&pod.uid));
        let (known, standing) = (self.handle.pods.id(&pod.uid), self.handle.evaluator.cache().gangs.standing(&pod.uid));
        let id = known.unwrap_or_else(|| {
            self.handle.pods.insert(
                Arc::clone(pod),
                self.handle.evaluator.settings().profile_of(pod).unwrap_or(0),
                self.handle.now,
            )
        });
        self.set_standing_on_trial(pod, Some(Standing::Pending(self.handle.pods.arrival(id), id)));
        let cached = self.handle.evaluator.decider_mut().use_cache(false);

        let mut explanation = Explanation::default();
        if let Err(Failure(condition)) = self.explain_into(id, &mut explanation) {
            (explanation.node, explanation.message) = (None, Some(condition.message.to_string()));
        }

        self.handle.evaluator.decider_mut().use_cache(cached);
        self.set_standing_on_trial(pod, standing);
        if known.is_none() {
            self.handle.pods.remove(id);
        }
        if let Some((node, mut placed)) = lifted {
            placed.slot = self.handle.evaluator.cache_mut().slot_for(&node);
            self.handle.evaluator.cache_mut().place(placed);
        }
        self.handle.evaluator.cache_mut().end_trial();
        explanation
    }

    /// What holds a pending pod before any node is looked at, if anything does. Unlike [`Engine::explain`], it takes
    /// no longer in a large cluster.
    pub fn why_held(&mut self, pod: &Pod) -> Option<String> {
        let id = self.handle.pods.id(&pod.uid)?;
        if let Some(refusal) = &self.handle.evaluator.plan(self.handle.pods.info(id)).refusal {
            return Some(self.message_for(refusal));
        }
        let refusal = self.muster(id, &GangKey::of(pod)?, &RefCell::default()).err()?;
        Some(self.message_for(&refusal))
    }

    fn explain_into(&mut self, id: PodId, explanation: &mut Explanation) -> Result<(), Failure> {
        let plan = self.handle.evaluator.plan(self.handle.pods.info(id));
        explanation.profile = self.handle.evaluator.settings().profiles[plan.profile].name().clone();
        explanation.class = self.explain_class(id, &plan);
        if let Some(refusal) = &plan.refusal {
            let plugin = plan
                .last_stage()
                .map(|stage| self.handle.evaluator.settings().profiles[plan.profile].stages()[stage].plugin.clone());
            let rejection =
                Rejection { plugin: plugin.unwrap_or_default(), reason: refusal.cause().into(), detail: String::new() };
            let refused =
                |name| NodeExplanation { name, rejections: vec![rejection.clone()], ..NodeExplanation::default() };
            explanation.nodes =
                self.handle.evaluator.cache().live_nodes().map(|state| refused(state.node().name.clone())).collect();
            explanation.message = Some(self.message_for(refusal));
            return Ok(());
        }
        explanation.nodes =
            self.handle.evaluator.decide(self.handle.pods.info(id), &plan, |_, cycle| explain_nodes(cycle))?;
        if let Some(slot) = self.handle.evaluator.choose(self.handle.pods.info(id), &plan)? {
            explanation.node = Some(self.handle.evaluator.cache().node(slot).name.clone());
        } else {
            let room = self
                .handle
                .evaluator
                .decide(self.handle.pods.info(id), &plan, |decider, cycle| decider.make_room(cycle, 1))?;
            explanation.message = self
                .handle
                .evaluator
                .decide(self.handle.pods.info(id), &plan, |decider, cycle| decider.word_refusal(cycle, &room))?
                .map(|words| words.message);
            if let PreemptionOutcome::Found(mut candidates) = room {
                let preemption = |it: crate::decide::Candidate| Preemption {
                    node: self.handle.evaluator.cache().node(it.slot).name.clone(),
                    victims: it.victims,
                };
                explanation.preemption = candidates.pop().map(preemption);
            }
        }
        self.explain_gang(id, explanation);
        Ok(())
    }

    fn message_for(&self, refusal: &Refusal) -> String {
        self.handle
            .evaluator
            .condition_for(refusal)
            .map_or_else(|| refusal.cause().into(), |condition| condition.message.to_string())
    }

    /// Replaces the pod's own outcome with its gang's, if it must start with one.
    fn explain_gang(&mut self, id: PodId, explanation: &mut Explanation) {
        let Some(key) = GangKey::of(self.handle.pods.pod(id)) else { return };
        let muster = match self.muster(id, &key, &RefCell::default()) {
            Ok(None) => return,
            Ok(Some(muster)) => muster,
            Err(refusal) => {
                (explanation.node, explanation.preemption) = (None, None);
                return explanation.message = Some(self.message_for(&refusal));
            }
        };
        let peers = self
            .handle
            .evaluator
            .cache()
            .gangs
            .get(&key)
            .into_iter()
            .flat_map(|members| members.pending())
            .filter(|peer| *peer != id);
        let members: Vec<_> = [id].into_iter().chain(peers).collect();
        let (seats, condition, preempts) = match self.judge_gang(&muster, &members, true) {
            Fate::Starts(seats) => (seats, None, false),
            Fate::Preempts(seats, condition) => (seats, Some(condition), true),
            Fate::Waits { seats, condition, .. } => (seats, Some(condition), false),
        };
        let name = |slot: Slot| self.handle.evaluator.cache().node(slot).name.clone();
        let own = seats.iter().find(|seat| seat.id == id).map(|seat| name(seat.slot));
        if condition.is_some() || own.is_some() {
            let victims = seats.iter().flat_map(|seat| seat.victims.iter().cloned()).collect();
            let node = own.clone().or_else(|| seats.first().map(|seat| name(seat.slot)));
            explanation.preemption = node.filter(|_| preempts).map(|node| Preemption { node, victims });
            explanation.node = own.filter(|_| condition.is_none());
            explanation.message = condition.map(|condition| condition.message.to_string());
        }
        let fitted = seats.iter().map(|seat| (Arc::clone(self.handle.pods.pod(seat.id)), name(seat.slot))).collect();
        let (min_members, placed) = (muster.gang.min_members, muster.placed);
        explanation.gang = Some(GangExplanation { name: key.group.name, min_members, placed, fitted });
    }

    fn explain_class(&mut self, id: PodId, plan: &Plan) -> ClassExplanation {
        let pod = Arc::clone(self.handle.pods.pod(id));
        let owner = pod.template.owner.clone();
        let siblings = self
            .handle
            .evaluator
            .cache()
            .placed_pods()
            .filter(|other| owner.is_some() && other.template.owner == owner);
        let waiting = self
            .handle
            .pods
            .iter()
            .filter(|(_, state)| *state != crate::pending::PodState::Assumed)
            .map(|(pod, _)| pod);
        let mut by_template = HashMap::default();
        for other in waiting.chain(siblings).filter(|other| other.uid != pod.uid) {
            by_template.entry(other.template.clone()).or_insert_with(|| (Arc::clone(other), 0)).1 += 1;
        }

        let profile = &self.handle.evaluator.settings().profiles[plan.profile];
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
            if self.handle.evaluator.settings().profile_of(&other).unwrap_or(0) == plan.profile {
                let theirs = self.handle.evaluator.derive(&other, plan.profile, crate::equivalence::OnRefusal::Stop);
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
    let (judge, nodes) = (Judge::new(cycle), cycle.cache.nodes());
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
                    let remark = column.rule.remark(nodes.node_ref(slot, cycle.cache.store()));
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
