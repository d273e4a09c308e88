//! Input that is refused, or warned of.

use std::fs;

use crate::*;

#[test]
fn a_refusal_names_the_file_the_object_the_field_and_the_value() {
    let cases = [
        (pod("p", &needs("2GB")), "Pod default/p: spec.containers[0].resources.requests.cpu: \"2GB\""),
        (
            workload("CronJob", "c", "", &needs("-1")),
            "CronJob default/c: spec.jobTemplate.spec.template.spec.containers[0]",
        ),
        (
            workload("Deployment", "d", "replicas: -2,", &needs("1")),
            "Deployment default/d: spec.replicas: invalid value: integer `-2`",
        ),
        (
            workload("Deployment", "d", "replicas: 2000000000,", &needs("1")),
            "Deployment default/d: its 2000000000 replicas",
        ),
        (workload("Deployment", "d", "", ""), "Deployment default/d: spec.template.spec.containers: a pod needs"),
        (
            pod("p", &format!("tolerations: all, {}", needs("1"))),
            "Pod default/p: spec.tolerations: invalid type: string \"all\"",
        ),
        (
            pod("p", &format!("nodeSelector: {{gpu: true}}, {}", needs("1"))),
            "Pod default/p: spec.nodeSelector.gpu: invalid type: boolean `true`, expected a string: put it in quotes",
        ),
        (
            object("extensions/v1beta1", "Deployment", "d", ""),
            "extensions/v1beta1 Deployment cannot be read: write it as apps/v1 Deployment",
        ),
        (object("v1", "Pod.", "p", ""), "kind: \"Pod.\" is not"),
        (
            object("v1", "LimitRange", "l", "spec: {limits: [{max: {cpu: lots}}]}"),
            "LimitRange default/l: spec.limits[0].max.cpu: \"lots\"",
        ),
    ];
    for (document, words) in cases {
        let refusal = try_simulation(&["# first".into(), document], &WhatIf::default()).err().unwrap().to_string();
        assert!(refusal.starts_with(&format!("in.yaml:3: {words}")), "{refusal}");
    }
}

#[test]
fn a_patch_is_refused_before_or_after_its_workload_and_a_stored_object_is_not() {
    let whole = workload("Deployment", "web", "", &needs("1"));
    let no_selector = format!("spec: {{template: {{spec: {{{}}}}}}}", needs("1"));
    let patches = [
        (object("apps/v1", "Deployment", "web", "spec: {replicas: 0}"), "spec.selector"),
        (object("apps/v1", "StatefulSet", "web", &no_selector), "spec.selector"),
        (object("batch/v1", "CronJob", "web", "spec: {suspend: true}"), "jobTemplate.spec.template.spec.containers"),
        (workload("Job", "web", "", "containers: [{name: main}]"), "spec.template.spec.containers[0].image"),
        (
            workload("DaemonSet", "web", "", &format!("initContainers: [{{}}], {}", needs("1"))),
            "initContainers[0].image",
        ),
    ];
    for (patch, field) in patches {
        for documents in [[whole.clone(), patch.clone()], [patch, whole.clone()]] {
            let refusal = try_simulation(&documents, &WhatIf::default()).err().unwrap().to_string();
            assert!(refusal.contains(field) && refusal.contains("kubectl kustomize"), "{refusal}");
        }
    }
    let stored = workload("Deployment", "web, uid: u", "", "containers: [{name: main}]");
    let controller = object("v1", "ReplicationController", "old", &no_selector);
    assert_eq!(simulate(&[node("a", 1), stored, controller]).counts(), [2, 0]);
}

#[test]
fn a_scheduler_that_nothing_else_names_is_warned_of() {
    let naming = |scheduler: &str| format!("schedulerName: {scheduler}, {}", needs("1"));
    let running = pod("running", &format!("nodeName: a, {}", naming("volcano")));
    let warnings = |scheduler| {
        let documents = [node("a", 2), running.clone(), workload("Job", "j", "", &naming(scheduler))];
        simulate(&documents).0["warnings"].to_string()
    };
    assert_eq!(["stowage", "default-scheduler", "volcano"].map(warnings), ["[]"; 3]);
    assert!(warnings("stowge").contains("stowge"));
}

#[test]
fn many_workloads_share_the_limit_on_pods() {
    let workloads = ["a", "b"].map(|name| workload("StatefulSet", name, "replicas: 600000,", &needs("1")));
    assert!(try_simulation(&workloads, &WhatIf::default()).err().unwrap().to_string().contains("limit of 1000000"));
}

#[test]
fn whatever_could_make_the_answer_wrong_is_warned_of() {
    let template = format!("spec: {{template: {{spec: {{{}}}}}}}", needs("1"));
    let cases = [
        (vec![pod("p", &needs("1"))], "pods but no nodes"),
        (vec![node("a", 1), pod("p", &format!("nodeName: gone, {}", needs("1")))], "lacks the node of 1 pod"),
        (
            vec![pod("p", "containers: [{name: a, image: i, resources: {request: {cpu: 9}}}]")],
            "in.yaml:1: spec.containers[].resources.request is not",
        ),
        (
            vec![workload("Deployment", "d", "nodeSelector: {a: b},", &needs("1"))],
            "in.yaml:1: spec.nodeSelector is not",
        ),
        (vec![pod("p", &format!("affinity: [{{podAffinity: {{}}}}], {}", needs("1")))], "spec.affinity.[0] is not"),
        (vec![node_with("a", 1, "spec: {taints: [{key: k, effect: noschedule}]},")], "a taint of a was ignored"),
        (vec![workload("Job", "j", "replicas: 9,", &needs("1"))], "in.yaml:1: spec.replicas is not"),
        (vec![workload("Job", "j", "", &format!("nodeName: a, {}", needs("1")))], "names the node of 1 new pod"),
        (vec![object("apps/v1", "Deploymnet", "d", "")], "no kind Deploymnet"),
        (vec![object("example.com/v1", "Rollout", "r", &template)], "pods of Rollout.example.com are left out"),
        (vec![object("example.com/v1", "Database", "d", "spec: {instances: 3}")], "pods of Database.example.com"),
        (
            vec![object(
                "example.com/v1",
                "Search",
                "s",
                "spec: {sets: [{count: 3, resources: {requests: {cpu: 8}}}]}",
            )],
            "pods of Search.example.com",
        ),
        (vec![object("kustomize.config.k8s.io/v1beta1", "Kustomization", "k", "")], "kubectl kustomize"),
        (vec![autoscaler("h", "Deployment/absent", 2)], "no Deployment absent is in the input to scale to 2"),
        (vec![workload("CronJob", "c", "paralelism: 9,", &needs("1"))], "spec.jobTemplate.spec.paralelism is not"),
        (
            vec![object("v1", "ResourceQuota", "q", "spec: {hard: {count/resourceclaims.resource.k8s.io: 1}}")],
            "is not checked",
        ),
    ];
    for (documents, words) in cases {
        let warnings = simulate(&documents).0["warnings"].to_string();
        assert!(warnings.contains(words), "{warnings}");
    }
    let autoscaler = autoscaler("h", "Deployment/absent", 1);
    let backup = object("example.com/v1", "Backup", "b", "spec: {resources: {requests: {storage: 1Gi}}}");
    let harmless = [node("a", 1), pod("p", &needs("1")), object("v1", "Secret", "s", ""), autoscaler, backup];
    assert_eq!(simulate(&harmless).0["warnings"], json!([]));
}

#[test]
fn a_folder_is_read_in_order_and_to_its_depths() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("1.yml", node("a", 1)),
        ("2/deep/node.YAML", node("a", 2)),
        ("2/values.yaml", "replicas: 3".into()),
        ("3.json", pod("p", &needs("2"))),
        ("notes.txt", "{".into()),
        (".git/config.json", "{".into()),
    ];
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let simulation = with_input(&[], |mut input| {
        input.read_path(folder.path())?;
        assert!(input.read_path(&folder.path().join("2/values.yaml")).is_err());
        Simulation::new(input, &settings(), &WhatIf::default())
    });
    let answer = Answer::of(&simulation.unwrap());
    assert_eq!(answer.places(), "p:a");
    answer.says("values.yaml");
}

/// Puts a value of another type in place of each value in turn.
#[test]
fn no_shape_of_a_field_panics() {
    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(key, it)| pointers(it, format!("{at}/{}", key.replace('/', "~1")), all))
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(key, it)| pointers(it, format!("{at}/{key}"), all))
            }
            _ => {}
        }
        all.push(at);
    }
    let spec = format!(
        "runtimeClassName: r, volumes: [{{name: v, ephemeral: {{volumeClaimTemplate: {{spec: {{}}}}}}}}],
         resources: {{limits: {{cpu: 1}}}}, tolerations: [{{key: k}}], {}",
        claims::wants_device()
    );
    let documents = [
        workload(
            "StatefulSet",
            "s",
            "volumeClaimTemplates: [{metadata: {name: d}, spec: {volumeName: v}}],",
            &needs("1"),
        ),
        workload("DaemonSet", "d, uid: u", "", &spec),
        workload("Deployment", "w", "", &needs("1")),
        object("node.k8s.io/v1", "RuntimeClass", "r", "scheduling: {nodeSelector: {a: b}}"),
        claims::default_class(),
    ];
    let items =
        documents.iter().chain(&claims::device_node("a")).map(|it| serde_saphyr::from_str(it).unwrap()).collect();
    let (whole, mut all, mut refused) = (Value::Array(items), Vec::new(), 0);
    pointers(&whole, String::new(), &mut all);
    for pointer in all {
        for wrong in [json!(null), json!("x"), json!([7])] {
            let mut spoilt = whole.clone();
            *spoilt.pointer_mut(&pointer).unwrap() = wrong;
            refused += usize::from(try_simulation(&[spoilt.to_string()], &WhatIf::default()).is_err());
        }
    }
    assert!(refused > 100, "{refused}");
}
