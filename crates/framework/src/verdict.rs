//! How a filter says no.

use std::fmt::{Display, Write};

/// How a node fared, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The pod fits.
    #[default]
    Fits,
    /// It does not, but might with fewer pods on the node.
    Rejected,
    /// It does not, whoever is evicted.
    Hopeless,
    /// The filter could not tell, which fails the whole attempt.
    Failed,
}

/// One reason, in words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What the pod's message counts, such as `Insufficient cpu`.
    pub reason: String,
    /// What it means on this node, such as `needs 2 cpu, 1.5 free`. It may be empty.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Wording {
    #[default]
    None,
    Reasons,
    Details,
}

/// Collects a filter's objections to one node. A node that gets none fits.
///
/// Text is rendered only when someone will read it, so pass `format_args!` and not a `String`.
#[derive(Debug, Default)]
pub struct Verdict {
    outcome: Outcome,
    /// See [`Verdict::unless_objects_are_freed`].
    awaits_objects: bool,
    wording: Wording,
    /// Those past `used` are kept for their buffers.
    findings: Vec<Finding>,
    used: usize,
}

impl Verdict {
    /// One that keeps reasons. The default keeps only the outcome.
    pub fn with_reasons() -> Self {
        Self { wording: Wording::Reasons, ..Self::default() }
    }

    /// One that keeps reasons and their details.
    pub fn with_details() -> Self {
        Self { wording: Wording::Details, ..Self::default() }
    }

    /// The pod does not fit, but evicting pods from the node might change that.
    #[inline]
    pub fn reject(&mut self, reason: impl Display) -> &mut Self {
        self.object(Outcome::Rejected, reason)
    }

    /// The pod does not fit, and no eviction would help.
    #[inline]
    pub fn rule_out(&mut self, reason: impl Display) -> &mut Self {
        self.object(Outcome::Hopeless, reason)
    }

    /// Qualifies [`Verdict::rule_out`]: evictions would help if they freed what other objects hold for the victims, such
    /// as devices. kube-scheduler does not evict for that, so only gangs and pods in a queue do. See
    /// [`Objects::is_supposed_gone`](crate::Objects::is_supposed_gone).
    #[inline]
    pub fn unless_objects_are_freed(&mut self) -> &mut Self {
        self.awaits_objects = true;
        self
    }

    /// Takes a node that was ruled out [`Verdict::unless_objects_are_freed`] for merely rejected, if `frees_objects`.
    #[doc(hidden)]
    #[inline]
    pub fn settle(&mut self, frees_objects: impl FnOnce() -> bool) {
        if self.awaits_objects && self.outcome == Outcome::Hopeless && frees_objects() {
            self.outcome = Outcome::Rejected;
        }
    }

    /// The filter cannot tell. If no other filter turns the node down, the pod stays pending with this error.
    #[inline]
    pub fn fail(&mut self, error: impl Display) -> &mut Self {
        self.object(Outcome::Failed, error)
    }

    /// Adds this node's numbers to the last reason, for `explain`.
    #[inline]
    pub fn detail(&mut self, detail: impl Display) {
        if self.wording == Wording::Details
            && let Some(last) = self.findings[..self.used].last_mut()
        {
            last.detail = detail.to_string();
        }
    }

    /// The worst objection so far.
    #[inline]
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }

    /// Whether there has been no objection.
    #[inline]
    pub fn fits(&self) -> bool {
        self.outcome == Outcome::Fits
    }

    /// The objections, if words are kept.
    pub fn findings(&self) -> &[Finding] {
        &self.findings[..self.used]
    }

    /// Forgets the objections, to judge another node.
    #[inline]
    pub fn reset(&mut self) {
        (self.outcome, self.used) = (Outcome::Fits, 0);
        self.awaits_objects = false;
    }

    #[inline]
    fn object(&mut self, outcome: Outcome, reason: impl Display) -> &mut Self {
        self.outcome = self.outcome.max(outcome);
        if self.wording != Wording::None {
            self.record(&reason);
        }
        self
    }

    #[cold]
    fn record(&mut self, reason: &dyn Display) {
        self.used += 1;
        self.findings.resize_with(self.findings.len().max(self.used), Finding::default);
        let finding = &mut self.findings[self.used - 1];
        finding.reason.clear();
        finding.detail.clear();
        // Writing to a string fails only if `reason` does, and then the part written is the best there is.
        let _ = write!(finding.reason, "{reason}");
    }
}
