//! Clusters and backlogs for the benchmarks.

mod cluster;
pub mod fixtures;
pub mod sharing;
pub mod workloads;

pub use cluster::Cluster;
