//! Enough of an API server to list, watch and bind, with faults on demand. It is for tests that pause the clock.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Mock, Reply};
use crate::decode::ObjectDecoder;
use crate::discovery::Discovery;
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::watch::WatchContext;

type Fault = Box<dyn FnMut(&str) -> Option<Reply> + Send>;

/// What etcd holds. A clone is a backup.
#[derive(Clone, Default)]
pub(crate) struct Storage {
    pub(crate) version: u64,
    /// Every write so far: the resource, such as `pods`, and the object as it was stored.
    writes: Vec<(String, Value)>,
}

struct OpenWatch {
    resource: String,
    from: u64,
    lines: mpsc::UnboundedSender<Result<String, &'static str>>,
}

#[derive(Default)]
struct State {
    storage: Storage,
    watches: Vec<OpenWatch>,
    fault: Option<Fault>,
}

pub(crate) struct FakeCluster {
    pub(crate) server: Arc<Mock>,
    state: Arc<Mutex<State>>,
}

pub(crate) fn node(name: &str) -> Value {
    json!({"metadata": {"name": name}, "status": {"allocatable": {"cpu": "1", "memory": "8Gi", "pods": "110"}}})
}

/// A pod that fills a [`node`].
pub(crate) fn pod(name: &str) -> Value {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": "1"}}});
    json!({
        "metadata": {"namespace": "a", "name": name, "uid": name},
        "spec": {"schedulerName": "stowage", "containers": [container]},
    })
}

impl FakeCluster {
    pub(crate) async fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        Self { server: Mock::start(move |line, body| shared.lock().answer(line, body)).await, state }
    }

    pub(crate) fn watch_context(&self, inbox: Inbox) -> Arc<WatchContext> {
        let client = self.server.client_in_memory(self.server.config());
        let decoder = Arc::new(ObjectDecoder {
            decoder: Default::default(),
            groupings: Default::default(),
            metrics: Metrics::new(&["stowage"]),
        });
        Arc::new(WatchContext { discovery: Discovery::new(client.clone()), client, decoder, inbox })
    }

    pub(crate) fn put(&self, resource: &str, object: Value) {
        self.state.lock().put(resource, object);
    }

    pub(crate) fn pod(&self, name: &str) -> Value {
        self.state.lock().get("pods", name).unwrap()
    }

    /// Lets `fault` answer any request, given its method and path, in place of the server.
    pub(crate) fn set_fault(&self, fault: impl FnMut(&str) -> Option<Reply> + Send + 'static) {
        self.state.lock().fault = Some(Box::new(fault));
    }

    pub(crate) fn heal(&self) {
        self.state.lock().fault = None;
    }

    pub(crate) fn reset_watches(&self) {
        for watch in self.state.lock().watches.drain(..) {
            watch.lines.send(Err("reset")).ok();
        }
    }

    /// Ends the open watches cleanly, as the server does with those that fall behind.
    pub(crate) fn end_watches(&self) {
        self.state.lock().watches.clear();
    }

    /// The open watches hear of nothing more, and stay open.
    pub(crate) fn freeze_watches(&self) {
        self.state.lock().watches.iter_mut().for_each(|watch| watch.from = u64::MAX);
    }

    pub(crate) fn backup(&self) -> Storage {
        self.state.lock().storage.clone()
    }

    /// Open watches stay open, and like a real server's say nothing until the version has passed theirs.
    pub(crate) fn restore(&self, backup: Storage) {
        self.state.lock().storage = backup;
    }
}

fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

impl OpenWatch {
    fn offer(&self, resource: &str, object: &Value) {
        if self.resource == resource && version_of(object) > self.from {
            self.lines.send(Ok(format!("{}\n", json!({"type": "MODIFIED", "object": object})))).ok();
        }
    }
}

impl State {
    fn put(&mut self, resource: &str, mut object: Value) -> Value {
        self.storage.version += 1;
        object["metadata"]["resourceVersion"] = self.storage.version.to_string().into();
        for watch in &self.watches {
            watch.offer(resource, &object);
        }
        self.storage.writes.push((resource.to_owned(), object.clone()));
        object
    }

    fn list(&self, resource: &str) -> Vec<Value> {
        let mut objects: Vec<Value> = Vec::new();
        for (_, object) in self.storage.writes.iter().filter(|(written, _)| written == resource) {
            objects.retain(|earlier| earlier["metadata"]["name"] != object["metadata"]["name"]);
            objects.push(object.clone());
        }
        objects
    }

    fn get(&self, resource: &str, name: &str) -> Option<Value> {
        self.list(resource).into_iter().find(|object| object["metadata"]["name"] == name)
    }

    fn answer(&mut self, line: &str, body: &Value) -> Reply {
        if let Some(reply) = self.fault.as_mut().and_then(|fault| fault(line)) {
            return reply;
        }
        let (path, query) = line.split_once('?').unwrap_or((line, ""));
        if let Some((_, rest)) = path.split_once("/pods/") {
            let (name, subresource) = rest.split_once('/').unwrap_or((rest, ""));
            return self.answer_about_pod(name, subresource, body);
        }
        let resource = path.rsplit('/').next().unwrap();
        if let Some((_, from)) = query.split_once("&resourceVersion=") {
            return self.watch(resource, from.parse().unwrap(), query.contains("timeoutSeconds=3&"));
        }
        let metadata = json!({"resourceVersion": self.storage.version.to_string()});
        Reply::With(200, json!({"metadata": metadata, "items": self.list(resource)}))
    }

    fn watch(&mut self, resource: &str, from: u64, is_short: bool) -> Reply {
        let (lines, mut receiver) = mpsc::unbounded_channel();
        let watch = OpenWatch { resource: resource.to_owned(), from, lines };
        for (resource, object) in &self.storage.writes {
            watch.offer(resource, object);
        }
        // A real server sends a bookmark two seconds before a watch ends.
        if is_short {
            let object = json!({"metadata": {"resourceVersion": self.storage.version.to_string()}});
            watch.lines.send(Ok(format!("{}\n", json!({"type": "BOOKMARK", "object": object})))).ok();
        }
        self.watches.push(watch);
        let lifetime = tokio::time::sleep(Duration::from_secs(25));
        Reply::Stream(stream::poll_fn(move |cx| receiver.poll_recv(cx)).take_until(lifetime).boxed())
    }

    fn answer_about_pod(&mut self, name: &str, subresource: &str, body: &Value) -> Reply {
        let Some(mut pod) = self.get("pods", name) else {
            return Reply::With(404, json!({"message": format!("pods {name:?} not found")}));
        };
        match subresource {
            "" => return Reply::With(200, pod),
            _ if version_of(body) != version_of(&pod) => return Reply::With(409, json!({})),
            "binding" => pod["spec"]["nodeName"] = body["target"]["name"].clone(),
            _ => pod["status"] = body["status"].clone(),
        }
        Reply::With(200, self.put("pods", pod))
    }
}
