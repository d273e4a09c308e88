//! Measures how much of a cluster's GPUs each profile puts to work, on a trace that the user supplies.

mod trace;

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use clap::{Parser, value_parser};
use comfy_table::{Table, presets};
use serde_json::{Value, json};
use stowage_e2e::{repository, stowage_binary};

use crate::trace::{Node, Pod};

/// Shuffles a list of pods, repeats it until they ask for all the GPUs, and has `stowage simulate` place them with each
/// profile. The lists have the columns of Alibaba's cluster-trace-gpu-v2023. STOWAGE_BIN names another build of stowage.
#[derive(Parser)]
struct Arguments {
    /// A CSV file with the columns sn, cpu_milli, memory_mib, gpu and model
    nodes: PathBuf,
    /// CSV files with the columns cpu_milli, memory_mib, num_gpu, gpu_milli and gpu_spec
    #[arg(required = true)]
    pods: Vec<PathBuf>,
    /// A further configuration to measure
    #[arg(long)]
    config: Vec<PathBuf>,
    /// How many shuffles to take the mean of
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    shuffles: u32,
}

/// Percentages of all GPUs.
#[derive(Clone, Copy, Default)]
struct Figures {
    in_use: f64,
    /// Those on nodes that no pod has taken a GPU of, when half have been asked for.
    on_whole_nodes: f64,
}

fn main() -> ExitCode {
    match compare(Arguments::parse()) {
        Ok(table) => println!("Percent of GPUs in use (and on whole nodes at half load)\n{table}"),
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn compare(arguments: Arguments) -> Result<Table, Box<dyn Error>> {
    let nodes = trace::nodes(&arguments.nodes)?;
    let lists: Vec<_> = arguments.pods.iter().map(|path| trace::pods(path)).collect::<Result<_, _>>()?;
    let shipped = ["packing", "gpu-packing"].map(|name| repository(&format!("config/profiles/{name}.yaml")));
    let stem = |path: &Path| path.file_stem().unwrap_or_default().display().to_string();
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Profile".to_owned()].into_iter().chain(arguments.pods.iter().map(|path| stem(path))));
    for config in [None].into_iter().chain(shipped.iter().chain(&arguments.config).map(|path| Some(&**path))) {
        let mut row = vec![config.map_or_else(|| "defaults".to_owned(), stem)];
        for listed in &lists {
            let mut mean = Figures::default();
            for seed in 0..arguments.shuffles {
                let figures = measure(&nodes, &arrivals(listed, supply(&nodes), seed), config)?;
                mean.in_use += figures.in_use / f64::from(arguments.shuffles);
                mean.on_whole_nodes += figures.on_whole_nodes / f64::from(arguments.shuffles);
            }
            row.push(format!("{:.1} ({:.0})", mean.in_use, mean.on_whole_nodes));
        }
        table.add_row(row);
    }
    Ok(table)
}

fn supply(nodes: &[Node]) -> u64 {
    nodes.iter().map(Node::supply).sum()
}

/// One shuffle of the list after another, for as long as `supply` covers them.
fn arrivals(listed: &[Pod], supply: u64, seed: u32) -> Vec<&Pod> {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let shuffles = std::iter::repeat_with(|| {
        let mut pods = Vec::from_iter(listed);
        rng.shuffle(&mut pods);
        pods
    });
    let mut asked = 0;
    let is_covered = |pod: &&Pod| {
        asked += pod.demand();
        asked <= supply
    };
    shuffles.flatten().take_while(is_covered).collect()
}

fn measure(nodes: &[Node], pods: &[&Pod], config: Option<&Path>) -> Result<Figures, Box<dyn Error>> {
    let answer = simulate(trace::objects(nodes, pods), config)?;
    let placements = answer["pods"].as_array().into_iter().flatten();
    let node_of: HashMap<_, _> = placements.filter_map(|it| it["pod"].as_str().zip(it["node"].as_str())).collect();
    let supply = supply(nodes);
    let (mut asked, mut in_use, mut touched) = (0, 0, HashSet::new());
    for (turn, pod) in pods.iter().enumerate().filter(|(_, pod)| pod.demand() > 0) {
        asked += pod.demand();
        if let Some(node) = node_of.get(format!("default/{}", trace::pod_name(turn)).as_str()) {
            in_use += pod.demand();
            touched.extend((asked <= supply / 2).then_some(*node));
        }
    }
    let whole = nodes.iter().filter(|node| !touched.contains(node.name.as_str())).map(Node::supply).sum();
    let percent = |part: u64| 100.0 * part as f64 / supply as f64;
    Ok(Figures { in_use: percent(in_use), on_whole_nodes: percent(whole) })
}

fn simulate(items: Vec<Value>, config: Option<&Path>) -> Result<Value, Box<dyn Error>> {
    let mut command = Command::new(stowage_binary());
    command.args(["simulate", "-f", "-", "-o", "json"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    if let Some(config) = config {
        command.arg("--config").arg(config);
    }
    let mut child = command.spawn()?;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let written = child.stdin.take().ok_or("no pipe to stowage")?.write_all(list.to_string().as_bytes());
    let output = child.wait_with_output()?;
    if !output.status.success() {
        return Err(format!("stowage simulate failed: {}", output.status).into());
    }
    written?;
    Ok(serde_json::from_slice(&output.stdout)?)
}
