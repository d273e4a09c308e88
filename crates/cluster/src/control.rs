//! What must go on however busy the engine is: signals, the lease, probes, metrics and the webhook's connections.
//! It has a thread of its own.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use crate::client::Client;
use crate::discovery::check_version;
use crate::error::Error;
use crate::handover::Ending;
use crate::inbox::Role;
use crate::lease::{Candidate, Election};
use crate::lease_deadline::LeaseDeadline;
use crate::metrics::Metrics;
use crate::referee::Keeper;
use crate::serve::{Health, Server, Serving};
use crate::supervisor::Supervisor;
use crate::{kube_scheduler, permissions};

/// The longest that a stop waits for the lease to be given up.
const RELEASE: Duration = Duration::from_secs(2);
/// The same for the webhook to be withdrawn.
const WITHDRAWAL: Duration = Duration::from_secs(1);

pub(crate) struct Control {
    pub(crate) client: Client,
    pub(crate) profiles: Vec<String>,
    pub(crate) election: Option<Election>,
    pub(crate) identity: String,
    pub(crate) lease_deadline: Arc<LeaseDeadline>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) health: Arc<Health>,
    pub(crate) referee: Option<Keeper>,
    /// Dropping it ends the driver at once.
    pub(crate) role: watch::Sender<Role>,
}

impl Control {
    /// Runs until the driver ends, the lease is lost or a task panics.
    ///
    /// When the driver ends, `ending` says whether all its writes have a known outcome.
    /// Only then is the lease given up.
    pub(crate) async fn run(self, serving: Serving, mut ending: oneshot::Receiver<Ending>) -> Result<(), Error> {
        let stop = self.stop_on_signal()?;
        let supervisor = Supervisor::new();
        let mut candidate = self.election.clone().map(|election| {
            Candidate::new(self.client.clone(), election, self.identity.clone(), self.lease_deadline.clone())
        });
        let result = tokio::select! {
            ending = &mut ending => Ok(ending.unwrap_or(Ending::InDoubt)),
            error = self.serve_and_lead(serving, &supervisor, candidate.as_mut()) => Err(error),
            name = supervisor.panic() => Err(Error::Panic(name)),
            never = stop => match never {},
        };
        // Once the lease is given up, the webhook's configuration is the next leader's.
        if let Some(referee) = &self.referee
            && result.is_ok()
            && self.lease_deadline.allows_writes()
            && !matches!(timeout(WITHDRAWAL, referee.withdraw()).await, Ok(Ok(())))
        {
            tracing::warn!("cannot withdraw the webhook; it fails open until the next leader replaces it");
        }
        if let (Some(candidate), Ok(ending)) = (&mut candidate, &result) {
            give_up(candidate, *ending).await;
        }
        supervisor.stop().await;
        result.map(drop)
    }

    fn stop_on_signal(&self) -> Result<impl Future<Output = Infallible>, Error> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
            self.assign(Role::Stopping);
            std::future::pending().await
        })
    }

    /// Tells the driver its role, unless it is already stopping.
    fn assign(&self, role: Role) {
        self.role.send_if_modified(|current| *current != Role::Stopping && std::mem::replace(current, role) != role);
    }

    async fn serve_and_lead(
        &self,
        serving: Serving,
        supervisor: &Supervisor,
        candidate: Option<&mut Candidate>,
    ) -> Error {
        if let Err(error) = self.prepare(serving, supervisor).await {
            return error;
        }
        let (Some(candidate), Some(Election { lease, .. })) = (candidate, &self.election) else {
            self.assign(Role::Leader(None));
            match self.keep_referee(Keeper::lead).await {}
        };
        self.metrics.set_leader(&lease.name, false);
        let handover = tokio::select! {
            handover = candidate.acquire(|| self.assign(Role::Standby)) => handover,
            never = self.keep_referee(Keeper::follow) => match never {},
        };
        tracing::info!("leading, as {}, on the lease {lease}", self.identity);
        self.metrics.set_leader(&lease.name, true);
        self.assign(Role::Leader(handover));
        tokio::select! {
            cause = candidate.hold() => Error::LeaseLost { lease: lease.to_string(), cause },
            never = self.keep_referee(Keeper::lead) => match never {},
        }
    }

    /// Does `duty` for ever, or nothing if there is no referee.
    async fn keep_referee(&self, duty: impl AsyncFnOnce(&Keeper) -> Infallible) -> Infallible {
        match &self.referee {
            Some(referee) => duty(referee).await,
            None => std::future::pending().await,
        }
    }

    async fn prepare(&self, serving: Serving, supervisor: &Supervisor) -> Result<(), Error> {
        let (client, lease) = (&self.client, self.election.as_ref().map(|election| &election.lease));
        let webhook = self.referee.as_ref().map(|referee| referee.webhook().clone());
        let server = Server::bind(serving, client.clone(), self.metrics.clone(), self.health.clone(), webhook).await?;
        if let Some(server) = server {
            supervisor.spawn("server", server.run());
        }
        supervisor.spawn("version check", check_version(self.client.clone()));
        let verify = permissions::verify(client.clone(), lease.cloned(), self.health.clone(), self.metrics.clone());
        supervisor.spawn("permissions check", verify);
        Ok(kube_scheduler::refuse_to_race(client, &self.profiles, lease).await?)
    }
}

async fn give_up(candidate: &mut Candidate, ending: Ending) {
    let lease = candidate.lease().clone();
    let Ending::Settled(handover) = ending else {
        return tracing::warn!("leaving the lease {lease} to run out, since a write may still land");
    };
    match timeout(RELEASE, candidate.release(handover)).await {
        Ok(Ok(())) => {}
        Ok(Err(failure)) => tracing::warn!("cannot give up the lease {lease}: {failure}"),
        Err(_) => tracing::warn!("cannot give up the lease {lease} in time"),
    }
}
