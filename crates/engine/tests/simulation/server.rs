//! A model of the API server: objects as JSON, preconditions, and a watch for each kind that can lag.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde_json::{Value, json};
use stowage_engine::{Event, Report, WriteOutcome};
use stowage_framework::{Action, Write};
use stowage_model::{Decoder, Kind, Pod, Version};

/// Objects by kind and name. Names are unique across namespaces.
pub struct Server {
    /// Each with the event that shows it.
    objects: BTreeMap<String, BTreeMap<String, (Value, Event)>>,
    /// The events that each kind's watch has yet to deliver.
    pub watches: BTreeMap<String, VecDeque<Event>>,
    kinds: Vec<Kind>,
    decoder: Decoder,
    version: Version,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Server {
    pub fn new(kinds: Vec<Kind>) -> Self {
        let decoder = Decoder { annotations: true, ..Decoder::default() };
        Self { objects: BTreeMap::new(), watches: BTreeMap::new(), kinds, decoder, version: 0 }
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<&Value> {
        self.objects.get(kind)?.get(name).map(|(object, _)| object)
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + Clone {
        self.objects.get(kind).into_iter().flat_map(BTreeMap::values).map(|(object, _)| object)
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.all(kind).map(|object| name(object).to_owned()).collect()
    }

    pub fn kinds(&self) -> Vec<String> {
        self.objects.keys().cloned().collect()
    }

    /// The pods that take room.
    pub fn placed(&self) -> impl Iterator<Item = &Value> + Clone {
        self.all("Pod").filter(|pod| node_of(pod).is_some() && pod["status"]["phase"] != "Failed")
    }

    /// Stores an object, unless it is there as it is. Returns its version.
    pub fn put(&mut self, mut object: Value) -> Version {
        let kind = text(&object["kind"]).to_owned();
        if self.get(&kind, name(&object)) != Some(&object) {
            self.version += 1;
            object["metadata"]["resourceVersion"] = self.version.to_string().into();
            if object["metadata"]["uid"].is_null() {
                object["metadata"]["uid"] = format!("uid-{}", self.version).into();
            }
            let event = self.event(&object);
            self.watches.entry(kind.clone()).or_default().push_back(event.clone());
            self.objects.entry(kind).or_default().insert(name(&object).to_owned(), (object, event));
            return self.version;
        }
        text(&object["metadata"]["resourceVersion"]).parse().expect("a version")
    }

    pub fn edit(&mut self, kind: &str, name: &str, edit: impl FnOnce(&mut Value)) {
        if let Some(mut object) = self.get(kind, name).cloned() {
            edit(&mut object);
            self.put(object);
        }
    }

    pub fn delete(&mut self, kind: &str, name: &str) {
        let Some((_, shown)) = self.objects.get_mut(kind).and_then(|objects| objects.remove(name)) else { return };
        let event = match shown {
            Event::Pod(pod) => Event::PodDeleted(pod.uid.clone()),
            Event::Node(node) => Event::NodeDeleted(node.name),
            Event::Object(object) => Event::ObjectDeleted(object.kind(), object.identity().clone()),
            _ => unreachable!(),
        };
        self.watches.entry(kind.to_owned()).or_default().push_back(event);
    }

    /// A consistent list of `kind`.
    pub fn list(&self, kind: &str) -> Event {
        let (mut pods, mut nodes, mut objects) = (Vec::new(), Vec::new(), Vec::new());
        for (_, shown) in self.objects[kind].values() {
            match shown.clone() {
                Event::Pod(pod) => pods.push(pod),
                Event::Node(node) => nodes.push(*node),
                Event::Object(object) => objects.push(object),
                _ => unreachable!(),
            }
        }
        match kind {
            "Pod" => Event::Pods(pods),
            "Node" => Event::Nodes(nodes),
            _ => Event::Objects(self.kind(kind), objects),
        }
    }

    /// A stored pod, as the engine gets it.
    pub fn decode(&self, pod: &Value) -> Arc<Pod> {
        let Event::Pod(pod) = &self.objects["Pod"][name(pod)].1 else { unreachable!() };
        Arc::clone(pod)
    }

    /// What a read of `pod` shows.
    pub fn read(&self, pod: &Pod) -> Event {
        self.stored(pod)
            .map_or_else(|| Event::PodDeleted(pod.uid.clone()), |stored| Event::PodRead(self.decode(stored)))
    }

    pub fn stored(&self, pod: &Pod) -> Option<&Value> {
        self.get("Pod", &pod.name).filter(|stored| stored["metadata"]["uid"] == pod.uid.as_str())
    }

    /// The pod, if a binding that carries its UID and version would be accepted.
    pub fn bindable(&self, pod: &Pod) -> Option<&Value> {
        self.stored(pod)
            .filter(|it| node_of(it).is_none() && text(&it["metadata"]["resourceVersion"]).parse() == Ok(pod.version))
    }

    pub fn bind(&mut self, name: &str, node: &str) {
        self.edit("Pod", name, |pod| {
            pod["spec"]["nodeName"] = node.into();
            pod["status"] = json!({});
        });
    }

    pub fn report(&mut self, Report { pod, condition, nominated_node }: &Report) {
        if self.stored(pod).is_some_and(|stored| node_of(stored).is_none()) {
            self.edit("Pod", &pod.name, |pod| {
                pod["status"]["nominatedNodeName"] = json!(nominated_node);
                if let Some(it) = condition {
                    let (reason, message) = (it.reason.as_str(), &*it.message);
                    pod["status"]["conditions"] =
                        json!([{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}]);
                }
            });
        }
    }

    pub fn evict(&mut self, victim: &Pod) {
        match self.stored(victim).map(node_of) {
            None => {}
            Some(None) => self.delete("Pod", &victim.name),
            Some(Some(_)) => self.edit("Pod", &victim.name, |pod| {
                pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
                pod["status"]["conditions"] =
                    json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
            }),
        }
    }

    /// Makes the first `allowed` of `writes`, up to one that fails.
    pub fn write(&mut self, writes: &[Write], allowed: usize) -> WriteOutcome {
        let mut versions = Vec::new();
        let made = writes.iter().try_for_each(|Write { api, target, action }| {
            let same = |it: &&Value| target.uid.is_empty() || it["metadata"]["uid"] == target.uid.as_str();
            match (action, self.get(api.kind, &target.name).filter(same).cloned()) {
                _ if versions.len() == allowed => return Err("forbidden".to_owned()),
                (Action::Update(edit) | Action::UpdateStatus(edit), Some(mut object)) => {
                    edit(&mut object)?;
                    versions.push(self.put(object));
                }
                _ => return Err("not found".to_owned()),
            }
            Ok(())
        });
        WriteOutcome { versions, error: made.err() }
    }

    fn kind(&self, name: &str) -> Kind {
        let named = |kind: &&Kind| kind.api.kind == name && kind.api.group != "scheduling.k8s.io";
        *self.kinds.iter().find(named).unwrap_or_else(|| panic!("no plugin reads {name}"))
    }

    fn event(&self, object: &Value) -> Event {
        let json = || object.to_string();
        match text(&object["kind"]) {
            "Pod" => Event::Pod(Arc::new(self.decoder.pod(&json()).expect("a valid pod"))),
            "Node" => Event::Node(Box::new(self.decoder.node(&json()).expect("a valid node"))),
            kind => Event::Object(self.kind(kind).decode(&json(), &self.decoder.interner).expect("a valid object")),
        }
    }
}
