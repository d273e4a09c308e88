//! Keeps a profile named `default-scheduler` from racing the real one for the same pods.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::LeaseSpec;

use crate::client::Client;
use crate::error::KubeSchedulerConflict;
use crate::lease::{self, Lease};
use crate::review::{self, until_answered};

const DEFAULT_PROFILE: &str = "default-scheduler";
/// A lease that claims to last longer than this counts as held, without waiting to see it renewed.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(500);

/// Fails if a profile would take kube-scheduler's pods while that holds its lease. Waits for an absent API server.
pub(crate) async fn refuse_to_race(
    client: &Client,
    profiles: &[impl AsRef<str>],
    ours: Option<&Lease>,
) -> Result<(), KubeSchedulerConflict> {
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
            return Err(KubeSchedulerConflict::Running(holder.to_owned()));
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
async fn spec_of(lease: &Lease, client: &Client) -> Result<LeaseSpec, KubeSchedulerConflict> {
    let stored =
        until_answered(|| lease.read(client, review::DEADLINE)).await.map_err(|_| KubeSchedulerConflict::Unknown)?;
    Ok(stored.and_then(|stored| stored.spec).unwrap_or_default())
}
