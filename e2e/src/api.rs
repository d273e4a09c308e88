//! Kubernetes objects as JSON, addressed by kind and name.
//!
//! A name is `NAME`, in the handle's namespace if the kind has one, or `NAMESPACE/NAME`.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::endpoint::{Endpoint, Refusal, runtime};
use crate::until_some;

const CONCURRENT_WRITES: usize = 16;

#[derive(Clone)]
struct Resource {
    api_version: String,
    plural: String,
    namespaced: bool,
}

fn root(api_version: &str) -> String {
    if api_version == "v1" { "/api/v1".to_owned() } else { format!("/apis/{api_version}") }
}

/// The administrator's handle on an API server, with a current namespace.
#[derive(Clone)]
pub struct Api {
    endpoint: Endpoint,
    namespace: String,
    kinds: Arc<Mutex<HashMap<String, Resource>>>,
}

#[track_caller]
fn expect<T>(result: Result<T, Refusal>, doing: &str) -> T {
    match result {
        Ok(value) => value,
        Err(refusal) => panic!("cannot {doing}: {refusal}"),
    }
}

/// Turns a refusal with `code` into `None`.
pub(crate) fn unless<T>(code: u16, result: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match result {
        Err(refusal) if refusal.code == code => Ok(None),
        other => other.map(Some),
    }
}

fn items(list: &mut Value, field: &str) -> Vec<Value> {
    list[field].as_array_mut().map(std::mem::take).unwrap_or_default()
}

impl Api {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, namespace: "default".to_owned(), kinds: Arc::default() }
    }

    /// The server, for requests that the other methods do not cover.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Where objects go unless they name a namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// A handle on namespace `name`, which is created if need be, with the account that pods get by default.
    #[track_caller]
    pub fn in_namespace(&self, name: &str) -> Self {
        let api = Self { namespace: name.to_owned(), ..self.clone() };
        for (kind, name) in [("Namespace", name), ("ServiceAccount", "default")] {
            expect(unless(409, api.try_create(json!({"kind": kind, "metadata": {"name": name}}))), "make a namespace");
        }
        api
    }

    /// Sends a request with a JSON body, or none for null. `PATCH` is a JSON merge patch.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        runtime().block_on(self.send(method, path, body))
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, Refusal> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let text = self.endpoint.send(method, path, content_type, body).await?;
        serde_json::from_str(&text).map_err(|_| Refusal { code: 0, text })
    }

    /// The URL path of an object, or of its collection if the name is empty.
    #[track_caller]
    pub fn path(&self, kind: &str, name: &str) -> String {
        let Resource { api_version, plural, namespaced } = self.resource(kind);
        let (namespace, name) = name.split_once('/').unwrap_or((&self.namespace, name));
        let scope =
            if namespaced && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
        format!("{}{scope}/{plural}/{name}", root(&api_version)).trim_end_matches('/').to_owned()
    }

    /// Waits for the kind, since a custom one is served a moment after its definition.
    #[track_caller]
    fn resource(&self, kind: &str) -> Resource {
        until_some(&format!("the server to know the kind {kind}"), || {
            if !self.knows(kind) {
                self.discover().ok()?;
            }
            self.kinds.lock().get(kind).cloned()
        })
    }

    pub(crate) fn knows(&self, kind: &str) -> bool {
        self.kinds.lock().contains_key(kind)
    }

    /// Of several groups or versions with one kind, the first that the server lists wins.
    fn discover(&self) -> Result<(), Refusal> {
        let groups = items(&mut self.call("GET", "/apis", &Value::Null)?, "groups");
        let versions = groups.iter().filter_map(|group| group["versions"].as_array()).flatten();
        for api_version in ["v1"].into_iter().chain(versions.filter_map(|version| version["groupVersion"].as_str())) {
            for found in items(&mut self.call("GET", &root(api_version), &Value::Null)?, "resources") {
                if let (Some(kind), Some(plural)) = (found["kind"].as_str(), found["name"].as_str())
                    && !plural.contains('/')
                {
                    let (api_version, plural) = (api_version.to_owned(), plural.to_owned());
                    let resource = Resource { api_version, plural, namespaced: found["namespaced"] == true };
                    self.kinds.lock().entry(kind.to_owned()).or_insert(resource);
                }
            }
        }
        Ok(())
    }

    /// The object's collection. It also fills in a missing `apiVersion`.
    #[track_caller]
    fn collection(&self, object: &mut Value) -> String {
        let kind = object["kind"].as_str().expect("an object with a kind").to_owned();
        let preferred = self.resource(&kind).api_version;
        let wanted = object["apiVersion"].as_str().unwrap_or(&preferred).to_owned();
        let path =
            self.path(&kind, &format!("{}/", object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace)));
        object["apiVersion"] = json!(wanted);
        path.replacen(&root(&preferred), &root(&wanted), 1)
    }

    /// Creates an object, which needs no `apiVersion`, or says why not.
    #[track_caller]
    pub fn try_create(&self, mut object: Value) -> Result<Value, Refusal> {
        let path = self.collection(&mut object);
        self.call("POST", &format!("{path}?fieldValidation=Strict"), &object)
    }

    /// Creates an object, and returns it as stored.
    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        expect(self.try_create(object), "create an object")
    }

    /// Creates objects one after another.
    #[track_caller]
    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.create(object);
        }
    }

    /// Creates many objects quickly, in no fixed order.
    #[track_caller]
    pub fn create_many(&self, objects: impl IntoIterator<Item = Value>) {
        let requests = Vec::from_iter(objects.into_iter().map(|mut object| (self.collection(&mut object), object)));
        for result in self.call_many("POST", requests) {
            expect(result, "create an object");
        }
    }

    /// Sends pairs of path and body, several at a time. The results are in their order.
    pub fn call_many(&self, method: &str, requests: Vec<(String, Value)>) -> Vec<Result<(), Refusal>> {
        let calls = requests.iter().map(|(path, body)| async { self.send(method, path, body).await.map(drop) });
        runtime().block_on(stream::iter(calls).buffered(CONCURRENT_WRITES).collect())
    }

    /// Creates an object or brings it up to date, by server-side apply.
    #[track_caller]
    pub fn apply(&self, mut object: Value) {
        let collection = self.collection(&mut object);
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let path = format!("{collection}/{name}?fieldManager=e2e&force=true");
        let applied = self.endpoint.send("PATCH", &path, "application/apply-patch+yaml", object.to_string());
        expect(runtime().block_on(applied), &format!("apply {collection}/{name}"));
    }

    /// The object, if it exists.
    #[track_caller]
    pub fn find(&self, kind: &str, name: &str) -> Option<Value> {
        expect(unless(404, self.call("GET", &self.path(kind, name), &Value::Null)), &format!("get {kind} {name}"))
    }

    /// The object, which must exist.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        expect(self.call("GET", &self.path(kind, name), &Value::Null), &format!("get {kind} {name}"))
    }

    /// The objects of a kind, in this namespace if it has one.
    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        items(&mut self.get(kind, ""), "items")
    }

    /// The objects of a kind in all namespaces.
    #[track_caller]
    pub fn list_everywhere(&self, kind: &str) -> Vec<Value> {
        items(&mut self.get(kind, "/"), "items")
    }

    /// Sends a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        expect(self.call("PATCH", &self.path(kind, name), &patch), &format!("patch {kind} {name}"))
    }

    /// Merges `status` into the object's.
    #[track_caller]
    pub fn patch_status(&self, kind: &str, name: &str, status: Value) -> Value {
        let patched = self.call("PATCH", &format!("{}/status", self.path(kind, name)), &json!({"status": status}));
        expect(patched, &format!("patch the status of {kind} {name}"))
    }

    /// Deletes the object, if it exists, with no grace period.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        let deleted = self.call("DELETE", &self.path(kind, name), &json!({"gracePeriodSeconds": 0}));
        expect(unless(404, deleted), &format!("delete {kind} {name}"));
    }

    /// A token of a ServiceAccount.
    #[track_caller]
    pub fn token(&self, account: &str) -> String {
        let request =
            self.call("POST", &format!("{}/token", self.path("ServiceAccount", account)), &json!({"spec": {}}));
        expect(request, "request a token")["status"]["token"].as_str().unwrap_or_default().to_owned()
    }

    /// The pod's node, if it exists and is bound.
    #[track_caller]
    pub fn node_of(&self, pod: &str) -> Option<String> {
        Some(self.find("Pod", pod)?["spec"]["nodeName"].as_str()?.to_owned())
    }

    /// Waits until the pod is bound, and returns its node.
    #[track_caller]
    pub fn bound(&self, pod: &str) -> String {
        until_some(&format!("the pod {pod} to be bound"), || self.node_of(pod))
    }

    /// Waits until the pod has `PodScheduled=False` with a message that holds `text`, and returns that condition.
    #[track_caller]
    pub fn pending(&self, pod: &str, text: &str) -> Value {
        until_some(&format!("the pod {pod} to be pending with {text:?}"), || {
            let mut found = self.find("Pod", pod)?;
            assert!(found["spec"]["nodeName"].is_null(), "the pod {pod} is bound to {}", found["spec"]["nodeName"]);
            items(&mut found["status"], "conditions").into_iter().find(|condition| {
                let message = condition["message"].as_str().unwrap_or_default();
                condition["type"] == "PodScheduled" && condition["status"] == "False" && message.contains(text)
            })
        })
    }

    /// Waits for an event about the object `name` with `reason`, and returns it in the core API's form.
    #[track_caller]
    pub fn event(&self, name: &str, reason: &str) -> Value {
        until_some(&format!("a {reason} event about {name}"), || {
            let mut events = self.list("Event").into_iter();
            events.find(|event| event["involvedObject"]["name"] == name && event["reason"] == reason)
        })
    }
}
