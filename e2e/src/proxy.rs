//! Servers that a test scripts: a proxy that spoils requests on their way to the API server, and a JSON service.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, future};
use http::header::{AUTHORIZATION, HOST};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{Cluster, runtime};

type Failure = Box<dyn Error + Send + Sync>;
type Reply = Response<UnsyncBoxBody<Bytes, Failure>>;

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
    fn start<F>(handle: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static) -> Self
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

fn whole(code: u16, body: &Value) -> Result<Reply, Failure> {
    Ok(Response::builder().status(code).body(Full::from(body.to_string()).map_err(Failure::from).boxed_unsync())?)
}

/// What a [`Proxy`] does to a request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The server gets it, and the client no reply.
    LoseReply,
    /// The client gets this status, and the server nothing.
    Answer(u16),
}

#[derive(Default)]
struct Script {
    /// Text in a request's method and URL, what to do to it, and how many more times.
    rules: Vec<(String, Fault, usize)>,
    seen: Vec<String>,
}

/// Passes requests to the API server as its administrator, but for those that it is told to spoil.
pub struct Proxy {
    /// A kubeconfig that leads through it.
    pub kubeconfig: PathBuf,
    script: Arc<Mutex<Script>>,
    muted: watch::Sender<bool>,
    _server: Server,
}

impl Cluster {
    /// Starts a proxy that spoils nothing yet.
    pub fn proxy(&self) -> Proxy {
        let (client, script, muted) = (self.endpoint().client(), Arc::default(), watch::Sender::new(false));
        let shared = (client, Arc::clone(&script), muted.subscribe());
        let server = Server::start(move |request| pass(request, shared.clone()));
        Proxy { kubeconfig: self.kubeconfig_for(&server.url, "unused"), script, muted, _server: server }
    }
}

impl Proxy {
    /// Spoils the next `times` requests whose `METHOD URL` holds `text`.
    pub fn spoil(&self, text: &str, fault: Fault, times: usize) {
        self.script.lock().rules.push((text.to_owned(), fault, times));
    }

    /// Makes the pod watches lose what they would bring.
    pub fn mute_pods(&self) {
        self.muted.send_replace(true);
    }

    /// Ends the watches that have lost something, and lets new ones work.
    pub fn unmute_pods(&self) {
        self.muted.send_replace(false);
    }

    /// Drops every rule.
    pub fn heal(&self) {
        self.script.lock().rules.clear();
    }

    /// How many requests have come whose `METHOD URL` holds `text`.
    pub fn count(&self, text: &str) -> usize {
        self.script.lock().seen.iter().filter(|line| line.contains(text)).count()
    }
}

impl Script {
    fn fault_for(&mut self, line: &str) -> Option<Fault> {
        self.seen.push(line.to_owned());
        let (_, fault, times) = self.rules.iter_mut().find(|(text, _, times)| *times > 0 && line.contains(text))?;
        *times -= 1;
        Some(*fault)
    }
}

async fn pass(
    mut request: Request<Bytes>,
    (client, script, muted): (kube::Client, Arc<Mutex<Script>>, watch::Receiver<bool>),
) -> Result<Reply, Failure> {
    let line = format!("{} {}", request.method(), request.uri());
    let fault = script.lock().fault_for(&line);
    if let Some(Fault::Answer(code)) = fault {
        return whole(code, &json!({"kind": "Status", "code": code, "message": "spoiled on purpose"}));
    }
    for name in [AUTHORIZATION, HOST] {
        request.headers_mut().remove(name);
    }
    let response = client.send(request.map(Into::into)).await?;
    if fault.is_some() {
        return Err("the reply is lost".into());
    }
    let is_pod_watch = line.contains("/pods?watch=");
    let is_heard = move |_: &_| {
        let mut muted = muted.clone();
        async move { !(is_pod_watch && *muted.borrow()) || muted.wait_for(|muted| !muted).await.is_err() }
    };
    Ok(response
        .map(|body| StreamBody::new(BodyStream::new(body).take_while(is_heard)).map_err(Failure::from).boxed_unsync()))
}
