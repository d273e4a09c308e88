//! Watches, writers and leader election of the stowage scheduler.

pub mod metrics;
mod review;
pub mod rights;
pub mod serve;
