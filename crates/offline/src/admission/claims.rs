//! New claims: what the API server does to them, and those that are made from templates for one pod.

use std::cmp::Reverse;

use serde_json::{Value, json};
use stowage_model::storage::Claim;
use stowage_model::{Api, Meta, Name, Quantity};

use super::Admission;
use crate::error::Place;
use crate::records::{Record, Records};
use crate::{Error, edit, kinds};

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

impl Admission {
    /// Gives a new PersistentVolumeClaim the default class, and returns why the API server would refuse it, if so.
    pub fn claim(&self, record: &mut Record) -> Result<Option<String>, Error> {
        // An edit could hide a fault.
        let bytes = record.decode::<Claim>(&self.decoder.interner)?.terms.bytes;
        if let Some(class) = &self.default_class {
            // The old annotation for a class overrides this field.
            record.edit(|claim| edit::fill(claim, &["spec", "storageClassName"], class.as_str()))?;
        }
        Ok(self.limit_ranges.check_claim(&record.meta, Quantity::from_units(bytes)).err())
    }

    /// Makes the claims of `pod`'s ephemeral volumes and devices, and names the latter in its status.
    ///
    /// The error names a ResourceClaimTemplate that is missing. In a cluster the pod would wait for it.
    pub(super) fn make_claims(&mut self, pod: &mut Value, place: &Place) -> Result<(), String> {
        let [namespace, name, uid] =
            ["namespace", "name", "uid"].map(|field| Name::new(pod["metadata"][field].as_str().unwrap_or_default()));
        let owned = |mut claim: Value| {
            let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true});
            edit::push(&mut claim, &["metadata", "ownerReferences"], owner);
            claim
        };
        let claim_name = |part: &Value| format!("{name}-{}", part["name"].as_str().unwrap_or_default());
        for volume in edit::items(&pod["spec"]["volumes"]).iter().filter(|volume| volume["ephemeral"].is_object()) {
            let claim = owned(volume["ephemeral"]["volumeClaimTemplate"].clone());
            self.make(&kinds::CLAIMS, &namespace, &claim_name(volume), &claim, place);
        }
        for wanted in edit::items(&pod["spec"]["resourceClaims"].clone()) {
            let is_made =
                edit::items(&pod["status"]["resourceClaimStatuses"]).iter().any(|it| it["name"] == wanted["name"]);
            let Some(template) = edit::text(&wanted["resourceClaimTemplateName"]).filter(|_| !is_made) else {
                continue;
            };
            let Some(template) = self.device_templates.get(&(namespace.clone(), template.into())) else {
                // Otherwise the scheduler would report only that the claim is yet to be made, and hide the cause.
                edit::take(pod, "/spec/resourceClaims");
                return Err(format!("no ResourceClaimTemplate {template:?} of namespace {namespace} is in the input"));
            };
            self.make(&kinds::DEVICE_CLAIMS, &namespace, &claim_name(wanted), &owned(template.clone()), place);
            let status = json!({"name": wanted["name"], "resourceClaimName": claim_name(wanted)});
            edit::push(pod, &["status", "resourceClaimStatuses"], status);
        }
        Ok(())
    }

    /// Makes an object of `api` from `template`, for the pod or workload at `place`.
    pub fn make(&mut self, api: &'static Api, namespace: &Name, name: &str, template: &Value, place: &Place) {
        let meta = Meta { namespace: namespace.clone(), name: name.into(), uid: self.uids.next(), version: 0 };
        self.made.push(Record::made(api, meta, template, place));
    }
}
