//! The server under the default profile, and its answers to single commands.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_engine::{BindOutcome, Binder, Command, Event, Settings, Time, WriteOutcome};
use stowage_framework::{Action, Binding, Point, Profile, Write};
use stowage_model::devices::ResourceClaim;
use stowage_model::storage::{Claim, Volume};
use stowage_model::{Api, Decoder, Meta, Object, Phase, Pod};

use crate::{Lifetime, Sandbox, Server};

const NOTES: Api = Api::v1("example.com", "Note", "notes").namespaced();

fn cluster(objects: impl IntoIterator<Item = Value>) -> Sandbox {
    let profile = stowage_plugins::default_profile("stowage", &stowage_plugins::registry(), &json!({})).unwrap();
    let settings = Settings { fallback_profile: Some(0), ..Settings::new(vec![profile]) };
    let mut sandbox = Sandbox::new(&settings, Server::new(&settings, Time::ZERO)).unwrap();
    add(&mut sandbox, objects);
    sandbox
}

fn add(sandbox: &mut Sandbox, objects: impl IntoIterator<Item = Value>) {
    objects.into_iter().for_each(|object| sandbox.server.store.apply(&object).unwrap());
}

fn run_until(sandbox: &mut Sandbox, seconds: u64) {
    sandbox.run_until(Duration::from_secs(seconds), &mut ()).unwrap();
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// With one core, in the zone of its first letter.
fn node(name: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"zone": name[..1]}});
    json!({"kind": "Node", "metadata": metadata, "status": {"allocatable": {"cpu": 1, "pods": 9}}})
}

/// One that fills a node.
fn pod(name: &str, mut spec: Value) -> Value {
    spec["containers"] = json!([{"name": "main", "resources": {"requests": {"cpu": 1}}}]);
    object("Pod", name, spec)
}

fn stored(sandbox: &Sandbox, name: &str) -> Arc<Pod> {
    Arc::clone(sandbox.server.store.pod_named("default", name).unwrap())
}

fn is_bound(sandbox: &Sandbox, name: &str) -> bool {
    stored(sandbox, name).node.is_some()
}

fn set_lifetime(sandbox: &mut Sandbox, name: &str, runs_for: Option<u64>, grace_period: u64) {
    let runs_for = runs_for.map(Duration::from_secs);
    let lifetime = Lifetime { runs_for, grace_period: Duration::from_secs(grace_period) };
    sandbox.server.set_lifetime(&stored(sandbox, name).uid, lifetime);
}

fn write(sandbox: &mut Sandbox, writes: Vec<Write>) -> WriteOutcome {
    match sandbox.server.answer(Command::Write { ticket: 1, writes }).pop() {
        Some(Event::Written(1, outcome)) => outcome,
        other => panic!("{other:?} is no reply to a write"),
    }
}

fn named(name: &str) -> Meta {
    Meta { namespace: "default".into(), name: name.into(), ..Meta::default() }
}

#[test]
fn a_pod_starts_when_another_has_run_its_time() {
    let mut sandbox = cluster([node("a"), pod("first", json!({})), pod("second", json!({}))]);
    set_lifetime(&mut sandbox, "first", Some(600), 0);
    set_lifetime(&mut sandbox, "second", None, 0);
    run_until(&mut sandbox, 599);
    assert_eq!((stored(&sandbox, "first").phase, is_bound(&sandbox, "second")), (Phase::Running, false));
    run_until(&mut sandbox, 3600);
    assert_eq!((stored(&sandbox, "first").phase, stored(&sandbox, "second").started), (Phase::Succeeded, Some(600)));
    assert_eq!(sandbox.next_deadline(), None);
}

#[test]
fn a_victim_keeps_its_room_for_its_grace_period() {
    let mut sandbox =
        cluster([node("a"), pod("victim", json!({"nodeName": "a"})), pod("urgent", json!({"priority": 9}))]);
    set_lifetime(&mut sandbox, "victim", None, 30);
    run_until(&mut sandbox, 29);
    assert!(stored(&sandbox, "victim").terminating && !is_bound(&sandbox, "urgent"));
    let grace_ends = sandbox.server.now().as_secs().cast_signed() + 1;
    assert_eq!(stored(&sandbox, "victim").grace_ends, Some(grace_ends));
    for name in ["victim", "urgent"] {
        let json = sandbox.server.store.get(&Api::PODS, "default", name).unwrap();
        let decoded = Decoder::default().pod(&json.to_string()).unwrap();
        assert_eq!(format!("{decoded:?}"), format!("{:?}", stored(&sandbox, name)), "its JSON keeps in step");
    }
    run_until(&mut sandbox, 30);
    assert!(sandbox.server.store.pod_named("default", "victim").is_none() && is_bound(&sandbox, "urgent"));
}

#[test]
fn a_binding_needs_the_version_of_a_pod_that_has_no_node() {
    let mut sandbox = cluster([pod("web", json!({}))]);
    let old = stored(&sandbox, "web");
    add(&mut sandbox, [pod("web", json!({"priority": 1}))]);
    let bind = |sandbox: &mut Sandbox, pod| {
        let binder = Binder::Api(Binding { annotations: vec![("rack".into(), "7".into())] });
        let reply = sandbox.server.answer(Command::Bind { ticket: 1, pod, node: "a".into(), binder });
        matches!(reply[..], [Event::Bound(1, BindOutcome::Bound)])
    };
    assert!(!bind(&mut sandbox, old));
    for is_accepted in [true, false] {
        let current = stored(&sandbox, "web");
        assert_eq!(bind(&mut sandbox, current), is_accepted);
    }
    assert_eq!(sandbox.server.store.get(&Api::PODS, "default", "web").unwrap()["metadata"]["annotations"]["rack"], "7");
}

#[test]
fn a_binding_that_is_always_refused_does_not_keep_the_clock_running() {
    let mut ignores_gates = Profile::new("default-scheduler");
    for (point, name) in [(Point::QueueSort, "PrioritySort"), (Point::Bind, "DefaultBinder")] {
        let plugin = stowage_plugins::registry().make(name, &json!({})).unwrap().unwrap();
        ignores_gates.enable(point, name, &plugin, 1).unwrap();
    }
    let settings = Settings::new(vec![ignores_gates]);
    let mut sandbox = Sandbox::new(&settings, Server::new(&settings, Time::ZERO)).unwrap();
    add(&mut sandbox, [node("a"), pod("gated", json!({"schedulingGates": [{"name": "quota"}]}))]);
    sandbox.settle(&mut ()).unwrap();
    assert_eq!((sandbox.server.now().as_secs(), sandbox.engine.stats().totals.refused_bindings), (15, 5));
}

#[test]
fn writes_are_made_in_order_up_to_the_first_that_fails() {
    let mut sandbox = cluster([]);
    let create = |text| Write { api: &NOTES, target: named("n"), action: Action::Create(object("", "n", json!(text))) };
    let set = |field: &'static str| {
        Write::update_status(&NOTES, &named("n"), move |note| {
            note[field] = "edited".into();
            Ok(())
        })
    };
    let delete = Write { api: &NOTES, target: named("n"), action: Action::Delete };
    let of_another = Write { target: Meta { uid: "other".into(), ..named("n") }, ..set("status") };

    let writes = vec![create("first"), create("second"), set("spec"), set("status"), of_another, delete.clone()];
    let outcome = write(&mut sandbox, writes);
    assert_eq!(outcome.versions, [1, 1, 1, 2]);
    assert_eq!(outcome.error.unwrap(), "cannot update the status of Note default/n: it does not exist");
    let note = sandbox.server.store.get(&NOTES, "default", "n").unwrap();
    assert_eq!([&note["spec"], &note["status"]], ["first", "edited"]);

    assert_eq!(write(&mut sandbox, vec![delete.clone(), delete]).versions, [0, 0]);
    assert_eq!(sandbox.server.store.get(&NOTES, "default", "n"), None);
}

#[test]
fn a_write_to_a_decoded_pod_changes_its_labels_and_loses_nothing() {
    let mut sandbox = cluster([]);
    let mut json = pod("web", json!({"priority": 7}));
    json["metadata"] = json!({"name": "web", "uid": "u", "labels": {"app": "web"}});
    sandbox.submit(&[Arc::new(Decoder::default().pod(&json.to_string()).unwrap())]);
    let label = Write::update(&Api::PODS, &named("web"), |pod| {
        pod["metadata"]["labels"]["rank"] = "0".into();
        Ok(())
    });
    assert_eq!(write(&mut sandbox, vec![label]).error, None);
    let pod = stored(&sandbox, "web");
    assert_eq!((pod.template.labels.iter().len(), pod.spec().priority, pod.spec().requests.cpu), (2, 7, 1000));
}

fn storage_class() -> Value {
    let mut class = object("StorageClass", "disk", Value::Null);
    class["provisioner"] = "example.com".into();
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    class
}

fn claim(name: &str, mode: &str) -> Value {
    let resources = json!({"requests": {"storage": "1Gi"}});
    object(
        "PersistentVolumeClaim",
        name,
        json!({"storageClassName": "disk", "accessModes": [mode], "resources": resources}),
    )
}

#[test]
fn a_new_volume_reaches_as_far_as_its_driver_or_its_access_mode_says() {
    let sharers = |mode: &str, topology_keys: Value, allowed_topologies: Value| {
        let nodes = ["a1", "a2", "b1"];
        let mut class = storage_class();
        class["allowedTopologies"] = allowed_topologies;
        let mut sandbox = cluster([class, claim("data", mode)]);
        let drivers = json!({"drivers": [{"name": "example.com", "topologyKeys": topology_keys}]});
        add(&mut sandbox, nodes.map(node));
        add(&mut sandbox, nodes.map(|name| object("CSINode", name, drivers.clone())));
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        add(&mut sandbox, [pod("first", json!({"volumes": volumes, "nodeSelector": {"zone": "a"}}))]);
        add(&mut sandbox, ["second", "third"].map(|name| pod(name, json!({"volumes": volumes}))));
        run_until(&mut sandbox, 0);
        sandbox.server.store.pods().filter(|pod| pod.node.is_some()).count()
    };
    let zone_a = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}]);
    assert_eq!(sharers("ReadWriteOnce", Value::Null, Value::Null), 1);
    assert_eq!(sharers("ReadWriteMany", Value::Null, Value::Null), 3);
    assert_eq!(sharers("ReadWriteMany", json!(["zone"]), Value::Null), 2);
    assert_eq!(sharers("ReadWriteMany", Value::Null, zone_a), 2);
}

#[test]
fn an_ephemeral_claim_goes_with_its_pod_and_releases_its_volume() {
    let mut owner = pod("web", json!({"volumes": [{"name": "tmp", "ephemeral": {}}]}));
    owner["metadata"]["uid"] = "u".into();
    let mut claim = claim("web-tmp", "ReadWriteOnce");
    claim["metadata"]["ownerReferences"] = json!([{"kind": "Pod", "name": "web", "uid": "u", "controller": true}]);
    let mut sandbox = cluster([node("a"), storage_class(), claim, owner]);
    run_until(&mut sandbox, 0);
    assert!(is_bound(&sandbox, "web"));
    sandbox.server.store.delete_pod(&"u".into());
    run_until(&mut sandbox, 0);
    let store = &sandbox.server.store;
    assert!(store.all(&Claim::API).is_empty());
    assert_eq!(store.all(&Volume::API)[0]["status"]["phase"], "Released");
}

#[test]
fn a_device_is_prepared_for_one_pod_and_freed_for_the_next_when_that_ends() {
    let pool = json!({"name": "all", "generation": 1, "resourceSliceCount": 1});
    let device = json!({"name": "gpu", "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]});
    let slice = json!({"driver": "example.com", "allNodes": true, "pool": pool, "devices": [device]});
    let mut sandbox =
        cluster([node("a"), node("b"), object("ResourceSlice", "all", slice), object("DeviceClass", "gpu", json!({}))]);
    for name in ["first", "second"] {
        let requests = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]);
        let claims = json!([{"name": "gpu", "resourceClaimName": name}]);
        let claim = object("ResourceClaim", name, json!({"devices": {"requests": requests}}));
        add(&mut sandbox, [claim, pod(name, json!({"resourceClaims": claims}))]);
    }
    set_lifetime(&mut sandbox, "first", Some(60), 0);
    run_until(&mut sandbox, 59);
    assert!(is_bound(&sandbox, "first") && !is_bound(&sandbox, "second"));
    run_until(&mut sandbox, 60);
    assert!(is_bound(&sandbox, "second"));
    assert_eq!(sandbox.server.store.get(&ResourceClaim::API, "default", "first").unwrap()["status"], json!({}));
}
