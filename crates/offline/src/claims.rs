//! What happens to claims before a scheduler sees them: default classes, binding to volumes, and release.

use std::collections::BTreeMap;

use ahash::{AHashMap, AHashSet};
use serde::Deserialize;
use serde_json::{Value, json};
use stowage_model::decode::{List, Metadata, ResourceList, Text, or_default};
use stowage_model::{Labels, Meta, Name, Pod, Quantity, Selector};

use crate::records::{Record, Records};
use crate::{Error, edit, kinds};

const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";

/// A claim, a volume or a class.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
struct Wire<'a> {
    #[serde(deserialize_with = "or_default")]
    metadata: Metadata<'a>,
    #[serde(deserialize_with = "or_default")]
    spec: Spec<'a>,
    status: Option<Status<'a>>,
    volume_binding_mode: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
struct Spec<'a> {
    storage_class_name: Option<Name>,
    access_modes: List<Name>,
    volume_mode: Option<Name>,
    volume_name: Text<'a>,
    selector: Option<Selector>,
    resources: Option<Requests<'a>>,
    capacity: ResourceList<'a>,
    claim_ref: Option<Meta>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"), expecting = "a map")]
struct Requests<'a> {
    requests: ResourceList<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"), expecting = "a map")]
struct Status<'a> {
    phase: Text<'a>,
}

impl Wire<'_> {
    fn class(&self, record: &Record) -> Result<Option<Name>, Error> {
        let annotations = self.metadata.annotations().map_err(|cause| record.blame(cause))?;
        Ok(annotations.get(CLASS_ANNOTATION).map(Text::name).or_else(|| self.spec.storage_class_name.clone()))
    }

    fn is_block(&self) -> bool {
        self.spec.volume_mode.as_deref() == Some("Block")
    }
}

struct FreeVolume {
    labels: Labels,
    access_modes: Vec<Name>,
    is_block: bool,
}

/// What the volume controller knows.
#[derive(Default)]
pub struct Binder {
    default_class: Option<Name>,
    /// The classes that leave binding to the scheduler.
    waiting_classes: AHashSet<Name>,
    /// By class, size and name.
    free: BTreeMap<(Name, Quantity, Name), FreeVolume>,
    /// The volume that names each claim.
    kept_for: AHashMap<(Name, Name), Name>,
    /// The claim that each volume is bound to or names.
    holders: AHashMap<Name, (Name, Name)>,
}

impl Binder {
    pub fn of_classes(records: &Records) -> Result<Self, Error> {
        let (mut binder, mut defaults) = (Self::default(), Vec::new());
        for record in records.all(&kinds::STORAGE_CLASSES) {
            let (class, name) = (record.read::<Wire>()?, &record.meta.name);
            let annotations = class.metadata.annotations().map_err(|cause| record.blame(cause))?;
            let marks =
                ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
            if marks.iter().any(|mark| annotations.get(mark).is_some_and(|value| &**value == "true")) {
                let created = class.metadata.created().map_err(|cause| record.blame(cause))?;
                defaults.push((created.map_or(i64::MAX, |time| time.0), std::cmp::Reverse(name.clone())));
            }
            if &*class.volume_binding_mode == "WaitForFirstConsumer" {
                binder.waiting_classes.insert(name.clone());
            }
        }
        binder.default_class = defaults.into_iter().max().map(|(_, name)| name.0);
        Ok(binder)
    }

    /// Gives a new claim the default class, unless it says which it wants.
    pub fn classify(&self, claim: &mut Record) -> Result<(), Error> {
        match &self.default_class {
            Some(class) if claim.read::<Wire>()?.class(claim)?.is_none() => {
                claim.edit(|claim| edit::fill(claim, &["spec", "storageClassName"], class.as_str()))
            }
            _ => Ok(()),
        }
    }

    /// Binds each new claim that does not wait for a pod, and returns those for which there is no volume.
    pub fn bind_new_claims(&mut self, records: &mut Records) -> Result<Vec<Meta>, Error> {
        let new: Vec<usize> =
            records.all(&kinds::CLAIMS).iter().enumerate().filter(|(_, it)| !it.stored).map(|(at, _)| at).collect();
        if !new.is_empty() {
            records.all(&kinds::VOLUMES).iter().try_for_each(|volume| self.add_volume(volume))?;
        }
        let (mut choices, mut unserved) = (Vec::new(), Vec::new());
        // Claims that name their volume go first, so that no other takes it.
        for named in [true, false] {
            for at in new.iter().copied() {
                let record = &mut records.all_mut(&kinds::CLAIMS)[at];
                if record.read::<Wire>()?.spec.volume_name.is_empty() == named {
                    continue;
                }
                self.classify(record)?;
                match self.choose(record)? {
                    Choice::Volume(volume) => choices.push((at, volume)),
                    Choice::Nothing => unserved.push(record.meta.clone()),
                    Choice::Later => {}
                }
            }
        }
        for (at, volume) in choices {
            let claim = &mut records.all_mut(&kinds::CLAIMS)[at];
            let Meta { namespace, name, uid, .. } = claim.meta.clone();
            claim.edit(|claim| {
                *edit::at(claim, &["spec", "volumeName"]) = volume.as_str().into();
                edit::fill(claim, &["metadata", "annotations", BIND_COMPLETED], "yes");
                mark_bound(claim);
            })?;
            let Some(volume) = records.get_mut(&kinds::VOLUMES, "", &volume) else { continue };
            volume.edit(|volume| {
                *edit::at(volume, &["spec", "claimRef"]) = json!({"namespace": namespace, "name": name, "uid": uid});
                mark_bound(volume);
            })?;
        }
        Ok(unserved)
    }

    fn add_volume(&mut self, record: &Record) -> Result<(), Error> {
        let (volume, name) = (record.read::<Wire>()?, record.meta.name.clone());
        if let Some(Meta { namespace, name: claim, uid, .. }) = volume.spec.claim_ref.clone() {
            // A stored volume that has a claim's UID is not for a new claim of that name.
            let claim = if record.stored && !uid.is_empty() { Default::default() } else { (namespace, claim) };
            self.kept_for.insert(claim.clone(), name.clone());
            self.holders.insert(name, claim);
        } else if !volume.metadata.is_terminating()
            && volume.status.as_ref().is_none_or(|status| matches!(&*status.phase, "" | "Pending" | "Available"))
        {
            let labels = volume.metadata.labels.iter().map(|(key, value)| (key, &**value)).collect();
            let free =
                FreeVolume { labels, access_modes: volume.spec.access_modes.to_vec(), is_block: volume.is_block() };
            self.free.insert(
                (volume.class(record)?.unwrap_or_default(), volume.spec.capacity.quantity("storage"), name),
                free,
            );
        }
        Ok(())
    }

    fn choose(&mut self, record: &Record) -> Result<Choice, Error> {
        let claim = record.read::<Wire>()?;
        let key = (record.meta.namespace.clone(), record.meta.name.clone());
        if let Some(volume) = claim.spec.volume_name.given().map(Name::new).or_else(|| self.kept_for.get(&key).cloned())
        {
            let is_ours = *self.holders.entry(volume.clone()).or_insert_with(|| key.clone()) == key;
            return Ok(if is_ours { Choice::Volume(volume) } else { Choice::Nothing });
        }
        let class = claim.class(record)?.unwrap_or_default();
        if self.waiting_classes.contains(&class) {
            return Ok(Choice::Later);
        }
        let size = claim.spec.resources.as_ref().map(|it| it.requests.quantity("storage")).unwrap_or_default();
        let large_enough =
            self.free.range((class.clone(), size, Name::default())..).take_while(|(key, _)| key.0 == class);
        let smallest = large_enough.into_iter().find(|((.., name), volume)| {
            !self.holders.contains_key(name)
                && volume.is_block == claim.is_block()
                && claim.spec.access_modes.iter().all(|mode| volume.access_modes.contains(mode))
                && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
        });
        let Some(smallest) = smallest.map(|(key, _)| key.clone()) else { return Ok(Choice::Nothing) };
        self.free.remove(&smallest);
        Ok(Choice::Volume(smallest.2))
    }
}

enum Choice {
    Volume(Name),
    /// The scheduler chooses.
    Later,
    Nothing,
}

fn mark_bound(object: &mut Value) {
    if object["status"]["phase"] != "Lost" {
        *edit::at(object, &["status", "phase"]) = "Bound".into();
    }
}

/// Whether `claim` was made for one pod, and so goes with it.
pub fn belongs_to_a_pod(claim: &Record) -> Result<bool, Error> {
    #[derive(Deserialize)]
    #[serde(bound(deserialize = "'de: 'a"))]
    struct Owned<'a> {
        metadata: Option<Metadata<'a>>,
    }
    let owners = claim.read::<Owned>()?.metadata.unwrap_or_default().owner_references;
    Ok(owners.iter().any(|owner| &*owner.kind == "Pod"))
}

/// Frees the devices and ephemeral volumes of a pod that leaves its node, as if they had been made anew.
pub fn release(pod: &Pod, records: &mut Records) -> Result<(), Error> {
    for claim in pod.template.claims.iter().filter(|claim| claim.ephemeral) {
        let Some(record) = records.get_mut(&kinds::CLAIMS, pod.namespace(), &claim.name) else { continue };
        record.stored = false;
        record.edit(|claim| {
            for bound in ["/spec/volumeName", "/metadata/annotations", "/status"] {
                edit::take(claim, bound);
            }
        })?;
    }
    let names = pod.template.device_claims.iter().filter_map(|claim| claim.name.as_ref());
    for name in names.chain(&pod.template.extended_resource_claim) {
        let Some(record) = records.get_mut(&kinds::DEVICE_CLAIMS, pod.namespace(), name) else { continue };
        record.edit(|claim| {
            let users = edit::take(claim, "/status/reservedFor");
            let others: Vec<_> = edit::items(&users).iter().filter(|user| user["name"] != *pod.name).cloned().collect();
            if others.is_empty() {
                edit::take(claim, "/status");
            } else {
                *edit::at(claim, &["status", "reservedFor"]) = others.into();
            }
        })?;
    }
    Ok(())
}
