//! A seeded mutation fuzzer for the parsers. `STOWAGE_FUZZ_ROUNDS` raises the number of inputs for each.

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::workloads::{Namespace, ReplicaSet, Service};
use crate::{Kind, NodeSelector, Quantity, Selector};

fn seeded_rounds() -> impl Iterator<Item = Rng> {
    let rounds = std::env::var("STOWAGE_FUZZ_ROUNDS").map_or(2_000, |it| it.parse().expect("a number of rounds"));
    (0..rounds).map(Rng::with_seed)
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn mutate_text(rng: &mut Rng, text: &str) -> String {
    const PIECES: [&str; 18] =
        ["0", "9", ".", "-", "+", "e", "E", "i", "Ki", "m", "n", " ", "é", "\"", "\\", "{", "]", "9223372036854775807"];
    let mut text = text.to_owned();
    for _ in 0..rng.u8(1..4) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.floor_char_boundary(start + rng.usize(..3));
        text.replace_range(start..end, &pick(rng, &PIECES).repeat(pick(rng, &[0, 1, 1, 1, 1, 40])));
    }
    text
}

/// Changes one value somewhere in `value`, and leaves valid JSON.
fn mutate_value(rng: &mut Rng, value: &mut Value) {
    let child = match value {
        _ if rng.u8(..16) == 0 => None,
        Value::Array(items) if !items.is_empty() => {
            let at = rng.usize(..items.len());
            if rng.u8(..4) == 0 {
                return items.push(items[at].clone());
            }
            Some(&mut items[at])
        }
        Value::Object(fields) if !fields.is_empty() => {
            let at = rng.usize(..fields.len());
            fields.values_mut().nth(at)
        }
        Value::String(text) if rng.bool() => return *text = mutate_text(rng, text),
        _ => None,
    };
    match child {
        Some(child) => mutate_value(rng, child),
        None => {
            let odd = json!([
                null,
                true,
                0,
                -1,
                0.5,
                1e308,
                u64::MAX,
                i32::MIN,
                i32::MAX,
                "",
                "1e99",
                "Gt",
                "NotIn",
                "Exists",
                [],
                {},
                [null]
            ]);
            *value = pick(rng, odd.as_array().unwrap());
        }
    }
}

fn mutate(rng: &mut Rng, sample: &Value) -> String {
    let mut value = sample.clone();
    (0..rng.u8(..4)).for_each(|_| mutate_value(rng, &mut value));
    if rng.u8(..8) == 0 { mutate_text(rng, &value.to_string()) } else { value.to_string() }
}

fn term() -> Value {
    json!({
        "matchExpressions": [{"key": "a", "operator": "In", "values": ["1", "x"]}, {"key": "b", "operator": "Gt", "values": ["3"]}],
        "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n"]}],
    })
}

fn selector() -> Value {
    json!({"matchLabels": {"a": "1"}, "matchExpressions": [{"key": "b", "operator": "NotIn", "values": ["2", "4"]}]})
}

/// One object with the fields of a pod, a node and a workload at once.
fn object() -> Value {
    let amounts = json!({"cpu": "500m", "memory": "1.5Gi", "a.io/gpu": 1, "hugepages-2Mi": "2e6", "pods": "9"});
    let container = json!({
        "name": "c", "image": "host:1/web", "restartPolicy": "Always", "ports": [{"hostPort": 80, "containerPort": 80}],
        "resources": {"requests": amounts, "limits": {"ephemeral-storage": "1G"}},
    });
    let held = json!([{"name": "c", "resources": {"requests": amounts}, "allocatedResources": amounts}]);
    let near =
        json!({"labelSelector": selector(), "namespaceSelector": selector(), "namespaces": ["a"], "topologyKey": "z"});
    let rules = |required, preferred| json!({"requiredDuringSchedulingIgnoredDuringExecution": required, "preferredDuringSchedulingIgnoredDuringExecution": [preferred]});
    let marks = json!([{"key": "k", "operator": "Gt", "value": "7", "effect": "NoSchedule"}]);
    json!({
        "metadata": {
            "name": "n", "uid": "u", "resourceVersion": "3", "labels": {"a": "1"}, "annotations": {"b": "2"},
            "ownerReferences": [{"kind": "ReplicaSet", "controller": true}],
        },
        "spec": {
            "nodeName": "n", "priority": 1, "containers": [container], "initContainers": [container], "overhead": amounts,
            "resources": {"requests": amounts}, "tolerations": marks, "taints": marks, "selector": selector(),
            "volumes": [{"name": "v", "ephemeral": {}}, {"rbd": {"monitors": ["m"], "image": "i"}}], "resourceClaims": [{"name": "r"}],
            "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "z", "labelSelector": selector(), "matchLabelKeys": ["a"]}],
            "affinity": {
                "nodeAffinity": rules(json!({"nodeSelectorTerms": [term()]}), json!({"weight": 1, "preference": term()})),
                "podAntiAffinity": rules(json!([near]), json!({"weight": 1, "podAffinityTerm": near})),
            },
        },
        "status": {
            "startTime": "2030-01-01T00:00:00Z", "containerStatuses": held, "resources": {"requests": amounts},
            "conditions": [{"type": "PodResizePending", "reason": "Infeasible"}], "allocatable": amounts,
            "images": [{"names": ["web"], "sizeBytes": 5}],
        },
    })
}

#[test]
fn quantities_agree_with_floats_and_survive_display() {
    let samples = ["0", "1.5Gi", "500m", "-12e-3", "007.250k", "8Ei", "1e21", ".1n", "1h30m"];
    for mut rng in seeded_rounds() {
        let sample = pick(&mut rng, &samples);
        let text = mutate_text(&mut rng, sample);
        if let Ok(duration) = text.parse::<GoDuration>() {
            assert!(duration.0.as_nanos() <= i64::MAX as u128, "{text}");
        }
        let Ok(quantity) = Quantity::parse(&text) else { continue };
        assert_eq!(Quantity::parse(&quantity.to_string()), Ok(quantity), "{text}");
        assert!(quantity.units().abs() * 1000 >= quantity.millis().abs(), "{text}");
        if let Ok(float) = text.trim().parse::<f64>() {
            let limit = Quantity::MAX.nanos() as f64;
            let expected = (float * 1e9).clamp(-limit, limit);
            assert!((quantity.nanos() as f64 - expected).abs() <= 1.0 + expected.abs() * 1e-12, "{text}");
        }
    }
}

/// What a label selector means, straight from its JSON. Nothing, if that is of an unusual shape.
fn selects(selector: &Value, labels: &Labels) -> Option<bool> {
    let mut all = true;
    for (key, value) in selector["matchLabels"].as_object()? {
        all &= labels.get(key).map(|it| &**it) == Some(value.as_str()?);
    }
    for expression in selector["matchExpressions"].as_array()? {
        let value = labels.get(expression["key"].as_str()?);
        let is_listed = expression["values"].as_array()?.iter().any(|it| value.is_some_and(|value| it == &**value));
        all &= match expression["operator"].as_str()? {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => return None,
        };
    }
    Some(all)
}

#[test]
fn selectors_mean_what_their_json_says() {
    let (selector, nodes) = (selector(), json!({"nodeSelectorTerms": [term(), term()]}));
    for mut rng in seeded_rounds() {
        let labels: Labels = ["a", "b"].map(|key| (key, pick(&mut rng, &["1", "2", "5"]))).into_iter().collect();
        let text = mutate(&mut rng, &selector);
        if let (Ok(selector), Ok(json)) = (from_json::<Selector>(&text), serde_json::from_str(&text)) {
            assert!(selects(&json, &labels).is_none_or(|expected| expected == selector.matches(&labels)), "{text}");
        }
        let text = mutate(&mut rng, &nodes);
        if let Ok(nodes) = from_json::<NodeSelector>(&text) {
            assert!(!nodes.matches(&"m".into(), &labels) || text.contains("operator"), "{text}");
        }
    }
}

#[test]
fn objects_decode_or_fail_cleanly() {
    let (decoder, sample) = (Decoder { annotations: true, node_json: true, ..Decoder::default() }, object());
    assert!(decoder.pod(&sample.to_string()).is_ok() && decoder.node(&sample.to_string()).is_ok());
    for mut rng in seeded_rounds() {
        let text = mutate(&mut rng, &sample);
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        match decoder.pod(&text) {
            Ok(pod) => {
                let spec = pod.spec();
                assert!(spec.requests.iter().all(|(_, amount)| (0..=1 << 100).contains(&amount)), "{text}");
                assert!(spec.padded_cpu >= spec.requests.cpu && spec.padded_memory >= spec.requests.memory, "{text}");
            }
            Err(cause) => {
                let salvaged = decoder.salvage_pod(&text, &cause);
                if json["metadata"]["name"] == "n" && json["metadata"]["uid"] == "u" && json["spec"]["nodeName"] == "n"
                {
                    assert!(salvaged.is_some_and(|pod| pod.node.is_some() && pod.spec().requests.cpu > 0), "{text}");
                }
            }
        }
        if let Ok(node) = decoder.node(&text) {
            assert!(node.max_pods >= 0 && node.images.is_sorted_by(|a, b| a.name < b.name), "{text}");
        }
        let kind = pick(&mut rng, &[Kind::of::<Namespace>(), Kind::of::<Service>(), Kind::of::<ReplicaSet>()]);
        if let Ok(object) = kind.decode(&text, &decoder.interner) {
            assert_eq!(object.identity().namespace.is_empty(), !kind.api.namespaced, "{text}");
        }
    }
}
