//! Keeps a profile named `default-scheduler` from racing the real one for the same pods.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::LeaseSpec;

use super::until_answered;
use crate::client::Client;
use crate::lease::{self, Lease};
use crate::review;

const DEFAULT_PROFILE: &str = "default-scheduler";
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
    let theirs = Lease { namespace: "kube-system".to_owned(), name: "kube-scheduler".to_owned() };
    if ours == Some(&theirs) || !profiles.iter().any(|profile| profile.as_ref() == DEFAULT_PROFILE) {
        return Ok(());
    }
    let first = spec_of(&theirs, client).await?;
    let lasts = lease::duration(&first).unwrap_or_default();
    let since = Instant::now();
    let mut spec = first.clone();
    // The times in a lease are another machine's, so it has lapsed only once we have watched it go unrenewed.
    while let Some(holder) = lease::holder(&spec) {
        if spec != first || lasts > LONGEST_WAIT {
            return Err(Rival::Running(holder.to_owned()));
        }
        if since.elapsed() > lasts {
            break;
        }
        tokio::time::sleep(POLL).await;
        spec = spec_of(&theirs, client).await?;
    }
    Ok(())
}

/// Empty if there is no such lease.
async fn spec_of(lease: &Lease, client: &Client) -> Result<LeaseSpec, Rival> {
    let stored = until_answered(|| lease.read(client, review::DEADLINE)).await.map_err(|_| Rival::Unknown)?;
    Ok(stored.and_then(|stored| stored.spec).unwrap_or_default())
}
