//! The claims that go with their pod.

use serde_json::{Value, json};
use stowage_apiserver::{Store, unreserve};
use stowage_model::storage::CsiDriver;
use stowage_model::{Api, Name, Object, Pod, Template};

use crate::records::{Record, Records};
use crate::{Error, edit, kinds};

/// Whether `claim` was made for one pod, and so goes with it.
pub fn belongs_to_a_pod(claim: &Record) -> Result<bool, Error> {
    Ok(claim.metadata()?.owner_references.iter().any(|owner| &*owner.kind == "Pod"))
}

/// Takes from a PersistentVolumeClaim all that ties it to a volume or a node.
pub fn unbind(claim: &mut Value) {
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

/// Which of a pod's claims its copy gets anew.
#[derive(Clone, Copy, PartialEq)]
pub enum Renew {
    /// Those that end with the pod: its ephemeral volumes, and the device claims that were made from templates.
    Generated,
    /// Also those that a StatefulSet made for its ordinal.
    Ordinal,
}

/// Gives `copy` unbound claims like those that `original` has to itself.
pub fn renew(original: &Pod, copy: &mut Pod, which: Renew, store: &mut Store) -> Result<(), Error> {
    let Template { claims, device_claims, extended_resource_claim, .. } = &*copy.template;
    if claims.is_empty() && device_claims.is_empty() && extended_resource_claim.is_none() {
        return Ok(());
    }
    let mut template = Template { extended_resource_claim: None, ..Template::clone(&copy.template) };
    let is_stateful = template.owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
    for claim in &mut template.claims {
        let is_ordinals = is_stateful && claim.name.ends_with(&format!("-{}", original.name));
        if claim.ephemeral || (is_ordinals && which == Renew::Ordinal) {
            copy_claim(&kinds::CLAIMS, &mut claim.name, copy, store)?;
        }
    }
    for name in template.device_claims.iter_mut().filter(|claim| claim.generated).flat_map(|claim| &mut claim.name) {
        copy_claim(&kinds::DEVICE_CLAIMS, name, copy, store)?;
    }
    copy.template = template.into();
    Ok(())
}

/// Makes a claim for `owner` that asks for what the claim `name` does, and changes `name` to the new claim's.
fn copy_claim(api: &'static Api, name: &mut Name, owner: &Pod, store: &mut Store) -> Result<(), Error> {
    let Some(claim) = store.get(api, owner.namespace(), name) else { return Ok(()) };
    let mut spec = claim["spec"].clone();
    edit::take(&mut spec, "/volumeName");
    // A copy of a copy takes the place of its suffix, so that names do not grow.
    let stem = name.split('@').next().unwrap_or_default();
    *name = format!("{stem}@{}", owner.uid).into();
    let reference =
        json!({"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid, "controller": true});
    let metadata = json!({"namespace": owner.namespace(), "name": name, "ownerReferences": [reference]});
    let copy = json!({"apiVersion": claim["apiVersion"], "kind": api.kind, "metadata": metadata, "spec": spec});
    store.put(api, copy)?;
    Ok(())
}

/// A lasting claim of `pod` whose volume can be attached to only one node. The scheduler does not look at that, so a
/// second pod with this claim may get another node, and never start there.
pub fn attached_to_one_node(pod: &Pod, store: &Store) -> Option<Name> {
    let is_attached = |claim: &Name| {
        let volume = store.get(&kinds::CLAIMS, pod.namespace(), claim)?["spec"]["volumeName"].as_str()?;
        let spec = &store.get(&kinds::VOLUMES, "", volume)?["spec"];
        let is_shared = |mode: &Value| mode == "ReadWriteMany" || mode == "ReadOnlyMany";
        let needs_attaching = match spec["csi"]["driver"].as_str() {
            Some(driver) => {
                store.get(&CsiDriver::API, "", driver).is_none_or(|it| it["spec"]["attachRequired"] != false)
            }
            None => {
                ["awsElasticBlockStore", "gcePersistentDisk", "azureDisk"].iter().any(|disk| spec[disk].is_object())
            }
        };
        Some(needs_attaching && !edit::items(&spec["accessModes"]).iter().any(is_shared))
    };
    let lasting = pod.template.claims.iter().filter(|claim| !claim.ephemeral);
    lasting.map(|claim| &claim.name).find(|claim| is_attached(claim) == Some(true)).cloned()
}
