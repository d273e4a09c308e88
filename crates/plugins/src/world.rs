//! An engine beside a store of JSON objects, for tests of plugins that read and write other objects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_engine::{BindOutcome, Command, Engine, Event, Explanation, Settings, WriteOutcome};
use stowage_framework::{Action, Point, Profile, Write};
use stowage_model::{Decoder, Kind, Pod, Version};

const PLUGINS: [&str; 9] = [
    "PrioritySort",
    "NodeResourcesFit",
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeBinding",
    "VolumeZone",
    "DefaultPreemption",
    "Coscheduling",
    "DefaultBinder",
];

pub struct World {
    pub engine: Engine,
    pub now: Duration,
    decoder: Decoder,
    /// By kind and name.
    stored: BTreeMap<(String, String), Value>,
    version: Version,
    /// The last message of each pod, by name.
    pub messages: BTreeMap<String, String>,
}

impl World {
    pub fn new(objects: impl IntoIterator<Item = Value>) -> Self {
        let (registry, mut profile) = (crate::registry(), Profile::new("stowage"));
        for name in PLUGINS {
            let plugin = registry.make(name, &json!({})).unwrap().unwrap();
            for point in
                [Point::QueueSort, Point::Filter, Point::PostFilter, Point::Reserve, Point::Permit, Point::Bind]
            {
                profile.enable(point, name, &plugin, 1).unwrap();
            }
        }
        let mut world = Self {
            engine: Engine::new(Settings::new(vec![profile])),
            now: Duration::ZERO,
            decoder: Decoder::default(),
            stored: BTreeMap::new(),
            version: 0,
            messages: BTreeMap::new(),
        };
        world.put_all(objects);
        world
    }

    /// Stores an object, and shows it to the engine.
    pub fn put(&mut self, object: Value) {
        let object = self.store(object);
        self.engine.handle(self.decode(&object), self.now);
    }

    pub fn put_all(&mut self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| self.put(object));
    }

    /// Stores an object behind the engine's back.
    pub fn store(&mut self, mut object: Value) -> Value {
        self.version += 1;
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = self.version.to_string().into();
        if metadata["uid"].is_null() {
            metadata["uid"] = format!("uid-{}", self.version).into();
        }
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.stored.insert((text(&object["kind"]), text(&object["metadata"]["name"])), object.clone());
        object
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.stored[&(kind.into(), name.into())].clone()
    }

    pub fn edit(&mut self, kind: &str, name: &str, path: &str, value: impl Into<Value>) {
        self.put(self.get(kind, name).with(path, value));
    }

    pub fn delete(&mut self, kind: &str, name: &str) {
        let object = self.stored.remove(&(kind.into(), name.into())).unwrap();
        let event = match self.decode(&object) {
            Event::Pod(pod) => Event::PodDeleted(pod.uid.clone()),
            Event::Object(object) => Event::ObjectDeleted(object.kind(), object.identity().clone()),
            _ => Event::NodeDeleted(name.into()),
        };
        self.engine.handle(event, self.now);
    }

    /// Judges a pod without storing it.
    pub fn explain(&mut self, pod: Value) -> Explanation {
        self.engine.explain(&self.pod(&pod))
    }

    /// The nodes that a pod fits, joined.
    pub fn fitting(&mut self, pod: Value) -> String {
        let nodes = self.explain(pod).nodes.into_iter();
        nodes.filter(|node| node.rejections.is_empty()).map(|node| node.name.to_string()).collect()
    }

    pub fn node_of(&self, pod: &str) -> Option<String> {
        self.get("Pod", pod)["spec"]["nodeName"].as_str().map(String::from)
    }

    /// Lets `seconds` pass, then schedules until nothing more happens. Returns how many attempts that took.
    pub fn run(&mut self, seconds: u64) -> usize {
        self.now += Duration::from_secs(seconds);
        let mut attempts = 0;
        loop {
            let attempt = self.engine.step(self.now);
            let commands: Vec<_> = self.engine.commands().collect();
            if attempt.is_none() && commands.is_empty() {
                return attempts;
            }
            attempts += usize::from(attempt.is_some());
            commands.into_iter().for_each(|command| self.obey(command));
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Bind { ticket, pod, node, .. } => {
                self.engine.handle(Event::Bound(ticket, BindOutcome::Bound), self.now);
                self.edit("Pod", &pod.name, "spec nodeName", node.as_str());
            }
            Command::Write { ticket, writes } => {
                let mut versions = Vec::new();
                let error = writes.iter().try_for_each(|write| self.write(write).map(|it| versions.push(it))).err();
                self.engine.handle(Event::Written(ticket, WriteOutcome { versions, error }), self.now);
            }
            Command::Report(report) => {
                self.messages.extend(report.condition.map(|it| (report.pod.name.to_string(), it.message.to_string())));
            }
            _ => {}
        }
    }

    fn write(&mut self, write: &Write) -> Result<Version, String> {
        let (Action::Update(edit) | Action::UpdateStatus(edit)) = &write.action else { panic!("cannot {write:?}") };
        let mut object = self.get(write.api.kind, &write.target.name);
        edit(&mut object)?;
        let mut again = object.clone();
        assert_eq!((edit(&mut again), &again), (Ok(()), &object), "an edit must accept its own result");
        self.put(object);
        Ok(self.version)
    }

    fn pod(&self, pod: &Value) -> Arc<Pod> {
        Arc::new(self.decoder.pod(&pod.to_string()).unwrap())
    }

    fn decode(&self, object: &Value) -> Event {
        let group = object["apiVersion"].as_str().and_then(|it| it.split_once('/')).map(|(group, _)| group);
        let is_its = |kind: &&Kind| object["kind"] == kind.api.kind && group.is_none_or(|it| it == kind.api.group);
        match self.engine.kinds().iter().find(is_its) {
            Some(kind) => Event::Object(kind.decode(&object.to_string(), &self.decoder.interner).unwrap()),
            None if object["kind"] == "Pod" => Event::Pod(self.pod(object)),
            None => Event::Node(Box::new(self.decoder.node(&object.to_string()).unwrap())),
        }
    }
}

pub trait With {
    /// Sets the field at `path`, whose steps are separated by spaces.
    fn with(self, path: &str, value: impl Into<Value>) -> Value;
}

impl With for Value {
    fn with(mut self, path: &str, value: impl Into<Value>) -> Value {
        *path.split(' ').fold(&mut self, |at, step| &mut at[step]) = value.into();
        self
    }
}

pub fn object(kind: &str, name: &str) -> Value {
    json!({"kind": kind, "metadata": {"name": name}})
}

/// A node with 4 cores.
pub fn node(name: &str) -> Value {
    let room = json!({"cpu": 4, "pods": 110});
    object("Node", name).with("metadata labels kubernetes.io/hostname", name).with("status allocatable", room)
}

pub fn pod(name: &str, cores: u32) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": cores}}});
    object("Pod", name).with("spec", json!({"schedulerName": "stowage", "containers": [container]}))
}
