//! Plays the input through time: pods arrive, run, are evicted and end, and the scheduler decides as in a cluster.

mod claims;
pub(crate) mod figures;
pub(crate) mod history;
mod jobs;
mod player;
mod script;
pub(crate) mod timeline;

use history::PodHistory;
pub use jobs::Jobs;
use player::Played;
use script::{Script, WorkloadTimes};
use stowage_engine::Settings;
use stowage_framework::QueueReport;
use stowage_model::{Resource, Resources};

use crate::simulation::warn_of_extenders;
use crate::text::{count, some_of};
use crate::world::World;
use crate::{Error, Input, Remarks};

/// When and where each pod ran.
pub struct Replay {
    /// The pods that the input binds, then the others in the order of their arrival.
    pub(crate) pods: Vec<PodHistory>,
    /// The queues as the replay left them.
    pub(crate) queues: Vec<QueueReport>,
    /// Time 0 in Unix seconds, if the input has dates.
    pub(crate) zero: Option<i64>,
    /// The time of the last event, in seconds since time 0.
    pub(crate) end: i64,
    /// What all nodes offer.
    pub(crate) capacity: Resources,
    /// The resources that pods request. Figures are given in the first.
    pub(crate) resources: Vec<Resource>,
    remarks: Remarks,
}

impl Replay {
    /// Plays `input` and `jobs` until nothing more can happen. The input must come from [`Input::for_replay`].
    pub fn new(mut input: Input<'_>, jobs: Jobs, settings: &Settings) -> Result<Self, Error> {
        let progress = input.progress;
        let arrivals = jobs.add_to(&mut input)?;
        let workloads = WorkloadTimes::read(&input.records, arrivals)?;
        let mut world = World::without_old_pods(input)?;
        world.remarks.warn(!world.quotas.is_empty(), || "a replay does not hold pods to ResourceQuotas".into());
        let mut remarks = std::mem::take(&mut world.remarks);
        warn_of_extenders(world.pending.iter(), settings, &mut remarks);
        let script = Script::take_from(&mut world, &workloads)?;
        let zero = script.is_dated.then_some(script.zero);
        let Played { pods, queues } = player::play(&world, script, settings, progress)?;
        remark_on_lifetimes(&pods, &mut remarks);

        let mut capacity = Resources::default();
        world.nodes.iter().for_each(|node| capacity += &node.allocatable);
        let end = pods.iter().map(PodHistory::last_event).max().unwrap_or(0).max(0);
        let resources = scarcest_first(&pods, &capacity, end);
        Ok(Self { pods, queues, zero, end, capacity, resources, remarks })
    }

    /// Gives sizes and work in the resource of this name, and not in the scarcest.
    pub fn measure_in(&mut self, name: &str) -> Result<(), Error> {
        let Some(index) = self.resources.iter().position(|resource| resource.as_str() == name) else {
            let known = some_of(self.resources.iter().map(Resource::as_str), 10);
            return Err(Error::Question(format!("--resource: no pod requests {name}. They request {known}")));
        };
        self.resources[..=index].rotate_right(1);
        Ok(())
    }

    /// What there is to say besides.
    pub fn remarks(&self) -> &Remarks {
        &self.remarks
    }
}

/// The resources that `pods` request, by the part of `capacity` that their runs took. There is at least one.
fn scarcest_first(pods: &[PodHistory], capacity: &Resources, end: i64) -> Vec<Resource> {
    let mut loads: Vec<(Resource, f64)> = Vec::new();
    for history in pods {
        // The extra second counts the pods that never start, or start as the replay ends.
        let seconds =
            1 + history.runs.iter().map(|run| (run.end.unwrap_or(end) - run.start.max(0)).max(0)).sum::<i64>();
        for (resource, amount) in history.pod.spec().requests.iter().filter(|(_, amount)| *amount > 0) {
            let offered = capacity.get(&resource);
            let load = if offered > 0 { amount as f64 * seconds as f64 / offered as f64 } else { 0.0 };
            match loads.iter_mut().find(|(known, _)| *known == resource) {
                Some((_, sum)) => *sum += load,
                None => loads.push((resource, load)),
            }
        }
    }
    loads.sort_by(|(_, first), (_, second)| second.total_cmp(first));
    if loads.is_empty() { vec![Resource::Cpu] } else { loads.into_iter().map(|(resource, _)| resource).collect() }
}

/// Holds and queues treat jobs and services differently, so a pod that is half of each gives a misleading answer.
fn remark_on_lifetimes(pods: &[PodHistory], remarks: &mut Remarks) {
    let mismatched = |ends_by_itself: bool| {
        let is_odd = |it: &&PodHistory| {
            it.pod.spec().ends_by_itself == ends_by_itself
                && it.runs_for.is_some() != ends_by_itself
                && !it.pod.terminating
        };
        let odd: Vec<_> = pods.iter().filter(is_odd).map(|history| &history.pod).collect();
        (!odd.is_empty()).then(|| format!("{} ({})", count(odd.len(), "pod"), some_of(odd.iter(), 3)))
    };
    if let Some(pods) = mismatched(true) {
        let cause = format!("nothing says when {pods} would end: add the annotation {}", crate::timing::RUNS_FOR);
        remarks.warnings.push(cause);
    }
    if let Some(pods) = mismatched(false) {
        remarks.notes.push(format!("the scheduler expects no end of {pods}, as the restartPolicy is Always"));
    }
}
