//! The claims of new pods.

use crate::*;

const WANTED: &str = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}";

pub fn default_class() -> String {
    let metadata = "fast, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}";
    object(
        "storage.k8s.io/v1",
        "StorageClass",
        metadata,
        "provisioner: disk.example.com, volumeBindingMode: WaitForFirstConsumer",
    )
}

fn volume(node: &str, class: &str, size: &str) -> String {
    let term = format!("{{matchExpressions: [{{key: kubernetes.io/hostname, operator: In, values: [{node}]}}]}}");
    let spec = format!(
        "spec: {{storageClassName: {class}, accessModes: [ReadWriteOnce], capacity: {{storage: {size}}},
                 local: {{path: /disk}}, nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}}}"
    );
    object("v1", "PersistentVolume", &format!("on-{node}"), &spec)
}

fn database(class: &str) -> String {
    let claims =
        format!("replicas: 3, volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {{{class} {WANTED}}}}}],");
    workload("StatefulSet", "db", &claims, &needs("1"))
}

/// A node with one device, and a template that claims one.
pub fn device_node(name: &str) -> [String; 4] {
    let api = "resource.k8s.io/v1";
    let slice = format!(
        "spec: {{driver: d.example.com, nodeName: {name}, pool: {{name: {name}, generation: 1, resourceSliceCount: 1}}, devices: [{{name: g}}]}}"
    );
    let template = "spec: {spec: {devices: {requests: [{name: one, exactly: {deviceClassName: gpu}}]}}}";
    [
        node(name, 8),
        object(api, "ResourceSlice", name, &slice),
        object(api, "DeviceClass", "gpu", "spec: {}"),
        object(api, "ResourceClaimTemplate", "gpu", template),
    ]
}

pub fn wants_device() -> String {
    format!("resourceClaims: [{{name: card, resourceClaimTemplateName: gpu}}], {}", needs("1"))
}

#[test]
fn claims_get_the_default_class_unless_they_refuse_it() {
    let provisioned = simulate(&[node("a", 8), database(""), default_class()]);
    assert_eq!(provisioned.counts(), [3, 0]);
    assert_eq!(provisioned.0["warnings"], json!([]));
    simulate(&[node("a", 8), database("volumeName: absent,"), default_class()]).says("claims but no volumes");
    let answer = simulate(&[node("a", 8), database("storageClassName: '',"), default_class()]);
    assert_eq!(answer.counts(), [0, 3]);
    answer.says("claims but no volumes");
}

#[test]
fn immediate_claims_take_the_smallest_volumes_that_serve() {
    let nodes = ["a", "b", "c", "d"].map(|name| node(name, 8));
    let volumes = [
        volume("a", "manual", "9Gi"),
        volume("b", "manual", "1Gi"),
        volume("c", "manual", "2Gi"),
        volume("d", "other", "2Gi"),
    ];
    let answer = simulate(&[&nodes[..], &volumes, &[database("storageClassName: manual,")]].concat());
    assert_eq!(answer.places(), "db-0:c db-1:a db-2:-");
    answer.says("no volume in the input serves default/data-db-2");
}

#[test]
fn a_claim_and_a_volume_that_name_each_other_must_still_agree() {
    let place = |volume: String, spec: &str| {
        let claim = object("v1", "PersistentVolumeClaim", "data", &format!("spec: {{{spec} {WANTED}}}"));
        let user = format!("volumes: [{{name: v, persistentVolumeClaim: {{claimName: data}}}}], {}", needs("1"));
        simulate(&[node("a", 8), volume, claim, pod("p", &user)]).places()
    };
    let named = |class, size| place(volume("a", class, size), "storageClassName: manual, volumeName: on-a,");
    assert_eq!([named("manual", "2Gi"), named("manual", "1Gi"), named("other", "2Gi")], ["p:a", "p:-", "p:-"]);
    let kept = |size| {
        let reference = "claimRef: {namespace: default, name: data}, local:";
        place(volume("a", "other", size).replace("local:", reference), "storageClassName: manual,")
    };
    assert_eq!([kept("2Gi"), kept("1Gi")], ["p:a", "p:-"]);
}

#[test]
fn a_pending_volume_serves_a_claim_and_a_released_one_does_not() {
    let claim = object("v1", "PersistentVolumeClaim", "data", &format!("spec: {{storageClassName: manual, {WANTED}}}"));
    let user = format!("volumes: [{{name: v, persistentVolumeClaim: {{claimName: data}}}}], {}", needs("1"));
    let place = |phase| {
        let volume = volume("a", "manual", "2Gi").replacen("spec:", &format!("status: {{phase: {phase}}}, spec:"), 1);
        simulate(&[node("a", 8), volume, claim.clone(), pod("p", &user)]).places()
    };
    assert_eq!(["Pending", "Released"].map(place), ["p:a", "p:-"]);
}

#[test]
fn a_limit_range_bounds_the_size_of_new_claims() {
    let answer = |bound| {
        let rules = format!("spec: {{limits: [{{type: PersistentVolumeClaim, {bound}}}]}}");
        simulate(&[node("a", 8), database(""), default_class(), object("v1", "LimitRange", "sizes", &rules)])
    };
    let bounds = ["max: {storage: 2Gi}", "max: {storage: 1Gi}", "min: {storage: 3Gi}"];
    assert_eq!(bounds.map(|bound| answer(bound).counts()), [[3, 0], [0, 3], [0, 3]]);
    answer(bounds[1]).says("would refuse 3 claims: default/data-db-0 breaks LimitRange");
}

#[test]
fn a_stored_claim_keeps_its_volume_under_a_manifest() {
    let claim = |metadata, spec| object("v1", "PersistentVolumeClaim", metadata, &format!("spec: {{{spec} {WANTED}}}"));
    let answer = simulate(&[
        node("a", 64),
        node("b", 1),
        default_class(),
        volume("b", "fast", "2Gi"),
        claim("data-db-0, uid: u, annotations: {pv.kubernetes.io/bind-completed: 'yes'}", "volumeName: on-b,"),
        claim("data-db-0", ""),
        database(""),
    ]);
    assert_eq!(answer.places(), "db-0:b db-1:a db-2:a");
}

#[test]
fn only_new_pods_get_their_ephemeral_claims_made() {
    let spec =
        format!("volumes: [{{name: tmp, ephemeral: {{volumeClaimTemplate: {{spec: {{{WANTED}}}}}}}}}], {}", needs("1"));
    let answer =
        simulate(&[node("a", 8), default_class(), pod("p", &spec), pod("q", &spec), pod("stored, uid: u", &spec)]);
    assert_eq!(answer.places(), "p:a q:a stored:-");
}

#[test]
fn each_replica_gets_a_device_claim_of_its_own() {
    let trainers = workload("Job", "train", "parallelism: 2,", &wants_device());
    assert_eq!(simulate(&[&device_node("a")[..], &[trainers]].concat()).places(), "train-0:a train-1:-");
}

#[test]
fn a_pod_gets_its_device_claim_or_names_the_missing_template() {
    for waiting in [pod("p", &wants_device()), pod("p, uid: u", &wants_device())] {
        let answer = simulate(&[node("a", 8), waiting.clone()]);
        assert_eq!(answer.places(), "p:-");
        answer.says(r#"no ResourceClaimTemplate \"gpu\" of namespace default"#);
        assert_eq!(simulate(&[&[waiting], &device_node("a")[..]].concat()).places(), "p:a");
    }
}
