//! What `simulate` and `explain` have in common: where the objects and the settings come from.

use std::error::Error;
use std::path::PathBuf;

use stowage_engine::Settings;
use stowage_framework::Registry;
use stowage_offline::{Input, Progress};

use super::output::tell;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Sources {
    /// A file or folder of manifests, in YAML or JSON, or - for standard input. Later objects replace earlier ones
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Read the cluster first, with your kubeconfig's permissions. Nothing is written to it
    #[arg(long)]
    pub cluster: bool,
    /// The kubeconfig for the cluster [default: as for kubectl]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of whatever names none [default: the context's, or "default" without a cluster]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// A KubeSchedulerConfiguration. Its kubeconfig and its extenders are not used
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Picks among nodes of equal score
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Sources {
    pub fn settings(&self, registry: &Registry) -> Result<Settings, Box<dyn Error>> {
        let config = Config::load(self.config.as_deref(), registry)?;
        tell("warning", &config.warnings);
        Ok(Settings { seed: self.seed, ..config.settings() })
    }

    /// Reads the cluster, if asked to or if there is no file, and then the files. Unless there are `new_pods` to make,
    /// the cluster's workloads are left out.
    pub fn read<'a>(
        &self,
        settings: &Settings,
        new_pods: bool,
        progress: &'a Progress,
    ) -> Result<Input<'a>, Box<dyn Error>> {
        self.read_into(Input::new(settings, progress), new_pods)
    }

    /// The same, into an `input` that is still empty.
    pub fn read_into<'a>(&self, mut input: Input<'a>, new_pods: bool) -> Result<Input<'a>, Box<dyn Error>> {
        if self.cluster || self.files.is_empty() {
            let mut added = Ok(());
            let apis = input.apis(new_pods);
            let snapshot =
                stowage_cluster::snapshot(self.kubeconfig.as_deref(), self.context.as_deref(), &apis, |api, json| {
                    if added.is_ok() {
                        added = input.add_listed(api, json);
                    }
                })?;
            added?;
            snapshot.unavailable.into_iter().for_each(|(api, cause)| input.add_unavailable(*api, cause));
            input.use_namespace(&snapshot.namespace);
        } else if self.kubeconfig.is_some() || self.context.is_some() {
            return Err("with -f, --kubeconfig and --context have no effect unless you add --cluster".into());
        }
        if let Some(namespace) = &self.namespace {
            input.use_namespace(namespace);
        }
        self.files.iter().try_for_each(|path| input.read_path(path))?;
        Ok(input)
    }
}
