//! Checks the account's rights at the start, and names each that is missing.
//!
//! One that kube-scheduler needs too fails readiness. Any other holds up only the pods that need it.

mod needs;
mod rival;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use self::needs::Right;
pub(crate) use self::needs::is_essential;
pub use self::rival::Rival;
pub(crate) use self::rival::refuse_rival;
use crate::backoff::Backoff;
use crate::client::{Client, Failure};
use crate::lease::Lease;
use crate::metrics::Metrics;
use crate::review;
use crate::serve::Health;

/// The pause before asking again for rights that were missing.
const RECHECK: Duration = Duration::from_secs(10);

/// Logs each missing right once, and keeps readiness current. Ends when none is missing.
pub(crate) async fn verify(client: Client, lease: Option<Lease>, health: Arc<Health>, metrics: Arc<Metrics>) {
    let needed = needs::all(lease.as_ref());
    let mut missing = lacking_or_none(&client, &needed).await;
    for right in &missing {
        match right.only_for {
            None => tracing::error!("missing right: {right}; not ready until it is granted"),
            Some(feature) => tracing::warn!("missing right: {right}; it is needed only for {feature}"),
        }
    }
    loop {
        let essential = Vec::from_iter(missing.iter().filter(|right| right.only_for.is_none()).map(Right::to_string));
        metrics.set_missing_rights(essential.len(), missing.len() - essential.len());
        health.set_missing_rights(essential);
        if missing.is_empty() {
            return;
        }
        tokio::time::sleep(RECHECK).await;
        let still = lacking_or_none(&client, &missing).await;
        for right in missing.iter().filter(|right| !still.contains(right)) {
            tracing::info!("right granted: {right}");
        }
        missing = still;
    }
}

/// kube-scheduler does not ask about its rights, so a cluster that forbids asking must not fail readiness.
async fn lacking_or_none(client: &Client, rights: &[Right]) -> Vec<Right> {
    until_answered(|| lacking(client, rights)).await.unwrap_or_else(|refusal| {
        tracing::warn!("cannot check the account's rights: {refusal}");
        Vec::new()
    })
}

/// Asks until the server answers, or forbids the question.
async fn until_answered<T, F: Future<Output = Result<T, Failure>>>(ask: impl Fn() -> F) -> Result<T, Failure> {
    let mut backoff = Backoff::default();
    loop {
        match ask().await {
            Err(failure) if failure.code() != Some(403) => {
                tracing::warn!("cannot ask the API server about rights and leases: {failure}");
                backoff.wait(failure.retry_after()).await;
            }
            answer => return answer,
        }
    }
}

/// Those of `rights` that the account lacks, on resources that the cluster has.
async fn lacking(client: &Client, rights: &[Right]) -> Result<Vec<Right>, Failure> {
    let mut missing = Vec::new();
    for right in rights {
        let status = review::OWN_ACCESS.ask(client, json!({"resourceAttributes": right.attributes()})).await?;
        if status["allowed"] != true && is_served(client, right).await? {
            missing.push(right.clone());
        }
    }
    Ok(missing)
}

async fn is_served(client: &Client, right: &Right) -> Result<bool, Failure> {
    if right.group.is_empty() {
        return Ok(true);
    }
    let group = review::get(client, format!("/apis/{}", right.group)).await?;
    for version in group["versions"].as_array().into_iter().flatten() {
        let path = format!("/apis/{}", version["groupVersion"].as_str().unwrap_or_default());
        let list = review::get(client, path).await?;
        if list["resources"].as_array().into_iter().flatten().any(|found| found["name"] == right.split().0) {
            return Ok(true);
        }
    }
    Ok(false)
}
