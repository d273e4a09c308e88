//! Manifests in, reports out: the stowage scheduler without a cluster.
