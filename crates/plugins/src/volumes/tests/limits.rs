use super::*;

const EBS: &str = "ebs.csi.aws.com";

/// Node a takes one volume and the others none. The claims `old` and `new` are bound.
fn one_slot(driver: &str) -> World {
    let claims = ["old", "new"].map(|name| bound(name, |volume| volume.with("spec csi driver", driver)));
    world([limit("a", driver, 1), limit("b", driver, 0), limit("c", driver, 0)].into_iter().chain(claims.concat()))
}

fn on_a(pod: Value) -> Value {
    pod.with("spec nodeName", "a")
}

#[test]
fn only_a_volume_that_the_node_lacks_counts() {
    let mut world = one_slot(DRIVER);
    assert_eq!(world.fitting(user("db", &["old", "old"])), "a");
    assert_refused(&mut world, user("db", &["old", "new"]), "3 node(s) exceed max volume count");
    world.put(on_a(user("tenant", &["old"])));
    assert_eq!(world.fitting(user("db", &["new"])), "");
    world.put(limit("a", DRIVER, 0));
    assert_eq!(world.fitting(user("backup", &["old"])), "a");
}

#[test]
fn volumes_with_one_handle_are_one_even_across_namespaces() {
    let mut world = one_slot(DRIVER);
    world.put(bind(claim("theirs", "1Gi"), "old").with("metadata namespace", "other"));
    world.put(on_a(user("tenant", &["theirs"])).with("metadata namespace", "other"));
    assert_eq!(world.fitting(user("db", &["new"])), "");
    world.edit(VOLUME, "new", "spec csi volumeHandle", "old");
    assert_eq!(world.fitting(user("db", &["new"])), "a");
}

#[test]
fn an_attachment_counts_while_it_and_its_volume_exist() {
    let spec = json!({"attacher": DRIVER, "nodeName": "a", "source": {"persistentVolumeName": "old"}});
    for kind in ["VolumeAttachment", VOLUME] {
        let mut world = one_slot(DRIVER);
        world.put_all([object("VolumeAttachment", "old").with("spec", spec.clone()), user("db", &["new"])]);
        world.run(0);
        assert_eq!(world.node_of("db"), None);
        assert_eq!(world.fitting(user("restarted", &["old"])), "a");
        world.delete(kind, "old");
        world.run(10);
        assert_eq!(world.node_of("db").unwrap(), "a");
    }
}

#[test]
fn an_unbound_claim_counts_once_for_its_provisioner() {
    for (provisioner, driver) in [(DRIVER, DRIVER), ("kubernetes.io/aws-ebs", EBS)] {
        let mut world = one_slot(driver);
        world.put_all([class(provisioner), claim("data", "1Gi"), user("db", &["data"])]);
        world.run(0);
        assert_eq!(world.fitting(user("other", &["new"])), "");
        assert_eq!(world.fitting(user("backup", &["data"])), "a");
    }
}

#[test]
fn in_tree_disks_count_for_their_csi_driver() {
    let mut world = one_slot(EBS);
    world.put(on_a(inline("tenant", "awsElasticBlockStore", json!({"volumeID": "aws://east/old"}))));
    assert_eq!(world.fitting(user("db", &["new"])), "");
    assert_eq!(world.fitting(user("db", &["old"])), "a");
    world.put(world.get(VOLUME, "new").with("spec csi", json!(null)).with("spec awsElasticBlockStore volumeID", "old"));
    assert_eq!(world.fitting(user("db", &["new"])), "a");
}

#[test]
fn a_driver_can_ask_to_be_installed() {
    let mut world = world(bound("data", |volume| volume));
    world.put_all([
        limit("a", "other.example.com", 1),
        object("CSINode", "b").with("spec drivers", [json!({"name": DRIVER})]),
    ]);
    assert_eq!(world.fitting(user("db", &["data"])), "abc");
    world.put(object("CSIDriver", DRIVER).with("spec preventPodSchedulingIfMissing", true));
    assert_eq!(world.fitting(user("db", &["data"])), "b");
    world.delete("CSINode", "b");
    assert_refused(&mut world, user("db", &["data"]), "3 disk.example.com CSI driver is not installed on the node");
}
