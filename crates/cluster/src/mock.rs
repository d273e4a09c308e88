//! A scripted HTTP server for tests. It is reached on loopback, or in memory by tests that pause the clock.

pub(crate) mod cluster;
pub(crate) mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, LOCATION, RETRY_AFTER};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::client::{Client, erased};

/// What to do with a request.
pub(crate) enum Reply {
    With(u16, Value),
    /// A body in gzip, or 406 if the request did not ask for that.
    Compressed(Value),
    /// A redirect with this status and `Location`.
    Redirect(u16, String),
    /// A body that comes in pieces. An error resets the connection.
    Stream(stream::BoxStream<'static, Result<String, &'static str>>),
    After(Duration, Box<Reply>),
    HangUp,
    Never,
}

type Script = Box<dyn Fn(&str, &Value) -> Reply + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, &'static str>;

pub(crate) struct Mock {
    pub(crate) url: String,
    /// Each request's method and path, and its body.
    pub(crate) requests: Mutex<Vec<(String, Value)>>,
    /// Each request's `Authorization` header, or an empty text.
    pub(crate) authorizations: Mutex<Vec<String>>,
    connections: AtomicUsize,
    script: Script,
}

impl Mock {
    /// `script` gets what [`Mock::requests`] records.
    pub(crate) async fn start(script: impl Fn(&str, &Value) -> Reply + Send + Sync + 'static) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Arc::new(Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Mutex::default(),
            authorizations: Mutex::default(),
            connections: AtomicUsize::new(0),
            script: Box::new(script),
        });
        let server = mock.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                server.clone().serve(stream);
            }
        });
        mock
    }

    pub(crate) fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        self.connections.fetch_add(1, SeqCst);
        let service = hyper::service::service_fn(move |request| self.clone().answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, &'static str> {
        let line = format!("{} {}", request.method(), request.uri());
        let authorization = request.headers().get(AUTHORIZATION).map_or("", |value| value.to_str().unwrap());
        self.authorizations.lock().push(authorization.to_owned());
        let accepts_gzip = request.headers().get(ACCEPT_ENCODING).is_some_and(|value| value == "gzip");
        let body = serde_json::from_slice(&request.into_body().collect().await.unwrap().to_bytes()).unwrap_or_default();
        let mut reply = (self.script)(&line, &body);
        self.requests.lock().push((line, body));
        let whole = |text: String| Full::from(text).map_err(|never| match never {}).boxed_unsync();
        let response = loop {
            match reply {
                Reply::With(code, body) => {
                    let retry_after = if code == 429 { 1 } else { 0 };
                    break Response::builder()
                        .status(code)
                        .header(RETRY_AFTER, retry_after)
                        .body(whole(body.to_string()));
                }
                Reply::Compressed(_) if !accepts_gzip => reply = Reply::With(406, Value::Null),
                Reply::Compressed(body) => {
                    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                    serde_json::to_writer(&mut gzip, &body).unwrap();
                    let body = Full::from(gzip.finish().unwrap()).map_err(|never| match never {});
                    break Response::builder().header(CONTENT_ENCODING, "gzip").body(body.boxed_unsync());
                }
                Reply::Redirect(code, location) => {
                    break Response::builder().status(code).header(LOCATION, location).body(whole(String::new()));
                }
                Reply::Stream(pieces) => {
                    let frames = pieces.map(|piece| piece.map(|text| Frame::data(text.into())));
                    break Response::builder().body(StreamBody::new(frames).boxed_unsync());
                }
                Reply::After(delay, later) => {
                    tokio::time::sleep(delay).await;
                    reply = *later;
                }
                Reply::HangUp => return Err("as scripted"),
                Reply::Never => std::future::pending().await,
            }
        };
        Ok(response.unwrap())
    }

    pub(crate) fn config(&self) -> kube::Config {
        kube::Config::new(self.url.parse().unwrap())
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(self.config()).unwrap()
    }

    /// A paused clock jumps ahead whenever all tasks wait, even for a socket. So such tests use no socket.
    pub(crate) fn client_in_memory(self: &Arc<Self>, config: kube::Config) -> Client {
        let server = self.clone();
        let connect = move |_: http::Uri| {
            let (near, far) = tokio::io::duplex(1 << 16);
            server.clone().serve(far);
            std::future::ready(std::io::Result::Ok(TokioIo::new(near)))
        };
        Client::new(config).unwrap().with_dialer(erased(tower::service_fn(connect)))
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    /// How many requests have `text` in their method and path.
    pub(crate) fn count(&self, text: &str) -> usize {
        self.requests.lock().iter().filter(|(line, _)| line.contains(text)).count()
    }
}
