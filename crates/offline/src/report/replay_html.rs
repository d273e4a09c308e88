//! A replay as one page that needs nothing else. `replay.js` draws it from the data written here.

use std::io::{self, Write};

use serde_json::{Value, json};
use stowage_model::{Name, Quota, Resource, named_in};

use super::html::embedded;
use super::replay_summary::{NO_QUEUE, Summary};
use crate::Replay;
use crate::replay::figures::{in_units, unit};
use crate::replay::timeline::Timeline;

/// The chart has about this many steps, however long the replay was.
const STEPS: i64 = 400;
/// So many queues have a colour of their own. The rest are drawn as one.
const COLOURS: usize = 9;
const MOST_RESOURCES: usize = 6;
const MOST_CAUSES: usize = 5;

impl Replay {
    /// Writes the answer as a web page.
    pub fn write_html(&self, out: &mut impl Write) -> io::Result<()> {
        let summary = Summary::of(self);
        let mut queues: Vec<_> = summary.queues.iter().collect();
        queues.sort_by(|(_, first), (_, second)| second.used_hours.total_cmp(&first.used_hours));
        let mut names: Vec<&str> = queues.iter().map(|(queue, _)| label(*queue)).take(COLOURS).collect();
        if queues.len() > COLOURS {
            names.push("(others)");
        }
        // A few steps past the end show what goes on running or waiting.
        let step = self.end / STEPS + 1;
        let steps = (self.end / step + self.end / step / 50 + 2) as usize;
        let charts = self.resources.iter().take(MOST_RESOURCES).map(|it| self.chart(it, &names, step, steps));
        let data = json!({
            "verdict": summary.verdict(),
            "measure": summary.measure(),
            "stuck": summary.total.still_waiting > 0,
            "causes": Vec::from_iter(summary.causes().into_iter().take(MOST_CAUSES)),
            "tables": summary.tables(),
            "warnings": self.remarks().warnings,
            "notes": self.remarks().notes,
            "zero": self.zero,
            "step": step,
            "steps": steps,
            "charts": charts.collect::<Value>(),
        });
        let style = concat!(include_str!("page.css"), include_str!("replay.css"));
        let script = concat!(include_str!("common.js"), include_str!("replay.js"));
        write!(out, include_str!("replay.html"), style = style, data = embedded(&data), script = script)
    }

    /// What each of the queues in `names` uses and waits for. The last also gets the pods of all other queues.
    fn chart(&self, resource: &Resource, names: &[&str], step: i64, steps: usize) -> Value {
        let mut timelines: Vec<_> = names.iter().map(|_| [(); 2].map(|()| Timeline::new(step, steps))).collect();
        for history in &self.pods {
            let index = names.iter().position(|name| *name == label(history.queue.as_ref()));
            let [used, waiting] = &mut timelines[index.unwrap_or(names.len() - 1)];
            let amount = in_units(resource, history.request(resource));
            history.runs.iter().for_each(|run| used.add(amount, run.start, run.end));
            history.waits().for_each(|(from, to)| waiting.add(amount, from, to));
        }
        let rounded = |timeline: &Timeline| Value::from_iter(timeline.means().map(|it| (it * 100.0).round() / 100.0));
        let bound = |quota: &Quota| named_in(quota, resource).map(|amount| in_units(resource, amount));
        let series = names.iter().zip(&timelines).map(|(name, [used, waiting])| {
            let report = self.queues.iter().find(|report| report.name == *name);
            json!({
                "name": name,
                "used": rounded(used),
                "waiting": rounded(waiting),
                "guarantee": report.and_then(|report| bound(&report.guarantee)),
                "limit": report.and_then(|report| bound(&report.limit)),
            })
        });
        json!({
            "resource": resource.as_str(),
            "suffix": unit(resource).1,
            "capacity": in_units(resource, self.capacity.get(resource)),
            "queues": series.collect::<Value>(),
        })
    }
}

fn label(queue: Option<&Name>) -> &str {
    queue.map_or(NO_QUEUE, Name::as_str)
}
