//! `stowage replay`.

use std::process::ExitCode;

use stowage_framework::Registry;
use stowage_offline::{Input, Progress, Replay};

use super::Outcome;
use super::offline::Sources;
use super::output::{print, remark};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["files", "cluster"]).required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Format::Json)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    let (settings, progress) = (args.sources.settings(registry)?, Progress::on_terminal());
    let input = args.sources.read_into(Input::for_replay(&settings, &progress), true)?;
    let replay = Replay::new(input, &settings)?;
    progress.clear();
    remark(replay.remarks());
    print(|out| match args.output {
        Format::Json => replay.write_json(out),
    })?;
    Ok(ExitCode::SUCCESS)
}
