//! The volume controller and the provisioners, as far as a scheduler sets them off.

use serde_json::{Value, json};
use stowage_model::storage::{Claim, CsiNode, StorageClass, Volume};
use stowage_model::{Meta, Node, Object, Pod};

use super::json::{items, set};
use crate::error::Error;
use crate::store::Store;

/// Makes a PersistentVolumeClaim show that it is bound to `volume`.
pub fn mark_claim_bound(claim: &mut Value, volume: &str) {
    set(claim, &["spec", "volumeName"], volume);
    set(claim, &["metadata", "annotations", "pv.kubernetes.io/bind-completed"], "yes");
    set(claim, &["status", "phase"], "Bound");
}

/// Makes a PersistentVolume show that it is bound to `claim`.
pub fn mark_volume_bound(volume: &mut Value, claim: &Meta) {
    set(volume, &["spec", "claimRef"], json!({"namespace": claim.namespace, "name": claim.name, "uid": claim.uid}));
    set(volume, &["status", "phase"], "Bound");
}

/// Binds a volume to the claim that it is kept for, if that has no other.
pub(crate) fn bind_to_its_claim(store: &mut Store, name: &str) -> Result<(), Error> {
    let Some(volume) = store.typed::<Volume>("", name) else { return Ok(()) };
    let Some(kept_for) = &volume.claim else { return Ok(()) };
    let Some(claim) = store.typed::<Claim>(&kept_for.namespace, &kept_for.name) else { return Ok(()) };
    let is_free = !claim.bind_completed && claim.volume.as_ref().is_none_or(|named| named == name);
    if !is_free || !volume.is_kept_for(&claim.meta) || volume.bytes < claim.terms.bytes {
        return Ok(());
    }
    let (volume, claim) = (volume.meta.clone(), claim.meta.clone());
    store.update(&Volume::API, &volume, |json| {
        mark_volume_bound(json, &claim);
        Ok(())
    })?;
    store.update(&Claim::API, &claim, |json| {
        mark_claim_bound(json, name);
        Ok(())
    })?;
    Ok(())
}

/// Makes a volume for a claim for which a scheduler has selected a node.
pub(crate) fn provision(store: &mut Store, target: &Meta) -> Result<(), Error> {
    let Some(stored) = store.object(&Claim::API, &target.namespace, &target.name) else { return Ok(()) };
    let Some(claim) = stored.typed::<Claim>().filter(|claim| claim.volume.is_none()) else { return Ok(()) };
    let Some(selected) = &claim.selected_node else { return Ok(()) };
    let class = store.typed::<StorageClass>("", &claim.terms.class);
    let Some(class) = class.filter(|class| class.provisioner.is_some()) else { return Ok(()) };
    let Some(node) = store.node(selected) else { return ask_for_another_node(store, target) };

    let name = format!("pvc-{}", claim.meta.uid);
    let spec = stored.to_json().get_mut("spec").map(Value::take).unwrap_or_default();
    let mut volume = json!({
        "kind": Volume::API.kind,
        "metadata": {"name": name},
        "spec": {
            "storageClassName": class.meta.name,
            "capacity": {"storage": claim.terms.bytes.to_string()},
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "volumeAttributesClassName": spec["volumeAttributesClassName"],
            "csi": {"driver": class.driver, "volumeHandle": name},
        },
    });
    let terms = topology(store, class, node, &spec);
    if !terms.is_empty() {
        volume["spec"]["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": terms}});
    }
    mark_volume_bound(&mut volume, &claim.meta);
    store.put(&Volume::API, volume).map(drop)
}

/// A provisioner that cannot serve the selected node says so by removing the annotation.
fn ask_for_another_node(store: &mut Store, claim: &Meta) -> Result<(), Error> {
    let removed = store.update(&Claim::API, claim, |json| {
        if let Some(annotations) = json["metadata"]["annotations"].as_object_mut() {
            annotations.remove(Claim::SELECTED_NODE);
        }
        Ok(())
    });
    removed.map(drop)
}

/// The node selector terms of a volume that is made for `node`; none if every node can use it.
///
/// A CSI driver lists the labels that confine its volumes in each CSINode. Where the input does not show them, a volume
/// that many nodes may mount reaches all that its class allows. Any other might be a local disk, so it is confined to
/// its node, which never promises more than the cluster will keep.
fn topology(store: &Store, class: &StorageClass, node: &Node, claim_spec: &Value) -> Vec<Value> {
    let among = |key: &Value, values: Value| json!({"key": key, "operator": "In", "values": values});
    let drivers = store.get(&CsiNode::API, "", &node.name).map_or(&[][..], |it| items(&it["spec"]["drivers"]));
    if let Some(driver) = drivers.iter().find(|driver| driver["name"] == *class.driver) {
        let as_on_node = |key: &Value| Some(among(key, json!([node.labels.get(key.as_str()?)?])));
        let labels: Vec<_> = items(&driver["topologyKeys"]).iter().filter_map(as_on_node).collect();
        if !labels.is_empty() {
            return vec![json!({"matchExpressions": labels})];
        }
    }
    let is_shared = |mode: &Value| mode == "ReadWriteMany" || mode == "ReadOnlyMany";
    if !items(&claim_spec["accessModes"]).iter().any(is_shared) {
        return vec![json!({"matchFields": [among(&"metadata.name".into(), json!([node.name]))]})];
    }
    let allowed =
        store.get(&StorageClass::API, "", &class.meta.name).map_or(&[][..], |it| items(&it["allowedTopologies"]));
    let term = |topology: &Value| {
        let labels = items(&topology["matchLabelExpressions"]).iter();
        json!({"matchExpressions": Value::from_iter(labels.map(|it| among(&it["key"], it["values"].clone())))})
    };
    allowed.iter().map(term).collect()
}

/// Deletes the claims that were made for a pod that is gone. Their volumes are released, and serve no other claim.
pub(crate) fn delete_ephemeral_claims(store: &mut Store, pod: &Pod) -> Result<(), Error> {
    for mounted in pod.template.claims.iter().filter(|claim| claim.ephemeral) {
        let claim = store.typed::<Claim>(pod.namespace(), &mounted.name);
        let Some(claim) = claim.filter(|claim| claim.controller.as_ref() == Some(&pod.uid)) else { continue };
        let volume = claim.bound_volume().and_then(|name| store.typed::<Volume>("", name));
        let volume = volume.map(|volume| volume.meta.clone());
        store.delete(&Claim::API, pod.namespace(), &mounted.name);
        if let Some(volume) = volume {
            store.update(&Volume::API, &volume, |json| {
                set(json, &["status", "phase"], "Released");
                Ok(())
            })?;
        }
    }
    Ok(())
}
