//! The figures side by side, as a Markdown table.

use std::fmt;

use clap::ValueEnum;
use comfy_table::{Table, presets};

use crate::race::Figures;
use crate::workloads::Workload;

#[derive(Default)]
pub struct Report(Vec<[String; 5]>);

impl Report {
    pub fn add(&mut self, workload: Workload, peer: &Figures, ours: &Figures) {
        let name = workload.to_possible_value().expect("a name").get_name().to_owned();
        let unit = match workload {
            Workload::Idle => "an update",
            Workload::Start | Workload::StartUnelected => "a start",
            _ => "a pod",
        };
        let mut row = |measure: &str, more_is_better: bool, read: fn(&Figures) -> Option<f64>| {
            if let (Some(peer), Some(ours)) = (read(peer), read(ours)) {
                let gain = if more_is_better { ours / peer } else { peer / ours };
                self.0.push([name.clone(), measure.to_owned(), rounded(peer), rounded(ours), rounded(gain)]);
            }
        };
        row(&format!("CPU ms {unit}"), false, |figures| Some(figures.cpu_ms));
        row("pods a second", true, |figures| figures.pods_a_second);
        row("median ms from creation", false, |figures| Some(figures.wait?.median_ms));
        row("99th percentile ms from creation", false, |figures| Some(figures.wait?.p99_ms));
        row("median ms from the request", false, |figures| Some(figures.wait_from_request?.median_ms));
        row("99th percentile ms from the request", false, |figures| Some(figures.wait_from_request?.p99_ms));
        row("events", true, |figures| Some(figures.events).filter(|events| *events > 0.0));
        row("peak MiB", false, |figures| Some(figures.peak_mib));
        row(&format!("API server's CPU ms {unit}"), false, |figures| Some(figures.server_cpu_ms));
    }
}

/// A row of [`side_by_side`]: what it measures, and how that is read from one run's figures.
pub type Row<F> = (&'static str, fn(&F) -> Option<f64>);

/// Two runs of stowage, without `what` and with it, as a Markdown table.
pub fn side_by_side<F>(what: &str, runs: [&F; 2], rows: &[Row<F>]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Measure", &format!("Without {what}"), "With it"]);
    for (measure, read) in rows {
        let [without, with] = runs.map(|figures| read(figures).map(rounded).unwrap_or_default());
        table.add_row([(*measure).to_owned(), without, with]);
    }
    table
}

pub fn mean<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    runs.iter().map(figure).sum::<f64>() / runs.len() as f64
}

/// To three significant digits, or whole.
pub fn rounded(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(["Workload", "Measure", "kube-scheduler", "stowage", "Times better"]).add_rows(&self.0);
        table.fmt(f)
    }
}
