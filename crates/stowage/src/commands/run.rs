//! `stowage run`: schedules the pods of a cluster.

use std::process::ExitCode;

use stowage_cluster::{Election, Lease, Options, RateLimit, RefereeOptions, Serving};
use stowage_engine::Settings;
use stowage_framework::Registry;

use super::Outcome;
use crate::config::{ClientConnection, Config, Extender, LeaderElection};
use crate::flags::{Flags, LogFormat};
use crate::logging;

pub fn execute(flags: Flags, registry: &Registry) -> Outcome {
    logging::init(flags.verbosity, flags.logging_format == LogFormat::Json);
    let serving = flags.serving.serving()?;
    let referee = flags.referee.options(&serving)?;
    let mut config = flags.configuration(registry)?;
    config.warnings.extend(flags.ignored.warnings());
    schedule(config, flags.master.filter(|url| !url.is_empty()), serving, referee)
}

/// `server` takes the place of the kubeconfig's URL.
fn schedule(config: Config, server: Option<String>, serving: Serving, referee: Option<RefereeOptions>) -> Outcome {
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    let ClientConnection { kubeconfig, qps, burst } = config.client_connection.clone();
    let result = stowage_cluster::run(Options {
        // Schedulers that share nodes collide less if they break ties differently.
        settings: Settings { seed: fastrand::u64(..), ..config.settings() },
        decoder: config.decoder(),
        extenders: config.extenders.iter().map(Extender::for_calls).collect(),
        kubeconfig,
        server,
        rate_limit: qps.map(|qps| RateLimit { qps: qps.into(), burst }),
        election: election(config.leader_election),
        serving,
        referee,
    });
    // In the log's format, since that is where an operator looks.
    Ok(result.inspect_err(|error| tracing::error!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn election(config: LeaderElection) -> Option<Election> {
    config.leader_elect.then_some(Election {
        lease: Lease { namespace: config.resource_namespace, name: config.resource_name },
        lease_duration: config.lease_duration,
        renew_deadline: config.renew_deadline,
        retry_period: config.retry_period,
    })
}
