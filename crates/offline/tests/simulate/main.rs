//! From manifests to answers, through the default profile.

mod admission;
mod as_in_a_cluster;
mod bad_input;
mod claims;
mod disruptions;
mod explain;
mod gate;
mod operators;
mod queues;
mod quotas;
mod rebalance;
mod replay;
mod reports;
mod rollouts;
mod suggestions;
mod what_if;
mod workloads;

use serde_json::{Value, json};
use stowage_engine::Settings;
use stowage_offline::{Error, Input, Judgement, Progress, Simulation, WhatIf};

fn settings() -> Settings {
    Settings::new(vec![stowage_plugins::default_profile("stowage", &stowage_plugins::registry(), &json!({})).unwrap()])
}

fn with_input<T>(documents: &[String], then: impl FnOnce(Input<'_>) -> Result<T, Error>) -> Result<T, Error> {
    let progress = Progress::hidden();
    let mut input = Input::new(&settings(), &progress);
    input.read_stream("in.yaml", documents.join("\n---\n").as_bytes())?;
    then(input)
}

fn try_simulation(documents: &[String], what_if: &WhatIf) -> Result<Simulation, Error> {
    with_input(documents, |input| Simulation::new(input, &settings(), what_if))
}

fn judge(documents: &[String], pod: &str) -> Result<Judgement, Error> {
    with_input(documents, |input| Judgement::new(input, &settings(), pod))
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

struct Answer(Value);

#[track_caller]
fn simulate(documents: &[String]) -> Answer {
    Answer::of(&try_simulation(documents, &WhatIf::default()).unwrap())
}

impl Answer {
    fn of(simulation: &Simulation) -> Self {
        Self(serde_json::from_str(&written(|out| simulation.write_json(out))).unwrap())
    }

    /// Such as `web-0:alder web-1:-`, in the answer's order.
    fn places(&self) -> String {
        let place = |entry: &Value| {
            let pod = entry["pod"].as_str().unwrap().trim_start_matches("default/");
            format!("{pod}:{}", entry["node"].as_str().unwrap_or("-"))
        };
        self.0["pods"].as_array().unwrap().iter().map(place).collect::<Vec<_>>().join(" ")
    }

    /// Placed and pending.
    fn counts(&self) -> [u64; 2] {
        ["placed", "pending"].map(|key| self.0["summary"][key].as_u64().unwrap())
    }

    /// Checks that a message, a warning or a note has these words.
    #[track_caller]
    fn says(&self, words: &str) {
        assert!(self.0.to_string().contains(words), "{words:?} is not in {:#}", self.0);
    }
}

/// In the zone of its first letter. `more` are further top-level fields.
fn node_with(name: &str, cpu: u32, more: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Node, {more}
          metadata: {{name: {name}, labels: {{kubernetes.io/hostname: {name}, topology.kubernetes.io/zone: {name:.1}}}}},
          status: {{capacity: {{cpu: {cpu}, memory: 8Gi, pods: 110}}}}}}"
    )
}

fn node(name: &str, cpu: u32) -> String {
    node_with(name, cpu, "")
}

/// The `containers` of a pod that requests `cpu`.
fn needs(cpu: &str) -> String {
    format!("containers: [{{name: main, image: 'app:1', resources: {{requests: {{cpu: {cpu}}}}}}}]")
}

/// `metadata` begins with the name. `rest` are its other top-level fields.
fn object(api_version: &str, kind: &str, metadata: &str, rest: &str) -> String {
    format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {metadata}}}, {rest}}}")
}

fn pod(metadata: &str, spec: &str) -> String {
    object("v1", "Pod", metadata, &format!("spec: {{{spec}}}"))
}

/// The `metadata` of a stored object that `owner`, such as `Job/sweep`, controls.
fn owned(name: &str, owner: &str, labels: &str) -> String {
    let (kind, owner) = owner.split_once('/').unwrap();
    let reference = format!("{{apiVersion: apps/v1, kind: {kind}, name: {owner}, uid: uid-{owner}, controller: true}}");
    format!("{name}, uid: uid-{name}, labels: {{{labels}}}, ownerReferences: [{reference}]")
}

/// Its pods have the label `app: NAME`. `spec` ends in a comma, if there is any.
fn workload(kind: &str, metadata: &str, spec: &str, pod_spec: &str) -> String {
    let labels = format!("{{app: {}}}", metadata.split([',', '-']).next().unwrap());
    let template = format!("template: {{metadata: {{labels: {labels}}}, spec: {{{pod_spec}}}}}");
    match kind {
        "Job" => object("batch/v1", kind, metadata, &format!("spec: {{{spec} {template}}}")),
        "CronJob" => {
            object("batch/v1", kind, metadata, &format!("spec: {{jobTemplate: {{spec: {{{spec} {template}}}}}}}"))
        }
        _ => object(
            "apps/v1",
            kind,
            metadata,
            &format!("spec: {{{spec} selector: {{matchLabels: {labels}}}, {template}}}"),
        ),
    }
}

/// It scales `target`, such as `Deployment/web`.
fn autoscaler(metadata: &str, target: &str, least: u32) -> String {
    let (kind, name) = target.split_once('/').unwrap();
    let spec = format!("spec: {{minReplicas: {least}, scaleTargetRef: {{kind: {kind}, name: {name}}}}}");
    object("autoscaling/v2", "HorizontalPodAutoscaler", metadata, &spec)
}

fn explained(documents: &[String], pod: &str) -> String {
    written(|out| judge(documents, pod).unwrap().write_table(out))
}

#[track_caller]
fn assert_has(text: &str, lines: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    lines.iter().for_each(|line| assert!(squeezed.contains(line), "{line:?} is not in\n{text}"));
}
