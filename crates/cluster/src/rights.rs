//! Checks the account's rights at the start, and names each that is missing.
//!
//! One that kube-scheduler needs too fails readiness. Any other holds up only the pods that need it.

mod needs;
mod rival;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::SelfSubjectRulesReview;

use self::needs::Right;
pub(crate) use self::needs::is_essential;
pub use self::rival::Rival;
pub(crate) use self::rival::refuse_rival;
use crate::backoff::Backoff;
use crate::client::{Client, Failure};
use crate::discovery::Discovery;
use crate::lease::Lease;
use crate::metrics::Metrics;
use crate::review;
use crate::serve::Health;

/// The pause before asking again for rights that were missing.
const RECHECK: Duration = Duration::from_secs(10);
/// A review of rules must name a namespace. One with no roles of its own leaves the rules that hold in all.
const NO_NAMESPACE: &str = "stowage-no-such-namespace";

/// Logs each missing right once, and keeps readiness current. Ends when none is missing.
pub(crate) async fn verify(client: Client, lease: Option<Lease>, health: Arc<Health>, metrics: Arc<Metrics>) {
    let (needed, discovery) = (needs::all(lease.as_ref()), Discovery::new(client.clone()));
    let mut missing = lacking_or_none(&client, &discovery, &needed).await;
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
        let still = lacking_or_none(&client, &discovery, &missing).await;
        for right in missing.iter().filter(|right| !still.contains(right)) {
            tracing::info!("right granted: {right}");
        }
        missing = still;
    }
}

/// kube-scheduler does not ask about its rights, so a cluster that forbids asking must not fail readiness.
async fn lacking_or_none(client: &Client, discovery: &Discovery, rights: &[Right]) -> Vec<Right> {
    until_answered(|| lacking(client, discovery, rights)).await.unwrap_or_else(|refusal| {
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
async fn lacking(client: &Client, discovery: &Discovery, rights: &[Right]) -> Result<Vec<Right>, Failure> {
    // One request shows most rights. It proves none absent, since not every authorizer lists its rules.
    let mut question = SelfSubjectRulesReview::default();
    question.spec.namespace = Some(NO_NAMESPACE.into());
    let listed = review::ask(client, question).await.unwrap_or_default().status.unwrap_or_default().resource_rules;
    let is_listed = |right: &Right| listed.iter().any(|rule| right.follows_from(rule));
    let mut missing = Vec::new();
    for right in rights.iter().filter(|right| !is_listed(right)) {
        let status = review::ask(client, right.review()).await?.status.unwrap_or_default();
        if !status.allowed && discovery.serves(right.group, right.split().0).await? {
            missing.push(right.clone());
        }
    }
    Ok(missing)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::mock::{Mock, Reply};

    #[tokio::test]
    async fn only_rights_that_no_rule_shows_are_asked_about() {
        let rules = json!([
            {"verbs": ["get", "list", "watch", "update", "patch", "delete"], "apiGroups": ["*"], "resources": ["*"]},
            {"verbs": ["*"], "apiGroups": ["authentication.k8s.io", "resource.k8s.io"], "resources": ["tokenreviews", "resourceclaims"]},
            {"verbs": ["create"], "apiGroups": [""], "resources": ["pods", "events"]},
            {"verbs": ["create"], "apiGroups": [""], "resources": ["pods/binding"], "resourceNames": ["web"]},
        ]);
        let events = json!({"version": "v1", "resources": [{"resource": "events"}]});
        let groups = json!({"items": [{"metadata": {"name": "events.k8s.io"}, "versions": [events]}]});
        let server = Mock::start(move |_, body| match body["kind"].as_str() {
            Some("SelfSubjectRulesReview") => Reply::With(201, json!({"status": {"resourceRules": rules}})),
            Some(_) => {
                let allowed = body["spec"]["resourceAttributes"]["resource"] == "leases";
                Reply::With(201, json!({"status": {"allowed": allowed}}))
            }
            None => Reply::With(200, groups.clone()),
        });
        let (server, lease) = (server.await, Lease { namespace: "a".into(), name: "b".into() });
        let missing =
            lacking(&server.client(), &Discovery::new(server.client()), &needs::all(Some(&lease))).await.unwrap();
        assert_eq!(
            Vec::from_iter(missing.iter().map(Right::to_string)),
            ["create pods/binding", "create events in events.k8s.io"]
        );
        // These two, the lease, and the reviews of access, a kind that this server lacks.
        assert_eq!(
            server.requests.lock().iter().filter(|(_, body)| body["kind"] == "SelfSubjectAccessReview").count(),
            4
        );
    }
}
