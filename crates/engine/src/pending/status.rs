//! What we have written to a pending pod's status.

use std::sync::Arc;

use stowage_model::{Condition, Name, Pod};

use crate::protocol::Report;

/// Our knowledge of one pod's `PodScheduled` condition and `nominatedNodeName`.
#[derive(Default)]
pub(super) enum WrittenStatus {
    /// We have sent nothing, so the status that the watch shows is current.
    #[default]
    Untouched,
    /// We have sent a binding, which voids any report that had not gone out yet.
    Unknown,
    /// Our last report. The watch may not show it yet.
    Reported(Box<Status>),
}

#[derive(Clone, PartialEq)]
pub(super) struct Status {
    condition: Option<Condition>,
    nominated_node: Option<Name>,
}

impl WrittenStatus {
    /// The report that gives `pod` this nomination, and this condition if there is one; none if it has both already.
    pub fn update(
        &mut self,
        pod: &Arc<Pod>,
        condition: Option<Condition>,
        nominated_node: Option<Name>,
    ) -> Option<Report> {
        let old = match std::mem::take(self) {
            Self::Untouched => {
                Some(Status { condition: pod.condition.clone(), nominated_node: pod.nominated_node.clone() })
            }
            Self::Unknown => None,
            Self::Reported(status) => Some(*status),
        };
        // A report replaces an unsent one, so it must repeat that one's condition.
        let condition = condition.or_else(|| old.as_ref()?.condition.clone());
        let new = Status { condition, nominated_node };
        let has_changed = old.as_ref() != Some(&new);
        *self = Self::Reported(Box::new(new.clone()));
        has_changed.then(|| Report {
            pod: Arc::clone(pod),
            condition: new.condition,
            nominated_node: new.nominated_node,
        })
    }
}
