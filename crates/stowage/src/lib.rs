//! A fast, pluggable Kubernetes pod scheduler that decides as kube-scheduler does.

mod cli;
mod commands;
pub mod config;
mod flags;
mod logging;

pub use cli::main;
pub use stowage_plugins::registry;
