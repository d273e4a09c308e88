//! The referee: judges other schedulers' writes before the API server stores them, and holds room for those it allows.
//!
//! The API has no precondition on a node or a device, so two schedulers can each give away the last room. With the API
//! server asking us first, our cache is the one place where room is given away.

mod approvals;
mod conflict;
mod refusals;

use std::sync::Arc;

use stowage_framework::Point;
use stowage_framework::host::Stage;
use stowage_model::{AnyObject, Meta, Name, Pod, Uid};

use crate::evaluator::Evaluator;
use crate::guard::guard;
use crate::handle::Handle;
use crate::protocol::{Review, Ruling, Ticket, Time, WriteOutcome};
use crate::stats::Stats;
use crate::transaction::Transaction;
use approvals::Approvals;
use conflict::Conflict;
use refusals::Refusals;

/// What it has allowed and has yet to see stored, and what it has refused.
#[derive(Default)]
pub(crate) struct Referee {
    approvals: Approvals,
    refusals: Refusals,
}

impl Referee {
    /// Judges a write, and holds its room if it is allowed.
    pub fn review(&mut self, review: &Review, handle: &mut Handle<'_>) -> Ruling {
        let ruling = match review {
            Review::Binding { pod, node } => match self.find_conflict(pod, node, handle) {
                Some(conflict) if !self.refusals.gives_in(pod, node, &conflict, handle.now) => {
                    Ruling::Refused(conflict.message)
                }
                _ => Ruling::Allowed,
            },
            Review::Write(_) => self.judge(review, handle),
        };
        if ruling == Ruling::Allowed {
            self.let_through(review, handle);
        }
        ruling
    }

    /// Judges a write, and changes nothing.
    pub fn judge(&self, review: &Review, handle: &mut Handle<'_>) -> Ruling {
        let objection = match review {
            Review::Binding { pod, node } => self.find_conflict(pod, node, handle).map(|conflict| conflict.message),
            Review::Write(object) => objection_to(&**object, handle),
        };
        objection.map_or(Ruling::Allowed, Ruling::Refused)
    }

    /// Holds the room of a write that the API server may now store.
    pub fn let_through(&mut self, review: &Review, handle: &mut Handle<'_>) {
        match review {
            Review::Binding { pod, node } if needs_room(pod, node, handle.evaluator) => {
                self.approvals.hold_binding(pod, node, handle);
            }
            Review::Write(object) if handle.cache().store().keeps(object.kind()) => {
                self.approvals.hold_write(object, handle);
            }
            _ => {}
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.approvals.next_deadline()
    }

    /// Asks the server about the approvals that the watch has not settled in time.
    pub fn tick(&mut self, handle: &mut Handle<'_>) {
        self.approvals.read_overdue(handle);
    }

    /// Takes the reply to such a question.
    pub fn written(&mut self, ticket: Ticket, outcome: &WriteOutcome, handle: &mut Handle<'_>) {
        self.approvals.was_read(ticket, outcome, handle);
    }

    /// The watch or a read shows a pod with no node.
    pub fn pod_is_unbound(&mut self, pod: &Pod) {
        self.approvals.note_unbound(pod);
    }

    /// A pod is bound, finished or gone, so no binding of it can be stored any more.
    pub fn pod_is_settled(&mut self, uid: &Uid, evaluator: &mut Evaluator) {
        self.approvals.release_all_of(uid, evaluator);
        self.refusals.forget(uid);
    }

    /// The watch has changed or removed an object; or, with none, has listed a whole kind.
    pub fn objects_changed(&mut self, object: Option<&Meta>, evaluator: &mut Evaluator) {
        self.approvals.release_settled_writes(object.map(|meta| &meta.uid), evaluator);
    }

    pub fn add_stats(&self, stats: &mut Stats) {
        stats.approvals = self.approvals.len();
    }

    fn find_conflict(&self, pod: &Arc<Pod>, node: &Name, handle: &mut Handle<'_>) -> Option<Conflict> {
        let slot = handle.cache().live_slot(node).filter(|_| needs_room(pod, node, handle.evaluator))?;
        let mut transaction = Transaction::begin(handle.evaluator, handle.now);
        // Only one binding of a pod can be stored, so the pod is not in its own way.
        for earlier in self.approvals.stand_ins_of(&pod.uid).chain([pod]) {
            transaction.evict(earlier);
        }
        conflict::find(pod, slot, &mut transaction)
    }
}

/// A pod that is bound cannot be bound again. One that we have assumed on the node, which an extender of ours may be
/// binding, has its room already.
fn needs_room(pod: &Pod, node: &Name, evaluator: &Evaluator) -> bool {
    let cache = evaluator.cache();
    let has_room = cache.placed(&pod.uid).is_some_and(|it| !it.assumed || cache.node(it.slot).name == *node);
    pod.node.is_none() && !pod.is_finished() && !has_room
}

/// Asks the plugins that reserve things whether `proposed` takes one of them.
fn objection_to(proposed: &dyn AnyObject, handle: &mut Handle<'_>) -> Option<String> {
    let (cache, settings) = (handle.cache(), handle.evaluator.settings());
    let our_pod = |uid: &Uid| {
        let pending = handle.pods.id(uid).map(|id| handle.pods.pod(id));
        let pod = pending.or_else(|| cache.placed(uid).map(|placed| &placed.pod))?;
        settings.profile_of(pod).map(|_| Arc::clone(pod))
    };
    let objection = guard(|| {
        let mut stages = settings.profiles.iter().flat_map(|profile| profile.stages_from(Point::Reserve));
        stages.find_map(|(_, enabled)| match &enabled.stage {
            Stage::Reserve(reserve) => reserve.objection_to(proposed, cache.store().objects(), &our_pod),
            _ => None,
        })
    });
    objection.unwrap_or_else(|panic| {
        handle.evaluator.panicked(&panic);
        None
    })
}
