//! Dynamic Resource Allocation, also with the rules that 1.34 has behind feature gates.

use std::time::Duration;

use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, deployment, node, pod, stays, until, until_some};

use crate::newer::gated;

const UNMET: &str = "cannot allocate all claims";
const NONE: Value = Value::Null;

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A node, a class, and a pool of the driver `NAME.example.com`, all called `name`.
fn hardware(name: &str, devices: Value) -> [Value; 3] {
    let driver = format!("{name}.example.com");
    let selectors = json!([{"cel": {"expression": format!("device.driver == '{driver}'")}}]);
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    [
        node(name, "8", "8Gi"),
        object("DeviceClass", name, json!({"selectors": selectors})),
        object("ResourceSlice", name, json!({"driver": driver, "nodeName": name, "pool": pool, "devices": devices})),
    ]
}

fn requests(class: &str, extra: Value) -> Value {
    let exactly = json!({"deviceClassName": class}).with(if extra.is_null() { json!({}) } else { extra });
    json!({"devices": {"requests": [{"name": "main", "exactly": exactly}]}})
}

/// A claim and its pod, both called `name`.
fn user(name: &str, class: &str, extra: Value) -> [Value; 2] {
    let claims = json!({"spec": {"resourceClaims": [{"name": "device", "resourceClaimName": name}]}});
    [object("ResourceClaim", name, requests(class, extra)), pod(name, "100m").with(claims)]
}

fn results(claim: &Value) -> Vec<Value> {
    claim["status"]["allocation"]["devices"]["results"].as_array().cloned().unwrap_or_default()
}

/// Waits for the pod `name`, and returns the one device of its claim.
fn device_of(cluster: &Cluster, name: &str) -> Value {
    cluster.bound(name);
    results(&cluster.get("ResourceClaim", name)).remove(0)
}

fn asking(name: &str, resource: &str, count: u8) -> Value {
    let container = json!({"name": "main", "image": "example.com/app:1", "resources": {"limits": {resource: count}}});
    pod(name, "1").with(json!({"spec": {"containers": [container]}}))
}

#[test]
fn no_device_is_given_twice_though_the_scheduler_is_killed_in_a_burst() {
    let cluster = Cluster::shared();
    cluster.create_all(hardware("gpu", (0..24).map(|n| json!({"name": format!("g{n}")})).collect()));
    let own = json!({"spec": {"resourceClaims": [{"name": "device", "resourceClaimTemplateName": "one"}]}});
    cluster.create(object("ResourceClaimTemplate", "one", json!({"spec": requests("gpu", NONE)})));
    let mut first = cluster.stowage();
    cluster.create(deployment(&pod("train", "10m").with(own), 30));
    let bound = || Vec::from_iter(cluster.list("Pod").into_iter().filter(|pod| pod["spec"]["nodeName"].is_string()));
    until("a first binding", || !bound().is_empty());
    first.kill();

    let _second = cluster.stowage();
    until("every device to have a pod", || bound().len() >= 24);
    stays(Duration::from_millis(500), "the others to wait", || bound().len() == 24);
    let claims = cluster.list("ResourceClaim");
    let mut given: Vec<_> = claims.iter().flat_map(results).map(|result| result["device"].to_string()).collect();
    given.sort();
    assert!(given.len() == 24 && given.windows(2).all(|pair| pair[0] != pair[1]), "{given:?}");
    for pod in bound() {
        assert!(claims.iter().any(|claim| claim["status"]["reservedFor"][0]["uid"] == pod["metadata"]["uid"]));
    }
}

#[test]
fn a_server_that_would_drop_the_claim_of_an_extended_resource_gets_no_binding() {
    let cluster = Cluster::shared();
    cluster.create_all(hardware("gpu", json!([{"name": "g0"}])));
    let _stowage = cluster.stowage();
    cluster.create(asking("train", "deviceclass.resource.kubernetes.io/gpu", 1));
    cluster.pending("train", "DRAExtendedResource");
    until("its claim to be deleted again", || cluster.list("ResourceClaim").is_empty());
}

#[test]
fn taints_and_their_rules_keep_devices_from_claims_that_do_not_tolerate_them() {
    let cluster = gated();
    let taint = json!({"key": "example.com/hot", "effect": "NoExecute"});
    cluster.create_all(hardware("taints", json!([{"name": "own", "taints": [taint]}, {"name": "ruled"}])));
    let selector = json!({"driver": "taints.example.com", "device": "ruled"});
    let rule = json!({"deviceSelector": selector, "taint": {"key": "example.com/repair", "effect": "NoSchedule"}});
    cluster.create(object("DeviceTaintRule", "repair", rule));
    let _stowage = cluster.stowage();
    cluster.create_all(user("careful", "taints", NONE));
    cluster.pending("careful", UNMET);

    let tolerations = json!([{"key": "example.com/hot", "operator": "Exists"}]);
    cluster.create_all(user("hardy", "taints", json!({"tolerations": tolerations})));
    assert_eq!(device_of(&cluster, "hardy")["device"], "own");
    cluster.delete("DeviceTaintRule", "repair");
    assert_eq!(device_of(&cluster, "careful")["device"], "ruled");
    assert_eq!(device_of(&cluster, "hardy")["tolerations"], tolerations);
}

#[test]
fn partitions_stay_within_their_counters() {
    let cluster = gated();
    let memory = |amount| json!({"memory": {"value": amount}});
    let part =
        |name, amount| json!({"name": name, "consumesCounters": [{"counterSet": "card", "counters": memory(amount)}]});
    let [host, class, slice] =
        hardware("parts", json!([part("half", "20Gi"), part("whole", "40Gi"), part("rest", "20Gi")]));
    let counters = json!({"spec": {"sharedCounters": [{"name": "card", "counters": memory("40Gi")}]}});
    cluster.create_all([host, class, slice.with(counters)]);
    let _stowage = cluster.stowage();
    for (name, device) in [("part-0", "half"), ("part-1", "rest")] {
        cluster.create_all(user(name, "parts", NONE));
        assert_eq!(device_of(&cluster, name)["device"], device);
    }
    cluster.create_all(user("part-2", "parts", NONE));
    cluster.pending("part-2", UNMET);
    cluster.delete("Pod", "part-1");
    assert_eq!(device_of(&cluster, "part-2")["device"], "rest");
}

fn slow_devices(name: &str) -> [Value; 3] {
    hardware(name, json!([{"name": "g0", "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}]))
}

/// Waits until the claim is allocated, and returns it.
fn allocated(cluster: &Cluster, name: &str) -> Value {
    until_some("an allocation", || Some(cluster.get("ResourceClaim", name)).filter(|claim| !results(claim).is_empty()))
}

#[test]
fn a_pod_is_bound_when_its_device_is_ready_and_starts_afresh_if_that_fails() {
    let cluster = gated();
    cluster.create_all(slow_devices("fabric").into_iter().chain(user("patient", "fabric", NONE)));
    let _stowage = cluster.stowage();
    let report = |condition: &str| {
        let conditions = json!([{"type": condition, "status": "True", "reason": "Test", "message": "",
            "lastTransitionTime": "2030-01-01T00:00:00Z"}]);
        let device =
            json!({"driver": "fabric.example.com", "pool": "fabric", "device": "g0", "conditions": conditions});
        cluster.patch_status("ResourceClaim", "patient", json!({"devices": [device]}));
    };
    assert!(allocated(&cluster, "patient")["status"]["allocation"]["allocationTimestamp"].is_string());
    until("a nomination", || cluster.get("Pod", "patient")["status"]["nominatedNodeName"] == "fabric");

    report("Broken");
    until("a fresh allocation", || allocated(&cluster, "patient")["status"]["devices"].is_null());
    stays(Duration::from_millis(500), "the pod to wait", || cluster.node_of("patient").is_none());
    report("Attached");
    assert_eq!(device_of(&cluster, "patient")["bindingConditions"], json!(["Attached"]));
    assert!(cluster.get("Pod", "patient")["status"]["nominatedNodeName"].is_null());
}

#[test]
fn a_device_that_is_never_ready_is_given_up() {
    let cluster = gated();
    cluster.create_all(slow_devices("stuck").into_iter().chain(user("hasty", "stuck", NONE)));
    let arguments = json!([{"name": "DynamicResources", "args": {"bindingTimeout": "1s"}}]);
    let _stowage = cluster.stowage_with(json!({"profiles": [{"schedulerName": "stowage", "pluginConfig": arguments}]}));
    allocated(&cluster, "hasty");
    let [_, _, quick] = hardware("stuck", json!([{"name": "g1"}]));
    cluster.create(quick.with(json!({"metadata": {"name": "quick"}, "spec": {"pool": {"name": "quick"}}})));
    assert_eq!(device_of(&cluster, "hasty")["device"], "g1");
}

#[test]
fn a_device_is_shared_until_its_capacity_is_used_up() {
    let cluster = gated();
    let rate = json!({"value": "10G", "requestPolicy": {"default": "2G", "validRange": {"min": "2G", "step": "2G"}}});
    cluster.create_all(hardware(
        "nic",
        json!([{"name": "eth0", "allowMultipleAllocations": true, "capacity": {"rate": rate}}]),
    ));
    let stream = |name| user(name, "nic", json!({"capacity": {"requests": {"rate": "3G"}}}));
    cluster.create_all(["stream-0", "stream-1"].into_iter().flat_map(stream));
    let _stowage = cluster.stowage();
    let [first, second] = ["stream-0", "stream-1"].map(|name| device_of(&cluster, name));
    assert_eq!([&first["consumedCapacity"]["rate"], &second["consumedCapacity"]["rate"]], ["4G"; 2]);
    assert_ne!(first["shareID"], second["shareID"]);

    cluster.create_all(stream("stream-2").into_iter().chain(user("trickle", "nic", NONE)));
    cluster.pending("stream-2", UNMET);
    assert_eq!(device_of(&cluster, "trickle")["consumedCapacity"]["rate"], "2G");
}

#[test]
fn devices_serve_an_extended_resource_unless_their_plugin_is_off() {
    let cluster = gated();
    let [host, class, slice] = hardware("cards", json!([{"name": "g0"}, {"name": "g1"}, {"name": "g2"}]));
    cluster.create_all([host, class.with(json!({"spec": {"extendedResourceName": "example.com/card"}})), slice]);
    let off = json!({"schedulerName": "off", "plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}});
    let _stowage = cluster.stowage_with(json!({"profiles": [{"schedulerName": "stowage"}, off]}));
    cluster.create(asking("unserved", "example.com/card", 1).with(json!({"spec": {"schedulerName": "off"}})));
    cluster.pending("unserved", "Insufficient example.com/card");

    for (name, resource, count) in
        [("pair", "example.com/card", 2), ("one", "deviceclass.resource.kubernetes.io/cards", 1)]
    {
        let uid = cluster.create(asking(name, resource, count))["metadata"]["uid"].clone();
        assert_eq!(cluster.bound(name), "cards");
        let status = &cluster.get("Pod", name)["status"]["extendedResourceClaimStatus"];
        let mapping =
            json!({"containerName": "main", "resourceName": resource, "requestName": "container-0-request-0"});
        assert_eq!(status["requestMappings"], json!([mapping]));
        let claim = cluster.get("ResourceClaim", status["resourceClaimName"].as_str().unwrap());
        assert_eq!(
            [&claim["metadata"]["ownerReferences"][0]["uid"], &claim["status"]["reservedFor"][0]["uid"]],
            [&uid; 2]
        );
        assert_eq!(results(&claim).len(), usize::from(count));
    }
    cluster.create(asking("late", "example.com/card", 1));
    cluster.pending("late", UNMET);
    cluster.delete("Pod", "one");
    assert_eq!(cluster.bound("late"), "cards");
}

#[test]
fn a_device_passes_on_when_a_claim_or_a_binding_cannot_be_written() {
    let cluster = gated();
    let resources = ["resourceclaims/status", "pods/binding"];
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": resources});
    let validation = json!({"expression": "request.name != 'no-' + request.subResource", "message": "not today"});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    cluster.create(object("ValidatingAdmissionPolicy", "no", policy));
    cluster.create(object(
        "ValidatingAdmissionPolicyBinding",
        "no",
        json!({"policyName": "no", "validationActions": ["Deny"]}),
    ));
    cluster.create_all(hardware("faults", json!([{"name": "g0"}])).into_iter().chain(user(
        "no-status",
        "faults",
        NONE,
    )));
    let probe = format!("{}/status?dryRun=All", cluster.path("ResourceClaim", "no-status"));
    until("the policy to take effect", || cluster.call("PATCH", &probe, &json!({})).is_err());

    let _stowage = cluster.stowage();
    cluster.pending("no-status", "not today");
    cluster.create_all(user("no-binding", "faults", NONE));
    cluster.pending("no-binding", "not today");
    cluster.create_all(user("lucky", "faults", NONE));
    assert_eq!(device_of(&cluster, "lucky")["device"], "g0");
    for name in ["no-status", "no-binding"] {
        cluster.pending(name, UNMET);
        assert!(results(&cluster.get("ResourceClaim", name)).is_empty());
    }
}
