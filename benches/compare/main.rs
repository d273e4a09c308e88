//! Times stowage and kube-scheduler on the same workloads, each on a fresh control plane, and checks every placement.
//!
//! Both are measured as whole processes, through Linux's `/proc`. Run it on an otherwise idle machine.

mod checks;
mod crowd;
mod observer;
mod race;
mod referee;
mod report;
mod workloads;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum, value_parser};

use crate::race::Contestant;
use crate::workloads::Workload;

/// More than this might not fit, and the run would never end.
const MOST_PODS_A_NODE: u32 = 60;

/// Times stowage and kube-scheduler side by side. STOWAGE_BIN names another build of stowage.
#[derive(Parser)]
struct Arguments {
    /// The workloads to run [default: all]
    #[arg(value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Leave kube-scheduler out, and print no table
    #[arg(long)]
    alone: bool,
    #[command(flatten)]
    size: Size,
}

#[derive(Clone, Copy, clap::Args)]
struct Size {
    /// Nodes in the cluster, each with one running pod
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(9..=100_000))]
    nodes: u32,
    /// Pods in a backlog
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    pods: u32,
    /// The length of the idle and trickle workloads
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u32).range(1..=3600))]
    seconds: u32,
}

fn main() {
    let Arguments { workloads, alone, size } = Arguments::parse();
    if size.pods.max(size.seconds * workloads::ARRIVALS_A_SECOND) > size.nodes * MOST_PODS_A_NODE {
        let problem = format!("--pods and --seconds may ask for at most {MOST_PODS_A_NODE} pods a node");
        Arguments::command().error(ErrorKind::ValueValidation, problem).exit();
    }
    let workloads = if workloads.is_empty() { Workload::value_variants() } else { &workloads };
    let mut report = report::Report::default();
    let mut tables = Vec::new();
    for &workload in workloads {
        if let Some(table) = with_and_without(workload, size) {
            tables.push(table);
            continue;
        }
        let run = |contestant| {
            let figures = race::run(contestant, workload, size);
            eprintln!("{workload:?}, {contestant:?}: {figures:.3?}");
            figures
        };
        let ours = run(Contestant::Stowage);
        if !alone {
            report.add(workload, &run(Contestant::KubeScheduler), &ours);
        }
    }
    if !alone && workloads.len() > tables.len() {
        println!("{} nodes\n{report}", size.nodes);
    }
    tables.iter().for_each(|table| println!("\n{} nodes\n{table}", size.nodes));
}

/// Runs a workload that sets stowage against itself, if this is one.
fn with_and_without(workload: Workload, size: Size) -> Option<String> {
    match workload {
        Workload::Referee => Some(referee::run(size)),
        Workload::Crowd => Some(crowd::table(&crowd::run(false, size), &crowd::run(true, size)).to_string()),
        _ => None,
    }
}
