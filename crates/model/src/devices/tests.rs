use serde_json::{Value, json};

use super::*;
use crate::{Object, Quantity, Shared};

fn decode<T: Object>(object: Value) -> T {
    T::decode(&object.to_string(), &Interner::default()).unwrap()
}

fn claim(devices: Value, status: Value) -> ResourceClaim {
    decode(json!({"metadata": {"name": "c"}, "spec": {"devices": devices}, "status": status}))
}

#[test]
fn shares_round_up_to_what_the_policy_allows() {
    let share = |policy: Value, wanted: Option<&str>| {
        let device = json!({"name": "d", "capacity": {"rate": {"value": "10", "requestPolicy": policy}}});
        let slice: ResourceSlice = decode(json!({"spec": {"devices": [device]}}));
        let wanted = wanted.map(|text| Quantity::parse(text).unwrap());
        slice.devices[0].description.capacities[0].share(wanted).map_or("-".into(), |it| it.to_string())
    };
    let wishes = [None, Some("500m"), Some("4"), Some("7"), Some("11")];
    let range = json!({"default": "1", "validRange": {"min": "1", "step": "2", "max": "5"}});
    assert_eq!(wishes.map(|it| share(Value::Null, it)), ["10", "500m", "4", "7", "-"]);
    assert_eq!(wishes.map(|it| share(range.clone(), it)), ["1", "1", "5", "-", "-"]);
    assert_eq!(wishes.map(|it| share(json!({"default": "2", "validValues": [2, 4]}), it)), ["2", "2", "4", "-", "-"]);
}

#[test]
fn a_slice_is_filed_under_each_node_that_its_devices_name() {
    let devices =
        json!([{"name": "a", "nodeName": "n1"}, {"name": "b", "nodeName": "n1"}, {"name": "c", "allNodes": true}]);
    let spec = json!({"driver": "d", "pool": {"name": "p"}, "perDeviceNodeSelection": true, "devices": devices});
    let slice: ResourceSlice = decode(json!({"spec": spec}));
    let tags: Vec<_> =
        slice.tags().iter().map(|Tag(index, first, second)| format!("{index}:{first}:{second}")).collect();
    assert_eq!(tags, ["node:n1:", "node::", "on some node::", "pool:d:p"]);
}

#[test]
fn a_claim_that_is_not_understood_still_holds_its_devices() {
    let request = json!({"name": "r", "exactly": {"deviceClassName": "gpu", "allocationMode": "Some"}});
    let results = json!([{"request": "r", "driver": "d", "pool": "p", "device": "a"}]);
    let claim = claim(json!({"requests": [request]}), json!({"allocation": {"devices": {"results": results}}}));
    assert_eq!(claim.spec.fault.as_deref(), Some("request r: allocationMode \"Some\" is not supported"));
    assert_eq!(claim.tags().len(), 1);
}

#[test]
fn a_negative_amount_hides_no_claim_and_frees_no_capacity() {
    let request = json!({"name": "r", "exactly": {"capacity": {"requests": {"rate": "-1"}}}});
    let results = json!([{"device": "a", "consumedCapacity": {"rate": "-1"}}]);
    let claim = claim(json!({"requests": [request]}), json!({"allocation": {"devices": {"results": results}}}));
    assert_eq!(claim.spec.fault.as_deref(), Some("request r: the capacity rate is negative"));
    assert_eq!(claim.allocation.unwrap().grants[0].consumed[0].1, Quantity::ZERO);
}

#[test]
fn readiness_follows_the_reports_on_the_right_share() {
    let readiness = |share: &str, condition: &str, status: &str| {
        let result = json!({"driver": "d", "pool": "p", "device": "a", "shareID": "1",
            "bindingConditions": ["Up"], "bindingFailureConditions": ["Broken"]});
        let report = json!({"driver": "d", "pool": "p", "device": "a", "shareID": share,
            "conditions": [{"type": condition, "status": status}]});
        claim(Value::Null, json!({"allocation": {"devices": {"results": [result]}}, "devices": [report]})).readiness
    };
    assert_eq!(readiness("1", "Up", "True"), Readiness::Ready);
    assert_eq!(readiness("1", "Up", "False"), Readiness::Waiting);
    assert_eq!(readiness("2", "Up", "True"), Readiness::Waiting);
    assert_eq!(readiness("1", "Broken", "True"), Readiness::Failed("Broken".into()));
}

#[test]
fn an_allocation_is_written_with_its_tolerations_and_configuration() {
    let tolerations = json!([{"key": "hot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60}]);
    let opaque = |n: u8| json!({"driver": "d", "parameters": {"n": n}});
    let stored = json!({
        "allocationTimestamp": "2030-01-31T12:00:00Z",
        "nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "Gt", "values": ["3"]}]}]},
        "devices": {
            "results": [{"request": "r/b", "driver": "d", "pool": "p", "device": "a", "shareID": "1",
                "consumedCapacity": {"d/rate": "4G"}, "tolerations": tolerations}],
            "config": [
                {"source": "FromClass", "requests": ["r/b"], "opaque": opaque(0)},
                {"source": "FromClaim", "opaque": opaque(1)},
                {"source": "FromClaim", "requests": ["r"], "opaque": opaque(3)},
            ],
        },
    });
    let requested = json!({
        "requests": [{"name": "r", "firstAvailable": [{"name": "a"}, {"name": "b", "tolerations": tolerations}]}],
        "config": [{"opaque": opaque(1)}, {"requests": ["r/a"], "opaque": opaque(2)}, {"requests": ["r"], "opaque": opaque(3)}],
    });
    let class: DeviceClass = decode(json!({"spec": {"config": [{"opaque": opaque(0)}]}}));
    let read = claim(requested.clone(), json!({"allocation": stored})).allocation.unwrap();
    let allocation = Allocation { configured: vec![(class.spec, vec!["r/b".into()])], ..(*read).clone() };
    assert_eq!(allocation.to_json(&requested), stored);
    assert!(allocation.is_stored_as(&stored) && !allocation.is_stored_as(&Value::Null));
    assert!(!Allocation { nodes: Some(Shared::default()), ..allocation }.is_stored_as(&stored));
}
