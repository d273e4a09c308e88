//! What a standby's watch does when its replica becomes the leader.
//!
//! The watch may lag behind the last leader's writes. It asks for the server's version, and then watches until an event
//! or a bookmark has reached that one. Only if that fails does it list again, which takes long in a large cluster.

use std::time::Duration;

use stowage_model::Version;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{Reported, Watch, list};
use crate::backoff::Backoff;
use crate::client::CallError;
use crate::decode::WatchedKind;
use crate::handover::Handover;
use crate::inbox::WatchStatus;
use crate::paths::Resource;

/// The server sends a bookmark 2 s before a watch ends, so this asks for one after 1 s.
const SHORT_WATCH: Duration = Duration::from_secs(3);
/// The server's timer for bookmarks ticks every 1.25 s at the slowest.
const PATIENCE: Duration = Duration::from_millis(2500);

impl Watch {
    /// Like [`Watch::run`], on a replica that leads once `takeover` changes.
    pub(crate) async fn stand_by(mut self, mut takeover: watch::Receiver<Option<Handover>>) {
        tokio::select! {
            biased;
            _ = takeover.changed() => {}
            never = self.keep_current() => match never {},
        }
        let handover = *takeover.borrow();
        // One page of a list comes sooner than a bookmark. Pods and nodes change so often that they seldom need one.
        let is_worth_it = !matches!(self.kind, WatchedKind::Other(_)) || self.listed > list::PAGE;
        if let Some(resource) = self.awaits_events.filter(|_| is_worth_it && self.reported == Reported::Current)
            && let Ok(Ok(())) = timeout(PATIENCE, self.catch_up(resource, handover)).await
        {
            self.send_status(WatchStatus::CaughtUp).await;
            let failure = self.follow(resource, None).await;
            self.back_off(&failure).await;
        } else {
            self.reported = Reported::Nothing;
            self.backoff = Backoff::default();
            // The cache was good enough only for a standby.
            self.oldest_cached = None;
            self.send_status(WatchStatus::StartingOver).await;
        }
        self.run().await;
    }

    /// Sends the engine every change up to the server's current version, or just those that `handover` calls for.
    async fn catch_up(&mut self, resource: Resource, handover: Option<Handover>) -> Result<(), CallError> {
        self.advance_version();
        let current = list::current_version(&self.context.client, resource, PATIENCE).await?;
        self.stop_if_ahead_of(&current).await;
        let number = |version: &str| version.parse::<Version>().map_err(CallError::malformed);
        let goal = handover.and_then(|handover| handover.goal_of(self.kind)).map_or_else(|| number(&current), Ok)?;
        if number(&self.version)? >= goal {
            return Ok(());
        }
        let mut stream = self.open(resource, SHORT_WATCH).await?;
        let mut events = Vec::new();
        while number(&self.version)? < goal {
            if !stream.read(&self.context.decoder, self.kind, &mut events, &mut self.last).await? {
                return Err(CallError::TimedOut);
            }
            for event in events.drain(..) {
                self.context.inbox.event(event).await;
            }
            self.advance_version();
        }
        Ok(())
    }
}
