//! The watches of all kinds, and whether they have brought enough to decide on.

use std::sync::Arc;
use std::time::Duration;

use stowage_engine::Event;
use stowage_model::{Kind, Version};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::decode::WatchedKind;
use crate::handover::Handover;
use crate::inbox::{Role, WatchStatus};
use crate::poll;
use crate::supervisor::Supervisor;
use crate::watch::{Watch, WatchContext};

/// Once pods and nodes are listed, the other kinds get this long. After it, only the pods that need them wait.
pub(super) const OTHER_LISTS_TIMEOUT: Duration = Duration::from_secs(10);
/// The referee goes on judging for this long after the watches were last synced, as it would beside one that had died
/// unnoticed. What it guards, our own placements, it knows without them. But it must not refuse for ever on account of
/// pods that have left.
pub(super) const REFEREE_PATIENCE: Duration = Duration::from_secs(30);

struct Entry {
    kind: WatchedKind,
    task: Option<AbortHandle>,
    status: WatchStatus,
    /// This replica has taken over, and the watch has yet to say whether it can catch up.
    may_lag: bool,
}

impl Entry {
    fn is_pods_or_nodes(&self) -> bool {
        !matches!(self.kind, WatchedKind::Other(_))
    }

    /// Room on nodes rests on pods and nodes alone, so only they must be current for every decision.
    fn is_usable(&self) -> bool {
        match self.status {
            _ if self.may_lag => false,
            WatchStatus::Listing(_) | WatchStatus::StartingOver => false,
            WatchStatus::Synced | WatchStatus::CaughtUp => true,
            WatchStatus::Stale => !self.is_pods_or_nodes(),
        }
    }
}

/// Dropping it ends the watches. The default has none, and is not synced.
#[derive(Default)]
pub(super) struct Watches {
    entries: Vec<Entry>,
    /// When to stop waiting for first lists. It is set only while pods and nodes are current and some list is missing.
    give_up_at: Option<Instant>,
    /// While they are not synced, when they last were.
    last_synced_at: Option<Instant>,
    /// On a standby, tells the watches of a takeover.
    takeover: watch::Sender<Option<Handover>>,
}

impl Watches {
    /// Starts a watch of pods, one of nodes, and one of each of `kinds`. Each begins with a list.
    pub(super) fn start(
        kinds: &[Kind],
        role: Role,
        is_first: bool,
        context: &Arc<WatchContext>,
        supervisor: &Supervisor,
    ) -> Self {
        let kinds =
            [WatchedKind::Pods, WatchedKind::Nodes].into_iter().chain(kinds.iter().copied().map(WatchedKind::Other));
        let takeover = watch::Sender::new(None);
        let start = |(number, kind)| {
            // No decision waits for samples.
            if let WatchedKind::Other(polled @ Kind { polling: Some(polling), .. }) = kind {
                let task = supervisor.spawn("poll", poll::run(context.clone(), polled, *polling));
                return Entry { kind, task, status: WatchStatus::Synced, may_lag: false };
            }
            let watch = Watch::new(context.clone(), kind, number, oldest_cached(kind, role).filter(|_| is_first));
            let task = match role {
                Role::Standby => supervisor.spawn("watch", watch.stand_by(takeover.subscribe())),
                _ => supervisor.spawn("watch", watch.run()),
            };
            Entry { kind, task, status: WatchStatus::Listing(None), may_lag: false }
        };
        Self { entries: kinds.enumerate().map(start).collect(), give_up_at: None, last_synced_at: None, takeover }
    }

    /// A standby's watches may lag behind the last leader's writes. So none is usable until it has caught up or listed.
    pub(super) fn take_over(&mut self, handover: Option<Handover>) {
        self.note_if_synced();
        for entry in &mut self.entries {
            entry.may_lag = !matches!(entry.kind, WatchedKind::Other(Kind { polling: Some(_), .. }));
        }
        self.give_up_at = None;
        self.takeover.send_replace(handover);
    }

    pub(super) fn is_synced(&self) -> bool {
        !self.entries.is_empty() && self.entries.iter().all(Entry::is_usable)
    }

    /// Whether the cache is recent enough to refuse another scheduler's write.
    pub(super) fn can_referee(&self) -> bool {
        self.is_synced() || self.last_synced_at.is_some_and(|at| at.elapsed() < REFEREE_PATIENCE)
    }

    /// To be called before any change that may end the sync.
    fn note_if_synced(&mut self) {
        if self.is_synced() {
            self.last_synced_at = Some(Instant::now());
        }
    }

    pub(super) fn give_up_at(&self) -> Option<Instant> {
        self.give_up_at
    }

    pub(super) fn set_status(&mut self, number: usize, status: WatchStatus) {
        self.note_if_synced();
        // A watch that has been ended may have left a status in the inbox.
        let Some(entry) = self.entries.get_mut(number) else { return };
        // A kind that we have given up on does not hold up decisions again each time that its list fails.
        if matches!(status, WatchStatus::Listing(_)) && entry.is_usable() {
            return;
        }
        entry.may_lag &= !matches!(status, WatchStatus::CaughtUp | WatchStatus::StartingOver);
        entry.status = if status == WatchStatus::StartingOver { WatchStatus::Listing(None) } else { status };
        let has_pods_and_nodes = self.entries.iter().filter(|entry| entry.is_pods_or_nodes()).all(Entry::is_usable);
        if has_pods_and_nodes && !self.is_synced() {
            self.give_up_at.get_or_insert_with(|| Instant::now() + OTHER_LISTS_TIMEOUT);
        } else {
            self.give_up_at = None;
        }
    }

    /// Returns an [`Event::Unavailable`] for each kind whose first list is overdue. Their watches go on trying.
    pub(super) fn give_up_on_overdue(&mut self, now: Instant) -> Vec<Event> {
        let mut events = Vec::new();
        if self.give_up_at.take_if(|give_up_at| now >= *give_up_at).is_none() {
            return events;
        }
        for entry in &mut self.entries {
            if let (WatchedKind::Other(kind), WatchStatus::Listing(failure)) = (entry.kind, &entry.status) {
                let failure = failure.as_deref().unwrap_or("the first list is not complete");
                let cause = format!("cannot watch {}: {failure}", kind.api.plural);
                tracing::warn!("{cause}; only the pods that need them will wait");
                events.push(Event::Unavailable(kind, cause));
                entry.status = WatchStatus::Synced;
            }
        }
        events
    }
}

/// The version that the server's cache must have reached to serve a process's first list, if it may serve it at all.
///
/// A list from the cache can cost the server a third as much, but might lack the last leader's writes.
fn oldest_cached(kind: WatchedKind, role: Role) -> Option<Version> {
    match (kind, role) {
        // A scheduler writes no node, and a standby catches up when it takes over.
        (WatchedKind::Nodes, _) | (WatchedKind::Pods, Role::Standby) => Some(0),
        (_, Role::Leader(Some(handover))) => handover.goal_of(kind),
        _ => None,
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        for task in self.entries.iter().filter_map(|entry| entry.task.as_ref()) {
            task.abort();
        }
    }
}
