//! The claims that go with their pod.

use stowage_apiserver::unreserve;
use stowage_model::Pod;

use crate::records::{Record, Records};
use crate::{Error, edit, kinds};

/// Whether `claim` was made for one pod, and so goes with it.
pub fn belongs_to_a_pod(claim: &Record) -> Result<bool, Error> {
    Ok(claim.metadata()?.owner_references.iter().any(|owner| &*owner.kind == "Pod"))
}

/// Takes from a PersistentVolumeClaim all that ties it to a volume or a node.
pub fn unbind(claim: &mut serde_json::Value) {
    for bound in ["/spec/volumeName", "/metadata/annotations", "/status"] {
        edit::take(claim, bound);
    }
}

/// Frees the devices and ephemeral volumes of a pod that leaves its node, as if they had been made anew.
pub fn release(pod: &Pod, records: &mut Records) -> Result<(), Error> {
    for claim in pod.template.claims.iter().filter(|claim| claim.ephemeral) {
        let Some(record) = records.get_mut(&kinds::CLAIMS, pod.namespace(), &claim.name) else { continue };
        record.stored = false;
        record.edit(unbind)?;
    }
    let names = pod.template.device_claims.iter().filter_map(|claim| claim.name.as_ref());
    for name in names.chain(&pod.template.extended_resource_claim) {
        records.edit(&kinds::DEVICE_CLAIMS, pod.namespace(), name, |claim| {
            unreserve(claim, |user| user["name"] == *pod.name);
        })?;
    }
    Ok(())
}
