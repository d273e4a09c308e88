//! Benchmarks of the stowage scheduler.
