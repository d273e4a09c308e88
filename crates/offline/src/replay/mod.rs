//! Plays the input through time: pods arrive, run, are evicted and end, and the scheduler decides as in a cluster.

mod claims;
mod history;
mod json;
mod player;
mod script;

use stowage_engine::Settings;

use crate::simulation::warn_of_extenders;
use crate::world::World;
use crate::{Error, Input, Remarks};
use history::PodHistory;
use script::{Script, WorkloadTimes};

/// When and where each pod ran.
pub struct Replay {
    world: World,
    /// The pods that the input binds, then the others in the order of their arrival.
    pods: Vec<PodHistory>,
}

impl Replay {
    /// Plays `input`, which must be one made by [`Input::for_replay`], until nothing more can happen.
    pub fn new(input: Input<'_>, settings: &Settings) -> Result<Self, Error> {
        let progress = input.progress;
        let workloads = WorkloadTimes::read(&input.records)?;
        let mut world = World::without_old_pods(input)?;
        world.remarks.warn(!world.quotas.is_empty(), || "a replay does not hold pods to ResourceQuotas".into());
        warn_of_extenders(world.pending.iter(), settings, &mut world.remarks);
        let script = Script::take_from(&mut world, &workloads)?;
        let pods = player::play(&world, script, settings, progress)?;
        Ok(Self { world, pods })
    }

    /// What there is to say besides.
    pub fn remarks(&self) -> &Remarks {
        &self.world.remarks
    }
}
