//! What the decoder makes of pods and nodes.

use serde_json::{Value, json};

use super::*;
use crate::{AffinityRole, Amount, Node, Operator, Phase, Pod, Reason, Requirement};

const MI: Amount = 1 << 20;

fn decode(pod: &Value) -> Pod {
    Decoder::default().pod(&pod.to_string()).unwrap()
}

fn refusal(pod: &Value) -> String {
    Decoder::default().pod(&pod.to_string()).unwrap_err().0
}

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(name: &str, cpu: &str) -> Value {
    json!({"name": name, "restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}})
}

fn held(name: &str, actual: &str, allocated: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}})
}

fn cpu(spec: Value, status: Value) -> Amount {
    decode(&json!({"spec": spec, "status": status})).spec().requests.cpu
}

fn infeasible() -> Value {
    json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}])
}

#[test]
fn an_init_container_counts_with_the_sidecars_before_it() {
    let with = |init| {
        cpu(
            json!({"initContainers": init, "containers": [container("m", "1")], "overhead": {"cpu": "10m"}}),
            json!(null),
        )
    };
    assert_eq!(with(json!([sidecar("s", "2"), container("i", "4")])), 6010);
    assert_eq!(with(json!([container("i", "4"), sidecar("s", "2")])), 4010);
    assert_eq!(with(json!([container("i", "1"), sidecar("s", "2")])), 3010);
}

#[test]
fn requests_are_summed_before_they_are_rounded() {
    assert_eq!(cpu(json!({"containers": [container("a", "400u"), container("b", "400u")]}), json!({})), 1);
}

#[test]
fn a_resize_holds_the_largest_amount_unless_it_is_infeasible() {
    let spec = json!({"containers": [container("a", "5"), container("b", "1")]});
    let statuses = json!([held("b", "3", "2"), held("a", "1", "2")]);
    assert_eq!(cpu(spec.clone(), json!({"containerStatuses": statuses})), 8000);
    assert_eq!(cpu(spec.clone(), json!({"containerStatuses": statuses, "conditions": infeasible()})), 5000);
    assert_eq!(cpu(spec, json!({"conditions": infeasible()})), 6000);
    let init = json!({"initContainers": [container("i", "1")]});
    assert_eq!(cpu(init, json!({"initContainerStatuses": [held("i", "3", "1")]})), 3000);
}

#[test]
fn pod_level_requests_replace_the_containers() {
    let spec = json!({"resources": {"requests": {"cpu": "2"}}, "containers": [container("a", "1")]});
    let status = |cpu| json!({"resources": {"requests": {"cpu": cpu}}, "allocatedResources": {"cpu": cpu}});
    assert_eq!(cpu(spec.clone(), status("3")), 3000);
    let mut refused = status("1");
    refused["conditions"] = infeasible();
    assert_eq!(cpu(spec.clone(), refused), 1000);

    let pod = decode(&json!({"spec": spec}));
    let spec = pod.spec();
    assert_eq!((spec.requests.cpu, spec.padded_cpu, spec.scored_requests.cpu), (2000, 2000, 1000));
    assert_eq!((spec.requests.memory, spec.padded_memory), (0, 200 * MI));
}

#[test]
fn only_an_omitted_request_is_padded() {
    let pod = decode(&json!({"spec": {"containers": [container("zero", "0"), {"name": "bare"}]}}));
    let spec = pod.spec();
    assert_eq!((spec.requests.cpu, spec.padded_cpu, spec.padded_memory), (0, 100, 400 * MI));
    assert_eq!(spec.scored_requests.memory, 400 * MI);
}

#[test]
fn a_limit_without_a_request_is_the_request() {
    let resources = json!({"requests": {"cpu": 1}, "limits": {"cpu": 4, "a.io/gpu": 2}});
    let pod = decode(
        &json!({"spec": {"initContainers": [{"name": "i"}], "containers": [{"name": "m", "resources": resources}]}}),
    );
    assert_eq!((pod.spec().requests.cpu, pod.spec().requests.scalar("a.io/gpu")), (1000, 2));
    let extended = pod.spec().extended_requests.iter().map(|it| (it.transient, it.resources.scalar("a.io/gpu")));
    assert_eq!(extended.collect::<Vec<_>>(), [(true, 0), (false, 2)]);
}

#[test]
fn replicas_share_one_template() {
    let decoder = Decoder::default();
    let [first, second] = [1, 2].map(|n| {
        let pod = json!({
            "metadata": {"name": format!("web-{n}"), "uid": n.to_string(), "annotations": {"n": n.to_string()}},
            "spec": {
                "nodeName": format!("node-{n}"),
                "volumes": [{"name": format!("kube-api-access-{n}"), "projected": {}}],
                "containers": [{"name": format!("c{n}"), "volumeMounts": [{"name": format!("kube-api-access-{n}")}]}],
                "tolerations": [{"key": "k", "effect": "NoExecute", "tolerationSeconds": n}],
            },
        });
        decoder.pod(&pod.to_string()).unwrap()
    });
    assert!(std::ptr::eq(&*first.template, &*second.template));
    assert_eq!((first.namespace().as_str(), first.spec().scheduler_name.as_str()), ("default", "default-scheduler"));
}

#[test]
fn ports_are_those_of_containers_that_last() {
    let port = |number, ip| json!([{"hostPort": number, "hostIP": ip}, {"containerPort": 9}]);
    let mut pod = json!({"spec": {
        "initContainers": [{"ports": port(1, "")}, {"restartPolicy": "Always", "ports": port(2, "0.0.0.0")}],
        "containers": [{"ports": port(3, "::")}],
    }});
    let ports =
        |pod: &Value| decode(pod).spec().host_ports.iter().map(|it| (it.port, it.ip.is_some())).collect::<Vec<_>>();
    assert_eq!(ports(&pod), [(2, false), (3, true)]);
    pod["spec"]["hostNetwork"] = true.into();
    assert_eq!(ports(&pod), [(2, false), (9, false), (3, true), (9, false)]);
}

#[test]
fn an_image_without_a_tag_is_the_latest() {
    let containers = ["web", "host:5000/web", "web:1", "web@sha256:ab"].map(|image| json!({"image": image}));
    let pod = decode(&json!({"spec": {"containers": containers}}));
    assert_eq!(*pod.spec().images, ["web:latest", "host:5000/web:latest", "web:1", "web@sha256:ab"]);
}

#[test]
fn match_label_keys_are_merged_once() {
    let selector = |written| {
        let spread =
            json!([{"maxSkew": 1, "topologyKey": "z", "labelSelector": written, "matchLabelKeys": ["v", "absent"]}]);
        let pod = decode(&json!({"metadata": {"labels": {"v": "2"}}, "spec": {"topologySpreadConstraints": spread}}));
        pod.spec().spread[0].selector.requirements().to_vec()
    };
    assert_eq!(selector(json!({})), [Requirement::equals("v", "2")]);
    assert_eq!(
        selector(json!({"matchExpressions": [{"key": "v", "operator": "In", "values": ["2"]}]})),
        selector(json!({}))
    );
    assert!(selector(json!(null)).iter().any(|it| it.operator == Operator::In([].into())));
}

#[test]
fn an_affinity_term_means_its_own_namespace_unless_it_says_otherwise() {
    let rules = json!({
        "requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "z"}],
        "preferredDuringSchedulingIgnoredDuringExecution":
            [{"weight": 7, "podAffinityTerm": {"topologyKey": "z", "namespaceSelector": {}}}],
    });
    let pod = decode(&json!({"metadata": {"namespace": "shop"}, "spec": {"affinity": {"podAntiAffinity": rules}}}));
    let rules: Vec<_> = pod.spec().pod_affinity.iter().map(|it| (it.role, it.term.namespaces.concat())).collect();
    assert_eq!(rules, [(AffinityRole::Forbids, "shop".into()), (AffinityRole::Prefers(-7), String::new())]);
}

#[test]
fn claims_and_groups_are_named() {
    let pod = decode(&json!({
        "metadata": {"name": "db", "labels": {"scheduling.x-k8s.io/pod-group": "choir"}},
        "spec": {
            "volumes": [{"name": "tmp", "ephemeral": {}}, {"name": "x", "persistentVolumeClaim": {"claimName": "data"}}],
            "resourceClaims": [{"name": "a", "resourceClaimName": "shared"}, {"name": "b"}, {"name": "c"}, {"name": "d"}],
        },
        "status": {"resourceClaimStatuses": [{"name": "b", "resourceClaimName": "db-b"}, {"name": "c"}]},
    }));
    let claims: Vec<_> = pod.template.claims.iter().map(|it| (&*it.name, it.ephemeral)).collect();
    assert_eq!(claims, [("db-tmp", true), ("data", false)]);
    let devices: Vec<_> = pod.template.device_claims.iter().map(|it| (it.name.as_deref(), it.generated)).collect();
    assert_eq!(devices, [(Some("shared"), false), (Some("db-b"), true), (None, true)]);
}

#[test]
fn the_status_is_read() {
    let pod = decode(&json!({
        "metadata": {"resourceVersion": "12", "deletionTimestamp": "2030-01-01T00:00:00Z"},
        "status": {"phase": "Running", "startTime": "1970-01-01T00:01:00Z", "conditions": [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no \"room\""},
            {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"},
        ]},
    }));
    assert_eq!(
        (pod.version, pod.phase, pod.started, pod.terminating, pod.preempted),
        (12, Phase::Running, Some(60), true, true)
    );
    assert_eq!(pod.condition.map(|it| (it.reason, it.message)), Some((Reason::Unschedulable, "no \"room\"".into())));
}

#[test]
fn newer_fields_need_features_or_are_faults() {
    let containers = json!([{"restartPolicyRules": [{"action": "RestartAllContainers"}]}]);
    let pod = decode(
        &json!({"spec": {"hostNetwork": true, "hostUsers": false, "containers": containers, "workloadRef": {}}}),
    );
    assert_eq!(
        *pod.spec().required_features,
        ["RestartAllContainersOnContainerExits", "UserNamespacesHostNetworkSupport"]
    );
    assert_eq!(pod.spec().fault.as_deref(), Some("spec.workloadRef is not supported"));
}

#[test]
fn an_error_names_the_field_the_value_and_the_cause() {
    let term = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    let cases = [
        (
            json!({"containers": [container("a", "lots")]}),
            "spec.containers[0].resources.requests.cpu: \"lots\" is not a q",
        ),
        (json!({"overhead": {"cpu": -1}}), "spec.overhead.cpu: -1 is negative"),
        (
            json!({"nodeSelector": {"ssd": true}}),
            "spec.nodeSelector.ssd: invalid type: boolean `true`, expected a string",
        ),
        (json!({"affinity": affinity}), "matchExpressions[0]: the operator \"Near\" is not one of"),
        (json!({"topologySpreadConstraints": [{"topologyKey": "z"}]}), "[0].maxSkew: 0 is less than 1"),
    ];
    for (spec, expected) in cases {
        let error = refusal(&json!({"spec": spec}));
        assert!(error.contains(expected) && !error.contains(" at line "), "{error}");
    }
}

#[test]
fn a_bound_pod_that_cannot_be_read_takes_all_the_room() {
    let containers = json!([{"ports": [{"hostPort": 80}], "resources": {"requests": {"a.io/gpu": "lots"}}}]);
    let mut pod = json!({"metadata": {"name": "odd", "uid": "u", "labels": 7}, "spec": {"priority": 5, "containers": containers}});
    let salvage = |pod: &Value| Decoder::default().salvage_pod(&pod.to_string(), &DecodeError(refusal(pod)));
    assert_eq!(salvage(&pod).unwrap().spec().requests.cpu, 0);

    pod["spec"]["nodeName"] = "a".into();
    let bound = salvage(&pod).unwrap();
    let spec = bound.spec();
    assert_eq!(
        (bound.uid.as_str(), bound.node.as_deref(), spec.priority, spec.host_ports.len()),
        ("u", Some("a"), 5, 1)
    );
    assert!(spec.requests.memory > 1 << 63 && spec.requests.scalar("a.io/gpu") > 1 << 63);
    assert!(spec.fault.as_ref().unwrap().contains("metadata.labels"));

    pod["metadata"]["resourceVersion"] = true.into();
    assert_eq!(salvage(&pod).unwrap().uid.as_str(), "u");
    pod["metadata"] = json!({"name": 7});
    assert!(salvage(&pod).is_none());
}

#[test]
fn a_node_offers_its_allocatable_or_else_its_capacity() {
    let node = |status| -> Node {
        Decoder::default()
            .node(&json!({"metadata": {"name": "a"}, "spec": null, "status": status}).to_string())
            .unwrap()
    };
    let capacity = json!({"cpu": 4, "pods": "110"});
    let plain = node(
        json!({"capacity": capacity, "images": [{"names": ["b", "a"], "sizeBytes": 1}, {"names": ["a"]}, {"names": null}]}),
    );
    assert_eq!((plain.allocatable.cpu, plain.max_pods, plain.allocatable.scalars()), (4000, 110, &[][..]));
    assert_eq!(plain.images.iter().map(|it| (&*it.name, it.bytes)).collect::<Vec<_>>(), [("a", 1), ("b", 1)]);
    assert_eq!(node(json!({"capacity": capacity, "allocatable": {"cpu": "3.5"}})).allocatable.cpu, 3500);
}

#[test]
fn annotations_and_json_are_kept_only_on_request() {
    let json = json!({"metadata": {"name": "a", "annotations": {"k": "v"}}}).to_string();
    let keeping = Decoder { annotations: true, pod_json: true, ..Decoder::default() };
    let [lean, full] = [Decoder::default(), keeping].map(|decoder| decoder.pod(&json).unwrap());
    assert!(lean.template.annotations.is_empty() && lean.json.is_none());
    assert_eq!((full.template.annotations.get("k").unwrap().as_str(), full.json.unwrap().get()), ("v", &*json));
}

#[test]
fn a_pod_says_whether_and_when_it_ends() {
    let times = |spec: Value| {
        let pod = decode(&json!({"spec": spec}));
        let spec = pod.spec();
        (spec.ends_by_itself, spec.active_deadline.map(|it| it.as_secs()), spec.grace_period.as_secs())
    };
    assert_eq!(times(json!({})), (false, None, 30));
    assert_eq!(times(json!({"restartPolicy": "Always", "terminationGracePeriodSeconds": 0})), (false, None, 0));
    assert_eq!(times(json!({"restartPolicy": "OnFailure", "activeDeadlineSeconds": 60})), (true, Some(60), 30));
    let extreme =
        json!({"restartPolicy": "Never", "activeDeadlineSeconds": i64::MAX, "terminationGracePeriodSeconds": -5});
    assert_eq!(times(extreme), (true, Some(u32::MAX.into()), 1));
}
