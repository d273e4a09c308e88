//! Compact, immutable Kubernetes objects for the stowage scheduler.
