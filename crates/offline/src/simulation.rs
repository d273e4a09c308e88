//! Places every pending pod, on the nodes that there are or on as few more as it takes.

use std::sync::Arc;

use stowage_engine::Settings;
use stowage_model::{Name, Pod};

use crate::copies::Copier;
use crate::run::Run;
use crate::text::{count, some_of};
use crate::world::World;
use crate::{Error, Input, Progress, Remarks, WhatIf, limits};

/// Where the pending pods went.
pub struct Simulation {
    pub(crate) world: World,
    pub(crate) run: Run,
    pub(crate) added: Option<Added>,
    pub(crate) extenders: Vec<stowage_engine::Extender>,
}

/// The answer to `--add-nodes`.
pub(crate) struct Added {
    pub original: Name,
    pub copies: usize,
    /// Whether everything fits with them.
    pub suffice: bool,
    /// Whether the search stopped at its limit, so that still more copies might help.
    pub is_cut_short: bool,
}

impl Simulation {
    /// Places the pending pods of `input`, after the changes of `what_if`.
    pub fn new(input: Input<'_>, settings: &Settings, what_if: &WhatIf) -> Result<Self, Error> {
        let progress = input.progress;
        let (mut world, copier) = World::new(input, what_if)?;
        let (run, added) = match copier {
            Some(mut copier) => {
                let (run, added) = fewest_copies(&world, &mut copier, settings, progress)?;
                (run, Some(added))
            }
            None => (Run::new(&world, &[], settings, progress)?, None),
        };
        warn_of_extenders(run.decisions.iter().map(|decision| &decision.pod), settings, &mut world.remarks);
        Ok(Self { world, run, added, extenders: settings.extenders.clone() })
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

/// The run that leaves the fewest pods without a node, with so few copies that one less leaves more.
///
/// It doubles the copies until everything fits, and then bisects.
fn fewest_copies(
    world: &World,
    copier: &mut Copier,
    settings: &Settings,
    progress: &Progress,
) -> Result<(Run, Added), Error> {
    let mut attempt = |copies| {
        progress.show(format_args!("Trying {}", count(copies, "new node")));
        Run::new(world, copier.copies(copies)?, settings, progress)
    };
    // Pods that fit anyway spread onto the copies too, and a gang gains nothing until there are many. Only with a copy
    // for every pending pod is each sure to find an empty one, so no earlier lack of gain ends the search.
    let most = world.pending.len().min(limits::ADDED_NODES);
    let mut best = attempt(0)?;
    let mut enough = 0;
    let mut too_few = 0;
    let mut tried = 0;
    while best.pods_without_a_node() > 0 && tried < most {
        let copies = (2 * tried).clamp(1, most);
        let run = attempt(copies)?;
        if run.pods_without_a_node() < best.pods_without_a_node() {
            too_few = tried;
            enough = copies;
            best = run;
        }
        tried = copies;
    }
    while too_few + 1 < enough {
        let copies = too_few.midpoint(enough);
        let run = attempt(copies)?;
        if run.pods_without_a_node() <= best.pods_without_a_node() {
            enough = copies;
            best = run;
        } else {
            too_few = copies;
        }
    }
    let suffice = best.pods_without_a_node() == 0;
    let is_cut_short = !suffice && most < world.pending.len();
    Ok((best, Added { original: copier.name().clone(), copies: enough, suffice, is_cut_short }))
}
