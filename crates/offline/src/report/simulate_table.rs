//! A simulation, for a terminal.

use std::io::{self, Write};

use super::summary::{self, EXPLAINED_CAUSES, Outcome, PendingGroup, Total, percent};
use super::terminal::{line, table};
use crate::Simulation;
use crate::text::{count, some_of};

const ROWS: usize = 40;

impl Simulation {
    /// Writes the answer for a terminal.
    pub fn write_table(&mut self, out: &mut impl Write) -> io::Result<()> {
        for (heading, outcomes) in [("WORKLOAD", summary::workloads(self)), ("GANG", summary::gangs(self))] {
            let row = |(name, Outcome { placed, pending, nodes }): (String, Outcome)| {
                let shown =
                    |(node, pods): &(_, usize)| if *pods == 1 { format!("{node}") } else { format!("{node} ({pods})") };
                vec![name, placed.to_string(), pending.to_string(), some_of(nodes.iter().map(shown), 3)]
            };
            table(out, &[heading, ">PLACED", ">PENDING", "NODES"], outcomes.into_iter().map(row), ROWS)?;
        }
        self.write_zones(out)?;
        let evictions = self.run.evictions.iter();
        let evictions = evictions.map(|it| vec![it.victim.to_string(), it.node.to_string(), it.preemptor.to_string()]);
        table(out, &["EVICTED", "FROM", "FOR"], evictions, ROWS)?;

        let causes = summary::causes(self);
        for PendingGroup { message, pods, nearest } in causes.iter().take(EXPLAINED_CAUSES) {
            line(out, format_args!("{} pending: {}", count(pods.len(), "pod"), some_of(pods.iter(), 3)))?;
            line(out, format_args!("  {message}"))?;
            nearest.iter().try_for_each(|nearest| line(out, format_args!("  Nearest is {nearest}")))?;
            writeln!(out)?;
        }
        if causes.len() > EXPLAINED_CAUSES {
            writeln!(out, "and {}: see -o json\n", count(causes.len() - EXPLAINED_CAUSES, "more cause"))?;
        }
        line(out, summary::verdict(self))
    }

    fn write_zones(&self, out: &mut impl Write) -> io::Result<()> {
        let nodes = summary::before_and_after(self);
        let (zones, resources) = (summary::zones(&nodes), summary::resources(&nodes));
        let names: Vec<_> = resources.iter().map(|resource| resource.as_str().to_uppercase()).collect();
        let headings: Vec<&str> =
            ["ZONE", "NODES", "PODS"].into_iter().chain(names.iter().map(String::as_str)).collect();
        let rows = zones.iter().map(|(zone, totals)| {
            let change = |show: &dyn Fn(&Total) -> String| match totals.each_ref().map(show) {
                [before, after] if before == after => after,
                [before, after] => format!("{before} -> {after}"),
            };
            let zone = if zone.is_empty() { "(none)" } else { zone };
            let counts = [zone.into(), change(&|it| it.nodes.to_string()), change(&|it| it.pods.to_string())];
            let fullness = |resource| {
                change(&|it| {
                    percent(it.requested.get(resource), it.allocatable.get(resource))
                        .map_or("-".into(), |it| format!("{it}%"))
                })
            };
            counts.into_iter().chain(resources.iter().map(fullness)).collect()
        });
        table(out, &headings, rows, ROWS)
    }
}
