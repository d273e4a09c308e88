//! What a replay's table and its page both say.

use std::io::{self, Write};

use stowage_model::{Amount, Name, Resource, readable};

use super::terminal::{line, table};
use crate::Replay;
use crate::replay::figures::{self, Figures, Waits, in_units};
use crate::replay::timeline::use_while_waiting;
use crate::text::{count, grouped, period, some_of};

const ROWS: usize = 40;
const CAUSES: usize = 5;

/// What stands for the queue of the pods that are in none.
pub const NO_QUEUE: &str = "(none)";

pub struct Summary<'a> {
    replay: &'a Replay,
    /// Sizes and work are given in this one.
    pub resource: &'a Resource,
    pub total: Figures,
    pub queues: Vec<(Option<&'a Name>, Figures)>,
    /// By the most that their jobs request.
    pub sizes: Vec<(Amount, Figures)>,
    /// The percentage of the resource that was in use while pods waited.
    pub busy: Option<f64>,
}

/// A table's headings and rows. A heading that begins with `>` is for numbers.
pub type Table = (Vec<String>, Vec<Vec<String>>);

impl<'a> Summary<'a> {
    pub fn of(replay: &'a Replay) -> Self {
        let resource = &replay.resources[0];
        let jobs = figures::jobs(&replay.pods);
        let sum_up = |jobs| Figures::of(jobs, resource, replay.end);
        let capacity = in_units(resource, replay.capacity.get(resource));
        let used = use_while_waiting(&replay.pods, resource, replay.end).filter(|_| capacity > 0.0);
        Self {
            replay,
            resource,
            total: sum_up(jobs.iter().collect::<Vec<_>>()),
            queues: figures::by_queue(&jobs).into_iter().map(|(queue, jobs)| (queue, sum_up(jobs))).collect(),
            sizes: figures::by_size(&jobs, resource).into_iter().map(|(most, jobs)| (most, sum_up(jobs))).collect(),
            busy: used.map(|used| 100.0 * used / capacity),
        }
    }

    /// By queue, if any job is in one, and by size.
    pub fn tables(&self) -> Vec<Table> {
        let headings = |first: &str| {
            let others =
                ["Jobs", "Mean wait", "Median", "95%", "Longest", "Stuck", "Hours used", "Evicted", "Hours lost"];
            [first.to_owned()].into_iter().chain(others.map(|heading| format!(">{heading}"))).collect()
        };
        let queues = self.queues.iter().map(|(queue, it)| row(queue.map_or(NO_QUEUE, |name| name).to_owned(), it));
        let sizes = self.sizes.iter().map(|(most, figures)| match most {
            0 => row("none".to_owned(), figures),
            _ => row(format!("up to {}", readable(self.resource, *most)), figures),
        });
        let has_queues = self.queues.iter().any(|(queue, _)| queue.is_some());
        let by_queue = has_queues.then(|| (headings("Queue"), queues.collect()));
        by_queue.into_iter().chain([(headings("Size"), sizes.collect())]).collect()
    }

    /// Who waits at the end, and why. The cause of the most pods comes first.
    pub fn causes(&self) -> Vec<(String, &'a str)> {
        let waiting = self.replay.pods.iter().filter_map(|history| Some((history.message.as_deref()?, &history.pod)));
        let describe = |(message, pods): (_, Vec<_>)| {
            (format!("{} still waiting: {}", count(pods.len(), "pod"), some_of(pods.iter(), 3)), message)
        };
        grouped(waiting).into_iter().map(describe).collect()
    }

    /// The answer in a sentence.
    pub fn verdict(&self) -> String {
        let Figures { jobs, still_waiting, wait_seconds, .. } = &self.total;
        let waits = match wait_seconds {
            Some(Waits { max: 0, .. }) if *still_waiting == 0 => "none waited".to_owned(),
            Some(Waits { mean, max, .. }) => {
                format!("the mean wait was {} and the longest {}", period(*mean), period(*max))
            }
            None => "none started".to_owned(),
        };
        let stuck = if *still_waiting > 0 { format!("; {still_waiting} would wait for ever") } else { String::new() };
        format!("{} in {}: {waits}{stuck}.", count(*jobs, "job"), period(self.replay.end))
    }

    /// What the figures are measured in, and how busy that was.
    pub fn measure(&self) -> String {
        let (name, capacity) = (self.resource.as_str(), self.replay.capacity.get(self.resource));
        let suffix = figures::unit(self.resource).1;
        let unit = if suffix.is_empty() { name.to_owned() } else { format!("{suffix} of {name}") };
        let busy = self.busy.map(|busy| format!(", of which {busy:.1}% was in use while pods waited"));
        let capacity = readable(self.resource, capacity);
        format!("Sizes and hours count {unit}. The nodes have {capacity}{}.", busy.unwrap_or_default())
    }
}

fn row(name: String, figures: &Figures) -> Vec<String> {
    let waits = figures.wait_seconds.as_ref().map(|waits| [waits.mean, waits.median, waits.p95, waits.max]);
    let hours = |hours: f64| format!("{hours:.*}", usize::from(hours > 0.0 && hours < 100.0));
    let mut row = vec![name, figures.jobs.to_string()];
    row.extend(waits.map_or_else(|| ["-"; 4].map(String::from), |waits| waits.map(period)));
    row.extend([figures.still_waiting.to_string(), hours(figures.used_hours)]);
    row.extend([figures.evictions.to_string(), hours(figures.lost_hours)]);
    row
}

impl Replay {
    /// Writes the answer for a terminal.
    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        let summary = Summary::of(self);
        for (headings, rows) in summary.tables() {
            let headings: Vec<String> = headings.iter().map(|heading| heading.to_uppercase()).collect();
            table(out, &Vec::from_iter(headings.iter().map(String::as_str)), rows.into_iter(), ROWS)?;
        }
        let causes = summary.causes();
        for (pods, message) in causes.iter().take(CAUSES) {
            line(out, pods)?;
            line(out, format_args!("  {message}"))?;
            writeln!(out)?;
        }
        if causes.len() > CAUSES {
            writeln!(out, "and {}: see -o json\n", count(causes.len() - CAUSES, "more cause"))?;
        }
        line(out, summary.measure())?;
        line(out, summary.verdict())
    }
}
