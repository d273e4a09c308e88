//! `stowage simulate`.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use stowage_framework::Registry;
use stowage_offline::{Drain, NodeChoice, Progress, Simulation, WhatIf};

use super::Outcome;
use super::offline::Sources;
use super::output::{FormatWithHtml, as_yaml, print, remark, tell};

const SOME_PENDING: u8 = 3;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["files", "cluster"]).required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Remove the nodes with these labels, or the one of this name, and place their pods again
    #[arg(long, value_name = "SELECTOR")]
    without_nodes: Vec<NodeChoice>,
    /// Make the nodes with these labels, or the one of this name, unreachable
    #[arg(long, value_name = "SELECTOR", conflicts_with = "drain")]
    outage: Vec<NodeChoice>,
    /// Drain the nodes with these labels, or the one of this name, as kubectl drain --ignore-daemonsets would
    #[arg(long, value_name = "SELECTOR")]
    drain: Vec<NodeChoice>,
    /// Drain so many nodes together, and bring them back before the next, as an upgrade does
    #[arg(long, value_name = "N", requires = "drain")]
    at_a_time: Option<NonZeroUsize>,
    /// Let the drain delete pods that have no controller
    #[arg(long, requires = "drain")]
    force: bool,
    /// Let the drain evict pods that have an emptyDir
    #[arg(long, requires = "drain")]
    delete_emptydir_data: bool,
    /// Find how few copies of this node let everything fit. Repeat it for several nodes, such as one in each zone
    #[arg(long, value_name = "NODE")]
    add_nodes: Vec<String>,
    /// Find how many more replicas of this workload fit, such as deploy/web, and what runs out first
    #[arg(long, value_name = "KIND/NAME")]
    headroom: Option<String>,
    /// Exit with 3 if a pod that is new, changed or moved stays pending or evicts; for a dump alone, if any is pending
    #[arg(long)]
    fail_on_pending: bool,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = FormatWithHtml::Table)]
    output: FormatWithHtml,
}

impl Args {
    fn what_if(&self) -> WhatIf {
        WhatIf {
            without_nodes: self.without_nodes.clone(),
            outage: self.outage.clone(),
            drain: Drain {
                nodes: self.drain.clone(),
                at_a_time: self.at_a_time,
                force: self.force,
                delete_emptydir_data: self.delete_emptydir_data,
            },
            add_nodes: self.add_nodes.clone(),
            headroom: self.headroom.clone(),
        }
    }
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    let (settings, progress) = (args.sources.settings(registry)?, Progress::on_terminal());
    let input = args.sources.read(&settings, true, &progress)?;
    if args.fail_on_pending {
        input.refuse_empty_paths()?;
    }
    let mut simulation = Simulation::new(input, &settings, &args.what_if())?;
    progress.clear();
    remark(simulation.remarks());
    print(|out| match args.output {
        FormatWithHtml::Table => simulation.write_table(out),
        FormatWithHtml::Json => simulation.write_json(out),
        FormatWithHtml::Yaml => as_yaml(out, |json| simulation.write_json(json)),
        FormatWithHtml::Html => simulation.write_html(out),
    })?;
    let objections = if args.fail_on_pending { simulation.objections() } else { Vec::new() };
    tell("failed", &objections);
    // The process is about to end, and freeing a large cluster piece by piece takes a while.
    std::mem::forget(simulation);
    Ok(if objections.is_empty() { ExitCode::SUCCESS } else { SOME_PENDING.into() })
}
