//! A simulation as one page that needs nothing else. The page gets its data as JSON, and sets it only as text.

use std::io::{self, Write};

use serde_json::{Value, json};
use stowage_model::{Resource, readable};

use super::summary::{self, PendingGroup, percent};
use crate::text::grouped;
use crate::usage::Usage;
use crate::{Simulation, edit};

impl Simulation {
    /// Writes the answer as a web page.
    pub fn write_html(&mut self, out: &mut impl Write) -> io::Result<()> {
        let causes = summary::causes(self).into_iter().map(|PendingGroup { message, pods, nearest }| {
            json!({"message": message, "nearest": nearest, "pods": pods.iter().map(ToString::to_string).collect::<Value>()})
        });
        let causes: Value = causes.collect();
        let nodes = summary::before_and_after(self);
        let resources = summary::resources(&nodes);
        let [before, after] = nodes.map(|nodes| nodes.iter().map(|usage| node(usage, &resources)).collect::<Value>());
        let outcomes = |outcomes: Vec<(String, summary::Outcome)>| -> Value {
            outcomes.into_iter().map(|(name, it)| json!([name, it.placed, it.pending, it.nodes.len()])).collect()
        };
        let arrivals =
            grouped(self.run.decisions.iter().filter_map(|it| Some((it.node.as_ref()?, it.pod.to_string()))));
        let evictions =
            self.run.evictions.iter().map(|it| json!([it.victim.to_string(), it.node, it.preemptor.to_string()]));
        let data = json!({
            "verdict": summary::verdict(self),
            "fits": self.pending() == 0,
            "warnings": self.remarks().warnings,
            "notes": self.remarks().notes,
            "resources": resources.iter().map(Resource::as_str).chain(["pods"]).collect::<Value>(),
            "before": before,
            "after": after,
            "arrivals": arrivals,
            "causes": causes,
            "workloads": outcomes(summary::workloads(self)),
            "gangs": outcomes(summary::gangs(self)),
            "evictions": evictions.collect::<Value>(),
        });
        // With `<` escaped, no name can close the script element that holds the data.
        let data = edit::json(&data).replace('<', "\\u003c");
        write!(
            out,
            include_str!("page.html"),
            style = include_str!("page.css"),
            data = data,
            script = include_str!("page.js")
        )
    }
}

/// Its name, its zone, and for each resource that it has the percentage in use and the amounts in words.
fn node(usage: &Usage, resources: &[Resource]) -> Value {
    let part = |used, all, words: String| {
        let least = if used > all { 101 } else { i128::from(used > 0) };
        percent(used, all).map_or(Value::Null, |percent| json!([percent.clamp(least, 999) as i64, words]))
    };
    let parts = resources.iter().map(|resource| {
        let (used, all) = (usage.requested.get(resource), usage.allocatable.get(resource));
        part(used, all, format!("{} of {}", readable(resource, used), readable(resource, all)))
    });
    let pods = part(usage.pods, usage.max_pods, format!("{} of {}", usage.pods, usage.max_pods));
    json!([usage.name, usage.zone, parts.chain([pods]).collect::<Value>()])
}
