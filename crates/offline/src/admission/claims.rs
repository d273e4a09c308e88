//! The default class of new claims, and the claims that controllers make from templates for one pod.

use std::cmp::Reverse;

use ahash::AHashMap;
use serde_json::{Value, json};
use stowage_model::Name;

use crate::records::Records;
use crate::{Error, edit, kinds};

/// The `spec` of each ResourceClaimTemplate, by namespace and name.
pub type DeviceTemplates = AHashMap<(Name, Name), Value>;

/// A claim that belongs to one pod.
pub struct PodClaim {
    pub name: String,
    pub object: Value,
}

/// The StorageClass of claims that name none. Of several, the newest wins, and then the first by name.
pub fn default_class(records: &Records) -> Result<Option<Name>, Error> {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let mut defaults = Vec::new();
    for record in records.all(&kinds::STORAGE_CLASSES) {
        let (metadata, blame) = (record.metadata()?, |cause| record.blame(cause));
        let annotations = metadata.annotations().map_err(blame)?;
        if marks.iter().any(|mark| annotations.get(mark).is_some_and(|value| &**value == "true")) {
            let created = metadata.created().map_err(blame)?.map_or(i64::MAX, |time| time.0);
            defaults.push((created, Reverse(&record.meta.name)));
        }
    }
    Ok(defaults.into_iter().max().map(|(_, name)| name.0.clone()))
}

/// The PersistentVolumeClaims of `pod`'s ephemeral volumes.
pub fn for_volumes(pod: &Value) -> Vec<PodClaim> {
    let ephemeral = edit::items(&pod["spec"]["volumes"]).iter().filter(|volume| volume["ephemeral"].is_object());
    ephemeral.map(|volume| from_template(pod, volume, &volume["ephemeral"]["volumeClaimTemplate"])).collect()
}

/// The ResourceClaims that `pod` has yet to get from templates. Their names are written to its status.
///
/// The error names a template that is missing. In a cluster the pod would wait for it.
pub fn for_devices(pod: &mut Value, namespace: &Name, templates: &DeviceTemplates) -> Result<Vec<PodClaim>, String> {
    let mut claims = Vec::new();
    for wanted in edit::items(&pod["spec"]["resourceClaims"].clone()) {
        let statuses = edit::items(&pod["status"]["resourceClaimStatuses"]);
        let is_made = statuses.iter().any(|status| status["name"] == wanted["name"]);
        let Some(template) = edit::text(&wanted["resourceClaimTemplateName"]).filter(|_| !is_made) else { continue };
        let Some(template) = templates.get(&(namespace.clone(), template.into())) else {
            // Otherwise the scheduler would report only that the claim is yet to be made, and hide the cause.
            edit::take(pod, "/spec/resourceClaims");
            return Err(format!("no ResourceClaimTemplate {template:?} of namespace {namespace} is in the input"));
        };
        let claim = from_template(pod, wanted, template);
        let status = json!({"name": wanted["name"], "resourceClaimName": claim.name});
        edit::push(pod, &["status", "resourceClaimStatuses"], status);
        claims.push(claim);
    }
    Ok(claims)
}

/// A claim that `pod` owns, named after the pod and after `entry`, its volume or resource claim.
fn from_template(pod: &Value, entry: &Value, template: &Value) -> PodClaim {
    let metadata = &pod["metadata"];
    let owner = json!({
        "apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"], "controller": true,
    });
    let mut object = template.clone();
    edit::push(&mut object, &["metadata", "ownerReferences"], owner);
    let [pod_name, entry_name] = [metadata, entry].map(|it| it["name"].as_str().unwrap_or_default());
    PodClaim { name: format!("{pod_name}-{entry_name}"), object }
}
