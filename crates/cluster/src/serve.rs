//! Serves the probes and the metrics, over plain HTTP or, as kube-scheduler does, over HTTPS.

mod access;
mod health;
mod tls;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

pub use self::access::AccessOptions;
use self::access::DelegatedAuth;
pub(crate) use self::health::Health;
use self::tls::Tls;
pub use self::tls::{KeyPair, TlsOptions};
use crate::client::Client;
use crate::error::{Error, ServeError};
use crate::metrics::Metrics;

/// A newcomer beyond this closes the oldest connection, so that idle clients cannot lock a probe out.
const MOST_CONNECTIONS: usize = 128;
/// The longest wait for a handshake or a request's head.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The largest request head.
const LARGEST_HEAD: usize = 64 * 1024;

/// Where and how to serve.
#[derive(Clone, Debug, PartialEq)]
pub enum Serving {
    /// Nowhere.
    Off,
    /// Plain HTTP, open to all.
    Plain(SocketAddr),
    /// HTTPS, with open probes and guarded metrics.
    Secure(SecureOptions),
}

/// The settings of HTTPS serving.
#[derive(Clone, Debug, PartialEq)]
pub struct SecureOptions {
    /// Where to listen.
    pub address: SocketAddr,
    /// The certificate and the protocol.
    pub tls: TlsOptions,
    /// Who may read the metrics.
    pub access: AccessOptions,
}

/// A bound listener.
pub(crate) struct Server {
    listener: TcpListener,
    tls: Option<Tls>,
    routes: Arc<Routes>,
}

impl Server {
    /// Binds the address, unless serving is off. Tokens are reviewed through `client` unless the options name another.
    pub(crate) async fn bind(
        serving: Serving,
        client: Client,
        metrics: Arc<Metrics>,
        health: Arc<Health>,
    ) -> Result<Option<Self>, Error> {
        let (address, tls, auth) = match serving {
            Serving::Off => return Ok(None),
            Serving::Plain(address) => (address, None, None),
            Serving::Secure(options) => {
                (options.address, Some(Tls::new(options.tls)?), Some(DelegatedAuth::new(options.access, client)?))
            }
        };
        let listen_error = |error| ServeError::Listen(address, error);
        let listener = TcpListener::bind(candidates(address).as_slice()).await.map_err(listen_error)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        tracing::info!("serving probes and metrics on {scheme}://{}", listener.local_addr().map_err(listen_error)?);
        Ok(Some(Self { listener, tls, routes: Arc::new(Routes { metrics, health, auth }) }))
    }

    /// Serves until dropped, which also closes every connection.
    pub(crate) async fn run(mut self) {
        let mut connections = JoinSet::new();
        let mut oldest_first: VecDeque<AbortHandle> = VecDeque::new();
        loop {
            let stream = match self.listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            while connections.try_join_next().is_some() {}
            oldest_first.retain(|connection| !connection.is_finished());
            if oldest_first.len() == MOST_CONNECTIONS
                && let Some(oldest) = oldest_first.pop_front()
            {
                oldest.abort();
            }
            let acceptor = self.tls.as_mut().map(Tls::acceptor);
            oldest_first.push_back(connections.spawn(self.routes.clone().connection(stream, acceptor)));
        }
    }
}

/// To kube-scheduler `0.0.0.0` means both IP families, and the probes of an IPv6 cluster rely on that.
fn candidates(address: SocketAddr) -> Vec<SocketAddr> {
    if address.ip() == IpAddr::V4(Ipv4Addr::UNSPECIFIED) {
        vec![(Ipv6Addr::UNSPECIFIED, address.port()).into(), address]
    } else {
        vec![address]
    }
}

struct Routes {
    metrics: Arc<Metrics>,
    health: Arc<Health>,
    auth: Option<DelegatedAuth>,
}

impl Routes {
    async fn connection(self: Arc<Self>, stream: TcpStream, acceptor: Option<TlsAcceptor>) {
        let Some(acceptor) = acceptor else { return self.speak_http(stream).await };
        match timeout(TIMEOUT, acceptor.accept(stream)).await {
            Ok(Ok(stream)) => self.speak_http(stream).await,
            Ok(Err(error)) => tracing::debug!(%error, "a TLS handshake failed"),
            Err(_) => tracing::debug!("a TLS handshake timed out"),
        }
    }

    async fn speak_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request: Request<_>| async move {
            let (status, body) = self.answer(&request.into_parts().0).await;
            let mut response = Response::new(Full::new(Bytes::from(body)));
            *response.status_mut() = status;
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus_text::CONTENT_TYPE));
            Ok::<_, Infallible>(response)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(TIMEOUT).max_buf_size(LARGEST_HEAD);
        if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!(%error, "a connection ended");
        }
    }

    async fn answer(&self, request: &http::request::Parts) -> (StatusCode, String) {
        if request.method != Method::GET && request.method != Method::HEAD {
            return refusal(StatusCode::METHOD_NOT_ALLOWED);
        }
        let probe = match request.uri.path() {
            "/healthz" | "/livez" => self.health.live(),
            "/readyz" => self.health.ready(),
            path @ "/metrics" => {
                if let Some(auth) = &self.auth
                    && let Err(status) = auth.admit(path, &request.headers).await
                {
                    return refusal(status);
                }
                self.metrics.engine.refresh().await;
                return (StatusCode::OK, self.metrics.render());
            }
            _ => return refusal(StatusCode::NOT_FOUND),
        };
        match probe {
            Ok(()) => (StatusCode::OK, "ok".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
        }
    }
}

fn refusal(status: StatusCode) -> (StatusCode, String) {
    (status, format!("{status}\n"))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn start(health: Arc<Health>) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let routes = Arc::new(Routes { metrics: Metrics::new(&["stowage"]), health, auth: None });
        tokio::spawn(Server { listener, tls: None, routes }.run());
        address
    }

    async fn status(address: SocketAddr, request: &str) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        reply.split(' ').nth(1).unwrap().to_owned()
    }

    #[tokio::test]
    async fn each_path_has_its_answer() {
        let health = Health::new();
        let address = start(health.clone()).await;
        for (request, expected) in [
            ("GET /healthz", "200"),
            ("GET /livez?verbose", "200"),
            ("GET /readyz", "503"),
            ("GET /metrics", "200"),
            ("POST /metrics", "405"),
            ("GET /debug/pprof", "404"),
        ] {
            assert_eq!(status(address, request).await, expected, "{request}");
        }
        health.set_synced(true);
        health.set_missing_permissions(Vec::new());
        assert_eq!(status(address, "GET /readyz").await, "200");
    }

    #[tokio::test]
    async fn idle_clients_cannot_lock_a_probe_out() {
        let address = start(Health::new()).await;
        let mut idle = Vec::new();
        for _ in 0..MOST_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert_eq!(status(address, "GET /livez").await, "200");
        let closed = timeout(TIMEOUT / 2, idle[0].read(&mut [0])).await;
        assert_eq!(closed.expect("the oldest connection stayed open").unwrap(), 0);
    }

    #[test]
    fn only_the_wildcard_is_widened_to_both_families() {
        let texts = |address: &str| Vec::from_iter(candidates(address.parse().unwrap()).iter().map(|a| a.to_string()));
        assert_eq!(texts("0.0.0.0:10259"), ["[::]:10259", "0.0.0.0:10259"]);
        assert_eq!(texts("127.0.0.1:10259"), ["127.0.0.1:10259"]);
    }
}
