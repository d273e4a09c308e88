//! Carries out the engine's commands, and sends it the results.
//!
//! Each kind of command has a queue of its own, so that none waits behind another kind.

mod bind;
mod context;
mod edit;
mod event;
mod evict;
mod extender_call;
mod queue;
mod read;
mod report;

use std::sync::Arc;

use stowage_engine::{Binder, Command};

use self::bind::Bind;
pub(crate) use self::context::WriteContext;
use self::edit::Edits;
use self::event::Events;
use self::evict::{Evict, Evictions};
use self::extender_call::ExtenderCall;
use self::queue::{WORKERS, WorkQueue};
use self::read::Reads;
use self::report::Reports;
use crate::supervisor::Supervisor;

pub(crate) struct Writers {
    context: Arc<WriteContext>,
    bindings: Arc<WorkQueue<Bind>>,
    /// A separate queue, so that a slow extender holds up no other binding.
    extender_bindings: Arc<WorkQueue<Bind>>,
    edits: Arc<WorkQueue<Edits>>,
    extender_calls: Arc<WorkQueue<ExtenderCall>>,
    evictions: Arc<Evictions>,
    reads: Arc<Reads>,
    reports: Arc<Reports>,
    events: Arc<Events>,
}

impl Writers {
    pub(crate) fn new(context: Arc<WriteContext>, binding_slots: usize, supervisor: &Supervisor) -> Self {
        let bindings = WorkQueue::new(binding_slots, supervisor);
        let events = Events::new(context.clone(), bindings.clone(), supervisor);
        Self {
            bindings,
            extender_bindings: WorkQueue::new(2 * WORKERS, supervisor),
            edits: WorkQueue::new(binding_slots, supervisor),
            // The engine limits how many are open, since each can hold a copy of every node.
            extender_calls: WorkQueue::new(usize::MAX, supervisor),
            evictions: Evictions::new(context.clone(), events.clone(), supervisor),
            reads: Reads::new(context.clone(), supervisor),
            reports: Reports::new(context.clone(), events.clone(), supervisor),
            events,
            context,
        }
    }

    pub(crate) fn carry_out(&self, commands: impl Iterator<Item = Command>) {
        for command in commands {
            match command {
                Command::Bind { ticket, pod, node, binder } => {
                    self.reports.cancel(&pod.uid);
                    let queue = if matches!(binder, Binder::Api(_)) { &self.bindings } else { &self.extender_bindings };
                    queue.push(&self.context, Bind::new(ticket, pod, node, binder));
                }
                Command::Report(report) => self.reports.push(report),
                Command::Read(pod) => self.reads.push(pod),
                Command::Write { ticket, writes } => self.edits.push(&self.context, Edits { ticket, writes }),
                Command::Evict { ticket, victim, node, preemptor, cause } => {
                    self.evictions.push(Evict { ticket, victim, node, preemptor, cause });
                }
                Command::Consult { ticket, pod, extenders, question } => {
                    self.extender_calls.push(&self.context, ExtenderCall { ticket, pod, extenders, question });
                }
                Command::Event(event) => self.events.about_object(*event),
                Command::Scheduled { pod, node, waited, attempts } => {
                    tracing::debug!(%pod, %node, "bound");
                    self.context.metrics.pod_scheduled(attempts, waited);
                    self.events.scheduled(&pod, node);
                }
            }
        }
        // Events start last, so that they see how many bindings were just queued, and can slow down for them.
        self.events.start();
    }

    /// Whether a write that takes or frees room is under way.
    pub(crate) fn is_placing(&self) -> bool {
        self.bindings.load() + self.extender_bindings.load() + self.edits.load() > 0 || !self.evictions.is_idle()
    }

    /// Whether all that is worth waiting for at a stop has been written.
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_placing() && self.reports.is_idle() && self.events.is_idle()
    }
}

#[cfg(test)]
mod tests;
