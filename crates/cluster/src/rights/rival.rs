//! Keeps a profile named `default-scheduler` from racing the real one for the same pods.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Lease, until_answered};
use crate::client::Client;
use crate::review;

const DEFAULT_PROFILE: &str = "default-scheduler";
const NAMESPACE: &str = "kube-system";
const NAME: &str = "kube-scheduler";
/// A lease that claims to last longer than this is taken at its word.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(500);

/// Why a profile named `default-scheduler` is refused.
#[derive(Debug, thiserror::Error)]
pub enum Rival {
    /// kube-scheduler is running.
    #[error(
        "the profile default-scheduler would race kube-scheduler: {0:?} holds the lease kube-system/kube-scheduler; \
         rename the profile, stop kube-scheduler, or take turns with --leader-elect-resource-name=kube-scheduler"
    )]
    Running(String),
    /// There is no telling whether it is.
    #[error(
        "the profile default-scheduler might race kube-scheduler; \
         missing right: get leases in coordination.k8s.io (kube-system/kube-scheduler)"
    )]
    Unknown,
}

/// Fails if a profile would take kube-scheduler's pods while that holds its lease. Waits for an absent API server.
pub(crate) async fn refuse_rival(
    client: &Client,
    profiles: &[impl AsRef<str>],
    ours: Option<&Lease>,
) -> Result<(), Rival> {
    let takes_turns = ours.is_some_and(|lease| lease.namespace == NAMESPACE && lease.name == NAME);
    if takes_turns || !profiles.iter().any(|profile| profile.as_ref() == DEFAULT_PROFILE) {
        return Ok(());
    }
    let first = read(client).await?;
    let lasts = Duration::from_secs(first["leaseDurationSeconds"].as_u64().unwrap_or_default());
    let since = Instant::now();
    let mut spec = first.clone();
    // The times in a lease are another machine's, so it has lapsed only once we have watched it go unrenewed.
    while let Some(holder) = spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty()) {
        if spec != first || lasts > LONGEST_WAIT {
            return Err(Rival::Running(holder.to_owned()));
        }
        if since.elapsed() > lasts {
            break;
        }
        tokio::time::sleep(POLL).await;
        spec = read(client).await?;
    }
    Ok(())
}

/// The lease's `spec`, or null.
async fn read(client: &Client) -> Result<Value, Rival> {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/{NAME}");
    let lease = until_answered(|| review::get(client, path.clone())).await.map_err(|_| Rival::Unknown)?;
    Ok(lease["spec"].clone())
}
