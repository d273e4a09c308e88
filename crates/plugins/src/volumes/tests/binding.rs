use stowage_engine::Event;
use stowage_model::Kind;
use stowage_model::storage::{Claim, Volume};

use super::*;

const MANUAL: &str = "kubernetes.io/no-provisioner";

fn local(name: &str, size: &str, node: &str) -> Value {
    pinned(volume(name, size), HOSTNAME, node)
}

fn holder(world: &World, volume: &str) -> Value {
    world.get(VOLUME, volume)["spec"]["claimRef"]["name"].clone()
}

fn selected(world: &World) -> Value {
    world.get(CLAIM, "data")["metadata"]["annotations"][Claim::SELECTED_NODE].clone()
}

#[test]
fn a_pod_goes_where_all_its_bound_volumes_reach() {
    let volumes = [bound("zonal", |it| pinned(it, ZONE, "east")), bound("local", |it| pinned(it, HOSTNAME, "b"))];
    let mut world = world(volumes.into_iter().flatten());
    assert_eq!(world.fitting(user("db", &["zonal"])), "ab");
    world.put(user("db", &["zonal", "local"]));
    world.run(0);
    assert_eq!(world.node_of("db").unwrap(), "b");
}

#[test]
fn an_inconsistent_set_is_refused_with_its_cause() {
    let cases = [
        (claim("other", "1Gi"), r#"persistentvolumeclaim "data" not found"#),
        (claim("data", "1Gi"), "pod has unbound immediate PersistentVolumeClaims"),
        (claim("data", "1Gi").with("metadata deletionTimestamp", "2030-01-01T00:00:00Z"), r#""data" is being deleted"#),
        (bind(claim("data", "1Gi"), "gone"), r#"persistentvolume "gone" not found"#),
        (bind(claim("data", "1Gi"), "gone").with("status phase", "Lost"), r#"non-existent persistentvolume "gone""#),
    ];
    for (claim, cause) in cases {
        assert_refused(&mut world([claim]), user("db", &["data"]), cause);
    }
}

#[test]
fn a_kind_that_cannot_be_read_holds_up_only_pods_that_need_it() {
    let mut world = world([class(DRIVER), claim("data", "1Gi")]);
    world.engine.handle(Event::Unavailable(Kind::of::<Volume>(), "forbidden".into()), world.now);
    assert_refused(&mut world, user("db", &["data"]), "persistentvolumes cannot be read: forbidden");
    assert_eq!(world.fitting(pod("web", 1)), "abc");
}

#[test]
fn an_ephemeral_claim_must_exist_and_be_the_pods_own() {
    let build = inline("build", "ephemeral", json!({})).with("metadata uid", "build");
    let owned_by =
        |uid| claim("build-disk", "1Gi").with("metadata ownerReferences", [json!({"uid": uid, "controller": true})]);
    let mut world = world([class(DRIVER)]);
    assert_refused(&mut world, build.clone(), "waiting for ephemeral volume controller");
    world.put(owned_by("earlier"));
    assert_refused(&mut world, build.clone(), "was not created for pod default/build");
    world.put(owned_by("build"));
    assert_eq!(world.fitting(build), "abc");
}

#[test]
fn a_free_volume_must_meet_every_term() {
    let flaws = [
        ("spec capacity storage", json!("4Gi")),
        ("spec storageClassName", json!("other")),
        ("spec accessModes", json!(["ReadOnlyMany"])),
        ("spec volumeMode", json!("Block")),
        ("spec volumeAttributesClassName", json!("gold")),
        ("spec claimRef", json!({"namespace": "default", "name": "data", "uid": "earlier"})),
        ("metadata labels speed", json!("slow")),
        ("metadata deletionTimestamp", json!("2030-01-01T00:00:00Z")),
        ("status phase", json!("Released")),
    ];
    for (path, value) in flaws {
        let fast = |name| local(name, "5Gi", name).with("metadata labels speed", "fast");
        let wanted = claim("data", "5Gi").with("spec selector matchLabels speed", "fast");
        let mut world = world([class(MANUAL), wanted, fast("a"), fast("b").with(path, value)]);
        assert_eq!(world.fitting(user("db", &["data"])), "a", "{path}");
    }
}

#[test]
fn the_index_finds_a_free_volume_just_where_a_bound_one_would_reach() {
    let test = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
    let terms = [
        json!({"matchExpressions": [test(HOSTNAME, "In", &["a", "c"])]}),
        json!({"matchExpressions": [test(HOSTNAME, "NotIn", &["a"])]}),
        json!({"matchExpressions": [test(ZONE, "In", &["west"])]}),
        json!({"matchExpressions": [test(ZONE, "In", &["east"]), test(HOSTNAME, "In", &["b", "c"])]}),
        json!({"matchExpressions": [test("example.com/rack", "In", &["a"])]}),
        json!({"matchFields": [test("metadata.name", "In", &["b"])]}),
        json!({}),
    ];
    for (first, second) in terms.iter().flat_map(|first| terms.iter().map(move |second| (first, second))) {
        let confine =
            |volume: Value| volume.with("spec nodeAffinity required nodeSelectorTerms", json!([first, second]));
        let free = [class(MANUAL), claim("data", "1Gi"), confine(volume("free", "1Gi"))];
        let mut world = world(free.into_iter().chain(bound("taken", confine)));
        assert_eq!(world.fitting(user("db", &["data"])), world.fitting(user("db", &["taken"])), "{first} or {second}");
    }
}

#[test]
fn claims_take_the_smallest_volumes_and_the_pod_waits_until_they_are_bound() {
    let volumes = [local("huge", "50Gi", "b"), local("large", "10Gi", "b"), local("small", "2Gi", "b")];
    let mut world = world(volumes.into_iter().chain([local("alone", "50Gi", "a"), class(MANUAL)]));
    world.put_all([claim("data", "8Gi"), claim("log", "1Gi"), user("db", &["data", "log", "log"])]);
    world.run(0);
    assert_eq!(["small", "large", "huge"].map(|name| holder(&world, name)), [json!("log"), json!("data"), json!(null)]);
    for (claim, volume) in [("data", "large"), ("log", "small")] {
        assert_eq!(world.node_of("db"), None);
        world.put(bind(world.get(CLAIM, claim), volume));
        world.run(0);
    }
    assert_eq!(world.node_of("db").unwrap(), "b");
}

#[test]
fn a_reserved_volume_serves_only_pods_of_its_claim() {
    let claims = [claim("data", "1Gi"), claim("other", "1Gi")];
    let mut world = world(claims.into_iter().chain([class(MANUAL), local("disk", "1Gi", "c"), user("db", &["data"])]));
    world.engine.step(world.now);
    assert_eq!(holder(&world, "disk"), Value::Null, "nothing is written yet");
    assert_eq!(world.fitting(user("rival", &["other"])), "");
    world.put(class(DRIVER));
    assert_eq!(world.fitting(user("backup", &["data"])), "c");
}

#[test]
fn a_volume_that_another_took_first_is_left_alone() {
    let mut world =
        world([class(MANUAL), claim("data", "1Gi"), local("first", "1Gi", "a"), local("second", "2Gi", "a")]);
    let taken = world.store(world.get(VOLUME, "first").with("spec claimRef", json!({"namespace": "x", "name": "y"})));
    world.put(user("db", &["data"]));
    world.run(0);
    assert_eq!(holder(&world, "first"), "y");
    world.put(taken);
    world.run(10);
    assert_eq!(holder(&world, "second"), "data");
}

#[test]
fn provisioning_obeys_topologies_and_capacity() {
    let east = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["east"]}]}]);
    let mut world = world([class(DRIVER).with("allowedTopologies", east), claim("data", "10Gi")]);
    assert_eq!(world.fitting(user("db", &["data"])), "ab");
    world.put(object("CSIDriver", DRIVER).with("spec storageCapacity", true));
    assert_refused(&mut world, user("db", &["data"]), "2 node(s) did not have enough free storage");
    let pool = object("CSIStorageCapacity", "pool").with("storageClassName", "disks").with("capacity", "10Gi");
    for (pool, fitting) in [
        (pool.clone(), ""),
        (pool.clone().with("nodeTopology", json!({})), "ab"),
        (pool.clone().with("nodeTopology", json!({})).with("maximumVolumeSize", "9Gi"), ""),
        (pool.clone().with("nodeTopology matchLabels", json!({ZONE: "east"})), "ab"),
        (pool.with("nodeTopology matchLabels", json!({HOSTNAME: "b"})), "b"),
    ] {
        world.put(pool.clone());
        assert_eq!(world.fitting(user("db", &["data"])), fitting, "{pool}");
    }
}

/// A pod that fills its node, and waits there for its provisioner.
fn provisioning() -> (World, String) {
    let db = pod("db", 4).with("spec volumes", user("db", &["data"])["spec"]["volumes"].take());
    let mut world = world([class(DRIVER), claim("data", "1Gi"), db]);
    world.run(0);
    let node = selected(&world).as_str().unwrap().to_owned();
    assert_eq!(world.fitting(pod("web", 1)), "abc".replace(&node, ""));
    (world, node)
}

#[test]
fn a_provisioned_volume_is_awaited_even_after_its_claim() {
    let (mut world, node) = provisioning();
    world.put(bind(world.get(CLAIM, "data"), "made"));
    world.run(0);
    assert_eq!(world.node_of("db"), None);
    world.put(local("made", "1Gi", &node));
    world.run(0);
    assert_eq!(world.node_of("db"), Some(node));
}

#[test]
fn a_pod_follows_a_volume_that_was_made_elsewhere() {
    let (mut world, node) = provisioning();
    let elsewhere = if node == "a" { "b" } else { "a" };
    world.put(local("made", "1Gi", elsewhere));
    world.put(bind(world.get(CLAIM, "data"), "made"));
    world.run(0);
    world.run(10);
    assert_eq!(world.node_of("db").unwrap(), elsewhere);
}

#[test]
fn the_room_is_freed_when_the_provisioner_gives_up() {
    let (mut world, _) = provisioning();
    world.edit(CLAIM, "data", "metadata annotations", json!({}));
    world.run(0);
    assert!(world.messages["db"].contains(r#"provisioning failed for PVC "data""#), "{:?}", world.messages);
    assert_eq!(world.fitting(pod("web", 1)), "abc");
    world.run(10);
    assert!(selected(&world).is_string());
}

#[test]
fn the_wait_ends_after_the_bind_timeout() {
    let (mut world, node) = provisioning();
    world.run(599);
    assert_eq!(world.engine.stats().assumed_pods, 1);
    world.run(2);
    assert_eq!(world.engine.stats().assumed_pods, 0);
    assert_eq!(world.fitting(user("db", &["data"])), node, "the volume may still be made there");
}

#[test]
fn a_new_volume_wakes_only_the_pods_that_it_may_help() {
    let mut world = world([class(MANUAL), claim("data", "1Gi"), user("db", &["data"]), user("lost", &["absent"])]);
    assert_eq!(world.run(0), 2);
    world.put(local("foreign", "1Gi", "a").with("spec storageClassName", "other"));
    assert_eq!(world.run(10), 0);
    world.put(local("disk", "1Gi", "a"));
    assert_eq!(world.run(10), 1);
    assert_eq!(holder(&world, "disk"), "data");
}

#[test]
fn a_migrated_disk_follows_its_drivers_zone_label() {
    let old = |volume: Value| {
        let volume = volume.with("spec csi", json!(null)).with("spec gcePersistentDisk pdName", "disk");
        pinned(volume, "failure-domain.beta.kubernetes.io/zone", "east")
    };
    let mut world = world(bound("data", old));
    ["a", "b"].iter().for_each(|name| world.edit("Node", name, "metadata labels topology.gke.io/zone", "east"));
    let annotation = "metadata annotations storage.alpha.kubernetes.io/migrated-plugins";
    world.put(object("CSINode", "b").with(annotation, "kubernetes.io/aws-ebs,kubernetes.io/gce-pd"));
    assert_eq!(world.fitting(user("db", &["data"])), "b");
}
