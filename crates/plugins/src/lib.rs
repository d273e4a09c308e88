//! Built-in plugins of the stowage scheduler.

mod backfill;
mod cel;
mod coscheduling;
mod default_binder;
mod default_preemption;
mod defaults;
mod dynamic_resources;
mod expressions;
mod fair_share;
mod fragmentation;
mod image_locality;
mod inter_pod_affinity;
mod load_aware;
mod node_affinity;
mod node_declared_features;
mod node_name;
mod node_ports;
mod node_unschedulable;
mod planned_node;
mod priority_sort;
mod resources;
mod scheduling_gates;
#[cfg(test)]
mod shortcut_tests;
mod taint_toleration;
mod topology_spread;
mod volumes;
#[cfg(test)]
mod world;

use std::time::{Duration, SystemTime};

pub use default_preemption::LowerPriority;
pub use defaults::{DEFAULTS, default_profile};
pub use planned_node::EXPECTED_OWNER_LABEL;
use stowage_framework::{KeyRange, MAX_SCORE, Registry};

/// Every built-in plugin.
pub fn registry() -> Registry {
    let mut registry = Registry::default();
    registry.register("Backfill", backfill::plugin);
    registry.register("Coscheduling", coscheduling::plugin);
    registry.register("DefaultBinder", default_binder::plugin);
    registry.register("DefaultPreemption", default_preemption::plugin);
    registry.register(dynamic_resources::NAME, dynamic_resources::plugin);
    registry.register("Expressions", expressions::plugin);
    registry.register("FairShare", fair_share::plugin);
    registry.register("Fragmentation", fragmentation::plugin);
    registry.register("ImageLocality", image_locality::plugin);
    registry.register("InterPodAffinity", inter_pod_affinity::plugin);
    registry.register("LoadAware", load_aware::plugin);
    registry.register("NodeAffinity", node_affinity::plugin);
    registry.register("NodeDeclaredFeatures", node_declared_features::plugin);
    registry.register("NodeName", node_name::plugin);
    registry.register("NodePorts", node_ports::plugin);
    registry.register("NodeResourcesBalancedAllocation", resources::balanced_allocation);
    registry.register("NodeResourcesFit", resources::fit);
    registry.register("NodeUnschedulable", node_unschedulable::plugin);
    registry.register("PlannedNode", planned_node::plugin);
    registry.register("PodTopologySpread", topology_spread::plugin);
    registry.register("PrioritySort", priority_sort::plugin);
    registry.register("SchedulingGates", scheduling_gates::plugin);
    registry.register("TaintToleration", taint_toleration::plugin);
    volumes::register(&mut registry);
    registry
}

/// The arguments of a plugin that takes none. Any that are given are refused by name.
#[derive(Debug, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoArgs {}

/// Scales keys that are not negative so that the greatest scores 100. If all are 0, so are the scores.
fn share_of_best(key: i32, range: KeyRange) -> i32 {
    (i64::from(MAX_SCORE) * i64::from(key)).checked_div(range.max.into()).unwrap_or(0) as i32
}

/// A timestamp of the model as a time. One before 1970 counts as 1970.
fn unix_time(seconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.max(0).unsigned_abs())
}
