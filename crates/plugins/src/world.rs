//! An engine beside the in-memory API server, for tests of plugins that read and write other objects.
//!
//! The server's controllers do not run, so that a test can play their part step by step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_apiserver::Server;
use stowage_engine::{Command, Engine, Explanation, Settings};
use stowage_framework::{Action, Point, Profile, Write};
use stowage_model::{Api, Decoder};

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
    server: Server,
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
        Self::with_profile(profile, objects)
    }

    pub fn with_profile(profile: Profile, objects: impl IntoIterator<Item = Value>) -> Self {
        Self::with_settings(Settings::new(vec![profile]), objects)
    }

    pub fn with_settings(settings: Settings, objects: impl IntoIterator<Item = Value>) -> Self {
        let mut world = Self {
            server: Server::new(&settings, Duration::ZERO),
            engine: Engine::new(settings),
            now: Duration::ZERO,
            messages: BTreeMap::new(),
        };
        world.put_all(objects);
        world
    }

    /// Stores an object, and shows it to the engine.
    pub fn put(&mut self, object: Value) {
        self.server.store.put(self.api(&object), object).unwrap();
        self.sync();
    }

    pub fn put_all(&mut self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| self.put(object));
    }

    /// Stores an object behind the engine's back.
    pub fn store(&mut self, object: Value) -> Value {
        self.server.store.put(self.api(&object), object.clone()).unwrap();
        while self.server.store.next_event().is_some() {}
        self.get(object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.stored(&object(kind, name))
    }

    /// What the server has under the kind and name of `object`.
    pub fn stored(&self, object: &Value) -> Value {
        let name = object["metadata"]["name"].as_str().unwrap();
        self.server.store.get(self.api(object), "default", name).unwrap().clone()
    }

    /// The names of the pods that are terminating, in order.
    pub fn terminating(&self) -> Vec<String> {
        let pods = self.server.store.pods().filter(|pod| pod.terminating);
        let mut names: Vec<_> = pods.map(|pod| pod.name.to_string()).collect();
        names.sort();
        names
    }

    pub fn edit(&mut self, kind: &str, name: &str, path: &str, value: impl Into<Value>) {
        self.put(self.get(kind, name).with(path, value));
    }

    pub fn delete(&mut self, kind: &str, name: &str) {
        self.server.store.delete(self.api(&object(kind, name)), "default", name);
        self.sync();
    }

    /// Judges a pod without storing it.
    pub fn explain(&mut self, pod: Value) -> Explanation {
        self.engine.explain(&Arc::new(Decoder::default().pod(&pod.to_string()).unwrap()))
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
        match &command {
            Command::Report(report) => {
                if let Some(condition) = &report.condition {
                    self.messages.insert(report.pod.name.to_string(), condition.message.to_string());
                }
            }
            Command::Write { writes, .. } => writes.iter().for_each(|write| self.check_repeatable(write)),
            _ => {}
        }
        for reply in self.server.answer(command) {
            self.engine.handle(reply, self.now);
        }
        self.sync();
    }

    fn check_repeatable(&self, Write { api, target, action }: &Write) {
        let (Action::Update(edit) | Action::UpdateStatus(edit)) = action else { return };
        let mut object = self.server.store.get(api, &target.namespace, &target.name).unwrap().clone();
        if edit(&mut object).is_ok() {
            let mut again = object.clone();
            assert_eq!((edit(&mut again), &again), (Ok(()), &object), "an edit must accept its own result");
        }
    }

    /// Lets the watches catch up.
    fn sync(&mut self) {
        while let Some((_, event)) = self.server.store.next_event() {
            self.engine.handle(event, self.now);
        }
    }

    fn api(&self, object: &Value) -> &'static Api {
        self.server.store.apis_of(object).unwrap()[0]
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
