//! Runs the scheduler under test.

use std::env;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Cluster, Endpoint, Object, Process, free_port, until};

/// `STOWAGE_BIN`, or else the scheduler that cargo built beside this program.
pub fn stowage_binary() -> PathBuf {
    env::var_os("STOWAGE_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let this = env::current_exe().expect("this program's path");
        let mut beside = this.ancestors().skip(1).take(2).map(|folder| folder.join("stowage-under-test"));
        beside.find(|path| path.exists()).expect("stowage-under-test, which `cargo build --workspace` builds")
    })
}

/// A running `stowage run`. It dereferences to its [`Process`].
pub struct Stowage {
    process: Process,
    /// Its probes and metrics.
    pub endpoint: Endpoint,
}

impl Deref for Stowage {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Stowage {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Cluster {
    /// Writes a `KubeSchedulerConfiguration` for the administrator, without leader election, merged with `patch`.
    pub fn configuration(&self, patch: Value) -> PathBuf {
        let usual = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self.kubeconfig()}, "leaderElection": {"leaderElect": false},
        });
        self.write("scheduler.json", &usual.with(patch).to_string())
    }

    /// Starts stowage with its default profile, and waits until it is ready.
    #[must_use = "dropping it kills it"]
    #[track_caller]
    pub fn stowage(&self) -> Stowage {
        self.stowage_with(json!({}))
    }

    /// Starts stowage with a [`configuration`](Self::configuration), and waits until it is ready.
    #[must_use = "dropping it kills it"]
    #[track_caller]
    pub fn stowage_with(&self, patch: Value) -> Stowage {
        let mut stowage = self.spawn_stowage(&mut Command::new(stowage_binary()), patch);
        stowage.wait_until_ready();
        stowage
    }

    /// Starts `program`, a build of stowage, with a [`configuration`](Self::configuration), and does not wait.
    #[must_use = "dropping it kills it"]
    pub fn spawn_stowage(&self, program: &mut Command, patch: Value) -> Stowage {
        let address = format!("127.0.0.1:{}", free_port());
        let process =
            self.spawn(program.args(["run", "--listen", &address, "--config"]).arg(self.configuration(patch)));
        Stowage::new(process, Endpoint::new(&format!("http://{address}"), None))
    }
}

impl Stowage {
    /// Wraps a scheduler that was started in some other way, and serves at `endpoint`.
    pub fn new(process: Process, endpoint: Endpoint) -> Self {
        Self { process, endpoint }
    }

    /// Waits for `/readyz`, and panics if the process exits.
    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        until("stowage to be ready", || {
            self.process.assert_alive();
            self.endpoint.status("/readyz") == 200
        });
    }

    /// The sum of the series `name` that have all of `labels`, each written as `key="value"`. Panics if none has.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let text = self.endpoint.get("/metrics").expect("stowage's metrics");
        let samples = text.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let wanted = |found: &str| {
            (found.is_empty() || found.starts_with('{')) && labels.iter().all(|label| found.contains(label))
        };
        let values = samples.filter(|(found, _)| wanted(found)).filter_map(|(_, value)| value.parse::<f64>().ok());
        let Some(sum) = values.reduce(|a, b| a + b) else { panic!("no series {name} with {labels:?}") };
        sum
    }
}
