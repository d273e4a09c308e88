//! Checks the account's permissions at the start, and names each that is missing.
//!
//! Lacking one that kube-scheduler needs too fails readiness. Any other holds up only the pods that need it.

mod needs;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::SelfSubjectRulesReview;

use self::needs::Permission;
pub(crate) use self::needs::is_essential;
use crate::client::{CallError, Client};
use crate::discovery::Discovery;
use crate::lease::Lease;
use crate::metrics::Metrics;
use crate::review::{self, until_answered};
use crate::serve::Health;

/// The pause before asking again for permissions that were missing.
const RECHECK: Duration = Duration::from_secs(10);
/// A review of rules must name a namespace. In one that has no Roles, it shows only the cluster-wide rules.
const NO_NAMESPACE: &str = "stowage-no-such-namespace";

/// Logs each missing permission once, and keeps readiness current. Ends when none is missing.
pub(crate) async fn verify(client: Client, lease: Option<Lease>, health: Arc<Health>, metrics: Arc<Metrics>) {
    let (needed, discovery) = (needs::all(lease.as_ref()), Discovery::new(client.clone()));
    let mut missing = lacking_or_none(&client, &discovery, &needed).await;
    for permission in &missing {
        match permission.only_for {
            None => tracing::error!("missing right: {permission}; not ready until it is granted"),
            Some(feature) => tracing::warn!("missing right: {permission}; it is needed only for {feature}"),
        }
    }
    loop {
        let essential = Vec::from_iter(
            missing.iter().filter(|permission| permission.only_for.is_none()).map(Permission::to_string),
        );
        metrics.set_missing_permissions(essential.len(), missing.len() - essential.len());
        health.set_missing_permissions(essential);
        if missing.is_empty() {
            return;
        }
        tokio::time::sleep(RECHECK).await;
        let still = lacking_or_none(&client, &discovery, &missing).await;
        for permission in missing.iter().filter(|permission| !still.contains(permission)) {
            tracing::info!("right granted: {permission}");
        }
        missing = still;
    }
}

/// kube-scheduler does not ask about its permissions, so a cluster that forbids asking must not fail readiness.
async fn lacking_or_none(client: &Client, discovery: &Discovery, permissions: &[Permission]) -> Vec<Permission> {
    until_answered(|| lacking(client, discovery, permissions)).await.unwrap_or_else(|refusal| {
        tracing::warn!("cannot check the ServiceAccount's permissions: {refusal}");
        Vec::new()
    })
}

/// Those of `permissions` that the account lacks, on resources that the cluster has.
async fn lacking(
    client: &Client,
    discovery: &Discovery,
    permissions: &[Permission],
) -> Result<Vec<Permission>, CallError> {
    // One request shows most permissions. It proves none absent, since not every authorizer lists its rules.
    let mut question = SelfSubjectRulesReview::default();
    question.spec.namespace = Some(NO_NAMESPACE.into());
    let listed = review::ask(client, question).await.unwrap_or_default().status.unwrap_or_default().resource_rules;
    let is_listed = |permission: &Permission| listed.iter().any(|rule| permission.follows_from(rule));
    let mut missing = Vec::new();
    for permission in permissions.iter().filter(|permission| !is_listed(permission)) {
        let status = review::ask(client, permission.review()).await?.status.unwrap_or_default();
        if !status.allowed && discovery.serves(permission.group, permission.split().0).await? {
            missing.push(permission.clone());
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
    async fn only_permissions_that_no_rule_shows_are_asked_about() {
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
            Vec::from_iter(missing.iter().map(Permission::to_string)),
            ["create pods/binding", "create events in events.k8s.io"]
        );
        // These two, the lease, and the reviews of access, a kind that this server lacks.
        assert_eq!(
            server.requests.lock().iter().filter(|(_, body)| body["kind"] == "SelfSubjectAccessReview").count(),
            4
        );
    }
}
