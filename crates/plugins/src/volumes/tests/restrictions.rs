use super::*;

#[test]
fn inline_disks_conflict_by_the_rules_of_their_kind() {
    let rbd = |monitors: &[&str]| json!({"image": "one", "monitors": monitors});
    let read_only = |source: Value| source.with("readOnly", true);
    let (gce, ebs) = (json!({"pdName": "one"}), read_only(json!({"volumeID": "one"})));
    let cases = [
        ("gcePersistentDisk", gce.clone(), read_only(gce.clone()), true),
        ("gcePersistentDisk", read_only(gce.clone()), read_only(gce.clone()), false),
        ("gcePersistentDisk", gce, json!({"pdName": "two"}), false),
        ("awsElasticBlockStore", ebs.clone(), ebs, true),
        ("iscsi", json!({"iqn": "one", "lun": 0}), json!({"iqn": "one", "lun": 1}), true),
        ("rbd", rbd(&["x", "y"]), rbd(&["y"]).with("pool", "rbd"), true),
        ("rbd", rbd(&["x"]), rbd(&["y"]), false),
        ("rbd", rbd(&["x"]), rbd(&["x"]).with("pool", "other"), false),
        ("cinder", json!({"volumeID": "one"}), json!({"volumeID": "one"}), false),
    ];
    for (kind, held, wanted, conflicts) in cases {
        let mut world = world([inline("first", kind, held.clone()).with("spec nodeName", "a")]);
        let fitting = world.fitting(inline("second", kind, wanted.clone()));
        assert_eq!(fitting, if conflicts { "bc" } else { "abc" }, "{held} and {wanted}");
    }
}

#[test]
fn a_read_write_once_pod_claim_serves_one_pod_at_a_time() {
    let mut world = world(bound("data", |volume| volume));
    world.edit(CLAIM, "data", "spec accessModes", ["ReadWriteOncePod"]);
    world.put_all([user("first", &["data"]), user("second", &["data"])]);
    world.run(0);
    assert!(
        world.messages["second"].contains("3 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod")
    );

    let preemption = world.explain(user("urgent", &["data"]).with("spec priority", 1)).preemption.unwrap();
    assert_eq!((preemption.victims.len(), &*preemption.victims[0].name), (1, "first"));

    world.delete("Pod", "first");
    world.run(10);
    assert!(world.node_of("second").is_some());
}
