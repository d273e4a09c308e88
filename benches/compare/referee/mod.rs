//! What the referee costs: stowage works through a backlog while another scheduler binds, with the webhook and without.

mod latency;
mod pace;

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stowage_benches::fixtures;
use stowage_e2e::{Api, Cluster, Object, Process, free_port, stowage_binary};

use crate::race::settle;
use crate::workloads::Workload;
use crate::{Size, checks};

/// What stowage logs once the API server has reached its webhook.
const IS_REFEREEING: &str = "refereeing other schedulers' bindings";

/// Returns two Markdown tables.
pub fn run(size: Size) -> String {
    let mut first = SharedCluster::new(size);
    let latency = latency::run(&mut first);
    let pace = pace::run(&mut [first, SharedCluster::new(size)]);
    format!("{latency}\n\n{pace}")
}

/// A cluster with a backlog for stowage, and one for another scheduler.
struct SharedCluster {
    cluster: Cluster,
    their_namespace: Api,
    their_pods: Vec<Value>,
    size: Size,
}

impl SharedCluster {
    fn new(size: Size) -> Self {
        let mut cluster = Cluster::start(Workload::Referee.control_plane());
        let backlog = Workload::Referee.prepare(&cluster, size);
        let their_namespace = cluster.in_namespace("theirs");
        let elsewhere = json!({"spec": {"schedulerName": "by-hand"}});
        let numbers = 0..backlog.len().div_ceil(2) + latency::BINDINGS_AT_REST;
        their_namespace.create_many(numbers.map(|n| fixtures::pod(&format!("theirs-{n}"), 0).with(elsewhere.clone())));
        let their_pods = their_namespace.list("Pod");
        cluster.create_many(backlog);
        cluster.create(json!({"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "stowage"}}));
        cluster.back_up_etcd();
        Self { cluster, their_namespace, their_pods, size }
    }

    /// Makes every pod pending again, and waits until the server has filled its caches.
    fn restore(&mut self) {
        self.cluster.restore_etcd();
        settle(self.server());
    }

    fn server(&self) -> u32 {
        self.cluster.apiserver_id().expect("a running API server")
    }

    /// Also returns its URL.
    fn start_stowage(&self, with_webhook: bool) -> (Process, String) {
        let port = free_port();
        let url = format!("https://127.0.0.1:{port}");
        let mut command = Command::new(stowage_binary());
        command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}"), "--config"]);
        command.arg(self.cluster.configuration(json!({}))).args(with_webhook.then(|| format!("--webhook-url={url}")));
        (self.cluster.spawn(&mut command), url)
    }

    /// Binds one of the other scheduler's pods, and returns how long the request took.
    fn bind(&self, pod: &Value, number: u32) -> Duration {
        let metadata = json!({"name": pod.name(), "uid": pod["metadata"]["uid"]});
        let target = json!({"kind": "Node", "name": fixtures::node_name(number % self.size.nodes)});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
        let (api, sent) = (&self.their_namespace, Instant::now());
        let reply = api.call("POST", &format!("{}/binding", api.path("Pod", pod.name())), &binding);
        assert!(reply.as_ref().err().is_none_or(|refusal| refusal.text.contains("came first")), "{reply:?}");
        sent.elapsed()
    }

    fn verify(&self) {
        checks::verify(&self.cluster, Workload::Referee, self.size, self.size.pods as usize);
    }
}
