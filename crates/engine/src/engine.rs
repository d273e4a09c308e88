//! The engine's interface.

use std::sync::Arc;

use stowage_framework::host::NodeState;
use stowage_model::{Kind, Pod};

use crate::{Attempt, Command, Event, Explanation, Settings, Stats, Time};

/// The scheduler without its I/O. It is not `Send`: make it on the thread that drives it.
pub struct Engine {
    kinds: Vec<Kind>,
    commands: Vec<Command>,
}

impl Engine {
    /// One that knows of no object yet.
    pub fn new(settings: Settings) -> Self {
        Self { kinds: settings.kinds(), commands: Vec::new() }
    }

    /// The kinds to watch besides pods and nodes.
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// Takes in an event. Pods of equal rank are tried in the order in which they come in.
    pub fn handle(&mut self, _event: Event, _now: Time) {}

    /// Acts on the deadlines that have passed, then tries one pod or gang, if one is ready and a binding slot is free.
    /// It may issue commands even when it returns `None`.
    pub fn step(&mut self, _now: Time) -> Option<Attempt> {
        None
    }

    /// Takes the commands issued so far, in order.
    pub fn commands(&mut self) -> impl Iterator<Item = Command> + use<'_> {
        self.commands.drain(..)
    }

    /// When [`Engine::step`] must be called again even if no event comes.
    pub fn next_deadline(&self) -> Option<Time> {
        None
    }

    /// Recounts a small part of the caches, and repairs any difference. Returns whether that ended a whole pass.
    pub fn audit(&mut self) -> bool {
        true
    }

    /// Judges `pod` against every node, as if it were pending, and leaves no trace. If a pod with its UID is placed,
    /// that one's room counts as free.
    pub fn explain(&mut self, _pod: &Arc<Pod>) -> Explanation {
        Explanation::default()
    }

    /// The nodes that exist, with their pods, in slot order.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeState> {
        std::iter::empty()
    }

    /// Whether every binding that was issued is known to have landed or not.
    pub fn is_settled(&self) -> bool {
        true
    }

    /// The counters and gauges. It takes time in proportion to the parked classes and columns.
    pub fn stats(&self) -> Stats {
        Stats::default()
    }
}
