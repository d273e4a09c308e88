//! Connections, and one exchange on one of them.
//!
//! A connection has no task of its own: the caller that holds it drives it. So nothing stands between the check of the
//! lease and the socket, and dropping a call closes its connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep};
use tower::{BoxError, ServiceExt};

use super::call::Call;
use super::credentials::Identity;
use super::dial::{Dialer, Stream};
use super::error::CallError;
use crate::lease_deadline::LeaseDeadline;
use crate::protobuf;

/// The most connections kept for later: enough for the most binding slots, and the other writers.
const MOST_IDLE: usize = 320;
/// Less than the 90 s after which the API server closes one.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// The most that a connection buffers, and so the largest head of a reply.
const BUFFER: usize = 64 * 1024;

/// The half of a hyper connection that does its I/O, and only while it is polled.
type Transport = http1::Connection<Box<dyn Stream>, Full<Bytes>>;

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// None once it has closed.
    transport: Option<Box<Transport>>,
    /// What opened it, which fixes the certificates that it uses.
    dialer: Arc<Dialer>,
}

/// Awaits `work`, and meanwhile polls the connection on which it depends.
async fn drive<T>(transport: &mut Option<Box<Transport>>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| {
        // If the connection fails, hyper gives the error to `work` too.
        transport.take_if(|transport| Pin::new(transport).poll(cx).is_ready());
        work.as_mut().poll(cx)
    })
    .await
}

/// Awaits `work` until `timer` fires. `work` is polled first, so a reply that has arrived never counts as late.
async fn before<T>(timer: &mut Pin<Box<Sleep>>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => timer.as_mut().poll(cx).map(|()| None),
    })
    .await
}

pub(super) struct Pool {
    url: Uri,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// With the time of their last use, oldest first.
    connections: Vec<(Connection, Instant)>,
    /// Goes up at each timeout, so that connections that were in use at the time are not kept either.
    generation: u64,
}

impl Pool {
    pub(super) fn new(url: Uri) -> Arc<Self> {
        Arc::new(Self { url, idle: Mutex::default() })
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        call: Call,
        identity: Arc<Identity>,
        lease_deadline: Option<&LeaseDeadline>,
    ) -> Result<Response, CallError> {
        let Call { request, timeout, largest_reply, .. } = call;
        let mut timer = Box::pin(tokio::time::sleep(timeout));
        let generation = self.idle.lock().generation;
        let mut connection = match before(&mut timer, self.connection(&identity.dialer)).await {
            Some(connection) => connection.map_err(|error| CallError::unsent(&*error))?,
            None => return Err(CallError::Unsent("no connection in time".to_owned())),
        };
        if lease_deadline.is_some_and(|deadline| !deadline.allows_writes()) {
            return Err(CallError::Unsent("this replica does not hold the lease".to_owned()));
        }
        let reply = connection.sender.try_send_request(request);
        let (head, body) = match before(&mut timer, drive(&mut connection.transport, reply)).await {
            Some(Ok(response)) => response.into_parts(),
            // hyper hands the request back if none of it was written.
            Some(Err(error)) if error.message().is_some() => return Err(CallError::unsent(error.error())),
            Some(Err(error)) => return Err(CallError::broken(error.error())),
            None => return Err(self.timed_out()),
        };
        Ok(Response {
            head,
            body,
            connection: Some(connection),
            pool: self.clone(),
            generation,
            timer,
            largest_reply,
            identity,
        })
    }

    /// The connection used last that is still open, or else a new one.
    async fn connection(&self, dialer: &Arc<Dialer>) -> Result<Connection, BoxError> {
        while let Some(mut connection) = self.take_idle(dialer) {
            if drive(&mut connection.transport, connection.sender.ready()).await.is_ok()
                && connection.transport.is_some()
            {
                return Ok(connection);
            }
        }
        let stream = Dialer::clone(dialer).oneshot(self.url.clone()).await?;
        // One flat buffer makes one TLS record of a request's head and body.
        let (sender, transport) = http1::Builder::new().writev(false).max_buf_size(BUFFER).handshake(stream).await?;
        Ok(Connection { sender, transport: Some(Box::new(transport)), dialer: dialer.clone() })
    }

    fn take_idle(&self, dialer: &Arc<Dialer>) -> Option<Connection> {
        let now = Instant::now();
        let connections = &mut self.idle.lock().connections;
        connections
            .retain(|(connection, since)| now - *since <= LONGEST_IDLE && Arc::ptr_eq(&connection.dialer, dialer));
        connections.pop().map(|(connection, _)| connection)
    }

    fn keep(&self, connection: Connection, generation: u64) {
        let mut idle = self.idle.lock();
        if idle.generation == generation && idle.connections.len() < MOST_IDLE {
            idle.connections.push((connection, Instant::now()));
        }
    }

    /// Closes the idle connections after a timeout.
    ///
    /// Whatever froze one connection has probably frozen its peers, and each would cost a timeout to find out.
    fn timed_out(&self) -> CallError {
        let mut idle = self.idle.lock();
        idle.generation += 1;
        idle.connections.clear();
        CallError::TimedOut
    }
}

/// A reply whose body is still to come.
pub(crate) struct Response {
    head: http::response::Parts,
    body: Incoming,
    /// None once the body has ended.
    connection: Option<Connection>,
    pool: Arc<Pool>,
    generation: u64,
    timer: Pin<Box<Sleep>>,
    largest_reply: usize,
    identity: Arc<Identity>,
}

impl Response {
    pub(crate) fn status(&self) -> StatusCode {
        self.head.status
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    pub(crate) fn is_protobuf(&self) -> bool {
        let content_type = self.headers().get(CONTENT_TYPE);
        content_type.is_some_and(|it| it.as_bytes().starts_with(b"application/vnd.kubernetes.protobuf"))
    }

    /// Moves the deadline to `timeout` from now.
    pub(crate) fn extend(&mut self, timeout: Duration) {
        self.timer.as_mut().reset(Instant::now() + timeout);
    }

    /// Turns a reply whose status is not 2xx into an error.
    pub(crate) async fn successful(mut self) -> Result<Self, CallError> {
        if self.status().is_success() {
            return Ok(self);
        }
        let status = self.status();
        let is_protobuf = self.is_protobuf();
        let headers = std::mem::take(&mut self.head.headers);
        let identity = self.identity.clone();
        let body =
            if is_protobuf { self.bytes().await.and_then(|it| protobuf::status(&it)) } else { self.text().await };
        let body = identity.authorization.redact(body.unwrap_or_default());
        Err(CallError::from_reply(status, &headers, &body))
    }

    /// The next piece of the body. It is safe to cancel.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, CallError> {
        while let Some(connection) = &mut self.connection {
            match before(&mut self.timer, drive(&mut connection.transport, self.body.frame())).await {
                Some(Some(Ok(frame))) if frame.is_data() => return Ok(frame.into_data().ok()),
                Some(Some(Ok(_trailers))) => {}
                Some(Some(Err(error))) => return Err(CallError::broken(&error)),
                Some(None) => {
                    if let Some(connection) = self.connection.take() {
                        self.pool.keep(connection, self.generation);
                    }
                }
                None => return Err(self.pool.timed_out()),
            }
        }
        Ok(None)
    }

    /// The whole body.
    pub(crate) async fn text(self) -> Result<String, CallError> {
        String::from_utf8(self.bytes().await?).map_err(CallError::malformed)
    }

    async fn bytes(mut self) -> Result<Vec<u8>, CallError> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > self.largest_reply {
                return Err(CallError::Broken(format!("the reply is longer than {} bytes", self.largest_reply)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}
