//! Built-in plugins of the stowage scheduler.

/// Every built-in plugin.
pub fn registry() -> stowage_framework::Registry {
    stowage_framework::Registry::default()
}
