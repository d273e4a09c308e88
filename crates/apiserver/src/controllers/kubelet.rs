//! The kubelets: they start pods, end them when their work is done, and let them go after their grace period.

use std::collections::BTreeSet;
use std::time::Duration;

use ahash::AHashMap;
use stowage_engine::Time;
use stowage_model::Uid;

use crate::store::{Store, Transition};

/// How long a pod lasts. One that is given none never starts or ends, and goes at once when it is evicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifetime {
    /// How long after its start it succeeds; none if it runs for ever.
    pub runs_for: Option<Duration>,
    /// How long it keeps its room after it is evicted.
    pub grace_period: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Succeed,
    Delete,
}

#[derive(Default)]
pub(crate) struct Kubelets {
    lifetimes: AHashMap<Uid, Lifetime>,
    timers: BTreeSet<(Time, Uid, Due)>,
}

impl Kubelets {
    pub fn set_lifetime(&mut self, store: &mut Store, pod: &Uid, lifetime: Lifetime, now: Time) {
        if store.pod(pod).is_some() {
            self.lifetimes.insert(pod.clone(), lifetime);
            self.start(store, pod, now);
        }
    }

    /// Starts a bound pod that has a lifetime. One that has a start time has run since then.
    pub fn start(&mut self, store: &mut Store, uid: &Uid, now: Time) {
        let Some(lifetime) = self.lifetimes.get(uid) else { return };
        let Some(pod) = store.pod(uid).filter(|pod| pod.node.is_some() && !pod.is_finished()) else { return };
        let started = pod.started.map(|seconds| Duration::from_secs(seconds.max(0).unsigned_abs()));
        if started.is_none() {
            store.transition(uid, &Transition::Start(now));
        }
        if let Some(runs_for) = lifetime.runs_for {
            self.timers.insert((started.unwrap_or(now).saturating_add(runs_for), uid.clone(), Due::Succeed));
        }
    }

    pub fn grace_period(&self, pod: &Uid) -> Duration {
        self.lifetimes.get(pod).map(|lifetime| lifetime.grace_period).unwrap_or_default()
    }

    /// Begins the grace period of a pod that is being deleted.
    pub fn stop(&mut self, store: &mut Store, pod: &Uid, now: Time) {
        let grace_period = self.grace_period(pod);
        if grace_period.is_zero() {
            store.delete_pod(pod);
        } else {
            self.timers.insert((now.saturating_add(grace_period), pod.clone(), Due::Delete));
        }
    }

    pub fn forget(&mut self, pod: &Uid) {
        self.lifetimes.remove(pod);
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.first().map(|(time, ..)| *time)
    }

    /// Acts on the deadlines up to `now`.
    pub fn tick(&mut self, store: &mut Store, now: Time) {
        while self.next_deadline().is_some_and(|deadline| deadline <= now)
            && let Some((_, uid, due)) = self.timers.pop_first()
        {
            match (store.pod(&uid), due) {
                (Some(pod), Due::Succeed) if !pod.terminating && !pod.is_finished() => {
                    store.transition(&uid, &Transition::Succeed);
                }
                (Some(_), Due::Delete) => store.delete_pod(&uid),
                _ => {}
            }
        }
    }
}
