//! RayCluster: a head, and groups of workers.

use serde::Deserialize;
use serde_json::{Value, json};
use stowage_model::decode::List;

use super::plan::{Plan, PodSet, check_groups, itself};
use crate::records::Record;
use crate::{Error, edit};

const GROUP: &str = "ray.io/group";

#[derive(Deserialize)]
struct RayCluster {
    metadata: Value,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    head_group_spec: Head,
    #[serde(default)]
    worker_group_specs: List<Workers>,
    enable_in_tree_autoscaling: Option<bool>,
    #[serde(default)]
    autoscaler_options: Value,
    suspend: Option<bool>,
}

#[derive(Deserialize)]
struct Head {
    template: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Workers {
    group_name: String,
    replicas: Option<u32>,
    min_replicas: Option<u32>,
    max_replicas: Option<u32>,
    num_of_hosts: Option<u32>,
    suspend: Option<bool>,
    template: Value,
}

impl Workers {
    /// The pods of `replicas`, once those are brought within the group's bounds.
    fn pods(&self, replicas: Option<u32>) -> u64 {
        let replicas = replicas.max(self.min_replicas).unwrap_or(0).min(self.max_replicas.unwrap_or(u32::MAX));
        if self.suspend == Some(true) { 0 } else { u64::from(replicas) * u64::from(self.num_of_hosts.unwrap_or(1)) }
    }
}

pub fn plan(record: &Record) -> Result<Plan, Error> {
    let RayCluster { metadata, spec } = record.read()?;
    let cluster = &record.meta.name;
    check_groups(record, spec.worker_group_specs.len() as u64)?;
    let set = |prefix, count, node_type: &str, group: &str, template, path| {
        let mut set = PodSet::new(prefix, count, itself(record), template, path);
        set.label("ray.io/is-ray-node", "yes");
        set.label("ray.io/cluster", cluster);
        set.label("ray.io/node-type", node_type);
        set.label(GROUP, group);
        let group = group.to_owned();
        set.includes = Box::new(move |pod| pod.template.labels.get(GROUP).is_some_and(|own| *own == group));
        set
    };
    let autoscales = spec.enable_in_tree_autoscaling == Some(true);
    let path = "spec.headGroupSpec.template.".into();
    let mut head = set(format!("{cluster}-head"), 1, "head", "headgroup", &spec.head_group_spec.template, path);
    if autoscales {
        add_autoscaler(&mut head.template, &spec.autoscaler_options);
    }
    let mut plan = Plan { sets: vec![head], is_suspended: spec.suspend == Some(true), ..Plan::default() };
    let mut gang_size = 1_u64;
    for (position, workers) in spec.worker_group_specs.iter().enumerate() {
        let (group, count) = (&workers.group_name, workers.pods(workers.replicas));
        let path = format!("spec.workerGroupSpecs[{position}].template.");
        plan.sets.push(set(format!("{cluster}-{group}-worker"), count, "worker", group, &workers.template, path));
        gang_size = gang_size.saturating_add(if autoscales { workers.pods(None) } else { count });
    }
    let labels = &metadata["labels"];
    if labels["ray.io/gang-scheduling-enabled"].is_string() || labels["ray.io/scheduler-name"] == "volcano" {
        plan.gang_size = Some(gang_size);
    }
    Ok(plan)
}

/// Ray's autoscaler runs beside the head, in a container that the operator adds.
fn add_autoscaler(head: &mut Value, options: &Value) {
    // A head without containers is left so, to be refused.
    let Some(first) = edit::items(&head["spec"]["containers"]).first() else { return };
    let mut container = json!({"name": "autoscaler", "image": options["image"], "resources": options["resources"]});
    edit::fill(&mut container, &["image"], first["image"].clone());
    edit::fill(&mut container, &["resources"], json!({"limits": {"cpu": "500m", "memory": "512Mi"}}));
    edit::push(head, &["spec", "containers"], container);
}
