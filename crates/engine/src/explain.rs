//! Judges one pod in full, on the plain path, and leaves no trace.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use ahash::HashMap;
use stowage_framework::{NodeSet, Outcome, Refusal, Verdict};
use stowage_model::{Pod, Uid};

use crate::admission::{self, Clearance, Clearing};
use crate::decide::{Candidate, CycleContext, Judge, PreemptionOutcome, plain_scores};
use crate::equivalence::{Check, ClassKey, Plan, Rating};
use crate::evaluator::Evaluator;
use crate::explanation::{
    ClassExplanation, ColumnExplanation, Explanation, GangExplanation, NodeExplanation, Preemption, Rejection,
};
use crate::failure::Failure;
use crate::gang::{self, GangOutcome};
use crate::overview;
use crate::pending::{PendingPods, PodState};
use crate::pod_info::PodInfo;
use crate::protocol::Time;
use crate::transaction::Transaction;

/// See [`Engine::explain`](crate::Engine::explain).
pub(crate) fn explain(pod: &Arc<Pod>, pods: &PendingPods, evaluator: &mut Evaluator, now: Time) -> Explanation {
    let info = pods.id(&pod.uid).map_or_else(|| alone(pod, evaluator), |id| pods.info(id).clone());
    let unit = pods.id(&pod.uid).and_then(|id| pods.unit_of(id));
    let waiting = unit.map(|unit| overview::describe(unit, pods, evaluator.cache(), now));
    Explanation { waiting, ..judge(info, None, pods, evaluator, now) }
}

/// See [`Engine::explain_edited`](crate::Engine::explain_edited).
pub(crate) fn explain_edited(
    pod: &Arc<Pod>,
    peers: &[Arc<Pod>],
    pods: &PendingPods,
    evaluator: &mut Evaluator,
    now: Time,
) -> Explanation {
    let peers = peers.iter().map(|peer| (peer.uid.clone(), alone(peer, evaluator))).collect();
    judge(alone(pod, evaluator), Some(peers), pods, evaluator, now)
}

fn alone(pod: &Arc<Pod>, evaluator: &Evaluator) -> PodInfo {
    PodInfo::alone(Arc::clone(pod), evaluator.settings().profile_of(pod).unwrap_or(0))
}

fn judge(
    info: PodInfo,
    edited_peers: Option<BTreeMap<Uid, PodInfo>>,
    pods: &PendingPods,
    evaluator: &mut Evaluator,
    now: Time,
) -> Explanation {
    let was_cached = evaluator.decider_mut().use_cache(false);
    evaluator.cache_mut().set_explaining(true);
    let judged = edited_peers.iter().flat_map(BTreeMap::values).chain([&info]).map(|info| &info.pod);
    let supposition = evaluator.cache_mut().suppose_waiting(judged);
    let mut transaction = Transaction::begin(evaluator, now);
    transaction.make_pending(&info.pod);
    for peer in edited_peers.iter().flat_map(BTreeMap::values) {
        transaction.make_pending(&peer.pod);
    }
    let mut explainer = Explainer { transaction, pods, info, edited_peers, explanation: Explanation::default() };
    let outcome = explainer.explain();
    let mut explanation = std::mem::take(&mut explainer.explanation);
    drop(explainer);
    evaluator.cache_mut().end_supposition(supposition);
    evaluator.cache_mut().set_explaining(false);
    evaluator.decider_mut().use_cache(was_cached);
    if let Err(Failure(condition)) = outcome {
        explanation.node = None;
        explanation.message = Some(condition.message.to_string());
    }
    explanation
}

/// See [`Engine::why_held`](crate::Engine::why_held).
pub(crate) fn why_held(pod: &Pod, pods: &PendingPods, evaluator: &mut Evaluator, now: Time) -> Option<String> {
    let info = pods.info(pods.id(&pod.uid)?);
    let mut transaction = Transaction::begin(evaluator, now);
    if let Some(refusal) = &transaction.plan(info).refusal {
        return Some(message_for(refusal, &transaction));
    }
    let refusal = gang::demand(&mut transaction, info, &RefCell::default()).err();
    refusal.or_else(|| transaction.cache().admit(std::slice::from_ref(&info.pod)).err()).map(|it| it.cause().into())
}

fn message_for(refusal: &Refusal, transaction: &Transaction<'_>) -> String {
    let condition = transaction.evaluator().condition_for(refusal);
    condition.map_or_else(|| refusal.cause().into(), |condition| condition.message.to_string())
}

struct Explainer<'a> {
    transaction: Transaction<'a>,
    pods: &'a PendingPods,
    info: PodInfo,
    /// If the pod is an edited one, the pods that were edited with it.
    edited_peers: Option<BTreeMap<Uid, PodInfo>>,
    explanation: Explanation,
}

impl Explainer<'_> {
    fn explain(&mut self) -> Result<(), Failure> {
        let plan = self.transaction.plan(&self.info);
        self.explanation.profile = self.transaction.profile(plan.profile).name().clone();
        if self.edited_peers.is_none() {
            self.explanation.class = self.explain_class(&plan);
        }
        if let Some(refusal) = &plan.refusal {
            self.explain_refusal(&plan, refusal);
            return Ok(());
        }
        let Self { transaction, info, explanation, .. } = self;
        explanation.nodes = transaction.decide(info, &plan, |_, cycle| explain_nodes(cycle))?;
        let chosen =
            transaction.decide(info, &plan, |decider, cycle| decider.choose(cycle))?.map_err(Failure::error)?;
        if let Some(slot) = chosen {
            explanation.node = Some(transaction.cache().node(slot).name.clone());
        } else {
            let outcome = transaction.decide(info, &plan, |decider, cycle| decider.make_room(cycle, 1))?;
            let refused = transaction.decide(info, &plan, |decider, cycle| decider.word_refusal(cycle, &outcome))?;
            explanation.message = refused.map(|refused| refused.message);
            if let PreemptionOutcome::Found(mut candidates) = outcome
                && let Some(Candidate { slot, victims }) = candidates.pop()
            {
                explanation.preemption =
                    Some(Preemption { node: transaction.cache().node(slot).name.clone(), victims });
            }
        }
        let unit = self.explain_gang().unwrap_or_else(|| vec![self.info.clone()]);
        self.explain_admission(&unit);
        Ok(())
    }

    /// Replaces the outcome if the pod's queue refuses its `unit`.
    fn explain_admission(&mut self, unit: &[PodInfo]) {
        let pods: Vec<_> = unit.iter().map(|info| Arc::clone(&info.pod)).collect();
        let Err(refusal) = self.transaction.cache().admit(&pods) else { return };
        let is_gang = self.explanation.gang.is_some();
        self.explanation.node = None;
        self.explanation.message = Some(refusal.cause().into());
        self.explanation.preemption = match admission::clear(&mut self.transaction, unit, is_gang) {
            Clearing::Evicts(Clearance { nominees, victims }) => {
                let own = nominees.iter().find(|(pod, _)| pod.uid == self.info.pod.uid).or(nominees.first());
                own.map(|(_, slot)| Preemption { node: self.transaction.cache().node(*slot).name.clone(), victims })
            }
            Clearing::UnderWay | Clearing::NoRoom | Clearing::Impossible => None,
        };
    }

    fn explain_refusal(&mut self, plan: &Plan, refusal: &Refusal) {
        let stages = self.transaction.profile(plan.profile).stages();
        let plugin = plan.last_stage().map(|stage| stages[stage].plugin.clone()).unwrap_or_default();
        let rejection = Rejection { plugin, reason: refusal.cause().into(), detail: String::new() };
        let refused =
            |name| NodeExplanation { name, rejections: vec![rejection.clone()], ..NodeExplanation::default() };
        let nodes = self.transaction.cache().live_nodes();
        self.explanation.nodes = nodes.map(|state| refused(state.node().name.clone())).collect();
        self.explanation.message = Some(message_for(refusal, &self.transaction));
    }

    /// Replaces the pod's own outcome with its gang's, if it must start with one. Returns the members that must start
    /// together, which are none if the gang is not ready for that.
    fn explain_gang(&mut self) -> Option<Vec<PodInfo>> {
        let Self { transaction, pods, info, edited_peers, explanation } = self;
        let (minimum, demand) = match gang::demand(transaction, info, &RefCell::default()) {
            Ok(None) => return None,
            Ok(Some(demand)) => demand,
            Err(refusal) => {
                (explanation.node, explanation.preemption) = (None, None);
                explanation.message = Some(refusal.cause().into());
                return Some(Vec::new());
            }
        };
        let info_of = |pod: &Arc<Pod>| {
            if pod.uid == info.pod.uid {
                return Some(info.clone());
            }
            let edited = edited_peers.as_ref().and_then(|peers| peers.get(&pod.uid));
            edited.or_else(|| Some(pods.info(pods.id(&pod.uid)?))).cloned()
        };
        let candidates: Vec<_> = demand.candidates.iter().filter_map(info_of).collect();
        if candidates.len() < demand.needed.members {
            return None;
        }
        let unit = gang::most_wanted(&candidates, &demand.needed, transaction.cache());
        let decision = gang::decide(transaction, candidates, demand.needed, true);
        let cache = transaction.cache();
        let fitted: Vec<_> =
            decision.placements.into_iter().map(|placed| (placed.pod, cache.node(placed.slot).name.clone())).collect();
        let own = fitted.iter().find(|(pod, _)| pod.uid == info.pod.uid).map(|(_, node)| node.clone());
        // If the gang starts without this pod, the pod's own outcome stands.
        if decision.condition.is_some() || own.is_some() {
            let node = own.clone().or_else(|| fitted.first().map(|(_, node)| node.clone()));
            explanation.preemption = match decision.outcome {
                GangOutcome::Preempts(victims) => node.map(|node| Preemption { node, victims }),
                _ => None,
            };
            explanation.node = own.filter(|_| decision.condition.is_none());
            explanation.message = decision.condition.map(|condition| condition.message.to_string());
        }
        explanation.gang = cache.member(&info.pod.uid).map(|(indexed, _)| GangExplanation {
            name: indexed.gang.key().name.clone(),
            min_members: minimum.members,
            placed: indexed.gang.placed(),
            fitted,
        });
        Some(unit)
    }

    fn explain_class(&mut self, plan: &Rc<Plan>) -> ClassExplanation {
        let Self { transaction, pods, info: PodInfo { pod, .. }, .. } = self;
        let owner = pod.template.owner.clone();
        let siblings =
            transaction.cache().placed_pods().filter(|other| owner.is_some() && other.template.owner == owner);
        let waiting = pods.iter().filter(|(_, state)| *state != PodState::Assumed).map(|(pod, _)| pod);
        let mut by_template = HashMap::default();
        for other in waiting.chain(siblings).filter(|other| other.uid != pod.uid) {
            by_template.entry(other.template.clone()).or_insert_with(|| (Arc::clone(other), 0)).1 += 1;
        }

        let stages = transaction.profile(plan.profile).stages();
        let column =
            |(at, stage): (usize, _)| ColumnExplanation { plugin: stages[at].plugin.clone(), stage, shared_with: 0 };
        let filters = plan.filters.iter().map(|step| (step.stage, "filter"));
        let columns = filters.chain(plan.scores.iter().map(|step| (step.stage, "score"))).map(column).collect();
        let claims = plan.claims.iter().map(|claim| claim.as_str().into()).collect();
        let priority = pod.spec().priority;
        let mut class = ClassExplanation { owner, claims, priority, columns, ..ClassExplanation::default() };
        for (other, count) in by_template.into_values() {
            class.compared += count;
            if transaction.evaluator().settings().profile_of(&other).unwrap_or(0) == plan.profile {
                let theirs = transaction.derive(&other, plan.profile);
                let cache = transaction.cache();
                class.classmates +=
                    count * usize::from(ClassKey::of(&other, &theirs, cache) == ClassKey::of(pod, plan, cache));
                for (column, is_shared) in class.columns.iter_mut().zip(shared(plan, &theirs)) {
                    column.shared_with += count * usize::from(is_shared);
                }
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
                node.is_hopeless |= verdict.outcome() == Outcome::Hopeless;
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
