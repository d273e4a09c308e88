//! Who belongs to which group, and how far each member has come.

use std::collections::{BTreeMap, BTreeSet};

use ahash::HashMap;
use stowage_framework::host::{Read, Stage};
use stowage_framework::{Gang, GangProgress, Grouping, Objects, Prepared, Profile};
use stowage_model::{Group, Name, Phase, Pod, Uid};

use crate::queue::PodId;

/// A group and its namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct GangKey {
    pub namespace: Name,
    pub group: Group,
}

impl GangKey {
    pub fn of(pod: &Pod) -> Option<Self> {
        pod.template.group.as_ref().map(|group| Self { namespace: pod.namespace().clone(), group: group.clone() })
    }

    /// The read that changes when a member is placed or leaves.
    pub fn read(&self) -> Read {
        Read::of(self)
    }

    /// What the group asks for, according to the first plugin of `profile` that knows.
    pub fn gang(&self, profile: &Profile, objects: Objects<'_>) -> Prepared<Gang> {
        let mut answers = groupings(profile).map(|source| source.gang(&self.namespace, &self.group, objects));
        answers.find(|answer| !matches!(answer, Ok(None))).unwrap_or(Ok(None))
    }
}

pub(crate) fn groupings(profile: &Profile) -> impl Iterator<Item = &dyn Grouping> {
    profile.stages().iter().filter_map(|enabled| match &enabled.stage {
        Stage::Grouping(grouping) => Some(&**grouping),
        _ => None,
    })
}

/// Where a member is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Ours to place, with its number in the order of arrival.
    Pending(u64, PodId),
    /// Assumed, in a gang that may yet be rolled back.
    Held,
    Assumed,
    Bound,
    Running,
    Succeeded,
    Failed,
    /// Gated or on its way out, and so of no help to its peers.
    Aside,
}

impl Standing {
    /// That of a pod that is bound or finished.
    pub fn of_placed(pod: &Pod) -> Self {
        match pod.phase {
            Phase::Succeeded => Self::Succeeded,
            Phase::Failed => Self::Failed,
            _ if pod.terminating => Self::Aside,
            Phase::Running => Self::Running,
            Phase::Pending => Self::Bound,
        }
    }

    fn is_placed(self) -> bool {
        matches!(self, Self::Held | Self::Assumed | Self::Bound | Self::Running)
    }
}

/// The members of one group.
#[derive(Debug, Default)]
pub(crate) struct Members {
    pending: BTreeMap<u64, PodId>,
    progress: GangProgress,
    all: usize,
    /// The `schedulerName` of its first member.
    pub scheduler: Name,
    /// Assumed or bound.
    pub placed: usize,
    pub held: usize,
    /// It has some members placed and too few, so the rest go first.
    pub partial: bool,
}

impl Members {
    /// In the order of their arrival.
    pub fn pending(&self) -> impl ExactSizeIterator<Item = PodId> {
        self.pending.values().copied()
    }

    pub fn progress(&self) -> GangProgress {
        self.progress
    }

    fn count(&mut self, standing: Standing, present: bool) {
        let adjust = |count: &mut usize, applies: bool| {
            *count = if present { *count + usize::from(applies) } else { *count - usize::from(applies) };
        };
        adjust(&mut self.all, true);
        adjust(&mut self.placed, standing.is_placed());
        adjust(&mut self.held, standing == Standing::Held);
        adjust(
            &mut self.progress.pending,
            matches!(standing, Standing::Pending(..) | Standing::Held | Standing::Assumed),
        );
        adjust(&mut self.progress.bound, matches!(standing, Standing::Bound | Standing::Running));
        adjust(&mut self.progress.running, standing == Standing::Running);
        adjust(&mut self.progress.succeeded, standing == Standing::Succeeded);
        adjust(&mut self.progress.failed, standing == Standing::Failed);
        match standing {
            Standing::Pending(arrival, id) if present => _ = self.pending.insert(arrival, id),
            Standing::Pending(arrival, _) => _ = self.pending.remove(&arrival),
            _ => {}
        }
    }
}

/// Every group that has a member.
#[derive(Debug, Default)]
pub(crate) struct Gangs {
    by_key: HashMap<GangKey, Members>,
    standings: HashMap<Uid, (GangKey, Standing)>,
    /// The groups that have changed since the engine last looked, and whether by more than an arrival or a phase.
    pub changed: BTreeMap<GangKey, bool>,
    /// The groups whose status may be out of date.
    pub unreported: BTreeSet<GangKey>,
    pub reports_due: Option<crate::Time>,
    pub reports_open: HashMap<GangKey, crate::Ticket>,
}

impl Gangs {
    pub fn get(&self, key: &GangKey) -> Option<&Members> {
        self.by_key.get(key)
    }

    pub fn get_mut(&mut self, key: &GangKey) -> Option<&mut Members> {
        self.by_key.get_mut(key)
    }

    pub fn uids(&self) -> impl Iterator<Item = &Uid> {
        self.standings.keys()
    }

    pub fn entries(&self) -> usize {
        self.by_key.len() + self.standings.len()
    }

    pub fn standing(&self, uid: &Uid) -> Option<Standing> {
        self.standings.get(uid).map(|(_, standing)| *standing)
    }

    /// Records where `pod` stands in its group, if it has one.
    #[inline]
    pub fn set(&mut self, pod: &Pod, standing: Standing) {
        let Some(key) = GangKey::of(pod) else { return self.remove(&pod.uid) };
        let old = match self.standings.get_mut(&pod.uid) {
            Some((known, old)) if *known == key => Some(std::mem::replace(old, standing)),
            _ => {
                self.remove(&pod.uid);
                self.standings.insert(pod.uid.clone(), (key.clone(), standing));
                None
            }
        };
        if old != Some(standing) {
            let founded = || Members { scheduler: pod.spec().scheduler_name.clone(), ..Members::default() };
            let members = self.by_key.entry(key.clone()).or_insert_with(founded);
            old.into_iter().for_each(|old| members.count(old, false));
            members.count(standing, true);
            let arrives = matches!((old, standing), (None, Standing::Pending(..)));
            let stays_placed = old.is_some_and(|old| old.is_placed() && old != Standing::Held) && standing.is_placed();
            *self.changed.entry(key).or_default() |= !arrives && !stays_placed;
        }
    }

    #[inline]
    pub fn remove(&mut self, uid: &Uid) {
        if self.standings.is_empty() {
            return;
        }
        let Some((key, standing)) = self.standings.remove(uid) else { return };
        let Some(members) = self.by_key.get_mut(&key) else { return };
        members.count(standing, false);
        if members.all > 0 {
            self.changed.insert(key, true);
        } else {
            self.by_key.remove(&key);
            self.changed.remove(&key);
        }
    }

    /// See [`Trial::gang_surplus`](stowage_framework::Trial::gang_surplus).
    pub fn surplus(&self, pod: &Pod, profile: &Profile, objects: Objects<'_>) -> Option<usize> {
        let key = GangKey::of(pod)?;
        objects.record(|| key.read());
        let gang = key.gang(profile, objects).ok()??;
        self.standing(&pod.uid).filter(|standing| standing.is_placed())?;
        self.get(&key)?.placed.checked_sub(gang.min_members)
    }
}
