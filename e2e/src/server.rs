//! An HTTP server that a test scripts.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use futures::future;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::runtime;

pub(crate) type Failure = Box<dyn Error + Send + Sync>;
pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, Failure>>;

/// A plain HTTP server on loopback, which stops when it is dropped.
pub struct Server {
    /// Its address.
    pub url: String,
    _task: JoinSet<()>,
}

impl Server {
    /// One that answers with what `answer` makes of a request's path and body, which may block.
    pub fn json(answer: impl Fn(&str, Value) -> Value + Send + Sync + 'static) -> Self {
        let answer = Arc::new(answer);
        Self::start(move |request| {
            let reply = tokio::task::block_in_place(|| {
                answer(request.uri().path(), serde_json::from_slice(request.body()).unwrap_or_default())
            });
            future::ready(whole(200, &reply))
        })
    }

    /// An error from `handle` closes the connection with no reply.
    pub(crate) fn start<F>(handle: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Reply, Failure>> + Send + 'static,
    {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0")).expect("a port on loopback");
        let url = format!("http://{}", listener.local_addr().expect("the listener's address"));
        let service = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
            let (handle, (head, body)) = (handle.clone(), request.into_parts());
            async move { handle(Request::from_parts(head, body.collect().await?.to_bytes())).await }
        });
        let accept = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
            }
        };
        let mut task = JoinSet::new();
        task.spawn_on(accept, runtime().handle());
        Self { url, _task: task }
    }
}

pub(crate) fn whole(code: u16, body: &Value) -> Result<Reply, Failure> {
    Ok(Response::builder().status(code).body(Full::from(body.to_string()).map_err(Failure::from).boxed_unsync())?)
}
