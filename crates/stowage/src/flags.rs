//! kube-scheduler's command line, so that a Deployment written for it needs only a new image.
//!
//! Values follow Go's flags: a switch takes its value only after `=`, an empty path is no path, and the last one wins.

mod ignored;
mod referee;
mod serving;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Args, Parser, ValueEnum};
use stowage_framework::Registry;
use stowage_model::decode::GoDuration;

use self::ignored::Ignored;
use self::referee::RefereeFlags;
use self::serving::ServingFlags;
use crate::config::{Config, LeaderElection};

/// The flags of `stowage run`, which may also be given with no command.
#[derive(Args, Debug)]
#[command(about = None, long_about = None)]
pub(crate) struct Flags {
    /// A KubeSchedulerConfiguration, in YAML or JSON
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    config: Option<OsString>,
    /// The cluster to schedule [default: the configuration's, else the pod's own]
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    kubeconfig: Option<OsString>,
    /// The API server's URL, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub(crate) master: Option<String>,
    /// Requests a second to the API server [default: no limit]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    kube_api_qps: Option<f32>,
    /// Requests that may be sent at once beyond that rate
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    kube_api_burst: Option<u32>,
    /// How much to log: 4 adds detail, 6 everything
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    pub(crate) verbosity: u8,
    /// The form of the log
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(crate) logging_format: LogFormat,
    #[arg(long, hide = true)]
    write_config_to: Option<OsString>,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    pub(crate) serving: ServingFlags,
    #[command(flatten)]
    pub(crate) referee: RefereeFlags,
    #[command(flatten)]
    pub(crate) ignored: Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Leader election (outranks the configuration)")]
struct ElectionFlags {
    /// Schedule only while holding a Lease [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    leader_elect: Option<bool>,
    /// The Lease's name [default: stowage]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    leader_elect_resource_name: Option<String>,
    /// The Lease's namespace [default: kube-system]
    #[arg(long, value_name = "NAMESPACE", value_parser = NonEmptyStringValueParser::new())]
    leader_elect_resource_namespace: Option<String>,
    /// How long a standby waits for a Lease that is not renewed [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    leader_elect_lease_duration: Option<Duration>,
    /// How long the leader goes on without a renewal [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    leader_elect_renew_deadline: Option<Duration>,
    /// The time between tries to take or renew the Lease [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    leader_elect_retry_period: Option<Duration>,
    #[arg(long, hide = true)]
    leader_elect_resource_lock: Option<String>,
}

/// Parses a command line. With no argument at all `stowage` asks for help, but `kube-scheduler` runs.
pub(crate) fn parse<P: Parser>(arguments: impl IntoIterator<Item = OsString>) -> Result<P, clap::Error> {
    let mut arguments = arguments.into_iter().peekable();
    let stands_in = arguments.peek().is_some_and(|program| Path::new(program).ends_with("kube-scheduler"));
    P::from_arg_matches(&P::command().arg_required_else_help(!stands_in).try_get_matches_from(arguments)?)
}

impl Flags {
    /// The configuration file, or the default one, with these flags laid over it.
    pub(crate) fn configuration(&self, registry: &Registry) -> Result<Config, Box<dyn std::error::Error>> {
        // Whoever passes this expects an exit, and must not get a running scheduler.
        if path(&self.write_config_to).is_some() {
            return Err("--write-config-to is not supported: see `stowage config --help`".into());
        }
        let mut config = Config::load(path(&self.config).as_deref(), registry)?;
        let connection = &mut config.client_connection;
        outrank(&mut connection.kubeconfig, &path(&self.kubeconfig).map(Some));
        outrank(&mut connection.qps, &self.kube_api_qps.map(|qps| (qps > 0.0).then_some(qps)));
        outrank(&mut connection.burst, &self.kube_api_burst);
        self.election.outrank(&mut config.leader_election);
        config.leader_election.check()?;
        Ok(config)
    }
}

impl ElectionFlags {
    fn outrank(&self, file: &mut LeaderElection) {
        outrank(&mut file.leader_elect, &self.leader_elect);
        outrank(&mut file.resource_name, &self.leader_elect_resource_name);
        outrank(&mut file.resource_namespace, &self.leader_elect_resource_namespace);
        outrank(&mut file.resource_lock, &self.leader_elect_resource_lock);
        outrank(&mut file.lease_duration, &self.leader_elect_lease_duration);
        outrank(&mut file.renew_deadline, &self.leader_elect_renew_deadline);
        outrank(&mut file.retry_period, &self.leader_elect_retry_period);
    }
}

fn outrank<T: Clone>(setting: &mut T, flag: &Option<T>) {
    if let Some(value) = flag {
        setting.clone_from(value);
    }
}

fn path(flag: &Option<OsString>) -> Option<PathBuf> {
    flag.as_ref().filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn duration(text: &str) -> Result<Duration, String> {
    text.parse().map(|GoDuration(duration)| duration)
}

#[cfg(test)]
mod tests;
