//! Manifests in, reports out: the stowage scheduler without a cluster.

mod text;

pub use text::printable;
