//! `stowage version`, which is how kubectl spells `--version`.

use std::io::Write;
use std::process::ExitCode;

use super::Outcome;
use super::output::print;

pub fn execute(command: &clap::Command) -> Outcome {
    print(|out| out.write_all(command.render_version().as_bytes()))?;
    Ok(ExitCode::SUCCESS)
}
