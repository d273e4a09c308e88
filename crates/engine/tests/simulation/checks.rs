//! What must hold, worked out from the server's JSON and with none of the scheduler's code.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use stowage_engine::Engine;

use crate::server::{Server, items, name, node_of, text};

fn millicores(pod: &Value) -> i128 {
    text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
        .trim_end_matches('m')
        .parse()
        .expect("millicores")
}

fn gpus(pod: &Value) -> u64 {
    pod["spec"]["containers"][0]["resources"]["requests"]["example.com/gpu"].as_u64().unwrap_or(0)
}

fn claim_of(pod: &Value) -> &Value {
    &pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
}

/// Panics if binding `pod` to `node` would break a hard rule.
pub fn hard_rules(server: &Server, pod: &Value, node: &str) {
    let must = |holds: bool, rule: &str| assert!(holds, "{} on {node} breaks a rule: {rule}", name(pod));
    let stored = server.get("Node", node).expect("the node exists");
    let (labels, room) = (&stored["metadata"]["labels"], &stored["status"]["allocatable"]);
    let neighbours = server.placed().filter(|other| node_of(other) == Some(node));
    let with_it = || neighbours.clone().chain([pod]);
    let offered = |resource: &str| room[resource].as_u64().unwrap_or(0);
    must(millicores(pod) == 0 || with_it().map(millicores).sum::<i128>() <= i128::from(offered("cpu")) * 1000, "cpu");
    must(gpus(pod) == 0 || with_it().map(gpus).sum::<u64>() <= offered("example.com/gpu"), "gpus");
    must(with_it().count() as u64 <= offered("pods"), "pods");

    let port = |pod: &Value| pod["spec"]["containers"][0]["ports"][0]["hostPort"].as_u64();
    must(port(pod).is_none() || neighbours.clone().all(|other| port(other) != port(pod)), "host port");
    must(pod["spec"]["nodeSelector"].is_null() || labels["disk"] == "ssd", "node selector");
    let repels = items(&stored["spec"]["taints"]).iter().any(|taint| taint["effect"] == "NoSchedule");
    must(stored["spec"]["unschedulable"] != true && (!repels || !pod["spec"]["tolerations"].is_null()), "taints");
    must(pod["spec"]["schedulingGates"].is_null(), "gates");

    for other in server.placed().filter(|other| other["metadata"]["namespace"] == pod["metadata"]["namespace"]) {
        let theirs = node_of(other)
            .and_then(|node| server.get("Node", node))
            .map_or(&Value::Null, |it| &it["metadata"]["labels"]);
        for (owner, target) in [(pod, other), (other, pod)] {
            for term in
                items(&owner["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"])
            {
                let key = text(&term["topologyKey"]);
                let is_near = !labels[key].is_null() && labels[key] == theirs[key];
                must(
                    !is_near || term["labelSelector"]["matchLabels"]["app"] != target["metadata"]["labels"]["app"],
                    "anti-affinity",
                );
            }
        }
    }

    if let Some(claim) = claim_of(pod).as_str() {
        let claim = server.get("PersistentVolumeClaim", claim).expect("the claim exists");
        let volume = server.get("PersistentVolume", text(&claim["spec"]["volumeName"])).expect("the claim is bound");
        let reach = &volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0];
        must(labels[text(&reach["key"])] == reach["values"][0], "the volume's affinity");
        let is_exclusive = claim["spec"]["accessModes"][0] == "ReadWriteOncePod";
        must(!is_exclusive || server.placed().all(|other| claim_of(other) != claim_of(pod)), "ReadWriteOncePod");
    }
    if let Some(claim) = pod["spec"]["resourceClaims"][0]["resourceClaimName"].as_str() {
        let status = &server.get("ResourceClaim", claim).expect("the claim exists")["status"];
        let devices = items(&status["allocation"]["devices"]["results"]);
        must(!devices.is_empty() && devices.iter().all(|device| device["pool"] == node), "its devices are here");
        must(
            items(&status["reservedFor"]).iter().any(|user| user["uid"] == pod["metadata"]["uid"]),
            "its claim is reserved",
        );
    }
}

pub fn no_device_is_given_twice(server: &Server) {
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
pub fn recount(server: &Server) -> BTreeMap<String, (i128, i128, usize)> {
    let mut accounts: BTreeMap<_, _> = server.names("Node").into_iter().map(|node| (node, (0, 0, 0))).collect();
    for pod in server.placed() {
        if let Some((pods, cpu, ports)) = node_of(pod).and_then(|node| accounts.get_mut(node)) {
            (*pods, *cpu) = (*pods + 1, *cpu + millicores(pod));
            *ports += items(&pod["spec"]["containers"][0]["ports"]).len();
        }
    }
    accounts
}
