//! Random nodes and pods. Their labels come from small sets, so that the rules of different pods meet.

use fastrand::Rng;
use serde_json::{Value, json};
use stowage_e2e::{Object, node, pod};

/// The PriorityClasses that pods name, with their values.
pub const PRIORITIES: [(&str, i32); 3] = [("low", -5), ("middle", 100), ("high", 10_000)];

const HOSTNAME: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const GPU: &str = "example.com/gpu";
const ZONES: [&str; 3] = ["east", "west", "north"];
const APPS: [&str; 3] = ["web", "db", "cache"];
const TAINT_KEYS: [&str; 2] = ["dedicated", "spot"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub struct Generator {
    rng: Rng,
    /// The nodes are nearly full, so that pods have to preempt.
    crowded: bool,
    started_pods: u32,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), crowded: seed % 2 == 1, started_pods: 0 }
    }

    pub fn nodes(&mut self) -> Vec<Value> {
        (0..self.rng.u8(5..=8)).map(|number| self.node(&format!("node-{number}"))).collect()
    }

    /// The pods that are on `node` from the start. No scheduler has checked them, so they may break each other's rules.
    pub fn residents(&mut self, node: &str) -> Vec<Value> {
        let count = if self.crowded { self.rng.u8(3..=5) } else { self.rng.u8(0..=2) };
        let resident = |number| {
            let spec = json!({
                "nodeName": node,
                "priorityClassName": self.pick(&["low", "low", "middle", ""]),
                // Only one has a port: kube-scheduler frees a port that two pods hold as soon as either goes.
                "containers": [self.container(if number == 0 { 50 } else { 0 })],
                "affinity": {
                    "podAffinity": self.sometimes(15, Self::pod_affinity),
                    "podAntiAffinity": self.sometimes(15, Self::pod_affinity),
                },
            });
            self.pod(&format!("on-{node}-{number}"), spec)
        };
        (0..count).map(resident).collect()
    }

    pub fn pending_pod(&mut self, name: &str) -> Value {
        let spec = json!({
            "priorityClassName": self.pick(&["high", "high", "middle", ""]),
            "containers": [self.container(30)],
            "initContainers": self.sometimes(20, Self::init_containers),
            "tolerations": self.sometimes(50, Self::tolerations),
            "nodeSelector": self.sometimes(10, |it| json!({ZONE: it.pick(&ZONES)})),
            "topologySpreadConstraints": self.sometimes(50, Self::spread),
            "affinity": {
                "nodeAffinity": self.sometimes(40, Self::node_affinity),
                "podAffinity": self.sometimes(30, Self::pod_affinity),
                "podAntiAffinity": self.sometimes(30, Self::pod_affinity),
            },
        });
        self.pod(name, spec)
    }

    /// The status of a running pod. Start times are preemption's last tie-break, so no two are the same.
    pub fn running(&mut self) -> Value {
        self.started_pods += 1;
        let (minute, second) = (self.started_pods / 60, self.started_pods % 60);
        json!({"phase": "Running", "startTime": format!("2024-01-01T{:02}:{minute:02}:{second:02}Z", self.rng.u8(..24))})
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// What `make` gives in `percent` of all calls, and otherwise null, which leaves the field out.
    fn sometimes(&mut self, percent: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.rng.u8(..100) < percent { make(self) } else { Value::Null }
    }

    fn node(&mut self, name: &str) -> Value {
        let cpu = self.pick(if self.crowded { &["2", "3", "3500m"] } else { &["4", "7500m", "16"] });
        let gpus = json!({GPU: self.sometimes(40, |_| json!("2"))});
        let labels = json!({
            ZONE: self.sometimes(90, |it| json!(it.pick(&ZONES))),
            "generation": self.sometimes(80, |it| json!(it.pick(&["1", "2", "3"]))),
        });
        let taints = self.sometimes(40, |it| {
            let effect = it.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule", "PreferNoSchedule"]);
            json!([{"key": it.pick(&TAINT_KEYS), "value": it.pick(&["a", "b"]), "effect": effect}])
        });
        node(name, cpu, self.pick(&["6Gi", "8Gi", "15000Mi"])).with(json!({
            "metadata": {"labels": labels},
            "spec": {"taints": taints, "unschedulable": self.sometimes(5, |_| json!(true))},
            "status": {"capacity": gpus, "allocatable": gpus},
        }))
    }

    fn pod(&mut self, name: &str, spec: Value) -> Value {
        let for_kube_scheduler = pod(name, "1").with(json!({"spec": {"schedulerName": null}}));
        for_kube_scheduler.with(json!({"metadata": {"labels": {"app": self.pick(&APPS)}}, "spec": spec}))
    }

    fn container(&mut self, percent_with_port: u8) -> Value {
        let resources = json!({
            "requests": {
                "cpu": self.sometimes(90, |it| json!(it.pick(&["250m", "700m", "1", "1500m"]))),
                "memory": self.sometimes(80, |it| json!(it.pick(&["100M", "1Gi", "2500Mi"]))),
            },
            "limits": {GPU: self.sometimes(10, |_| json!("1"))},
        });
        let ports = self.sometimes(percent_with_port, |it| {
            let (protocol, address) = (it.pick(&["TCP", "TCP", "UDP"]), it.pick(&["", "", "10.0.0.1", "10.0.0.2"]));
            json!([{"containerPort": 80, "hostPort": 8080, "protocol": protocol, "hostIP": address}])
        });
        json!({"name": "main", "image": "example.com/app:1"}).with(json!({"resources": resources, "ports": ports}))
    }

    fn init_containers(&mut self) -> Value {
        let sidecar = self.sometimes(50, |_| json!("Always"));
        json!([self.container(0).with(json!({"name": "init", "restartPolicy": sidecar}))])
    }

    fn tolerations(&mut self) -> Value {
        let effect = self.pick(&["", "", "NoSchedule", "PreferNoSchedule"]);
        match self.rng.u8(..3) {
            0 => json!([{"operator": "Exists", "effect": effect}]),
            1 => json!([{"key": self.pick(&TAINT_KEYS), "operator": "Exists", "effect": effect}]),
            _ => json!([{"key": self.pick(&TAINT_KEYS), "value": self.pick(&["a", "b"]), "effect": effect}]),
        }
    }

    fn node_affinity(&mut self) -> Value {
        json!({
            REQUIRED: self.sometimes(60, |it| json!({"nodeSelectorTerms": [it.node_term(), it.node_term()]})),
            PREFERRED: self.sometimes(70, |it| {
                (0..2).map(|_| json!({"weight": it.rng.u8(1..=100), "preference": it.node_term()})).collect()
            }),
        })
    }

    fn node_term(&mut self) -> Value {
        let expression = match self.pick(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
            operator @ ("In" | "NotIn") => json!({"key": ZONE, "operator": operator, "values": [self.pick(&ZONES)]}),
            operator @ ("Gt" | "Lt") => json!({"key": "generation", "operator": operator, "values": ["2"]}),
            operator => json!({"key": "generation", "operator": operator}),
        };
        json!({"matchExpressions": [expression]})
    }

    /// Serves for anti-affinity too.
    fn pod_affinity(&mut self) -> Value {
        let term = json!({"topologyKey": self.pick(&[ZONE, HOSTNAME, HOSTNAME]), "labelSelector": self.selector()});
        if self.rng.bool() {
            json!({REQUIRED: [term]})
        } else {
            json!({PREFERRED: [{"weight": self.rng.u8(1..=100), "podAffinityTerm": term}]})
        }
    }

    fn spread(&mut self) -> Value {
        let keys = self.pick(&[&[ZONE][..], &[HOSTNAME], &[ZONE, HOSTNAME]]);
        let constraint = |key: &&str| {
            let is_hard = self.rng.bool();
            json!({
                "topologyKey": key,
                "maxSkew": self.pick(&[1, 1, 2]),
                "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
                "labelSelector": self.selector(),
                "minDomains": self.sometimes(if is_hard { 20 } else { 0 }, |_| json!(4)),
                "nodeAffinityPolicy": self.pick(&["Honor", "Ignore"]),
                "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
            })
        };
        keys.iter().map(constraint).collect()
    }

    fn selector(&mut self) -> Value {
        let operator = self.pick(&["In", "In", "In", "NotIn"]);
        json!({"matchExpressions": [{"key": "app", "operator": operator, "values": [self.pick(&APPS)]}]})
    }
}
