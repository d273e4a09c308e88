//! What the probes report. A standby is both live and ready, or no rollout would finish.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A turn of the driver's loop takes milliseconds; one that takes this long will not end.
const STUCK_AFTER: Duration = Duration::from_secs(60);

/// The state behind `/livez` and `/readyz`.
#[derive(Debug, Default)]
pub(crate) struct Health(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    synced: bool,
    /// The essential permissions that the account lacks, once known.
    missing_permissions: Option<Vec<String>>,
    busy_since: Option<Instant>,
}

/// Marks the engine as busy until dropped.
#[must_use = "the turn ends when this is dropped"]
pub(crate) struct Turn<'a>(&'a Health);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.0.lock().busy_since = None;
    }
}

impl Health {
    /// Live, and not yet ready.
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Records whether the lists that decisions wait for are complete.
    pub(crate) fn set_synced(&self, synced: bool) {
        self.0.lock().synced = synced;
    }

    /// Starts an engine turn. An idle engine needs no heartbeat, since only a turn can be stuck.
    pub(crate) fn turn(&self) -> Turn<'_> {
        self.0.lock().busy_since = Some(Instant::now());
        Turn(self)
    }

    pub(crate) fn set_missing_permissions(&self, essential: Vec<String>) {
        self.0.lock().missing_permissions = Some(essential);
    }

    pub(super) fn live(&self) -> Result<(), String> {
        self.live_at(Instant::now())
    }

    fn live_at(&self, now: Instant) -> Result<(), String> {
        match self.0.lock().busy_since.map(|since| now - since) {
            Some(busy) if busy > STUCK_AFTER => Err(format!("the engine is stuck, for {} s", busy.as_secs())),
            _ => Ok(()),
        }
    }

    pub(crate) fn ready(&self) -> Result<(), String> {
        self.live()?;
        let state = self.0.lock();
        match &state.missing_permissions {
            None => Err("the account's rights are not yet checked".to_owned()),
            Some(missing) if !missing.is_empty() => Err(format!("missing rights: {}", missing.join(", "))),
            Some(_) if !state.synced => Err("the first lists are not complete".to_owned()),
            Some(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_turn_is_stuck() {
        let health = Health::new();
        let much_later = Instant::now() + 2 * STUCK_AFTER;
        let turn = health.turn();
        assert_eq!(health.live(), Ok(()));
        assert!(health.live_at(much_later).unwrap_err().contains("stuck"));
        drop(turn);
        assert_eq!(health.live_at(much_later), Ok(()));
    }

    #[test]
    fn readiness_needs_the_lists_and_the_permissions() {
        let health = Health::new();
        health.set_missing_permissions(Vec::new());
        assert!(health.ready().is_err());
        health.set_synced(true);
        assert_eq!(health.ready(), Ok(()));
        health.set_missing_permissions(vec!["list nodes".to_owned()]);
        assert_eq!(health.ready(), Err("missing rights: list nodes".to_owned()));
    }
}
