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
use http::{HeaderMap, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep};
use tower::{BoxError, ServiceExt};

use super::access::{Dialer, Stream};
use super::{Failure, Outgoing};
use crate::error::describe;
use crate::lease::Mandate;

/// The most connections kept for later.
const MOST_IDLE: usize = 64;
/// Less than the 90 s after which the API server closes one.
const LONGEST_IDLE: Duration = Duration::from_secs(60);
/// The most that a connection buffers, and so the largest head of a reply.
const BUFFER: usize = 64 * 1024;

type Driver = http1::Connection<Box<dyn Stream>, Full<Bytes>>;

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// None once it has closed.
    driver: Option<Box<Driver>>,
}

/// Awaits `work`, which only moves while its connection is polled.
async fn drive<T>(driver: &mut Option<Box<Driver>>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| {
        // Its error reaches `work` too.
        driver.take_if(|driver| Pin::new(driver).poll(cx).is_ready());
        work.as_mut().poll(cx)
    })
    .await
}

/// Awaits `work` until `timer` fires. What has already arrived is never late.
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
    dialer: Dialer,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// With the time of their last use, oldest first.
    connections: Vec<(Connection, Instant)>,
    /// Counts timeouts. A connection that was in use during one is not kept.
    era: u64,
}

impl Pool {
    pub(super) fn new(url: Uri, dialer: Dialer) -> Arc<Self> {
        Arc::new(Self { url, dialer, idle: Mutex::default() })
    }

    pub(super) async fn send(
        self: &Arc<Self>,
        request: impl Future<Output = Result<Outgoing, BoxError>>,
        deadline: Instant,
        largest: usize,
        mandate: Option<&Mandate>,
    ) -> Result<Response, Failure> {
        let mut timer = Box::pin(tokio::time::sleep_until(deadline));
        let era = self.idle.lock().era;
        let prepared = before(&mut timer, async { Ok::<_, BoxError>((request.await?, self.connection().await?)) });
        let (request, mut connection) = match prepared.await {
            Some(prepared) => prepared.map_err(|error| Failure::Unsent(describe(&*error)))?,
            None => return Err(Failure::Unsent("no connection in time".to_owned())),
        };
        if mandate.is_some_and(|mandate| !mandate.holds()) {
            return Err(Failure::Unsent("this replica does not hold the lease".to_owned()));
        }
        let reply = connection.sender.try_send_request(request);
        let (head, body) = match before(&mut timer, drive(&mut connection.driver, reply)).await {
            Some(Ok(response)) => response.into_parts(),
            Some(Err(error)) if error.message().is_some() => return Err(Failure::Unsent(describe(error.error()))),
            Some(Err(error)) => return Err(Failure::Broken(describe(error.error()))),
            None => return Err(self.timed_out()),
        };
        Ok(Response { head, body, connection: Some(connection), pool: self.clone(), era, timer, largest })
    }

    /// The connection used last that is still open, or else a new one.
    async fn connection(&self) -> Result<Connection, BoxError> {
        while let Some(mut connection) = self.take_idle() {
            if drive(&mut connection.driver, connection.sender.ready()).await.is_ok() && connection.driver.is_some() {
                return Ok(connection);
            }
        }
        let stream = self.dialer.clone().oneshot(self.url.clone()).await?;
        // One flat buffer makes one TLS record of a request's head and body.
        let (sender, driver) = http1::Builder::new().writev(false).max_buf_size(BUFFER).handshake(stream).await?;
        Ok(Connection { sender, driver: Some(Box::new(driver)) })
    }

    fn take_idle(&self) -> Option<Connection> {
        let (now, connections) = (Instant::now(), &mut self.idle.lock().connections);
        let stale = connections.iter().take_while(|(_, since)| now - *since > LONGEST_IDLE).count();
        connections.drain(..stale);
        connections.pop().map(|(connection, _)| connection)
    }

    fn keep(&self, connection: Connection, era: u64) {
        let mut idle = self.idle.lock();
        if idle.era == era && idle.connections.len() < MOST_IDLE {
            idle.connections.push((connection, Instant::now()));
        }
    }

    /// Whatever froze one connection has probably frozen its peers, and each would cost a timeout to find out.
    fn timed_out(&self) -> Failure {
        let mut idle = self.idle.lock();
        idle.era += 1;
        idle.connections.clear();
        Failure::Late
    }
}

/// A reply whose body is still to come.
pub(crate) struct Response {
    head: http::response::Parts,
    body: Incoming,
    /// None once the body has ended.
    connection: Option<Connection>,
    pool: Arc<Pool>,
    era: u64,
    timer: Pin<Box<Sleep>>,
    largest: usize,
}

impl Response {
    pub(crate) fn status(&self) -> StatusCode {
        self.head.status
    }

    pub(crate) fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// Moves the deadline to `patience` from now.
    pub(crate) fn extend(&mut self, patience: Duration) {
        self.timer.as_mut().reset(Instant::now() + patience);
    }

    /// Itself, or the failure that its status stands for.
    pub(crate) async fn successful(mut self) -> Result<Self, Failure> {
        if self.status().is_success() {
            return Ok(self);
        }
        let (status, headers) = (self.status(), std::mem::take(&mut self.head.headers));
        Err(Failure::from_reply(status, &headers, &self.text().await.unwrap_or_default()))
    }

    /// The next piece of the body. It is safe to cancel.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(connection) = &mut self.connection {
            match before(&mut self.timer, drive(&mut connection.driver, self.body.frame())).await {
                Some(Some(Ok(frame))) if frame.is_data() => return Ok(frame.into_data().ok()),
                Some(Some(Ok(_trailers))) => {}
                Some(Some(Err(error))) => return Err(Failure::Broken(describe(&error))),
                Some(None) => self.connection.take().into_iter().for_each(|open| self.pool.keep(open, self.era)),
                None => return Err(self.pool.timed_out()),
            }
        }
        Ok(None)
    }

    /// The whole body.
    pub(crate) async fn text(mut self) -> Result<String, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > self.largest {
                return Err(Failure::Broken(format!("the reply is longer than {} bytes", self.largest)));
            }
            body.extend_from_slice(&chunk);
        }
        String::from_utf8(body).map_err(Failure::garbled)
    }
}
