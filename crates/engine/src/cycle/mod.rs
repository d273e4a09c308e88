//! The scheduling cycle: one attempt at one unit of the queue.

mod explain;
mod gang;
mod gang_trial;
mod pod;

use stowage_model::{Condition, Reason};

use crate::binding::BindingCycles;
use crate::evictions::Evictions;
use crate::handle::Handle;
use crate::queue::PodId;
use crate::stats::{Attempt, AttemptResult};

/// Turns a decision into its consequences: a binding cycle, evictions, or a wait with a message. It lives for one
/// attempt, and has no state of its own.
pub(crate) struct SchedulingCycle<'a> {
    pub handle: Handle<'a>,
    pub bindings: &'a mut BindingCycles,
    pub evictions: &'a mut Evictions,
}

impl SchedulingCycle<'_> {
    pub fn attempt(&mut self, id: PodId) -> Attempt {
        let profile = self.handle.pods.info(id).profile;
        let outcome = self.try_gang(id).transpose().unwrap_or_else(|| Ok((self.try_pod(id)?, 1)));
        let (result, pods) = outcome.unwrap_or_else(|failure| {
            let result = result_of(Some(&failure.0));
            self.handle.back_off(id, failure);
            (result, 1)
        });
        if result != AttemptResult::Deferred {
            self.handle.pods.count_attempt(id);
        }
        Attempt { profile, result, pods }
    }
}

fn result_of(condition: Option<&Condition>) -> AttemptResult {
    match condition.map(|condition| condition.reason) {
        Some(Reason::Unschedulable) => AttemptResult::Unschedulable,
        Some(Reason::SchedulerError) => AttemptResult::Error,
        None => AttemptResult::Deferred,
    }
}
