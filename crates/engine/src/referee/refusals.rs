//! Keeps the referee from stranding another scheduler's pod.
//!
//! A refusal only tells a scheduler that its view was out of date. If it asks for the same node again long after it
//! must have seen the pods in the way, it judges room differently from us, and would go on asking for ever.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use stowage_model::{Name, Pod, Uid};

use super::conflict::Conflict;
use crate::protocol::Time;

/// Longer than a watch takes to recover from a dead connection.
const PATIENCE: Duration = Duration::from_secs(120);
const MOST_REFUSALS: usize = 4096;

struct Refusal {
    /// A hash of the pods of ours that were in the way.
    obstacle: u64,
    since: Time,
}

/// By pod and node, the refusals for which only bound pods were to blame.
#[derive(Default)]
pub(super) struct Refusals(BTreeMap<(Uid, Name), Refusal>);

impl Refusals {
    /// Records a conflict, and returns whether the binding is to be allowed all the same.
    pub fn gives_in(&mut self, pod: &Pod, node: &Name, conflict: &Conflict, now: Time) -> bool {
        if !conflict.is_visible {
            return false;
        }
        let key = (pod.uid.clone(), node.clone());
        let obstacle = conflict.ours.iter().map(|pod| hash(&pod.uid)).fold(0, u64::wrapping_add);
        match self.0.get(&key) {
            Some(earlier) if earlier.obstacle == obstacle => {
                let gives_in = now >= earlier.since + PATIENCE;
                if gives_in {
                    tracing::warn!(?node, pod = ?pod.to_string(), "another scheduler insists on a node that is full");
                }
                gives_in
            }
            _ => {
                if self.0.len() >= MOST_REFUSALS {
                    self.0.pop_first();
                }
                self.0.insert(key, Refusal { obstacle, since: now });
                false
            }
        }
    }

    pub fn forget(&mut self, uid: &Uid) {
        while !self.0.is_empty()
            && let Some((key, _)) = self.0.range((uid.clone(), Name::default())..).next()
            && key.0 == *uid
        {
            self.0.remove(&key.clone());
        }
    }
}

fn hash(uid: &Uid) -> u64 {
    let mut hasher = DefaultHasher::new();
    uid.hash(&mut hasher);
    hasher.finish()
}
