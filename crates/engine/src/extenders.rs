//! Calls to extenders. A pod holds no room while it waits for one, and its attempt starts again with the answer.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use ahash::HashMap;
use stowage_model::{Name, Pod, Uid};

use crate::decide::ExtenderVerdicts;
use crate::failure::Failure;
use crate::outbox::Outbox;
use crate::pending::{PendingPods, PodState};
use crate::pod_info::{ExtenderAnswers, NodeVictims};
use crate::protocol::{Command, FilterReply, Question, Ticket};
use crate::queue::{Order, PodId};
use crate::settings::Extender;

/// The most calls that are open at once to one set of extenders, since a question can hold every node.
const MOST_CALLS: usize = 16;

/// A gang's members keep their answers until all have one. Equal answers are stored once. When the distinct ones hold
/// this many nodes between them, each further one keeps only [`NODES_KEPT_WHEN_FULL`] of the nodes that it accepts.
const MOST_NODES_IN_ANSWERS: usize = 500_000;
const NODES_KEPT_WHEN_FULL: usize = 256;

/// How many of the latest distinct answers a new one is compared with.
const ANSWERS_COMPARED: usize = 8;

/// What an extender can be asked to do.
#[derive(Clone, Copy)]
pub(crate) enum Verb {
    /// `filter` or `prioritize`.
    Filter,
    Preempt,
    Bind,
}

/// The calls to one set of extenders. Each set has its own, so that a slow one holds up only the pods that need it.
#[derive(Default)]
struct Line {
    open: usize,
    waiting: BTreeSet<(Order, Uid)>,
}

/// A question that has not been answered.
struct Call {
    pod: Uid,
    extenders: Vec<usize>,
    /// The nodes that were put to a filter.
    offered: Vec<Name>,
}

/// The open calls, and the pods that wait to make one.
pub(crate) struct ExtenderCalls {
    extenders: Vec<Extender>,
    /// By the places of the extenders in the settings.
    lines: BTreeMap<Vec<usize>, Line>,
    calls: HashMap<Ticket, Call>,
    /// The distinct filter answers that some pod still has, oldest first.
    answers: Vec<Weak<ExtenderVerdicts>>,
}

impl ExtenderCalls {
    pub fn new(extenders: Vec<Extender>) -> Self {
        Self { extenders, lines: BTreeMap::new(), calls: HashMap::default(), answers: Vec::new() }
    }

    /// The places of the extenders that hear of `pod` and have `verb`.
    pub fn serving(&self, pod: &Pod, verb: Verb) -> impl Iterator<Item = usize> {
        let has_verb = move |extender: &Extender| match verb {
            Verb::Filter => extender.filters,
            Verb::Preempt => extender.reviews_victims,
            Verb::Bind => extender.binds,
        };
        let places = self.extenders.iter().enumerate();
        places.filter(move |(_, extender)| has_verb(extender) && extender.is_interested(pod)).map(|(place, _)| place)
    }

    pub fn serves(&self, pod: &Pod, verb: Verb) -> bool {
        self.serving(pod, verb).next().is_some()
    }

    /// Puts the pod in line and returns true, if its extenders with `verb` have all the calls that they can take.
    pub fn joins_line(&mut self, id: PodId, verb: Verb, pods: &mut PendingPods) -> bool {
        if self.lines.is_empty() {
            return false;
        }
        let extenders: Vec<_> = self.serving(pods.pod(id), verb).collect();
        let Some(line) = self.lines.get_mut(&extenders).filter(|line| line.open >= MOST_CALLS) else { return false };
        line.waiting.insert((pods.order(id), pods.pod(id).uid.clone()));
        pods.take_out(id, PodState::InExtenderLine);
        true
    }

    /// Asks the pod's extenders a question. The pod waits outside the queue for the answer.
    pub fn ask(&mut self, id: PodId, question: Question, pods: &mut PendingPods, outbox: &mut Outbox) {
        let (verb, offered) = match &question {
            Question::Filter(nodes) => (Verb::Filter, nodes.iter().map(|node| node.name.clone()).collect()),
            Question::Preempt(_) => (Verb::Preempt, Vec::new()),
        };
        let pod = Arc::clone(pods.pod(id));
        let extenders: Vec<_> = self.serving(&pod, verb).collect();
        self.open_call(&extenders);
        let call = Call { pod: pod.uid.clone(), extenders: extenders.clone(), offered };
        let ticket = outbox.ask(|ticket| Command::Consult { ticket, pod, extenders, question });
        self.calls.insert(ticket, call);
        pods.take_out(id, PodState::AskingExtenders(ticket));
    }

    /// Gives a pod the answer to its filter call, and queues it again. Returns the pod if the call failed.
    pub fn filtered(
        &mut self,
        ticket: Ticket,
        reply: Result<FilterReply, String>,
        pods: &mut PendingPods,
    ) -> Option<(PodId, Failure)> {
        let (id, offered) = self.end_call(ticket, pods)?;
        let nodes = match reply {
            Ok(reply) => Some(self.store(verdicts(offered, reply), pods.arrival(id))),
            Err(error) => return Some((id, Failure::error(error))),
        };
        pods.set_answers(id, ExtenderAnswers { nodes, ..pods.info(id).answers.clone() });
        pods.activate(id);
        None
    }

    /// The same for a preempt call.
    pub fn victims_reviewed(
        &mut self,
        ticket: Ticket,
        reply: Result<NodeVictims, String>,
        pods: &mut PendingPods,
    ) -> Option<(PodId, Failure)> {
        let (id, _) = self.end_call(ticket, pods)?;
        let victims = match reply {
            Ok(victims) => Some(Rc::new(victims)),
            Err(error) => return Some((id, Failure::error(error))),
        };
        pods.set_answers(id, ExtenderAnswers { victims, ..pods.info(id).answers.clone() });
        pods.activate(id);
        None
    }

    pub fn open_call(&mut self, extenders: &[usize]) {
        self.lines.entry(extenders.to_vec()).or_default().open += 1;
    }

    pub fn close_call(&mut self, extenders: &[usize], pods: &mut PendingPods) {
        if let Some(line) = self.lines.get_mut(extenders) {
            line.open -= 1;
        }
        self.advance_lines(pods);
    }

    /// Queues as many waiting pods as can make a call. This must also run whenever the queue is empty: a pod that no
    /// longer needs its turn makes no call, and so no reply would move the line on.
    pub fn advance_lines(&mut self, pods: &mut PendingPods) {
        for line in self.lines.values_mut() {
            let mut free = MOST_CALLS.saturating_sub(line.open);
            while free > 0
                && let Some((_, uid)) = line.waiting.pop_first()
            {
                if let Some(id) = pods.id_in(&uid, PodState::InExtenderLine) {
                    pods.activate(id);
                    free -= 1;
                }
            }
        }
    }

    /// Returns the pod, if it still waits for this reply, and the nodes that were offered.
    fn end_call(&mut self, ticket: Ticket, pods: &mut PendingPods) -> Option<(PodId, Vec<Name>)> {
        let Call { pod, extenders, offered } = self.calls.remove(&ticket)?;
        self.close_call(&extenders, pods);
        Some((pods.id_in(&pod, PodState::AskingExtenders(ticket))?, offered))
    }

    /// Shares `verdicts` with the pods that got the same, or else keeps them within [`MOST_NODES_IN_ANSWERS`].
    fn store(&mut self, mut verdicts: ExtenderVerdicts, arrival: u64) -> Rc<ExtenderVerdicts> {
        self.answers.retain(|answer| answer.strong_count() > 0);
        let kept = || self.answers.iter().rev().filter_map(Weak::upgrade);
        if let Some(equal) = kept().take(ANSWERS_COMPARED).find(|answer| **answer == verdicts) {
            return equal;
        }
        if kept().map(|answer| answer.len()).sum::<usize>() >= MOST_NODES_IN_ANSWERS {
            verdicts = thinned(verdicts, arrival);
        }
        let verdicts = Rc::new(verdicts);
        self.answers.push(Rc::downgrade(&verdicts));
        verdicts
    }
}

/// A verdict for each node that was offered. Other nodes in the reply are ignored.
fn verdicts(offered: Vec<Name>, FilterReply { accepted, rejected }: FilterReply) -> ExtenderVerdicts {
    let unmentioned = Name::new_static("node(s) were turned down by an extender");
    let mut verdicts: ExtenderVerdicts = offered.into_iter().map(|node| (node, Err(unmentioned.clone()))).collect();
    let rejected = rejected.into_iter().map(|(node, reason)| (node, Err(reason.into())));
    let accepted = accepted.into_iter().map(|(node, score)| (node, Ok(score)));
    for (node, verdict) in rejected.chain(accepted) {
        verdicts.entry(node).and_modify(|known| *known = verdict);
    }
    verdicts
}

/// Every n-th accepted node. Pods that arrived one after another keep different ones, so a gang still has them all.
fn thinned(verdicts: ExtenderVerdicts, arrival: u64) -> ExtenderVerdicts {
    let mut accepted: Vec<_> = verdicts.into_iter().filter(|(_, verdict)| verdict.is_ok()).collect();
    accepted.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let stride = accepted.len().div_ceil(NODES_KEPT_WHEN_FULL).max(1);
    accepted.into_iter().skip(arrival as usize % stride).step_by(stride).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepting(nodes: usize, score: i64) -> ExtenderVerdicts {
        (0..nodes).map(|node| (format!("node-{node}").into(), Ok(score))).collect()
    }

    #[test]
    fn the_answers_of_a_gang_do_not_grow_as_members_times_nodes() {
        let mut calls = ExtenderCalls::new(Vec::new());
        let equal: Vec<_> = (0..3).map(|member| calls.store(accepting(1000, 0), member)).collect();
        assert!(equal.iter().all(|answer| Rc::ptr_eq(answer, &equal[0])));

        let _large = calls.store(accepting(MOST_NODES_IN_ANSWERS, 0), 0);
        let unequal: Vec<_> = (1..5).map(|member| calls.store(accepting(1000, member), member as u64)).collect();
        assert!(unequal.iter().all(|answer| answer.len() == 250));
        let covered: BTreeSet<_> = unequal.iter().flat_map(|answer| answer.keys()).collect();
        assert_eq!(covered.len(), 1000);
    }
}
