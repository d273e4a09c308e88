//! `stowage simulate`.

use stowage_framework::Registry;

use super::Outcome;

#[derive(clap::Args)]
pub struct Args {}

pub fn execute(_args: &Args, _registry: &Registry) -> Outcome {
    Err("manifests cannot be read yet".into())
}
