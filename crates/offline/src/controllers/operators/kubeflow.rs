//! Kubeflow's training jobs, such as PyTorchJob: a number of pods for each role.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::plan::{Plan, PodSet, child, itself};
use crate::Error;
use crate::records::Record;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    #[serde(default)]
    api_version: String,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(alias = "pytorchReplicaSpecs", alias = "tfReplicaSpecs", alias = "mpiReplicaSpecs")]
    #[serde(alias = "xgbReplicaSpecs", alias = "paddleReplicaSpecs", alias = "jaxReplicaSpecs")]
    replica_specs: BTreeMap<String, Role>,
    run_policy: Option<RunPolicy>,
}

#[derive(Deserialize)]
struct Role {
    replicas: Option<u32>,
    template: Value,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RunPolicy {
    suspend: Option<bool>,
    scheduling_policy: Option<SchedulingPolicy>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchedulingPolicy {
    min_available: Option<u32>,
}

pub fn plan(record: &Record) -> Result<Plan, Error> {
    let Job { api_version, spec } = record.read()?;
    let meta = &record.meta;
    let framework = match record.api.kind {
        "XGBoostJob" => "xgb".into(),
        kind => kind.trim_end_matches("Job").to_lowercase(),
    };
    // Two operators serve an MPIJob: the training operator its v1, and the MPI operator the later version.
    let has_own_operator = framework == "mpi" && api_version != "kubeflow.org/v1";
    let policy = spec.run_policy.unwrap_or_default();
    let mut plan = Plan { is_suspended: policy.suspend == Some(true), ..Plan::default() };
    for (name, Role { replicas, template }) in &spec.replica_specs {
        let role = name.to_lowercase();
        let prefix = format!("{}-{role}", meta.name);
        let count = replicas.unwrap_or(if has_own_operator && role == "worker" { 0 } else { 1 });
        let path = format!("spec.{framework}ReplicaSpecs.{name}.template.");
        let mut set = PodSet::new(prefix.clone(), count.into(), itself(record), template, path);
        // The launcher is a Job's pod, but the members of a gang must have one owner.
        if has_own_operator && role == "launcher" {
            set.stored_owner = Some(child(meta, "batch/v1", "Job", &prefix));
        }
        set.index_label = Some("training.kubeflow.org/replica-index");
        set.includes = Box::new(move |pod| pod.name.starts_with(&prefix));
        set.label("training.kubeflow.org/job-name", &meta.name);
        if has_own_operator {
            set.label("training.kubeflow.org/job-role", &role);
        } else {
            set.label("training.kubeflow.org/replica-type", &role);
        }
        plan.sets.push(set);
    }
    if let Some(SchedulingPolicy { min_available }) = policy.scheduling_policy {
        plan.gang_size = Some(min_available.map_or(plan.sets.iter().map(PodSet::count).sum(), u64::from));
    }
    Ok(plan)
}
