//! A proxy that spoils requests on their way to the API server.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use http::Request;
use http::header::{AUTHORIZATION, HOST};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::watch;

use crate::Cluster;
use crate::server::{Failure, Reply, Server, whole};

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
