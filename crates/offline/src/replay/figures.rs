//! Sums the histories up: who waited how long, what was used, and what was lost.

use std::collections::BTreeMap;

use ahash::AHashMap;
use serde::Serialize;
use stowage_framework::GangKey;
use stowage_model::{Amount, Name, Resource};

use super::history::PodHistory;

/// The pods of a gang, or a lone pod.
pub type Job<'a> = Vec<&'a PodHistory>;

pub fn jobs(pods: &[PodHistory]) -> Vec<Job<'_>> {
    let mut jobs: Vec<Job<'_>> = Vec::new();
    let mut gangs = AHashMap::<&GangKey, usize>::new();
    for history in pods {
        match history.gang.as_ref().map(|gang| *gangs.entry(gang).or_insert(jobs.len())) {
            Some(index) if index < jobs.len() => jobs[index].push(history),
            _ => jobs.push(vec![history]),
        }
    }
    jobs
}

/// The jobs of each queue. Those in none come first.
pub fn by_queue<'a, 'b>(jobs: &'b [Job<'a>]) -> BTreeMap<Option<&'a Name>, Vec<&'b Job<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    jobs.iter().for_each(|job| groups.entry(job[0].queue.as_ref()).or_default().push(job));
    groups
}

/// The jobs by what they request of `resource` in all, rounded up to a power of two of its [`unit()`].
pub fn by_size<'a, 'b>(jobs: &'b [Job<'a>], resource: &Resource) -> BTreeMap<Amount, Vec<&'b Job<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let unit = unit(resource).0;
    for job in jobs {
        let size: Amount = job.iter().map(|history| history.request(resource)).sum();
        let units = size.unsigned_abs().div_ceil(unit.unsigned_abs());
        let bound = if units == 0 { 0 } else { units.next_power_of_two().cast_signed() * unit };
        groups.entry(bound).or_default().push(job);
    }
    groups
}

/// The amount in which people count `resource`, and its suffix.
pub fn unit(resource: &Resource) -> (Amount, &'static str) {
    match resource {
        Resource::Cpu => (1000, ""),
        Resource::Scalar(name) if !name.starts_with("hugepages-") => (1, ""),
        _ => (1 << 30, "Gi"),
    }
}

/// `amount` in its [`unit()`].
pub fn in_units(resource: &Resource, amount: Amount) -> f64 {
    amount as f64 / unit(resource).0 as f64
}

/// How some jobs fared. Work is in hours of the unit of one resource.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub jobs: usize,
    /// The jobs whose pods all wait at the end.
    pub still_waiting: usize,
    /// None if no job arrived and started.
    pub wait_seconds: Option<Waits>,
    /// How many times a pod was evicted.
    pub evictions: usize,
    pub used_hours: f64,
    /// The work that evicted pods had to do again. A service loses none.
    pub lost_hours: f64,
}

/// How long jobs were pending, before their first run and between runs.
#[derive(Serialize)]
pub struct Waits {
    pub mean: i64,
    pub median: i64,
    pub p95: i64,
    pub max: i64,
}

impl Figures {
    /// `end` is when the replay ended.
    pub fn of<'a>(jobs: impl IntoIterator<Item = &'a Job<'a>>, resource: &Resource, end: i64) -> Self {
        let mut figures = Self::default();
        let mut waits = Vec::new();
        for job in jobs {
            figures.jobs += 1;
            figures.still_waiting += usize::from(job.iter().all(|history| history.message.is_some()));
            // A gang has waited only as long as its luckiest member: those beyond its minimum may wait longer.
            waits.extend(job.iter().filter_map(|history| history.waited()).min());
            job.iter().for_each(|history| figures.add_work(history, resource, end));
        }
        waits.sort_unstable();
        figures.wait_seconds = waits.last().map(|max| {
            let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1];
            let mean = waits.iter().map(|wait| i128::from(*wait)).sum::<i128>() / waits.len() as i128;
            Waits { mean: mean as i64, median: percentile(50), p95: percentile(95), max: *max }
        });
        figures
    }

    fn add_work(&mut self, history: &PodHistory, resource: &Resource, end: i64) {
        let hours =
            |from: i64, to: i64| in_units(resource, history.request(resource)) * (to - from).max(0) as f64 / 3600.0;
        for run in &history.runs {
            self.used_hours += hours(run.start.max(0), run.end.unwrap_or(end));
            self.evictions += usize::from(run.evicted);
            if run.evicted && history.runs_for.is_some() {
                self.lost_hours += hours(run.start, run.end.unwrap_or(end));
            }
        }
    }
}
