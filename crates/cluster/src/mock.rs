//! A scripted HTTP server on loopback, for the tests of whatever makes calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::client::Client;

/// What to do with a request.
pub(crate) enum Reply {
    With(u16, Value),
    HangUp,
    Never,
}

pub(crate) struct Mock {
    pub(crate) url: String,
    /// Each request's method and path, and its body.
    pub(crate) requests: Mutex<Vec<(String, Value)>>,
    connections: AtomicUsize,
}

impl Mock {
    /// `script` gets what [`Mock::requests`] records.
    pub(crate) async fn start(script: impl Fn(&str, &Value) -> Reply + Send + Sync + 'static) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Arc::new(Self { url, requests: Mutex::default(), connections: AtomicUsize::new(0) });
        let (shared, script) = (mock.clone(), Arc::new(script));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                shared.connections.fetch_add(1, SeqCst);
                let (shared, script) = (shared.clone(), script.clone());
                let service = hyper::service::service_fn(move |request| shared.clone().answer(request, script.clone()));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        mock
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        script: Arc<impl Fn(&str, &Value) -> Reply>,
    ) -> Result<Response<Full<Bytes>>, &'static str> {
        let line = format!("{} {}", request.method(), request.uri());
        let body = serde_json::from_slice(&request.into_body().collect().await.unwrap().to_bytes()).unwrap_or_default();
        let reply = script(&line, &body);
        self.requests.lock().push((line, body));
        match reply {
            Reply::With(code, body) => {
                let retry_after = if code == 429 { 1 } else { 0 };
                Ok(Response::builder()
                    .status(code)
                    .header("retry-after", retry_after)
                    .body(body.to_string().into())
                    .unwrap())
            }
            Reply::HangUp => Err("as scripted"),
            Reply::Never => std::future::pending().await,
        }
    }

    pub(crate) fn client(&self) -> Client {
        Client::new(&kube::Config::new(self.url.parse().unwrap())).unwrap()
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}
