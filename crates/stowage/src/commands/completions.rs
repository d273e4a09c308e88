//! `stowage completions`: prints completions for a shell.

use std::io::Write;
use std::process::ExitCode;

use clap_complete::Shell;

use super::Outcome;
use super::output::print;

#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

pub fn execute(args: &Args, mut command: clap::Command) -> Outcome {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "stowage", &mut script);
    print(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}
