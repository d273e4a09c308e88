//! The command line.

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use stowage_framework::Registry;
use stowage_offline::printable;

use crate::commands::{self, Outcome};

/// A fast, pluggable Kubernetes pod scheduler that decides as kube-scheduler does
#[derive(Parser)]
#[command(name = "stowage", version, arg_required_else_help = true, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Schedule the pods of a cluster
    Run(commands::run::Args),
    /// Place every pending pod in some files or a cluster, and change nothing
    Simulate(commands::simulate::Args),
}

/// Runs the command on the process's command line, with the plugins in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    dispatch(Cli::parse(), &registry).unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&error.to_string()));
        ExitCode::FAILURE
    })
}

fn dispatch(cli: Cli, registry: &Registry) -> Outcome {
    match cli.command {
        Some(Command::Run(args)) => commands::run::execute(args, registry),
        Some(Command::Simulate(args)) => commands::simulate::execute(&args, registry),
        None => Err("no command was given: see `stowage --help`".into()),
    }
}
