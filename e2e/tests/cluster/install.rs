//! The manifests under `config/`: the kustomization, the chart and the admission policy.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use k8s_openapi::api::admissionregistration::v1::{MutatingAdmissionPolicy, MutatingAdmissionPolicyBinding};
use serde_json::{Value, json};
use stowage_e2e::{
    Cluster, Endpoint, Object, Options, Stowage, documents, free_port, node, pod, program, repository, stowage_binary,
    until, until_some,
};

const OURS: &str = "kube-system/stowage";
const DEFINITION: &str = "CustomResourceDefinition";
const POD_GROUPS: &str = "podgroups.scheduling.x-k8s.io";
const QUEUES: &str = "queues.stowage.scheduler";

pub fn kustomize(cluster: &Cluster, folder: &str) -> Vec<Value> {
    let mut objects =
        documents(&cluster.run(Command::new(program("kubectl")).arg("kustomize").arg(repository(folder))));
    // kustomize does not know that these kinds are cluster-wide. The API server drops the namespace that it gives them.
    for object in objects.iter_mut().filter(|it| it["kind"].as_str().unwrap().starts_with("ValidatingAdmissionPolicy"))
    {
        object["metadata"].as_object_mut().unwrap().remove("namespace");
    }
    objects
}

fn helm(cluster: &Cluster, arguments: &[&str]) -> String {
    cluster.run(Command::new(program("helm")).args(arguments).current_dir(repository(".")))
}

/// Renders the chart as an installer that drops symbolic links would, from a copy that has none.
pub fn chart(cluster: &Cluster, arguments: &[&str]) -> Vec<Value> {
    let copy = tempfile::tempdir().unwrap();
    copy_without_links(&repository("config/chart"), copy.path());
    let template = ["template", "stowage", copy.path().to_str().unwrap(), "--namespace=kube-system"];
    documents(&helm(cluster, &[&template, arguments].concat()))
}

fn copy_without_links(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            copy_without_links(&entry.path(), &target);
        } else if entry.file_type().unwrap().is_file() {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

/// A definition of PodGroup that some other project installed.
fn foreign_definition() -> Value {
    json!({
        "kind": DEFINITION,
        "metadata": {"name": POD_GROUPS},
        "spec": {
            "group": "scheduling.x-k8s.io", "scope": "Namespaced", "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    })
}

fn by_kind(objects: Vec<Value>) -> BTreeMap<String, Value> {
    objects.into_iter().map(|object| (format!("{} {}", object["kind"], object.name()), object)).collect()
}

#[track_caller]
fn assert_renders(cluster: &Cluster, arguments: &[&str], expected: &BTreeMap<String, Value>) {
    let rendered = by_kind(chart(cluster, arguments));
    assert_eq!(Vec::from_iter(rendered.keys()), Vec::from_iter(expected.keys()));
    for (key, object) in expected {
        assert_eq!(rendered[key], *object, "the chart's {key} differs; `make chart` refreshes its files");
    }
}

/// Applies `objects` under the restricted Pod Security level, and waits until both replicas are admitted.
pub fn install(cluster: &Cluster, objects: Vec<Value>) {
    let enforce = |level: Value| {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        cluster.patch("Namespace", "kube-system", json!({"metadata": {"labels": labels}}));
    };
    let system = cluster.in_namespace("kube-system");
    enforce(json!("restricted"));
    until("the level to be enforced", || {
        let dry_run = format!("{}?dryRun=All", system.path("Pod", ""));
        system.call("POST", &dry_run, &pod("lax", "1")).is_err_and(|refusal| refusal.text.contains("PodSecurity"))
    });
    objects.into_iter().for_each(|object| cluster.apply(object));
    until("both replicas to be admitted", || system.list("Pod").len() == 2);
    enforce(Value::Null);
}

fn run_installed(cluster: &Cluster) -> Stowage {
    run_installed_in(cluster, "kube-system")
}

fn run_installed_in(cluster: &Cluster, namespace: &str) -> Stowage {
    let port = free_port();
    run_replica(cluster, namespace, port, port)
}

/// Runs the installed Deployment's own arguments, as its own account, on `port`. There is no kube-proxy, so the
/// referee's Service is made to lead to `service_port` on loopback.
pub fn run_replica(cluster: &Cluster, namespace: &str, port: u16, service_port: u16) -> Stowage {
    let loopback = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    cluster.patch("Service", &format!("{namespace}/stowage-referee"), loopback);
    let deployment = cluster.get("Deployment", &format!("{namespace}/stowage"));
    let spec = &deployment["spec"]["template"]["spec"];
    let token = cluster.token(&format!("{namespace}/{}", spec["serviceAccountName"].as_str().unwrap()));
    let mut command = Command::new(stowage_binary());
    for argument in spec["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str) {
        if argument.starts_with("--webhook-service=") {
            command.arg(format!("{argument}:{service_port}"));
        } else {
            command.arg(argument.replace("$(POD_IP)", "127.0.0.1"));
        }
    }
    command.arg("--kubeconfig").arg(cluster.kubeconfig_for(&cluster.url(), &token));
    command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
    let endpoint = Endpoint::new(&format!("https://127.0.0.1:{port}"), Some(cluster.admin_token()));
    Stowage::new(cluster.spawn(&mut command), endpoint)
}

fn assert_schedules(cluster: &Cluster) {
    cluster.create_all([node("a", "4", "8Gi"), pod("web", "1"), pod("huge", "64")]);
    let mut stowage = run_installed(cluster);
    stowage.wait_until_ready();
    assert_eq!(cluster.bound("web"), "a");
    cluster.event("web", "Scheduled");
    cluster.pending("huge", "Insufficient cpu");
    assert!(cluster.get("Lease", OURS)["spec"]["holderIdentity"].is_string());

    let container = &cluster.get("Deployment", OURS)["spec"]["template"]["spec"]["containers"][0];
    for probe in ["livenessProbe", "readinessProbe"] {
        assert_eq!(stowage.endpoint.status(container[probe]["httpGet"]["path"].as_str().unwrap()), 200);
    }
    assert_eq!(stowage.metric("stowage_missing_rights", &[]), 0.0);
    assert!(!stowage.endpoint.get("/metrics").unwrap().contains(r#"code="403""#));
}

/// Installs the kustomization without any right to `resource`, and returns the whole role.
fn install_without(cluster: &Cluster, resource: &str) -> Value {
    let mut objects = kustomize(cluster, "config/deploy");
    let role = objects.iter_mut().find(|object| object["kind"] == "ClusterRole" && object.name() == "stowage").unwrap();
    let whole = role.clone();
    for rule in role["rules"].as_array_mut().unwrap() {
        rule["resources"].as_array_mut().unwrap().retain(|found| found != resource);
    }
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"] != json!([]));
    install(cluster, objects);
    whole
}

#[test]
fn the_kustomization_schedules_pods() {
    let cluster = Cluster::shared();
    install(&cluster, kustomize(&cluster, "config/deploy"));
    assert_schedules(&cluster);
}

#[test]
fn the_chart_schedules_pods() {
    let cluster = Cluster::shared();
    install(&cluster, chart(&cluster, &[]));
    assert_schedules(&cluster);
}

#[test]
fn the_chart_without_its_links_gives_the_rights_and_objects_of_the_kustomization() {
    let cluster = Cluster::shared();
    let plain = by_kind(kustomize(&cluster, "config/deploy"));
    assert_renders(&cluster, &[], &plain);
    let image = &plain[r#""Deployment" stowage"#]["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("stowage:", env!("CARGO_PKG_VERSION")));

    let mut monitored = by_kind(kustomize(&cluster, "config/monitoring"));
    monitored.extend(plain);
    let all = "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true";
    assert_renders(&cluster, &[all], &monitored);
}

#[test]
fn helm_brings_the_pod_group_definition_and_leaves_a_foreign_one_alone() {
    let cluster = Cluster::start(Options { without_controllers: true, ..Options::default() });
    let upgrade = || helm(&cluster, &["upgrade", "--install", "stowage", "config/chart", "--namespace=kube-system"]);
    let foreign = cluster.create(foreign_definition());
    upgrade();
    assert_eq!(cluster.get(DEFINITION, POD_GROUPS)["spec"], foreign["spec"]);

    cluster.delete(DEFINITION, POD_GROUPS);
    until("the foreign definition to go", || cluster.find(DEFINITION, POD_GROUPS).is_none());
    upgrade();
    until_some("a PodGroup to be taken", || {
        cluster.try_create(json!({"kind": "PodGroup", "metadata": {"name": "job"}, "spec": {"minMember": 2}})).ok()
    });
    upgrade();
    assert!(helm(&cluster, &["get", "manifest", "stowage", "--namespace=kube-system"]).contains(POD_GROUPS));

    helm(&cluster, &["uninstall", "stowage", "--namespace=kube-system"]);
    for definition in [POD_GROUPS, QUEUES] {
        assert!(cluster.get(DEFINITION, definition)["metadata"]["deletionTimestamp"].is_null());
    }
}

#[test]
fn kubectl_brings_the_pod_group_definition_unless_it_is_deselected() {
    let cluster = Cluster::shared();
    let kubectl = |arguments: &[&str]| {
        cluster.run(Command::new(program("kubectl")).args(arguments).current_dir(repository(".")));
    };
    let foreign = cluster.create(foreign_definition());
    kubectl(&["apply", "-k", "config/deploy", "-l", "app.kubernetes.io/component!=shared-definition"]);
    assert_eq!(cluster.get(DEFINITION, POD_GROUPS)["spec"], foreign["spec"]);
    assert!(cluster.find("Deployment", OURS).is_some());
    assert!(cluster.find(DEFINITION, QUEUES).is_some());

    cluster.delete(DEFINITION, POD_GROUPS);
    until("the foreign definition to go", || cluster.find(DEFINITION, POD_GROUPS).is_none());
    kubectl(&["apply", "-k", "config/deploy"]);
    assert!(cluster.find(DEFINITION, POD_GROUPS).is_some());
    kubectl(&["apply", "-f", "config/crds"]);
}

#[test]
fn outside_kube_system_the_pods_are_admitted_and_the_lease_has_priority() {
    // GKE sets up its API server in this way.
    let critical = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-cluster-critical"]});
    let quota = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [critical]}],
    });
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": quota}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, admission.to_string()).unwrap();
    let cluster = Cluster::start(Options {
        apiserver_flags: vec![format!("--admission-control-config-file={}", file.path().display())],
        controller_flags: vec!["--controllers=resourcequota".to_owned()],
        ..Options::default()
    });
    let home = cluster.in_namespace("scheduling");
    let critical_pod = pod("early", "1").with(json!({"spec": {"priorityClassName": "system-cluster-critical"}}));
    until("a critical pod to be refused for want of a quota", || {
        let dry_run = format!("{}?dryRun=All", home.path("Pod", ""));
        home.call("POST", &dry_run, &critical_pod).is_err_and(|refusal| refusal.text.contains("insufficient quota"))
    });

    helm(&cluster, &["install", "stowage", "config/chart", "--namespace=scheduling"]);
    until("both replicas to be admitted", || home.list("Pod").len() == 2);
    let stowage = run_installed_in(&cluster, "scheduling");
    stowage.logs("refereeing other schedulers' bindings");
    until("a request about the lease at the level for leader election", || {
        let series = r#"dispatched_requests_total{flow_schema="stowage",priority_level="leader-election"}"#;
        cluster.endpoint().get("/metrics").unwrap().contains(series)
    });
}

#[test]
fn the_chart_mounts_a_given_configuration() {
    let cluster = Cluster::shared();
    install(&cluster, chart(&cluster, &["--set-file=config=config/profiles/packing.yaml"]));
    let spec = &cluster.get("Deployment", OURS)["spec"]["template"]["spec"];
    let (container, map) = (&spec["containers"][0], spec["volumes"][0]["configMap"]["name"].as_str().unwrap());
    let flag = format!("--config={}/config.yaml", container["volumeMounts"][0]["mountPath"].as_str().unwrap());
    assert!(container["args"].as_array().unwrap().contains(&json!(flag)));
    let given = fs::read_to_string(repository("config/profiles/packing.yaml")).unwrap();
    assert_eq!(cluster.get("ConfigMap", &format!("kube-system/{map}"))["data"]["config.yaml"], given);
}

#[test]
fn the_role_grants_nothing_that_stowage_does_not_ask_for() {
    let cluster = Cluster::shared();
    let mut objects = kustomize(&cluster, "config/deploy");
    let role = objects.iter_mut().find(|object| object["kind"] == "ClusterRole" && object.name() == "stowage").unwrap();
    let rules = std::mem::replace(&mut role["rules"], json!([]));
    install(&cluster, objects);
    let stowage = run_installed(&cluster);
    for rule in rules.as_array().unwrap() {
        let texts = |field: &str| rule[field].as_array().unwrap().iter().filter_map(Value::as_str);
        // This cluster has neither Kubernetes' own PodGroup nor DeviceTaintRule, so no right to them is missed.
        let is_served = |name: &&str| rule["apiGroups"][0] != "scheduling.k8s.io" && *name != "devicetaintrules";
        for resource in texts("resources").filter(is_served) {
            texts("verbs").for_each(|verb| stowage.logs(&format!("missing right: {verb} {resource}")));
        }
    }
}

#[test]
fn an_essential_right_is_named_and_fails_readiness_until_granted() {
    let cluster = Cluster::shared();
    let whole_role = install_without(&cluster, "pods/binding");
    let mut stowage = run_installed(&cluster);
    stowage.logs("missing right: create pods/binding");
    until("readiness to name it", || {
        stowage.endpoint.get("/readyz").is_err_and(|refusal| refusal.text.contains("create pods/binding"))
    });
    assert_eq!(stowage.endpoint.status("/livez"), 200);

    cluster.apply(whole_role);
    stowage.wait_until_ready();
}

#[test]
fn an_optional_right_is_named_and_holds_up_no_other_pod() {
    let cluster = Cluster::shared();
    install_without(&cluster, "podgroups");
    cluster.create(pod("member", "1").with(json!({"metadata": {"labels": {"scheduling.x-k8s.io/pod-group": "job"}}})));
    cluster.create_all([node("a", "4", "8Gi"), pod("web", "1")]);
    let mut stowage = run_installed(&cluster);
    stowage.logs("missing right: list podgroups in scheduling.x-k8s.io");
    stowage.wait_until_ready();
    assert_eq!(cluster.pending("member", "podgroups")["reason"], "SchedulerError");
    assert_eq!(cluster.bound("web"), "a");
}

#[test]
fn a_cluster_that_forbids_asking_about_rights_does_not_fail_readiness() {
    let cluster = Cluster::start(Options { without_controllers: true, ..Options::default() });
    cluster.delete("ClusterRoleBinding", "system:basic-user");
    kustomize(&cluster, "config/deploy").into_iter().for_each(|object| cluster.apply(object));
    let mut stowage = run_installed(&cluster);
    stowage.logs("cannot check the ServiceAccount's permissions");
    stowage.wait_until_ready();
}

/// The tests' server is too old to serve `v1`, so this holds the policy against the API types of the newest release.
#[test]
fn the_admission_policy_has_only_the_fields_of_v1() {
    let written = documents(&fs::read_to_string(repository("config/admission/policy.yaml")).unwrap());
    let policy: MutatingAdmissionPolicy = serde_json::from_value(written[0].clone()).unwrap();
    let binding: MutatingAdmissionPolicyBinding = serde_json::from_value(written[1].clone()).unwrap();
    assert_eq!([json!(policy), json!(binding)], written[..]);
}

#[test]
fn the_admission_policy_moves_a_labelled_namespaces_pods_and_no_others() {
    let cluster = Cluster::start(Options {
        feature_gates: "MutatingAdmissionPolicy=true".to_owned(),
        apiserver_flags: vec!["--runtime-config=admissionregistration.k8s.io/v1beta1=true".to_owned()],
        without_controllers: true,
        ..Options::default()
    });
    cluster.run(Command::new(program("kubectl")).args(["apply", "-k"]).arg(repository("config/admission-v1beta1")));
    let (labelled, other) = (cluster.in_namespace("labelled"), cluster.in_namespace("other"));
    cluster.patch("Namespace", "labelled", json!({"metadata": {"labels": {"stowage-scheduler": "enabled"}}}));

    let plain = pod("", "1").with(json!({"metadata": {"generateName": "p-"}, "spec": {"schedulerName": null}}));
    until_some("the policy to take hold", || {
        labelled.try_create(plain.clone()).ok().filter(|created| created["spec"]["schedulerName"] == "stowage")
    });

    let deployment = by_kind(kustomize(&cluster, "config/deploy")).remove(r#""Deployment" stowage"#).unwrap();
    let own_labels = &deployment["spec"]["template"]["metadata"]["labels"];
    let running = |image| json!({"spec": {"containers": [{"name": "main", "image": image}]}});
    for (namespace, patch, expected) in [
        (&other, json!({}), "default-scheduler"),
        (&labelled, json!({"spec": {"schedulerName": "third"}}), "third"),
        (&labelled, json!({"spec": {"nodeName": "a"}}), "default-scheduler"),
        (&labelled, json!({"metadata": {"labels": own_labels}}), "default-scheduler"),
        (&labelled, running("example.com/tools/stowage:1"), "default-scheduler"),
        (&labelled, running("example.com/stowage/app:1"), "stowage"),
    ] {
        let created = namespace.create(plain.clone().with(patch.clone()));
        assert_eq!(created["spec"]["schedulerName"], expected, "{patch}");
    }
}
