//! When each pod arrives, and how long it runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ahash::AHashMap;
use stowage_model::{Interner, Name, Pod};

use crate::records::Records;
use crate::remake::unbound;
use crate::world::World;
use crate::{Error, kinds, timing};

/// The `creationTimestamp` of each workload that has one, by kind, namespace and name.
pub struct WorkloadTimes(AHashMap<(Name, Name, Name), i64>);

impl WorkloadTimes {
    pub fn read(records: &Records) -> Result<Self, Error> {
        let mut times = AHashMap::new();
        for record in kinds::WORKLOADS.iter().chain(&kinds::OPERATED).flat_map(|api| records.all(api)) {
            if let Some(created) = record.metadata()?.created().map_err(|cause| record.blame(cause))? {
                let key = (record.api.kind.into(), record.meta.namespace.clone(), record.meta.name.clone());
                times.insert(key, created.0);
            }
        }
        Ok(Self(times))
    }

    /// A CronJob's Job is newer than the CronJob, so the pod's own controller is asked first.
    fn of(&self, pod: &Pod, world: &World) -> Option<i64> {
        let owner = pod.template.owner.as_ref()?;
        let created =
            |kind: &str, name: &str| self.0.get(&(kind.into(), pod.namespace().clone(), name.into())).copied();
        created(&owner.kind, &owner.name).or_else(|| {
            let (kind, name) = world.parents.of(pod)?;
            created(kind, name)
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
    /// The pods that the input binds.
    pub bound: Vec<Arrival>,
    /// The others, the earliest first.
    pub pending: Vec<Arrival>,
}

impl Script {
    /// Takes the pending pods out of `world`, and gives each bound one its start time.
    pub fn take_from(world: &mut World, workloads: &WorkloadTimes) -> Result<Self, Error> {
        let created = |pod: &Arc<Pod>| pod.created.or_else(|| workloads.of(pod, world));
        let times: Vec<Option<i64>> = world.pending.iter().map(created).collect();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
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
        Ok(Self { zero, bound, pending })
    }
}

/// Also checks the pod's `time`, since the server's clock cannot show one before 1970.
fn take_duration(pod: &mut Arc<Pod>, time: i64, interner: &Interner) -> Result<Option<Duration>, Error> {
    let duration = if time < 0 { Err("its time is before 1970".into()) } else { timing::take_duration(pod, interner) };
    duration.map_err(|cause| Error::at(format_args!("Pod {pod}"), cause))
}
