//! A pod or a node that a real server sends in Protobuf must be read as it is from the same server's JSON.

use std::collections::BTreeSet;

use http::Request;
use http::header::ACCEPT;
use serde_json::{Value, json};
use stowage_e2e::{Cluster, Object, Options, node, pod, runtime};
use stowage_scheduler::model::Decoder;
use stowage_scheduler::model::decode::protobuf::{Fields, NODE, POD};

use crate::parity::generate::Generator;

#[test]
fn both_encodings_give_the_same_pods_and_nodes() {
    let cluster = Cluster::start(Options {
        feature_gates: "ContainerRestartRules=true,DRAExtendedResource=true".into(),
        // It would refuse the pods for their classes, which do not exist.
        apiserver_flags: vec!["--disable-admission-plugins=Priority".into()],
        without_controllers: true,
        ..Options::default()
    });
    let api = cluster.in_namespace("both");
    let mut generator = Generator::new(1);
    api.create_all(generator.nodes());
    api.create_many((0..100).map(|number| generator.pending_pod(&format!("pod-{number}"))));
    let cordoned = json!({"unschedulable": true, "taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}]});
    let images = json!({"images": [{"names": ["app:1", "app@sha256:1"], "sizeBytes": 1_u64 << 40}]});
    api.create(node("rare", "1500m", "1Gi").with(json!({"spec": cordoned, "status": images})));
    api.create(pod_with_rare_fields());
    api.patch_status("Pod", "rare", rare_status());
    api.delete("Pod", "rare");
    api.create(pod("gated", "1").with(json!({"spec": {"schedulingGates": [{"name": "quota"}]}})));
    api.create(pod("nominated", "1"));
    api.patch_status("Pod", "nominated", json!({"nominatedNodeName": "rare"}));

    let decoder = Decoder { annotations: true, quota_use: true, ..Decoder::default() };
    let mut compared = BTreeSet::new();
    for (kind, schema) in [("Pod", POD), ("Node", NODE)] {
        let read = |json: &str| match kind {
            "Pod" => format!("{:#?}", decoder.pod(json).unwrap()),
            _ => format!("{:#?}", decoder.node(json).unwrap()),
        };
        for object in api.list(kind) {
            let request = Request::get(api.path(kind, object.name()));
            let request = request.header(ACCEPT, "application/vnd.kubernetes.protobuf").body(Vec::new().into());
            let reply =
                async { api.endpoint().client().send(request.unwrap()).await?.into_body().collect_bytes().await };
            let envelope = runtime().block_on(reply).unwrap();
            let message = Fields::of(envelope.strip_prefix(b"k8s\0").unwrap()).bytes(2).unwrap();
            let rewritten = schema.to_json(message, &mut Vec::new()).unwrap().to_owned();
            assert_eq!(read(&rewritten), read(&object.to_string()), "{object}");
            assert_is_part_of(&rewritten.parse().unwrap(), &object, "", &mut compared);
        }
    }
    let rare = ["diskURI", "monitors", "hostIP", "action", "deletionTimestamp", "allocatedResources", "sizeBytes"];
    assert!(rare.iter().all(|field| compared.contains(*field)), "{compared:?}");
}

/// A wrong number shows here even if the decoder makes nothing of the value.
fn assert_is_part_of(part: &Value, whole: &Value, name: &str, compared: &mut BTreeSet<String>) {
    compared.insert(name.to_owned());
    match part {
        Value::Object(fields) => fields.iter().for_each(|(key, it)| assert_is_part_of(it, &whole[key], key, compared)),
        Value::Array(items) => {
            assert_eq!(Some(items.len()), whole.as_array().map(Vec::len), "{name}");
            (0..).zip(items).for_each(|(at, item)| assert_is_part_of(item, &whole[at], name, compared));
        }
        // Go's JSON leaves out a zero.
        _ => assert!(part == whole || (whole.is_null() && (part == 0 || part == false)), "{name}: {part} for {whole}"),
    }
}

/// What the generator never sets.
fn pod_with_rare_fields() -> Value {
    let disk = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/d";
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let volumes = json!([
        {"name": "a", "gcePersistentDisk": {"pdName": "gce", "readOnly": true}},
        {"name": "b", "awsElasticBlockStore": {"volumeID": "ebs", "readOnly": true}},
        {"name": "c", "iscsi": {"targetPortal": "p", "iqn": "iqn.2001-04.com.example:disk", "lun": 1, "readOnly": true}},
        {"name": "d", "rbd": {"monitors": ["m1", "m2"], "image": "rbd", "pool": "fast", "readOnly": true}},
        {"name": "e", "cinder": {"volumeID": "cinder", "readOnly": true}},
        {"name": "f", "azureDisk": {"diskName": "d", "diskURI": disk, "kind": "Managed", "readOnly": true}},
        {"name": "g", "portworxVolume": {"volumeID": "portworx", "readOnly": true}},
        {"name": "h", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "i", "ephemeral": {"volumeClaimTemplate": claim}},
    ]);
    let container = json!({
        "name": "main", "image": "app",
        "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "2", "example.com/gpu": "1"}},
        "ports": [{"containerPort": 80, "hostPort": 80, "hostIP": "10.0.0.1", "protocol": "UDP"}],
        "volumeMounts": [{"name": "h", "mountPath": "/data"}],
        "restartPolicy": "Never",
        "restartPolicyRules": [{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}],
    });
    let expressions = json!([{"key": "tier", "operator": "NotIn", "values": ["", "b"]}]);
    let term = json!({
        "topologyKey": "zone", "labelSelector": {}, "namespaces": ["a", "b"],
        "namespaceSelector": {"matchLabels": {"team": ""}, "matchExpressions": expressions},
    });
    let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["rare"]}]});
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "1", "controller": true});
    pod("rare", "1").with(json!({
        "metadata": {
            "labels": {"hash": "1"}, "annotations": {"note": "\"é\"\n<\u{1}>"},
            "ownerReferences": [owner], "finalizers": ["example.com/keep"],
        },
        "spec": {
            "nodeName": "rare", "hostNetwork": true, "hostUsers": true, "priority": -7, "preemptionPolicy": "Never",
            "restartPolicy": "OnFailure", "activeDeadlineSeconds": 90, "terminationGracePeriodSeconds": 0,
            "containers": [container], "volumes": volumes, "resources": {"requests": {"cpu": "3"}},
            "initContainers": [{"name": "side", "image": "side", "restartPolicy": "Always"}],
            "resourceClaims": [
                {"name": "named", "resourceClaimName": "shared"},
                {"name": "made", "resourceClaimTemplateName": "gpu"},
            ],
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [by_name]}},
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]},
            },
            "topologySpreadConstraints": [{
                "maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "minDomains": 3,
                "labelSelector": {}, "matchLabelKeys": ["hash"], "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor",
            }],
        },
    }))
}

fn rare_status() -> Value {
    let held = |name| json!([{"name": name, "allocatedResources": {"cpu": "4"}, "resources": {"requests": {"memory": "5Gi"}}}]);
    let mapping = json!({"containerName": "main", "resourceName": "example.com/gpu", "requestName": "first"});
    json!({
        "phase": "Running", "startTime": "2030-01-31T12:00:00Z",
        "conditions": [
            {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"},
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node"},
        ],
        "containerStatuses": held("main"), "initContainerStatuses": held("side"),
        "resourceClaimStatuses": [{"name": "made", "resourceClaimName": "rare-made"}],
        "extendedResourceClaimStatus": {"resourceClaimName": "rare-extended", "requestMappings": [mapping]},
    })
}
