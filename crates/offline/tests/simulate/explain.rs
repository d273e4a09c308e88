//! What `explain` is asked about, and what it advises.

use stowage_offline::{Judgements, PodChoice};

use crate::*;

fn tainted(name: &str, cpu: u32, key: &str) -> String {
    node_with(name, cpu, &format!("spec: {{taints: [{{key: {key}, effect: NoSchedule}}]}},"))
}

fn json_of(documents: &[String], subject: &str) -> Value {
    written(|out| judge(documents, subject).unwrap().write_json(out)).parse().unwrap()
}

#[test]
fn the_smallest_edits_come_first_and_no_ailing_node_is_advised() {
    let nodes = [tainted("g1", 8, "gpu"), tainted("g2", 8, "gpu"), tainted("x", 8, "node.kubernetes.io/not-ready")];
    let text = explained(&[&nodes[..], &[node("a", 1), node("b", 2), pod("p", &needs("4"))]].concat(), "p");
    let advice = "It fits on 2 nodes with a toleration of gpu:NoSchedule,\n or on 1 node with 2 cpu less (2 in all).\n";
    assert_has(&text, &[advice]);
}

#[test]
fn many_taints_do_not_crowd_out_other_advice() {
    let mut cluster = Vec::from(["t1", "t2", "t3", "t4", "t5"].map(|name| tainted(name, 8, name)));
    cluster.extend([node("a", 1), pod("p", &needs("4"))]);
    assert_eq!(json_of(&cluster, "p")["suggestions"][3]["text"], "3 cpu less (1 in all)");
}

#[test]
fn edits_are_combined_if_none_is_enough_alone() {
    let spec = format!("nodeSelector: {{disk: ssd}}, {}", needs("1"));
    let text = explained(&[tainted("g", 8, "gpu"), pod("p", &spec)], "p");
    assert_has(&text, &["It fits on 1 node with a toleration of gpu:NoSchedule and no nodeSelector on disk.\n"]);
}

#[test]
fn an_edit_is_advised_for_a_gang_only_if_the_whole_gang_then_starts() {
    let job = workload("Job", "j", "parallelism: 3,", &needs("1"));
    let job = job.replace("metadata: {labels", "metadata: {annotations: {stowage.scheduler/gang-size: '3'}, labels");
    let advice = |cpu| json_of(&[tainted("g", cpu, "gpu"), job.clone()], "job/j")["suggestions"][0]["text"].clone();
    assert_eq!([advice(3), advice(2)], [json!("a toleration of gpu:NoSchedule"), Value::Null]);
}

#[test]
fn a_node_that_could_never_serve_is_no_near_miss() {
    let busy = pod("busy", &format!("nodeName: big, {}", needs("8")));
    let text = explained(&[node("small", 3), node("big", 8), busy, pod("p", &needs("3100m"))], "p");
    assert_has(&text, &["WRONG\nbig Insufficient cpu (needs 3.1 cpu, 0 free)\n\n"]);
}

#[test]
fn the_pod_in_the_way_is_named() {
    let port = "containers: [{name: c, image: i, ports: [{containerPort: 80, hostPort: 80}]}]";
    let shuns = |app: &str| {
        let term =
            format!("{{topologyKey: topology.kubernetes.io/zone, labelSelector: {{matchLabels: {{app: {app}}}}}}}");
        format!(
            "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{term}]}}}}, {}",
            needs("1")
        )
    };
    let cases = [
        (port.to_owned(), port.to_owned(), "port 80/TCP is in use: default/old)"),
        (needs("1"), shuns("old"), "1 unwanted pod(s): default/old)"),
        (shuns("new"), needs("1"), "shun this one: default/old)"),
    ];
    for (old, new, words) in cases {
        let bystander = pod("bystander", &format!("nodeName: a, {}", needs("1")));
        let old = pod("old, labels: {app: old}", &format!("nodeName: a, {old}"));
        assert_has(&explained(&[node("a", 8), bystander, old, pod("new, labels: {app: new}", &new)], "new"), &[words]);
    }
}

#[test]
fn the_volume_in_the_way_is_named() {
    let bound = |name: &str, zone: &str| {
        let term =
            format!("{{matchExpressions: [{{key: topology.kubernetes.io/zone, operator: In, values: [{zone}]}}]}}");
        let reach = format!("spec: {{nodeAffinity: {{required: {{nodeSelectorTerms: [{term}]}}}}}}");
        let metadata = format!("{name}, uid: c-{name}, annotations: {{pv.kubernetes.io/bind-completed: 'yes'}}");
        [
            object("v1", "PersistentVolume", &format!("pv-{name}, uid: v-{name}"), &reach),
            object("v1", "PersistentVolumeClaim", &metadata, &format!("spec: {{volumeName: pv-{name}}}")),
        ]
    };
    let mount = |name| format!("{{name: {name}, persistentVolumeClaim: {{claimName: {name}}}}}");
    let user = pod("p", &format!("volumes: [{}, {}], {}", mount("near"), mount("far"), needs("1")));
    let text = explained(&[bound("near", "a"), bound("far", "z"), [node("a", 8), user]].concat(), "p");
    assert_has(&text, &["node affinity (the volume pv-far of the claim far)\n"]);
}

#[test]
fn a_scheduler_that_does_not_run_is_the_first_thing_said() {
    let naming = |metadata, scheduler| pod(metadata, &format!("schedulerName: {scheduler}, {}", needs("1")));
    let is_unserved =
        |pods: &[String]| explained(&[pods, &[node("a", 8)]].concat(), "p").starts_with("No scheduler called");
    assert!(is_unserved(&[naming("p", "stowge")]));
    assert!(is_unserved(&[naming("p, uid: u, resourceVersion: '7'", "stowage")]));
    assert!(!is_unserved(&[naming("p", "stowage")]));
    assert!(!is_unserved(&[naming("p", "other"), naming("q", "other, nodeName: a")]));
}

#[test]
fn a_pod_is_found_as_kubectl_would_name_it() {
    let cluster = [
        node("a", 8),
        workload("Deployment", "web", "replicas: 2,", &needs("1")),
        workload("Job", "sweep", "", &needs("1")),
        pod("x, namespace: job", &needs("1")),
    ];
    let subjects = ["pod/web-1", "deploy/web", "deployment.apps/web", "jobs/sweep", "job/x"];
    let found = subjects.map(|subject| json_of(&cluster, subject)["pod"].clone());
    assert_eq!(found, ["default/web-1", "default/web-0", "default/web-0", "default/sweep-0", "job/x"]);
    let refusal = judge(&cluster, "sts/web").err().unwrap().to_string();
    assert_eq!(refusal, "no pod of a StatefulSet default/web is pending or running");
}

#[test]
fn all_pending_pods_are_explained_by_namespace_and_label() {
    let cluster = [
        node("a", 2),
        workload("Deployment", "web", "replicas: 3,", &needs("4")),
        pod("x, namespace: other, labels: {app: x}", &needs("1")),
    ];
    let judged = |all_namespaces, selector: Option<&str>| {
        let choice = PodChoice { all_namespaces, selector: selector.map(Into::into) };
        with_input(&cluster, |input| Judgements::new(input, &settings(), &choice)).unwrap()
    };
    let pods = |judgements: Judgements| {
        let answer: Value = written(|out| judgements.write_json(out)).parse().unwrap();
        answer["items"].as_array().unwrap().iter().map(|item| item["pod"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(pods(judged(false, None)), ["default/web-0"]);
    assert_eq!(pods(judged(true, None)), ["default/web-0", "other/x"]);
    assert_eq!(pods(judged(true, Some("app!=web"))), ["other/x"]);
    let text = written(|out| judged(true, None).write_table(out));
    assert_has(
        &text,
        &["It stands for 2 other pending pods too", "with 2 cpu less", "Nearest is a:", "4 pending pods."],
    );
}
