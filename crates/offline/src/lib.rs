//! Manifests in, reports out: the stowage scheduler without a cluster.
//!
//! An [`Input`] gathers objects from files or a cluster. They then pass through what the API server and the
//! controllers would do to them, and go to the same engine that schedules a real cluster: for a [`Simulation`] of
//! every pending pod, or a [`Judgement`] of one, with what to change. Bad input gives an [`Error`] and no answer.

mod admission;
mod binder;
mod claims;
mod cluster;
mod completeness;
mod controllers;
mod copies;
mod disruption;
mod edit;
mod error;
mod gaps;
mod gate;
mod headroom;
mod identity;
mod input;
mod input_pod;
mod int_or_percent;
mod judgement;
mod kinds;
mod limits;
mod more_nodes;
mod news;
mod pod_traits;
mod progress;
mod queue_spec;
mod queues;
mod read;
mod rebalance;
mod records;
mod remake;
mod remarks;
mod remedies;
mod replay;
mod report;
mod rollout;
mod run;
mod selector;
mod simulation;
mod skipped;
mod stored;
mod text;
mod timing;
mod unadmitted;
mod usage;
mod what_if;
mod world;

pub use error::Error;
pub use input::Input;
pub use judgement::{Judgement, Judgements, PodChoice};
pub use progress::Progress;
pub use queues::Queues;
pub use rebalance::{Goal, History, Move, Planner, REBALANCE_TAINT, Rebalance};
pub use remarks::Remarks;
pub use replay::{Jobs, Replay};
pub use selector::NodeChoice;
pub use simulation::Simulation;
pub use text::{count, printable, some_of};
pub use what_if::{Drain, WhatIf};
