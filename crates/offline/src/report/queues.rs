//! The queues and the waiting units, for a terminal and for programs.

use std::io::{self, Write};

use serde_json::{Value, json};
use stowage_framework::QueueReport;
use stowage_model::{Amount, Quantity, Resource, Resources, named_in, readable};

use super::terminal::{line, table};
use crate::Queues;
use crate::queues::Waiting;
use crate::text::{count, grouped, period, some_of, without_post_filter_text};

const MOST_QUEUE_ROWS: usize = 500;
const MOST_UNITS: usize = 50;

impl Queues {
    /// Writes the answer for a terminal.
    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let headings = ["QUEUE", ">WEIGHT", ">SHARE", "RESOURCE", ">GUARANTEE", ">LIMIT", ">USED", ">WAITING"];
        let rows: Vec<_> = self.tree.iter().flat_map(queue_rows).collect();
        table(out, &headings, rows.into_iter(), MOST_QUEUE_ROWS)?;
        let faults: Vec<_> = self.tree.iter().filter_map(|queue| Some((&queue.name, queue.fault.as_ref()?))).collect();
        let faults = faults.iter().map(|(name, fault)| vec![name.to_string(), (*fault).clone()]);
        table(out, &["UNUSABLE", "CAUSE"], faults, MOST_QUEUE_ROWS)?;

        let headings = [">#", "WAITING", "QUEUE", ">PODS", ">WAITED", "STARTS", "HOLDS"];
        table(out, &headings, self.waiting.iter().map(unit_row), MOST_UNITS)?;
        self.write_causes(out)?;
        let pods = self.waiting.iter().map(|waiting| waiting.unit.pods.len()).sum();
        line(out, format_args!("{}, and {}.", count(self.tree.len(), "queue"), count(pods, "pending pod")))
    }

    /// Causes are too long for a column, and many units share one.
    fn write_causes(&self, out: &mut impl Write) -> io::Result<()> {
        let shown = self.waiting.iter().take(MOST_UNITS);
        let causes = shown.filter_map(|it| Some((without_post_filter_text(it.unit.cause.as_deref()?), it.position)));
        let mut causes = grouped(causes);
        causes.sort_by_key(|(_, positions)| positions[0]);
        for (cause, positions) in causes {
            let positions = some_of(positions.iter().map(|position| format!("#{position}")), MOST_UNITS);
            line(out, format_args!("{positions}: {cause}"))?;
            writeln!(out)?;
        }
        Ok(())
    }

    /// Writes the answer as JSON.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let answer = json!({
            "queues": self.tree.iter().map(queue_json).collect::<Value>(),
            "waiting": self.waiting.iter().map(unit_json).collect::<Value>(),
            "warnings": self.remarks().warnings,
            "notes": self.remarks().notes,
        });
        writeln!(out, "{answer:#}")
    }
}

/// The resources that the queue's spec names, or else those that it uses or waits for.
fn resources_of(queue: &QueueReport) -> Vec<Resource> {
    let mut resources: Vec<_> = queue.guarantee.iter().chain(&queue.limit).map(|(it, _)| it.clone()).collect();
    if resources.is_empty() {
        resources.extend(queue.used.iter().chain(queue.waiting.iter()).map(|(resource, _)| resource));
    }
    resources.sort_by(|first, second| first.as_str().cmp(second.as_str()));
    resources.dedup();
    resources
}

/// A row for each of its resources. Only the first names the queue.
fn queue_rows(queue: &QueueReport) -> Vec<Vec<String>> {
    let name = format!("{}{}", "  ".repeat(queue.depth), queue.name);
    let mut own = vec![name, queue.weight.to_string(), format!("{:.1}%", 100.0 * queue.share)];
    let mut rows = Vec::new();
    for resource in resources_of(queue) {
        let shown = |amount: Option<Amount>| amount.map_or("-".into(), |it| readable(&resource, it).to_string());
        let mut row = std::mem::replace(&mut own, vec![String::new(); 3]);
        row.push(resource.as_str().into());
        row.extend([&queue.guarantee, &queue.limit].map(|quota| shown(named_in(quota, &resource))));
        row.extend([&queue.used, &queue.waiting].map(|amounts| shown(Some(amounts.get(&resource)))));
        rows.push(row);
    }
    if rows.is_empty() { vec![own] } else { rows }
}

fn unit_row(waiting: &Waiting) -> Vec<String> {
    let unit = &waiting.unit;
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let starts = match waiting.starts_in {
        _ if waiting.can_start => "now".into(),
        Some(seconds) => format!("in {}", period(seconds)),
        None => "-".into(),
    };
    vec![
        waiting.position.to_string(),
        waiting.name(),
        or_dash(unit.queue.as_deref().unwrap_or_default().into()),
        unit.pods.len().to_string(),
        period(unit.waited.as_secs().cast_signed()),
        starts,
        or_dash(some_of(unit.holds.iter(), 2)),
    ]
}

/// Writes in sentences where one unit stands, and how its `queue` does.
pub(super) fn write_standing(out: &mut impl Write, waiting: &Waiting, queue: Option<&QueueReport>) -> io::Result<()> {
    let unit = &waiting.unit;
    let waited = period(unit.waited.as_secs().cast_signed());
    line(out, format_args!("It has waited {waited}, and is number {} in line.", waiting.position))?;
    if let Some(queue) = queue {
        let describe = |resource: Resource| {
            let bounds = [("guarantee", &queue.guarantee), ("limit", &queue.limit)].into_iter();
            let bounds = bounds
                .filter_map(|(word, it)| Some(format!("{word} {}", readable(&resource, named_in(it, &resource)?))));
            let bounds = bounds.collect::<Vec<_>>().join(", ");
            let used = format!("{} {}", readable(&resource, queue.used.get(&resource)), resource.as_str());
            if bounds.is_empty() { used } else { format!("{used} ({bounds})") }
        };
        let uses = some_of(resources_of(queue).into_iter().map(describe), 5);
        let uses = if uses.is_empty() { "nothing" } else { &uses };
        line(out, format_args!("Its queue {} uses {uses}, with a share of {:.1}%.", queue.name, 100.0 * queue.share))?;
    }
    if !unit.holds.is_empty() {
        let start = waiting.starts_in.map(|seconds| format!(", where deadlines let it start in {}", period(seconds)));
        line(out, format_args!("It holds room on {}{}.", some_of(unit.holds.iter(), 5), start.unwrap_or_default()))?;
    }
    Ok(())
}

fn quantities(amounts: impl Iterator<Item = (Resource, Amount)>) -> Value {
    amounts.map(|(resource, it)| (resource.as_str().to_owned(), Quantity::of(&resource, it).to_string())).collect()
}

pub(super) fn queue_json(queue: &QueueReport) -> Value {
    let sums = |resources: &Resources| quantities(resources.iter());
    json!({
        "name": queue.name,
        "parent": queue.parent,
        "weight": queue.weight,
        "share": queue.share,
        "guarantee": quantities(queue.guarantee.iter().cloned()),
        "limit": quantities(queue.limit.iter().cloned()),
        "used": sums(&queue.used),
        "waiting": sums(&queue.waiting),
        "runningPods": queue.running_pods,
        "waitingPods": queue.waiting_pods,
        "fault": queue.fault,
    })
}

pub(super) fn unit_json(waiting: &Waiting) -> Value {
    let unit = &waiting.unit;
    json!({
        "position": waiting.position,
        "name": waiting.name(),
        "gang": unit.gang.is_some(),
        "pods": unit.pods.iter().map(ToString::to_string).collect::<Value>(),
        "queue": unit.queue,
        "requests": quantities(waiting.requests().iter()),
        "waitedSeconds": unit.waited.as_secs(),
        "canStart": waiting.can_start,
        "cause": unit.cause,
        "holds": unit.holds,
        "startsInSeconds": waiting.starts_in,
    })
}
