//! Built-in plugins of the stowage scheduler.
