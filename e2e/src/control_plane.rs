//! Starts etcd, kube-apiserver and kube-controller-manager.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use ring::rand::{SystemRandom, generate};
use serde_json::json;

use crate::process::{Process, Sandbox, free_port};
use crate::{Endpoint, program, within};

/// Those that make pods and claims. The node controllers would evict everything, since no kubelet reports.
const CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,garbagecollector,disruption,\
    persistentvolume-binder,pvc-protection,pv-protection,ephemeral-volume,resource-claim-controller";
const STARTUP: Duration = Duration::from_secs(180);

/// How a control plane differs from the usual one.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// More flags for kube-apiserver, such as `--runtime-config`.
    pub apiserver_flags: Vec<String>,
    /// More flags for kube-controller-manager, which override the usual ones.
    pub controller_flags: Vec<String>,
    /// Feature gates for both servers, as in `A=true,B=true`.
    pub feature_gates: String,
    /// Leaves out kube-controller-manager.
    pub without_controllers: bool,
}

/// The processes come first, so that they end before their folder goes.
pub(crate) struct ControlPlane {
    controllers: Option<Process>,
    pub(crate) apiserver: Option<Process>,
    etcd: Process,
    pub(crate) sandbox: Sandbox,
    options: Options,
    etcd_url: String,
    port: u16,
    pub(crate) admin_token: String,
}

impl ControlPlane {
    pub(crate) fn start(options: Options) -> Self {
        let sandbox = Sandbox::new();
        let etcd_url = format!("http://127.0.0.1:{}", free_port());
        let etcd = start_etcd(&sandbox, &etcd_url);
        let admin_token = write_credentials(&sandbox);
        let port = free_port();
        let mut plane =
            Self { controllers: None, apiserver: None, etcd, sandbox, options, etcd_url, port, admin_token };
        plane.start_apiserver();
        plane.start_controllers();
        plane
    }

    pub(crate) fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.sandbox.folder().join(name)
    }

    pub(crate) fn kubeconfig(&self, url: &str, token: &str) -> PathBuf {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "local",
            "clusters": [{"name": "local", "cluster": {"server": url, "certificate-authority": self.file("tls.crt")}}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        });
        let file = self.sandbox.fresh_path("kubeconfig");
        fs::write(&file, config.to_string()).expect("a kubeconfig");
        file
    }

    pub(crate) fn start_apiserver(&mut self) {
        let mut command = Command::new(program("kube-apiserver"));
        command.current_dir(self.sandbox.folder()).args([
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.port),
            &format!("--feature-gates={}", self.options.feature_gates),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=local",
            "--service-account-key-file=tls.crt",
            "--service-account-signing-key-file=tls.key",
            // Nothing would ever lift the not-ready taint that this puts on a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        let mut apiserver = self.sandbox.spawn(command.args(&self.options.apiserver_flags)).quiet();
        let endpoint = Endpoint::new(&self.url(), Some(&self.admin_token));
        within(STARTUP, "kube-apiserver to be ready", || {
            self.etcd.assert_alive();
            apiserver.assert_alive();
            endpoint.get("/readyz").ok()
        });
        self.apiserver = Some(apiserver);
    }

    /// Stops kube-apiserver and etcd, puts a copy of the folder `from` in the place of `to`, and starts both again.
    pub(crate) fn copy_etcd_data(&mut self, from: &str, to: &str) {
        self.apiserver = None;
        self.etcd.stop();
        std::fs::remove_dir_all(self.file(to)).ok();
        let copy = Command::new("cp").arg("-R").args([self.file(from), self.file(to)]).status();
        assert!(copy.is_ok_and(|status| status.success()), "cannot copy {from} to {to}");
        self.etcd = start_etcd(&self.sandbox, &self.etcd_url);
        self.start_apiserver();
    }

    fn start_controllers(&mut self) {
        if self.options.without_controllers {
            return;
        }
        let mut command = Command::new(program("kube-controller-manager"));
        command.arg("--kubeconfig").arg(self.kubeconfig(&self.url(), &self.admin_token)).args([
            &format!("--controllers={CONTROLLERS}"),
            &format!("--feature-gates={}", self.options.feature_gates),
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            "--pvclaimbinder-sync-period=1s",
        ]);
        let mut controllers = self.sandbox.spawn(command.args(&self.options.controller_flags)).quiet();
        within(STARTUP, "kube-controller-manager to start", || {
            controllers.assert_alive();
            controllers.log().contains("Started controller").then_some(())
        });
        self.controllers = Some(controllers);
    }
}

fn start_etcd(sandbox: &Sandbox, url: &str) -> Process {
    let peer = format!("http://127.0.0.1:{}", free_port());
    let mut command = Command::new(program("etcd"));
    command.current_dir(sandbox.folder()).args([
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls={peer}"),
        &format!("--initial-advertise-peer-urls={peer}"),
        &format!("--initial-cluster=default={peer}"),
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--quota-backend-bytes=8000000000",
    ]);
    sandbox.spawn(&mut command).quiet()
}

/// Writes one key pair, which serves TLS and signs tokens, and returns the administrator's token.
fn write_credentials(sandbox: &Sandbox) -> String {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
    let secret: [u8; 16] = generate(&SystemRandom::new()).expect("random bytes").expose();
    let token = format!("{:032x}", u128::from_le_bytes(secret));
    for (name, content) in [
        ("tls.crt", pair.cert.pem()),
        ("tls.key", pair.signing_key.serialize_pem()),
        ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ] {
        fs::write(sandbox.folder().join(name), content).expect("a credential file");
    }
    token
}
