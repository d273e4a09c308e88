//! The HTTP side of one extender: its address, its credentials, and the redirects that it answers with.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::LOCATION;
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::options::{ExtenderOptions, ExtenderTls};
use crate::client::{
    AccessError, Call, CallError, Client, LARGEST_OBJECT, config_from, origin, parse_url, resolve_location,
};
use crate::lease_deadline::LeaseDeadline;
use crate::paths::escape;

/// The most requests for one call, as in Go's HTTP client.
const MOST_REQUESTS: usize = 10;

pub(super) struct Endpoint {
    /// `urlPrefix`, with any password.
    url: Uri,
    tls: ExtenderTls,
    timeout: Duration,
    lease_deadline: Arc<LeaseDeadline>,
    client: Client,
    /// The last other server that a redirect led to, by its origin, so that its connections are used again.
    redirected: Mutex<Option<(String, Client)>>,
}

impl Endpoint {
    pub(super) fn new(options: &ExtenderOptions, lease_deadline: &Arc<LeaseDeadline>) -> Result<Self, AccessError> {
        let url = parse_url(&options.url_prefix)?;
        Ok(Self {
            client: client_for(&url, &options.tls)?.with_lease_deadline(lease_deadline),
            url,
            tls: options.tls.clone(),
            timeout: options.timeout,
            lease_deadline: lease_deadline.clone(),
            redirected: Mutex::default(),
        })
    }

    /// Hides the extender's password in a message that came from it.
    pub(super) fn redact(&self, message: String) -> String {
        self.client.redact(message)
    }

    /// Returns the reply. It follows 307 and 308, the redirects that keep the body, within the one timeout.
    pub(super) async fn post(&self, verb: &str, body: Bytes) -> Result<String, CallError> {
        let started = Instant::now();
        // A filter may echo the nodes that it was sent, and write them less densely.
        let largest_reply = LARGEST_OBJECT + 2 * body.len();
        let verb: String = verb.split('/').map(|part| format!("/{}", escape(part))).collect();
        let url = format!("{}{}{verb}", origin(&self.url), self.url.path().trim_end_matches('/'));
        let mut url = parse_url(&url).map_err(|cause| CallError::Unsent(cause.to_string()))?;
        let mut client = self.client.clone();
        for _ in 0..MOST_REQUESTS {
            let path = url.path_and_query().map(ToString::to_string).unwrap_or_default();
            let time_left = self.timeout.saturating_sub(started.elapsed());
            let call = Call::send(Method::POST, path, body.clone()).within(time_left).reply_up_to(largest_reply);
            let response = client.exchange(call).await?;
            let is_redirect =
                matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
            let Some(location) = response.headers().get(LOCATION).filter(|_| is_redirect) else {
                return response.successful().await?.text().await;
            };
            let cannot_follow = |cause| CallError::Unsent(format!("cannot follow its redirect: {cause}"));
            url = resolve_location(&url, &String::from_utf8_lossy(location.as_bytes())).map_err(cannot_follow)?;
            client = self.client_after_redirect(&url).map_err(cannot_follow)?;
            // The body is read only so that the connection can be used again.
            response.text().await.ok();
        }
        Err(CallError::Unsent(format!("stopped after {MOST_REQUESTS} redirects")))
    }

    /// The password goes only to the scheme, host and port of `urlPrefix`. `tlsConfig` applies everywhere, as in Go.
    fn client_after_redirect(&self, url: &Uri) -> Result<Client, AccessError> {
        if url.scheme() == self.url.scheme() && url.host() == self.url.host() && url.port() == self.url.port() {
            return Ok(self.client.clone());
        }
        let mut redirected = self.redirected.lock();
        if let Some((known, client)) = &*redirected
            && *known == origin(url)
        {
            return Ok(client.clone());
        }
        let client = client_for(url, &self.tls)?.with_lease_deadline(&self.lease_deadline);
        *redirected = Some((origin(url), client.clone()));
        Ok(client)
    }
}

/// A client for the origin of `url`. `tlsConfig` is a kubeconfig's settings under other names, so kube can load them.
fn client_for(url: &Uri, tls: &ExtenderTls) -> Result<Client, AccessError> {
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let cluster = json!({
        "server": origin(url),
        "insecure-skip-tls-verify": tls.insecure, "tls-server-name": given(&tls.server_name),
        "certificate-authority": given(&tls.ca_file), "certificate-authority-data": given(&tls.ca_data),
    });
    let user = json!({
        "client-certificate": given(&tls.cert_file), "client-certificate-data": given(&tls.cert_data),
        "client-key": given(&tls.key_file), "client-key-data": given(&tls.key_data),
    });
    let kubeconfig = json!({
        "clusters": [{"name": "it", "cluster": cluster}], "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    });
    let kubeconfig = serde_json::from_value(kubeconfig).expect("each field has the type that kube expects");
    Client::new(config_from(kubeconfig, Some("it"))?)
}
