//! The writes that plugins ask for. None is reported as failed while it may still be stored.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::Value;
use stowage_engine::{Event, Ticket, WriteOutcome};
use stowage_framework::{Action, Edit, Write};
use stowage_model::devices::ResourceClaim;
use stowage_model::{Api, Object, Version};
use tokio::time::{Instant, sleep};

use super::context::WriteContext;
use super::queue::Job;
use crate::backoff::Backoff;
use crate::client::{Call, CallError};
use crate::decode::meta_of;

/// How often a write is repeated after transient failures that are known not to have stored it.
const MOST_RETRIES: u32 = 5;
/// How often a write is repeated after a 409. It is enough for all workers to take turns at one shared object.
const MOST_CONFLICTS: u32 = 64;
/// The API server gives up on a request after this.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);

pub(super) struct Edits {
    pub(super) ticket: Ticket,
    pub(super) writes: Vec<Write>,
}

impl Job for Edits {
    type Context = WriteContext;
    const WORKER: &'static str = "object writer";

    async fn run(self, context: &Arc<WriteContext>) {
        let mut outcome = WriteOutcome::default();
        for write in &self.writes {
            match (WriteAttempts { context, write, unknown: None }).persist().await {
                Ok(version) => outcome.versions.push(version),
                Err(cause) => {
                    let error = format!("cannot {write:?}: {cause}");
                    tracing::warn!("{error}");
                    outcome.error = Some(error);
                    break;
                }
            }
        }
        context.inbox.event(Event::Written(self.ticket, outcome)).await;
    }
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error(transparent)]
    Call(#[from] CallError),
    /// The object is gone, replaced, or in a state that the plugin's edit refuses.
    #[error("{0}")]
    Inapplicable(String),
}

/// An earlier try that may yet be stored.
struct UnknownOutcome {
    /// For an update, its `resourceVersion` precondition. Once the object has another version, it cannot be stored.
    base: Option<Version>,
    until: Instant,
}

/// One write, which is repeated until its outcome is known.
struct WriteAttempts<'a> {
    context: &'a WriteContext,
    write: &'a Write,
    unknown: Option<UnknownOutcome>,
}

impl WriteAttempts<'_> {
    async fn persist(mut self) -> Result<Version, WriteError> {
        let (mut backoff, mut conflicts) = (Backoff::default(), 0);
        loop {
            let error = match self.attempt().await {
                Ok(version) => return Ok(version),
                Err(error) => error,
            };
            let may_still_land = self.unknown.as_ref().is_some_and(|unknown| Instant::now() < unknown.until);
            match &error {
                WriteError::Call(failure) if failure.code() == Some(409) && conflicts < MOST_CONFLICTS => {
                    sleep(Duration::from_millis(fastrand::u64(..=u64::from(5 * conflicts)))).await;
                    conflicts += 1;
                }
                WriteError::Call(failure)
                    if may_still_land || (failure.is_transient() && backoff.failures < MOST_RETRIES) =>
                {
                    backoff.wait(failure.retry_after()).await;
                }
                WriteError::Inapplicable(_) if may_still_land => backoff.wait(Duration::ZERO).await,
                _ => return Err(error),
            }
        }
    }

    async fn attempt(&mut self) -> Result<Version, WriteError> {
        let Write { api, target, action } = self.write;
        let Some(resource) = self.context.discovery.resolve(api).await? else {
            return if matches!(action, Action::Delete) {
                Ok(0)
            } else {
                Err(WriteError::Inapplicable("the server has no such kind".to_owned()))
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
                    Err(failure) if failure.code() == Some(409) => self.context.client.text(Call::get(path)).await?,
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
            self.context.forward_pod(&identity.uid, &stored).await?;
        }
        Ok(identity.version)
    }

    /// Reads the object, edits it and writes it back. Returns it as it is afterwards.
    async fn update(&mut self, path: String, subresource: &str, edit: &Edit) -> Result<String, WriteError> {
        let target = &self.write.target;
        let json = match self.context.client.text(Call::get(path.clone())).await {
            Err(failure) if failure.proves_absence_of(&target.name) => {
                self.unknown = None;
                return Err(WriteError::Inapplicable("it does not exist".to_owned()));
            }
            other => other?,
        };
        let identity = meta_of(&json)?;
        self.unknown.take_if(|unknown| unknown.base != Some(identity.version));
        if !target.uid.is_empty() && identity.uid != target.uid {
            return Err(WriteError::Inapplicable("it has been replaced by another of the same name".to_owned()));
        }
        let before: Value = serde_json::from_str(&json).map_err(CallError::malformed)?;
        let mut after = before.clone();
        let edited = catch_unwind(AssertUnwindSafe(|| edit(&mut after)));
        edited.unwrap_or_else(|_| Err("the plugin panicked".to_owned())).map_err(WriteError::Inapplicable)?;
        if after == before {
            return Ok(json);
        }
        let put = |path| Call::send(Method::PUT, path, after.to_string());
        let mut target = format!("{path}{subresource}");
        if *self.write.api == ResourceClaim::API && !subresource.is_empty() {
            target = self.context.past_referee(target);
        }
        match self.send(put(target), Some(identity.version)).await {
            // A custom resource need not have a status subresource. Its status is then written with the rest of it.
            Err(failure) if failure.code() == Some(404) && !subresource.is_empty() && self.write.api.optional => {
                Ok(self.send(put(path), Some(identity.version)).await?)
            }
            result => Ok(result?),
        }
    }

    async fn send(&mut self, call: Call, base: Option<Version>) -> Result<String, CallError> {
        let result = self.context.client.text(call).await;
        if let Err(failure) = &result
            && failure.is_outcome_unknown()
        {
            tracing::warn!("cannot tell whether it worked to {:?}, and will try again: {failure}", self.write);
            self.unknown = Some(UnknownOutcome { base, until: Instant::now() + LONGEST_REQUEST });
        }
        result
    }
}
