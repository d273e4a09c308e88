//! Everything in the stowage scheduler that talks to a cluster. It makes no decision.
//!
//! Data flows one way: a watch decodes objects into events, the driver feeds them to the engine, the writers carry out
//! its commands, and their results come back as events. [`run`] puts these together; [`snapshot`] only lists.

mod backoff;
mod batching;
mod certificate;
mod client;
mod connect;
mod control;
mod decode;
mod discovery;
mod driver;
mod error;
mod extender;
mod handover;
mod in_place;
mod inbox;
mod kube_scheduler;
mod latency;
mod lease;
mod lease_deadline;
mod metrics;
#[cfg(test)]
mod mock;
mod mover;
mod paths;
mod permissions;
mod poll;
mod protobuf;
mod referee;
mod review;
mod run;
mod serve;
mod snapshot;
mod supervisor;
mod watch;
mod write;

pub use client::{AccessError, CallError, PluginError, RateLimit, redact_url};
pub use error::{Error, KubeSchedulerConflict, LeaseLoss, ServeError};
pub use extender::{ExtenderOptions, ExtenderTls};
pub use lease::{Election, Lease};
pub use mover::{Eviction, MarkKeys, Marks, MoveError, Mover, Sibling};
pub use referee::{RefereeOptions, WebhookAddress, WebhookAddressError};
pub use run::{Options, run};
pub use serve::{AccessOptions, KeyPair, SecureOptions, Serving, TlsOptions};
pub use snapshot::{Snapshot, snapshot};
