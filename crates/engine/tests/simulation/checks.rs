//! What must hold, worked out from the server's JSON and with none of the scheduler's code.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stowage_engine::Engine;

use crate::generate::REQUIRED;
use crate::server::{LaggingServer, items, node_of, text};

/// A quantity in thousandths of its unit, for the few suffixes that are generated.
fn thousandths(quantity: &Value) -> i128 {
    let Some(quantity) = quantity.as_str() else { return 1000 * i128::from(quantity.as_u64().unwrap_or(0)) };
    let digits = quantity.trim_end_matches(char::is_alphabetic);
    let scale = match &quantity[digits.len()..] {
        "m" => 1,
        "" => 1000,
        "Mi" => 1000 << 20,
        "Gi" => 1000 << 30,
        other => panic!("the suffix {other} is never generated"),
    };
    digits.parse::<i128>().expect("a number") * scale
}

fn request(pod: &Value, resource: &str) -> i128 {
    thousandths(&pod["spec"]["containers"][0]["resources"]["requests"][resource])
}

fn claim_of(pod: &Value) -> &Value {
    &pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
}

/// Whether a pod may be on a node, or else the rule that it would break.
pub type Verdict = Result<(), &'static str>;

pub fn must(holds: bool, rule: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(rule) }
}

/// Whether a pod's node selector and required node affinity take in the node whose labels `label` looks up.
pub fn selects_node<'a>(spec: &Value, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    let mut selector = spec["nodeSelector"].as_object().into_iter().flatten();
    selector.all(|(key, value)| label(key) == value.as_str())
        && has_a_term_for(&spec["affinity"]["nodeAffinity"][REQUIRED], &label)
}

/// Whether a NodeSelector, if there is one, takes in a node. `label` gives the node's name for `metadata.name`.
fn has_a_term_for<'a>(selector: &Value, label: &impl Fn(&str) -> Option<&'a str>) -> bool {
    let holds = |requirement: &Value| {
        let actual = label(text(&requirement["key"]));
        let is_listed = items(&requirement["values"]).iter().any(|value| value.as_str() == actual);
        let number = |text: &str| text.parse::<i64>().expect("a number");
        let bound = || number(text(&requirement["values"][0]));
        match text(&requirement["operator"]) {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Gt" => actual.is_some_and(|actual| number(actual) > bound()),
            "Lt" => actual.is_some_and(|actual| number(actual) < bound()),
            other => panic!("the operator {other} is never generated"),
        }
    };
    let matches = |term: &Value| items(&term["matchExpressions"]).iter().chain(items(&term["matchFields"])).all(holds);
    selector.is_null() || items(&selector["nodeSelectorTerms"]).iter().any(matches)
}

/// The hard rules that must still hold when the binding of `pod` to `node` lands. The others are in `decisions.rs`.
pub fn hard_rules(server: &LaggingServer, pod: &Value, node: &str) -> Verdict {
    let stored = server.get("Node", node).ok_or("the node exists")?;
    let labels = &stored["metadata"]["labels"];
    let label = |key: &str| if key == "metadata.name" { Some(node) } else { labels[key].as_str() };
    let neighbours: Vec<_> = server.placed().filter(|other| node_of(other) == Some(node)).collect();
    for resource in ["cpu", "memory", "example.com/gpu"] {
        let asked = request(pod, resource);
        let taken: i128 = neighbours.iter().map(|other| request(other, resource)).sum();
        must(asked == 0 || taken + asked <= thousandths(&stored["status"]["allocatable"][resource]), resource)?;
    }
    must((neighbours.len() as u64) < stored["status"]["allocatable"]["pods"].as_u64().unwrap_or(0), "pods")?;

    let port = |pod: &Value| pod["spec"]["containers"][0]["ports"][0]["hostPort"].as_u64();
    must(port(pod).is_none() || neighbours.iter().all(|other| port(other) != port(pod)), "host port")?;
    must(selects_node(&pod["spec"], label), "node affinity")?;
    let repels = items(&stored["spec"]["taints"]).iter().any(|taint| taint["effect"] == "NoSchedule");
    must(stored["spec"]["unschedulable"] != true && (!repels || !pod["spec"]["tolerations"].is_null()), "taints")?;
    must(pod["spec"]["schedulingGates"].is_null(), "gates")?;

    for other in server.placed().filter(|other| other["metadata"]["namespace"] == pod["metadata"]["namespace"]) {
        let theirs = node_of(other)
            .and_then(|node| server.get("Node", node))
            .map_or(&Value::Null, |it| &it["metadata"]["labels"]);
        for (owner, target) in [(pod, other), (other, pod)] {
            for term in items(&owner["spec"]["affinity"]["podAntiAffinity"][REQUIRED]) {
                let key = text(&term["topologyKey"]);
                let is_near = !labels[key].is_null() && labels[key] == theirs[key];
                must(
                    !is_near || term["labelSelector"]["matchLabels"]["app"] != target["metadata"]["labels"]["app"],
                    "anti-affinity",
                )?;
            }
        }
    }

    if let Some(claim) = claim_of(pod).as_str() {
        let claim = server.get("PersistentVolumeClaim", claim).ok_or("the claim exists")?;
        let volume = server.get("PersistentVolume", text(&claim["spec"]["volumeName"])).ok_or("the claim is bound")?;
        must(has_a_term_for(&volume["spec"]["nodeAffinity"]["required"], &label), "the volume's affinity")?;
        let is_exclusive = claim["spec"]["accessModes"][0] == "ReadWriteOncePod";
        must(!is_exclusive || server.placed().all(|other| claim_of(other) != claim_of(pod)), "ReadWriteOncePod")?;
    }
    if let Some(claim) = pod["spec"]["resourceClaims"][0]["resourceClaimName"].as_str() {
        let status = &server.get("ResourceClaim", claim).ok_or("the claim exists")?["status"];
        let devices = items(&status["allocation"]["devices"]["results"]);
        must(!devices.is_empty() && devices.iter().all(|device| device["pool"] == node), "its devices are here")?;
        must(
            items(&status["reservedFor"]).iter().any(|user| user["uid"] == pod["metadata"]["uid"]),
            "its claim is reserved",
        )?;
    }
    Ok(())
}

pub fn no_device_is_given_twice(server: &LaggingServer) {
    let mut given = BTreeSet::new();
    for device in
        server.all("ResourceClaim").flat_map(|claim| items(&claim["status"]["allocation"]["devices"]["results"]))
    {
        assert!(given.insert((text(&device["pool"]), text(&device["device"]))), "{device} is given twice");
    }
}

/// Each node's pods, millicores and ports, as an engine has them.
pub fn accounts(engine: &Engine) -> BTreeMap<String, (i128, i128, usize)> {
    engine
        .nodes()
        .map(|it| (it.node().name.to_string(), (it.load().pods, it.load().requested.cpu, it.ports().len())))
        .collect()
}

/// The same, counted from the server's pods.
pub fn recount(server: &LaggingServer) -> BTreeMap<String, (i128, i128, usize)> {
    let mut accounts: BTreeMap<_, _> = server.names("Node").into_iter().map(|node| (node, (0, 0, 0))).collect();
    for pod in server.placed() {
        if let Some((pods, cpu, ports)) = node_of(pod).and_then(|node| accounts.get_mut(node)) {
            (*pods, *cpu) = (*pods + 1, *cpu + request(pod, "cpu"));
            *ports += items(&pod["spec"]["containers"][0]["ports"]).len();
        }
    }
    accounts
}
