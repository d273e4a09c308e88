//! What can be wrong with the input, and where.

use std::fmt;
use std::sync::Arc;

/// Why there is no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Something in the input cannot be understood, or is past a limit.
    #[error("{place}: {cause}")]
    Input {
        /// The file, and as far as known the line and the object.
        place: String,
        /// The field, the value and what is wrong with it.
        cause: String,
    },
    /// The question does not suit the input.
    #[error("{0}")]
    Question(String),
}

impl Error {
    pub(crate) fn at(place: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::Input { place: place.to_string(), cause: cause.to_string() }
    }
}

/// What is wrong with an object. [`Place::blame`] adds which object that is.
pub(crate) type Cause = Box<dyn std::error::Error>;

/// The file and line at which an object begins.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub source: Arc<str>,
    /// Counted from 1. It is 0 for what came from a cluster, which has no lines.
    pub line: u64,
}

impl Place {
    pub fn on_line(&self, line: u64) -> Self {
        Self { source: Arc::clone(&self.source), line }
    }

    /// An error in the object that begins here.
    pub fn blame(&self, kind: &str, name: impl fmt::Display, cause: impl fmt::Display) -> Error {
        let cause = cause.to_string();
        // YAML makes a number of `1.0`, and a boolean of `no`.
        let is_unquoted = cause.ends_with("`, expected a string");
        let remedy = if is_unquoted { ": put it in quotes" } else { "" };
        Error::at(format_args!("{self}: {kind} {name}"), cause + remedy)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.source),
            line => write!(f, "{}:{line}", self.source),
        }
    }
}

impl From<stowage_apiserver::Error> for Error {
    fn from(error: stowage_apiserver::Error) -> Self {
        Self::Question(format!("the simulation cannot go on: {error}"))
    }
}
