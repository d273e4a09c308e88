//! A simulation as one page that needs nothing else. The page gets its data as JSON, and sets it only as text.

use std::collections::BTreeSet;
use std::io::{self, Write};

use ahash::AHashMap;
use serde_json::{Value, json};
use stowage_model::{Name, Node, Resource, readable};

use super::page_pods::PodRows;
use super::summary::{self, percent};
use crate::pod_traits::UNREACHABLE;
use crate::text::some_of;
use crate::usage::Usage;
use crate::{NodeChoice, Simulation, edit};

const MOST_RESOURCES: usize = 32;

impl Simulation {
    /// Writes the answer as a web page.
    pub fn write_html(&mut self, out: &mut impl Write) -> io::Result<()> {
        let usages = summary::before_and_after(self);
        let resources = resources(&usages);
        let [before, after] = &usages;
        let mut indexes: AHashMap<Name, usize> = AHashMap::new();
        let mut nodes = Vec::new();
        for usage in before {
            indexes.insert(usage.name.clone(), nodes.len());
            let used = fullness(usage, &resources);
            nodes.push(json!({"name": usage.name, "zone": usage.zone, "before": used, "state": "removed"}));
        }
        for (usage, state) in after.iter().zip(self.run.engine.nodes()) {
            let index = *indexes.entry(usage.name.clone()).or_insert(nodes.len());
            if index == nodes.len() {
                nodes.push(json!({"name": usage.name, "zone": usage.zone}));
            }
            nodes[index]["after"] = fullness(usage, &resources);
            nodes[index]["state"] = state_of(state.node(), index >= before.len()).into();
        }
        let PodRows { rows, texts } = PodRows::new(self, &indexes);
        let outcomes = |outcomes: Vec<(String, summary::Outcome)>| -> Value {
            outcomes.into_iter().map(|(name, it)| json!([name, it.placed, it.pending, it.nodes.len()])).collect()
        };
        let data = json!({
            "question": self.question(),
            "verdict": summary::verdict(self),
            "tone": self.tone(),
            "warnings": self.remarks().warnings,
            "notes": self.remarks().notes,
            "resources": resources.iter().map(Resource::as_str).chain(["pods"]).collect::<Value>(),
            "nodes": nodes,
            "pods": rows,
            "texts": texts,
            "workloads": outcomes(summary::workloads(self)),
            "gangs": outcomes(summary::gangs(self)),
        });
        write_page(out, "simulate", &data)
    }

    /// What was asked, since the page travels without its command line.
    fn question(&self) -> String {
        let what_if = &self.what_if;
        let mut conditions = Vec::new();
        let mut suppose = |choices: &[NodeChoice], fate: &str| {
            let nodes = Vec::from_iter(choices.iter().map(|choice| &*choice.text)).join(" and ");
            conditions.extend((!nodes.is_empty()).then(|| format!("the nodes {nodes} {fate}")));
        };
        suppose(&what_if.without_nodes, "are removed");
        suppose(&what_if.outage, "go down");
        let pace = what_if.drain.at_a_time.map(|nodes| format!(", {nodes} at a time")).unwrap_or_default();
        suppose(&what_if.drain.nodes, &format!("are drained{pace}"));
        if !self.run.rollouts.is_empty() {
            conditions.push(format!("we roll out {}", some_of(self.run.rollouts.iter().map(|it| &it.workload), 3)));
        }
        let mut question = if conditions.is_empty() {
            "Do the pending pods fit?".to_owned()
        } else {
            format!("What if {}?", conditions.join(", and "))
        };
        if !what_if.add_nodes.is_empty() {
            question += &format!(" How many more nodes like {} are needed?", some_of(what_if.add_nodes.iter(), 5));
        }
        if let Some(workload) = &what_if.headroom {
            question += &format!(" How many more replicas of {workload} fit?");
        }
        question
    }

    /// The style of the verdict. It is good only if there is nothing more to read.
    fn tone(&self) -> &'static str {
        if self.pending() > 0 || self.run.rollouts.iter().any(|rolled| rolled.hangs()) {
            "bad"
        } else if !self.run.evictions.is_empty() || !self.remarks().warnings.is_empty() {
            "doubtful"
        } else {
            "good"
        }
    }
}

/// Writes the page of `command`, which shows nodes before and after, and what becomes of their pods.
pub(super) fn write_page(out: &mut impl Write, command: &str, data: &Value) -> io::Result<()> {
    write!(
        out,
        include_str!("page.html"),
        command = command,
        style = include_str!("page.css"),
        data = embedded(data),
        script = concat!(include_str!("common.js"), include_str!("page.js"))
    )
}

/// Cpu and memory, the other resources that pods ask for, and then the extended ones that nodes only offer.
pub(super) fn resources(usages: &[Vec<Usage>; 2]) -> Vec<Resource> {
    let all = || usages.iter().flatten();
    let requested: BTreeSet<_> = all().flat_map(|node| node.requested.iter()).map(|(resource, _)| resource).collect();
    let offered: BTreeSet<_> = all().flat_map(|node| node.allocatable.iter()).map(|(resource, _)| resource).collect();
    let others = requested.iter().filter(|resource| !matches!(resource, Resource::Cpu | Resource::Memory));
    let idle = offered.difference(&requested).filter(|resource| Resource::is_extended(resource.as_str()));
    [&Resource::Cpu, &Resource::Memory].into_iter().chain(others).chain(idle).take(MOST_RESOURCES).cloned().collect()
}

/// What sets a node apart in the end, as the page's legend calls it.
fn state_of(node: &Node, is_added: bool) -> &'static str {
    if node.taints.iter().any(|taint| taint.key == UNREACHABLE) {
        "unreachable"
    } else if node.unschedulable {
        "cordoned"
    } else if is_added {
        "added"
    } else {
        ""
    }
}

/// For each of `resources` and then for pods, the percentage in use and the amounts in words, or null if it has none.
pub(super) fn fullness(usage: &Usage, resources: &[Resource]) -> Value {
    let part = |used, all, words: String| {
        let least = if used > all { 101 } else { i128::from(used > 0) };
        percent(used, all).map_or(Value::Null, |percent| json!([percent.clamp(least, 999) as i64, words]))
    };
    let parts = resources.iter().map(|resource| {
        let (used, all) = (usage.requested.get(resource), usage.allocatable.get(resource));
        part(used, all, format!("{} of {}", readable(resource, used), readable(resource, all)))
    });
    let pods = part(usage.pods, usage.max_pods, format!("{} of {}", usage.pods, usage.max_pods));
    parts.chain([pods]).collect()
}

/// `data` as a page holds it. With `<` escaped, no name can close the script element around it.
pub(super) fn embedded(data: &Value) -> String {
    edit::json(data).replace('<', "\\u003c")
}
