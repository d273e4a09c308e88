//! LeaderWorkerSet: groups of a leader and its workers. One StatefulSet holds all the leaders, and each group's
//! workers have another.

use serde::Deserialize;
use serde_json::Value;
use stowage_model::decode::List;

use super::plan::{Plan, PodSet, annotation, check_groups, child, group_key};
use crate::Error;
use crate::controllers::workload::Workload;
use crate::records::Record;

const EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";
const SUBGROUPS_EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology";
const GROUP_KEY: &str = "leaderworkerset.sigs.k8s.io/group-key";
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";

#[derive(Deserialize)]
struct LeaderWorkerSet {
    metadata: Value,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    leader_worker_template: Group,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    /// With the leader.
    size: Option<u32>,
    leader_template: Option<Value>,
    worker_template: Value,
    #[serde(default)]
    volume_claim_templates: List<Value>,
}

pub fn plan(record: &Record) -> Result<Plan, Error> {
    let LeaderWorkerSet { metadata, spec } = record.read()?;
    let (meta, group) = (&record.meta, spec.leader_worker_template);
    let replicas = Workload::read(record)?.replicas();
    check_groups(record, replicas)?;
    let mut plan = Plan::default();
    plan.ignored.extend(annotation(&metadata, SUBGROUPS_EXCLUSIVE).map(|_| SUBGROUPS_EXCLUSIVE));
    plan.ignored.extend(group.volume_claim_templates.first().map(|_| "volumeClaimTemplates"));
    let (leader_template, leader_field) = match &group.leader_template {
        Some(template) => (template, "leaderTemplate"),
        None => (&group.worker_template, "workerTemplate"),
    };
    let set = |name: &str, template, field| {
        let owner = child(meta, "apps/v1", "StatefulSet", name);
        PodSet::new(name.into(), 0, owner, template, format!("spec.leaderWorkerTemplate.{field}."))
    };
    for index in 0..replicas {
        let leader_name = format!("{}-{index}", meta.name);
        let key = group_key(&meta.namespace, &leader_name);

        let mut workers = set(&leader_name, &group.worker_template, "workerTemplate");
        workers.indexes = 1..group.size.unwrap_or(1).into();
        workers.index_label = Some(WORKER_INDEX);

        let mut leader = set(&meta.name, leader_template, leader_field);
        leader.indexes = index..index + 1;
        leader.includes = Box::new(move |pod| pod.name == leader_name);
        leader.label(WORKER_INDEX, 0);

        for mut set in [leader, workers] {
            set.label("leaderworkerset.sigs.k8s.io/name", &meta.name);
            set.label("leaderworkerset.sigs.k8s.io/group-index", index);
            set.label(GROUP_KEY, &key);
            if let Some(topology_key) = annotation(&metadata, EXCLUSIVE) {
                set.keep_exclusive(topology_key, GROUP_KEY, &key, false);
            }
            plan.sets.push(set);
        }
    }
    Ok(plan)
}
