//! An attempt that went wrong.

use stowage_model::{Condition, Reason};

/// Why an attempt ended early. The pod gets this condition, and is tried again after a delay.
#[derive(Clone, Debug)]
pub(crate) struct Failure(pub Condition);

impl Failure {
    pub fn error(message: impl AsRef<str>) -> Self {
        Self(Condition { reason: Reason::SchedulerError, message: message.as_ref().into() })
    }
}
