//! The in-memory API server, with watches and controllers that can lag, and with objects called by kind and name.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;
use stowage_apiserver::{Change, Lifetime, Server};
use stowage_engine::{Binder, Command, Event, Settings, Time};
use stowage_framework::Binding;
use stowage_model::{Api, Pod};

/// Objects are in one of these, and no name is in both.
const NAMESPACES: [&str; 2] = ["a", "b"];

pub struct LaggingServer {
    server: Server,
    apis: Vec<&'static Api>,
    /// The events that each kind's watch has yet to deliver.
    pub watches: BTreeMap<String, VecDeque<Event>>,
    /// What the kubelets and controllers have yet to see.
    pub changes: Vec<Change>,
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

impl LaggingServer {
    pub fn new(settings: &Settings) -> Self {
        let server = Server::new(settings, Time::ZERO);
        let mut apis = server.store.apis();
        // Here `PodGroup` means that of scheduling.x-k8s.io.
        apis.retain(|api| api.group != "scheduling.k8s.io");
        Self { server, apis, watches: BTreeMap::new(), changes: Vec::new() }
    }

    pub fn kinds(&self) -> Vec<String> {
        self.apis.iter().map(|api| api.kind.to_owned()).collect()
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<&Value> {
        NAMESPACES.iter().find_map(|namespace| self.server.store.get(self.api(kind), namespace, name))
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + Clone {
        self.server.store.all(self.api(kind)).into_iter()
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.all(kind).map(|object| name(object).to_owned()).collect()
    }

    /// The pods that take room.
    pub fn placed(&self) -> impl Iterator<Item = &Value> + Clone {
        let has_finished = |pod: &Value| ["Failed", "Succeeded"].contains(&text(&pod["status"]["phase"]));
        self.all("Pod").filter(move |pod| node_of(pod).is_some() && !has_finished(pod))
    }

    /// Whether the watch of `kind` has nothing left to deliver.
    pub fn is_caught_up(&self, kind: &str) -> bool {
        self.watches.get(kind).is_none_or(VecDeque::is_empty)
    }

    /// A consistent list of `kind`.
    pub fn list(&self, kind: &str) -> Vec<Event> {
        self.server.store.list(self.api(kind))
    }

    /// The same for every kind, with each kind of PodGroup.
    pub fn list_all(&self) -> Vec<Event> {
        self.apis.iter().flat_map(|api| self.server.store.list(api)).collect()
    }

    /// A stored pod, as the engine gets it.
    pub fn decode(&self, pod: &Value) -> Arc<Pod> {
        Arc::clone(self.server.store.pod(&text(&pod["metadata"]["uid"]).into()).expect("a stored pod"))
    }

    pub fn stored(&self, pod: &Pod) -> Option<&Value> {
        self.get("Pod", &pod.name).filter(|stored| stored["metadata"]["uid"] == pod.uid.as_str())
    }

    pub fn put(&mut self, object: Value) {
        // Only its `apiVersion` tells one PodGroup from another.
        let api = self.server.store.apis_of(&object).expect("a kind that a plugin reads")[0];
        self.act(|server| server.store.put(api, object).expect("a valid object"));
    }

    pub fn edit(&mut self, kind: &str, name: &str, edit: impl FnOnce(&mut Value)) {
        if let Some(mut object) = self.get(kind, name).cloned() {
            edit(&mut object);
            if self.get(kind, name) != Some(&object) {
                self.put(object);
            }
        }
    }

    pub fn delete(&mut self, kind: &str, name: &str) {
        let api = self.api(kind);
        self.act(|server| NAMESPACES.iter().for_each(|namespace| server.store.delete(api, namespace, name)));
    }

    /// Binds a pod, as someone other than the engine would.
    pub fn bind(&mut self, name: &str, node: &str) {
        let pod = self.decode(self.get("Pod", name).expect("a stored pod"));
        self.answer(Command::Bind { ticket: 0, pod, node: node.into(), binder: Binder::Api(Binding::default()) });
    }

    /// What a read of `pod` shows.
    pub fn read(&mut self, pod: &Arc<Pod>) -> Event {
        self.answer(Command::Read(Arc::clone(pod))).remove(0)
    }

    pub fn answer(&mut self, command: Command) -> Vec<Event> {
        self.act(|server| server.answer(command))
    }

    pub fn reconcile(&mut self, change: &Change) {
        self.act(|server| server.reconcile(change).expect("valid objects"));
    }

    pub fn set_lifetime(&mut self, name: &str, lifetime: Lifetime) {
        let pod = self.decode(self.get("Pod", name).expect("a stored pod"));
        self.act(|server| server.set_lifetime(&pod.uid, lifetime));
    }

    pub fn advance_to(&mut self, time: Time) {
        self.act(|server| server.advance_to(time));
    }

    /// Does something to the server, and queues what follows from it.
    fn act<T>(&mut self, action: impl FnOnce(&mut Server) -> T) -> T {
        let result = action(&mut self.server);
        while let Some((api, event)) = self.server.store.next_event() {
            self.watches.entry(api.kind.to_owned()).or_default().push_back(event);
        }
        self.changes.extend(std::iter::from_fn(|| self.server.store.next_change()));
        result
    }

    fn api(&self, kind: &str) -> &'static Api {
        self.apis.iter().find(|api| api.kind == kind).unwrap_or_else(|| panic!("no plugin reads {kind}"))
    }
}
