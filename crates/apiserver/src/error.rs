//! What can go wrong.

use stowage_model::{DecodeError, Meta};

/// Why the server refused an object, or a run was given up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An object is not what its kind should be.
    #[error("{kind} {object} cannot be read: {cause}")]
    Invalid {
        /// Its kind.
        kind: &'static str,
        /// Its namespace and name.
        object: Box<Meta>,
        /// The field, and what is wrong with it.
        cause: DecodeError,
    },
    /// A manifest is of a kind that is neither Pod nor Node, and that no plugin watches.
    #[error("no enabled plugin watches the kind {0}")]
    UnknownKind(String),
    /// There is no such object, or only another of its name.
    #[error("it does not exist")]
    NotFound,
    /// A plugin's edit refused the object, for this cause.
    #[error("{0}")]
    Refused(String),
    /// The engine kept on trying pods, though none was bound or evicted.
    #[error("the pending pods never come to rest")]
    Restless,
}
