//! The cost of each call of the scheduler cache, and of a decision. Every figure is for one pod.

use std::cell::LazyCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, criterion_group, criterion_main};
use serde_json::json;
use stowage_benches::workloads::{self, Workload};
use stowage_benches::{Cluster, sharing};
use stowage_engine::SchedulerCache;
use stowage_model::{Phase, Pod};

const SIZES: [u32; 5] = [100, 1_000, 5_000, 20_000, 100_000];

type Named = (&'static str, Workload);

/// Times whole backlogs, each on a new engine, and reports the time of one pod.
fn backlog(criterion: &mut Criterion, group: &str, (name, workload): Named, nodes: u32, pods: u32, cached: bool) {
    let cluster = LazyCell::new(|| {
        let mut cluster = Cluster::new(workload, nodes, pods, &json!({}));
        cluster.settings.cached = cached;
        cluster
    });
    let id = BenchmarkId::new(format!("{name}/{}", if cached { "cached" } else { "plain" }), nodes);
    measure(criterion, group, id, pods, || cluster.time_backlog());
}

/// Criterion asks for many calls at a time. A batch is the unit here, so one batch's mean stands for all of them.
fn measure(criterion: &mut Criterion, group: &str, id: BenchmarkId, calls: u32, mut batch: impl FnMut() -> Duration) {
    let mut group = criterion.benchmark_group(group);
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    group.bench_function(id, |bencher| {
        bencher.iter_custom(|iterations| (0..iterations).map(|_| batch()).sum::<Duration>() / calls);
    });
}

fn decisions(criterion: &mut Criterion) {
    let main: [Named; 5] = [
        ("basic", workloads::basic),
        ("spread", workloads::spread),
        ("affinity", workloads::affinity),
        ("stateful", workloads::stateful),
        ("unique", workloads::unique),
    ];
    for (workload, nodes) in main.into_iter().flat_map(|workload| SIZES.map(|nodes| (workload, nodes))) {
        backlog(criterion, "decision", workload, nodes, (10 * nodes).min(5_000), true);
        backlog(criterion, "decision", workload, nodes, (500_000 / nodes).min(250), false);
    }
    main[..4].iter().for_each(|workload| backlog(criterion, "scale", *workload, 100_000, 50_000, true));
}

fn features(criterion: &mut Criterion) {
    let mut time = |workload, nodes, pods, cached| backlog(criterion, "feature", workload, nodes, pods, cached);
    time(("devices", workloads::devices as Workload), 5_000, 5_000, true);
    time(("small_sets", workloads::small_sets), 5_000, 5_000, true);
    time(("namespaces", workloads::namespaces), 5_000, 5_000, true);
    time(("many_zones", workloads::many_zones), 5_000, 5_000, true);
    time(("local_disks", workloads::local_disks), 500, 1_000, true);
    time(("local_disks", workloads::local_disks), 5_000, 1_000, true);
    time(("like_preemptors", workloads::like_preemptors), 5_000, 1_000, true);
    time(("like_preemptors", workloads::like_preemptors), 5_000, 10, false);
    time(("unlike_preemptors", workloads::unlike_preemptors), 5_000, 100, true);
    time(("singles", workloads::singles), 5_000, 1_000, true);
    time(("gang", workloads::gang), 5_000, 1_000, true);

    let filter = "node.metadata.labels['kubernetes.io/os'] == 'linux' && pod.spec.priority >= 0";
    let args = json!({"Expressions": {
        "filters": [{"expression": filter, "reason": "is not Linux"}],
        "scores": [{"expression": "100 - int(node.metadata.labels['price'])", "weight": 1}],
    }});
    let cluster = LazyCell::new(|| Cluster::new(workloads::basic, 5_000, 5_000, &args));
    measure(criterion, "feature", BenchmarkId::new("expressions/cached", 5_000), 5_000, || cluster.time_backlog());
}

/// Queues and holds, beside the same replicas without them. Reclaiming takes 4,000 times its figure in all.
fn queues(criterion: &mut Criterion) {
    backlog(criterion, "queues", ("basic", workloads::basic), 5_000, 5_000, true);
    backlog(criterion, "queues", ("queued", sharing::queued), 5_000, 5_000, true);
    backlog(criterion, "queues", ("reclaim", sharing::reclaim), 500, 4_000, true);
    backlog(criterion, "queues", ("unique", workloads::unique), 5_000, 5_000, true);
    for (name, workload) in [("held", sharing::held as Workload), ("held_unique", sharing::held_unique)] {
        let cluster = LazyCell::new(|| Cluster::new(workload, 5_000, 5_000, &json!({"Backfill": {"holdAfter": "0s"}})));
        measure(criterion, "queues", BenchmarkId::new(format!("{name}/cached"), 5_000), 5_000, || {
            cluster.time_backlog()
        });
    }
}

/// A call of the cache, given a pod as it is pending, bound and running.
type Call = fn(&mut SchedulerCache, &[Arc<Pod>; 3]);

fn cache_calls(criterion: &mut Criterion) {
    let assume: Call = |cache, [pending, bound, _]| {
        let slot = bound.node.as_ref().and_then(|node| cache.live_slot(node)).expect("a known node");
        cache.assume(Arc::clone(pending), slot);
    };
    let accept: Call = |cache, [pending, ..]| cache.await_confirmation(&pending.uid, Duration::ZERO);
    let add: Call = |cache, [_, bound, _]| _ = cache.add(Arc::clone(bound), bound.node.as_ref().expect("bound"));
    let update: Call = |cache, [.., running]| _ = cache.add(Arc::clone(running), running.node.as_ref().expect("bound"));
    let calls: [(&str, &[Call], Call); 6] = [
        ("assume", &[], assume),
        ("add", &[assume], add),
        ("update", &[add], update),
        ("remove", &[add], |cache, [pod, ..]| cache.remove(&pod.uid)),
        ("forget", &[assume], |cache, [pod, ..]| cache.forget(&pod.uid)),
        ("expire", &[assume, accept], |cache, _| assert!(cache.expire(Duration::from_secs(60)).is_some())),
    ];
    for nodes in SIZES {
        let cluster = LazyCell::new(|| Cluster::new(workloads::basic, nodes, 1_000, &json!({})));
        for (name, before, call) in calls {
            measure(criterion, "cache", BenchmarkId::new(name, nodes), 1_000, || {
                let mut cache = SchedulerCache::new(&[]);
                cluster.nodes.iter().for_each(|node| cache.set_node(node.clone()));
                let stages = |(n, pod): (usize, &Arc<Pod>)| {
                    let bound =
                        Pod { node: Some(cluster.nodes[n * 7919 % nodes as usize].name.clone()), ..Pod::clone(pod) };
                    [Arc::clone(pod), Arc::new(bound.clone()), Arc::new(Pod { phase: Phase::Running, ..bound })]
                };
                let pods: Vec<_> = cluster.backlog.iter().enumerate().map(stages).collect();
                before.iter().for_each(|step| pods.iter().for_each(|pod| step(&mut cache, pod)));
                let started = Instant::now();
                pods.iter().for_each(|pod| call(&mut cache, pod));
                started.elapsed()
            });
        }
    }
}

criterion_group!(benches, cache_calls, decisions, features, queues);
criterion_main!(benches);
