//! Leader election on a Lease, which kube-scheduler can share.
//!
//! Every write is a compare-and-swap, and no other machine's clock is trusted. A leader stops writing
//! `renew_deadline` after it *sent* its last renewal. A standby takes over `lease_duration` after it *saw* the last
//! change. So the old leader has always stopped before a new one starts.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease as Stored, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use stowage_model::Api;
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::{Call, CallError, Client, to_json};
use crate::error::LeaseLoss;
use crate::handover::Handover;
use crate::lease_deadline::LeaseDeadline;
use crate::paths::Resource;

const LEASES: Resource = Resource::of(&Api::v1("coordination.k8s.io", "Lease", "leases").namespaced());

/// The Lease on which leaders are elected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl Lease {
    /// The object as it is stored, if there is one.
    pub(crate) async fn read(&self, client: &Client, timeout: Duration) -> Result<Option<Stored>, CallError> {
        match client.json(Call::get(LEASES.object(&self.namespace, &self.name)?).within(timeout)).await {
            Err(failure) if failure.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// `leaderElection`, when it is on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Election {
    /// The object to compete for.
    pub lease: Lease,
    /// How long a standby waits after the last renewal that it saw.
    pub lease_duration: Duration,
    /// How long a leader goes on without a renewal. It must be shorter than `lease_duration`.
    pub renew_deadline: Duration,
    /// The pause between renewals, and between a standby's looks.
    pub retry_period: Duration,
}

/// This process, as leases and events name it.
pub(crate) fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "stowage".to_owned());
    format!("{}_{:016x}", &host[..host.floor_char_boundary(100)], RandomState::new().hash_one(()))
}

/// One replica's part in an election.
pub(crate) struct Candidate {
    client: Client,
    election: Election,
    identity: String,
    lease_deadline: Arc<LeaseDeadline>,
    deadline: Instant,
    /// The Lease as last seen, if it existed.
    seen: Option<Stored>,
    /// When we first saw its present `spec`, by our own clock.
    unchanged_since: Instant,
    has_seen_lease: bool,
    /// Whether another replica held the Lease when it last existed.
    is_held_by_another: bool,
    /// Whether any write of ours may have been stored.
    has_written: bool,
    /// What was on the Lease when we last tried to take it.
    handover: Option<Handover>,
}

impl Candidate {
    pub(crate) fn new(
        client: Client,
        election: Election,
        identity: String,
        lease_deadline: Arc<LeaseDeadline>,
    ) -> Self {
        let now = Instant::now();
        Self {
            client,
            election,
            identity,
            lease_deadline,
            deadline: now,
            seen: None,
            unchanged_since: now,
            has_seen_lease: false,
            is_held_by_another: false,
            has_written: false,
            handover: None,
        }
    }

    pub(crate) fn lease(&self) -> &Lease {
        &self.election.lease
    }

    /// Waits until this replica leads. Calls `waiting` if the first try does not make it so.
    pub(crate) async fn acquire(&mut self, waiting: impl Fn()) -> Option<Handover> {
        let mut logged = String::new();
        loop {
            let (state, pause) = match self.try_acquire().await {
                Ok(true) => return self.handover,
                Ok(false) => (format!("{:?} holds it", self.holder()), Duration::ZERO),
                Err(failure) => (failure.to_string(), failure.retry_after()),
            };
            if state != logged {
                tracing::info!("standing by for the lease {}: {state}", self.lease());
                logged = state;
            }
            waiting();
            sleep(self.election.retry_period.mul_f64(1.0 + fastrand::f64() / 5.0).max(pause)).await;
        }
    }

    /// Renews the lease until it is lost, and says how.
    pub(crate) async fn hold(&mut self) -> LeaseLoss {
        let mut cause = LeaseLoss::Expired;
        loop {
            let renewal = timeout_at(self.deadline, async {
                sleep(self.election.retry_period).await;
                self.renew().await
            });
            match renewal.await {
                Ok(Ok(true)) => cause = LeaseLoss::Expired,
                Ok(Ok(false)) => break self.resign(LeaseLoss::Taken(self.holder().to_owned())),
                Ok(Err(failure)) => {
                    tracing::warn!("cannot renew the lease {}: {failure}", self.lease());
                    cause = LeaseLoss::RenewalFailed(failure);
                }
                Err(_) => break self.resign(cause),
            }
        }
    }

    /// Gives the lease up, if it is ours, so that a standby need not wait for it to run out.
    pub(crate) async fn release(&mut self, handover: Option<Handover>) -> Result<(), CallError> {
        self.lease_deadline.set(Instant::now());
        if self.has_written && self.read().await.map(|()| self.is_ours())? {
            self.write(self.renewed_by("", 1), handover).await?;
        }
        Ok(())
    }

    fn resign(&self, cause: LeaseLoss) -> LeaseLoss {
        self.lease_deadline.set(Instant::now());
        cause
    }

    fn holder(&self) -> &str {
        self.spec().and_then(holder).unwrap_or_default()
    }

    fn spec(&self) -> Option<&LeaseSpec> {
        self.seen.as_ref()?.spec.as_ref()
    }

    /// The `spec` as last seen, held from now on by `holder`.
    fn renewed_by(&self, holder: &str, seconds: i32) -> LeaseSpec {
        LeaseSpec {
            holder_identity: Some(holder.to_owned()),
            lease_duration_seconds: Some(seconds),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..self.spec().cloned().unwrap_or_default()
        }
    }

    fn is_ours(&self) -> bool {
        self.holder() == self.identity
    }

    async fn try_acquire(&mut self) -> Result<bool, CallError> {
        self.read().await?;
        // Deleting a Lease does not stop its holder.
        if self.seen.is_some() {
            self.has_seen_lease = true;
            self.is_held_by_another = !self.is_ours() && !self.holder().is_empty();
        }
        let lasts = self.spec().and_then(duration).unwrap_or(self.election.lease_duration);
        if self.is_held_by_another && self.unchanged_since.elapsed() <= lasts {
            return Ok(false);
        }
        self.handover = if self.has_seen_lease {
            self.seen.as_ref().and_then(Handover::left_on)
        } else {
            Some(Handover::FIRST_TERM)
        };
        self.claim().await.map(|()| true)
    }

    /// Returns whether the lease is still ours.
    async fn renew(&mut self) -> Result<bool, CallError> {
        // Past the deadline nothing may be sent, and the timeout in `hold` is about to fire.
        if Instant::now() >= self.deadline {
            return std::future::pending().await;
        }
        match self.claim().await {
            // A renewal whose reply was lost has changed the version too.
            Err(failure) if matches!(failure.code(), Some(404 | 409)) => self.read().await?,
            other => return other.map(|()| true),
        }
        if self.is_ours() || self.seen.is_none() { self.claim().await.map(|()| true) } else { Ok(false) }
    }

    /// Writes our name and the time to the Lease, and moves the deadline for writes.
    async fn claim(&mut self) -> Result<(), CallError> {
        let sent = Instant::now();
        let mut spec = self.renewed_by(&self.identity, self.election.lease_duration.as_secs_f64().ceil() as i32);
        if !self.is_ours() {
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time.clone_from(&spec.renew_time);
        }
        self.has_written = true;
        self.write(spec, None).await?;
        self.deadline = sent + self.election.renew_deadline;
        self.lease_deadline.set(self.deadline);
        Ok(())
    }

    async fn read(&mut self) -> Result<(), CallError> {
        let lease = self.lease().read(&self.client, self.timeout()).await?;
        if lease.as_ref().and_then(|lease| lease.spec.as_ref()) != self.spec() {
            self.unchanged_since = Instant::now();
        }
        self.seen = lease;
        Ok(())
    }

    /// Stores `spec`, if the Lease is still as last seen.
    async fn write(&mut self, spec: LeaseSpec, handover: Option<Handover>) -> Result<(), CallError> {
        let Lease { namespace, name } = &self.election.lease;
        let (method, path, mut metadata) = match &self.seen {
            None => (Method::POST, LEASES.collection(namespace)?, ObjectMeta::default()),
            Some(lease) => (Method::PUT, LEASES.object(namespace, name)?, lease.metadata.clone()),
        };
        Handover::annotate(handover, &mut metadata, &spec);
        let lease = Stored { metadata: ObjectMeta { name: Some(name.clone()), ..metadata }, spec: Some(spec) };
        self.seen = Some(self.client.json(Call::send(method, path, to_json(&lease)).within(self.timeout())).await?);
        self.unchanged_since = Instant::now();
        Ok(())
    }

    /// The timeout of one request. It is short enough to leave time for a second try, on a new connection.
    fn timeout(&self) -> Duration {
        (self.election.renew_deadline / 3).max(Duration::from_secs(1))
    }
}

/// Who holds a lease, if anyone does.
pub(crate) fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// How long a lease lasts after each renewal, if it says.
pub(crate) fn duration(spec: &LeaseSpec) -> Option<Duration> {
    Some(Duration::from_secs(spec.lease_duration_seconds?.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use serde_json::Value;

    use super::*;
    use crate::mock::{Mock, Reply};

    const ELECTION: [Duration; 3] = [Duration::from_secs(60), Duration::from_secs(30), Duration::from_millis(1)];

    /// A server that keeps one Lease by compare-and-swap, and loses the reply to the write of `lost_version`.
    async fn server(stored: Arc<Mutex<Value>>, lost_version: u64) -> Arc<Mock> {
        Mock::start(move |line, body| {
            let mut stored = stored.lock();
            let version_of = |lease: &Value| lease["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
            let version = version_of(&stored);
            if line.starts_with("GET") {
                return Reply::With(if version.is_some() { 200 } else { 404 }, stored.clone());
            } else if version_of(body) != version {
                return Reply::With(409, Value::Null);
            }
            let version = version.unwrap_or(0) + 1;
            *stored = body.clone();
            stored["metadata"]["resourceVersion"] = version.to_string().into();
            if version == lost_version { Reply::HangUp } else { Reply::With(200, stored.clone()) }
        })
        .await
    }

    fn candidate(server: &Mock, identity: &str) -> Candidate {
        let [lease_duration, renew_deadline, retry_period] = ELECTION;
        let lease = Lease { namespace: "a".into(), name: "b".into() };
        let election = Election { lease, lease_duration, renew_deadline, retry_period };
        Candidate::new(server.client(), election, identity.into(), LeaseDeadline::new(true))
    }

    #[tokio::test]
    async fn a_lost_reply_costs_no_lease_and_a_release_hands_it_over() {
        let stored = Arc::<Mutex<Value>>::default();
        let server = server(stored.clone(), 2).await;
        let [mut first, mut second] = ["first", "second"].map(|name| candidate(&server, name));
        assert!(first.try_acquire().await.unwrap() && first.lease_deadline.allows_writes());
        assert!(first.renew().await.is_err() && first.renew().await.unwrap());
        assert!(!second.try_acquire().await.unwrap() && !second.lease_deadline.allows_writes());
        first.release(None).await.unwrap();
        assert!(!first.lease_deadline.allows_writes() && second.try_acquire().await.unwrap());
        assert_eq!(stored.lock()["spec"]["leaseTransitions"], 1);
    }

    #[tokio::test]
    async fn a_handover_is_only_for_the_very_next_leader() {
        let stored = Arc::<Mutex<Value>>::default();
        let server = server(stored.clone(), 0).await;
        let [mut first, mut second] = ["first", "second"].map(|name| candidate(&server, name));
        assert_eq!(first.acquire(|| {}).await, Some(Handover::FIRST_TERM));
        first.release(Some(Handover(7))).await.unwrap();
        assert_eq!(second.acquire(|| {}).await, Some(Handover(7)));
        second.release(None).await.unwrap();
        assert_eq!(first.acquire(|| {}).await, None);

        first.release(Some(Handover(8))).await.unwrap();
        // A program that knows nothing of the annotation takes the Lease and gives it up.
        stored.lock()["spec"]["leaseTransitions"] = 3.into();
        assert_eq!(second.acquire(|| {}).await, None);
    }

    #[tokio::test]
    async fn a_deleted_lease_stays_its_holders() {
        let stored = Arc::<Mutex<Value>>::default();
        let server = server(stored.clone(), 0).await;
        let [mut first, mut second] = ["first", "second"].map(|name| candidate(&server, name));
        assert!(first.try_acquire().await.unwrap() && !second.try_acquire().await.unwrap());
        stored.lock().take();
        assert!(!second.try_acquire().await.unwrap() && first.renew().await.unwrap());

        stored.lock().take();
        second.unchanged_since -= ELECTION[0];
        assert_eq!(second.acquire(|| {}).await, None, "its holder's writes must still be waited for");
    }

    #[tokio::test]
    async fn a_lease_lapses_by_our_own_clock_and_its_old_holder_resigns() {
        let server = server(Arc::default(), 0).await;
        let [mut first, mut second] = ["first", "second"].map(|name| candidate(&server, name));
        assert!(first.try_acquire().await.unwrap() && !second.try_acquire().await.unwrap());
        second.unchanged_since -= ELECTION[0];
        assert!(first.renew().await.unwrap() && !second.try_acquire().await.unwrap(), "a renewal restarts the wait");
        second.unchanged_since -= ELECTION[0];
        assert!(second.try_acquire().await.unwrap());
        assert_eq!(first.hold().await.to_string(), "\"second\" holds it");
        assert!(!first.lease_deadline.allows_writes());
    }
}
