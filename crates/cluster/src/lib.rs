//! Watches, writers and leader election of the stowage scheduler.
