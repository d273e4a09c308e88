//! `stowage config`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use stowage_framework::Registry;

use super::Outcome;
use super::output::{print, tell};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// A KubeSchedulerConfiguration, alone or in a ConfigMap [default: the built-in one]
    file: Option<PathBuf>,
    /// The same, as the other commands take it
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Format::Yaml)]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    let config = Config::load(args.file.as_deref().or(args.config.as_deref()), registry)?;
    tell("warning", &config.warnings);
    let text = match args.output {
        Format::Yaml => serde_saphyr::to_string(&config.effective())?,
        Format::Json => format!("{:#}\n", config.effective()),
    };
    print(|out| out.write_all(text.as_bytes()))?;
    Ok(ExitCode::SUCCESS)
}
