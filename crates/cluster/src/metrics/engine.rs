//! The engine's own counts. They are gathered only for a scrape, so they cost a pod nothing.

use std::fmt;
use std::time::{Duration, SystemTime};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use stowage_engine::Stats;
use tokio::sync::{Notify, watch};

/// After this a scrape makes do with the counts of the one before, so that a stuck engine hides no other series.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Passes a scrape's request for counts to the engine's thread, and the counts back.
#[derive(Debug, Default)]
pub(crate) struct EngineCounts {
    wanted: Notify,
    latest: watch::Sender<Stats>,
}

impl EngineCounts {
    /// Asks for fresh counts, and waits for them.
    pub(crate) async fn refresh(&self) {
        let mut latest = self.latest.subscribe();
        self.wanted.notify_one();
        tokio::time::timeout(TIMEOUT, latest.changed()).await.ok();
    }

    /// Waits until a scrape asks for counts.
    pub(crate) async fn wanted(&self) {
        self.wanted.notified().await;
    }

    pub(crate) fn publish(&self, stats: Stats) {
        self.latest.send_replace(stats);
    }
}

impl Collector for EngineCounts {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let stats = self.latest.borrow().clone();
        encode_counters(&stats, &mut encoder)?;
        encode_gauges(&stats, &mut encoder)?;
        encode_labelled_gauges(&stats, &mut encoder)
    }
}

fn encode_counters(Stats { totals, .. }: &Stats, encoder: &mut DescriptorEncoder) -> fmt::Result {
    for (name, value, help) in [
        ("scheduler_preemption_attempts", totals.preemption_attempts, "Times that preemption was tried."),
        ("stowage_preemption_victims", totals.victims, "Pods evicted."),
        ("stowage_column_hits", totals.column_hits, "Uses of a cached column."),
        ("stowage_column_misses", totals.column_misses, "Columns worked out for all nodes."),
        ("stowage_column_evictions", totals.column_evictions, "Columns dropped to keep within the budget."),
        ("stowage_cache_disagreements", totals.disagreements, "Cached answers that the plain path overruled."),
        ("stowage_expired_assumptions", totals.expiries, "Assumed pods that passed their deadline unconfirmed."),
        ("stowage_collisions", totals.collisions, "Nodes over-committed by our binding and another's together."),
        ("stowage_audits", totals.audits, "Whole passes of the audit."),
        ("stowage_audit_repairs", totals.audit_repairs, "Differences that the audit found and repaired."),
        ("stowage_plugin_panics", totals.plugin_panics, "Panics of plugins."),
    ] {
        let mut counter = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        counter.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
    }
    Ok(())
}

fn encode_gauges(stats: &Stats, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let longest_wait = stats.oldest_gang_since.map_or(0, |since| now.saturating_sub(since).as_secs() as usize);
    for (name, value, help) in [
        ("stowage_waiting_gangs", stats.waiting_gangs, "Gangs that were tried and cannot start."),
        ("stowage_longest_gang_wait_seconds", longest_wait, "How long the oldest of those gangs has waited."),
        (
            "stowage_unknown_bindings",
            stats.unknown_bindings,
            "Pods that hold capacity for a binding that may yet land.",
        ),
        ("stowage_approvals", stats.approvals, "Other schedulers' writes for which the referee holds capacity."),
        ("stowage_parked_classes", stats.parked_classes, "Classes of refused or held pods."),
        ("stowage_nominations", stats.nominations, "Pods with a nominated node."),
        ("stowage_objects", stats.objects, "Objects kept for plugins."),
        ("stowage_columns", stats.columns, "Columns in the equivalence cache."),
        ("stowage_column_bytes", stats.column_bytes, "The size of those columns."),
        ("stowage_index_entries", stats.index_entries, "Entries in the tables that grow with the pods seen."),
    ] {
        encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))?;
    }
    Ok(())
}

fn encode_labelled_gauges(stats: &Stats, encoder: &mut DescriptorEncoder) -> fmt::Result {
    let Stats { active, backoff, unschedulable, gated, nodes, placed_pods, assumed_pods, .. } = *stats;
    let queues = [("active", active), ("backoff", backoff), ("unschedulable", unschedulable), ("gated", gated)];
    let sizes = [("nodes", nodes), ("pods", placed_pods), ("assumed_pods", assumed_pods)];
    for (name, label, values, help) in [
        ("scheduler_pending_pods", "queue", queues.as_slice(), "Pods that wait, by what for."),
        ("scheduler_cache_size", "type", sizes.as_slice(), "Nodes and pods in the scheduler cache."),
    ] {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for &(kind, value) in values {
            family.encode_family(&[(label, kind)])?.encode_gauge(&(value as i64))?;
        }
    }
    Ok(())
}
