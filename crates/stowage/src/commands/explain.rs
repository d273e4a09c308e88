//! `stowage explain`.

use std::process::ExitCode;

use stowage_framework::Registry;
use stowage_offline::{Judgement, Progress};

use super::Outcome;
use super::offline::Sources;
use super::output::{as_yaml, print, remark};

#[derive(clap::Args)]
pub struct Args {
    /// The pod, as NAMESPACE/NAME or NAME. Without -f, it is looked for in the cluster
    pod: String,
    #[command(flatten)]
    sources: Sources,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    let (settings, progress) = (args.sources.settings(registry)?, Progress::on_terminal());
    let input = args.sources.read(&settings, !args.sources.files.is_empty(), &progress)?;
    let judgement = Judgement::new(input, &settings, &args.pod)?;
    progress.clear();
    remark(judgement.remarks());
    print(|out| match args.output {
        Format::Table => judgement.write_table(out),
        Format::Json => judgement.write_json(out),
        Format::Yaml => as_yaml(out, |json| judgement.write_json(json)),
    })?;
    Ok(ExitCode::SUCCESS)
}
