//! HTTP calls to the API server or an extender: kube's credentials and TLS over a small pool of connections.
//!
//! Every call has a deadline and is sent at most once. A failure says whether the server may have acted on it.

mod access;
mod failure;
mod limit;
mod pool;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HOST, HeaderValue, USER_AGENT};
use http::{Method, Request};
use http_body_util::Full;
use kube::client::ConfigExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

pub(crate) use self::access::{scheduler_config, user_config, without_ambient_proxy};
pub(crate) use self::failure::Failure;
use self::limit::Limiter;
pub use self::limit::RateLimit;
use self::pool::Pool;
pub(crate) use self::pool::Response;
use crate::error::{Error, describe, unusable};
use crate::lease::Mandate;
use crate::metrics::Metrics;

/// How long a call may take, unless it says otherwise.
const PATIENCE: Duration = Duration::from_secs(15);
/// The largest object, as JSON. The API server stores 1.5 MiB at most, in a denser form.
pub(crate) const LARGEST_OBJECT: usize = 16 << 20;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
const AGENT: HeaderValue = HeaderValue::from_static(concat!("stowage/", env!("CARGO_PKG_VERSION")));

type Outgoing = Request<Full<Bytes>>;

/// One request, yet to be sent.
pub(crate) struct Call {
    /// With its query.
    path: String,
    request: Outgoing,
    patience: Duration,
    largest_reply: usize,
}

impl Call {
    pub(crate) fn get(path: String) -> Self {
        let mut request = Outgoing::default();
        request.headers_mut().insert(ACCEPT, JSON);
        Self { path, request, patience: PATIENCE, largest_reply: LARGEST_OBJECT }
    }

    /// A request with a body of JSON.
    pub(crate) fn send(method: Method, path: String, json: impl Into<Bytes>) -> Self {
        let mut call = Self::get(path).header(CONTENT_TYPE, JSON);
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

    pub(crate) fn header(mut self, name: http::HeaderName, value: HeaderValue) -> Self {
        self.request.headers_mut().insert(name, value);
        self
    }

    /// Sets the time allowed for connecting, sending and the whole reply.
    pub(crate) fn within(self, patience: Duration) -> Self {
        Self { patience, ..self }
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

/// A server and who we are to it.
struct Server {
    host: HeaderValue,
    /// The path in its URL, with no slash at the end.
    prefix: String,
    /// Adds credentials to a request, and hands it back as the body of its reply.
    sign: BoxCloneSyncService<Outgoing, http::Response<Outgoing>, BoxError>,
    pool: Arc<Pool>,
}

/// Makes calls. Clones share their connections, and so belong on one runtime.
#[derive(Clone)]
pub(crate) struct Client {
    server: Arc<Server>,
    metrics: Option<Arc<Metrics>>,
    limiter: Option<Arc<Limiter>>,
    mandate: Option<Arc<Mandate>>,
}

impl Client {
    /// Opens no connection yet.
    pub(crate) fn new(config: &kube::Config) -> Result<Self, Error> {
        let url = &config.cluster_url;
        let server = Server::new(config).map_err(|error| unusable(&format!("cannot use {url}"), &*error))?;
        Ok(Self { server: Arc::new(server), metrics: None, limiter: None, mandate: None })
    }

    /// The same, counting its requests.
    pub(crate) fn counted(self, metrics: &Arc<Metrics>) -> Self {
        Self { metrics: Some(metrics.clone()), ..self }
    }

    /// The same, with an allowance of its own.
    pub(crate) fn limited(self, limit: Option<RateLimit>) -> Self {
        Self { limiter: limit.map(|limit| Arc::new(Limiter::new(limit))), ..self }
    }

    /// The same, sending nothing once `mandate` has run out.
    pub(crate) fn under(self, mandate: &Arc<Mandate>) -> Self {
        Self { mandate: Some(mandate.clone()), ..self }
    }

    /// Sends a call and waits for the head of its reply, whatever its status.
    pub(crate) async fn exchange(&self, call: Call) -> Result<Response, Failure> {
        if let Some(limiter) = &self.limiter {
            limiter.admit().await;
        }
        let Call { path, mut request, patience, largest_reply } = call;
        let server = &*self.server;
        let method = request.method().clone();
        let path = if server.prefix.is_empty() { path } else { format!("{}{path}", server.prefix) };
        *request.uri_mut() = path.try_into().map_err(|error| Failure::Unsent(describe(&error)))?;
        request.headers_mut().extend([(HOST, server.host.clone()), (USER_AGENT, AGENT)]);
        let signed = async { Ok(server.sign.clone().oneshot(request).await?.into_body()) };
        let result = server.pool.send(signed, Instant::now() + patience, largest_reply, self.mandate.as_deref()).await;
        if let Some(metrics) = &self.metrics {
            metrics.request(&method, result.as_ref().ok().map(Response::status));
        }
        result
    }

    /// Sends a call and waits for the head of a successful reply.
    pub(crate) async fn open(&self, call: Call) -> Result<Response, Failure> {
        self.exchange(call).await?.successful().await
    }

    /// Makes a call for its effect alone.
    pub(crate) async fn perform(&self, call: Call) -> Result<(), Failure> {
        let mut response = self.open(call).await?;
        // The status has said all. The body is read only so that the connection can be used again.
        while let Ok(Some(_)) = response.chunk().await {}
        Ok(())
    }

    /// Makes a call and returns its reply.
    pub(crate) async fn text(&self, call: Call) -> Result<String, Failure> {
        self.open(call).await?.text().await
    }

    /// Makes a call and decodes its reply.
    pub(crate) async fn json<T: DeserializeOwned>(&self, call: Call) -> Result<T, Failure> {
        serde_json::from_str(&self.text(call).await?).map_err(Failure::garbled)
    }
}

impl Server {
    fn new(config: &kube::Config) -> Result<Self, BoxError> {
        let url = &config.cluster_url;
        let authority = url.authority().ok_or("the URL names no host")?;
        let sign = ServiceBuilder::new()
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .service_fn(|request| std::future::ready(Ok::<_, BoxError>(http::Response::new(request))));
        Ok(Self {
            host: authority.as_str().rsplit('@').next().unwrap_or_default().try_into()?,
            prefix: url.path().trim_end_matches('/').to_owned(),
            sign: BoxCloneSyncService::new(sign),
            pool: Pool::new(url.clone(), access::dialer(config)?),
        })
    }
}

#[cfg(test)]
mod tests;
