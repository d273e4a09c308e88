//! The command line.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use stowage_framework::Registry;
use stowage_offline::printable;

use crate::commands::{self, Outcome};
use crate::flags::{self, Flags};

/// A fast, pluggable Kubernetes pod scheduler that decides as kube-scheduler does
#[derive(Parser)]
#[command(name = "stowage", version, args_conflicts_with_subcommands = true, args_override_self = true)]
#[command(after_help = "With flags and no command, as kube-scheduler is started, it is `stowage run`.")]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    pub(crate) flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Schedule the pods of a cluster
    Run(Box<Flags>),
    /// Place every pending pod in some files or a cluster, and change nothing
    Simulate(commands::simulate::Args),
    /// Show why a pod is pending, and what to change
    Explain(commands::explain::Args),
    /// Show what each queue is promised and uses, and who waits in which order
    Queues(commands::queues::Args),
    /// Play jobs through time, and show who would have waited how long
    Replay(commands::replay::Args),
    /// Plan moves of running pods that empty nodes or make room, and with --apply make them
    Rebalance(commands::rebalance::Args),
    /// Check a configuration, and print it with every profile written out
    Config(commands::config::Args),
    /// Print completions for a shell
    Completions(commands::completions::Args),
    /// Print the version
    Version,
}

/// Runs the command on the process's command line, with the plugins in `registry`.
pub fn main(registry: Registry) -> ExitCode {
    dispatch(flags::parse(std::env::args_os()).unwrap_or_else(|error| error.exit()), &registry).unwrap_or_else(
        |error| {
            eprintln!("error: {}", printable(&error.to_string()));
            ExitCode::FAILURE
        },
    )
}

fn dispatch(cli: Cli, registry: &Registry) -> Outcome {
    match cli.command {
        Some(Command::Run(args)) => commands::run::execute(*args, registry),
        Some(Command::Simulate(args)) => commands::simulate::execute(&args, registry),
        Some(Command::Explain(args)) => commands::explain::execute(&args, registry),
        Some(Command::Queues(args)) => commands::queues::execute(&args, registry),
        Some(Command::Replay(args)) => commands::replay::execute(&args, registry),
        Some(Command::Rebalance(args)) => commands::rebalance::execute(&args, registry),
        Some(Command::Config(args)) => commands::config::execute(&args, registry),
        Some(Command::Completions(args)) => commands::completions::execute(&args, Cli::command()),
        Some(Command::Version) => commands::version::execute(&Cli::command()),
        None => commands::run::execute(cli.flags, registry),
    }
}
