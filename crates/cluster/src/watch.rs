//! Keeps the engine's view of one kind current: list, watch, resume, and list again when the server cannot resume.

mod list;
mod split;
mod stream;
mod takeover;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use stowage_engine::Event;
use stowage_model::Version;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::list::{list, list_at};
use self::stream::Stream;
use crate::backoff::Backoff;
use crate::client::{CallError, Client};
use crate::decode::{ObjectDecoder, WatchedKind, meta_of};
use crate::discovery::Discovery;
use crate::inbox::{Inbox, Input, WatchStatus};
use crate::paths::Resource;
use crate::permissions;

/// The silence after which a list is given up.
const LIST_TIMEOUT: Duration = Duration::from_secs(20);
/// The same after a list has timed out: longer than the server's own limit, so that a slow one gets through.
pub(crate) const LONGEST_LIST_TIMEOUT: Duration = Duration::from_secs(65);
/// The timeout for asking the server's version between two healthy watches. It is short, since decisions go on.
const ROUTINE_CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// A resumed watch is not trusted until it has had this long to bring its backlog, or to say that it cannot.
const CATCH_UP: Duration = Duration::from_millis(200);
/// A watch that lasts this long, or that brings a new version, counts as healthy, which resets the backoff.
const HEALTHY_AFTER: Duration = Duration::from_secs(1);
/// After this many failures in a row the kind is listed again, in case the version to resume from is the trouble.
const MOST_RESUMES: u32 = 8;

/// What all watches share.
pub(crate) struct WatchContext {
    pub(crate) client: Client,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) decoder: Arc<ObjectDecoder>,
    pub(crate) inbox: Inbox,
}

/// What the engine was last told of a kind.
#[derive(Clone, PartialEq)]
enum Reported {
    Nothing,
    /// The server does not serve it.
    Absent,
    /// It cannot be listed or watched, for this cause.
    Unavailable(String),
    /// The engine has its objects, but may have missed changes.
    Stale,
    Current,
}

pub(crate) struct Watch {
    context: Arc<WatchContext>,
    kind: WatchedKind,
    /// Its number in [`Input::Watch`].
    number: usize,
    reported: Reported,
    /// The `resourceVersion` of the last list, event or bookmark, from which the next watch request starts.
    version: String,
    /// The last object of the open watch request. Its version is read only when needed, to spare a parse of every other.
    last: String,
    /// Set while the engine has been sent all that was read, and the watch is only waiting for more.
    awaits_events: Option<Resource>,
    /// How many objects the last list had.
    listed: usize,
    backoff: Backoff,
    list_timeout: Duration,
    /// If set, the next list may come from the server's cache, provided that the cache has reached this version.
    oldest_cached: Option<Version>,
}

impl Watch {
    pub(crate) fn new(
        context: Arc<WatchContext>,
        kind: WatchedKind,
        number: usize,
        oldest_cached: Option<Version>,
    ) -> Self {
        Self {
            context,
            kind,
            number,
            reported: Reported::Nothing,
            version: String::new(),
            last: String::new(),
            awaits_events: None,
            listed: 0,
            backoff: Backoff::default(),
            list_timeout: LIST_TIMEOUT,
            oldest_cached,
        }
    }

    pub(crate) async fn run(mut self) {
        match self.keep_current().await {}
    }

    async fn keep_current(&mut self) -> Infallible {
        let api = self.kind.api();
        loop {
            let failure = match self.context.discovery.resolve(api).await {
                Ok(Some(resource)) => self.list_and_watch(resource).await,
                Ok(None) => {
                    self.report(Reported::Absent, Some(self.kind.empty_list())).await;
                    self.context.discovery.expiry().await;
                    continue;
                }
                Err(failure) => failure,
            };
            // A kind that kube-scheduler can do without must not hold up the pods that do not need it. These codes
            // seldom clear up by themselves. After any other failure the driver allows a first list some time.
            if let WatchedKind::Other(kind) = self.kind
                && matches!(failure.code(), Some(400 | 403 | 405 | 406 | 500 | 503))
                && !permissions::is_essential(api)
            {
                let cause = format!("cannot watch {}: {failure}", api.plural);
                self.report(Reported::Unavailable(cause.clone()), Some(Event::Unavailable(kind, cause))).await;
            }
            self.back_off(&failure).await;
        }
    }

    async fn list_and_watch(&mut self, resource: Resource) -> CallError {
        // The list is held back until the watch is open, since it is of no use if watching is forbidden.
        match self.list(resource).await {
            Ok(objects) => self.follow(resource, Some(objects)).await,
            Err(failure) => failure,
        }
    }

    /// Watches for as long as the watch can be resumed. Returns the failure that ended that.
    async fn follow(&mut self, resource: Resource, mut unsent_list: Option<Event>) -> CallError {
        let mut may_be_restored = false;
        loop {
            let result = async {
                if may_be_restored {
                    self.check_server_version(resource, LIST_TIMEOUT).await?;
                    may_be_restored = false;
                }
                self.watch(resource, &mut unsent_list).await
            };
            match result.await {
                Ok(()) => {}
                Err(failure) if can_resume(&failure, self.backoff) => {
                    // A server that sheds load has not been away, and is spared the extra request.
                    may_be_restored |= failure.code() != Some(429);
                    self.back_off(&failure).await;
                }
                Err(failure) => return failure,
            }
        }
    }

    /// Returns the event that holds all objects.
    async fn list(&mut self, resource: Resource) -> Result<Event, CallError> {
        // Only the first try may use the cache, since a later list must not be older than what we have seen.
        if let Some(oldest) = self.oldest_cached.take() {
            let objects = self.list_with(resource, "?resourceVersion=0&").await?;
            if self.version.parse().is_ok_and(|version: Version| version >= oldest) {
                return Ok(objects);
            }
        }
        self.list_with(resource, "?").await
    }

    async fn list_with(&mut self, resource: Resource, query: &str) -> Result<Event, CallError> {
        let WatchContext { client, decoder, .. } = &*self.context;
        let (kind, path) = (self.kind, resource.all() + query);
        let mut objects = kind.empty_list();
        self.listed = 0;
        let add = |json: &str| {
            self.listed += 1;
            decoder.add_to(&mut objects, json).or_else(|cause| decoder.skip(kind, json, cause))
        };
        let listed = list_at(client, &path, decoder.schema(kind), self.list_timeout, add).await;
        self.list_timeout =
            if matches!(listed, Err(CallError::TimedOut)) { LONGEST_LIST_TIMEOUT } else { LIST_TIMEOUT };
        let version = listed?;
        if version.is_empty() {
            return Err(CallError::malformed("the list has no resourceVersion"));
        }
        decoder.metrics.relisted(resource.api.kind);
        self.stop_if_ahead_of(&version).await;
        self.version = version;
        self.last.clear();
        Ok(objects)
    }

    /// Makes one watch request, and relays its events until it ends.
    async fn watch(&mut self, resource: Resource, unsent_list: &mut Option<Event>) -> Result<(), CallError> {
        let began = Instant::now();
        let mut stream = self.open(resource, stream::LIFETIME).await?;
        if let Some(objects) = unsent_list.take() {
            self.report(Reported::Current, Some(objects)).await;
        }
        let ending = self.relay(resource, &mut stream).await;
        let lasted = began.elapsed();
        let resumed_from = self.version.clone();
        let was_silent = !self.advance_version();
        // In a burst the server ends the watches that fall behind. A pause would only leave the next one further behind.
        if lasted < HEALTHY_AFTER && self.version == resumed_from {
            return ending.and(Err(CallError::Broken("the watch ended at once".to_owned())));
        }
        self.backoff = Backoff::default();
        ending?;
        // A load balancer can move us to a restored server with no failure on the way. One kind is enough to tell.
        if matches!(self.kind, WatchedKind::Pods) && (was_silent || lasted < stream::LIFETIME) {
            self.check_server_version(resource, ROUTINE_CHECK_TIMEOUT).await.ok();
        }
        Ok(())
    }

    async fn open(&self, resource: Resource, lifetime: Duration) -> Result<Stream, CallError> {
        let WatchContext { client, decoder, .. } = &*self.context;
        Stream::open(client, resource, decoder.schema(self.kind), &self.version, lifetime).await
    }

    /// Takes the version from which to resume from the last event or bookmark, and returns whether any has come.
    fn advance_version(&mut self) -> bool {
        let last = meta_of(&std::mem::take(&mut self.last)).ok().filter(|last| last.version > 0);
        last.map(|last| self.version = last.version.to_string()).is_some()
    }

    async fn relay(&mut self, resource: Resource, stream: &mut Stream) -> Result<(), CallError> {
        let caught_up_at = Instant::now() + CATCH_UP;
        let mut events = Vec::new();
        loop {
            if self.reported != Reported::Current && Instant::now() >= caught_up_at {
                self.report(Reported::Current, None).await;
            }
            self.awaits_events = Some(resource);
            let read = stream.read(&self.context.decoder, self.kind, &mut events, &mut self.last);
            let has_more = match self.reported {
                Reported::Current => read.await,
                _ => timeout_at(caught_up_at, read).await.unwrap_or(Ok(true)),
            };
            self.awaits_events = None;
            for event in events.drain(..) {
                self.context.inbox.event(event).await;
            }
            if !has_more? {
                return Ok(());
            }
        }
    }

    /// The server accepts a watch from a version that it has not reached, and sends nothing. So we have to ask.
    async fn check_server_version(&self, resource: Resource, timeout: Duration) -> Result<(), CallError> {
        let version = list::current_version(&self.context.client, resource, timeout).await?;
        self.stop_if_ahead_of(&version).await;
        Ok(())
    }

    /// If the server has gone back in time, tells the driver, and waits for it to replace this watch.
    async fn stop_if_ahead_of(&self, server_version: &str) {
        if let (Ok(ours), Ok(servers)) = (self.version.parse::<Version>(), server_version.parse::<Version>())
            && servers < ours
        {
            self.context.inbox.send(Input::VersionWentBack).await;
            std::future::pending().await
        }
    }

    /// Reports a failure, and pauses before the next try.
    async fn back_off(&mut self, failure: &CallError) {
        match self.reported {
            Reported::Current => self.report(Reported::Stale, None).await,
            Reported::Nothing => self.send_status(WatchStatus::Listing(Some(failure.to_string()))).await,
            _ => {}
        }
        let plural = self.kind.api().plural;
        // One failure is routine, and an outage would else be logged by every watch.
        if self.backoff.failures >= 2 && (failure.code().is_some() || matches!(self.kind, WatchedKind::Pods)) {
            tracing::warn!("cannot watch {plural}, and will try again: {failure}");
        } else {
            tracing::debug!("cannot watch {plural}, and will try again: {failure}");
        }
        self.backoff.wait(failure.retry_after()).await;
    }

    /// Sends `event` and the new status, unless `state` is what was last reported.
    async fn report(&mut self, state: Reported, event: Option<Event>) {
        if self.reported == state {
            return;
        }
        if let Some(event) = event {
            self.context.inbox.event(event).await;
        }
        self.send_status(if state == Reported::Stale { WatchStatus::Stale } else { WatchStatus::Synced }).await;
        self.reported = state;
    }

    async fn send_status(&self, status: WatchStatus) {
        self.context.inbox.send(Input::Watch(self.number, status)).await;
    }
}

fn can_resume(failure: &CallError, backoff: Backoff) -> bool {
    match failure.code() {
        // A list would only add to the server's load.
        Some(429) => true,
        // The server may mean "Too large resource version", which no retry cures.
        Some(504) => false,
        _ => failure.is_transient() && backoff.failures < MOST_RESUMES,
    }
}

#[cfg(test)]
mod tests;
