//! `stowage replay`.

use std::error::Error;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use stowage_framework::Registry;
use stowage_offline::{Input, Jobs, Progress, Replay};

use super::Outcome;
use super::offline::Sources;
use super::output::{FormatWithHtml, as_yaml, print, remark};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["files", "cluster"]).required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// A CSV of jobs to add, with the columns arrival, duration, gpus, cpu, memory, members and queue
    #[arg(long, value_name = "FILE")]
    // A list, since for a single value the last of several would silently win.
    jobs: Vec<PathBuf>,
    /// The resource in which to give sizes and work [default: the scarcest]
    #[arg(long, value_name = "NAME")]
    resource: Option<String>,
    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = FormatWithHtml::Table)]
    output: FormatWithHtml,
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    let is_csv = |path: &&PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
    if let Some(path) = args.sources.files.iter().find(is_csv) {
        return Err(format!("-f is for manifests: pass a CSV of jobs as --jobs {}", path.display()).into());
    }
    let mut jobs = Jobs::default();
    for path in &args.jobs {
        read_jobs(path, &mut jobs)?;
    }
    let (settings, progress) = (args.sources.settings(registry)?, Progress::on_terminal());
    let input = args.sources.read_into(Input::for_replay(&settings, &progress), true)?;
    let mut replay = Replay::new(input, jobs, &settings)?;
    progress.clear();
    if let Some(resource) = &args.resource {
        replay.measure_in(resource)?;
    }
    remark(replay.remarks());
    print(|out| match args.output {
        FormatWithHtml::Table => replay.write_table(out),
        FormatWithHtml::Json => replay.write_json(out),
        FormatWithHtml::Yaml => as_yaml(out, |json| replay.write_json(json)),
        FormatWithHtml::Html => replay.write_html(out),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn read_jobs(path: &Path, jobs: &mut Jobs) -> Result<(), Box<dyn Error>> {
    if path == Path::new("-") {
        return Ok(jobs.read("standard input", std::io::stdin().lock())?);
    }
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| format!("{name}: {error}"))?;
    Ok(jobs.read(&name, file)?)
}
