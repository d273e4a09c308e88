//! `stowage explain`.

use std::process::ExitCode;

use stowage_framework::Registry;
use stowage_offline::{Judgement, Judgements, PodChoice, Progress};

use super::Outcome;
use super::offline::Sources;
use super::output::{Format, as_yaml, print, remark};

#[derive(clap::Args)]
pub struct Args {
    /// NAME, NAMESPACE/NAME or pod/NAME, or a workload such as deploy/NAME or job/NAME. Without -f, it is looked for
    /// in the cluster [default: all pending pods]
    pod: Option<String>,
    /// Explain the pending pods of all namespaces
    #[arg(short = 'A', long, conflicts_with = "pod")]
    all_namespaces: bool,
    /// Explain the pending pods with these labels
    #[arg(short = 'l', long, conflicts_with = "pod")]
    selector: Option<String>,
    /// Show the pod's equivalence class, and which cached results it shares with other pods
    #[arg(long, requires = "pod")]
    show_class: bool,
    #[command(flatten)]
    sources: Sources,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    let (settings, progress) = (args.sources.settings(registry)?, Progress::on_terminal());
    let new_pods = !args.sources.files.is_empty() || args.pod.as_deref().is_some_and(Judgement::needs_workloads);
    let input = args.sources.read(&settings, new_pods, &progress)?;
    if let Some(pod) = &args.pod {
        let judgement = Judgement::new(input, &settings, pod)?;
        progress.clear();
        remark(judgement.remarks());
        print(|out| match args.output {
            Format::Table if args.show_class => judgement.write_table(out).and_then(|()| judgement.write_class(out)),
            Format::Table => judgement.write_table(out),
            Format::Json => judgement.write_json(out),
            Format::Yaml => as_yaml(out, |json| judgement.write_json(json)),
        })?;
    } else {
        let choice = PodChoice { all_namespaces: args.all_namespaces, selector: args.selector.clone() };
        let judgements = Judgements::new(input, &settings, &choice)?;
        progress.clear();
        remark(judgements.remarks());
        print(|out| match args.output {
            Format::Table => judgements.write_table(out),
            Format::Json => judgements.write_json(out),
            Format::Yaml => as_yaml(out, |json| judgements.write_json(json)),
        })?;
    }
    Ok(ExitCode::SUCCESS)
}
