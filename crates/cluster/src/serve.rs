//! Serves the probes and the metrics, over plain HTTP or, as kube-scheduler does, over HTTPS; and there the webhook too.

mod access;
mod health;
mod hello;
mod tls;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::StartHandshake;
use tokio_rustls::rustls::ServerConfig;

pub use self::access::AccessOptions;
use self::access::DelegatedAuth;
pub(crate) use self::health::Health;
use self::hello::Hello;
use self::tls::Tls;
pub use self::tls::{KeyPair, TlsOptions};
use crate::client::Client;
use crate::error::{Error, ServeError};
use crate::in_place::allow_resuming_in_place;
use crate::latency::WakeMark;
use crate::metrics::Metrics;
use crate::referee::Webhook;

/// A newcomer beyond this closes the oldest connection, so that idle clients cannot lock a probe out.
const MOST_CONNECTIONS: usize = 128;
/// The same with a webhook, to which the API server opens a connection for each review that is under way.
const MOST_CONNECTIONS_WITH_WEBHOOK: usize = 512;
/// The longest wait for a handshake or a request's head.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The API server closes an idle connection after 90 s. If we closed first, a review could be lost in between.
const WEBHOOK_IDLE_TIMEOUT: Duration = Duration::from_secs(100);
/// The largest request head.
const LARGEST_HEAD: usize = 64 * 1024;
/// The API server's client for webhooks. It sends nothing but reviews.
const API_SERVER_AGENT: &str = "kube-apiserver-admission";
/// In bytes. The head of a review's request is shorter still, so this much means that its body has begun.
const SHORTER_THAN_ANY_REVIEW: u16 = 512;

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

/// An open connection.
struct Connection {
    task: AbortHandle,
    /// It has shown the webhook's secret, so other connections are closed before it.
    is_trusted: Arc<AtomicBool>,
}

/// What a request needs of its connection.
struct Peer {
    is_trusted: Arc<AtomicBool>,
    wake_mark: WakeMark,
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
        webhook: Option<Arc<Webhook>>,
    ) -> Result<Option<Self>, Error> {
        let (address, tls, auth) = match serving {
            Serving::Off => return Ok(None),
            Serving::Plain(address) => (address, None, None),
            Serving::Secure(options) => {
                let tls = Tls::new(options.tls, webhook.as_ref().map(|webhook| webhook.certificate.clone()))?;
                (options.address, Some(tls), Some(DelegatedAuth::new(options.access, client)?))
            }
        };
        let listen_error = |error| ServeError::Listen(address, error);
        let listener = TcpListener::bind(candidates(address).as_slice()).await.map_err(listen_error)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        tracing::info!("serving probes and metrics on {scheme}://{}", listener.local_addr().map_err(listen_error)?);
        Ok(Some(Self { listener, tls, routes: Arc::new(Routes { metrics, health, auth, webhook }) }))
    }

    /// Serves until dropped, which also closes every connection.
    pub(crate) async fn run(mut self) {
        let mut connections = JoinSet::new();
        let mut oldest_first: VecDeque<Connection> = VecDeque::new();
        let most = if self.routes.webhook.is_some() { MOST_CONNECTIONS_WITH_WEBHOOK } else { MOST_CONNECTIONS };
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
            oldest_first.retain(|connection| !connection.task.is_finished());
            if oldest_first.len() == most {
                let stranger = oldest_first.iter().position(|connection| !connection.is_trusted.load(Relaxed));
                if let Some(oldest) = oldest_first.remove(stranger.unwrap_or(0)) {
                    oldest.task.abort();
                }
            }
            let is_trusted = Arc::<AtomicBool>::default();
            let tls = self.tls.as_mut().map(Tls::config);
            let connection = self.routes.clone().connection(stream, tls, is_trusted.clone());
            let task = connections.spawn(allow_resuming_in_place(connection));
            oldest_first.push_back(Connection { task, is_trusted });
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
    webhook: Option<Arc<Webhook>>,
}

impl Routes {
    async fn connection(
        self: Arc<Self>,
        stream: TcpStream,
        tls: Option<Arc<ServerConfig>>,
        is_trusted: Arc<AtomicBool>,
    ) {
        let peer = Peer { is_trusted, wake_mark: WakeMark::of(&stream) };
        stream.set_nodelay(true).ok();
        let stream = peer.wake_mark.lowered_by_reading(stream);
        let served = match tls {
            Some(tls) => self.speak_tls(stream, tls, &peer).await,
            None => self.speak_http(stream, TIMEOUT, &peer).await,
        };
        if let Err(error) = served {
            tracing::debug!(%error, "a connection ended");
        }
    }

    async fn speak_tls(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        tls: Arc<ServerConfig>,
        peer: &Peer,
    ) -> io::Result<()> {
        let hello = timeout(TIMEOUT, Hello::read(&mut stream)).await??;
        let server_name = hello.accepted.client_hello().server_name().map(str::to_owned);
        let webhook = self.webhook.as_ref().filter(|webhook| webhook.certificate.is_for(server_name.as_deref()));
        // A client that names no server may be a probe, which this replica must answer itself.
        if let Some(webhook) = webhook.filter(|_| server_name.is_some())
            && let Some(leader) = webhook.leader()
        {
            let mut onward = hello.repeat_to(leader).await.inspect_err(|_| webhook.miss_leader())?;
            return copy_bidirectional(&mut stream, &mut onward).await.map(drop);
        }
        let stream = timeout(TIMEOUT, StartHandshake::from_parts(hello.accepted, stream).into_stream(tls)).await??;
        self.speak_http(stream, if webhook.is_some() { WEBHOOK_IDLE_TIMEOUT } else { TIMEOUT }, peer).await
    }

    async fn speak_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        idle_timeout: Duration,
        peer: &Peer,
    ) -> io::Result<()> {
        let service = service_fn(|request| async move { Ok::<_, Infallible>(self.respond(request, peer).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(idle_timeout).max_buf_size(LARGEST_HEAD);
        http.serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    async fn respond(&self, request: Request<Incoming>, peer: &Peer) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let Some(webhook) = self.webhook.as_ref().filter(|_| head.method == Method::POST) else {
            return response(self.answer(&head).await, prometheus_text::CONTENT_TYPE);
        };
        peer.is_trusted.fetch_or(webhook.is_at(head.uri.path()), Relaxed);
        let answer = webhook.answer(head.uri.path(), body).await;
        // The API server writes a review's head and its body apart. If we woke for the head, we would often take its CPU in
        // between, and the body would come milliseconds later.
        if answer.is_ok() && head.headers.get(USER_AGENT).is_some_and(|agent| agent == API_SERVER_AGENT) {
            peer.wake_mark.raise_until_next_read(SHORTER_THAN_ANY_REVIEW);
        }
        match answer {
            Ok(json) => response((StatusCode::OK, json), "application/json"),
            Err(status) => response(refusal(status), "text/plain"),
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

fn response((status, body): (StatusCode, String), content_type: &'static str) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(Bytes::from(body)));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn refusal(status: StatusCode) -> (StatusCode, String) {
    (status, format!("{status}\n"))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn start(health: Arc<Health>, webhook: Option<Arc<Webhook>>) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let routes = Arc::new(Routes { metrics: Metrics::new(&["stowage"]), health, auth: None, webhook });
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
        let address = start(health.clone(), None).await;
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
        let address = start(Health::new(), None).await;
        let mut idle = Vec::new();
        for _ in 0..MOST_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert_eq!(status(address, "GET /livez").await, "200");
        let closed = timeout(TIMEOUT / 2, idle[0].read(&mut [0])).await;
        assert_eq!(closed.expect("the oldest connection stayed open").unwrap(), 0);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn a_review_is_read_once_enough_of_it_has_come_and_however_short_the_rest_is() {
        const PAUSE: Duration = Duration::from_millis(50);
        let (webhook, path, body) = crate::referee::tests::webhook_and_probe().await;
        let mut stream = TcpStream::connect(start(Health::new(), Some(webhook)).await).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let mut is_answered = async |bytes: &str, patience| {
            stream.write_all(bytes.as_bytes()).await.unwrap();
            let mut reply = [0; 4096];
            timeout(patience, stream.read(&mut reply)).await.is_ok() && reply.starts_with(b"HTTP/1.1 200")
        };
        let padding = "x".repeat(SHORTER_THAN_ANY_REVIEW.into());
        let start = format!("POST {path} HTTP/1.1\r\nUser-Agent: {API_SERVER_AGENT}\r\nPadding: {padding}");
        let rest = format!("\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        assert!(rest.len() < padding.len());
        for _ in 0..2 {
            assert!(!is_answered(&start, PAUSE).await);
            assert!(is_answered(&rest, TIMEOUT / 2).await);
        }
        assert!(!is_answered("GET /livez HTTP/1.1\r\n\r\n", PAUSE).await, "it woke for a head alone");
    }

    #[test]
    fn only_the_wildcard_is_widened_to_both_families() {
        let texts = |address: &str| Vec::from_iter(candidates(address.parse().unwrap()).iter().map(|a| a.to_string()));
        assert_eq!(texts("0.0.0.0:10259"), ["[::]:10259", "0.0.0.0:10259"]);
        assert_eq!(texts("127.0.0.1:10259"), ["127.0.0.1:10259"]);
    }
}
