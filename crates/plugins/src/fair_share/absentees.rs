//! Victims that have gone, and that their controllers are about to make again.
//!
//! A StatefulSet replaces a pod only once it is deleted. If its queue's demand dropped in between, a lesser pod could
//! evict for capacity that the replacement then took, only to lose it again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use stowage_model::{Pod, Resources};

use super::books::Lot;

const TIME_TO_RETURN: Duration = Duration::from_secs(30);

const MOST_KEPT: usize = 256;

struct Absentee {
    pod: Arc<Pod>,
    queue: usize,
    amounts: Resources,
    until: SystemTime,
}

/// The first to go comes first.
#[derive(Default)]
pub(super) struct Absentees(VecDeque<Absentee>);

impl Absentees {
    pub fn add(&mut self, pod: Arc<Pod>, queue: usize, amounts: Resources, now: SystemTime) {
        if self.0.len() >= MOST_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(Absentee { pod, queue, amounts, until: now + TIME_TO_RETURN });
    }

    /// Forgets the one that `newcomer` replaces, and those whose time is up.
    pub fn welcome(&mut self, newcomer: &Pod, now: SystemTime) {
        self.0.retain(|it| {
            now < it.until && (&it.pod.name, it.pod.namespace()) != (&newcomer.name, newcomer.namespace())
        });
    }

    pub fn lots(&self, queue: usize, now: SystemTime) -> impl Iterator<Item = Lot<'_>> {
        let expected = self.0.iter().filter(move |it| it.queue == queue && now < it.until);
        expected.map(|it| Lot { priority: it.pod.spec().priority, each: &it.amounts, units: 1 })
    }

    /// The next time at which one is no longer expected.
    pub fn next_end(&self, now: SystemTime) -> Option<SystemTime> {
        self.0.get(self.0.partition_point(|it| it.until <= now)).map(|it| it.until)
    }
}
