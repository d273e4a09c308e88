//! What controllers do.

use crate::*;

fn running(name: &str, owner: &str, labels: &str, node: &str) -> String {
    pod(&owned(name, owner, labels), &format!("nodeName: {node}, {}", needs("1")))
}

fn with_status(object: String, status: &str) -> String {
    format!("{{status: {{{status}}}, {}", &object[1..])
}

/// A Deployment of two replicas on `a`, as the API server returns it.
fn dump() -> Vec<String> {
    let stored =
        "dnsPolicy: ClusterFirst, restartPolicy: Always, schedulerName: default-scheduler, securityContext: {},
        terminationGracePeriodSeconds: 30,
        containers: [{name: main, image: 'app:1', imagePullPolicy: IfNotPresent, resources: {requests: {cpu: '1'}},
                      terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File}]";
    let labels = "app: web, pod-template-hash: abc";
    vec![
        node("a", 3),
        running("web-abc-x", "ReplicaSet/web-abc", labels, "a"),
        running("web-abc-z", "ReplicaSet/web-abc", labels, "a"),
        workload("ReplicaSet", &owned("web-abc", "Deployment/web", labels), "replicas: 2,", stored),
        workload("Deployment", "web, uid: uid-web", "replicas: 2,", stored),
    ]
}

fn over(mut dump: Vec<String>, manifest: String) -> Answer {
    dump.push(manifest);
    simulate(&dump)
}

#[test]
fn a_manifest_over_a_dump_keeps_the_pods_and_tops_them_up() {
    let scaled = |replicas| over(dump(), workload("Deployment", "web", replicas, &needs("1000m"))).places();
    assert_eq!(simulate(&dump()).places(), "");
    assert_eq!(["replicas: 4,", "replicas: 2,", "replicas: 1,", ""].map(scaled), ["web-0:a web-1:-", "", "", ""]);
}

#[test]
fn a_changed_template_replaces_the_pods() {
    let answer = over(dump(), workload("Deployment", "web", "", &needs("2")));
    assert_eq!(answer.places(), "web-0:-");
    answer.says("2 pods to be replaced");
    let relabelled = format!("hostname: other, {}", needs("1"));
    assert_eq!(
        over(dump(), workload("Deployment", "web", "replicas: 3, strategy: {type: Recreate},", &relabelled)).counts(),
        [3, 0]
    );
    assert_eq!(over(dump(), workload("Deployment", "web", "paused: true,", &needs("2"))).places(), "");
}

#[test]
fn an_edited_export_is_a_change_though_it_has_its_uid() {
    let export = |cpu| workload("Deployment", "web, uid: uid-web", "replicas: 2,", &needs(cpu));
    assert_eq!(["1", "2"].map(|cpu| over(dump(), export(cpu)).places()), ["", "web-0:-"]);
    let manifest_first = [vec![workload("Deployment", "web", "", &needs("2"))], dump()].concat();
    assert_eq!(simulate(&manifest_first).places(), "");
}

#[test]
fn an_edited_export_is_checked_and_keeps_its_count() {
    let export = workload("Deployment", "web, uid: uid-web", "", &needs("2").replace("requests", "request"));
    let answer = over(dump(), export);
    assert_eq!(answer.counts(), [2, 0]);
    answer.says("resources.request is not a field");
    answer.says("changed to that of Deployment default/web (in.yaml:");
}

#[test]
fn a_dump_of_pods_alone_is_not_doubled_either() {
    let pods = || dump()[..3].to_vec();
    assert_eq!(over(pods(), workload("Deployment", "web", "replicas: 3,", &needs("1"))).places(), "web-0:a");
    let larger = workload("Deployment", "web", "replicas: 2,", &needs("2"));
    for times in [1, 2] {
        assert_eq!(simulate(&[pods(), vec![larger.clone(); times]].concat()).places(), "web-0:-");
    }
}

#[test]
fn a_replica_set_adopts_orphans_and_replaces_pods_that_are_leaving() {
    let bound = format!("nodeName: a, {}", needs("1"));
    let answer = simulate(&[
        node("a", 8),
        pod("orphan, labels: {app: web}", &bound),
        pod("web-0, labels: {app: web}, deletionTimestamp: '2030-01-01T00:00:00Z'", &bound),
        with_status(pod("failed, labels: {app: web}", &bound), "phase: Failed"),
        workload("ReplicaSet", "web", "replicas: 3,", &needs("1")),
    ]);
    assert_eq!(answer.places(), "web-1:a web-2:a");
}

#[test]
fn an_orphan_goes_to_the_first_workload_that_selects_it_in_any_way() {
    let orphan = |name, labels| pod(&format!("{name}, labels: {{{labels}}}"), &format!("nodeName: a, {}", needs("1")));
    let any_app = "matchExpressions: [{key: app, operator: Exists}]";
    let answer = simulate(&[
        node("a", 8),
        orphan("p", "app: web"),
        orphan("q", "app: all"),
        workload("ReplicaSet", "web", "", &needs("1")),
        workload("ReplicaSet", "all", "replicas: 2,", &needs("1")).replace("matchLabels: {app: all}", any_app),
    ]);
    assert_eq!(answer.places(), "all-0:a");
    let adopted = workload("ReplicaSet", "web-old, labels: {app: web}", "replicas: 5,", &needs("1"));
    assert_eq!(simulate(&[node("a", 8), adopted, workload("Deployment", "web", "", &needs("1"))]).counts(), [1, 0]);
}

#[test]
fn replicas_of_a_new_deployment_are_spread_by_default() {
    let answer = simulate(&[node("a", 64), node("b", 8), workload("Deployment", "web", "replicas: 2,", &needs("1"))]);
    assert_eq!(answer.places(), "web-0:a web-1:b");
}

#[test]
fn a_stateful_set_fills_its_missing_ordinals_and_has_first_pick_of_names() {
    let answer = simulate(&[
        node("a", 8),
        workload("Deployment", "db", "replicas: 2,", &needs("1")),
        running("db-2", "StatefulSet/db", "app: db", "a"),
        workload("StatefulSet", "db, uid: uid-db", "replicas: 3, ordinals: {start: 1},", &needs("1")),
    ]);
    assert_eq!(answer.places(), "db-0:a db-4:a db-1:a db-3:a");
}

#[test]
fn a_job_runs_what_is_left_of_it() {
    let job = |spec, status| with_status(workload("Job", "sweep, uid: uid-sweep", spec, &needs("1")), status);
    let new_pods = |job| simulate(&[node("a", 16), running("sweep-x", "Job/sweep", "", "a"), job]).counts()[0];
    assert_eq!(new_pods(job("parallelism: 5,", "")), 4);
    assert_eq!(new_pods(job("parallelism: 5, completions: 9,", "succeeded: 6")), 2);
    assert_eq!(new_pods(job("parallelism: 5,", "succeeded: 1")), 0);
    assert_eq!(new_pods(job("parallelism: 5,", "conditions: [{type: Failed, status: 'True'}]")), 0);
    assert_eq!(new_pods(job("parallelism: 5, suspend: true,", "")), 0);
}

#[test]
fn a_cron_job_runs_once() {
    let cron = [node("a", 8), workload("CronJob", "nightly", "parallelism: 2,", &needs("1"))];
    let answer = simulate(&cron);
    assert_eq!(answer.places(), "nightly-0:a nightly-1:a");
    answer.says("CronJob default/nightly");
    let run = workload("Job", &owned("nightly-1", "CronJob/nightly", ""), "", &needs("1"));
    assert_eq!(over(cron.to_vec(), run).places(), "nightly-1-0:a");
}

#[test]
fn a_daemon_set_serves_each_node_that_it_may_once() {
    let answer = simulate(&[
        node("a", 1),
        node("b", 0),
        node_with("c", 1, "spec: {unschedulable: true},"),
        node_with("d", 1, "spec: {taints: [{key: reserved, effect: NoSchedule}]},"),
        running("agent-x", "DaemonSet/agent", "app: agent", "a"),
        workload("DaemonSet", "agent, uid: uid-agent", "", &needs("1")),
    ]);
    assert_eq!(answer.places(), "agent-b:- agent-c:c");
}

#[test]
fn a_later_pod_or_node_replaces_an_earlier_one() {
    let answer = simulate(&[
        node("a", 1),
        pod("p, uid: u", &format!("nodeName: a, {}", needs("1"))),
        node("a", 2),
        pod("p", &needs("2")),
    ]);
    assert_eq!(answer.places(), "p:a");
}

#[test]
fn a_renamed_copy_of_a_stored_pod_is_another_pod() {
    assert_eq!(
        simulate(&[node("a", 1), pod("p, uid: u", &needs("1")), pod("q, uid: u", &needs("1"))]).places(),
        "p:a q:-"
    );
}

#[test]
fn an_autoscaler_raises_a_workload_to_its_minimum() {
    let scaled = |replicas, least| {
        let web = workload("Deployment", "web", replicas, &needs("1"));
        simulate(&[autoscaler("h", "Deployment/web", least), node("a", 9), web]).counts()[0]
    };
    assert_eq!([scaled("", 3), scaled("replicas: 5,", 3), scaled("replicas: 0,", 3)], [3, 5, 0]);
    assert_eq!(over(dump(), autoscaler("h", "Deployment/web", 4)).places(), "web-0:a web-1:-");
    let keda =
        object("keda.sh/v1alpha1", "ScaledObject", "s", "spec: {minReplicaCount: 3, scaleTargetRef: {name: web}}");
    assert_eq!(over(dump(), keda).places(), "web-0:a");
}
