//! The score from real use.

use super::{Shorthand, cluster, requesting};
use crate::testing::Rehearsal;

/// The clock of a rehearsal starts in 1970, so the pods that it places are newer than this.
fn sample(node: &str, usage: &str) -> String {
    format!(
        "{{apiVersion: metrics.k8s.io/v1beta1, kind: NodeMetrics, metadata: {{name: {node}}}, \
         timestamp: '1969-12-31T23:59:00Z', window: 20s, usage: {{{usage}}}}}"
    )
}

/// Two nodes. On a, a pod that requests half of it has run for long.
fn half_requested() -> Rehearsal {
    let mut cluster = cluster("LoadAware", "");
    cluster.node("a", "", "").node("b", "", "").apply(&format!(
        "{{kind: Pod, metadata: {{name: old}}, spec: {{nodeName: a, {}}}, \
         status: {{phase: Running, startTime: '1969-01-01T00:00:00Z'}}}}",
        requesting("cpu: 2, memory: 4Gi")
    ));
    cluster.pod("new", "", &requesting("cpu: 1, memory: 2Gi"));
    cluster
}

#[test]
fn use_counts_where_it_is_known_and_requests_elsewhere() {
    let mut cluster = half_requested();
    assert_eq!(cluster.scores("new", "LoadAware"), [25, 75]);
    cluster.apply(&sample("a", "cpu: 0, memory: 0")).apply(&sample("b", "cpu: 2000000000n"));
    assert_eq!(cluster.scores("new", "LoadAware"), [75, 50]);
    cluster.delete("NodeMetrics", "a");
    assert_eq!(cluster.scores("new", "LoadAware"), [25, 50]);
}

#[test]
fn pods_newer_than_the_sample_count_by_their_requests() {
    let mut cluster = half_requested();
    cluster.apply(&sample("a", "cpu: 0, memory: 0"));
    cluster.pod("recent", "", &format!("nodeName: a, {}", requesting("cpu: 1, memory: 2Gi")));
    assert_eq!(cluster.scores("new", "LoadAware"), [50, 75]);
}

#[test]
fn an_overloaded_node_still_fits() {
    let mut cluster = half_requested();
    cluster.apply(&sample("a", "cpu: 9, memory: 1Ti")).apply(&sample("b", "cpu: 9, memory: 1Ti"));
    assert_eq!(cluster.scores("new", "LoadAware"), [0, 0]);
}

#[test]
fn cached_scores_follow_the_samples() {
    let mut cluster = half_requested();
    for usage in ["cpu: 0, memory: 0", "cpu: 4, memory: 8Gi"] {
        cluster.apply(&sample("a", usage)).apply(&sample("b", usage));
        cluster.pod("small", "", &requesting("cpu: 10m"));
    }
    cluster.shuffle(1, 300);
}
