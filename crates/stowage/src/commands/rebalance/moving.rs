//! Moves that are under way: each from its eviction until the old pod has gone and the new one is ready.

use std::collections::HashSet;
use std::error::Error;
use std::time::{Duration, Instant};

use stowage_cluster::{Eviction, MoveError, Mover, Sibling};
use stowage_offline::Move;

use crate::commands::output::tell;

/// The pause between looks doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a replacement may lack a node once the old pod has gone. Our own taints may be what keeps it waiting.
const LONGEST_PENDING: Duration = Duration::from_secs(30);

pub struct Moving {
    planned: Move,
    /// The UIDs of the pods that its controller had before.
    earlier: HashSet<String>,
    grace: Duration,
    /// If the pod was not ready, its replacement need only get a node.
    was_ready: bool,
    /// When it began, and later when the pod was evicted.
    since: Instant,
    is_evicted: bool,
    was_deferred: bool,
    pending_since: Option<Instant>,
}

/// Makes moves at the same time, and calls `on_made` with each and its replacement. It stops at the first that fails.
pub fn make_moves(
    mut moves: Vec<Moving>,
    mover: &mut Mover,
    timeout: Duration,
    mut on_made: impl FnMut(&Move, &Sibling),
) -> Result<(), Box<dyn Error>> {
    let mut pause = FIRST_PAUSE;
    while !moves.is_empty() {
        let mut unfinished = Vec::new();
        for mut moving in moves {
            mover.pause(Duration::ZERO)?;
            match moving.advance(mover, timeout)? {
                Some(replacement) => on_made(&moving.planned, &replacement),
                None => unfinished.push(moving),
            }
        }
        moves = unfinished;
        if !moves.is_empty() {
            mover.pause(pause)?;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
    Ok(())
}

impl Moving {
    pub fn new(planned: Move, mover: &Mover) -> Result<Self, MoveError> {
        let siblings = mover.siblings(&planned.pod)?;
        let old = siblings.iter().find(|it| it.uid == planned.pod.uid.as_str());
        let grace = old.map(|old| old.grace).unwrap_or_default();
        let was_ready = old.is_none_or(|old| old.is_ready);
        let earlier = siblings.into_iter().map(|it| it.uid).collect();
        let since = Instant::now();
        Ok(Self {
            planned,
            earlier,
            grace,
            was_ready,
            since,
            is_evicted: false,
            was_deferred: false,
            pending_since: None,
        })
    }

    /// Returns the replacement once the move is made.
    fn advance(&mut self, mover: &Mover, timeout: Duration) -> Result<Option<Sibling>, Box<dyn Error>> {
        let siblings = mover.siblings(&self.planned.pod)?;
        let old = siblings.iter().find(|it| it.uid == self.planned.pod.uid.as_str());
        if !self.is_evicted {
            if old.is_some_and(|old| !old.is_ending) {
                // What the controller makes while a budget holds the eviction up replaces some other pod.
                self.earlier.extend(siblings.iter().map(|it| it.uid.clone()));
                return self.evict(mover, timeout).map(|()| None);
            }
            self.is_evicted = true;
        }
        let pod = &self.planned.pod;
        let new: Vec<_> = siblings.iter().filter(|it| !it.is_ending && !self.earlier.contains(&it.uid)).collect();
        // Of several new pods any may be the replacement, so the one that is least far counts.
        let replacement = new.into_iter().min_by_key(|it| (it.is_ready, it.node.is_some()));
        let serves = |new: &&Sibling| new.is_ready || (!self.was_ready && new.node.is_some());
        if let Some(replacement) = replacement.filter(serves).filter(|_| old.is_none()) {
            return Ok(Some(replacement.clone()));
        }
        let pending = replacement.filter(|it| it.node.is_none());
        self.pending_since =
            (pending.is_some() && old.is_none()).then(|| self.pending_since.unwrap_or_else(Instant::now));
        let stays_pending = self.pending_since.is_some_and(|since| since.elapsed() > timeout.min(LONGEST_PENDING));
        if !stays_pending && self.since.elapsed() <= timeout.saturating_add(self.grace) {
            return Ok(None);
        }
        let cause = match replacement {
            Some(Sibling { name, node: None, message, .. }) => {
                let message = message.as_deref().unwrap_or("no scheduler has said why");
                format!("{name}, which replaces {pod}, stays pending: {message}")
            }
            Some(Sibling { name, node: Some(node), is_ready: false, .. }) => {
                format!("{name}, which replaces {pod} on {node}, was not ready within --timeout")
            }
            _ if old.is_some() => format!("{pod} has not gone within its grace period and --timeout"),
            _ => format!("nothing replaced {pod} within --timeout"),
        };
        Err(cause.into())
    }

    fn evict(&mut self, mover: &Mover, timeout: Duration) -> Result<(), Box<dyn Error>> {
        let pod = &self.planned.pod;
        match mover.evict(pod)? {
            Eviction::Accepted => {
                tell("evicted", &[format!("{pod}, from {}", self.planned.from)]);
                self.is_evicted = true;
                self.since = Instant::now();
            }
            Eviction::Deferred(cause) if self.since.elapsed() > timeout => {
                return Err(format!("cannot evict {pod} within --timeout: {cause}").into());
            }
            Eviction::Deferred(cause) => {
                if !std::mem::replace(&mut self.was_deferred, true) {
                    tell("waiting", &[format!("to evict {pod}: {cause}")]);
                }
            }
        }
        Ok(())
    }
}
