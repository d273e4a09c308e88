//! The ValidatingWebhookConfiguration. The manifests install it empty, and the leader fills it in.

use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};
use stowage_model::Api;

use super::options::{RefereeOptions, WebhookAddress};
use super::webhook::{TIMEOUT, Webhook};
use crate::client::{Call, CallError, Client};
use crate::paths::Resource;

const CONFIGURATIONS: Resource = Resource::of(&Api::v1(
    "admissionregistration.k8s.io",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
));
/// The annotation that tells a standby where to pass reviews on to.
const LEADER_ADDRESS: &str = "stowage.scheduler/leader-address";
/// The label of our own bindings, by which they skip the webhook. Its value is the leader's term.
pub(crate) const TERM_LABEL: &str = "stowage.scheduler/leader-term";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// The configuration in the cluster, and what this replica would have in it.
pub(super) struct Configuration {
    pub(super) name: String,
    webhooks: Vec<Value>,
    peer_address: Option<SocketAddr>,
}

impl Configuration {
    pub(super) fn new(options: &RefereeOptions, webhook: &Webhook, reviews_claims: bool) -> Self {
        let mut client_config = match &options.address {
            url @ WebhookAddress::Url { .. } => json!({"url": format!("{url}{}", webhook.path)}),
            WebhookAddress::Service { namespace, name, port } => {
                json!({"service": {"namespace": namespace, "name": name, "port": port, "path": webhook.path}})
            }
        };
        client_config["caBundle"] = BASE64_STANDARD.encode(webhook.certificate.authority()).into();
        let entry = |name: &str, rule: Value| {
            json!({
                "name": format!("{name}.stowage.scheduler"),
                "clientConfig": client_config,
                "rules": [rule],
                "failurePolicy": "Ignore",
                "timeoutSeconds": TIMEOUT.as_secs(),
                "sideEffects": "NoneOnDryRun",
                "admissionReviewVersions": ["v1"],
            })
        };
        // An earlier leader wrote under another term, so its late writes are judged like a stranger's.
        let mut bindings = entry("bindings", rule("CREATE", "", &["bindings", "pods/binding"]));
        // Any match condition would add an eighth to what each binding costs the API server. A selector adds nothing.
        let other_terms = json!({"key": TERM_LABEL, "operator": "NotIn", "values": [webhook.term]});
        bindings["objectSelector"] = json!({"matchExpressions": [other_terms]});
        // A write of a status cannot set a label.
        let not_ours = json!({
            "name": "not-by-this-leader",
            "expression":
                format!("!has(request.options.fieldManager) || request.options.fieldManager != '{}'", webhook.term),
        });
        let adds_allocation = json!({
            "name": "adds-an-allocation",
            "expression": "object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()",
        });
        let mut devices = entry("devices", rule("UPDATE", "resource.k8s.io", &["resourceclaims/status"]));
        devices["matchConditions"] = json!([not_ours, adds_allocation]);
        let webhooks = if reviews_claims { vec![bindings, devices] } else { vec![bindings] };
        Self { name: options.configuration.clone(), webhooks, peer_address: options.peer_address }
    }

    /// Where the leader can be reached, unless the configuration names no replica but this one.
    pub(super) async fn leader_address(&self, client: &Client) -> Result<Option<SocketAddr>, CallError> {
        Ok(address_in(&self.read(client).await?).filter(|address| Some(*address) != self.peer_address))
    }

    /// Puts our webhooks in, unless they are there. Returns whether it had to.
    pub(super) async fn fill_in(&self, client: &Client) -> Result<bool, CallError> {
        let stored = self.read(client).await?;
        // Only the addresses are compared: some providers add selectors of their own, and would put them back.
        let stored_addresses = stored["webhooks"].as_array().into_iter().flatten().map(|it| &it["clientConfig"]);
        let is_current = stored_addresses.eq(self.webhooks.iter().map(|it| &it["clientConfig"]));
        if is_current && address_in(&stored) == self.peer_address {
            return Ok(false);
        }
        self.replace(client, stored, &self.webhooks, self.peer_address).await?;
        Ok(true)
    }

    /// Takes every webhook out.
    pub(super) async fn empty(&self, client: &Client) -> Result<(), CallError> {
        let stored = self.read(client).await?;
        if stored["webhooks"].is_null() { Ok(()) } else { self.replace(client, stored, &[], None).await }
    }

    async fn read(&self, client: &Client) -> Result<Value, CallError> {
        let stored: Value = client.json(Call::get(self.path()?).within(REQUEST_TIMEOUT)).await?;
        if stored["metadata"].is_object() { Ok(stored) } else { Err(CallError::malformed("it has no metadata")) }
    }

    async fn replace(
        &self,
        client: &Client,
        mut stored: Value,
        webhooks: &[Value],
        address: Option<SocketAddr>,
    ) -> Result<(), CallError> {
        let mut annotations = stored["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.remove(LEADER_ADDRESS);
        if let Some(address) = address {
            annotations.insert(LEADER_ADDRESS.to_owned(), address.to_string().into());
        }
        stored["metadata"]["annotations"] = annotations.into();
        stored["webhooks"] = webhooks.into();
        client.perform(Call::send(Method::PUT, self.path()?, stored.to_string()).within(REQUEST_TIMEOUT)).await
    }

    fn path(&self) -> Result<String, CallError> {
        CONFIGURATIONS.object("", &self.name)
    }
}

fn rule(operation: &str, group: &str, resources: &[&str]) -> Value {
    json!({"operations": [operation], "apiGroups": [group], "apiVersions": ["v1"], "resources": resources})
}

fn address_in(stored: &Value) -> Option<SocketAddr> {
    stored["metadata"]["annotations"][LEADER_ADDRESS].as_str()?.parse().ok()
}
