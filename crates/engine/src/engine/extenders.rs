//! Attempts that pause, holding no room, while extenders are asked.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use stowage_model::{Name, Uid};

use super::attempt::Failure;
use super::pending::Answer;
use super::{Engine, Purpose};
use crate::decide::{Candidate, ExtenderVerdicts, PreemptionOutcome};
use crate::equivalence::Plan;
use crate::queue::{Order, PodId};
use crate::{Advice, Command, Extender, Question, Ticket};

/// The most calls that are open at once to one set of extenders, since a question can hold every node.
const MOST_CALLS: usize = 16;

/// The most candidates for preemption that extenders are shown.
const MOST_CANDIDATES: usize = 100;

/// The calls to one set of extenders. Each set has its own, so that a slow one holds up only the pods that need it.
#[derive(Default)]
pub(super) struct Line {
    open: usize,
    /// Undecided pods, which hold no room.
    waiting: BTreeSet<(Order, Uid)>,
}

impl Engine {
    /// The places of the extenders that hear of the pod and have `verb`.
    pub(super) fn extenders(&self, id: PodId, verb: fn(&Extender) -> bool) -> impl Iterator<Item = usize> {
        let wanted = move |it: &Extender| !self.settings.offline && verb(it) && it.is_interested(&self.pending[id].pod);
        self.settings.extenders.iter().enumerate().filter(move |(_, extender)| wanted(extender)).map(|(place, _)| place)
    }

    pub(super) fn lacks_advice(&self, id: PodId) -> bool {
        self.extenders(id, |it| it.advises).next().is_some() && self.answer(id).is_none_or(|it| it.advice.is_none())
    }

    /// Asks which of the fitting nodes will do, if that is needed, and returns whether the pod now waits. With
    /// `or_all`, a pod that fits nowhere is asked about every node: its gang may yet make it fit.
    pub(super) fn seek_advice(&mut self, id: PodId, plan: &Rc<Plan>, or_all: bool) -> Result<bool, Failure> {
        if !self.lacks_advice(id) {
            return Ok(false);
        }
        let fitting =
            self.decide(id, plan, |decider, cycle| decider.fitting(cycle).cloned())?.map_err(Failure::error)?;
        let offered = if fitting.is_empty() && or_all { self.cache.nodes.live().clone() } else { fitting };
        if offered.is_empty() {
            return Ok(false);
        }
        if !self.waits_in_line(id, |it| it.advises) {
            let nodes: Vec<_> = offered.iter().map(|slot| self.cache.node(slot).clone()).collect();
            let names = nodes.iter().map(|node| node.name.clone()).collect();
            self.consult(id, |it| it.advises, names, Question::Filter(nodes));
        }
        Ok(true)
    }

    /// Whether a node fits that the extenders were not asked about.
    pub(super) fn advice_is_outdated(&mut self, id: PodId, plan: &Rc<Plan>) -> Result<bool, Failure> {
        self.decide(id, plan, |decider, cycle| {
            let Some(advice) = cycle.advice else { return false };
            let is_new = |slot| !advice.contains_key(&cycle.cache.node(slot).name);
            decider.fitting(cycle).is_ok_and(|fitting| fitting.iter().any(is_new))
        })
    }

    pub(super) fn candidates_wanted(&self, id: PodId) -> usize {
        if self.extenders(id, |it| it.vets_preemption).next().is_some() { MOST_CANDIDATES } else { 1 }
    }

    /// Asks which candidates for preemption will do, if that is needed, and returns whether the pod now waits.
    pub(super) fn seek_vetting(&mut self, id: PodId, room: &PreemptionOutcome) -> bool {
        let PreemptionOutcome::Found(candidates) = room else { return false };
        if self.candidates_wanted(id) == 1 || self.answer(id).is_some_and(|answer| answer.vetted.is_some()) {
            return false;
        }
        if !self.waits_in_line(id, |it| it.vets_preemption) {
            let named =
                candidates.iter().map(|it| (self.cache.node(it.slot).name.clone(), it.victims.clone())).collect();
            self.consult(id, |it| it.vets_preemption, Vec::new(), Question::Preempt(named));
        }
        true
    }

    /// The best candidate that the extenders allow, with any victims that they add. They cannot spare one, since the
    /// pod would then not fit.
    pub(super) fn pick_vetted(&self, id: PodId, candidates: Vec<Candidate>) -> Option<Candidate> {
        let Some(vetted) = self.answer(id).and_then(|answer| answer.vetted.as_ref()) else {
            return candidates.into_iter().next();
        };
        let priority = self.pending[id].pod.spec().priority;
        candidates.into_iter().find_map(|Candidate { slot, victims }| {
            let state = &self.cache.nodes.states()[slot];
            let (_, named) = vetted.iter().find(|(node, _)| *node == state.node().name)?;
            let allowed = state.pods().iter().filter(|pod| named.contains(&pod.uid) && pod.spec().priority < priority);
            let mut allowed: Vec<_> = allowed.cloned().collect();
            allowed.sort_unstable_by(|a, b| a.uid.cmp(&b.uid));
            victims.iter().all(|victim| named.contains(&victim.uid)).then_some(Candidate { slot, victims: allowed })
        })
    }

    pub(super) fn advised(&mut self, ticket: Ticket, uid: &Uid, offered: Vec<Name>, advice: Result<Advice, String>) {
        let advised = advice.map(|Advice { accepted, rejected }| {
            let unmentioned = || Err("node(s) were turned down by an extender".to_owned());
            let mut advised: ExtenderVerdicts = offered.into_iter().map(|node| (node, unmentioned())).collect();
            let rejected = rejected.into_iter().map(|(node, reason)| (node, Err(reason)));
            for (node, word) in rejected.chain(accepted.into_iter().map(|(node, score)| (node, Ok(score)))) {
                advised.entry(node).and_modify(|known| *known = word);
            }
            advised
        });
        self.consulted(ticket, uid, advised.map(|advised| |answer: &mut Answer| answer.advice = Some(advised)));
    }

    pub(super) fn vetted(&mut self, ticket: Ticket, uid: &Uid, vetted: Result<Vec<(Name, Vec<Uid>)>, String>) {
        self.consulted(ticket, uid, vetted.map(|vetted| |answer: &mut Answer| answer.vetted = Some(vetted)));
    }

    /// Lets waiting pods ask, as far as there is room. It also runs whenever the queue is empty, so that a pod which no
    /// longer needs its turn cannot strand the others.
    pub(super) fn advance_lines(&mut self) {
        let mut called = Vec::new();
        for line in self.lines.values_mut() {
            let waiting = std::iter::from_fn(|| line.waiting.pop_first()).filter_map(|(_, uid)| self.pending.id(&uid));
            called.extend(waiting.take(MOST_CALLS.saturating_sub(line.open)));
        }
        called.into_iter().for_each(|id| self.requeue(id));
    }

    fn answer(&self, id: PodId) -> Option<&Answer> {
        self.pending[id].answer.as_deref()
    }

    /// Puts the pod in line, if its extenders with `verb` have all the calls that they can take.
    pub(super) fn waits_in_line(&mut self, id: PodId, verb: fn(&Extender) -> bool) -> bool {
        if self.lines.is_empty() {
            return false;
        }
        let (extenders, order): (Vec<_>, _) = (self.extenders(id, verb).collect(), self.order(id));
        let Some(line) = self.lines.get_mut(&extenders).filter(|line| line.open >= MOST_CALLS) else { return false };
        line.waiting.insert((order, self.pending[id].pod.uid.clone()));
        self.pending[id].attempts -= 1;
        true
    }

    pub(super) fn open_call(&mut self, extenders: &[usize]) {
        self.lines.entry(extenders.to_vec()).or_default().open += 1;
    }

    pub(super) fn close_call(&mut self, extenders: &[usize]) {
        self.lines.get_mut(extenders).into_iter().for_each(|line| line.open -= 1);
        self.advance_lines();
    }

    fn consult(&mut self, id: PodId, verb: fn(&Extender) -> bool, offered: Vec<Name>, question: Question) {
        let (pod, extenders): (_, Vec<_>) = (Arc::clone(&self.pending[id].pod), self.extenders(id, verb).collect());
        self.open_call(&extenders);
        let purpose = Purpose::Consult { uid: pod.uid.clone(), extenders: extenders.clone(), offered };
        let ticket = self.ask(purpose, |ticket| Command::Consult { ticket, pod, extenders, question });
        self.pending[id].attempts -= 1;
        self.pending[id].awaits = Some(ticket);
    }

    fn consulted(&mut self, ticket: Ticket, uid: &Uid, reply: Result<impl FnOnce(&mut Answer), String>) {
        if let Some(id) = self.take_awaiting(ticket, uid) {
            match reply {
                Ok(store) => {
                    store(self.pending[id].answer.get_or_insert_default());
                    self.requeue(id);
                }
                Err(error) => self.back_off(id, Failure::error(error).0),
            }
        }
    }

    /// The pod that waits for this reply, if it still does.
    pub(super) fn take_awaiting(&mut self, ticket: Ticket, uid: &Uid) -> Option<PodId> {
        let id = self.pending.id(uid)?;
        self.pending[id].awaits.take_if(|awaited| *awaited == ticket).map(|_| id)
    }
}
