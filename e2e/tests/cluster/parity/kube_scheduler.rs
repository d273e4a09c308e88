//! The real kube-scheduler. Only its most verbose log tells which nodes fitted, and how they scored.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, Process, pod, program, until_some};

use super::decision::{Decision, filters_part};

pub struct KubeScheduler<'a> {
    cluster: &'a Cluster,
    process: Process,
    markers: u32,
}

impl<'a> KubeScheduler<'a> {
    pub fn start(cluster: &'a Cluster) -> Self {
        let mut command = Command::new(program("kube-scheduler"));
        command.args(["--secure-port=0", "-v=10", "--logging-format=json", "--config"]);
        command.arg(cluster.configuration(json!({})));
        Self { cluster, process: cluster.spawn(&mut command).quiet(), markers: 0 }
    }

    /// Creates `pod`, which must be the only pending one, and returns the outcome of its first attempt.
    pub fn decide(&mut self, pod: &Value) -> Decision {
        self.catch_up();
        self.cluster.create(pod.clone());
        until_some("kube-scheduler's decision", || {
            self.process.assert_alive();
            first_attempt(&self.process.log(), pod.name())
        })
    }

    /// Waits until its cache has every change to bound pods so far. Pending pods reach it through another handler, and
    /// could overtake those changes, so this sends a bound pod after them. That pod's node does not exist.
    fn catch_up(&mut self) {
        self.markers += 1;
        let marker = format!("marker-{}", self.markers);
        self.cluster.create(pod(&marker, "0").with(json!({"spec": {"nodeName": "nowhere"}})));
        until_some("kube-scheduler to catch up", || {
            self.process.assert_alive();
            entries(&self.process.log(), &marker).find(|entry| entry["msg"] == "Add event for scheduled pod")
        });
    }
}

/// The entries of `log` from the first that names `pod` on, without those that only show a request.
fn entries(log: &str, pod: &str) -> impl Iterator<Item = Value> {
    let mention = log.find(&format!(r#""pod":{{"name":"{pod}""#)).unwrap_or(log.len());
    let start = log[..mention].rfind('\n').map_or(0, |newline| newline + 1);
    let about_pods = log[start..].lines().filter(|line| line.contains(r#""pod":{"#));
    about_pods.filter_map(|line| serde_json::from_str::<Value>(line).ok())
}

/// The decision on `pod`, once `log` holds all of it.
fn first_attempt(log: &str, pod: &str) -> Option<Decision> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut decision = Decision::default();
    let mut victims_by_node = BTreeMap::<String, BTreeSet<String>>::new();
    for entry in entries(log, pod) {
        let is_own = entry["pod"]["name"] == pod;
        match entry["msg"].as_str()? {
            "Plugin scored node for pod" if is_own => {
                decision.add_score(&text(&entry["node"]), &text(&entry["plugin"]), entry["score"].as_i64().unwrap());
            }
            "Successfully bound pod to node" if is_own => {
                decision.fitting.entry(text(&entry["node"])).or_default();
                assert_eq!(entry["feasibleNodes"], decision.fitting.len(), "the log lacks scores for {pod}");
                return Some(decision);
            }
            "Pod is a potential preemption victim on node" => {
                victims_by_node.entry(text(&entry["node"]["name"])).or_default().insert(text(&entry["pod"]["name"]));
            }
            "the target node for the preemption is determined" if is_own => {
                let node = text(&entry["node"]);
                decision.victims = victims_by_node.remove(&node).unwrap();
                decision.nominated = Some(node);
            }
            "Unable to schedule pod; no fit; waiting" if is_own => {
                decision.refusal = Some(filters_part(&text(&entry["err"])));
                return Some(decision);
            }
            _ => {}
        }
    }
    None
}
