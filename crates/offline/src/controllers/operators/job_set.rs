//! JobSet: several copies of several Jobs.

use serde::Deserialize;
use serde_json::Value;
use stowage_model::decode::List;

use super::plan::{Plan, PodSet, annotation, check_groups, child, group_key};
use crate::Error;
use crate::records::Record;

const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
const BY_NODE_SELECTOR: &str = "alpha.jobset.sigs.k8s.io/node-selector";
const JOB_KEY: &str = "jobset.sigs.k8s.io/job-key";

#[derive(Deserialize)]
struct JobSet {
    metadata: Value,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    replicated_jobs: List<ReplicatedJob>,
    suspend: Option<bool>,
}

#[derive(Deserialize)]
struct ReplicatedJob {
    name: String,
    replicas: Option<u32>,
    template: Job,
}

#[derive(Deserialize)]
struct Job {
    #[serde(default)]
    metadata: Value,
    spec: JobSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JobSpec {
    parallelism: Option<u32>,
    completions: Option<u32>,
    completion_mode: Option<String>,
    template: Value,
}

pub fn plan(record: &Record) -> Result<Plan, Error> {
    let JobSet { metadata, spec } = record.read()?;
    let meta = &record.meta;
    check_groups(record, spec.replicated_jobs.iter().map(|job| u64::from(job.replicas.unwrap_or(1))).sum())?;
    let mut plan = Plan { is_suspended: spec.suspend == Some(true), ..Plan::default() };
    for (position, ReplicatedJob { name, replicas, template: job }) in spec.replicated_jobs.iter().enumerate() {
        let setting = |key| annotation(&job.metadata, key).or(annotation(&metadata, key));
        if setting(BY_NODE_SELECTOR).is_some() && plan.ignored.is_empty() {
            plan.ignored.push(BY_NODE_SELECTOR);
        }
        let at_once = job.spec.parallelism.unwrap_or(1).min(job.spec.completions.unwrap_or(u32::MAX));
        for index in 0..replicas.unwrap_or(1) {
            let job_name = format!("{}-{name}-{index}", meta.name);
            let owner = child(meta, "batch/v1", "Job", &job_name);
            let path = format!("spec.replicatedJobs[{position}].template.spec.template.");
            let mut set = PodSet::new(job_name.clone(), at_once.into(), owner, &job.spec.template, path);
            // Unlike a plain Job, a JobSet's is indexed by default.
            if job.spec.completion_mode.as_deref() != Some("NonIndexed") {
                set.index_label = Some("batch.kubernetes.io/job-completion-index");
            }
            let key = group_key(&meta.namespace, &job_name);
            set.label("job-name", &job_name);
            set.label("batch.kubernetes.io/job-name", &job_name);
            set.label("jobset.sigs.k8s.io/jobset-name", &meta.name);
            set.label("jobset.sigs.k8s.io/replicatedjob-name", name);
            set.label("jobset.sigs.k8s.io/job-index", index);
            set.label("jobset.sigs.k8s.io/job-global-index", plan.sets.len());
            set.label(JOB_KEY, &key);
            if let Some(topology_key) = setting(EXCLUSIVE) {
                set.keep_exclusive(topology_key, JOB_KEY, &key, true);
            }
            plan.sets.push(set);
        }
    }
    Ok(plan)
}
