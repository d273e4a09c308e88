//! Writes the statuses that a plugin's accounts give its queues.

use std::time::Duration;

use crate::cache::SchedulerCache;
use crate::outbox::Outbox;
use crate::protocol::{Command, Ticket, Time, WriteOutcome};

/// Statuses are written this long after a change, so that a burst of changes costs one round of writes.
const DELAY: Duration = Duration::from_secs(1);

/// After a refused write the delay doubles, up to this.
const LONGEST_DELAY: Duration = Duration::from_secs(64);

/// The most writes of one round. The next begins only when all are answered.
const MOST_WRITES: usize = 32;

#[derive(Default)]
pub(crate) struct QueueStatuses {
    /// The version of the accounts that the last round saw.
    version: u64,
    due: Option<Time>,
    open: Vec<Ticket>,
    /// A write of the last round was refused.
    has_failed: bool,
    /// The last round left some for the next.
    is_cut_short: bool,
    failed_rounds: u32,
}

impl QueueStatuses {
    pub fn next_deadline(&self) -> Option<Time> {
        self.due
    }

    /// Sets the time of the next round, if one is needed.
    #[inline]
    pub fn schedule(&mut self, cache: &SchedulerCache, now: Time) {
        let is_needed = self.version != cache.accounts_version() || self.has_failed || self.is_cut_short;
        if is_needed && self.due.is_none() && self.open.is_empty() {
            self.failed_rounds = if self.has_failed { self.failed_rounds.saturating_add(1) } else { 0 };
            self.due = Some(now + DELAY.saturating_mul(1 << self.failed_rounds.min(30)).min(LONGEST_DELAY));
        }
    }

    pub fn tick(&mut self, now: Time, cache: &mut SchedulerCache, outbox: &mut Outbox) {
        if self.due.take_if(|due| *due <= now).is_none() {
            return;
        }
        self.version = cache.accounts_version();
        let has_failed = std::mem::take(&mut self.has_failed);
        let writes = cache.with_accounts(|accounts, objects| accounts.statuses(MOST_WRITES, has_failed, objects));
        for write in writes.into_iter().flatten() {
            self.open.push(outbox.ask(|ticket| Command::Write { ticket, writes: vec![write] }));
        }
        self.is_cut_short = self.open.len() >= MOST_WRITES;
    }

    /// Takes the reply to a write, if it is to one of ours.
    pub fn written(&mut self, ticket: Ticket, outcome: &WriteOutcome) {
        if let Some(at) = self.open.iter().position(|open| *open == ticket) {
            self.open.swap_remove(at);
            self.has_failed |= outcome.versions.is_empty();
        }
    }
}
