//! Writes the status of the objects that stand for gangs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ahash::HashMap;
use stowage_framework::{Gang, GangKey, StatusWriter, Write};
use stowage_model::{AnyObject, Name, Version};

use crate::cache::SchedulerCache;
use crate::evaluator::Evaluator;
use crate::guard::guard;
use crate::outbox::Outbox;
use crate::protocol::{Command, Ticket, Time, WriteOutcome};

/// A status is written this long after a change, so that a burst of changes costs one write.
const DELAY: Duration = Duration::from_secs(1);

/// After a refused write the delay doubles, up to this.
const LONGEST_DELAY: Duration = Duration::from_secs(64);

/// With no change to its members, a gang's status is written this often in a row at most. Another controller may hold
/// a different view of it, and the two must not take turns for ever.
const MOST_WRITES_IN_A_ROW: u32 = 2;

/// A gang that is due to be looked at, or whose status is being written. There is one write at a time, so that a
/// failing server is not sent another every second.
#[derive(Default)]
struct Entry {
    /// The profile of ours that its pods name. Without one it has no pod.
    scheduler: Option<Name>,
    /// The version that our last write gave its object. An older copy says nothing of what is stored.
    written: Version,
    /// Since a member last changed.
    writes: u32,
    /// Refused writes in a row.
    failures: u32,
}

/// The gangs whose status may need writing. It holds none whose object does not exist.
#[derive(Default)]
pub(crate) struct GangStatuses {
    entries: BTreeMap<GangKey, Entry>,
    timers: BTreeSet<(Time, GangKey)>,
    open: HashMap<Ticket, GangKey>,
}

impl GangStatuses {
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|(time, _)| *time)
    }

    pub fn entries(&self) -> usize {
        self.entries.len() + self.timers.len() + self.open.len()
    }

    /// A member that names our profile `scheduler` has changed.
    pub fn member_changed(&mut self, key: &GangKey, scheduler: &Name, cache: &SchedulerCache, now: Time) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.scheduler = Some(scheduler.clone());
            entry.writes = 0;
        } else if has_object(key, cache) {
            self.insert(key.clone(), Some(scheduler.clone()), now + DELAY);
        }
    }

    /// The watch shows `object`, which `is_new` or has changed.
    pub fn object_changed(&mut self, object: &dyn AnyObject, is_new: bool, evaluator: &Evaluator, now: Time) {
        let (cache, settings) = (evaluator.cache(), evaluator.settings());
        let key = cache.groupings().iter().find_map(|(_, it)| guard(|| it.gang_of_object(object)).ok()?);
        let Some(key) = key.filter(|key| !self.entries.contains_key(key)) else { return };
        let Some(indexed) = cache.store().gangs().get(&key) else {
            // An operator may be waiting for this status before it creates any pod.
            return self.insert(key, None, now);
        };
        let profile = indexed.gang.members().iter().find_map(|member| settings.profile_of(&member.pod));
        if let Some(profile) = profile.filter(|_| is_new) {
            self.insert(key, Some(settings.profiles[profile].name().clone()), now + DELAY);
        }
    }

    /// Writes the statuses that are due and out of date.
    pub fn tick(&mut self, now: Time, cache: &SchedulerCache, outbox: &mut Outbox) {
        while self.next_deadline().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.timers.pop_first()
            && let Some(entry) = self.entries.get_mut(&key)
        {
            if cache.object_of_gang(&key).is_some_and(|(_, object)| object.version < entry.written) {
                self.timers.insert((now + DELAY, key));
            } else if entry.writes < MOST_WRITES_IN_A_ROW
                && let Some(write) = status(&key, entry.scheduler.as_ref(), cache)
            {
                self.open.insert(outbox.ask(|ticket| Command::Write { ticket, writes: vec![write] }), key);
            } else {
                self.entries.remove(&key);
            }
        }
    }

    /// Takes the reply to a write, if it is to one of ours. The gang may have changed meanwhile, so it is looked at again.
    pub fn written(&mut self, ticket: Ticket, outcome: &WriteOutcome, now: Time) {
        let Some(key) = self.open.remove(&ticket) else { return };
        let Some(entry) = self.entries.get_mut(&key) else { return };
        match outcome.versions.first() {
            Some(version) => {
                entry.written = *version;
                entry.writes += 1;
                entry.failures = 0;
            }
            None => entry.failures = entry.failures.saturating_add(1),
        }
        let delay = DELAY.saturating_mul(1 << entry.failures.min(30)).min(LONGEST_DELAY);
        self.timers.insert((now + delay, key));
    }

    /// Drops the gangs whose objects are gone. A standby never ticks, and would otherwise keep them all.
    pub fn sweep(&mut self, cache: &SchedulerCache) {
        self.timers.retain(|(_, key)| {
            let stays = has_object(key, cache);
            if !stays {
                self.entries.remove(key);
            }
            stays
        });
    }

    fn insert(&mut self, key: GangKey, scheduler: Option<Name>, due: Time) {
        self.timers.insert((due, key.clone()));
        self.entries.insert(key, Entry { scheduler, ..Entry::default() });
    }
}

fn has_object(key: &GangKey, cache: &SchedulerCache) -> bool {
    cache.object_of_gang(key).is_some()
}

/// The write that would bring a gang's status up to date, if it is not.
fn status(key: &GangKey, scheduler: Option<&Name>, cache: &SchedulerCache) -> Option<Write> {
    let memberless = Gang::new(key.clone());
    let gang = cache.store().gangs().get(key).map_or(&memberless, |indexed| &indexed.gang);
    cache.groupings().iter().find_map(|(profile, grouping)| {
        let writer = match scheduler {
            Some(scheduler) if scheduler == profile => StatusWriter::Scheduler(profile),
            None if gang.members().is_empty() => StatusWriter::Bystander(profile),
            _ => return None,
        };
        guard(|| grouping.status(gang, writer, cache.store().objects())).ok()?
    })
}
