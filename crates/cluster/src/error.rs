//! Why a command that talks to a cluster could not start or go on.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use crate::client::{AccessError, CallError};

/// An error of a library that is no part of this crate's API.
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why [`run`](crate::run) or [`snapshot`](crate::snapshot) failed. No message holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No kubeconfig is named, and there is no service account to use.
    #[error("name a kubeconfig with --kubeconfig or clientConnection.kubeconfig, or run in a pod: {0}")]
    NoCluster(Cause),
    /// The named kubeconfig is unusable.
    #[error("cannot use the kubeconfig {0}: {1}")]
    Kubeconfig(PathBuf, AccessError),
    /// The kubeconfig that kubectl would use does not exist.
    #[error("there is no kubeconfig at {0}: name one with --kubeconfig, or read files with -f")]
    NoKubeconfig(PathBuf),
    /// The kubeconfig that kubectl would use is unusable.
    #[error("cannot use the default kubeconfig: {0}")]
    DefaultKubeconfig(AccessError),
    /// The API server's URL, or the credentials for it, are unusable.
    #[error("cannot use the server {url}: {cause}")]
    Server {
        /// The URL, less any password.
        url: String,
        /// What is wrong.
        cause: AccessError,
    },
    /// An extender's URL or `tlsConfig` is unusable.
    #[error("cannot use the extender {url}: {cause}")]
    Extender {
        /// Its `urlPrefix`, less any password.
        url: String,
        /// What is wrong.
        cause: AccessError,
    },
    /// A list failed.
    #[error("cannot list {resource}: {url}: {cause}")]
    List {
        /// What was listed, such as `pods`.
        resource: &'static str,
        /// The API server's URL.
        url: String,
        /// How the request failed.
        cause: CallError,
    },
    /// The probes cannot be served.
    #[error(transparent)]
    Serve(#[from] ServeError),
    /// A profile would race kube-scheduler.
    #[error(transparent)]
    KubeSchedulerConflict(#[from] KubeSchedulerConflict),
    /// This replica no longer leads.
    #[error("lost the lease {lease}: {cause}")]
    LeaseLost {
        /// The Lease, as `namespace/name`.
        lease: String,
        /// How it was lost.
        cause: LeaseLoss,
    },
    /// The named part of the scheduler panicked, so the caches cannot be trusted.
    #[error("stopping, since the {0} panicked")]
    Panic(&'static str),
    /// The system refused a thread, a timer or a signal handler.
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// How a leader lost its lease.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LeaseLoss {
    /// The replica with this identity has taken it.
    #[error("{0:?} holds it")]
    Taken(String),
    /// `renewDeadline` passed with no reply to a renewal.
    #[error("it was not renewed in time")]
    Expired,
    /// `renewDeadline` passed, and the last renewal failed like this.
    #[error("it was not renewed in time: {0}")]
    RenewalFailed(CallError),
}

/// Why serving could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The address is taken, or not this machine's.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    /// A certificate or a key is unusable.
    #[error("cannot use {0}: {1}")]
    File(PathBuf, Cause),
    /// The TLS settings do not go together.
    #[error("cannot set up TLS: {0}")]
    Tls(Cause),
}

/// Why a profile named `default-scheduler` is refused.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KubeSchedulerConflict {
    /// kube-scheduler is running, with this identity.
    #[error(
        "the profile default-scheduler would race kube-scheduler: {0:?} holds the lease kube-system/kube-scheduler; \
         rename the profile, stop kube-scheduler, or take turns with --leader-elect-resource-name=kube-scheduler"
    )]
    Running(String),
    /// Its lease may not be read, so there is no telling whether it is running.
    #[error(
        "the profile default-scheduler might race kube-scheduler; \
         missing right: get leases in coordination.k8s.io (kube-system/kube-scheduler)"
    )]
    Unknown,
}
