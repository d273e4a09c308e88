//! Places every pending pod, on the nodes that there are or on as few more as it takes.

use std::sync::Arc;

use stowage_engine::Settings;
use stowage_model::Pod;

use crate::more_nodes::{self, Added};
use crate::run::{Run, Scenario};
use crate::text::{count, some_of};
use crate::world::World;
use crate::{Error, Input, Remarks, WhatIf, remedies};

/// Where the pending pods went.
pub struct Simulation {
    pub(crate) world: World,
    pub(crate) what_if: WhatIf,
    pub(crate) run: Run,
    pub(crate) added: Option<Added>,
    pub(crate) extenders: Vec<stowage_engine::Extender>,
}

impl Simulation {
    /// Places the pending pods of `input`, rolls out its changed workloads, and plays `what_if`.
    pub fn new(input: Input<'_>, settings: &Settings, what_if: &WhatIf) -> Result<Self, Error> {
        let progress = input.progress;
        let (mut world, copier) = World::new(input, what_if)?;
        let strategies: Vec<_> = world.rollouts.iter().map(|rollout| rollout.strategy).collect();
        let mut scenario =
            Scenario { world: &world, what_if, copies: &[], strategies: &strategies, settings, progress };
        let (mut run, added) = match copier {
            Some(mut copier) => {
                let unmeasured = WhatIf { headroom: None, ..what_if.clone() };
                let (mut run, added) =
                    more_nodes::fewest_copies(Scenario { what_if: &unmeasured, ..scenario }, &mut copier)?;
                if what_if.headroom.is_some() {
                    run = Run::new(Scenario { copies: &added.copies, ..scenario })?;
                }
                (run, Some(added))
            }
            None => (Run::new(scenario)?, None),
        };
        scenario.copies = added.as_ref().map_or(&[], |added| &added.copies);
        remedies::find(scenario, &mut run)?;
        let outage_warning = compare_with_outage(scenario, &run)?;

        world.remarks.warnings.extend(run.remarks.warnings.drain(..).chain(outage_warning));
        warn_of_extenders(run.decisions.iter().map(|decision| &decision.pod), settings, &mut world.remarks);
        Ok(Self { world, what_if: what_if.clone(), run, added, extenders: settings.extenders.clone() })
    }

    /// How many pods got no node.
    pub fn pending(&self) -> usize {
        self.run.decisions.iter().filter(|decision| decision.node.is_none()).count()
    }

    /// What there is to say besides.
    pub fn remarks(&self) -> &Remarks {
        &self.world.remarks
    }
}

/// Whether a cluster would ask one of `extenders` about `pod`.
pub(crate) fn depends_on(extenders: &[stowage_engine::Extender], pod: &Pod) -> bool {
    extenders.iter().any(|it| (it.filters || it.reviews_victims || it.binds) && it.is_interested(pod))
}

pub(crate) fn warn_of_extenders<'a>(
    pods: impl Iterator<Item = &'a Arc<Pod>>,
    settings: &Settings,
    remarks: &mut Remarks,
) {
    let pods: Vec<_> = pods.filter(|pod| depends_on(&settings.extenders, pod)).collect();
    remarks.warn(!pods.is_empty(), || {
        let (number, names) = (count(pods.len(), "pod"), some_of(pods.iter(), 3));
        format!("the answer for {number} depends on an extender, which was not asked: {names}")
    });
}

/// A warning if an outage of the nodes that `run` removed for good would leave another number of pods without a node.
fn compare_with_outage(scenario: Scenario<'_>, run: &Run) -> Result<Option<String>, Error> {
    let WhatIf { without_nodes, outage, drain, .. } = scenario.what_if;
    if without_nodes.is_empty() || !drain.nodes.is_empty() {
        return Ok(None);
    }
    let what_if = WhatIf { outage: [&without_nodes[..], outage].concat(), ..WhatIf::default() };
    let other = Run::new(Scenario { what_if: &what_if, ..scenario })?;
    let [here, there] = [run, &other].map(|run| run.moved().filter(|decision| decision.node.is_none()).count());
    Ok((here != there).then(|| {
        format!(
            "the nodes were removed for good; if they only became unreachable, {} would have no node, and not {here}: \
             try --outage",
            count(there, "pod")
        )
    }))
}
