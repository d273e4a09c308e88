//! The warnings and notes that come with an answer.

/// What there is to say besides the answer.
#[derive(Clone, Debug, Default)]
pub struct Remarks {
    /// Reasons to doubt the answer.
    pub warnings: Vec<String>,
    /// What was left out or replaced.
    pub notes: Vec<String>,
}

impl Remarks {
    pub(crate) fn note(&mut self, applies: bool, text: impl FnOnce() -> String) {
        self.notes.extend(applies.then(text));
    }

    pub(crate) fn warn(&mut self, applies: bool, text: impl FnOnce() -> String) {
        self.warnings.extend(applies.then(text));
    }
}
