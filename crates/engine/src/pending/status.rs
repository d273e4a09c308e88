//! What we have written to a pending pod's status.

use std::sync::Arc;

use stowage_framework::Refusal;
use stowage_model::{Condition, Name, Pod};

use crate::evaluator::Evaluator;
use crate::protocol::Report;

/// What a pod is told about why it has no node.
#[derive(Clone, Debug)]
pub(crate) struct Notice {
    pub condition: Condition,
    /// It comes with a `FailedScheduling` event, and counts as a failed attempt.
    pub warns: bool,
}

impl Notice {
    pub fn warning(condition: Condition) -> Self {
        Self { condition, warns: true }
    }

    /// A hold gives none.
    pub fn for_refusal(refusal: &Refusal, evaluator: &Evaluator) -> Option<Self> {
        Some(Self { condition: evaluator.condition_for(refusal)?, warns: !matches!(refusal, Refusal::Wait(_)) })
    }
}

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

#[derive(Clone)]
pub(super) struct Status {
    notice: Option<Notice>,
    nominated_node: Option<Name>,
}

impl Status {
    fn stored(&self) -> (Option<&Condition>, Option<&Name>) {
        (self.notice.as_ref().map(|notice| &notice.condition), self.nominated_node.as_ref())
    }
}

impl WrittenStatus {
    /// The condition of our last report.
    pub fn condition(&self) -> Option<&Condition> {
        if let Self::Reported(status) = self { status.stored().0 } else { None }
    }

    /// Whether our last notice to the pod was a warning.
    pub fn has_warned(&self) -> bool {
        matches!(self, Self::Reported(status) if status.notice.as_ref().is_some_and(|notice| notice.warns))
    }

    /// The report that gives `pod` this nomination, and this notice if there is one; none if it has both already.
    pub fn update(&mut self, pod: &Arc<Pod>, notice: Option<Notice>, nominated_node: Option<Name>) -> Option<Report> {
        let old = match std::mem::take(self) {
            Self::Untouched => {
                let notice = pod.condition.clone().map(|condition| Notice { condition, warns: false });
                Some(Status { notice, nominated_node: pod.nominated_node.clone() })
            }
            Self::Unknown => None,
            Self::Reported(status) => Some(*status),
        };
        // A report replaces an unsent one, so it must repeat that one's condition.
        let notice = notice.or_else(|| old.as_ref()?.notice.clone());
        let new = Status { notice, nominated_node };
        let has_changed = old.is_none_or(|old| old.stored() != new.stored());
        *self = Self::Reported(Box::new(new.clone()));
        has_changed.then(|| Report {
            pod: Arc::clone(pod),
            warns: new.notice.as_ref().is_some_and(|notice| notice.warns),
            condition: new.notice.map(|notice| notice.condition),
            nominated_node: new.nominated_node,
        })
    }
}
