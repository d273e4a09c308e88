//! The commands, each with its arguments and a function that carries it out.

pub mod completions;
pub mod config;
pub mod explain;
mod offline;
mod output;
pub mod queues;
pub mod rebalance;
pub mod replay;
pub mod run;
pub mod simulate;
pub mod version;

/// The exit status, or an error to print before exiting with 1.
pub type Outcome = Result<std::process::ExitCode, Box<dyn std::error::Error>>;
