//! The pods. They are kept decoded, so that a million of them can be bound without any JSON.

use std::cell::OnceCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ahash::{AHashMap, RandomState};
use indexmap::set::MutableValues;
use indexmap::{Equivalent, IndexSet};
use serde_json::{Value, json};
use stowage_engine::Time;
use stowage_model::{Condition, DecodeError, Decoder, Labels, Name, Phase, Pod, Template, Uid, Version};

use super::manifest::{Manifest, set_condition, timestamp};

/// A step in a pod's life.
pub(crate) enum Transition<'a> {
    /// A binding, with the annotations that it carries.
    Bind(&'a Name, &'a [(Name, Name)]),
    /// A scheduler's word on why it waits, and the node that it is nominated to.
    Report(Option<&'a Condition>, Option<&'a Name>),
    /// It is deleted by preemption, with a grace period that ends at this time.
    Preempt(Time),
    /// It is deleted for another reason, and its grace period begins.
    Terminate(Time),
    Start(Time),
    Succeed,
}

/// Its key is the UID inside its pod. A copy beside it would more than double the size of the table.
struct StoredPod {
    pod: Arc<Pod>,
    manifest: Option<Box<Manifest>>,
}

impl Hash for StoredPod {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.pod.uid.hash(state);
    }
}

impl PartialEq for StoredPod {
    fn eq(&self, other: &Self) -> bool {
        self.pod.uid == other.pod.uid
    }
}

impl Eq for StoredPod {}

impl Equivalent<StoredPod> for Uid {
    fn equivalent(&self, stored: &StoredPod) -> bool {
        *self == stored.pod.uid
    }
}

#[derive(Default)]
pub(super) struct Pods {
    by_uid: IndexSet<StoredPod, RandomState>,
    /// By namespace and name. It is built when it is first asked, which a simulation seldom does.
    by_name: OnceCell<AHashMap<(Name, Name), Uid>>,
}

fn key(pod: &Pod) -> (Name, Name) {
    (pod.namespace().clone(), pod.name.clone())
}

impl Pods {
    pub fn get(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        self.by_uid.get(uid).map(|stored| &stored.pod)
    }

    pub fn named(&self, namespace: &str, name: &str) -> Option<&Arc<Pod>> {
        let by_name = self.by_name.get_or_init(|| self.all().map(|pod| (key(pod), pod.uid.clone())).collect());
        self.get(by_name.get(&(namespace.into(), name.into()))?)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> + Clone {
        self.by_uid.iter().map(|stored| &stored.pod)
    }

    pub fn json(&self, uid: &Uid) -> Option<&Value> {
        Some(&self.by_uid.get(uid)?.manifest.as_ref()?.json)
    }

    /// A copy of the pod's JSON to edit, for which it is given an outline if it has none.
    pub fn json_to_edit(&mut self, uid: &Uid) -> Option<Value> {
        let (_, StoredPod { pod, manifest }) = self.by_uid.get_full_mut2(uid)?;
        Some(manifest.get_or_insert_with(|| Box::new(Manifest::outline_of_pod(pod))).json.clone())
    }

    pub fn insert(&mut self, pod: Arc<Pod>, manifest: Option<Manifest>) {
        if let Some(by_name) = self.by_name.get_mut() {
            by_name.insert(key(&pod), pod.uid.clone());
        }
        self.by_uid.replace(StoredPod { pod, manifest: manifest.map(Box::new) });
    }

    /// Decodes and stores a pod, new or changed.
    pub fn put(&mut self, json: Value, decoder: &Decoder) -> Result<Arc<Pod>, DecodeError> {
        let mut pod = decoder.pod(&json.to_string())?;
        let is_outline = |old: &&StoredPod| old.manifest.as_ref().is_some_and(|manifest| manifest.is_outline);
        let outlined = self.by_uid.get(&pod.uid).filter(is_outline);
        if let Some(old) = outlined {
            let template = Template {
                labels: pod.template.labels.clone(),
                annotations: pod.template.annotations.clone(),
                extended_resource_claim: pod.template.extended_resource_claim.clone(),
                ..Template::clone(&old.pod.template)
            };
            pod = Pod { version: pod.version, template: decoder.interner.share(template), ..Pod::clone(&old.pod) };
        }
        let manifest = Manifest { json, is_outline: outlined.is_some() };
        let pod = Arc::new(pod);
        self.insert(Arc::clone(&pod), Some(manifest));
        Ok(pod)
    }

    pub fn remove(&mut self, uid: &Uid) -> Option<Arc<Pod>> {
        let pod = self.by_uid.swap_take(uid)?.pod;
        if let Some(by_name) = self.by_name.get_mut() {
            by_name.remove(&key(&pod));
        }
        Some(pod)
    }

    /// Takes the pod through `transition`, and returns it as it then is.
    pub fn apply(
        &mut self,
        uid: &Uid,
        transition: &Transition<'_>,
        version: Version,
        decoder: &Decoder,
    ) -> Option<Arc<Pod>> {
        let (_, stored) = self.by_uid.get_full_mut2(uid)?;
        let pod = Arc::make_mut(&mut stored.pod);
        pod.version = version;
        transition.apply(pod, decoder);
        if let Some(manifest) = &mut stored.manifest {
            manifest.json["metadata"]["resourceVersion"] = version.to_string().into();
            transition.apply_to_json(&mut manifest.json);
        }
        Some(Arc::clone(&stored.pod))
    }
}

impl Transition<'_> {
    fn apply(&self, pod: &mut Pod, decoder: &Decoder) {
        match *self {
            Self::Bind(node, added) => {
                pod.node = Some(node.clone());
                pod.nominated_node = None;
                pod.condition = None;
                if decoder.annotations && !added.is_empty() {
                    let kept = pod.template.annotations.iter().filter(|(key, _)| added.iter().all(|it| it.0 != **key));
                    let kept = kept.map(|(key, value)| (key.clone(), value.clone()));
                    let annotations = decoder.interner.share(kept.chain(added.iter().cloned()).collect::<Labels>());
                    pod.template = decoder.interner.share(Template { annotations, ..Template::clone(&pod.template) });
                }
            }
            Self::Report(condition, nominated_node) => {
                pod.nominated_node = nominated_node.cloned();
                if condition.is_some() {
                    pod.condition = condition.cloned();
                }
            }
            Self::Preempt(time) => {
                pod.grace_ends = Some(time.as_secs().cast_signed());
                pod.terminating = true;
                pod.preempted = true;
            }
            Self::Terminate(time) => {
                pod.grace_ends = Some(time.as_secs().cast_signed());
                pod.terminating = true;
            }
            Self::Start(time) => {
                pod.phase = Phase::Running;
                pod.started = Some(time.as_secs().cast_signed());
            }
            Self::Succeed => pod.phase = Phase::Succeeded,
        }
    }

    fn apply_to_json(&self, pod: &mut Value) {
        match *self {
            Self::Bind(node, added) => {
                pod["spec"]["nodeName"] = node.as_str().into();
                pod["status"]["nominatedNodeName"] = Value::Null;
                set_condition(pod, json!({"type": "PodScheduled", "status": "True"}));
                for (key, value) in added {
                    pod["metadata"]["annotations"][key.as_str()] = value.as_str().into();
                }
            }
            Self::Report(condition, nominated_node) => {
                pod["status"]["nominatedNodeName"] = json!(nominated_node);
                if let Some(Condition { reason, message }) = condition {
                    let reason = reason.as_str();
                    let condition =
                        json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": **message});
                    set_condition(pod, condition);
                }
            }
            Self::Preempt(time) => {
                pod["metadata"]["deletionTimestamp"] = timestamp(time);
                let condition =
                    json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
                set_condition(pod, condition);
            }
            Self::Terminate(time) => pod["metadata"]["deletionTimestamp"] = timestamp(time),
            Self::Start(time) => {
                pod["status"]["phase"] = "Running".into();
                pod["status"]["startTime"] = timestamp(time);
            }
            Self::Succeed => pod["status"]["phase"] = "Succeeded".into(),
        }
    }
}
