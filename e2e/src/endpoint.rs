//! A small synchronous HTTP client, for the API server and for anything else on loopback.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE};
use kube::client::Body;
use kube::{Client, Config};
use tokio::runtime::{Builder, Runtime};

const DEADLINE: Duration = Duration::from_secs(60);

/// The runtime behind the helpers, on which a test may run servers of its own.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime"));
    &RUNTIME
}

/// A reply other than success.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The HTTP status, or 0 if no reply came.
    pub code: u16,
    /// The reply's body, or why none came.
    pub text: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.code, self.text.trim())
    }
}

/// A server, and the token to show it.
#[derive(Clone)]
pub struct Endpoint(Client);

impl Endpoint {
    /// Like a kubelet's probe, it accepts any certificate.
    pub fn new(url: &str, token: Option<&str>) -> Self {
        let mut config = Config::new(url.parse().expect("a URL"));
        config.accept_invalid_certs = true;
        config.default_retry = false;
        config.auth_info.token = token.map(Into::into);
        let _inside = runtime().enter();
        Self(Client::try_from(config).expect("an HTTP client"))
    }

    /// The asynchronous client, for use on [`runtime`].
    pub fn client(&self) -> Client {
        self.0.clone()
    }

    /// The body of a successful GET.
    pub fn get(&self, path: &str) -> Result<String, Refusal> {
        runtime().block_on(self.send("GET", path, "application/json", String::new()))
    }

    /// The status of a GET, or 0 if no reply came.
    pub fn status(&self, path: &str) -> u16 {
        self.get(path).map_or_else(|refusal| refusal.code, |_| 200)
    }

    /// Sends any request, and returns the body of a successful reply.
    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: String) -> Result<String, Refusal> {
        let request = Request::builder().method(method).uri(path).header(ACCEPT, "application/json, */*");
        let request =
            request.header(CONTENT_TYPE, content_type).body(Body::from(body.into_bytes())).expect("a request");
        let exchange = async {
            let (head, body) = self.0.send(request).await?.into_parts();
            Ok::<_, kube::Error>((head.status, String::from_utf8_lossy(&body.collect_bytes().await?).into_owned()))
        };
        match tokio::time::timeout(DEADLINE, exchange).await {
            Ok(Ok((status, text))) if status.is_success() => Ok(text),
            Ok(Ok((status, text))) => Err(Refusal { code: status.as_u16(), text }),
            Ok(Err(error)) => Err(Refusal { code: 0, text: error.to_string() }),
            Err(late) => Err(Refusal { code: 0, text: late.to_string() }),
        }
    }
}
