//! Puts a case's question to the real controllers.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stowage_e2e::{Api, Cluster, Object, program};

use super::generate::{Case, NEW_IMAGE, Question};

/// How long an upgrade lets a case's pods be still, before it brings nodes back and before it takes the next.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Trial<'a> {
    pub case: &'a Case,
    api: Api,
    /// The case's pods, as last seen.
    pods: Vec<Value>,
    pub last_change: Instant,
    /// The nodes that are still to be drained, in batches. The first is under way.
    batches: Vec<&'a [String]>,
    step: DrainStep,
}

#[derive(Debug)]
enum DrainStep {
    /// kubectl objects to a pod.
    Refused,
    Cordon,
    AwaitTaints,
    /// With the UIDs of the pods that must go.
    Evict(Vec<Value>),
}

fn is_on(pod: &Value, nodes: &[String]) -> bool {
    nodes.iter().any(|node| pod["spec"]["nodeName"] == *node)
}

impl<'a> Trial<'a> {
    pub fn new(case: &'a Case, cluster: &Cluster) -> Self {
        let api = cluster.in_namespace(&case.name);
        Self { case, api, pods: Vec::new(), last_change: Instant::now(), batches: Vec::new(), step: DrainStep::Cordon }
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    pub fn ask(&mut self, cluster: &Cluster) {
        self.last_change = Instant::now();
        match &self.case.question {
            Question::Rollout(release) => {
                self.api.patch(release["kind"].as_str().unwrap(), "main", json!({"spec": release["spec"]}));
            }
            Question::Outage(nodes) => {
                for node in nodes {
                    self.api.patch_status(
                        "Node",
                        node,
                        json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}),
                    );
                }
            }
            Question::Drain { nodes, at_a_time } => {
                self.batches = nodes.chunks(at_a_time.unwrap_or(nodes.len())).collect();
                // kubectl itself retries an eviction only every five seconds, so it is asked for no more than its objections.
                let mut kubectl = Command::new(program("kubectl"));
                kubectl.arg("--kubeconfig").arg(cluster.kubeconfig()).arg("--cache-dir=");
                let output =
                    kubectl.args(["drain", "--dry-run=client", "--ignore-daemonsets"]).args(nodes).output().unwrap();
                if !output.status.success() {
                    let objection = String::from_utf8_lossy(&output.stderr);
                    assert!(objection.contains("cannot delete"), "{objection}");
                    self.step = DrainStep::Refused;
                }
            }
        }
    }

    /// Takes the case's pods from `all`, and plays the kubelets of the nodes that are not `down`.
    pub fn observe(&mut self, all: &[Value], down: &[String]) {
        let pods: Vec<_> = all.iter().filter(|pod| pod["metadata"]["namespace"] == self.case.name).cloned().collect();
        if pods != self.pods {
            self.pods = pods;
            self.last_change = Instant::now();
        }
        let tended = self.pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string() && !is_on(pod, down));
        tended.for_each(|pod| self.api.tend(pod));
    }

    pub fn down(&self) -> &'a [String] {
        if let Question::Outage(nodes) = &self.case.question { nodes } else { &[] }
    }

    /// Takes a drain one step further, if it can go on.
    pub fn drain(&mut self) {
        let Some(&batch) = self.batches.first() else { return };
        let is_still = self.last_change.elapsed() > PAUSE;
        let cordon = |cordoned: bool| {
            batch
                .iter()
                .for_each(|node| _ = self.api.patch("Node", node, json!({"spec": {"unschedulable": cordoned}})));
        };
        self.step = match &self.step {
            DrainStep::Cordon if is_still => {
                cordon(true);
                DrainStep::AwaitTaints
            }
            DrainStep::AwaitTaints if batch.iter().all(|it| self.api.get("Node", it)["spec"]["taints"].is_array()) => {
                let pods = self.pods.iter().filter(|pod| is_on(pod, batch));
                DrainStep::Evict(pods.map(|pod| pod["metadata"]["uid"].clone()).collect())
            }
            DrainStep::Evict(uids) => {
                let left: Vec<_> = self.pods.iter().filter(|pod| uids.contains(&pod["metadata"]["uid"])).collect();
                left.iter().for_each(|pod| self.evict(pod));
                if !left.is_empty() || !is_still {
                    return;
                }
                if matches!(self.case.question, Question::Drain { at_a_time: Some(_), .. }) {
                    cordon(false);
                }
                self.batches.remove(0);
                DrainStep::Cordon
            }
            _ => return,
        };
        self.last_change = Instant::now();
    }

    /// A refusal is tried again at the next step.
    fn evict(&self, pod: &Value) {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()},
            "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
        });
        let _ = self.api.call("POST", &format!("{}/eviction", self.api.path("Pod", pod.name())), &eviction);
    }

    /// Whether `workload` has just the pods that it should, all running its image on nodes that are not `down`.
    pub fn runs(&self, workload: &Value, down: &[String]) -> bool {
        let is_active = |pod: &&Value| pod["metadata"]["deletionTimestamp"].is_null() && !is_on(pod, down);
        let own = self.pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == workload.name());
        let own: Vec<_> = own.filter(is_active).collect();
        let is_new = |spec: &Value| spec["containers"][0]["image"] == NEW_IMAGE;
        let wants_new = is_new(&workload["spec"]["template"]["spec"]);
        own.len() == self.case.replicas(workload)
            && own.iter().all(|pod| pod["status"]["phase"] == "Running" && is_new(&pod["spec"]) == wants_new)
    }

    pub fn has_gone_through(&self) -> bool {
        if let Question::Rollout(release) = &self.case.question {
            return self.runs(release, &[]);
        }
        let down = self.down();
        self.batches.is_empty()
            && self.case.workloads.iter().all(|workload| self.runs(workload, down))
            && !self.case.others.iter().any(|other| is_on(other, down))
    }

    /// What a drain waits for, for a failure's message.
    pub fn describe_drain(&self) -> String {
        let budgets = Value::from_iter(self.api.list("PodDisruptionBudget").iter().map(|it| it["status"].clone()));
        format!("{:?} of {:?}, under budgets {budgets}", self.step, self.batches.first())
    }

    /// Where the pods are, for a failure's message.
    pub fn describe(&self) -> String {
        let place = |pod: &Value| format!("{} on {}", pod.name(), pod["spec"]["nodeName"]);
        self.pods.iter().map(place).collect::<Vec<_>>().join(", ")
    }
}
