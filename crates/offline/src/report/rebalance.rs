//! A plan of moves, for programs, terminals and browsers.

use std::io::{self, Write};

use ahash::{AHashMap, AHashSet};
use serde_json::{Value, json};
use stowage_model::Resource;

use super::html::{fullness, resources, write_page};
use super::page_pods::{Fate, PodRows, Story};
use super::terminal::{line, table};
use crate::Rebalance;
use crate::rebalance::Outcome;
use crate::text::{count, grouped, some_of};

const ROWS: usize = 40;

impl Rebalance {
    /// Writes the plan as JSON, an entry to a line.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let moves = self.moves.iter().map(|it| json!({"pod": it.pod.to_string(), "from": it.from, "to": it.to}));
        let blocked =
            self.blocked.iter().map(|it| json!({"node": it.node, "pod": it.pod.to_string(), "reason": it.reason}));
        let mut summary = match &self.outcome {
            Outcome::Empties { selected, bound } => {
                json!({"selected": selected, "emptied": self.emptied.len(), "bound": bound})
            }
            Outcome::MakesRoom { pod, obstacle } => {
                json!({"for": pod.to_string(), "starts": obstacle.is_none(), "message": obstacle})
            }
        };
        summary["moves"] = self.moves.len().into();
        write!(out, "{{\"moves\":[{}],\n\"emptied\":{},", lines(moves), json!(self.emptied))?;
        write!(out, "\n\"blocked\":[{}],\n\"warnings\":{},", lines(blocked), json!(self.remarks.warnings))?;
        writeln!(out, "\n\"notes\":{},\n\"summary\":{summary}}}", json!(self.remarks.notes))
    }

    /// Writes the plan for a terminal.
    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        table(out, &["MOVE", "FROM", "TO"], self.move_rows(), ROWS)?;
        table(
            out,
            &["EMPTIED", ">MOVES"],
            self.emptied_rows().map(|(node, moves)| vec![node, moves.to_string()]),
            ROWS,
        )?;
        // Where room is wanted, the nodes that stay are beside the point.
        if let Outcome::Empties { .. } = self.outcome {
            let by_reason = grouped(self.blocked.iter().map(|it| (&it.reason, format!("{} by {}", it.node, it.pod))));
            for (reason, nodes) in by_reason.iter().take(ROWS) {
                line(out, format_args!("{} kept: {}", count(nodes.len(), "node"), some_of(nodes.iter(), 3)))?;
                line(out, format_args!("  {reason}"))?;
            }
            if by_reason.len() > ROWS {
                writeln!(out, "and {}: see -o json", count(by_reason.len() - ROWS, "more reason"))?;
            }
            if !by_reason.is_empty() {
                writeln!(out)?;
            }
        }
        line(out, self.verdict())
    }

    /// Writes the plan as a web page.
    pub fn write_html(&self, out: &mut impl Write) -> io::Result<()> {
        let resources = resources(&self.usage);
        let [before, after] = &self.usage;
        let emptied: AHashSet<_> = self.emptied.iter().collect();
        let nodes = before.iter().zip(after).map(|(before, after)| {
            let state = if emptied.contains(&before.name) { "emptied" } else { "" };
            let [used_before, used_after] = [before, after].map(|usage| fullness(usage, &resources));
            json!({"name": before.name, "zone": before.zone, "before": used_before, "after": used_after, "state": state})
        });
        let indexes = before.iter().enumerate().map(|(index, usage)| (usage.name.clone(), index)).collect();
        let PodRows { rows, texts } = PodRows::of(self.stories(), &AHashMap::new(), &self.world.parents, &indexes);
        let (question, tone) = match &self.outcome {
            Outcome::Empties { .. } => ("Which nodes can be emptied?".into(), "good"),
            Outcome::MakesRoom { pod, obstacle } => {
                (format!("Which moves make room for {pod}?"), if obstacle.is_some() { "bad" } else { "good" })
            }
        };
        let blocked = self.blocked.iter().map(|it| json!([it.node, it.pod.to_string(), it.reason]));
        let data = json!({
            "question": question,
            "verdict": self.verdict(),
            "tone": tone,
            "warnings": self.remarks.warnings,
            "notes": self.remarks.notes,
            "resources": resources.iter().map(Resource::as_str).chain(["pods"]).collect::<Value>(),
            "nodes": nodes.collect::<Value>(),
            "pods": rows,
            "texts": texts,
            "workloads": [],
            "gangs": [],
            "tables": [
                ["Moves, in order", ["Pod", "From", "To"], self.move_rows().collect::<Value>()],
                ["Emptied", ["Node", "Moves"], self.emptied_rows().collect::<Vec<_>>()],
                ["Kept", ["Node", "By", "Because"], blocked.collect::<Value>()],
            ],
        });
        write_page(out, "rebalance", &data)
    }

    /// One for each pod that has a node. Those that move come first, and then those that keep their node.
    fn stories(&self) -> Vec<Story<'_>> {
        let targets: AHashMap<_, _> = self.moves.iter().map(|it| (&it.pod.uid, &it.to)).collect();
        let reasons: AHashMap<_, _> = self.blocked.iter().map(|it| (&it.pod.uid, &it.reason)).collect();
        let mut stories = Vec::new();
        for pod in &self.world.bound {
            let (from, target) = (pod.node.as_ref(), targets.get(&pod.uid).copied());
            let fate = if target.is_some() { Fate::Placed } else { Fate::Stays };
            let cause = reasons.get(&pod.uid).map(ToString::to_string);
            stories.push(Story { pod, fate, from, to: target.or(from), cause });
        }
        stories.sort_by_key(|story| (story.fate as u8, story.cause.is_none()));
        stories
    }

    fn move_rows(&self) -> impl ExactSizeIterator<Item = Vec<String>> {
        self.moves.iter().map(|it| vec![it.pod.to_string(), it.from.to_string(), it.to.to_string()])
    }

    /// Each emptied node, and how many pods leave it.
    fn emptied_rows(&self) -> impl ExactSizeIterator<Item = (String, usize)> {
        let leaving: AHashMap<_, _> = grouped(self.moves.iter().map(|it| (&it.from, ()))).into_iter().collect();
        self.emptied.iter().map(move |node| (node.to_string(), leaving.get(node).map_or(0, Vec::len)))
    }
}

fn lines(entries: impl Iterator<Item = Value>) -> String {
    entries.map(|entry| format!("\n{entry}")).collect::<Vec<_>>().join(",")
}
