//! `simulate`, `explain` and `config` as programs, and against what a real cluster does.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use stowage_e2e::{
    Cluster, Object, deployment, documents, node, pod, repository, stays, stowage_binary, until, until_some,
};

/// How many pods of each workload are placed, and how many pending.
type Counts = BTreeMap<String, [usize; 2]>;

fn counts<'a>(pods: impl Iterator<Item = (&'a str, bool)>) -> Counts {
    let mut counts = Counts::new();
    for (name, is_placed) in pods {
        counts.entry(name.split('-').next().unwrap().into()).or_default()[usize::from(!is_placed)] += 1;
    }
    counts
}

fn simulated(answer: &Value) -> Counts {
    let pods = answer["pods"].as_array().unwrap().iter();
    counts(pods.map(|it| (it["pod"].as_str().unwrap().split_once('/').unwrap().1, it["node"].is_string())))
}

fn answer(cluster: &Cluster, arguments: &[&dyn AsRef<OsStr>]) -> Value {
    let printed = cluster.run(Command::new(stowage_binary()).args(arguments).args(["-o", "json"]));
    serde_json::from_str(&printed).unwrap()
}

/// Each workload contends only with itself, so the order in which a cluster meets the pods cannot matter.
fn mixed_manifests() -> (Vec<Value>, Vec<Value>) {
    let pools =
        [("web1", "4"), ("web2", "4"), ("batch1", "2"), ("safe1", "4"), ("db1", "8"), ("db2", "8"), ("db3", "8")];
    let in_pool = |(name, cpu): (&str, _)| {
        node(name, cpu, "16Gi").with(json!({"metadata": {"labels": {"pool": name[..name.len() - 1]}}}))
    };
    let mut setting: Vec<Value> = pools.map(in_pool).into();
    setting.extend(documents(
        "
{apiVersion: v1, kind: LimitRange, metadata: {name: floor}, spec: {limits: [{type: Container, defaultRequest: {cpu: 600m}}]}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 10, preemptionPolicy: Never}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: walled}
handler: walled
overhead: {podFixed: {cpu: 500m}}
scheduling: {nodeSelector: {pool: safe}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer",
    ));
    let volume = |name: &str, class: &str, node: &str| {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
            "storageClassName": class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
            "local": {"path": "/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }})
    };
    setting.extend([volume("one", "local", "db1"), volume("two", "local", "db2"), volume("three", "manual", "db3")]);

    let workload = |name, cpu, replicas, spec: Value| deployment(&pod(name, cpu).with(json!({"spec": spec})), replicas);
    let on = |pool: &str| json!({"nodeSelector": {"pool": pool}});
    let containers =
        |resources: Value| json!({"containers": [{"name": "main", "image": "app:1", "resources": resources}]});
    let stateful = |name, class: Value| {
        let wanted = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let spec = json!({"podManagementPolicy": "Parallel", "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": wanted}]});
        workload(name, "1", 3, on("db")).with(json!({"kind": "StatefulSet", "spec": spec}))
    };
    let port = json!({"hostNetwork": true, "containers": [{"name": "main", "image": "app:1", "ports": [{"containerPort": 80}]}]});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"replicas": null, "selector": null, "parallelism": 9, "completions": 5}});
    let workloads = vec![
        workload("web", "1", 6, on("web").with(containers(json!({"limits": {"cpu": "1500m"}})))),
        workload("sweep", "1", 0, on("batch").with(containers(json!({}))).with(json!({"restartPolicy": "Never"})))
            .with(job),
        workload("walled", "1", 4, json!({"runtimeClassName": "walled", "priorityClassName": "urgent"})),
        workload("edge", "1", 4, on("db").with(port)).with(json!({"kind": "ReplicaSet"})),
        workload("agent", "100m", 0, on("db")).with(json!({"kind": "DaemonSet", "spec": {"replicas": null}})),
        stateful("db", Value::Null),
        stateful("log", "manual".into()),
        pod("huge", "64"),
    ];
    (setting, workloads)
}

#[test]
fn simulate_agrees_with_a_cluster_on_a_mixed_set_of_manifests() {
    let cluster = Cluster::shared();
    let (setting, workloads) = mixed_manifests();
    let [setting, workloads] = [setting, workloads].map(|items| {
        cluster.write("list.json", &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
    });
    let expected = simulated(&answer(&cluster, &[&"simulate", &"-f", &workloads, &"-f", &setting]));
    assert_eq!(expected.len(), 8);

    let _stowage = cluster.stowage();
    let apply = |file: &dyn AsRef<OsStr>| {
        cluster.kubectl(["apply".as_ref(), "-n".as_ref(), cluster.namespace().as_ref(), "-f".as_ref(), file.as_ref()])
    };
    apply(&setting);
    apply(&workloads);
    let agrees = || {
        let pods = cluster.list("Pod");
        counts(pods.iter().map(|pod| (pod.name(), pod["spec"]["nodeName"].is_string()))) == expected
    };
    until(&format!("the cluster to have {expected:?}"), agrees);
    stays(Duration::from_secs(1), "the cluster's agreement", agrees);

    // The same manifests over the cluster that they made add no pod and replace none.
    let again =
        answer(&cluster, &[&"simulate", &"--cluster", &"-n", &cluster.namespace(), &"-f", &setting, &"-f", &workloads]);
    let pending = expected
        .iter()
        .filter(|(_, [_, pending])| *pending > 0)
        .map(|(name, [_, pending])| (name.clone(), [0, *pending]));
    assert_eq!((simulated(&again), &again["notes"]), (pending.collect(), &json!([])));
}

#[test]
fn a_quota_refuses_the_pod_that_the_api_server_does_and_in_its_words() {
    let cluster = Cluster::shared();
    let limited = |name, cpu| json!({"name": name, "image": "app:1", "resources": {"limits": {"cpu": cpu}}});
    let sidecar = limited("sidecar", "300m").with(json!({"restartPolicy": "Always"}));
    let spec = json!({"initContainers": [sidecar, limited("init", "2")], "containers": [limited("main", "1")]});
    let web = deployment(&pod("web", "1").with(json!({"spec": spec})), 5);
    let hard = json!({"limits.cpu": "7"});
    let quota =
        json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "budget"}, "spec": {"hard": hard}});
    let input = cluster.write("quota.json", &json!([node("a", "64", "8Gi"), quota, web]).to_string());
    let answer = answer(&cluster, &[&"simulate", &"-f", &input]);
    assert_eq!(simulated(&answer), [("web".into(), [3, 2])].into());
    let (_, cause) = answer["pods"][4]["message"].as_str().unwrap().split_once("would refuse it: ").unwrap();

    cluster.create_all([quota]);
    // Admission waits for a first status, and the controller that writes it does not run here.
    let status = json!({"status": {"hard": hard, "used": {"limits.cpu": "0"}}}).to_string();
    cluster.kubectl(["patch", "quota/budget", "-n", cluster.namespace(), "--subresource=status", "-p", &status]);
    cluster.create_all([web]);
    until(&format!("the refusal {cause:?}"), || json!(cluster.list("ReplicaSet")).to_string().contains(cause));
    assert_eq!(cluster.list("Pod").len(), 3);
}

#[test]
fn the_live_commands_need_only_to_list() {
    let cluster = Cluster::shared();
    let others = pod("stuck", "3").with(json!({"spec": {"schedulerName": "default-scheduler"}}));
    cluster.create_all([
        node("a", "2", "8Gi"),
        others,
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}}),
    ]);
    let (role, rbac) = (format!("reader-{}", cluster.namespace()), "rbac.authorization.k8s.io");
    let allow = |resources: Value| {
        let rule = json!({"apiGroups": ["*"], "resources": resources, "verbs": ["list"]});
        cluster.apply(json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": role}, "rules": [rule]}));
    };
    allow(json!(["pods", "nodes"]));
    let account = format!("--serviceaccount={}:reader", cluster.namespace());
    cluster.kubectl(["create", "clusterrolebinding", &role, "--clusterrole", &role, &account]);
    let kubeconfig = cluster.kubeconfig_for(&cluster.url(), &cluster.token("reader"));
    let as_reader = |arguments: &[&str]| {
        let mut command = Command::new(stowage_binary());
        let command =
            command.env("KUBECONFIG", &kubeconfig).args(arguments).args(["-n", cluster.namespace(), "-o", "json"]);
        serde_json::from_slice::<Value>(&command.output().unwrap().stdout).ok()
    };

    let partial = until_some("the right to list pods", || as_reader(&["explain", "stuck"]));
    assert!(partial["warnings"].to_string().contains("cannot list services"), "{partial:#}");
    allow(json!(["*"]));
    let whole = until_some("the right to list all", || {
        as_reader(&["explain", "stuck"]).filter(|it| it["warnings"] == json!([]))
    });
    assert_eq!(whole["nodes"][0]["rejections"][0]["detail"], "needs 3 cpu, 2 free");

    let before = cluster.list("Pod");
    let more = cluster.write("web.json", &deployment(&pod("web", "1"), 3).to_string());
    let answer = as_reader(&["simulate", "--cluster", "-f", more.to_str().unwrap()]).unwrap();
    assert_eq!(simulated(&answer), [("stuck".into(), [0, 1]), ("web".into(), [2, 1])].into());
    assert_eq!(as_reader(&["explain", "stuck", "--context", "absent"]), None);
    assert_eq!(cluster.list("Pod"), before);
}

/// Runs stowage on `input`, with 256 MiB for its data and with no cluster to find.
fn run(arguments: &[&str], input: &str) -> Output {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -d 262144; exec "$@""#, "sh"]).arg(stowage_binary()).args(arguments);
    let command =
        command.env("KUBECONFIG", "/dev/null").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A refusal comes before the end of a long input is read.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

#[test]
fn pending_pods_fail_the_command_only_if_asked() {
    let examples = ["cluster", "workloads"].map(|name| repository(&format!("config/examples/{name}.yaml")));
    let [cluster, workloads] = examples.each_ref().map(|path| path.to_str().unwrap());
    let status = |arguments: &[&str]| run(&[&["simulate", "-f", cluster], arguments].concat(), "").status.code();
    assert_eq!(status(&["-f", workloads]), Some(0));
    assert_eq!(status(&["-f", workloads, "--fail-on-pending"]), Some(3));
    assert_eq!(status(&["--fail-on-pending"]), Some(0));
}

#[test]
fn input_past_a_limit_is_refused_in_little_memory_and_with_no_answer() {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{},", n - 1).repeat(9));
    let bomb = format!("l0: &l0 {{a: b}}\n{}", (1..12).map(level).collect::<String>());
    let cases = [
        (format!("m: &m {{a: {}}}\nn: {{<<: [{}]}}", "b".repeat(10_000), "*m,".repeat(10_000)), "alias"),
        (format!("m: &m {{a: b}}\nn: {{<<: [{}]}}", "*m,".repeat(1_000_000)), "it has no kind"),
        (bomb, "alias"),
        (format!("a: {}", "[".repeat(1_000_000)), "nesting"),
        ("{\"a\":".repeat(1_000_000), "nesting"),
        (deployment(&pod("web", "1"), 2_000_000_000).to_string(), "2000000000 replicas"),
    ];
    for (input, cause) in cases {
        let Output { status, stdout, stderr } = run(&["simulate", "-f", "-"], &input);
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(status.code() == Some(1) && stdout.is_empty() && stderr.contains(cause), "{status}: {stderr}");
    }
}

#[test]
fn the_effective_configuration_is_its_own() {
    let printed = run(&["config"], "").stdout;
    assert!(String::from_utf8_lossy(&printed).contains("schedulerName: stowage"));
    assert_eq!(run(&["config", "/dev/stdin"], str::from_utf8(&printed).unwrap()).stdout, printed);
    assert_eq!(run(&["config", "--config", "/dev/stdin"], "kind: Pod").status.code(), Some(1));
}

#[test]
fn the_version_is_a_command_as_well_as_a_flag() {
    let printed = run(&["version"], "").stdout;
    assert!(printed.starts_with(b"stowage "));
    assert_eq!(printed, run(&["--version"], "").stdout);
}

#[test]
fn an_answer_in_yaml_holds_what_the_json_does() {
    let input = format!("{}{}", node("no", "4", "8Gi"), pod("1e3", "1"));
    let printed = |form| String::from_utf8(run(&["explain", "1e3", "-f", "-", "-o", form], &input).stdout).unwrap();
    assert_eq!(documents(&printed("yaml")), [printed("json").parse::<Value>().unwrap()]);
}

#[test]
fn a_missing_kubeconfig_gets_a_plain_message() {
    let folder = tempfile::tempdir().unwrap();
    let absent = folder.path().join("config");
    let mut command = Command::new(stowage_binary());
    let output = command.args(["explain", "web"]).env_clear().env("KUBECONFIG", &absent).output().unwrap();
    let remedy = "name one with --kubeconfig, or read files with -f";
    let expected = format!("error: there is no kubeconfig at {}: {remedy}\n", absent.display());
    assert_eq!(String::from_utf8_lossy(&output.stderr), expected);
}

#[test]
fn what_kubectl_cluster_info_dump_prints_is_simulated() {
    let cluster = Cluster::shared();
    cluster.create_all([node("a", "4", "8Gi"), pod("web", "1"), pod("huge", "64")]);
    for format in ["json", "yaml"] {
        let dump = cluster.kubectl(["cluster-info", "dump", "--all-namespaces", "-o", format]);
        assert!(dump.contains("==== START logs"));
        let answer = answer(&cluster, &[&"simulate", &"-f", &cluster.write("dump.txt", &dump)]);
        assert_eq!(simulated(&answer), Counts::from([("huge".into(), [0, 1]), ("web".into(), [1, 0])]));
    }
}
