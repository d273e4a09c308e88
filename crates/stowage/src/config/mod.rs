//! `KubeSchedulerConfiguration`: the file that kube-scheduler reads, with stowage's defaults.

mod connection;
mod extender;
mod plugins;
mod source;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

pub use connection::{ClientConnection, LeaderElection};
pub use extender::Extender;
use plugins::{Built, ProfileFile};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use stowage_engine::Settings;
use stowage_framework::{Point, Profile, Registry};
use stowage_model::Decoder;

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";
/// The scheduler's name and its lease's, unless the file gives others.
const DEFAULT_NAME: &str = "stowage";

/// Why a configuration was refused: the file, the field and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// A checked configuration, with its plugins made.
#[derive(Clone)]
pub struct Config {
    /// At least one.
    pub profiles: Vec<Profile>,
    /// `clientConnection`.
    pub client_connection: ClientConnection,
    /// `leaderElection`.
    pub leader_election: LeaderElection,
    /// `extenders`, in the order in which they are asked: ignorable ones last.
    pub extenders: Vec<Extender>,
    /// What the file asks for that has no effect, for the user to see.
    pub warnings: Vec<String>,
    backoff: [Duration; 2],
    effective_profiles: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
struct File {
    profiles: Vec<ProfileFile>,
    client_connection: ClientConnection,
    leader_election: LeaderElection,
    extenders: Vec<Extender>,
    pod_initial_backoff_seconds: Option<u32>,
    pod_max_backoff_seconds: Option<u32>,
    percentage_of_nodes_to_score: u8,
    #[serde(rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(rename = "parallelism")]
    _parallelism: Option<std::num::NonZeroU32>,
    #[serde(rename = "enableProfiling")]
    _enable_profiling: bool,
    #[serde(rename = "enableContentionProfiling")]
    _enable_contention_profiling: bool,
    #[serde(rename = "delayCacheUntilActive")]
    _delay_cache_until_active: bool,
}

impl Config {
    /// Reads the configuration in the file at `path`, or gives the default one.
    pub fn load(path: Option<&Path>, registry: &Registry) -> Result<Self, ConfigError> {
        let Some(path) = path else { return Self::build(File::default(), registry).map_err(ConfigError) };
        let file = std::fs::File::open(path).map_err(|error| error.to_string());
        let config = file.and_then(source::find).and_then(|document| Self::read(&document, registry));
        config.map_err(|cause| ConfigError(format!("{}: {cause}", path.display())))
    }

    /// Reads the configuration in `text`, which is YAML or JSON.
    pub fn parse(text: &str, registry: &Registry) -> Result<Self, ConfigError> {
        source::find(text.as_bytes()).and_then(|document| Self::read(&document, registry)).map_err(ConfigError)
    }

    /// The engine's settings, for a cluster.
    pub fn settings(&self) -> Settings {
        let [initial_backoff, max_backoff] = self.backoff;
        let extenders = self.extenders.iter().map(Extender::for_engine).collect();
        Settings { extenders, initial_backoff, max_backoff, ..Settings::new(self.profiles.clone()) }
    }

    /// A decoder that keeps what these plugins and extenders need.
    pub fn decoder(&self) -> Decoder {
        let asked = || self.extenders.iter().filter(|it| it.filters() || it.preempt_verb.is_some());
        Decoder {
            pod_json: asked().next().is_some(),
            node_json: asked().any(|extender| !extender.node_cache_capable),
            ..Profile::decoder_for(&self.profiles)
        }
    }

    /// A configuration to the same effect, with the plugins of each extension point written out. It has no key data.
    pub fn effective(&self) -> Value {
        json!({
            "apiVersion": API_VERSION,
            "kind": KIND,
            "clientConnection": self.client_connection,
            "leaderElection": self.leader_election,
            "podInitialBackoffSeconds": self.backoff[0].as_secs(),
            "podMaxBackoffSeconds": self.backoff[1].as_secs(),
            "extenders": self.extenders,
            "profiles": self.effective_profiles,
        })
    }

    fn read(document: &Value, registry: &Registry) -> Result<Self, String> {
        let file = serde_path_to_error::deserialize(document);
        Self::build(file.map_err(|error| extender::redact_quoted_urls(&error.to_string()))?, registry)
    }

    fn build(mut file: File, registry: &Registry) -> Result<Self, String> {
        let backoff = [file.pod_initial_backoff_seconds.unwrap_or(1), file.pod_max_backoff_seconds.unwrap_or(10)];
        if backoff[0] == 0 || backoff[0] > backoff[1] {
            return Err("podInitialBackoffSeconds must be at least 1, and at most podMaxBackoffSeconds".into());
        }
        check_percentage(file.percentage_of_nodes_to_score)?;
        file.leader_election.fill_defaults();
        file.leader_election.check()?;
        extender::check_and_order(&mut file.extenders)?;
        let managed = file.extenders.iter().flat_map(|extender| &extender.managed_resources);
        let ignored: Vec<_> = managed.filter(|it| it.ignored_by_scheduler).map(|it| it.name.as_str()).collect();

        if file.profiles.is_empty() {
            file.profiles.push(ProfileFile::default());
        }
        if let [only] = &mut file.profiles[..] {
            only.scheduler_name.get_or_insert_with(|| DEFAULT_NAME.into());
        }
        let (mut profiles, mut effective_profiles, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for (at, written) in file.profiles.iter().enumerate() {
            let in_place = |cause| format!("profiles[{at}].{cause}");
            let Built { profile, effective, remarks } = written.build(registry, &ignored).map_err(in_place)?;
            check_against(&profile, &profiles).map_err(in_place)?;
            warnings.extend(remarks.into_iter().map(in_place));
            profiles.push(profile);
            effective_profiles.push(effective);
        }
        Ok(Self {
            profiles,
            client_connection: file.client_connection,
            leader_election: file.leader_election,
            extenders: file.extenders,
            warnings,
            backoff: backoff.map(|seconds| Duration::from_secs(seconds.into())),
            effective_profiles,
        })
    }
}

/// Every node is always scored, but a file that kube-scheduler would refuse has a mistake in it.
fn check_percentage(percentage: u8) -> Result<(), String> {
    if percentage > 100 { Err(format!("percentageOfNodesToScore: {percentage} is above 100")) } else { Ok(()) }
}

fn check_against(profile: &Profile, earlier: &[Profile]) -> Result<(), String> {
    let order = |of: &Profile| of.stages().iter().find(|it| it.point == Point::QueueSort).map(|it| it.plugin.clone());
    if earlier.iter().any(|other| other.name() == profile.name()) {
        return Err(format!("schedulerName: {:?} is the name of an earlier profile", profile.name()));
    }
    if earlier.iter().any(|other| order(other) != order(profile)) {
        return Err("plugins.queueSort: all profiles share one queue, and so must sort it with one plugin".into());
    }
    Ok(())
}
