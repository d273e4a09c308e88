//! The plugins that run unless a configuration says otherwise.

use serde_json::{Value, json};
use stowage_framework::{PluginError, Point, Profile, Registry};

/// The default `multiPoint` list, with the weights of scores. Its order is the order of filters.
pub const DEFAULTS: [(&str, i32); 24] = [
    ("SchedulingGates", 1),
    ("PrioritySort", 1),
    ("NodeUnschedulable", 1),
    ("NodeName", 1),
    ("TaintToleration", 3),
    ("NodeAffinity", 2),
    ("NodePorts", 1),
    ("NodeResourcesFit", 1),
    ("VolumeRestrictions", 1),
    ("NodeVolumeLimits", 1),
    ("VolumeBinding", 1),
    ("VolumeZone", 1),
    ("PodTopologySpread", 2),
    ("InterPodAffinity", 2),
    ("DynamicResources", 2),
    ("DefaultPreemption", 1),
    ("NodeResourcesBalancedAllocation", 1),
    ("ImageLocality", 1),
    // Heavy enough to outweigh all other scores together.
    ("PlannedNode", 1000),
    ("DefaultBinder", 1),
    ("NodeDeclaredFeatures", 1),
    ("Coscheduling", 1),
    ("FairShare", 1),
    ("Backfill", 1),
];

/// A profile of the default plugins, made without a configuration file. `args` maps a plugin's name to its arguments,
/// and one that is not among the defaults is enabled after them.
pub fn default_profile(name: &str, registry: &Registry, args: &Value) -> Result<Profile, PluginError> {
    let named = args.as_object().into_iter().flat_map(|args| args.keys());
    let added = named.filter(|name| DEFAULTS.iter().all(|(known, _)| known != name)).map(|name| (name.as_str(), 1));
    let mut profile = Profile::new(name);
    for (name, weight) in DEFAULTS.into_iter().chain(added) {
        let plugin = registry.make(name, args.get(name).unwrap_or(&json!({})));
        let plugin = plugin.ok_or_else(|| PluginError::Unknown(name.into()))??;
        Point::ALL.into_iter().try_for_each(|point| profile.enable(point, name, &plugin, weight))?;
    }
    Ok(profile)
}
