//! `stowage queues`.

use std::process::ExitCode;

use stowage_framework::Registry;
use stowage_offline::{Progress, Queues};

use super::Outcome;
use super::offline::Sources;
use super::output::{Format, as_yaml, print, remark};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    let (settings, progress) = (args.sources.settings(registry)?, Progress::on_terminal());
    let input = args.sources.read(&settings, !args.sources.files.is_empty(), &progress)?;
    let queues = Queues::new(input, &settings)?;
    progress.clear();
    remark(queues.remarks());
    print(|out| match args.output {
        Format::Table => queues.write_table(out),
        Format::Json => queues.write_json(out),
        Format::Yaml => as_yaml(out, |json| queues.write_json(json)),
    })?;
    Ok(ExitCode::SUCCESS)
}
