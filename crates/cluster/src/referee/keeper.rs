//! Keeps the webhook registered for as long as the API server can reach it, and no longer.
//!
//! A webhook that fails open hides its own failure, and one that cannot be reached delays every other scheduler's
//! binding. So the leader checks, with a dry run of a binding, that the API server's call arrives.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::json;
use stowage_model::Api;
use tokio::time::{Instant, sleep, timeout};

use super::configuration::Configuration;
use super::options::{RefereeOptions, WebhookAddress};
use super::webhook::Webhook;
use crate::backoff::retry;
use crate::client::{Call, CallError, Client};
use crate::lease_deadline::LeaseDeadline;
use crate::paths::Resource;

/// The pause between two looks at the configuration.
const LOOK_PERIOD: Duration = Duration::from_secs(2);
/// The same while something is known to be amiss.
const QUICK_LOOK_PERIOD: Duration = Duration::from_millis(200);
/// The pause after a probe that arrived.
const PROBE_PERIOD: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// The webhook is withdrawn once probes have failed to arrive for this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// The pause after a withdrawal doubles. It starts short, since a new replica joins its Service only once it is ready.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Why there is no referee for now.
#[derive(Debug, thiserror::Error)]
enum Withdrawal {
    #[error("the API server does not reach {0}; its log says why, under `failed calling webhook`")]
    Unreachable(WebhookAddress),
    #[error("cannot fill in the ValidatingWebhookConfiguration {0}: {1}")]
    Configuration(String, CallError),
}

/// One replica's dealings with the webhook's configuration.
pub(crate) struct Keeper {
    client: Client,
    /// It sends nothing once the lease has run out.
    leader_client: Client,
    configuration: Configuration,
    address: WebhookAddress,
    webhook: Arc<Webhook>,
}

impl Keeper {
    /// `reviews_claims` says whether some profile allocates devices.
    pub(crate) fn new(
        options: RefereeOptions,
        webhook: Arc<Webhook>,
        reviews_claims: bool,
        client: Client,
        lease_deadline: &Arc<LeaseDeadline>,
    ) -> Self {
        let configuration = Configuration::new(&options, &webhook, reviews_claims);
        let leader_client = client.clone().with_lease_deadline(lease_deadline);
        Self { client, leader_client, configuration, address: options.address, webhook }
    }

    pub(crate) fn webhook(&self) -> &Arc<Webhook> {
        &self.webhook
    }

    /// As a standby, keeps track of where the leader is.
    pub(crate) async fn follow(&self) -> Infallible {
        loop {
            match self.configuration.leader_address(&self.client).await {
                Ok(address) => self.webhook.set_leader(address),
                Err(failure) => tracing::debug!("cannot find out where to pass reviews on to: {failure}"),
            }
            sleep(QUICK_LOOK_PERIOD).await;
            timeout(LOOK_PERIOD, self.webhook.leader_is_missed()).await.ok();
        }
    }

    /// As the leader, registers the webhook, and withdraws it whenever it does not work.
    pub(crate) async fn lead(&self) -> Infallible {
        self.webhook.set_leader(None);
        self.webhook.metrics().referee.set_withdrawn(true);
        let mut pause = FIRST_PAUSE;
        loop {
            let cause = self.keep_registered(|| pause = FIRST_PAUSE).await;
            self.webhook.metrics().referee.set_withdrawn(true);
            tracing::warn!(
                "the referee is withdrawn for {} s, so another scheduler may over-commit a node: {cause}",
                pause.as_secs()
            );
            if let Err(failure) = self.withdraw().await {
                tracing::debug!("cannot empty the webhook's configuration: {failure}");
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Takes the webhook out, so that no binding waits for it. It tries until the server gives a lasting answer.
    pub(crate) async fn withdraw(&self) -> Result<(), CallError> {
        retry(u32::MAX, CallError::is_transient_or_conflict, || self.configuration.empty(&self.leader_client)).await
    }

    /// Calls `on_arrival` for each probe that arrives.
    async fn keep_registered(&self, mut on_arrival: impl FnMut()) -> Withdrawal {
        let mut probe_at = Instant::now();
        let mut missed_since = None;
        let mut is_announced = false;
        loop {
            match self.configuration.fill_in(&self.leader_client).await {
                Ok(false) => {}
                Ok(true) => probe_at = Instant::now(),
                Err(failure) if failure.is_transient_or_conflict() => {
                    tracing::debug!("cannot fill in the webhook's configuration: {failure}");
                    missed_since = None;
                    sleep(LOOK_PERIOD.max(failure.retry_after())).await;
                    continue;
                }
                Err(failure) => return Withdrawal::Configuration(self.configuration.name.clone(), failure),
            }
            let now = Instant::now();
            if now >= probe_at {
                match self.probe().await {
                    Ok(true) => {
                        if !std::mem::replace(&mut is_announced, true) {
                            tracing::info!("refereeing other schedulers' bindings at {}", self.address);
                        }
                        self.webhook.metrics().referee.set_withdrawn(false);
                        probe_at = now + PROBE_PERIOD;
                        missed_since = None;
                        on_arrival();
                    }
                    Ok(false) if missed_since.get_or_insert(now).elapsed() >= PATIENCE => {
                        return Withdrawal::Unreachable(self.address.clone());
                    }
                    Ok(false) => {}
                    Err(failure) => {
                        tracing::debug!("cannot probe the webhook: {failure}");
                        missed_since = None;
                    }
                }
            }
            sleep(if missed_since.is_some() { QUICK_LOOK_PERIOD } else { LOOK_PERIOD }).await;
        }
    }

    /// Returns whether the API server called the webhook. It fails if the server may not have got as far as trying.
    async fn probe(&self) -> Result<bool, CallError> {
        let name = &self.webhook.term;
        // The server calls webhooks before it finds that there is no such pod. This namespace cannot be deleted.
        let path = Resource::of(&Api::PODS).object("default", name)? + "/binding?dryRun=All";
        let target = json!({"kind": "Node", "name": name});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}, "target": target});
        let arrived_before = self.webhook.probes_arrived();
        let call = Call::send(Method::POST, path, binding.to_string()).within(PROBE_TIMEOUT);
        match self.leader_client.perform(call).await {
            _ if self.webhook.probes_arrived() > arrived_before => Ok(true),
            Err(failure) if failure.is_transient() => Err(failure),
            _ => Ok(false),
        }
    }
}
