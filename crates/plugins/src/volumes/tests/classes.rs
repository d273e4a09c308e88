use stowage_engine::ClassExplanation;

use super::*;

fn replica(name: &str, kind: &str, claims: &[&str]) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": "db", "uid": "db", "controller": true});
    user(name, claims).with("metadata ownerReferences", [owner])
}

fn zonal(name: &str, zone: &str) -> [Value; 2] {
    bound(name, |volume| pinned(volume, ZONE, zone))
}

fn class_of(world: &mut World, pod: &str) -> ClassExplanation {
    world.explain(world.get("Pod", pod)).class
}

fn sharers(class: &ClassExplanation, plugin: &str) -> usize {
    class.columns.iter().find(|column| column.plugin == plugin).unwrap().shared_with
}

#[test]
fn replicas_that_share_a_claim_are_one_class() {
    let mut world = world(zonal("data", "east"));
    world.put_all(["x", "y", "z"].map(|name| replica(name, "ReplicaSet", &["data"])));
    let class = class_of(&mut world, "x");
    assert_eq!((class.compared, class.classmates), (2, 2));
}

#[test]
fn replicas_with_their_own_claims_are_a_class_each_and_share_columns_by_content() {
    let mut world = world([limit("a", DRIVER, 8)]);
    for (name, zone) in [("x", "east"), ("y", "east"), ("z", "west")] {
        world.put_all(zonal(name, zone));
        world.put(replica(name, "StatefulSet", &[name]));
    }
    let class = class_of(&mut world, "x");
    assert_eq!((class.compared, class.classmates), (2, 0));
    assert_eq!((sharers(&class, "VolumeBinding"), sharers(&class, "NodeVolumeLimits")), (1, 2));
}

#[test]
fn more_replicas_build_no_more_columns() {
    let columns_built = |replicas: usize| {
        let mut world = world([limit("a", DRIVER, 100), limit("b", DRIVER, 100), limit("c", DRIVER, 100)]);
        for number in 0..replicas {
            let name = &*format!("db-{number}");
            world.put_all(zonal(name, ["east", "west"][number % 2]));
            world.put(replica(name, "StatefulSet", &[name]).with("spec containers", [json!({"name": "main"})]));
        }
        world.run(0);
        let stats = world.engine.stats();
        assert_eq!(stats.placed_pods, replicas);
        (stats.columns, stats.totals.column_misses)
    };
    assert_eq!(columns_built(100), columns_built(10));
}

#[test]
fn a_claim_recreated_under_its_name_makes_a_new_class() {
    let mut world = world(zonal("data", "east"));
    world.put(replica("db", "StatefulSet", &["data"]));
    let before = class_of(&mut world, "db").claims;
    world.delete(CLAIM, "data");
    world.put_all(zonal("data", "west"));
    assert_ne!(class_of(&mut world, "db").claims, before);
    world.run(0);
    assert_eq!(world.node_of("db").unwrap(), "c");
}

#[test]
fn the_order_of_a_pods_volumes_does_not_matter() {
    let labelled = bound("log", |volume| pinned(volume, HOSTNAME, "a").with("metadata labels", json!({ZONE: "east"})));
    let mut world = world([zonal("data", "east"), labelled, [claim("small", "1Gi"), claim("large", "2Gi")]].concat());
    world.put_all([class(DRIVER), limit("a", DRIVER, 8)]);
    world.put(replica("x", "ReplicaSet", &["data", "log", "small", "large"]));
    world.put(replica("y", "ReplicaSet", &["large", "small", "log", "data"]));
    assert_eq!(class_of(&mut world, "x").classmates, 1);
}
