//! The caches, queue and scheduling cycle of the stowage scheduler.
