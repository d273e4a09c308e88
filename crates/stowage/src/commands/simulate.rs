//! `stowage simulate`.

use std::process::ExitCode;

use stowage_framework::Registry;
use stowage_offline::{NodeChoice, Progress, Simulation, WhatIf};

use super::Outcome;
use super::offline::Sources;
use super::output::{as_yaml, print, remark};

const SOME_PENDING: u8 = 3;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["files", "cluster"]).required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Remove the nodes with these labels, or the one of this name, and place their pods again
    #[arg(long, value_name = "SELECTOR")]
    without_nodes: Vec<NodeChoice>,
    /// Find how few copies of this node let everything fit
    #[arg(long, value_name = "NODE")]
    // A list, since for a single value the last of several would silently win.
    add_nodes: Vec<String>,
    /// Exit with 3 if any pod stays pending
    #[arg(long)]
    fail_on_pending: bool,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
    Html,
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    if let [first, second, ..] = &args.add_nodes[..] {
        return Err(format!("--add-nodes is given for both {first} and {second}, and can copy only one node").into());
    }
    let (settings, progress) = (args.sources.settings(registry)?, Progress::on_terminal());
    let input = args.sources.read(&settings, true, &progress)?;
    let what_if = WhatIf { without_nodes: args.without_nodes.clone(), add_nodes: args.add_nodes.first().cloned() };
    let mut simulation = Simulation::new(input, &settings, &what_if)?;
    progress.clear();
    remark(simulation.remarks());
    print(|out| match args.output {
        Format::Table => simulation.write_table(out),
        Format::Json => simulation.write_json(out),
        Format::Yaml => as_yaml(out, |json| simulation.write_json(json)),
        Format::Html => simulation.write_html(out),
    })?;
    let fails = args.fail_on_pending && simulation.pending() > 0;
    // The process is about to end, and freeing a large cluster piece by piece takes a while.
    std::mem::forget(simulation);
    Ok(if fails { SOME_PENDING.into() } else { ExitCode::SUCCESS })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    #[derive(Parser)]
    #[command(args_override_self = true)]
    struct Command {
        #[command(flatten)]
        args: super::Args,
    }

    #[test]
    fn a_second_node_to_add_is_refused() {
        let command = Command::parse_from(["simulate", "-f", "unread.yaml", "--add-nodes", "a", "--add-nodes", "b"]);
        let error = super::execute(&command.args, &crate::registry()).unwrap_err();
        assert_eq!(error.to_string(), "--add-nodes is given for both a and b, and can copy only one node");
    }
}
