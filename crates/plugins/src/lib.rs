//! Built-in plugins of the stowage scheduler.

pub mod cel;
mod coscheduling;
mod default_preemption;
mod volumes;

/// Every built-in plugin.
pub fn registry() -> stowage_framework::Registry {
    let mut registry = stowage_framework::Registry::default();
    volumes::register(&mut registry);
    registry.register("DefaultPreemption", default_preemption::plugin).register("Coscheduling", coscheduling::plugin);
    registry
}
