//! The channel through which the watches, the writers and the control thread reach the driver.

use stowage_engine::Event;
use tokio::sync::mpsc;

use crate::handover::Handover;

/// The most inputs that wait. Beyond it the watches stop reading.
pub(crate) const CAPACITY: usize = 1024;

/// What this replica is to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Nothing yet.
    Starting,
    /// Keep its caches warm.
    Standby,
    /// Schedule. It holds what the last leader left, if anything.
    Leader(Option<Handover>),
    /// Finish what it is writing, and end.
    Stopping,
}

/// How far decisions may rely on what a watch has sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WatchStatus {
    /// There is no first list yet. It holds the cause of the last failure, if there was one.
    Listing(Option<String>),
    /// The engine has the kind's objects, or knows that the kind is absent or unavailable.
    Synced,
    /// The watch is broken, so the engine may have missed changes.
    Stale,
    /// After a takeover, the engine has every change that the last leader made.
    CaughtUp,
    /// After a takeover, the kind is being listed again.
    StartingOver,
}

pub(crate) enum Input {
    Event(Event),
    /// From the watch with this number.
    Watch(usize, WatchStatus),
    /// The server is at a lower `resourceVersion` than it has shown before, as after etcd is restored from a backup.
    VersionWentBack,
    Role(Role),
    /// A scrape of `/metrics` waits for the engine's counts.
    Scrape,
}

#[derive(Clone)]
pub(crate) struct Inbox(mpsc::Sender<Input>);

impl Inbox {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Input>) {
        let (sender, receiver) = mpsc::channel(CAPACITY);
        (Self(sender), receiver)
    }

    pub(crate) async fn send(&self, input: Input) {
        // The channel is closed only when the process is stopping.
        self.0.send(input).await.ok();
    }

    pub(crate) async fn event(&self, event: Event) {
        self.send(Input::Event(event)).await;
    }
}
