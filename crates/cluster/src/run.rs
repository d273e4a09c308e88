//! Puts the scheduler together, on two threads: the caller's for the engine and its I/O, and one for the lease.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use stowage_engine::Settings;
use stowage_model::devices::ResourceClaim;
use stowage_model::{Decoder, Kind};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{oneshot, watch};

use crate::batching::{OpenWrites, PAUSE};
use crate::client::RateLimit;
use crate::connect::scheduler_client;
use crate::control::Control;
use crate::decode::ObjectDecoder;
use crate::discovery::Discovery;
use crate::driver::{Dependencies, Driver};
use crate::error::Error;
use crate::extender::{ExtenderOptions, Extenders};
use crate::handover::Ending;
use crate::inbox::{Inbox, Input, Role};
use crate::lease::{self, Election};
use crate::lease_deadline::LeaseDeadline;
use crate::metrics::Metrics;
use crate::referee::{Desk, Keeper, RefereeOptions, Webhook};
use crate::serve::{Health, Serving};
use crate::supervisor::Supervisor;
use crate::watch::WatchContext;
use crate::write::WriteContext;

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
    /// The webhook on other schedulers' bindings. It needs [`Serving::Secure`].
    pub referee: Option<RefereeOptions>,
}

/// Schedules until SIGTERM or SIGINT, and fails if the lease is lost. It blocks the calling thread.
pub fn run(options: Options) -> Result<(), Error> {
    let Options { settings, decoder, extenders, kubeconfig, server, rate_limit, election, serving, referee } = options;
    let open_writes = Arc::<OpenWrites>::default();
    // A task that the other thread wakes, as it does for a review, must not wait behind a burst of writers.
    let runtime = Builder::new_current_thread()
        .enable_all()
        .global_queue_interval(1)
        .on_thread_park(open_writes.clone().pause_if_many(PAUSE))
        .build_local(LocalOptions::default())?;
    let profiles: Vec<String> = settings.profiles.iter().map(|profile| profile.name().to_string()).collect();
    let metrics = Metrics::new(&profiles);
    let client = scheduler_client(kubeconfig.as_deref(), server.as_deref())?.with_metrics(&metrics);
    tracing::info!("stowage {} schedules for {} at {}", env!("CARGO_PKG_VERSION"), profiles.join(", "), client.url());

    let health = Health::new();
    let lease_deadline = LeaseDeadline::new(election.is_some());
    let identity = lease::identity();
    let supervisor = Supervisor::new();
    let discovery = Discovery::new(client.clone());
    let (inbox, inputs) = Inbox::new();
    let decoder = Arc::new(ObjectDecoder {
        decoder,
        groupings: stowage_engine::Groupings::new(&settings.profiles),
        metrics: metrics.clone(),
    });
    let control_client = client.with_own_connections();
    let (desk, referee) = match referee {
        Some(options) => {
            crate::latency::shorten_time_slice();
            let (desk, desk_client) = Desk::new();
            let webhook = Webhook::new(&options.address, desk_client, control_client.clone(), decoder.clone())?;
            let reviews_claims = settings.kinds().contains(&Kind::of::<ResourceClaim>());
            let keeper = Keeper::new(options, webhook, reviews_claims, control_client.clone(), &lease_deadline);
            (Some(desk), Some(keeper))
        }
        None => {
            tracing::warn!(
                "no referee: on nodes that it shares, another scheduler may give away the same capacity as stowage; \
                 --webhook-service or --webhook-url prevents that"
            );
            (None, None)
        }
    };
    let write_client =
        || client.clone().with_rate_limit(rate_limit).with_lease_deadline(&lease_deadline).counted_in(&open_writes);
    let dependencies = Dependencies {
        write: Arc::new(WriteContext {
            client: write_client(),
            event_client: write_client(),
            discovery: discovery.clone(),
            extenders: Extenders::new(extenders, &lease_deadline)?,
            decoder: decoder.clone(),
            inbox: inbox.clone(),
            metrics: metrics.clone(),
            identity: identity.clone(),
            term: referee.as_ref().map(|referee| referee.webhook().term.clone()),
        }),
        watch: Arc::new(WatchContext { client: client.clone(), discovery, decoder, inbox: inbox.clone() }),
        supervisor: supervisor.clone(),
        lease_deadline: lease_deadline.clone(),
        metrics: metrics.clone(),
        health: health.clone(),
        desk,
    };

    let (role, roles) = watch::channel(Role::Starting);
    let (end, ending) = oneshot::channel();
    let control = Control {
        client: control_client,
        profiles,
        election,
        identity,
        lease_deadline,
        metrics: metrics.clone(),
        health,
        referee,
        role,
    };
    let control_runtime = Builder::new_current_thread().enable_all().build()?;
    let control = std::thread::Builder::new().name("control".to_owned()).spawn(move || {
        let result = control_runtime.block_on(control.run(serving, ending));
        control_runtime.shutdown_background();
        result
    })?;

    let driver = runtime.spawn_local(async move { Driver::new(settings, dependencies).run(inputs).await });
    let driven = runtime.block_on(async {
        let ending = tokio::select! {
            ending = driver => ending.map_err(|_| Error::Panic("engine")),
            name = supervisor.panic() => Err(Error::Panic(name)),
            () = pass_roles(roles, &inbox) => Ok(Ending::InDoubt),
            never = pass_scrapes(&metrics, &inbox) => match never {},
        };
        supervisor.stop().await;
        ending
    });
    // A name lookup that hangs must not hold up the stop.
    runtime.shutdown_background();
    end.send(*driven.as_ref().unwrap_or(&Ending::InDoubt)).ok();
    control.join().map_err(|_| Error::Panic("control thread"))?.and(driven.map(drop))
}

/// Passes each role from the control thread to the driver. It ends when the control thread has.
async fn pass_roles(mut roles: watch::Receiver<Role>, inbox: &Inbox) {
    while roles.changed().await.is_ok() {
        let role = *roles.borrow_and_update();
        inbox.send(Input::Role(role)).await;
    }
}

async fn pass_scrapes(metrics: &Metrics, inbox: &Inbox) -> Infallible {
    loop {
        metrics.engine.wanted().await;
        inbox.send(Input::Scrape).await;
    }
}
