//! When each pod arrives, and how long it runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ahash::AHashMap;
use stowage_model::{Interner, Name, Pod};

use super::jobs::{ArrivalTime, Arrivals};
use crate::records::Records;
use crate::remake::unbound;
use crate::world::World;
use crate::{Error, kinds, timing};

/// When each workload arrives that says so, by kind, namespace and name.
pub struct WorkloadTimes(AHashMap<(Name, Name, Name), ArrivalTime>);

impl WorkloadTimes {
    pub fn read(records: &Records, jobs: Arrivals) -> Result<Self, Error> {
        let mut times = AHashMap::new();
        for record in kinds::WORKLOADS.iter().chain(&kinds::OPERATED).flat_map(|api| records.all(api)) {
            if let Some(created) = record.metadata()?.created().map_err(|cause| record.blame(cause))? {
                let key = (record.api.kind.into(), record.meta.namespace.clone(), record.meta.name.clone());
                times.insert(key, ArrivalTime::Unix(created.0));
            }
        }
        times.extend(
            jobs.into_iter().map(|((namespace, name), time)| ((kinds::JOBS.kind.into(), namespace, name), time)),
        );
        Ok(Self(times))
    }

    /// A CronJob's Job is newer than the CronJob, so the pod's own controller is asked first.
    fn of(&self, pod: &Pod, world: &World) -> Option<ArrivalTime> {
        let owner = pod.template.owner.as_ref()?;
        let time = |kind: &str, name: &str| self.0.get(&(kind.into(), pod.namespace().clone(), name.into())).copied();
        time(&owner.kind, &owner.name).or_else(|| {
            let (kind, name) = world.parents.of(pod)?;
            time(kind, name)
        })
    }
}

/// One pod of the input.
pub struct Arrival {
    /// As the scheduler first sees it.
    pub pod: Arc<Pod>,
    /// In Unix seconds.
    pub at: i64,
    /// None if it runs for ever.
    pub runs_for: Option<Duration>,
}

/// All that is known before a replay begins.
pub struct Script {
    /// Time 0, in Unix seconds.
    pub zero: i64,
    /// Whether the input gives that time. Otherwise it comes from the real clock.
    pub is_dated: bool,
    /// The pods that the input binds.
    pub bound: Vec<Arrival>,
    /// The others, the earliest first.
    pub pending: Vec<Arrival>,
}

impl Script {
    /// Takes the pending pods out of `world`, and gives each bound one its start time.
    pub fn take_from(world: &mut World, workloads: &WorkloadTimes) -> Result<Self, Error> {
        let time_of = |pod: &Arc<Pod>| pod.created.map(ArrivalTime::Unix).or_else(|| workloads.of(pod, world));
        let times: Vec<Option<ArrivalTime>> = world.pending.iter().map(time_of).collect();
        let dates = times.iter().filter_map(|time| match time {
            Some(ArrivalTime::Unix(seconds)) => Some(*seconds),
            _ => None,
        });
        let first_date = dates.min();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
        let in_unix_seconds = |time| match time {
            ArrivalTime::Unix(seconds) => seconds,
            ArrivalTime::AfterStart(seconds) => first_date.unwrap_or(now) + seconds,
        };
        let times: Vec<Option<i64>> = times.into_iter().map(|time| time.map(in_unix_seconds)).collect();
        let zero = times.iter().flatten().copied().min().unwrap_or(now);

        let interner = Interner::default();
        let mut pending = Vec::with_capacity(times.len());
        for (pod, time) in std::mem::take(&mut world.pending).into_iter().zip(times) {
            let at = time.unwrap_or(zero);
            let mut pod = Arc::new(Pod { created: Some(at), ..unbound(&pod, false) });
            let runs_for = take_duration(&mut pod, at, &interner)?;
            pending.push(Arrival { pod, at, runs_for });
        }
        pending.sort_by_key(|arrival| arrival.at);

        let mut bound = Vec::with_capacity(world.bound.len());
        for pod in &mut world.bound {
            let started = *Arc::make_mut(pod).started.get_or_insert(zero);
            let runs_for = take_duration(pod, started, &interner)?;
            let at = pod.created.map_or(started, |created| created.min(started));
            bound.push(Arrival { pod: Arc::clone(pod), at, runs_for });
        }
        Ok(Self { zero, is_dated: first_date.is_some(), bound, pending })
    }
}

/// Also checks the pod's `time`, since the server's clock cannot show one before 1970.
fn take_duration(pod: &mut Arc<Pod>, time: i64, interner: &Interner) -> Result<Option<Duration>, Error> {
    let duration = if time < 0 { Err("its time is before 1970".into()) } else { timing::take_duration(pod, interner) };
    duration.map_err(|cause| Error::at(format_args!("Pod {pod}"), cause))
}
