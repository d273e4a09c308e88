//! The scheduling cycle: one attempt at one unit of the queue.

mod admission;
mod gang;
mod pod;

use std::time::Duration;

use stowage_model::Reason;

use crate::binding::BindingCycles;
use crate::evictions::Evictions;
use crate::handle::Handle;
use crate::pending::Notice;
use crate::queue::Unit;
use crate::stats::{Attempt, AttemptResult};

/// A gang that has evicted, or a pod that has done so for devices, waits at most this long before it is tried again.
const VICTIM_RECHECK: Duration = Duration::from_secs(60);

/// Turns a decision into its consequences: binding cycles, evictions, or a wait with a message. It lives for one
/// attempt, and has no state of its own.
pub(crate) struct SchedulingCycle<'a> {
    pub handle: Handle<'a>,
    pub bindings: &'a mut BindingCycles,
    pub evictions: &'a mut Evictions,
}

impl SchedulingCycle<'_> {
    /// Tries a unit that was just taken from the queue.
    pub fn attempt(&mut self, unit: Unit) -> Attempt {
        match unit {
            Unit::Pod(id) => {
                let pod = self.handle.pods.pod(id);
                let _span = tracing::debug_span!("attempt", namespace = ?pod.namespace(), pod = ?pod.name).entered();
                let profile = self.handle.pods.info(id).profile;
                let result = if self.joins_its_gang(id) { AttemptResult::Deferred } else { self.try_pod(id) };
                if result != AttemptResult::Deferred {
                    self.handle.pods.count_attempt(id);
                }
                Attempt { profile, result, pods: 1 }
            }
            Unit::Gang(gang) => {
                let key = self.handle.pods.gang_key(gang);
                let _span = tracing::debug_span!("attempt", namespace = ?key.namespace, gang = ?key.name).entered();
                let has_busy_member = self.gather(gang);
                let members = self.handle.pods.pods_of(unit);
                let profile = self.handle.pods.info(members[0]).profile;
                let result = self.try_gang(gang, &members, has_busy_member);
                if result != AttemptResult::Deferred {
                    members.iter().for_each(|id| self.handle.pods.count_attempt(*id));
                }
                Attempt { profile, result, pods: members.len() }
            }
        }
    }
}

/// How an attempt that ends with this notice counts in the metrics.
fn result_of(notice: Option<&Notice>) -> AttemptResult {
    match notice.filter(|notice| notice.warns).map(|notice| notice.condition.reason) {
        Some(Reason::Unschedulable) => AttemptResult::Unschedulable,
        Some(Reason::SchedulerError) => AttemptResult::Error,
        None => AttemptResult::Deferred,
    }
}
