//! Judges one pod against every node.

use std::sync::Arc;

use stowage_engine::{Engine, Explanation, NodeExplanation, Settings};
use stowage_model::{Amount, Pod};

use crate::simulation::{depends_on, warn_of_extenders};
use crate::text::some_of;
use crate::world::World;
use crate::{Error, Input, Remarks, WhatIf};

/// How one pod fares on each node.
pub struct Judgement {
    pub(crate) pod: Arc<Pod>,
    pub(crate) explanation: Explanation,
    /// The nodes that it does not fit, as indexes into the explanation's nodes. The nearest miss comes first.
    pub(crate) misses: Vec<usize>,
    pub(crate) depends_on_extender: bool,
    remarks: Remarks,
}

impl Judgement {
    /// Judges the pod called `name`, which may begin with its namespace and a slash. Other pending pods stay unplaced.
    pub fn new(input: Input<'_>, settings: &Settings, name: &str) -> Result<Self, Error> {
        let (namespace, name) = name.split_once('/').unwrap_or((input.namespace(), name));
        let namespace = namespace.to_owned();
        let progress = input.progress;
        let (world, _) = World::new(input, &WhatIf::default())?;
        let pod = find(&world, &namespace, name)?;
        progress.show(format_args!("Judging {pod}"));
        let mut sandbox = world.sandbox(&[], settings)?;
        sandbox.submit(&world.pending);
        let engine = &mut sandbox.engine;
        let explanation = engine.explain(&pod);
        let mut remarks = world.remarks;
        warn_of_extenders([&pod].into_iter(), settings, &mut remarks);
        let misses = misses(&pod, &explanation, engine);
        let depends_on_extender = depends_on(&settings.extenders, &pod);
        Ok(Self { pod, explanation, misses, depends_on_extender, remarks })
    }

    /// What there is to say besides.
    pub fn remarks(&self) -> &Remarks {
        &self.remarks
    }
}

fn find(world: &World, namespace: &str, name: &str) -> Result<Arc<Pod>, Error> {
    let is_it = |pod: &&Arc<Pod>| pod.name == name && pod.namespace() == namespace;
    let pods = || world.pending.iter().chain(&world.bound);
    if let Some(pod) = pods().find(is_it) {
        return Ok(Arc::clone(pod));
    }
    let like: Vec<_> = pods().filter(|pod| pod.name.starts_with(name)).collect();
    Err(Error::Question(match world.ended.iter().find(is_it) {
        Some(pod) => format!("the pod {pod} has finished or is being deleted, so no scheduler looks at it"),
        None if like.is_empty() => format!("there is no pod {namespace}/{name}"),
        None => format!("there is no pod {namespace}/{name}; there is {}", some_of(like.iter(), 5)),
    }))
}

/// Orders the refused nodes: first those with the least against them besides room, then those that lack the least room.
pub(crate) fn misses(pod: &Pod, explanation: &Explanation, engine: &Engine) -> Vec<usize> {
    let refused =
        explanation.nodes.iter().zip(engine.nodes()).enumerate().filter(|(_, (node, _))| !node.rejections.is_empty());
    let mut misses: Vec<(usize, Amount, usize)> = refused
        .map(|(at, (node, state))| {
            // Each shortfall counts as a share of the request, so that cores and bytes can be added up.
            let lacking = pod.spec().requests.iter().map(|(resource, need)| {
                let free = state.node().allocatable.get(&resource) - state.load().requested.get(&resource);
                (need - free).max(0).saturating_mul(1 << 20).saturating_add(need - 1) / need
            });
            let lacking = lacking.fold(0, Amount::saturating_add);
            (objectors(node) - usize::from(lacking > 0), lacking, at)
        })
        .collect();
    misses.sort_unstable();
    misses.into_iter().map(|(.., at)| at).collect()
}

/// How many plugins refuse the node.
fn objectors(node: &NodeExplanation) -> usize {
    1 + node.further_rejections.chunk_by(|a, b| a.plugin == b.plugin).count()
}
