//! The objects, their versions, and the record of what has changed.

mod manifest;
mod nodes;
mod object;
mod pods;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use nodes::Nodes;
pub use object::StoredObject;
use pods::Pods;
pub(crate) use pods::Transition;
use serde_json::Value;
use stowage_engine::{Event, Settings};
use stowage_model::{Api, DecodeError, Decoder, Kind, Meta, Name, Node, Object, Pod, Uid, Version};

use crate::error::Error;

/// Something that a kubelet or a controller may have to act on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// A pod has got its node.
    Bound(Arc<Pod>),
    /// A pod has been preempted, and its grace period has begun.
    Preempted(Arc<Pod>),
    /// A pod has succeeded or failed.
    Finished(Arc<Pod>),
    /// A pod is gone.
    Deleted(Arc<Pod>),
    /// An object other than a pod or a node has been written to, whether or not that changed it.
    Written(&'static Api, Meta),
}

/// A group and a kind.
type Resource = (&'static str, &'static str);

/// What etcd would hold. Deletion is immediate: finalizers hold nothing back.
///
/// Events and changes pile up until they are taken, so take them after each batch of writes.
pub struct Store {
    kinds: Vec<Kind>,
    decoder: Decoder,
    /// The latest version of any object.
    version: Version,
    pods: Pods,
    nodes: Nodes,
    objects: BTreeMap<Resource, BTreeMap<(Name, Name), Arc<StoredObject>>>,
    events: VecDeque<(&'static Api, Event)>,
    changes: VecDeque<Change>,
}

impl Store {
    /// An empty one, which decodes what the plugins of `settings` read.
    pub fn new(settings: &Settings) -> Self {
        Self {
            kinds: settings.kinds(),
            decoder: settings.decoder(),
            version: 0,
            pods: Pods::default(),
            nodes: Nodes::default(),
            objects: BTreeMap::new(),
            events: VecDeque::new(),
            changes: VecDeque::new(),
        }
    }

    /// Adds a pod that is already decoded, and tells no watch. Controllers hear only of one that has finished.
    pub fn load_pod(&mut self, pod: Arc<Pod>) {
        self.version = self.version.max(pod.version);
        if pod.is_finished() {
            self.changes.push_back(Change::Finished(Arc::clone(&pod)));
        }
        self.pods.insert(pod, None);
    }

    /// Adds a node that is already decoded, and tells no watch.
    pub fn load_node(&mut self, node: Node) {
        self.nodes.insert(node);
    }

    /// Replaces a node with one that is already decoded.
    pub fn update_node(&mut self, node: Node) {
        self.nodes.insert(node.clone());
        self.events.push_back((&Api::NODES, Event::Node(Box::new(node))));
    }

    /// Adds an object that is already decoded, and tells no watch or controller.
    pub fn load_object(&mut self, object: Arc<StoredObject>) {
        let (api, meta) = (object.api(), object.meta());
        self.version = self.version.max(meta.version);
        let key = (meta.namespace.clone(), meta.name.clone());
        self.objects.entry((api.group, api.kind)).or_default().insert(key, object);
    }

    /// Pods, nodes, and each resource that a plugin watches, once.
    pub fn apis(&self) -> Vec<&'static Api> {
        let mut apis: Vec<&Api> = Vec::new();
        for api in self.kinds.iter().map(|kind| kind.api).chain([&Api::NODES, &Api::PODS]) {
            if !apis.iter().any(|known| known.is_same(api)) {
                apis.push(api);
            }
        }
        apis
    }

    /// The resources that a manifest may be of. There can be several only if it has no `apiVersion`.
    pub fn apis_of(&self, manifest: &Value) -> Result<Vec<&'static Api>, Error> {
        let group = manifest["apiVersion"].as_str().map(|it| it.split_once('/').map_or("", |(group, _)| group));
        let mut apis = self.apis();
        apis.retain(|api| manifest["kind"] == api.kind && group.is_none_or(|group| group == api.group));
        if apis.is_empty() { Err(Error::UnknownKind(manifest["kind"].to_string())) } else { Ok(apis) }
    }

    /// Creates or replaces the object of a manifest, as each resource that it [may be of](Store::apis_of).
    pub fn apply(&mut self, manifest: &Value) -> Result<(), Error> {
        for api in self.apis_of(manifest)? {
            self.put(api, manifest.clone())?;
        }
        Ok(())
    }

    /// Creates or replaces an object, and returns its version. Without a UID it takes that of the object that it
    /// replaces, or else a new one.
    pub fn put(&mut self, api: &'static Api, mut json: Value) -> Result<Version, Error> {
        let mut meta = identity(api, &json);
        let invalid = |meta: Meta, cause| Error::Invalid { kind: api.kind, object: Box::new(meta), cause };
        if meta.name.is_empty() {
            return Err(invalid(meta, DecodeError("metadata.name: it has no name".into())));
        }
        let old = self.identity_of(api, &meta);
        match &old {
            Some(old) if meta.uid.is_empty() => meta.uid = old.uid.clone(),
            Some(old) if meta.uid != old.uid => self.delete(api, &meta.namespace, &meta.name),
            _ => {}
        }
        meta.version = self.next_version();
        if meta.uid.is_empty() {
            meta.uid = format!("uid-{}", meta.version).into();
        }
        if api.namespaced {
            json["metadata"]["namespace"] = meta.namespace.as_str().into();
        }
        json["metadata"]["uid"] = meta.uid.as_str().into();
        json["metadata"]["resourceVersion"] = meta.version.to_string().into();
        self.store(api, &meta, json).map_err(|cause| invalid(meta.clone(), cause))?;
        Ok(meta.version)
    }

    /// Reads, changes and writes back the object `target`, and returns its version. Unless the target's UID is empty,
    /// another object of its name counts as absent. If `change` changes nothing, the version stays.
    pub fn update(
        &mut self,
        api: &'static Api,
        target: &Meta,
        change: impl FnOnce(&mut Value) -> Result<(), Error>,
    ) -> Result<Version, Error> {
        let meta = self.find(api, target).ok_or(Error::NotFound)?;
        let before = if api.is_same(&Api::PODS) {
            self.pods.json_to_edit(&meta.uid)
        } else if api.is_same(&Api::NODES) {
            self.nodes.json_to_edit(&meta.name)
        } else {
            self.object(api, &meta.namespace, &meta.name).map(StoredObject::to_json)
        };
        let before = before.ok_or(Error::NotFound)?;
        let mut after = before.clone();
        change(&mut after)?;
        if after == before {
            self.changes.push_back(Change::Written(api, meta.clone()));
            return Ok(meta.version);
        }
        if identity(api, &after) != identity(api, &before) {
            return Err(Error::Refused("its namespace, name and UID cannot be changed".into()));
        }
        // An object of a dump may have left its namespace to the command line.
        after["metadata"]["namespace"] = if api.namespaced { meta.namespace.as_str().into() } else { Value::Null };
        self.put(api, after)
    }

    /// Deletes an object, if it is there.
    pub fn delete(&mut self, api: &'static Api, namespace: &str, name: &str) {
        if api.is_same(&Api::PODS) {
            if let Some(uid) = self.pods.named(namespace, name).map(|pod| pod.uid.clone()) {
                self.delete_pod(&uid);
            }
        } else if api.is_same(&Api::NODES) {
            if self.nodes.remove(name) {
                self.events.push_back((&Api::NODES, Event::NodeDeleted(name.into())));
            }
        } else if let Some(objects) = self.objects.get_mut(&(api.group, api.kind))
            && let Some(gone) = objects.remove(&key(api, namespace, name))
        {
            let version = self.next_version();
            for object in gone.decoded() {
                let meta = Meta { version, ..object.identity().clone() };
                self.events.push_back((api, Event::ObjectDeleted(object.kind(), meta)));
            }
        }
    }

    /// Deletes a pod with no grace period, if it is there.
    pub fn delete_pod(&mut self, uid: &Uid) {
        if let Some(pod) = self.pods.remove(uid) {
            self.events.push_back((&Api::PODS, Event::PodDeleted(uid.clone())));
            self.changes.push_back(Change::Deleted(pod));
        }
    }

    /// The pod with this UID.
    pub fn pod(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        self.pods.get(uid)
    }

    /// The pod of this name.
    pub fn pod_named(&self, namespace: &str, name: &str) -> Option<&Arc<Pod>> {
        self.pods.named(namespace, name)
    }

    /// Every pod.
    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> + Clone {
        self.pods.all()
    }

    /// An object's JSON. A pod or node that was loaded decoded has none.
    pub fn get(&self, api: &Api, namespace: &str, name: &str) -> Option<&Value> {
        if api.is_same(&Api::PODS) {
            self.pods.json(&self.pods.named(namespace, name)?.uid)
        } else if api.is_same(&Api::NODES) {
            self.nodes.json(name)
        } else {
            self.object(api, namespace, name).map(StoredObject::json)
        }
    }

    /// The JSON of each object of a resource that has any.
    pub fn all(&self, api: &Api) -> Vec<&Value> {
        if api.is_same(&Api::PODS) {
            self.pods.all().filter_map(|pod| self.pods.json(&pod.uid)).collect()
        } else if api.is_same(&Api::NODES) {
            self.nodes.all().filter_map(|node| self.nodes.json(&node.name)).collect()
        } else {
            self.objects_of(api).map(|object| object.json()).collect()
        }
    }

    /// A consistent list of a resource: an event for each kind that reads it.
    pub fn list(&self, api: &Api) -> Vec<Event> {
        if api.is_same(&Api::PODS) {
            return vec![Event::Pods(self.pods.all().cloned().collect())];
        } else if api.is_same(&Api::NODES) {
            return vec![Event::Nodes(self.nodes.all().cloned().collect())];
        }
        let list = |kind: &Kind| {
            let decoded = self.objects_of(api).flat_map(|object| object.decoded());
            Event::Objects(*kind, decoded.filter(|object| object.kind() == *kind).cloned().collect())
        };
        self.kinds.iter().filter(|kind| kind.api.is_same(api)).map(list).collect()
    }

    /// Takes the oldest event that no watch has been sent, with the resource whose watch it belongs to.
    pub fn next_event(&mut self) -> Option<(&'static Api, Event)> {
        self.events.pop_front()
    }

    /// Takes the oldest change that no controller has seen. Give it to [`Server::reconcile`](crate::Server::reconcile).
    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// The identity of the object `target`, if it is there. An empty UID matches any.
    pub(crate) fn find(&self, api: &Api, target: &Meta) -> Option<Meta> {
        self.identity_of(api, target).filter(|meta| target.uid.is_empty() || meta.uid == target.uid)
    }

    /// The node of this name.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub(crate) fn object(&self, api: &Api, namespace: &str, name: &str) -> Option<&StoredObject> {
        self.objects.get(&(api.group, api.kind))?.get(&key(api, namespace, name)).map(Arc::as_ref)
    }

    /// An object as plugins read it, if one watches its kind.
    pub(crate) fn typed<T: Object>(&self, namespace: &str, name: &str) -> Option<&T> {
        self.object(&T::API, namespace, name)?.typed()
    }

    /// Takes a pod through a step of its life, if it is there.
    pub(crate) fn transition(&mut self, uid: &Uid, transition: &Transition<'_>) {
        let version = self.next_version();
        let Some(pod) = self.pods.apply(uid, transition, version, &self.decoder) else { return };
        match transition {
            Transition::Bind(..) => self.changes.push_back(Change::Bound(Arc::clone(&pod))),
            Transition::Preempt(_) => self.changes.push_back(Change::Preempted(Arc::clone(&pod))),
            Transition::Succeed => self.changes.push_back(Change::Finished(Arc::clone(&pod))),
            Transition::Report(..) | Transition::Start(_) | Transition::Terminate(_) => {}
        }
        self.events.push_back((&Api::PODS, Event::Pod(pod)));
    }

    fn next_version(&mut self) -> Version {
        self.version = self.version.saturating_add(1);
        self.version
    }

    fn objects_of(&self, api: &Api) -> impl Iterator<Item = &Arc<StoredObject>> {
        self.objects.get(&(api.group, api.kind)).into_iter().flat_map(BTreeMap::values)
    }

    /// The identity of whichever object has the name of `wanted`.
    fn identity_of(&self, api: &Api, wanted: &Meta) -> Option<Meta> {
        if api.is_same(&Api::PODS) {
            let by_uid = self.pods.get(&wanted.uid).filter(|pod| pod.name == wanted.name);
            let pod = by_uid.or_else(|| self.pods.named(&wanted.namespace, &wanted.name))?;
            Some(Meta { uid: pod.uid.clone(), version: pod.version, ..wanted.clone() })
        } else if api.is_same(&Api::NODES) {
            self.nodes.get(&wanted.name)?;
            Some(self.nodes.json(&wanted.name).map_or_else(|| wanted.clone(), |json| identity(api, json)))
        } else {
            self.object(api, &wanted.namespace, &wanted.name).map(|object| object.meta().clone())
        }
    }

    /// Decodes and keeps an object whose identity is settled, and tells the watches and the controllers.
    fn store(&mut self, api: &'static Api, meta: &Meta, json: Value) -> Result<(), DecodeError> {
        if api.is_same(&Api::PODS) {
            let pod = self.pods.put(json, &self.decoder)?;
            if pod.is_finished() {
                self.changes.push_back(Change::Finished(Arc::clone(&pod)));
            }
            self.events.push_back((api, Event::Pod(pod)));
        } else if api.is_same(&Api::NODES) {
            let node = self.nodes.put(json, &self.decoder)?;
            self.events.push_back((api, Event::Node(Box::new(node))));
        } else {
            let text = serde_json::to_string(&json).unwrap_or_default().into();
            let object = StoredObject::new(api, meta.clone(), text, &self.kinds, &self.decoder.interner)?;
            self.events.extend(object.decoded().iter().map(|decoded| (api, Event::Object(Arc::clone(decoded)))));
            self.changes.push_back(Change::Written(api, meta.clone()));
            self.load_object(Arc::new(object));
        }
        Ok(())
    }
}

fn key(api: &Api, namespace: &str, name: &str) -> (Name, Name) {
    (if api.namespaced { namespace.into() } else { Name::default() }, name.into())
}

/// What an object's JSON says that it is.
fn identity(api: &Api, json: &Value) -> Meta {
    let field = |name: &str| json["metadata"][name].as_str().filter(|text| !text.is_empty());
    let (namespace, name) = key(api, field("namespace").unwrap_or("default"), field("name").unwrap_or_default());
    let version = field("resourceVersion").and_then(|version| version.parse().ok()).unwrap_or(0);
    Meta { namespace, name, uid: field("uid").unwrap_or_default().into(), version }
}
