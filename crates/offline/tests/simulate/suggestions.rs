//! Every change that `explain` suggests, once made to the manifest, lets the pod fit, and no part of it is needless.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const KEYS: [&str; 2] = ["zone", "host"];

struct Dice(Rng);

impl Dice {
    fn pick(&mut self, values: &[&'static str]) -> &'static str {
        values[self.0.usize(..values.len())]
    }

    /// A list that holds `item`, `percent` times in a hundred.
    fn maybe(&mut self, percent: u32, item: Value) -> Vec<Value> {
        (self.0.u32(..100) < percent).then_some(item).into_iter().collect()
    }

    fn node(&mut self, name: &str) -> Value {
        let taint = json!({
            "key": self.pick(&["gpu", "spot"]), "value": self.pick(&["", "x"]),
            "effect": self.pick(&["NoSchedule", "NoExecute"]),
        });
        let labels = json!({"host": name, "zone": self.pick(&["a", "b"]), "disk": self.pick(&["ssd", "hdd"])});
        let memory = format!("{}Ki", self.0.u32(2_000_000..8_000_000));
        json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels},
            "spec": {"taints": self.maybe(35, taint), "unschedulable": self.0.u32(..10) == 0},
            "status": {"capacity": {"cpu": self.0.u32(2..6), "memory": memory, "pods": 9}},
        })
    }

    fn term(&mut self) -> Value {
        json!({"topologyKey": self.pick(&KEYS), "labelSelector": {"matchLabels": {"app": self.pick(&["p", "q"])}}})
    }

    /// It has each kind of rule `percent` times in a hundred, and requests up to `size` cores and gibibytes.
    fn pod(&mut self, name: &str, percent: u32, size: u32) -> Value {
        let [near, apart, mut spread] = [(); 3].map(|()| self.term());
        spread["maxSkew"] = 1.into();
        spread["whenUnsatisfiable"] = "DoNotSchedule".into();
        let [cpu, memory] = [(); 2].map(|()| self.0.u32(100..size * 1000));
        let container = json!({
            "name": "main", "image": "app:1", "ports": self.maybe(40, json!({"containerPort": 80, "hostPort": 80})),
            "resources": {"requests": {"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")}},
        });
        json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": self.pick(&["p", "q"])}},
            "spec": {
                "containers": [container], "topologySpreadConstraints": self.maybe(percent, spread),
                "affinity": {
                    "podAffinity": {REQUIRED: self.maybe(percent / 2, near)},
                    "podAntiAffinity": {REQUIRED: self.maybe(percent, apart)},
                },
            },
        })
    }

    /// Nodes and running pods, and then the pending pod.
    fn story(&mut self) -> (Vec<String>, Value) {
        let mut cluster = Vec::new();
        for number in 0..self.0.u32(2..7) {
            let name = format!("n{number}");
            cluster.push(self.node(&name).to_string());
            for index in 0..self.0.u32(..3) {
                let mut running = self.pod(&format!("{name}-{index}"), 10, 2);
                running["metadata"]["uid"] = running["metadata"]["name"].clone();
                running["spec"]["nodeName"] = name.as_str().into();
                cluster.push(running.to_string());
            }
        }
        let mut pending = self.pod("p", 50, 5);
        let floor = json!({"type": "Container", "min": {"cpu": "100m", "memory": "100Mi"}});
        let mut rules = self.maybe(50, floor);
        if let Some(rule) = rules.first_mut().filter(|_| self.0.bool()) {
            rule["min"]["cpu"] = pending["spec"]["containers"][0]["resources"]["requests"]["cpu"].clone();
        }
        let range =
            json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "floor"}, "spec": {"limits": rules}});
        cluster.push(range.to_string());
        let spec = &mut pending["spec"];
        spec["schedulingGates"] = self.maybe(8, json!({"name": "review"})).into();
        if self.0.u32(..3) == 0 {
            spec["nodeSelector"] = json!({"disk": self.pick(&["ssd", "nvme"])});
        }
        if self.0.u32(..3) == 0 {
            let zone = json!({"key": "zone", "operator": "In", "values": [self.pick(&["a", "c"])]});
            spec["affinity"]["nodeAffinity"] = json!({REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}});
        }
        (cluster, pending)
    }
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    if value.is_null() {
        *value = json!([]);
    }
    value.as_array_mut().unwrap()
}

/// Makes an edit as a person would, in the manifest.
fn make(edit: &Value, spec: &mut Value) {
    let text = |field: &str| edit[field].as_str().unwrap();
    let has_key = |rule: &Value| rule["topologyKey"] == edit["topologyKey"];
    match text("action") {
        "removeSchedulingGates" => list(&mut spec["schedulingGates"]).clear(),
        "tolerate" => {
            list(&mut spec["tolerations"])
                .push(json!({"key": edit["key"], "value": edit["value"], "effect": edit["effect"]}));
        }
        "lowerRequest" => spec["containers"][0]["resources"]["requests"][text("resource")] = edit["to"].clone(),
        "scheduleAnyway" => {
            for constraint in list(&mut spec["topologySpreadConstraints"]).iter_mut().filter(|it| has_key(it)) {
                constraint["whenUnsatisfiable"] = "ScheduleAnyway".into();
            }
        }
        "prefer" => {
            let rules = &mut spec["affinity"][text("field")];
            let terms: Vec<_> = list(&mut rules[REQUIRED]).extract_if(.., |term| has_key(term)).collect();
            list(&mut rules[PREFERRED]).extend(terms.iter().map(|term| json!({"weight": 1, "podAffinityTerm": term})));
        }
        "removeHostPort" => list(&mut spec["containers"][0]["ports"]).retain(|port| port["hostPort"] != edit["port"]),
        "removeNodeSelector" => _ = spec["nodeSelector"].as_object_mut().unwrap().remove(text("key")),
        "removeNodeAffinity" => spec["affinity"]["nodeAffinity"] = Value::Null,
        other => panic!("no such action: {other}"),
    }
}

#[test]
fn every_suggestion_lets_the_pod_fit_and_needs_each_of_its_edits() {
    let mut actions = BTreeSet::new();
    for seed in 0..120 {
        let (cluster, pending) = Dice(Rng::with_seed(seed)).story();
        let with = |edits: &[Value]| {
            let mut pod = pending.clone();
            edits.iter().for_each(|edit| make(edit, &mut pod["spec"]));
            [&cluster[..], &[pod.to_string()]].concat()
        };
        let explain = |edits: &[Value]| -> Value {
            written(|out| judge(&with(edits), "p").unwrap().write_json(out)).parse().unwrap()
        };
        for suggestion in explain(&[])["suggestions"].as_array().unwrap() {
            let edits = suggestion["edits"].as_array().unwrap();
            assert_eq!(simulate(&with(edits)).counts(), [1, 0], "seed {seed}: {suggestion}");
            let fitting =
                explain(edits)["nodes"].as_array().unwrap().iter().filter(|node| node["fits"] == true).count();
            assert_eq!(suggestion["nodes"], fitting, "seed {seed}: {suggestion}");
            for (at, edit) in edits.iter().enumerate() {
                let fewer = [&edits[..at], &edits[at + 1..]].concat();
                assert_eq!(simulate(&with(&fewer)).counts(), [0, 1], "seed {seed}: {edit} is needless in {suggestion}");
                actions.insert(edit["action"].to_string());
            }
        }
    }
    assert_eq!(actions.len(), 8, "only {actions:?} were suggested");
}
