//! The writes that plugins ask for. None is reported as failed while it may still be stored.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::Value;
use stowage_engine::{Event, Ticket, WriteOutcome};
use stowage_framework::{Action, Edit, Write};
use stowage_model::{Api, Version};
use tokio::time::{Instant, sleep};

use super::Writers;
use super::lane::Job;
use crate::backoff::Backoff;
use crate::client::{Call, Failure};
use crate::watch::meta_of;

/// For failures that leave no doubt.
const MOST_RETRIES: u32 = 5;
/// Enough for every lane's workers to take turns at one shared object.
const MOST_CONFLICTS: u32 = 64;
/// The API server gives up on a request after this.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);

pub(super) struct Edits {
    pub(super) ticket: Ticket,
    pub(super) writes: Vec<Write>,
}

impl Job for Edits {
    const WORKER: &'static str = "object writer";

    async fn run(self, writers: &Arc<Writers>) {
        let mut outcome = WriteOutcome::default();
        for write in &self.writes {
            match (Effort { writers, write, doubt: None }).persist().await {
                Ok(version) => outcome.versions.push(version),
                Err(cause) => {
                    let error = format!("cannot {write:?}: {cause}");
                    tracing::warn!("{error}");
                    outcome.error = Some(error);
                    break;
                }
            }
        }
        writers.tools.inbox.event(Event::Written(self.ticket, outcome)).await;
    }
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(transparent)]
    Call(#[from] Failure),
    /// The object is not as the write needs it.
    #[error("{0}")]
    Unfit(String),
}

/// An earlier try that may yet be stored.
struct Doubt {
    /// For an update, the version on which it rests.
    base: Option<Version>,
    until: Instant,
}

/// The tries at one write.
struct Effort<'a> {
    writers: &'a Writers,
    write: &'a Write,
    doubt: Option<Doubt>,
}

impl Effort<'_> {
    async fn persist(mut self) -> Result<Version, Stop> {
        let (mut backoff, mut conflicts) = (Backoff::default(), 0);
        loop {
            let stop = match self.attempt().await {
                Ok(version) => return Ok(version),
                Err(stop) => stop,
            };
            let in_doubt = self.doubt.as_ref().is_some_and(|doubt| Instant::now() < doubt.until);
            match &stop {
                Stop::Call(failure) if failure.code() == Some(409) && conflicts < MOST_CONFLICTS => {
                    sleep(Duration::from_millis(fastrand::u64(..=u64::from(5 * conflicts)))).await;
                    conflicts += 1;
                }
                Stop::Call(failure) if in_doubt || (failure.is_passing() && backoff.failures < MOST_RETRIES) => {
                    backoff.wait(failure.retry_after()).await;
                }
                Stop::Unfit(_) if in_doubt => backoff.wait(Duration::ZERO).await,
                _ => return Err(stop),
            }
        }
    }

    async fn attempt(&mut self) -> Result<Version, Stop> {
        let Write { api, target, action } = self.write;
        let Some(resource) = self.writers.tools.discovery.resolve(api).await? else {
            return if matches!(action, Action::Delete) {
                Ok(0)
            } else {
                Err(Stop::Unfit("the server has no such kind".to_owned()))
            };
        };
        let path = resource.object(&target.namespace, &target.name)?;
        let stored = match action {
            Action::Update(edit) => self.update(path, "", edit).await?,
            Action::UpdateStatus(edit) => self.update(path, "/status", edit).await?,
            Action::Create(object) => {
                let mut object = object.as_object().cloned().unwrap_or_default();
                object.extend([("apiVersion".into(), resource.api_version().into()), ("kind".into(), api.kind.into())]);
                let call =
                    Call::send(Method::POST, resource.collection(&target.namespace)?, Value::from(object).to_string());
                match self.send(call, None).await {
                    Err(failure) if failure.code() == Some(409) => {
                        self.writers.tools.client.text(Call::get(path)).await?
                    }
                    other => other?,
                }
            }
            Action::Delete => {
                return match self.send(Call::delete(path, &target.uid), None).await {
                    Err(failure) if !matches!(failure.code(), Some(404 | 409)) => Err(failure.into()),
                    _ => Ok(0),
                };
            }
        };
        let identity = meta_of(&stored)?;
        if **api == Api::PODS {
            self.writers.pass_on(&identity.uid, &stored).await?;
        }
        Ok(identity.version)
    }

    /// Returns the object as it is afterwards.
    async fn update(&mut self, path: String, subresource: &str, edit: &Edit) -> Result<String, Stop> {
        let target = &self.write.target;
        let json = match self.writers.tools.client.text(Call::get(path.clone())).await {
            Err(failure) if failure.is_about_absent(&target.name) => {
                self.doubt = None;
                return Err(Stop::Unfit("it does not exist".to_owned()));
            }
            other => other?,
        };
        let identity = meta_of(&json)?;
        self.doubt.take_if(|doubt| doubt.base != Some(identity.version));
        if !target.uid.is_empty() && identity.uid != target.uid {
            return Err(Stop::Unfit("it has been replaced by another of the same name".to_owned()));
        }
        let before: Value = serde_json::from_str(&json).map_err(Failure::garbled)?;
        let mut after = before.clone();
        let edited = catch_unwind(AssertUnwindSafe(|| edit(&mut after)));
        edited.unwrap_or_else(|_| Err("the plugin panicked".to_owned())).map_err(Stop::Unfit)?;
        if after == before {
            return Ok(json);
        }
        let call = Call::send(Method::PUT, path + subresource, after.to_string());
        Ok(self.send(call, Some(identity.version)).await?)
    }

    async fn send(&mut self, call: Call, base: Option<Version>) -> Result<String, Failure> {
        let result = self.writers.tools.client.text(call).await;
        if let Err(failure) = &result
            && failure.leaves_doubt()
        {
            tracing::warn!("cannot tell whether it worked to {:?}, and will try again: {failure}", self.write);
            self.doubt = Some(Doubt { base, until: Instant::now() + LONGEST_REQUEST });
        }
        result
    }
}
