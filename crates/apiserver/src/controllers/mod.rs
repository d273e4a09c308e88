//! The parts of a cluster that a scheduler waits for. Each looks at the store afresh, so it may act late or twice.

pub(crate) mod devices;
mod json;
pub(crate) mod kubelet;
pub(crate) mod volumes;
