//! Everything in the stowage scheduler that talks to a cluster. It makes no decision.
//!
//! Data flows one way: a watch decodes objects into events, the driver feeds them to the engine, the writers carry out
//! its commands, and their results come back as events. [`run`] puts these together; [`snapshot`] only lists.

mod backoff;
mod client;
mod control;
mod discovery;
mod driver;
mod error;
mod extender;
mod lease;
mod metrics;
#[cfg(test)]
mod mock;
mod paths;
mod review;
mod rights;
mod run;
mod serve;
mod snapshot;
mod supervisor;
mod watch;
mod write;

pub use client::RateLimit;
pub use error::Error;
pub use extender::{ExtenderOptions, ExtenderTls};
pub use lease::{Election, Lease};
pub use rights::Rival;
pub use run::{Options, run};
pub use serve::{AccessOptions, KeyPair, SecureOptions, ServeError, Serving, TlsOptions};
pub use snapshot::{Snapshot, snapshot};
