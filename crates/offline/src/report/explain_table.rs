//! A judgement, for a terminal.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::{self, Write};

use stowage_engine::{ClassExplanation, Explanation, NodeExplanation};

use super::explain_json::{scores, total};
use super::summary::what_is_wrong;
use super::terminal::{line, table};
use crate::judgement::NEAREST;
use crate::text::without_post_filter_text;
use crate::text::{count, grouped, some_of};
use crate::{Judgement, Judgements};

const LEADERS: usize = 3;
const ROWS: usize = 20;

impl Judgements {
    /// Writes the answer for a terminal: for each pod the verdict, what to change, and the nearest miss.
    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        for judgement in &self.items {
            judgement.write_verdict(out)?;
            if let Some(node) = judgement.nearest().next() {
                line(out, format_args!("Nearest is {}: {}", node.name, what_is_wrong(node)))?;
            }
            writeln!(out)?;
        }
        let pods = self.items.iter().map(|judgement| 1 + judgement.alike.len()).sum();
        line(out, format_args!("{}.", count(pods, "pending pod")))
    }
}

impl Judgement {
    /// Writes the answer for a terminal.
    pub fn write_table(&self, out: &mut impl Write) -> io::Result<()> {
        self.write_verdict(out)?;
        writeln!(out)?;
        self.write_scores(out)?;
        let nodes = &self.explanation.nodes;
        let refused = self.misses.iter().map(|at| &nodes[*at]);
        let reasons = refused.flat_map(|node| node.rejections.iter().map(|it| ((&it.plugin, &it.reason), &node.name)));
        let reasons = grouped(reasons).into_iter().map(|((plugin, reason), names)| {
            vec![names.len().to_string(), reason.clone(), plugin.to_string(), some_of(names.iter(), 3)]
        });
        table(out, &[">NODES", "REASON", "PLUGIN", "SUCH AS"], reasons, ROWS)?;
        let nearest: Vec<_> = self.nearest().map(|node| vec![node.name.to_string(), what_is_wrong(node)]).collect();
        table(out, &["NEAREST", "WHAT IS WRONG"], nearest.into_iter(), NEAREST)
    }

    /// Writes the pod's equivalence class, and how many other pods share each of its cached columns.
    pub fn write_class(&self, out: &mut impl Write) -> io::Result<()> {
        write_class(out, &self.explanation.class)
    }

    /// If the pod gets no node, the nearest misses among the nodes that could ever serve it, or else among all.
    fn nearest(&self) -> impl Iterator<Item = &NodeExplanation> {
        let refused = self.misses.iter().map(|at| &self.explanation.nodes[*at]);
        let is_any_possible = refused.clone().any(|node| !node.is_hopeless);
        let most = if self.explanation.node.is_none() { NEAREST } else { 0 };
        refused.filter(move |node| !(node.is_hopeless && is_any_possible)).take(most)
    }

    fn write_verdict(&self, out: &mut impl Write) -> io::Result<()> {
        let (pod, Explanation { profile, node, message, nodes, preemption, gang, .. }) = (&self.pod, &self.explanation);
        let scheduler = &pod.spec().scheduler_name;
        if !self.is_served {
            let sign = "no running pod names it, and nothing has tried this one";
            line(
                out,
                format_args!("No scheduler called {scheduler} seems to run, so {pod} would stay pending: {sign}."),
            )?;
        }
        if let Some(node) = &pod.node {
            line(out, format_args!("{pod} is on {node}. This is how it would fare if it were pending."))?;
        }
        let (fitting, all) = (nodes.len() - self.misses.len(), count(nodes.len(), "node"));
        let cause = without_post_filter_text(message.as_deref().unwrap_or_default());
        match node {
            Some(node) => line(out, format_args!("{pod} fits on {fitting} of {all}, and would go to {node}."))?,
            None => line(out, format_args!("{pod} gets no node: {cause}"))?,
        }
        if !self.alike.is_empty() {
            let (others, names) = (count(self.alike.len(), "other pending pod"), some_of(self.alike.iter(), 3));
            line(out, format_args!("It stands for {others} too: {names}."))?;
        }
        for (rank, suggestion) in self.suggestions.iter().enumerate() {
            let lead = if rank == 0 { "It fits on" } else { "  or on" };
            let end = if rank + 1 == self.suggestions.len() { "." } else { "," };
            line(out, format_args!("{lead} {} with {suggestion}{end}", count(suggestion.nodes, "node")))?;
        }
        if let Some(preemption) = preemption {
            let victims = some_of(preemption.victims.iter(), ROWS);
            let evicting = if victims.is_empty() { String::new() } else { format!(", after evicting {victims}") };
            line(out, format_args!("By preemption it would go to {}{evicting}.", preemption.node))?;
        } else if let Some((_, outcome)) = message.as_ref().and_then(|message| message.split_once(" preemption: ")) {
            line(out, format_args!("Preemption: {outcome}"))?;
        }
        if let Some(gang) = gang {
            let (name, needed, placed, fitted) =
                (&gang.name, count(gang.min_members, "member"), gang.placed, gang.fitted.len());
            line(
                out,
                format_args!("Its gang {name} starts with {needed}: {placed} placed, and room for {fitted} more."),
            )?;
        }
        if let Some((waiting, queue)) = &self.standing {
            super::queues::write_standing(out, waiting, queue.as_ref())?;
        }
        if scheduler != profile {
            line(out, format_args!("It names the scheduler {scheduler}, and was judged by the profile {profile}."))?;
        }
        Ok(())
    }

    fn write_scores(&self, out: &mut impl Write) -> io::Result<()> {
        let Explanation { node: chosen, nodes, .. } = &self.explanation;
        let mut leaders: Vec<_> = nodes.iter().filter(|node| node.rejections.is_empty()).collect();
        leaders.sort_by_key(|node| (Some(&node.name) != chosen.as_ref(), Reverse(total(node))));
        leaders.truncate(LEADERS);
        let plugins: BTreeSet<_> =
            leaders.iter().flat_map(|node| &node.scores).filter(|it| it.1 != 0).map(|it| &it.0).collect();
        let names: Vec<_> = leaders.iter().map(|node| format!(">{}", node.name)).collect();
        let headings: Vec<&str> = ["SCORE"].into_iter().chain(names.iter().map(String::as_str)).collect();
        let row = |label: &str, score: &dyn Fn(&NodeExplanation) -> i64| -> Vec<String> {
            [label.to_owned()].into_iter().chain(leaders.iter().map(|node| score(node).to_string())).collect()
        };
        let each = plugins.iter().map(|plugin| row(plugin, &|node| scores(node).get(plugin).copied().unwrap_or(0)));
        let rows: Vec<_> = each.chain(leaders.first().map(|_| row("Total", &total))).collect();
        table(out, &headings, rows.into_iter(), usize::MAX)?;
        let remarks = grouped(nodes.iter().flat_map(|node| node.remarks.iter().map(|remark| (remark, &node.name))));
        let remarks = remarks
            .into_iter()
            .map(|((plugin, remark), names)| vec![plugin.to_string(), remark.clone(), some_of(names.iter(), 3)]);
        table(out, &["PLUGIN", "REMARK", "ON"], remarks, ROWS)
    }
}

fn write_class(out: &mut impl Write, class: &ClassExplanation) -> io::Result<()> {
    let owner = class.owner.as_ref().map_or("no owner".into(), |owner| format!("{} {}", owner.kind, owner.name));
    let claims = if class.claims.is_empty() {
        "no claims".into()
    } else {
        format!("claims {}", some_of(class.claims.iter(), 3))
    };
    line(out, format_args!("Class: {owner}, {claims}, priority {}.", class.priority))?;
    if class.compared == 0 {
        return Ok(());
    }
    line(
        out,
        format_args!("It holds {} of the {}.", class.classmates, count(class.compared, "other pending or sibling pod")),
    )?;
    let columns = grouped(class.columns.iter().map(|it| (it.shared_with, format!("{} {}", it.plugin, it.stage))));
    columns
        .iter()
        .try_for_each(|(pods, columns)| line(out, format_args!("Columns shared with {pods}: {}", columns.join(", "))))
}
