//! Clusters and backlogs for the benchmarks.

mod cluster;
pub mod workloads;

pub use cluster::Cluster;
