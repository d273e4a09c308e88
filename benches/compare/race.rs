//! One contestant's run of one workload.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stowage_benches::fixtures;
use stowage_e2e::{Cluster, Object, Process, program, stowage_binary};

use crate::observer::{Observer, is_bound, is_refused};
use crate::report::mean;
use crate::workloads::{ARRIVALS_A_SECOND, Workload};
use crate::{Size, checks};

const UPDATES_A_SECOND: u32 = 100;
/// One garbage collection in the API server costs about as much as a start, so a single start says little.
const STARTS: usize = 4;
/// A scheduler that uses less of a core than this has no work left over.
const QUIET: f64 = 0.015;
/// One that retries for ever is never quiet.
const LONGEST_SETTLING: u32 = 60;

#[derive(Clone, Copy, Debug)]
pub enum Contestant {
    KubeScheduler,
    Stowage,
}

/// CPU is for each pod, each update when idle, or the whole of a start. For a backlog it counts from the start of the process.
#[derive(Debug, Default)]
pub struct Figures {
    pub cpu_ms: f64,
    pub server_cpu_ms: f64,
    pub peak_mib: f64,
    /// So that dropping them does not pass for thrift.
    pub events: f64,
    /// Of a backlog, from the start of the process to its last decision.
    pub pods_a_second: Option<f64>,
    /// Of a trickle, from creation to binding as the watch shows them.
    pub wait: Option<Percentiles>,
    /// The same with the request that creates the pod, on which a scheduler has no influence.
    pub wait_from_request: Option<Percentiles>,
}

#[derive(Clone, Copy, Debug)]
pub struct Percentiles {
    pub median_ms: f64,
    pub p99_ms: f64,
}

impl Percentiles {
    pub fn of(waits: impl Iterator<Item = Duration>) -> Self {
        let mut waits = Vec::from_iter(waits);
        waits.sort_unstable();
        let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3;
        Self { median_ms: percentile(50), p99_ms: percentile(99) }
    }
}

pub fn run(contestant: Contestant, workload: Workload, size: Size) -> Figures {
    let cluster = Cluster::start(workload.control_plane());
    let pods = workload.prepare(&cluster, size);
    let asked = pods.len();
    let figures = match workload {
        Workload::Idle => idle(&cluster, contestant, size),
        Workload::Trickle => trickle(&cluster, contestant, pods, &|| {}),
        Workload::Start | Workload::StartUnelected => starts(&cluster, contestant, size, workload == Workload::Start),
        Workload::Unschedulable => backlog(&cluster, contestant, pods, is_refused),
        _ => backlog(&cluster, contestant, pods, is_bound),
    };
    checks::verify(&cluster, workload, size, asked);
    let is_about_ours =
        |event: &&Value| event["involvedObject"]["name"].as_str().is_some_and(|it| it.starts_with("pod-"));
    Figures { events: cluster.list("Event").iter().filter(is_about_ours).count() as f64, ..figures }
}

fn backlog(cluster: &Cluster, contestant: Contestant, pods: Vec<Value>, decided: fn(&Value) -> bool) -> Figures {
    let count = pods.len();
    cluster.create_many(pods);
    let observer = Observer::start(cluster, decided);
    let mut meter = Meter::start(cluster, contestant, false);
    let started = Instant::now();
    observer.wait_for(count, || meter.scheduler.assert_alive());
    let pods_a_second = observer.last_decision().map(|last| count as f64 / (last - started).as_secs_f64());
    Figures { pods_a_second, ..meter.finish(count) }
}

/// Creates the pods at a steady pace, while another thread does `meanwhile`.
pub fn trickle(cluster: &Cluster, contestant: Contestant, pods: Vec<Value>, meanwhile: &(dyn Fn() + Sync)) -> Figures {
    let count = pods.len();
    let observer = Observer::start(cluster, is_bound);
    let mut meter = Meter::start_warm(cluster, contestant);
    let created = std::thread::scope(|scope| {
        scope.spawn(meanwhile);
        Vec::from_iter(paced(ARRIVALS_A_SECOND, pods).map(|pod| (Instant::now(), cluster.create(pod))))
    });
    observer.wait_for(count, || meter.scheduler.assert_alive());
    let bound = observer.times();
    let wait = Percentiles::of(bound.values().map(|seen| seen.decided - seen.created.expect("a new pod")));
    let from_request = Percentiles::of(created.iter().map(|(sent, pod)| bound[pod.name()].decided - *sent));
    Figures { wait: Some(wait), wait_from_request: Some(from_request), ..meter.finish(count) }
}

/// The mean of a first start, and of some that each follow a clean stop.
fn starts(cluster: &Cluster, contestant: Contestant, size: Size, elects_leader: bool) -> Figures {
    let runs = Vec::from_iter((0..STARTS).map(|number| {
        // The server is still digesting what it was given.
        settle(cluster.apiserver_id().expect("a running API server"));
        let mut meter = Meter::start(cluster, contestant, elects_leader);
        cluster.bound(cluster.create(fixtures::pod(&format!("first-{number}"), 100)).name());
        sleep(Duration::from_secs(size.seconds.into()));
        let figures = meter.finish(1);
        meter.scheduler.stop();
        eprintln!("Start {number}, {contestant:?}: the API server's CPU ms {:.0}", figures.server_cpu_ms);
        figures
    }));
    Figures {
        cpu_ms: mean(&runs, |it| it.cpu_ms),
        server_cpu_ms: mean(&runs, |it| it.server_cpu_ms),
        peak_mib: mean(&runs, |it| it.peak_mib),
        ..Figures::default()
    }
}

/// Sends what kubelets do: nodes' heartbeats, and changes in their pods' status.
fn idle(cluster: &Cluster, contestant: Contestant, size: Size) -> Figures {
    let mut meter = Meter::start_warm(cluster, contestant);
    let updates = size.seconds * UPDATES_A_SECOND;
    for n in paced(UPDATES_A_SECOND, 0..updates) {
        let number = n / 2 % size.nodes;
        let (kind, name) =
            if n % 2 == 0 { ("Node", fixtures::node_name(number)) } else { ("Pod", format!("resident-{number}")) };
        let conditions = json!([{"type": "Ready", "status": "True", "message": format!("report {n}")}]);
        cluster.patch_status(kind, &name, json!({"conditions": conditions}));
    }
    let figures = meter.finish(updates as usize);

    // A scheduler whose watches had died would be cheapest of all.
    cluster.patch("Node", &fixtures::node_name(0), json!({"metadata": {"labels": {"awake": "yes"}}}));
    cluster.create(fixtures::pod("last", 100).with(json!({"spec": {"nodeSelector": {"awake": "yes"}}})));
    cluster.bound("last");
    figures
}

pub fn paced<T>(a_second: u32, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let start = Instant::now();
    (0..).zip(items).map(move |(n, item)| {
        sleep((Duration::from_secs(n) / a_second).saturating_sub(start.elapsed()));
        item
    })
}

/// A running scheduler, and the CPU that it and the API server had used when measuring began.
struct Meter {
    scheduler: Process,
    server: u32,
    scheduler_before: f64,
    server_before: f64,
}

impl Meter {
    fn start(cluster: &Cluster, contestant: Contestant, elects_leader: bool) -> Self {
        let mut settings =
            json!({"profiles": [{"schedulerName": "stowage"}], "leaderElection": {"leaderElect": elects_leader}});
        let path = match contestant {
            Contestant::Stowage => stowage_binary(),
            Contestant::KubeScheduler => {
                // At its default of 50 requests a second, the limit would be all that is measured.
                settings["clientConnection"] = json!({"qps": 5000, "burst": 5000});
                program("kube-scheduler")
            }
        };
        // Otherwise a contestant's first run would pay for reading its program from disk.
        fs::read(&path).expect("the scheduler's program");
        let server = cluster.apiserver_id().expect("a running API server");
        let server_before = cpu_seconds(server);
        let scheduler = cluster
            .spawn(Command::new(path).args(["--secure-port=0", "--config"]).arg(cluster.configuration(settings)));
        Self { scheduler, server, scheduler_before: 0.0, server_before }
    }

    /// Leaves the start and the first lists out of the measurement.
    fn start_warm(cluster: &Cluster, contestant: Contestant) -> Self {
        let meter = Self::start(cluster, contestant, false);
        cluster.create(fixtures::pod("first", 100));
        cluster.bound("first");
        let scheduler_before = settle(meter.scheduler.id());
        Self { scheduler_before, server_before: cpu_seconds(meter.server), ..meter }
    }

    fn finish(&mut self, units: usize) -> Figures {
        let each_ms = |seconds: f64| seconds * 1e3 / units as f64;
        let cpu_ms = each_ms(settle(self.scheduler.id()) - self.scheduler_before);
        self.scheduler.assert_alive();
        Figures {
            cpu_ms,
            server_cpu_ms: each_ms(cpu_seconds(self.server) - self.server_before),
            peak_mib: peak_mib(self.scheduler.id()),
            ..Figures::default()
        }
    }
}

/// Waits out work that was put off, such as events, and returns the scheduler's CPU so far.
pub fn settle(scheduler: u32) -> f64 {
    let mut used = cpu_seconds(scheduler);
    for _ in 0..LONGEST_SETTLING {
        sleep(Duration::from_secs(1));
        let before = std::mem::replace(&mut used, cpu_seconds(scheduler));
        if used - before < QUIET {
            break;
        }
    }
    used
}

pub fn peak_mib(process: u32) -> f64 {
    numbers_after(process, "status", "VmHWM:")[0] / 1024.0
}

/// User and system time, which `/proc` gives in hundredths of a second.
pub fn cpu_seconds(process: u32) -> f64 {
    numbers_after(process, "stat", ")")[10..12].iter().sum::<f64>() / 100.0
}

fn numbers_after(process: u32, file: &str, mark: &str) -> Vec<f64> {
    let text = fs::read_to_string(format!("/proc/{process}/{file}")).expect("Linux's /proc");
    text.rsplit(mark).next().unwrap_or_default().split_whitespace().filter_map(|word| word.parse().ok()).collect()
}
