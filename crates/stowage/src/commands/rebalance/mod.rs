//! `stowage rebalance`.

mod apply;
mod moving;

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use stowage_engine::Settings;
use stowage_framework::Registry;
use stowage_model::decode::GoDuration;
use stowage_offline::{Goal, History, Input, NodeChoice, Planner, Progress, Rebalance};

use super::Outcome;
use super::offline::Sources;
use super::output::{FormatWithHtml, as_yaml, print, remark};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").args(["files", "cluster"]).required(true).multiple(true))]
#[command(mut_arg("cluster", |arg| arg.help("Read the cluster first, with your kubeconfig's permissions")))]
#[command(mut_arg("seed", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Move pods only off the nodes with these labels, or the one of this name
    #[arg(long, value_name = "SELECTOR")]
    nodes: Vec<NodeChoice>,
    /// Instead of emptying nodes, make room for this pending pod and its gang
    #[arg(long = "for", value_name = "NAMESPACE/POD")]
    room_for: Option<String>,
    /// Move at most so many pods
    #[arg(long, value_name = "N")]
    max_moves: Option<usize>,
    /// Make the moves, by evicting pods. Nothing is written to the cluster without this
    #[arg(long, requires = "cluster", conflicts_with = "files")]
    apply: bool,
    /// With --apply, how long to wait for a disruption budget, and then for a replacement to be ready
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
    /// The form of the plan
    #[arg(short, long, value_enum, default_value_t = FormatWithHtml::Table)]
    output: FormatWithHtml,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(GoDuration(duration)) if !duration.is_zero() => Ok(duration),
        _ => Err("write a time above zero, such as 90s or 10m"),
    }
}

impl Args {
    fn goal(&self) -> Goal {
        Goal { nodes: self.nodes.clone(), room_for: self.room_for.clone(), max_moves: self.max_moves }
    }

    /// Reads the cluster or the files, as they now are.
    fn look<'a>(
        &self,
        settings: &'a Settings,
        history: &mut History,
        progress: &'a Progress,
    ) -> Result<Planner<'a>, Box<dyn Error>> {
        let input = self.sources.read_into(Input::for_moves(settings, progress), !self.sources.files.is_empty())?;
        Ok(Planner::new(input, settings, history)?)
    }

    fn print(&self, plan: &Rebalance) -> std::io::Result<()> {
        remark(plan.remarks());
        print(|out| match self.output {
            FormatWithHtml::Table => plan.write_table(out),
            FormatWithHtml::Json => plan.write_json(out),
            FormatWithHtml::Yaml => as_yaml(out, |json| plan.write_json(json)),
            FormatWithHtml::Html => plan.write_html(out),
        })
    }
}

pub fn execute(args: &Args, registry: &Registry) -> Outcome {
    let (settings, progress) = (args.sources.settings(registry)?, Progress::on_terminal());
    let mut history = History::default();
    let mut planner = args.look(&settings, &mut history, &progress)?;
    let plan = planner.plan(&args.goal())?;
    progress.clear();
    args.print(&plan)?;
    if args.apply {
        drop(planner);
        apply::apply(plan, args, &settings, history)?;
    } else {
        // The process is about to end, and freeing a large cluster piece by piece takes a while.
        std::mem::forget(planner);
    }
    Ok(ExitCode::SUCCESS)
}
