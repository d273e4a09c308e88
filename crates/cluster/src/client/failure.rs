//! How a call fails, and what that says of its effect.

use std::fmt::Display;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use stowage_engine::Setback;

/// A longer `Retry-After` is cut to this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
/// The most of a server's message that is kept, in bytes.
const LONGEST_MESSAGE: usize = 1024;

/// Why a call did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The request never left.
    #[error("{0}")]
    Unsent(String),
    /// The request left, and the connection broke or the reply made no sense.
    #[error("{0}")]
    Broken(String),
    /// The request left, and the reply did not come in time.
    #[error("no reply in time")]
    Late,
    /// The server, or something on the way, said no.
    #[error("{code}: {message}")]
    Status { code: StatusCode, message: String, retry_after: Duration },
}

impl Failure {
    pub(crate) fn garbled(error: impl Display) -> Self {
        Self::Broken(format!("the reply makes no sense: {error}"))
    }

    pub(crate) fn from_reply(code: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        #[derive(Deserialize)]
        struct Status {
            message: String,
        }
        let message = serde_json::from_str(body).map_or_else(|_| body.trim().to_owned(), |Status { message }| message);
        let seconds = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Self::Status {
            code,
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].to_owned(),
            retry_after: Duration::from_secs(seconds.unwrap_or(0)).min(LONGEST_RETRY_AFTER),
        }
    }

    pub(crate) fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(code.as_u16()) } else { None }
    }

    /// Whether it proves that the object `name` does not exist. The 404 of a proxy that has lost its route does not.
    pub(crate) fn is_about_absent(&self, name: &str) -> bool {
        matches!(self, Self::Status { code: StatusCode::NOT_FOUND, message, .. } if message.contains(&format!("\"{name}\"")))
    }

    /// Whether the write may have been stored, or may yet be.
    pub(crate) fn leaves_doubt(&self) -> bool {
        match self {
            Self::Unsent(_) => false,
            Self::Broken(_) | Self::Late => true,
            // Admission comes before storage, so a webhook that is down is a refusal, though it is reported as a 500.
            Self::Status { message, .. } if message.starts_with("Internal error occurred: failed calling webhook") => {
                false
            }
            Self::Status { code, .. } => code.is_server_error() || *code == StatusCode::REQUEST_TIMEOUT,
        }
    }

    /// Whether the same request may succeed a little later.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.code(), None | Some(408 | 429 | 500..))
    }

    pub(crate) fn retry_after(&self) -> Duration {
        if let Self::Status { retry_after, .. } = self { *retry_after } else { Duration::ZERO }
    }

    pub(crate) fn setback(&self) -> Setback {
        Setback { cause: self.to_string(), retry_after: self.retry_after() }
    }
}
