//! Keeps the engine's view of one kind current: list, watch, resume, and list again when the server has forgotten.

mod list;
mod split;
mod stream;
mod subject;

use std::sync::Arc;
use std::time::Duration;

use stowage_engine::Event;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::list::list;
use self::stream::Stream;
pub(crate) use self::subject::{Reader, Subject, matters, meta_of};
use crate::backoff::Backoff;
use crate::client::{Client, Failure};
use crate::discovery::Discovery;
use crate::driver::{Inbox, Input};
use crate::paths::Resource;
use crate::rights;

/// The silence after which a list is given up.
const LIST_PATIENCE: Duration = Duration::from_secs(20);
/// The same after a list has timed out: longer than the server's own limit, so that a slow one gets through.
pub(crate) const LONGEST_LIST_PATIENCE: Duration = Duration::from_secs(65);
/// A resumed watch is not trusted until it has had this long to bring its backlog, or to say that it cannot.
const CATCH_UP: Duration = Duration::from_millis(200);
/// A watch that lasted this long was sound, and the failures before it are forgotten.
const SOUND_AFTER: Duration = Duration::from_secs(1);
/// Whatever fails this often in a row may be the fault of the version that is resumed from.
const MOST_RESUMES: u32 = 8;

/// What all watches share.
pub(crate) struct Source {
    pub(crate) client: Client,
    pub(crate) discovery: Arc<Discovery>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) inbox: Inbox,
}

/// What the engine was last told of a kind.
#[derive(Clone, PartialEq)]
enum Told {
    Nothing,
    Absent,
    Unavailable(String),
    /// Its objects, to which changes may be missing.
    Stale,
    Current,
}

pub(crate) struct Watch {
    source: Arc<Source>,
    subject: Subject,
    /// Its number in [`Input::Synced`].
    number: usize,
    told: Told,
    backoff: Backoff,
    patience: Duration,
}

impl Watch {
    pub(crate) fn new(source: Arc<Source>, subject: Subject, number: usize) -> Self {
        Self { source, subject, number, told: Told::Nothing, backoff: Backoff::default(), patience: LIST_PATIENCE }
    }

    pub(crate) async fn run(mut self) {
        let api = self.subject.api();
        loop {
            let failure = match self.source.discovery.resolve(api).await {
                Ok(Some(resource)) => self.follow(resource).await,
                Ok(None) => {
                    self.tell(Told::Absent, Some(self.subject.empty_list())).await;
                    self.source.discovery.expiry().await;
                    continue;
                }
                Err(failure) => failure,
            };
            // A kind that kube-scheduler can do without must not hold up the pods that do not need it.
            if let Subject::Other(kind) = self.subject
                && matches!(failure.code(), Some(400 | 403 | 405 | 406 | 500 | 503))
                && !rights::is_essential(api)
            {
                let cause = format!("cannot watch {}: {failure}", api.plural);
                self.tell(Told::Unavailable(cause.clone()), Some(Event::Unavailable(kind, cause))).await;
            }
            self.recover_from(&failure).await;
        }
    }

    /// Lists and then watches, until only another list can help.
    async fn follow(&mut self, resource: Resource) -> Failure {
        let source = self.source.clone();
        let mut batch = self.subject.empty_list();
        let (reader, subject) = (&source.reader, self.subject);
        let add = |json: &str| reader.add_to(&mut batch, json).or_else(|cause| reader.skip(subject, json, cause));
        let listed = list(&source.client, resource, self.patience, add).await;
        self.patience = if matches!(listed, Err(Failure::Late)) { LONGEST_LIST_PATIENCE } else { LIST_PATIENCE };
        let mut version = match listed {
            Ok(version) => version,
            Err(failure) => return failure,
        };
        reader.metrics.relisted(resource.api.kind);
        // The list is held back until the watch is open, since it is of no use if that is forbidden.
        let mut batch = Some(batch);
        loop {
            let began = Instant::now();
            let ending = match Stream::open(&source.client, resource, &version).await {
                Ok(mut stream) => {
                    if let Some(batch) = batch.take() {
                        self.tell(Told::Current, Some(batch)).await;
                    }
                    let ending = self.relay(&mut stream).await;
                    if began.elapsed() >= SOUND_AFTER {
                        self.backoff = Backoff::default();
                    }
                    version = stream.version().unwrap_or(version);
                    ending
                }
                Err(failure) => Err(failure),
            };
            match ending {
                Ok(()) if began.elapsed() >= SOUND_AFTER => {}
                Ok(()) => self.recover_from(&Failure::Broken("the watch ended at once".to_owned())).await,
                Err(failure) if can_resume(&failure, self.backoff) => self.recover_from(&failure).await,
                Err(failure) => return failure,
            }
        }
    }

    async fn relay(&mut self, stream: &mut Stream) -> Result<(), Failure> {
        let (caught_up, mut events) = (Instant::now() + CATCH_UP, Vec::new());
        loop {
            if self.told != Told::Current && Instant::now() >= caught_up {
                self.tell(Told::Current, None).await;
            }
            let read = stream.read(&self.source.reader, self.subject, &mut events);
            let more = match self.told {
                Told::Current => read.await,
                _ => timeout_at(caught_up, read).await.unwrap_or(Ok(true)),
            };
            for event in events.drain(..) {
                self.source.inbox.event(event).await;
            }
            if !more? {
                return Ok(());
            }
        }
    }

    async fn recover_from(&mut self, failure: &Failure) {
        if self.told == Told::Current {
            self.tell(Told::Stale, None).await;
        }
        let plural = self.subject.api().plural;
        // One failure is routine, and an outage would else be logged by every watch.
        if self.backoff.failures >= 2 && (failure.code().is_some() || matches!(self.subject, Subject::Pods)) {
            tracing::warn!("cannot watch {plural}, and will try again: {failure}");
        } else {
            tracing::debug!("cannot watch {plural}, and will try again: {failure}");
        }
        self.backoff.wait(failure.retry_after()).await;
    }

    async fn tell(&mut self, state: Told, event: Option<Event>) {
        if self.told == state {
            return;
        }
        if let Some(event) = event {
            self.source.inbox.event(event).await;
        }
        // Room on nodes rests on pods and nodes alone, so only they must be current for every decision.
        let synced = state != Told::Stale || matches!(self.subject, Subject::Other(_));
        self.source.inbox.send(Input::Synced(self.number, synced)).await;
        self.told = state;
    }
}

fn can_resume(failure: &Failure, backoff: Backoff) -> bool {
    match failure.code() {
        // A list would only add to the server's load.
        Some(429) => true,
        // This is how a server says that our version is ahead of its own.
        Some(504) => false,
        _ => failure.is_passing() && backoff.failures < MOST_RESUMES,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_that_sheds_load_is_never_asked_for_a_list() {
        let resumes = |failures| {
            [410, 429, 500, 504].map(|code: u16| {
                can_resume(
                    &Failure::from_reply(code.try_into().unwrap(), &Default::default(), ""),
                    Backoff { failures },
                )
            })
        };
        assert_eq!(resumes(0), [false, true, true, false]);
        assert_eq!(resumes(MOST_RESUMES), [false, true, false, false]);
    }
}
