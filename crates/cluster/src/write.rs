//! Carries out the engine's commands, and sends it the results.
//!
//! Each kind of command has a lane of its own, so that none waits behind another kind.

mod bind;
mod consult;
mod edit;
mod event;
mod evict;
mod lane;
mod read;
mod report;

use std::sync::Arc;

use stowage_engine::{Binder, Command};

use self::bind::Bind;
use self::consult::Consult;
use self::edit::Edits;
use self::event::Events;
use self::evict::Evict;
use self::lane::Lane;
use self::read::Reads;
use self::report::Reports;
use crate::client::Client;
use crate::discovery::Discovery;
use crate::driver::Inbox;
use crate::extender::Extenders;
use crate::metrics::Metrics;
use crate::supervisor::Supervisor;
use crate::watch::Reader;

/// How many requests a lane has in flight at most, unless it says otherwise.
const WIDTH: usize = 8;

/// What the writers work with.
pub(crate) struct Tools {
    pub(crate) client: Client,
    /// The same with an allowance of its own, if there is a rate limit.
    pub(crate) event_client: Client,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) extenders: Extenders,
    pub(crate) reader: Arc<Reader>,
    pub(crate) inbox: Inbox,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) supervisor: Supervisor,
    pub(crate) identity: String,
}

pub(crate) struct Writers {
    tools: Tools,
    bindings: Arc<Lane<Bind>>,
    /// Apart, so that a slow extender holds up no other binding.
    extender_bindings: Arc<Lane<Bind>>,
    edits: Arc<Lane<Edits>>,
    evictions: Arc<Lane<Evict>>,
    consultations: Arc<Lane<Consult>>,
    reads: Reads,
    reports: Reports,
    events: Events,
}

impl Writers {
    pub(crate) fn new(tools: Tools, binding_slots: usize) -> Arc<Self> {
        Arc::new(Self {
            tools,
            bindings: Lane::new(binding_slots),
            extender_bindings: Lane::new(2 * WIDTH),
            edits: Lane::new(binding_slots),
            evictions: Lane::new(WIDTH),
            // The engine bounds them, since each can hold every node.
            consultations: Lane::new(usize::MAX),
            reads: Reads::new(),
            reports: Reports::new(),
            events: Events::new(),
        })
    }

    pub(crate) fn carry_out(self: &Arc<Self>, commands: impl Iterator<Item = Command>) {
        for command in commands {
            match command {
                Command::Bind { ticket, pod, node, binder } => {
                    self.reports.void(&pod.uid);
                    let lane = if matches!(binder, Binder::Api(_)) { &self.bindings } else { &self.extender_bindings };
                    lane.push(self, Bind::new(ticket, pod, node, binder));
                }
                Command::Report(report) => self.report(report),
                Command::Read(pod) => self.read_later(pod),
                Command::Write { ticket, writes } => self.edits.push(self, Edits { ticket, writes }),
                Command::Evict { ticket, victim, node, preemptor } => {
                    self.evictions.push(self, Evict { ticket, victim, node, preemptor });
                }
                Command::Consult { ticket, pod, extenders, question } => {
                    self.consultations.push(self, Consult { ticket, pod, extenders, question });
                }
                Command::Scheduled { pod, node, waited, attempts } => {
                    tracing::debug!(%pod, %node, "bound");
                    self.tools.metrics.pod_scheduled(attempts, waited);
                    self.note_scheduled(pod, node);
                }
            }
        }
        // Last, so that events see the bindings to which they yield.
        self.start_events();
    }

    /// Whether a write that takes or frees room is under way.
    pub(crate) fn is_placing(&self) -> bool {
        self.bindings.load() + self.extender_bindings.load() + self.edits.load() + self.evictions.load() > 0
    }

    /// Whether all that is worth waiting for at a stop has been written.
    pub(crate) fn is_idle(&self) -> bool {
        !self.is_placing() && self.reports.is_idle() && self.events.is_idle()
    }
}

#[cfg(test)]
mod tests;
