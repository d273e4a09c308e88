//! The claims that are made from templates for one pod.

use serde_json::{Value, json};
use stowage_model::{Api, Meta, Name};

use super::Admission;
use crate::error::Place;
use crate::records::Record;
use crate::{edit, kinds};

impl Admission {
    /// Makes the claims of `pod`'s ephemeral volumes and devices, and names the latter in its status.
    pub(super) fn make_claims(&mut self, pod: &mut Value, place: &Place) {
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
            let template = edit::text(&wanted["resourceClaimTemplateName"]).filter(|_| !is_made);
            // Without its template the pod waits, as it would in a cluster.
            let Some(template) = template.and_then(|it| self.device_templates.get(&(namespace.clone(), it.into())))
            else {
                continue;
            };
            self.make(&kinds::DEVICE_CLAIMS, &namespace, &claim_name(wanted), &owned(template.clone()), place);
            let status = json!({"name": wanted["name"], "resourceClaimName": claim_name(wanted)});
            edit::push(pod, &["status", "resourceClaimStatuses"], status);
        }
    }

    /// Makes an object of `api` from `template`, for the pod or workload at `place`.
    pub fn make(&mut self, api: &'static Api, namespace: &Name, name: &str, template: &Value, place: &Place) {
        let meta = Meta { namespace: namespace.clone(), name: name.into(), uid: self.uids.next(), version: 0 };
        self.made.push(Record::made(api, meta, template, place));
    }
}
