//! What the operators of custom workloads do.

use crate::*;

fn template(cpu: &str) -> String {
    format!("{{spec: {{{}}}}}", needs(cpu))
}

fn running(name: &str, owner: &str, labels: &str) -> String {
    pod(&owned(name, owner, labels), &format!("nodeName: a, {}", needs("1")))
}

fn job_set(metadata: &str, replicas: u32, template: &str) -> String {
    let job =
        format!("{{name: w, replicas: {replicas}, template: {{spec: {{parallelism: 2, template: {template}}}}}}}");
    object("jobset.x-k8s.io/v1alpha2", "JobSet", metadata, &format!("spec: {{replicatedJobs: [{job}]}}"))
}

fn leader_worker_set(metadata: &str, replicas: u32, template: &str) -> String {
    let spec = format!("spec: {{replicas: {replicas}, leaderWorkerTemplate: {{size: 2, workerTemplate: {template}}}}}");
    object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", metadata, &spec)
}

fn pytorch_job(metadata: &str, policy: &str, status: &str) -> String {
    let roles = format!("Master: {{template: {0}}}, Worker: {{replicas: 2, template: {0}}}", template("1"));
    let rest = format!("spec: {{runPolicy: {{{policy}}}, pytorchReplicaSpecs: {{{roles}}}}}, status: {{{status}}}");
    object("kubeflow.org/v1", "PyTorchJob", metadata, &rest)
}

fn ray_cluster(metadata: &str, spec: &str, workers: &str) -> String {
    let template = template("1");
    let groups = format!(
        "headGroupSpec: {{template: {template}}}, workerGroupSpecs: [{{groupName: g, {workers}, template: {template}}}]"
    );
    object("ray.io/v1", "RayCluster", metadata, &format!("spec: {{{spec} {groups}}}"))
}

fn rollout(metadata: &str, spec: &str, cpu: &str) -> String {
    workload("Rollout", metadata, spec, &needs(cpu)).replacen("apps/v1", "argoproj.io/v1alpha1", 1)
}

#[test]
fn a_job_set_has_the_pods_of_each_of_its_jobs() {
    let answer = simulate(&[node("a", 3), job_set("train", 2, &template("1"))]);
    assert_eq!(answer.places(), "train-w-0-0:a train-w-0-1:a train-w-1-0:a train-w-1-1:-");
    assert_eq!((&answer.0["pods"][3]["workload"], &answer.0["gangs"]), (&json!("JobSet default/train"), &json!([])));
}

#[test]
fn a_stored_job_set_leaves_its_jobs_to_their_own_controller() {
    let job = workload("Job", &owned("train-w-0", "JobSet/train", ""), "parallelism: 2,", &needs("1"));
    let dump = [node("a", 9), job_set("train, uid: u", 1, &template("1")), job, running("x", "Job/train-w-0", "")];
    assert_eq!(simulate(&dump).counts(), [1, 0]);
    let over = |manifest| simulate(&[&dump[..], &[manifest]].concat());
    assert_eq!(over(job_set("train", 2, &template("1"))).counts(), [3, 0]);
    assert_eq!(over(job_set("train", 1, &template("5"))).places(), "train-w-0-0:a train-w-0-1:-");
}

#[test]
fn exclusive_placement_gives_each_group_a_domain_of_its_own() {
    let zone = "topology.kubernetes.io/zone";
    let jobs = format!("x, annotations: {{alpha.jobset.sigs.k8s.io/exclusive-topology: {zone}}}");
    let groups = format!("x, annotations: {{leaderworkerset.sigs.k8s.io/exclusive-topology: {zone}}}");
    for workload in [job_set(&jobs, 3, &template("1")), leader_worker_set(&groups, 3, &template("1"))] {
        assert_eq!(simulate(&[node("a1", 9), node("a2", 9), node("b1", 9), workload]).counts(), [4, 2]);
    }
}

#[test]
fn a_leader_worker_set_makes_only_the_groups_that_it_lacks() {
    let set = leader_worker_set("llm", 2, &template("1"));
    let answer = simulate(&[node("a", 9), set.clone()]);
    assert_eq!(answer.places(), "llm-0:a llm-0-1:a llm-1:a llm-1-1:a");
    assert_eq!(answer.0["pods"][1]["workload"], "LeaderWorkerSet default/llm");
    let first_group = [running("llm-0", "StatefulSet/llm", ""), running("llm-0-1", "StatefulSet/llm-0", "")];
    assert_eq!(simulate(&[&first_group[..], &[node("a", 9), set]].concat()).places(), "llm-1:a llm-1-1:a");
}

#[test]
fn a_training_job_has_the_pods_of_each_role_until_it_ends() {
    let places = |job| simulate(&[node("a", 2), job]).places();
    assert_eq!(places(pytorch_job("t", "", "")), "t-master-0:a t-worker-0:a t-worker-1:-");
    assert_eq!(places(pytorch_job("t", "suspend: true", "")), "");
    assert_eq!(places(pytorch_job("t, uid: u", "", "conditions: [{type: Succeeded, status: 'True'}]")), "");
    let worker = running("t-worker-0", "PyTorchJob/t", "");
    assert_eq!(simulate(&[node("a", 9), worker, pytorch_job("t", "", "")]).places(), "t-master-0:a t-worker-1:a");
}

#[test]
fn a_ray_cluster_keeps_each_group_within_its_bounds() {
    let pods = |workers| simulate(&[node("a", 99), ray_cluster("r", "", workers)]).counts()[0];
    let groups = ["replicas: 2", "minReplicas: 3", "replicas: 9, maxReplicas: 2, numOfHosts: 4", "suspend: true"];
    assert_eq!(groups.map(pods), [3, 4, 9, 1]);
    let with_autoscaler = ray_cluster("r", "enableInTreeAutoscaling: true,", "replicas: 1");
    assert_eq!(simulate(&[node("a", 2), with_autoscaler]).places(), "r-head-0:a r-g-worker-0:-");
}

#[test]
fn a_rollout_is_topped_up_as_a_deployment_is() {
    let old = running("web-abc-x", "ReplicaSet/web-abc", "app: web, rollouts-pod-template-hash: abc");
    let answer = simulate(&[node("a", 2), old, rollout("web", "replicas: 3,", "1")]);
    assert_eq!(answer.places(), "web-0:a web-1:-");
    assert_eq!((&answer.0["pods"][0]["workload"], &answer.0["warnings"]), (&json!("Rollout default/web"), &json!([])));
}

#[test]
fn a_rollout_may_take_its_template_from_a_deployment() {
    let spec = "spec: {replicas: 2, workloadRef: {kind: Deployment, name: base}}";
    let referring = object("argoproj.io/v1alpha1", "Rollout", "web", spec);
    let base = workload("Deployment", "base", "replicas: 0,", &needs("1"));
    assert_eq!(simulate(&[node("a", 1), referring.clone(), base]).places(), "web-0:a web-1:-");
    let error = try_simulation(&[referring], &WhatIf::default()).err().unwrap().to_string();
    assert!(error.ends_with("spec.workloadRef: no Deployment \"base\" is in the input"), "{error}");
}

#[test]
fn a_mistake_in_a_custom_workload_is_named() {
    let cases = [
        (
            job_set("j", 1, "{spec: {containers: [{name: c}]}}"),
            "replicatedJobs[0].template.spec.template.spec.containers[0].image",
        ),
        (job_set("j", 2_000_000_000, &template("1")), "2000000000 replicas"),
        (leader_worker_set("l", 1, &template("lots")), "spec.leaderWorkerTemplate.workerTemplate.spec.containers[0]"),
        (ray_cluster("r", "", "replicas: 4000000000, numOfHosts: 4000000000"), "past the limit"),
        (ray_cluster("r", "", "replicas: -1"), "spec.workerGroupSpecs[0].replicas"),
        (pod("p", "containers: [{name: c}]"), "Pod default/p: spec.containers[0].image: a container needs an image"),
    ];
    for (document, words) in cases {
        let error = try_simulation(&[document], &WhatIf::default()).err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn pods_start_together_only_if_the_manifest_asks() {
    let counts = |workload| simulate(&[node("a", 2), workload]).counts();
    assert_eq!(counts(pytorch_job("t", "schedulingPolicy: {}", "")), [0, 3]);
    assert_eq!(counts(pytorch_job("t", "schedulingPolicy: {minAvailable: 2}", "")), [2, 1]);
    assert_eq!(counts(ray_cluster("r", "", "replicas: 2")), [2, 1]);
    assert_eq!(counts(ray_cluster("r, labels: {ray.io/gang-scheduling-enabled: 'true'}", "", "replicas: 2")), [0, 3]);

    let member = |size| {
        format!("{{metadata: {{annotations: {{stowage.scheduler/gang-size: '{size}'}}}}, spec: {{{}}}}}", needs("1"))
    };
    assert_eq!(counts(job_set("j", 2, &member(4))), [0, 4]);
    assert_eq!(simulate(&[node("a", 3), leader_worker_set("l", 2, &member(2))]).counts(), [2, 2]);
}
