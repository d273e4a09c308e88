//! A running control plane, either a test's own or the one that tests take turns on.

use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::control_plane::ControlPlane;
use crate::{Api, Endpoint, Options, Process, program, reset::reset};

/// The shared cluster, held for as long as this lives.
pub type Shared = MappedMutexGuard<'static, Cluster>;

/// A control plane. It dereferences to its administrator's [`Api`].
pub struct Cluster {
    api: Api,
    plane: ControlPlane,
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Cluster {
    /// Starts a control plane of one's own, which takes some seconds. The current namespace is `default`.
    pub fn start(options: Options) -> Self {
        let plane = ControlPlane::start(options);
        let api = Api::new(Endpoint::new(&plane.url(), Some(&plane.admin_token))).in_namespace("default");
        Self { api, plane }
    }

    /// Waits for a turn on the shared cluster, which is then empty, with a new current namespace.
    pub fn shared() -> Shared {
        static CLUSTER: Mutex<Option<Cluster>> = Mutex::new(None);
        static TURNS: AtomicUsize = AtomicUsize::new(0);
        let mut cluster =
            MutexGuard::map(CLUSTER.lock(), |slot| slot.get_or_insert_with(|| Self::start(Options::default())));
        cluster.start_apiserver();
        reset(&cluster);
        cluster.api = cluster.in_namespace(&format!("test-{}", TURNS.fetch_add(1, Ordering::Relaxed)));
        cluster
    }

    /// Backs up etcd, which restarts it and kube-apiserver.
    pub fn back_up_etcd(&mut self) {
        self.plane.copy_etcd_data("etcd", "etcd-backup");
    }

    /// Takes etcd back to the last backup, which restarts it and kube-apiserver.
    pub fn restore_etcd(&mut self) {
        self.plane.copy_etcd_data("etcd-backup", "etcd");
    }

    /// Kills kube-apiserver.
    pub fn stop_apiserver(&mut self) {
        self.plane.apiserver = None;
    }

    /// Starts kube-apiserver on its old port, unless it runs, and waits until it is ready.
    pub fn start_apiserver(&mut self) {
        if self.plane.apiserver.is_none() {
            self.plane.start_apiserver();
        }
    }

    /// The process id of kube-apiserver, while it runs.
    pub fn apiserver_id(&self) -> Option<u32> {
        self.plane.apiserver.as_ref().map(Process::id)
    }

    /// Sends a signal, such as `STOP`, to the control plane and to every program that was started with it.
    pub fn signal_all(&self, name: &str) {
        self.plane.sandbox.signal_all(name);
    }

    /// The API server's URL.
    pub fn url(&self) -> String {
        self.plane.url()
    }

    /// A token that may do anything.
    pub fn admin_token(&self) -> &str {
        &self.plane.admin_token
    }

    /// The API server's self-signed certificate for 127.0.0.1 and its key, as PEM files.
    pub fn key_pair(&self) -> (PathBuf, PathBuf) {
        (self.plane.file("tls.crt"), self.plane.file("tls.key"))
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig_for(&self.url(), self.admin_token())
    }

    /// A kubeconfig for another token, or for a proxy in front of the API server.
    pub fn kubeconfig_for(&self, url: &str, token: &str) -> PathBuf {
        self.plane.kubeconfig(url, token)
    }

    /// Writes a new file that goes away with the cluster, and returns its path, which ends in `name`.
    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let file = self.plane.sandbox.fresh_path(name);
        fs::write(&file, content).expect("a file in the cluster's folder");
        file
    }

    /// Starts a program that ends with the cluster at the latest, and cannot see the user's kubeconfig.
    pub fn spawn(&self, command: &mut Command) -> Process {
        self.plane.sandbox.spawn(command)
    }

    /// Runs a program as the administrator, and returns its output. It panics if the program fails.
    #[track_caller]
    pub fn run(&self, command: &mut Command) -> String {
        let command = self.plane.sandbox.confine(command).env("KUBECONFIG", self.kubeconfig());
        let output = command.env("KUBECACHEDIR", self.plane.file("cache")).output().expect("a program that starts");
        assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Runs `kubectl`, and returns its output. Its namespace is `default` unless the arguments say otherwise.
    #[track_caller]
    pub fn kubectl(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
        self.run(Command::new(program("kubectl")).args(arguments))
    }
}
