//! Why a client cannot be made, and how a call fails.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use kube::config::KubeconfigError;
use serde::Deserialize;
use stowage_engine::RequestError;
use stowage_model::decode::DecodeError;

use crate::certificate;

/// A longer `Retry-After` is cut to this.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
/// The most of a server's message that is kept, in bytes.
const LONGEST_MESSAGE: usize = 1024;

/// What is wrong with the address of a server, or with the credentials for it. No message quotes a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AccessError {
    /// The URL cannot be parsed, or names no host.
    #[error("the URL is not valid; it needs a scheme and a host, and a password in it must be percent-encoded")]
    InvalidUrl,
    /// The proxy's URL has an unknown scheme.
    #[error("the proxy's URL must start with http, https or socks5")]
    InvalidProxyUrl,
    /// The kubeconfig cannot be parsed.
    #[error("it is not a valid kubeconfig{}", line.map(|line| format!(": see line {line}")).unwrap_or_default())]
    Syntax {
        /// Where the parser stopped.
        line: Option<u64>,
    },
    /// The kubeconfig cannot be read, or lacks something.
    #[error("{0}")]
    Kubeconfig(Box<dyn std::error::Error + Send + Sync>),
    /// A token file, a certificate or a key cannot be read.
    #[error("cannot read {0}: {1}")]
    File(PathBuf, io::Error),
    /// The token cannot be sent in a header.
    #[error("the token is empty, or holds a control character")]
    InvalidToken,
    /// A name to impersonate cannot be sent in a header.
    #[error("a name to impersonate holds a control character")]
    InvalidImpersonation,
    /// The `auth-provider` of this name has no `id-token`, and providers are not run.
    #[error("the auth-provider {0:?} is not supported; use an exec plugin")]
    AuthProvider(String),
    /// The exec plugin gave no credential.
    #[error("the exec plugin {command:?} {cause}")]
    Plugin {
        /// The program, without its arguments.
        command: String,
        /// What it did.
        cause: PluginError,
    },
    /// The named inline data is not base64.
    #[error("{0} is not valid base64")]
    NotBase64(&'static str),
    /// The named certificate or key is not PEM.
    #[error("{0} is not valid PEM")]
    NotPem(&'static str),
    /// There is a client certificate or a client key, but not both.
    #[error("a client certificate and its key must be given together")]
    IncompleteKeyPair,
    /// rustls refuses the settings.
    #[error("cannot set up TLS: {0}")]
    Tls(Box<dyn std::error::Error + Send + Sync>),
}

impl From<KubeconfigError> for AccessError {
    fn from(error: KubeconfigError) -> Self {
        match error {
            // The parser's own message quotes the lines around the mistake, with any token or key on them.
            KubeconfigError::Parse(error) => Self::Syntax { line: error.location().map(|place| place.line()) },
            other => Self::Kubeconfig(other.into()),
        }
    }
}

/// Why an exec plugin gave no credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PluginError {
    /// It could not be started, or its output could not be read.
    #[error("cannot be run: {0}")]
    Io(#[from] io::Error),
    /// It ended with a failure.
    #[error("failed, with {0}")]
    Failed(ExitStatus),
    /// It ran for too long, and was killed.
    #[error("did not end in time")]
    TimedOut,
    /// Its output is not an `ExecCredential` with a token or a certificate.
    #[error("printed no ExecCredential with a token or a certificate")]
    NoCredential,
    /// Its `expirationTimestamp` is not a time.
    #[error("printed an expirationTimestamp that is not valid")]
    InvalidExpiry,
}

/// Why a request did not succeed. The variant tells whether the server may have acted on it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The request never left.
    #[error("{0}")]
    Unsent(String),
    /// The request left, and the connection broke or the reply made no sense.
    #[error("{0}")]
    Broken(String),
    /// The request left, and the reply did not come in time.
    #[error("no reply in time")]
    TimedOut,
    /// The server, or something on the way, said no.
    #[error("{code}: {message}")]
    Status {
        /// The reply's status.
        code: StatusCode,
        /// The message of the `Status` object in the reply, or else the start of its body.
        message: String,
        /// The reply's `Retry-After`, or zero.
        retry_after: Duration,
    },
}

impl CallError {
    pub(super) fn unsent(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = describe(error);
        match certificate::remedy(&cause) {
            Some(remedy) => Self::Unsent(format!("{cause}; {remedy}")),
            None => Self::Unsent(cause),
        }
    }

    pub(super) fn broken(error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Broken(describe(error))
    }

    pub(crate) fn malformed(error: impl Display) -> Self {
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
    pub(crate) fn proves_absence_of(&self, name: &str) -> bool {
        matches!(self, Self::Status { code: StatusCode::NOT_FOUND, message, .. } if message.contains(&format!("\"{name}\"")))
    }

    /// Whether the write may have been stored, or may yet be.
    pub(crate) fn is_outcome_unknown(&self) -> bool {
        match self {
            Self::Unsent(_) => false,
            Self::Broken(_) | Self::TimedOut => true,
            // Admission comes before storage, so a webhook that is down is a refusal, though it is reported as a 500.
            Self::Status { message, .. } if message.starts_with("Internal error occurred: failed calling webhook") => {
                false
            }
            Self::Status { code, .. } => code.is_server_error() || *code == StatusCode::REQUEST_TIMEOUT,
        }
    }

    /// Whether the same request may succeed a little later. After a 401 it may, since credentials are renewed.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.code(), None | Some(401 | 408 | 429 | 500..))
    }

    pub(crate) fn is_transient_or_conflict(&self) -> bool {
        self.is_transient() || self.code() == Some(409)
    }

    pub(crate) fn retry_after(&self) -> Duration {
        if let Self::Status { retry_after, .. } = self { *retry_after } else { Duration::ZERO }
    }

    /// The part of it that the engine needs.
    pub(crate) fn to_request_error(&self) -> RequestError {
        RequestError { cause: self.to_string(), retry_after: self.retry_after() }
    }
}

impl From<DecodeError> for CallError {
    fn from(error: DecodeError) -> Self {
        Self::malformed(error)
    }
}

/// An error with the causes beneath it, which say more than a transport's own message does.
fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
