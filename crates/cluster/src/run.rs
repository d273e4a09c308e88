//! Puts the scheduler together, on two threads: the caller's for the engine and its I/O, and one for the lease.

use std::path::PathBuf;
use std::sync::Arc;

use stowage_engine::Settings;
use stowage_model::Decoder;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{oneshot, watch};

use crate::client::{Client, RateLimit, scheduler_config};
use crate::control::Control;
use crate::discovery::Discovery;
use crate::driver::{Driver, Inbox, Input, Role, Surroundings};
use crate::error::Error;
use crate::extender::{ExtenderOptions, Extenders};
use crate::lease::{self, Election, Mandate};
use crate::metrics::Metrics;
use crate::serve::{Health, Serving};
use crate::supervisor::Supervisor;
use crate::watch::{Reader, Source};
use crate::write::{Tools, Writers};

/// All that [`run`] needs.
pub struct Options {
    /// The engine's settings.
    pub settings: Settings,
    /// A decoder that keeps what the profiles and extenders need.
    pub decoder: Decoder,
    /// How to call each of the extenders in `settings`.
    pub extenders: Vec<ExtenderOptions>,
    /// The cluster. Without one it is that of the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// The API server's URL, in place of the kubeconfig's.
    pub server: Option<String>,
    /// A limit on writes and reads. Events have an equal allowance of their own, and watches and the lease have none.
    pub rate_limit: Option<RateLimit>,
    /// Without one, it schedules at once.
    pub election: Option<Election>,
    /// Where the probes and metrics are.
    pub serving: Serving,
}

/// Schedules until SIGTERM or SIGINT, and fails if the lease is lost. It blocks the calling thread.
pub fn run(options: Options) -> Result<(), Error> {
    let Options { settings, decoder, extenders, kubeconfig, server, rate_limit, election, serving } = options;
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default())?;
    let config = runtime.block_on(scheduler_config(kubeconfig.as_deref(), server.as_deref()))?;
    let profiles: Vec<String> = settings.profiles.iter().map(|profile| profile.name().to_string()).collect();
    let (metrics, health) = (Metrics::new(&profiles), Health::new());
    let (mandate, identity) = (Mandate::new(election.is_some()), lease::identity());
    tracing::info!(
        "stowage {} schedules for {} at {}",
        env!("CARGO_PKG_VERSION"),
        profiles.join(", "),
        config.cluster_url
    );

    let client = Client::new(&config)?.counted(&metrics);
    let (supervisor, discovery, (inbox, inputs)) = (Supervisor::new(), Discovery::new(client.clone()), Inbox::new());
    let reader = Arc::new(Reader { decoder, metrics: metrics.clone() });
    let writer = || client.clone().limited(rate_limit).under(&mandate);
    let tools = Tools {
        client: writer(),
        event_client: writer(),
        discovery: discovery.clone(),
        extenders: runtime.block_on(Extenders::new(extenders, &mandate))?,
        reader: reader.clone(),
        inbox: inbox.clone(),
        metrics: metrics.clone(),
        supervisor: supervisor.clone(),
        identity: identity.clone(),
    };
    let around = Surroundings {
        source: Arc::new(Source { client, discovery, reader, inbox: inbox.clone() }),
        writers: Writers::new(tools, settings.binding_slots),
        supervisor: supervisor.clone(),
        mandate: mandate.clone(),
        metrics: metrics.clone(),
        health: health.clone(),
    };

    let ((role, roles), (settle, settled)) = (watch::channel(Role::Starting), oneshot::channel());
    let client = Client::new(&config)?.counted(&metrics);
    let control = Control { client, profiles, election, identity, mandate, metrics: metrics.clone(), health, role };
    let control_runtime = Builder::new_current_thread().enable_all().build()?;
    let control = std::thread::Builder::new().name("control".to_owned()).spawn(move || {
        let result = control_runtime.block_on(control.run(serving, settled));
        control_runtime.shutdown_background();
        result
    })?;

    let driver = runtime.spawn_local(async move { Driver::new(settings, around).run(inputs).await });
    let driven = runtime.block_on(async {
        supervisor.spawn("scrape relay", pass_scrapes(metrics, inbox.clone()));
        let ending = tokio::select! {
            settled = driver => settled.map_err(|_| Error::Panic("engine")),
            name = supervisor.panic() => Err(Error::Panic(name)),
            () = pass_roles(roles, inbox) => Ok(false),
        };
        supervisor.stop().await;
        ending
    });
    // A name lookup that hangs must not hold up the stop.
    runtime.shutdown_background();
    settle.send(matches!(driven, Ok(true))).ok();
    control.join().map_err(|_| Error::Panic("control thread"))?.and(driven.map(drop))
}

/// Ends when the control thread has.
async fn pass_roles(mut roles: watch::Receiver<Role>, inbox: Inbox) {
    while roles.changed().await.is_ok() {
        let role = *roles.borrow_and_update();
        inbox.send(Input::Role(role)).await;
    }
}

async fn pass_scrapes(metrics: Arc<Metrics>, inbox: Inbox) {
    loop {
        metrics.engine.wanted().await;
        inbox.send(Input::Scrape).await;
    }
}
