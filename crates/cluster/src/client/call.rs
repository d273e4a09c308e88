//! One request, with its deadline and the bound on its reply.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use http::{Method, Request};
use http_body_util::Full;
use serde::Serialize;
use serde_json::{Value, json};

const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// The API server allows a write 34 s, webhooks included, and cancels it if the client hangs up sooner.
pub(crate) const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
/// The largest object, as JSON. The API server stores 1.5 MiB at most, in a denser form.
pub(crate) const LARGEST_OBJECT: usize = 16 << 20;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const PROTOBUF_OR_JSON: HeaderValue = HeaderValue::from_static("application/vnd.kubernetes.protobuf,application/json");

/// A request that is yet to be sent.
pub(crate) struct Call {
    /// The path below the server's URL, with the query.
    pub(super) path: String,
    pub(super) request: Request<Full<Bytes>>,
    pub(super) timeout: Duration,
    pub(super) largest_reply: usize,
}

impl Call {
    pub(crate) fn get(path: String) -> Self {
        let mut request = Request::default();
        request.headers_mut().insert(ACCEPT, JSON);
        Self { path, request, timeout: READ_TIMEOUT, largest_reply: LARGEST_OBJECT }
    }

    /// A write, with a body of JSON.
    pub(crate) fn send(method: Method, path: String, json: impl Into<Bytes>) -> Self {
        let mut call = Self::get(path).header(CONTENT_TYPE, JSON).within(WRITE_TIMEOUT);
        *call.request.method_mut() = method;
        *call.request.body_mut() = Full::new(json.into());
        call
    }

    /// A strategic merge patch, which merges lists such as a pod's conditions by their key.
    pub(crate) fn patch(path: String, patch: &Value) -> Self {
        let strategic = HeaderValue::from_static("application/strategic-merge-patch+json");
        Self::send(Method::PATCH, path, patch.to_string()).header(CONTENT_TYPE, strategic)
    }

    /// Deletes the object at `path`, if it has this UID or none is given.
    pub(crate) fn delete(path: String, uid: &str) -> Self {
        let preconditions = json!({"uid": Some(uid).filter(|uid| !uid.is_empty())});
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions});
        Self::send(Method::DELETE, path, options.to_string())
    }

    /// Asks for Protobuf, if it `is_wanted` and the server has it.
    pub(crate) fn preferring_protobuf(self, is_wanted: bool) -> Self {
        if is_wanted { self.header(ACCEPT, PROTOBUF_OR_JSON) } else { self }
    }

    pub(crate) fn header(mut self, name: http::HeaderName, value: HeaderValue) -> Self {
        self.request.headers_mut().insert(name, value);
        self
    }

    /// Sets the time allowed for connecting, sending and the whole reply.
    pub(crate) fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(crate) fn reply_up_to(self, largest_reply: usize) -> Self {
        Self { largest_reply, ..self }
    }
}

/// A request's body, made without the tree that `json!` would build.
pub(crate) fn to_json(body: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(768);
    serde_json::to_writer(&mut json, body).expect("a body holds only text, numbers and maps with text keys");
    json
}
