//! Why a command that talks to a cluster could not start or go on.

use std::io;

use crate::rights::Rival;
use crate::serve::ServeError;

/// Why [`run`](crate::run) or [`snapshot`](crate::snapshot) failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kubeconfig, the service account or an extender's settings are unusable.
    #[error("{0}")]
    Config(String),
    /// A list failed.
    #[error("cannot list {0}: {1}")]
    List(&'static str, String),
    /// The probes cannot be served.
    #[error(transparent)]
    Serve(#[from] ServeError),
    /// A profile would race kube-scheduler.
    #[error(transparent)]
    Rival(#[from] Rival),
    /// This replica no longer leads.
    #[error("lost the lease {0}: {1}")]
    LeaseLost(String, String),
    /// A part of the scheduler panicked, so its accounts cannot be trusted.
    #[error("stopping, since the {0} panicked")]
    Panic(&'static str),
    /// The system refused a thread, a timer or a signal handler.
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

pub(crate) fn unusable(what: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Config(format!("{what}: {}", describe(error)))
}

/// An error with the causes beneath it, which say more than a transport's own message does.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
