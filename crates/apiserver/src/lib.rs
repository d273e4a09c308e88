//! An in-memory API server with a clock, to run the scheduler's engine without a cluster.
//!
//! The engine cannot tell it from a real one, so simulations, tests and benchmarks take the paths that `stowage run`
//! takes. There are three layers:
//!
//! - A [`Store`] keeps the objects, gives them versions, and records what a watch would show.
//! - A [`Server`] answers the engine's commands, and plays the kubelets and the controllers that a scheduler waits for.
//! - A [`Sandbox`] connects an engine to a server, with no delay and no fault.
//!
//! To play faults, drive a [`Server`] by hand: its replies, its watch events and its controllers' work can each be
//! held back, reordered or dropped.

mod controllers;
mod error;
mod requests;
mod sandbox;
mod server;
mod store;
#[cfg(test)]
mod tests;

pub use controllers::devices::unreserve;
pub use controllers::kubelet::Lifetime;
pub use controllers::volumes::{mark_claim_bound, mark_volume_bound};
pub use error::Error;
pub use sandbox::{Observer, Sandbox};
pub use server::Server;
pub use store::{Change, Store, StoredObject};
