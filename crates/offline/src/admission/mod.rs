//! What the API server does to new pods and claims, and the claims that controllers then make for a pod.

mod claims;
mod containers;
mod defaults;
mod fields;
mod limit_range;
mod quotas;

use ahash::AHashMap;
use fields::UnknownFields;
pub use limit_range::LimitRanges;
pub use quotas::Quotas;
use serde::Deserialize;
use serde_json::{Value, json};
use stowage_model::decode::{List, Map, Size, Text, from_json};
use stowage_model::storage::Claim;
use stowage_model::{Api, Decoder, Meta, Name, Pod, Quantity, Spec, Template};

use crate::error::{Cause, Place};
use crate::pod_traits::PodTraits;
use crate::records::{Record, Records, Uids};
use crate::{Error, edit, kinds};

/// Plays the API server's admission: it turns the JSON that someone wrote into the pod that would be stored.
pub struct Admission {
    pub decoder: Decoder,
    pub uids: Uids,
    /// The claims and other objects made so far.
    pub made: Vec<Record>,
    pub unknown_fields: UnknownFields,
    pub traits: PodTraits,
    pub limit_ranges: LimitRanges,
    default_class: Option<Name>,
    /// The PriorityClasses by name. The global default is also kept under the empty name.
    priorities: AHashMap<Name, Priority>,
    runtimes: AHashMap<Name, Value>,
    device_templates: claims::DeviceTemplates,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Priority {
    value: i32,
    global_default: Option<bool>,
    preemption_policy: Option<Name>,
}

impl Admission {
    pub fn new(decoder: Decoder, uids: Uids, records: &Records) -> Result<Self, Error> {
        let built_in = [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
        let mut priorities: AHashMap<Name, _> =
            built_in.map(|(name, value)| (name.into(), Priority { value, ..Priority::default() })).into();
        for record in records.all(&kinds::PRIORITY_CLASSES) {
            let class: Priority = record.read()?;
            if class.global_default == Some(true) && priorities.get("").is_none_or(|other| class.value < other.value) {
                priorities.insert("".into(), class.clone());
            }
            priorities.insert(record.meta.name.clone(), class);
        }
        let runtimes = records.all(&kinds::RUNTIME_CLASSES).iter().map(|record| {
            record.read::<RuntimeShape>()?;
            Ok((record.meta.name.clone(), record.read()?))
        });
        let device_templates = records.all(&kinds::DEVICE_CLAIM_TEMPLATES).iter().map(|record| {
            Ok(((record.meta.namespace.clone(), record.meta.name.clone()), edit::take(&mut record.read()?, "/spec")))
        });
        Ok(Self {
            decoder,
            uids,
            made: Vec::new(),
            unknown_fields: UnknownFields::default(),
            traits: PodTraits::default(),
            limit_ranges: LimitRanges::new(records)?,
            default_class: claims::default_class(records)?,
            priorities,
            runtimes: runtimes.collect::<Result<_, Error>>()?,
            device_templates: device_templates.collect::<Result<_, Error>>()?,
        })
    }

    /// Checks a pod or a template before defaults are filled in, which would overwrite a field of the wrong shape.
    /// `path` is the way to it from the top of its object, for messages.
    pub fn check_as_written(&mut self, json: &str, object: &Value, path: &str, place: &Place) -> Result<(), Cause> {
        Decoder::check_pod(json).map_err(|cause| format!("{path}{cause}"))?;
        if edit::items(&object["spec"]["containers"]).is_empty() {
            return Err(format!("{path}spec.containers: a pod needs at least one container").into());
        }
        self.unknown_fields.find_in_pod(object, path, place);
        Ok(())
    }

    /// The pod that the API server would store. If it would refuse the pod, the cause goes into `Spec::fault`,
    /// which keeps the pod pending with that message.
    pub fn pod(&mut self, mut object: Value, namespace: &str, name: &str, place: &Place) -> Result<Pod, Cause> {
        let uid = self.uids.next();
        for (field, value) in [("namespace", namespace), ("name", name), ("uid", &uid)] {
            *edit::at(&mut object, &["metadata", field]) = value.into();
        }
        defaults::apply(&mut object);
        let spec = edit::at(&mut object, &["spec"]);
        let refusals = [
            self.limit_ranges.apply(namespace, spec),
            containers::check(spec),
            self.prioritize(spec),
            self.apply_runtime(spec),
        ];
        let refusal = refusals.into_iter().find_map(Result::err);
        let refusal = refusal.map(|cause| format!("the API server would refuse it: {cause}"));
        let missing_template = self.make_claims(&mut object, &namespace.into(), place).err();
        self.decode(&object, refusal.or(missing_template))
    }

    /// A stored pod, with the ResourceClaims that it has yet to get from templates.
    pub fn with_device_claims(&mut self, json: &str, namespace: &Name, place: &Place) -> Result<Pod, Cause> {
        let mut object = from_json(json)?;
        let missing_template = self.make_device_claims(&mut object, namespace, place).err();
        self.decode(&object, missing_template)
    }

    fn decode(&mut self, object: &Value, fault: Option<String>) -> Result<Pod, Cause> {
        let json = edit::json(object);
        let pod = self.decoder.pod(&json)?;
        self.traits.read(&pod, &json);
        Ok(match fault {
            Some(fault) => with_spec(pod, |spec| spec.fault = Some(fault.into())),
            None => pod,
        })
    }

    /// Whether another pod from the same JSON would differ only in its name and UID.
    pub fn can_replicate(pod: &Pod) -> bool {
        let Template { claims, device_claims, .. } = &*pod.template;
        !claims.iter().any(|claim| claim.ephemeral) && !device_claims.iter().any(|claim| claim.generated)
    }

    /// Another pod like `first`, which shares its decoded template.
    pub fn replica(&mut self, first: &Pod, name: Name) -> Pod {
        let uid = self.uids.next();
        self.traits.set(&uid, self.traits.of(&first.uid));
        Pod { uid, name, ..first.clone() }
    }

    /// Gives a new PersistentVolumeClaim the default class, and returns why the API server would refuse it, if so.
    pub fn claim(&self, record: &mut Record) -> Result<Option<String>, Error> {
        // It is decoded before it is edited, since an edit would overwrite a field of the wrong shape.
        let bytes = record.decode::<Claim>(&self.decoder.interner)?.terms.bytes;
        if let Some(class) = &self.default_class {
            // The old annotation for a class overrides this field.
            record.edit(|claim| edit::fill(claim, &["spec", "storageClassName"], class.as_str()))?;
        }
        Ok(self.limit_ranges.check_claim(&record.meta, Quantity::from_units(bytes)).err())
    }

    /// Makes an object of `api` from `template`, for the pod or workload at `place`.
    pub fn make(&mut self, api: &'static Api, namespace: &Name, name: &str, template: &Value, place: &Place) {
        let meta = Meta { namespace: namespace.clone(), name: name.into(), uid: self.uids.next(), version: 0 };
        self.made.push(Record::made(api, meta, template, place));
    }

    /// Makes the claims of `pod`'s ephemeral volumes and devices. The error says why the pod must wait instead.
    fn make_claims(&mut self, pod: &mut Value, namespace: &Name, place: &Place) -> Result<(), String> {
        for claim in claims::for_volumes(pod) {
            self.make(&kinds::CLAIMS, namespace, &claim.name, &claim.object, place);
        }
        self.make_device_claims(pod, namespace, place)
    }

    fn make_device_claims(&mut self, pod: &mut Value, namespace: &Name, place: &Place) -> Result<(), String> {
        for claim in claims::for_devices(pod, namespace, &self.device_templates)? {
            self.make(&kinds::DEVICE_CLAIMS, namespace, &claim.name, &claim.object, place);
        }
        Ok(())
    }

    fn prioritize(&self, spec: &mut Value) -> Result<(), String> {
        if !spec["priority"].is_null() {
            return Ok(());
        }
        let name = edit::text(&spec["priorityClassName"]).unwrap_or_default();
        let Some(class) = self.priorities.get(name) else {
            return if name.is_empty() { Ok(()) } else { Err(format!("no PriorityClass {name:?} is in the input")) };
        };
        edit::fill(spec, &["priority"], class.value);
        edit::fill(spec, &["preemptionPolicy"], json!(class.preemption_policy));
        Ok(())
    }

    fn apply_runtime(&self, spec: &mut Value) -> Result<(), String> {
        let Some(name) = edit::text(&spec["runtimeClassName"]) else { return Ok(()) };
        let class = self.runtimes.get(name).ok_or_else(|| format!("no RuntimeClass {name:?} is in the input"))?;
        if class["overhead"]["podFixed"].is_object() {
            *edit::at(spec, &["overhead"]) = class["overhead"]["podFixed"].clone();
        }
        for (key, value) in edit::entries(&class["scheduling"]["nodeSelector"]) {
            edit::fill(spec, &["nodeSelector", key], value.clone());
            if spec["nodeSelector"][key] != *value {
                return Err(format!("its nodeSelector and its RuntimeClass's differ in {key:?}"));
            }
        }
        edit::items(&class["scheduling"]["tolerations"])
            .iter()
            .for_each(|it| edit::push(spec, &["tolerations"], it.clone()));
        Ok(())
    }
}

/// The fields of a RuntimeClass that are copied into pods. Decoding them here makes an error name the class, and not
/// some pod that uses it. One struct serves for every level, since only the types of the values matter.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct RuntimeShape<'a> {
    overhead: Option<Box<Self>>,
    scheduling: Option<Box<Self>>,
    pod_fixed: Map<'a, Size>,
    node_selector: Map<'a, Text<'a>>,
    tolerations: List<stowage_model::Toleration>,
}

/// `pod` with a change to its spec.
pub fn with_spec(pod: Pod, change: impl FnOnce(&mut Spec)) -> Pod {
    let mut spec = pod.spec().clone();
    change(&mut spec);
    Pod { template: Template { spec: spec.into(), ..Template::clone(&pod.template) }.into(), ..pod }
}
