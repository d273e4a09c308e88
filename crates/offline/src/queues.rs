//! The queues as they stand, and what the scheduler makes of each pod or gang that waits.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ahash::AHashMap;
use stowage_apiserver::{Lifetime, Sandbox};
use stowage_engine::{Settings, WaitingUnit};
use stowage_framework::{GangKey, QueueReport};
use stowage_model::{Name, Pod, Resources, Uid};

use crate::text::count;
use crate::world::World;
use crate::{Error, Input, Remarks};

/// The tree of queues, and who waits.
pub struct Queues {
    /// Each parent before its children.
    pub(crate) tree: Vec<QueueReport>,
    /// Those that can start now, then the others in the order in which they would be tried.
    pub(crate) waiting: Vec<Waiting>,
    remarks: Remarks,
}

/// A pod or a gang that has no node.
#[derive(Clone)]
pub(crate) struct Waiting {
    /// Counted from 1.
    pub position: usize,
    pub unit: WaitingUnit,
    pub can_start: bool,
    /// How many seconds from now deadlines let it start.
    pub starts_in: Option<i64>,
}

impl Waiting {
    pub fn name(&self) -> String {
        let first = &self.unit.pods[0];
        self.unit.gang.as_ref().map_or_else(|| first.to_string(), |gang| format!("{}/{gang}", gang.namespace))
    }

    pub fn requests(&self) -> Resources {
        let mut sum = Resources::default();
        self.unit.pods.iter().for_each(|pod| sum += &pod.spec().requests);
        sum
    }
}

impl Queues {
    /// Looks at `input`, and lets no time pass.
    pub fn new(input: Input<'_>, settings: &Settings) -> Result<Self, Error> {
        let progress = input.progress;
        let world = World::without_old_pods(input)?;
        progress.show(format_args!("Trying {}", count(world.pending.len(), "pending pod")));
        let mut queues = Self::of(&world, settings)?;
        let own = std::mem::replace(&mut queues.remarks, world.remarks);
        queues.remarks.notes.extend(own.notes);
        Ok(queues)
    }

    pub(crate) fn of(world: &World, settings: &Settings) -> Result<Self, Error> {
        // In a cluster, other schedulers' pods are in no queue. Manifests that name no profile at all are a what-if.
        let is_ours = |pod: &Arc<Pod>| settings.profiles.iter().any(|it| *it.name() == pod.spec().scheduler_name);
        let is_in_use = world.bound.iter().chain(&world.pending).any(is_ours);
        let settings = Settings { fallback_profile: (!is_in_use).then_some(0), ..settings.clone() };
        let mut remarks = Remarks::default();
        let has_pods = world.bound.len() + world.pending.len() > 0;
        remarks.note(has_pods && !is_in_use, || {
            format!("no pod names the scheduler {}, so all are counted as if they did", settings.profiles[0].name())
        });

        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut sandbox = world.sandbox_at(now, &[], &settings)?;
        // Victims keep their room, so that their preemptor is shown as it would be in a cluster: waiting for them.
        for pod in &world.bound {
            let grace_period = pod.spec().grace_period.max(Duration::from_secs(1));
            sandbox.server.set_lifetime(&pod.uid, Lifetime { runs_for: None, grace_period });
        }
        // With no pod to try, a run only has the engine open its accounts.
        sandbox.run(&mut ())?;
        sandbox.submit(&world.pending);
        let tree = sandbox.engine.queues();
        let untried = sandbox.engine.waiting_units();
        sandbox.run(&mut ())?;

        let starting = those_that_start(untried, &sandbox).into_iter().map(|unit| (unit, true));
        let staying = sandbox.engine.waiting_units().into_iter().map(|unit| (unit, false));
        let describe = |(index, (mut unit, can_start)): (usize, (WaitingUnit, bool))| {
            if !can_start && unit.cause.is_none() {
                unit.cause = sandbox.engine.why_held(&unit.pods[0]).map(Arc::from);
            }
            let starts_in = unit.expected_start.map(|start| start.saturating_sub(now).as_secs().cast_signed());
            Waiting { position: index + 1, unit, can_start, starts_in }
        };
        Ok(Self { tree, waiting: starting.chain(staying).enumerate().map(describe).collect(), remarks })
    }

    /// The unit that the pod with this UID waits in, if it does.
    pub(crate) fn unit_of(&self, pod: &Uid) -> Option<&Waiting> {
        self.waiting.iter().find(|waiting| waiting.unit.pods.iter().any(|member| member.uid == *pod))
    }

    pub(crate) fn queue(&self, name: &Name) -> Option<&QueueReport> {
        self.tree.iter().find(|queue| queue.name == *name)
    }

    /// What there is to say besides.
    pub fn remarks(&self) -> &Remarks {
        &self.remarks
    }
}

/// Those of the `untried` units that have since got a node. Until they were tried, a gang's members waited singly.
fn those_that_start(untried: Vec<WaitingUnit>, sandbox: &Sandbox) -> Vec<WaitingUnit> {
    let reserved: AHashMap<Uid, Name> = sandbox.waiting_pods().into_iter().collect();
    let is_bound = |pod: &Pod| sandbox.server.store.pod(&pod.uid).is_some_and(|stored| stored.node.is_some());
    let mut starting: Vec<WaitingUnit> = Vec::new();
    let mut gangs = AHashMap::<GangKey, usize>::new();
    for mut unit in untried {
        unit.pods.retain(|pod| is_bound(pod) || reserved.contains_key(&pod.uid));
        let Some(first) = unit.pods.first() else { continue };
        unit.gang = sandbox.engine.gang_of(first);
        unit.cause = None;
        match unit.gang.clone().map(|gang| *gangs.entry(gang).or_insert(starting.len())) {
            Some(index) if index < starting.len() => starting[index].pods.extend(unit.pods),
            _ => starting.push(unit),
        }
    }
    starting
}
