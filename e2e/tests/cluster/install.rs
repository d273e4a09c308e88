//! The manifests under `config/`: the kustomization, the chart and the admission policy.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use stowage_e2e::{
    Cluster, Endpoint, Object, Options, Stowage, documents, free_port, node, pod, program, repository, stowage_binary,
    until, until_some,
};

const OURS: &str = "kube-system/stowage";

fn kustomize(cluster: &Cluster, folder: &str) -> Vec<Value> {
    documents(&cluster.run(Command::new(program("kubectl")).arg("kustomize").arg(repository(folder))))
}

fn chart(cluster: &Cluster, arguments: &[&str]) -> Vec<Value> {
    let template = ["template", "stowage", "config/chart", "--namespace=kube-system"];
    documents(&cluster.run(Command::new(program("helm")).args(template).args(arguments).current_dir(repository("."))))
}

fn by_kind(objects: Vec<Value>) -> BTreeMap<String, Value> {
    objects.into_iter().map(|object| (format!("{} {}", object["kind"], object.name()), object)).collect()
}

/// Applies `objects` under the restricted Pod Security level, and waits until both replicas are admitted.
fn install(cluster: &Cluster, objects: Vec<Value>) {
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

/// Runs the installed Deployment's own arguments, as its own account.
fn run_installed(cluster: &Cluster) -> Stowage {
    let deployment = cluster.get("Deployment", OURS);
    let spec = &deployment["spec"]["template"]["spec"];
    let token = cluster.token(&format!("kube-system/{}", spec["serviceAccountName"].as_str().unwrap()));
    let port = free_port();
    let mut command = Command::new(stowage_binary());
    command.args(spec["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str));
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
    let role = objects.iter_mut().find(|object| object["kind"] == "ClusterRole").unwrap();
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
fn the_charts_defaults_equal_the_kustomization() {
    let cluster = Cluster::shared();
    let plain = by_kind(kustomize(&cluster, "config/deploy"));
    assert_eq!(by_kind(chart(&cluster, &[])), plain);
    let image = &plain[r#""Deployment" stowage"#]["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("stowage:", env!("CARGO_PKG_VERSION")));

    let mut monitored = by_kind(kustomize(&cluster, "config/monitoring"));
    monitored.retain(|kind, _| kind.starts_with(r#""Service"#));
    monitored.extend(plain);
    assert_eq!(by_kind(chart(&cluster, &["--set=serviceMonitor.enabled=true"])), monitored);
}

#[test]
fn the_chart_mounts_a_given_configuration() {
    let cluster = Cluster::shared();
    install(&cluster, chart(&cluster, &["--set-file=config=config/profiles/packing.yaml"]));
    let spec = &cluster.get("Deployment", OURS)["spec"]["template"]["spec"];
    let (container, map) = (&spec["containers"][0], spec["volumes"][0]["configMap"]["name"].as_str().unwrap());
    let flag = format!("--config={}/config.yaml", container["volumeMounts"][0]["mountPath"].as_str().unwrap());
    assert!(container["args"].as_array().unwrap().contains(&json!(flag)));
    let given = std::fs::read_to_string(repository("config/profiles/packing.yaml")).unwrap();
    assert_eq!(cluster.get("ConfigMap", &format!("kube-system/{map}"))["data"]["config.yaml"], given);
}

#[test]
fn the_role_grants_nothing_that_stowage_does_not_ask_for() {
    let cluster = Cluster::shared();
    let mut objects = kustomize(&cluster, "config/deploy");
    let role = objects.iter_mut().find(|object| object["kind"] == "ClusterRole").unwrap();
    let rules = std::mem::replace(&mut role["rules"], json!([]));
    install(&cluster, objects);
    let stowage = run_installed(&cluster);
    for rule in rules.as_array().unwrap() {
        let texts = |field: &str| rule[field].as_array().unwrap().iter().filter_map(Value::as_str);
        // This cluster has neither kind, so no right to them is missed.
        for resource in texts("resources").filter(|name| !name.starts_with("podgroups") && *name != "devicetaintrules")
        {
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
    cluster.create(json!({
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podgroups.scheduling.x-k8s.io"},
        "spec": {
            "group": "scheduling.x-k8s.io", "scope": "Namespaced", "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    }));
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
    stowage.logs("cannot check the account's rights");
    stowage.wait_until_ready();
}

#[test]
fn the_admission_policy_moves_a_labelled_namespaces_pods_and_no_others() {
    let cluster = Cluster::start(Options {
        feature_gates: "MutatingAdmissionPolicy=true".to_owned(),
        apiserver_flags: vec!["--runtime-config=admissionregistration.k8s.io/v1beta1=true".to_owned()],
        without_controllers: true,
        ..Options::default()
    });
    cluster.run(Command::new(program("kubectl")).args(["apply", "-f"]).arg(repository("config/admission/policy.yaml")));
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
