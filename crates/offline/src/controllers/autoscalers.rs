//! Raises workloads to the least replicas that their autoscalers allow.

use serde::Deserialize;
use stowage_model::Name;

use super::workload::Workload;
use crate::records::{Record, Records};
use crate::{Error, edit, kinds};

/// A HorizontalPodAutoscaler, or KEDA's ScaledObject.
#[derive(Deserialize)]
struct Autoscaler {
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    scale_target_ref: Target,
    #[serde(alias = "minReplicaCount")]
    min_replicas: Option<u32>,
}

#[derive(Deserialize)]
struct Target {
    kind: Option<Name>,
    name: Name,
}

/// Sets `spec.replicas` of each workload that an autoscaler would scale up, and returns any warnings.
pub fn apply_minimums(records: &mut Records) -> Result<Vec<String>, Error> {
    let autoscalers: Vec<Record> = kinds::AUTOSCALERS.into_iter().flat_map(|api| records.take(api)).collect();
    let mut warnings = Vec::new();
    for autoscaler in &autoscalers {
        let Spec { scale_target_ref: target, min_replicas } = autoscaler.read::<Autoscaler>()?.spec;
        let is_keda = autoscaler.api.kind == "ScaledObject";
        let least = u64::from(min_replicas.unwrap_or(0));
        let kind = target.kind.as_deref().unwrap_or("Deployment");
        let api = kinds::SCALABLE.into_iter().find(|api| api.kind == kind);
        let Some(workload) = api.and_then(|api| records.get_mut(api, &autoscaler.meta.namespace, &target.name)) else {
            if autoscaler.may_be_edited() && least > 1 {
                let place = &autoscaler.place;
                warnings.push(format!("{place}: no {kind} {} is in the input to scale to {least}", target.name));
            }
            continue;
        };
        let replicas = Workload::read(workload)?.replicas();
        // A HorizontalPodAutoscaler leaves alone a workload that someone has scaled to nothing.
        if replicas < least && (replicas > 0 || is_keda) {
            workload.edit(|object| *edit::at(object, &["spec", "replicas"]) = least.into())?;
        }
    }
    Ok(warnings)
}
