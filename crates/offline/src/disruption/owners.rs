//! Whether and when a pod's controller makes it again.

use ahash::AHashMap;
use serde_json::Value;
use stowage_model::{Name, Pod};

use crate::records::Records;
use crate::{Error, edit, kinds};

/// What follows the deletion of a pod.
pub enum Remake {
    /// Another is made while it is still terminating.
    AtOnce,
    /// Another is made once it has gone.
    WhenGone,
    /// The same, and only while the lower ordinals of its StatefulSet are ready.
    InOrder,
    /// None is made, for this reason.
    Never(String),
}

#[derive(Clone)]
struct Job {
    /// Its `podReplacementPolicy` is `Failed`.
    waits_for_failure: bool,
    /// How many more pods it may lose before it fails.
    retries: u64,
}

/// The Jobs and StatefulSets of the input, by namespace and name. One that is absent has the default settings.
#[derive(Clone, Default)]
pub struct Owners {
    jobs: AHashMap<(Name, Name), Job>,
    is_parallel: AHashMap<(Name, Name), bool>,
}

impl Owners {
    pub fn read(records: &Records) -> Result<Self, Error> {
        let mut owners = Self::default();
        for job in records.all(&kinds::JOBS) {
            owners.jobs.insert((job.meta.namespace.clone(), job.meta.name.clone()), Job::read(&job.read()?));
        }
        for set in records.all(&kinds::STATEFUL_SETS) {
            let is_parallel = set.read::<Value>()?["spec"]["podManagementPolicy"] == "Parallel";
            owners.is_parallel.insert((set.meta.namespace.clone(), set.meta.name.clone()), is_parallel);
        }
        Ok(owners)
    }

    /// Tells the controller of `pod` that it is being deleted.
    pub fn lose(&mut self, pod: &Pod) -> Remake {
        let Some(owner) = &pod.template.owner else { return Remake::Never("it has no controller".into()) };
        let key = (pod.namespace().clone(), owner.name.clone());
        match (owner.api_version.as_str(), owner.kind.as_str()) {
            (_, "ReplicaSet" | "ReplicationController") => Remake::AtOnce,
            (_, "StatefulSet") if self.is_parallel.get(&key) != Some(&true) => Remake::InOrder,
            // Volcano has a kind called Job too.
            (version, "Job") if !version.contains('.') => match self.jobs.get_mut(&key) {
                Some(Job { retries: 0, .. }) => {
                    Remake::Never(format!("its loss fails the Job {}, by backoffLimit or podFailurePolicy", owner.name))
                }
                Some(job) => {
                    job.retries -= 1;
                    if job.waits_for_failure { Remake::WhenGone } else { Remake::AtOnce }
                }
                None => Remake::AtOnce,
            },
            // Most operators name their pods, and so must wait as a StatefulSet does.
            _ => Remake::WhenGone,
        }
    }
}

impl Job {
    fn read(job: &Value) -> Self {
        let spec = &job["spec"];
        let is_on_disruption =
            |rule: &&Value| edit::items(&rule["onPodConditions"]).iter().any(|it| it["type"] == "DisruptionTarget");
        let rule = edit::items(&spec["podFailurePolicy"]["rules"]).iter().find(is_on_disruption);
        let per_index = spec["backoffLimitPerIndex"].as_u64();
        let retries = match rule.and_then(|rule| rule["action"].as_str()) {
            Some("Ignore") => u64::MAX,
            Some("FailJob" | "FailIndex") => 0,
            _ if per_index == Some(0) => 0,
            _ => {
                let limit = spec["backoffLimit"].as_u64().unwrap_or(if per_index.is_some() { u64::MAX } else { 6 });
                limit.saturating_sub(job["status"]["failed"].as_u64().unwrap_or(0))
            }
        };
        let waits_for_failure = spec["podReplacementPolicy"] == "Failed" || spec["podFailurePolicy"].is_object();
        Self { waits_for_failure, retries }
    }
}
