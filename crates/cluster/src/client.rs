//! HTTP calls to the API server or an extender, over a small pool of connections.
//!
//! Every call has a deadline and is sent at most once. A failure says whether the server may have acted on it.

mod call;
mod credentials;
mod dial;
mod error;
mod exec;
mod kubeconfig;
mod limit;
mod pool;
mod url;

use std::sync::Arc;

use futures::FutureExt;
use http::header::{AUTHORIZATION, HOST, HeaderValue, USER_AGENT};
use http::{HeaderMap, Request, StatusCode, Uri};
use kube::client::ConfigExt;
use serde::de::DeserializeOwned;
use tower::{ServiceBuilder, ServiceExt};
use tracing::Instrument;

pub(crate) use self::call::{Call, LARGEST_OBJECT, WRITE_TIMEOUT, to_json};
use self::credentials::Credentials;
#[cfg(test)]
pub(crate) use self::dial::erased;
pub use self::error::{AccessError, CallError, PluginError};
pub(crate) use self::kubeconfig::config_from;
use self::limit::Limiter;
pub use self::limit::RateLimit;
use self::pool::Pool;
pub(crate) use self::pool::Response;
pub use self::url::redact_url;
pub(crate) use self::url::{origin, parse_url, resolve_location};
use crate::batching::OpenWrites;
use crate::lease_deadline::LeaseDeadline;
use crate::metrics::Metrics;

const AGENT: HeaderValue = HeaderValue::from_static(concat!("stowage/", env!("CARGO_PKG_VERSION")));

/// A server and who we are to it.
struct Server {
    /// With no user name or password.
    url: Uri,
    /// The headers that are the same in every request.
    headers: HeaderMap,
    credentials: Credentials,
}

/// Makes calls. Clones share their connections, and so belong on one runtime.
#[derive(Clone)]
pub(crate) struct Client {
    server: Arc<Server>,
    pool: Arc<Pool>,
    metrics: Option<Arc<Metrics>>,
    limiter: Option<Arc<Limiter>>,
    lease_deadline: Option<Arc<LeaseDeadline>>,
    open_writes: Option<Arc<OpenWrites>>,
    /// It asks for lists in gzip, which saves time on a slow link and costs both sides CPU.
    pub(crate) compresses_lists: bool,
}

impl Client {
    /// Loads the credentials, which blocks while an exec plugin runs. It opens no connection yet.
    pub(crate) fn new(mut config: kube::Config) -> Result<Self, AccessError> {
        let (url, login) = url::split_login(&config.cluster_url)?;
        config.cluster_url = url.clone();
        kubeconfig::drop_needless_proxy(&mut config);
        let server = Server { url, headers: fixed_headers(&config)?, credentials: Credentials::new(config, login)? };
        let pool = Pool::new(server.url.clone());
        Ok(Self {
            server: Arc::new(server),
            pool,
            metrics: None,
            limiter: None,
            lease_deadline: None,
            open_writes: None,
            compresses_lists: false,
        })
    }

    /// A client with the same credentials and connections of its own, for another runtime.
    pub(crate) fn with_own_connections(&self) -> Self {
        Self { pool: Pool::new(self.server.url.clone()), ..self.clone() }
    }

    /// Counts the client's requests in `metrics`.
    pub(crate) fn with_metrics(self, metrics: &Arc<Metrics>) -> Self {
        Self { metrics: Some(metrics.clone()), ..self }
    }

    /// Gives the client a token bucket of its own.
    pub(crate) fn with_rate_limit(self, limit: Option<RateLimit>) -> Self {
        Self { limiter: limit.map(|limit| Arc::new(Limiter::new(limit))), ..self }
    }

    /// Makes the client send nothing once `lease_deadline` has passed.
    pub(crate) fn with_lease_deadline(self, lease_deadline: &Arc<LeaseDeadline>) -> Self {
        Self { lease_deadline: Some(lease_deadline.clone()), ..self }
    }

    /// Counts each call in `open_writes`, until the head of its reply has come.
    pub(crate) fn counted_in(self, open_writes: &Arc<OpenWrites>) -> Self {
        Self { open_writes: Some(open_writes.clone()), ..self }
    }

    #[cfg(test)]
    pub(crate) fn with_dialer(self, dialer: dial::Dialer) -> Self {
        self.server.credentials.set_dialer(dialer);
        self
    }

    /// The server's URL, fit to be shown.
    pub(crate) fn url(&self) -> String {
        redact_url(&self.server.url.to_string())
    }

    /// Hides this client's credential in a message that came from the server.
    pub(crate) fn redact(&self, message: String) -> String {
        self.server.credentials.latest().authorization.redact(message)
    }

    /// Sends a call and waits for the head of its reply, whatever its status.
    pub(crate) async fn exchange(&self, call: Call) -> Result<Response, CallError> {
        // The query is left out, since one from a redirect may hold a secret.
        let path = call.path.split('?').next();
        let span = tracing::debug_span!("request", method = %call.request.method(), path);
        self.send(call).instrument(span).await
    }

    async fn send(&self, mut call: Call) -> Result<Response, CallError> {
        if let Some(limiter) = &self.limiter {
            limiter.admit().await;
        }
        let Server { url, headers, credentials } = &*self.server;
        // The call's own time starts after this, so that a slow exec plugin does not use it up.
        let identity = credentials.current(call.timeout).await;
        let method = call.request.method().clone();
        call.path.insert_str(0, url.path().trim_end_matches('/'));
        let path = std::mem::take(&mut call.path);
        *call.request.uri_mut() = path.try_into().map_err(|error| CallError::unsent(&error))?;
        for (name, value) in headers {
            call.request.headers_mut().append(name, value.clone());
        }
        if let Some(header) = &identity.authorization.header {
            call.request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        let _open = self.open_writes.as_deref().map(OpenWrites::open);
        let result = self.pool.send(call, identity.clone(), self.lease_deadline.as_deref()).await;
        let status = result.as_ref().ok().map(Response::status);
        if status == Some(StatusCode::UNAUTHORIZED) {
            credentials.refused(&identity);
        }
        if let Some(metrics) = &self.metrics {
            metrics.request(&method, status);
        }
        match &result {
            Ok(response) => tracing::trace!("the server answered {}", response.status()),
            Err(failure) => tracing::trace!("the request failed: {failure}"),
        }
        result
    }

    /// Sends a call and waits for the head of a successful reply.
    pub(crate) async fn open(&self, call: Call) -> Result<Response, CallError> {
        self.exchange(call).await?.successful().await
    }

    /// Makes a call for its effect alone.
    pub(crate) async fn perform(&self, call: Call) -> Result<(), CallError> {
        let mut response = self.open(call).await?;
        // The status has said all. The body is read only so that the connection can be used again.
        while let Ok(Some(_)) = response.chunk().await {}
        Ok(())
    }

    /// Makes a call and returns its reply.
    pub(crate) async fn text(&self, call: Call) -> Result<String, CallError> {
        self.open(call).await?.text().await
    }

    /// Makes a call and decodes its reply.
    pub(crate) async fn json<T: DeserializeOwned>(&self, call: Call) -> Result<T, CallError> {
        serde_json::from_str(&self.text(call).await?).map_err(CallError::malformed)
    }
}

/// `Host`, `User-Agent`, and the headers for the kubeconfig's impersonation.
fn fixed_headers(config: &kube::Config) -> Result<HeaderMap, AccessError> {
    // kube offers the last only as a layer, so an empty request is passed through it.
    let layer = config.extra_headers_layer().map_err(|_| AccessError::InvalidImpersonation)?;
    let echo = |request: Request<()>| std::future::ready(Ok::<_, AccessError>(request.into_parts().0.headers));
    let through_layer = ServiceBuilder::new().layer(layer).service_fn(echo).oneshot(Request::new(()));
    let mut headers = through_layer.now_or_never().expect("nothing in it waits")?;
    let host = config.cluster_url.authority().and_then(|authority| authority.as_str().try_into().ok());
    headers.insert(HOST, host.ok_or(AccessError::InvalidUrl)?);
    headers.insert(USER_AGENT, AGENT);
    Ok(headers)
}

#[cfg(test)]
mod tests;
#[cfg(test)]
mod tls_tests;
