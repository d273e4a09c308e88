//! Small random clusters, each with a question. They are tight, so that many answers are no.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};
use stowage_e2e::{Object, deployment, node, pod};

pub const NEW_IMAGE: &str = "example.com/app:2";
const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";

pub enum Question {
    /// The changed workload.
    Rollout(Value),
    Outage(Vec<String>),
    Drain {
        nodes: Vec<String>,
        at_a_time: Option<usize>,
    },
}

/// It has its own namespace, nodes and zones, so that many can share a control plane.
pub struct Case {
    pub seed: u64,
    /// That of its namespace, and the label `case` of its nodes.
    pub name: String,
    pub nodes: Vec<Value>,
    /// The workload `main`, and perhaps `aux`. They fit if they are created in this order.
    pub workloads: Vec<Value>,
    /// Budgets and bare pods.
    pub others: Vec<Value>,
    pub question: Question,
}

impl Question {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Rollout(_) => "rollouts",
            Self::Outage(_) => "outages",
            Self::Drain { .. } => "drains",
        }
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rollout(release) => write!(f, "rollout of {release}"),
            Self::Outage(nodes) => write!(f, "outage of {nodes:?}"),
            Self::Drain { nodes, at_a_time } => write!(f, "drain of {nodes:?}, {at_a_time:?} at a time"),
        }
    }
}

impl Case {
    /// How many pods `workload` should have.
    pub fn replicas(&self, workload: &Value) -> usize {
        match workload["kind"].as_str() {
            Some("DaemonSet") => self.nodes.len(),
            Some("Job") => 1,
            _ => workload["spec"]["replicas"].as_u64().unwrap() as usize,
        }
    }
}

struct Generator {
    dice: Rng,
    name: String,
}

pub fn case(seed: u64) -> Case {
    let name = format!("case-{seed}");
    // Small seeds begin with like numbers.
    let mut generator =
        Generator { dice: Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)), name: name.clone() };
    let dice = &mut generator.dice;
    let zones = dice.usize(2..=3);
    let cpus: Vec<usize> = (0..dice.usize(3..=5)).map(|_| dice.usize(1..=3)).collect();
    let replicas = dice.usize(2..=cpus.len()).max(dice.usize(2..=cpus.len()));
    let make_node = |(number, cpu): (usize, &usize)| {
        let labels = json!({"case": name, ZONE: format!("{name}-{}", number % zones)});
        node(&format!("{name}-{number}"), &cpu.to_string(), "16Gi").with(json!({"metadata": {"labels": labels}}))
    };
    let nodes: Vec<_> = cpus.iter().enumerate().map(make_node).collect();

    let kinds: &[&str] = match seed % 3 {
        0 => &["Deployment", "Deployment", "Deployment", "StatefulSet", "DaemonSet"],
        _ => &["Deployment", "Deployment", "Deployment", "Deployment", "StatefulSet", "Job"],
    };
    let kind = generator.pick(kinds);
    let mut workloads = vec![generator.main(kind, replicas)];
    let spare = cpus.iter().sum::<usize>() - if kind == "DaemonSet" { cpus.len() } else { replicas };
    if spare > 0 && generator.dice.u8(..3) == 0 {
        let replicas = generator.dice.usize(1..=spare.min(3));
        workloads.push(generator.workload("aux", replicas, json!({})));
    }
    let mut others = Vec::new();
    let question = if seed.is_multiple_of(3) {
        Question::Rollout(generator.release(&workloads[0]))
    } else {
        others = generator.obstacles(&nodes, replicas);
        generator.disruption(seed % 3 == 1, kind, &nodes, zones)
    };
    Case { seed, name, nodes, workloads, others, question }
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.dice.usize(..choices.len())].clone()
    }

    fn workload(&self, name: &str, replicas: usize, spec: Value) -> Value {
        let brief = json!({
            "key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0,
        });
        let spec = json!({"nodeSelector": {"case": self.name}, "tolerations": [brief]}).with(spec);
        deployment(&pod(name, "1").with(json!({"spec": spec})), replicas as u32)
    }

    fn main(&mut self, kind: &str, replicas: usize) -> Value {
        let selector = json!({"matchLabels": {"app": "main"}});
        let term = json!({"topologyKey": HOST, "labelSelector": selector});
        let spread = |more: Value| {
            let rule = json!({"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
            json!({"topologySpreadConstraints": [rule.with(more)]})
        };
        let rules = [
            json!({}),
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}),
            spread(json!({})),
            spread(json!({"nodeTaintsPolicy": "Honor"})),
        ];
        let mut spec = if kind == "DaemonSet" { json!({}) } else { self.pick(&rules) };
        match self.dice.u8(..12) {
            0 => spec["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]),
            1 => spec["tolerations"] = json!([{"operator": "Exists", "effect": "NoExecute"}]),
            _ => {}
        }
        let more = match kind {
            "StatefulSet" => json!({"spec": {"podManagementPolicy": self.pick(&["OrderedReady", "Parallel"])}}),
            "DaemonSet" => json!({"spec": {"replicas": null}}),
            "Job" => {
                let policy =
                    self.pick(&[json!({}), json!({"backoffLimit": 0}), json!({"podReplacementPolicy": "Failed"})]);
                let mut spec = policy.with(json!({"template": {"spec": {"restartPolicy": "Never"}}}));
                spec["replicas"] = Value::Null;
                spec["selector"] = Value::Null;
                json!({"apiVersion": "batch/v1", "spec": spec})
            }
            _ => json!({}),
        };
        self.workload("main", replicas, spec).with(more).with(json!({"kind": kind}))
    }

    /// `workload` with a new image, and perhaps another size, count and strategy.
    fn release(&mut self, workload: &Value) -> Value {
        let mut release = workload.clone();
        let container = &mut release["spec"]["template"]["spec"]["containers"][0];
        container["image"] = NEW_IMAGE.into();
        container["resources"]["requests"]["cpu"] = self.pick(&["1", "1", "2"]).into();
        let limits = |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        if workload["kind"] == "DaemonSet" {
            let strategies = [limits(json!(0), json!(1)), limits(json!(0), json!("50%")), limits(json!(1), json!(0))];
            release["spec"]["updateStrategy"] = self.pick(&strategies);
            return release;
        }
        let change = self.pick(&[0, 0, 0, 0, 1, -1]);
        release["spec"]["replicas"] = (workload["spec"]["replicas"].as_i64().unwrap() + change).into();
        if workload["kind"] == "Deployment" {
            release["spec"]["strategy"] = self.pick(&[
                limits(json!("25%"), json!("25%")),
                limits(json!(1), json!(0)),
                limits(json!("100%"), json!(0)),
                limits(json!(0), json!(1)),
                limits(json!(2), json!("50%")),
                json!({"type": "Recreate", "rollingUpdate": null}),
            ]);
        }
        release
    }

    fn obstacles(&mut self, nodes: &[Value], replicas: usize) -> Vec<Value> {
        let mut obstacles = Vec::new();
        let limits = [
            json!({"maxUnavailable": 1}),
            json!({"maxUnavailable": "34%"}),
            json!({"minAvailable": replicas - 1}),
            json!({"minAvailable": "60%"}),
            json!({"minAvailable": "80%"}),
        ];
        if self.dice.u8(..3) > 0 {
            let spec = self.pick(&limits).with(json!({"selector": {"matchLabels": {"app": "main"}}}));
            obstacles.push(json!({"kind": "PodDisruptionBudget", "metadata": {"name": "main"}, "spec": spec}));
        }
        if self.dice.u8(..8) == 0 {
            obstacles.push(pod("bare", "0").with(json!({"spec": {"nodeName": self.pick(nodes).name()}})));
        }
        obstacles
    }

    fn disruption(&mut self, is_outage: bool, kind: &str, nodes: &[Value], zones: usize) -> Question {
        let names = || nodes.iter().map(|node| node.name().to_owned());
        // A Job waits ever longer before it replaces a pod, so it must not lose many.
        if !is_outage && kind != "Job" && self.dice.bool() {
            return Question::Drain { nodes: names().collect(), at_a_time: Some(self.dice.usize(1..=2)) };
        }
        let step = if kind != "Job" && self.dice.bool() { zones } else { nodes.len() };
        let nodes = names().skip(self.dice.usize(..zones)).step_by(step).collect();
        if is_outage { Question::Outage(nodes) } else { Question::Drain { nodes, at_a_time: None } }
    }
}
