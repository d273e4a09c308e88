//! Judges pods against every node, each as if it were the next to be tried.

mod edit;
mod obstacles;
mod subject;
mod suggestions;

use std::sync::Arc;

use ahash::AHashSet;
pub(crate) use edit::{Edit, exactly, field_of};
pub(crate) use obstacles::Obstacles;
use stowage_engine::{Engine, Explanation, NodeExplanation, Settings, WaitingUnit};
use stowage_framework::QueueReport;
use stowage_model::{Amount, Name, Pod};
pub(crate) use subject::alike;
pub(crate) use suggestions::Suggestion;

use crate::queues::{Queues, Waiting};
use crate::simulation::{depends_on, warn_of_extenders};
use crate::text::count;
use crate::world::World;
use crate::{Error, Input, Progress, Remarks, limits, selector};

/// How many of the nearest misses are shown, with the pods and volumes in the way.
pub(crate) const NEAREST: usize = 5;

/// How one pod fares on each node.
pub struct Judgement {
    pub(crate) pod: Arc<Pod>,
    /// The other pods of the question that are like it.
    pub(crate) alike: Vec<Arc<Pod>>,
    /// Whether there is any sign of the scheduler that it names.
    pub(crate) is_served: bool,
    pub(crate) explanation: Explanation,
    /// The nodes that it does not fit, as indexes into the explanation's nodes. The nearest miss comes first.
    pub(crate) misses: Vec<usize>,
    pub(crate) suggestions: Vec<Suggestion>,
    pub(crate) depends_on_extender: bool,
    /// Its place in line and its queue, if it is pending and in a queue or a gang.
    pub(crate) standing: Option<(Waiting, Option<QueueReport>)>,
    remarks: Remarks,
}

/// How several pending pods fare.
pub struct Judgements {
    pub(crate) items: Vec<Judgement>,
    remarks: Remarks,
}

/// Picks among the pending pods, as kubectl's `-A` and `-l` do.
#[derive(Clone, Debug, Default)]
pub struct PodChoice {
    /// Look beyond the input's own namespace.
    pub all_namespaces: bool,
    /// A label selector, such as `app=web,tier!=cache`.
    pub selector: Option<String>,
}

impl Judgement {
    /// Judges `subject`, which is a pod's `NAME`, `NAMESPACE/NAME` or `pod/NAME`, or a workload such as `deploy/NAME`.
    /// For a workload it takes a pending pod that gets no node, if there is one. Other pending pods stay unplaced.
    pub fn new(input: Input<'_>, settings: &Settings, subject: &str) -> Result<Self, Error> {
        let (namespace, progress) = (input.namespace().to_owned(), input.progress);
        let mut world = world_of(input)?;
        let pods = subject::find(&world, &namespace, subject)?;
        let mut remarks = std::mem::take(&mut world.remarks);
        let mut court = Court::new(&world, settings, progress)?;
        let mut groups = alike(&pods);
        let has_no_node = |group: &Vec<Arc<Pod>>| court.engine.explain_edited(&group[0], &[]).node.is_none();
        let chosen = match groups.len() {
            1 => 0,
            _ => groups.iter().take(limits::JUDGED_PODS).position(has_no_node).unwrap_or(0),
        };
        let judgement = court.judge(groups.swap_remove(chosen))?;
        warn_of_extenders([&judgement.pod].into_iter(), settings, &mut remarks);
        remarks.note(!groups.is_empty(), || {
            let others = count(groups.iter().map(Vec::len).sum(), "other pending pod");
            format!("{subject} has {others}, which may fare differently: pick them with -l")
        });
        Ok(Self { remarks, ..judgement })
    }

    /// Whether `subject` may name a workload, so that the input needs a cluster's workloads and not only its pods.
    pub fn needs_workloads(subject: &str) -> bool {
        subject::is_workload(subject)
    }

    /// What there is to say besides.
    pub fn remarks(&self) -> &Remarks {
        &self.remarks
    }
}

impl Judgements {
    /// Judges the pending pods that `choice` picks. Of those that are alike, it judges one.
    pub fn new(input: Input<'_>, settings: &Settings, choice: &PodChoice) -> Result<Self, Error> {
        let parse = |text| selector::parse(text).map_err(|cause| Error::Question(format!("-l: {cause}")));
        let selector = choice.selector.as_deref().map(parse).transpose()?.unwrap_or_default();
        let (namespace, progress) = (input.namespace().to_owned(), input.progress);
        let mut world = world_of(input)?;
        let mut remarks = std::mem::take(&mut world.remarks);
        let is_picked = |pod: &&Arc<Pod>| {
            (choice.all_namespaces || *pod.namespace() == namespace) && selector.matches(&pod.template.labels)
        };
        let pods: Vec<_> = world.pending.iter().filter(is_picked).cloned().collect();
        warn_of_extenders(pods.iter(), settings, &mut remarks);
        let mut groups = alike(&pods);
        let left_out: usize = groups.drain(groups.len().min(limits::JUDGED_PODS)..).map(|group| group.len()).sum();
        remarks.warn(left_out > 0, || format!("left out {}: narrow with -n or -l", count(left_out, "pending pod")));
        remarks.note(pods.is_empty() && !choice.all_namespaces, || {
            format!("only the namespace {namespace} was looked at")
        });
        let mut court = Court::new(&world, settings, progress)?;
        Ok(Self { items: groups.into_iter().map(|group| court.judge(group)).collect::<Result<_, _>>()?, remarks })
    }

    /// What there is to say besides.
    pub fn remarks(&self) -> &Remarks {
        &self.remarks
    }
}

/// The world of `input`, in which the new pods that a ResourceQuota refuses have that as their fault.
fn world_of(input: Input<'_>) -> Result<World, Error> {
    let mut world = World::without_old_pods(input)?;
    for pod in &mut world.pending {
        if let Err(refused) = world.quotas.admit(pod) {
            *pod = refused;
        }
    }
    Ok(world)
}

/// An engine that knows the world's pods, and has placed none.
struct Court<'a> {
    world: &'a World,
    settings: &'a Settings,
    progress: &'a Progress,
    engine: Engine,
    obstacles: Obstacles<'a>,
    /// It takes a try at every pending pod, so it is made only when it is needed.
    queues: Option<Queues>,
    /// The schedulers that pods with a node name.
    working_schedulers: AHashSet<&'a Name>,
}

impl<'a> Court<'a> {
    fn new(world: &'a World, settings: &'a Settings, progress: &'a Progress) -> Result<Self, Error> {
        let mut sandbox = world.sandbox(&[], settings)?;
        sandbox.submit(&world.pending);
        let working_schedulers = world.bound.iter().map(|pod| &pod.spec().scheduler_name).collect();
        let obstacles = Obstacles::new(&world.objects);
        Ok(Self { world, settings, progress, engine: sandbox.engine, obstacles, queues: None, working_schedulers })
    }

    /// Judges the first of `alike`.
    fn judge(&mut self, mut alike: Vec<Arc<Pod>>) -> Result<Judgement, Error> {
        let pod = alike.remove(0);
        self.progress.show(format_args!("Judging {pod}"));
        let mut explanation = self.engine.explain(&pod);
        let misses = misses(&pod, &explanation, &self.engine);
        let pods = self.with_its_peers(&pod);
        let suggestions =
            suggestions::suggest(&pods, &explanation, &misses, &self.world.limit_ranges, &mut self.engine);
        if explanation.node.is_none() {
            let nearest = &misses[..misses.len().min(NEAREST)];
            self.obstacles.name(&pod, &mut explanation.nodes, nearest, &mut self.engine);
        }
        Ok(Judgement {
            standing: self.standing(&pod, &explanation)?,
            is_served: self.is_served(&pod),
            depends_on_extender: depends_on(&self.settings.extenders, &pod),
            pod,
            alike,
            explanation,
            misses,
            suggestions,
            remarks: Remarks::default(),
        })
    }

    fn standing(
        &mut self,
        pod: &Pod,
        explanation: &Explanation,
    ) -> Result<Option<(Waiting, Option<QueueReport>)>, Error> {
        let can_hold_room = |unit: &WaitingUnit| unit.queue.is_some() || self.engine.gang_of(pod).is_some();
        if !explanation.waiting.as_ref().is_some_and(can_hold_room) {
            return Ok(None);
        }
        let queues = match &mut self.queues {
            Some(queues) => queues,
            empty => empty.insert(Queues::of(self.world, self.settings)?),
        };
        Ok(queues.unit_of(&pod.uid).map(|waiting| {
            let queue = waiting.unit.queue.as_ref().and_then(|name| queues.queue(name));
            (waiting.clone(), queue.cloned())
        }))
    }

    /// `pod`, and the other pending members of its gang that have the same spec.
    fn with_its_peers(&self, pod: &Arc<Pod>) -> Vec<Arc<Pod>> {
        let gang = self.engine.gang_of(pod);
        let is_peer = |other: &&Arc<Pod>| {
            gang.is_some()
                && other.uid != pod.uid
                && other.template.spec == pod.template.spec
                && other.namespace() == pod.namespace()
                && self.engine.gang_of(other) == gang
        };
        [pod].into_iter().chain(self.world.pending.iter().filter(is_peer)).cloned().collect()
    }

    fn is_served(&self, pod: &Pod) -> bool {
        let scheduler = &pod.spec().scheduler_name;
        let is_working = scheduler == "default-scheduler" || self.working_schedulers.contains(scheduler);
        // A profile shows only that a scheduler could run. One that does leaves a condition on each pod that it tries.
        let was_to_be_tried = pod.version > 0 && pod.spec().gates.is_empty();
        let has_profile = self.settings.profiles.iter().any(|profile| profile.name() == scheduler);
        is_working || pod.condition.is_some() || (has_profile && !was_to_be_tried)
    }
}

/// Orders the refused nodes. First come those that could serve the pod if other pods left, then those with the least
/// against them besides room, then those that lack the least room.
pub(crate) fn misses(pod: &Pod, explanation: &Explanation, engine: &Engine) -> Vec<usize> {
    let refused =
        explanation.nodes.iter().zip(engine.nodes()).enumerate().filter(|(_, (node, _))| !node.rejections.is_empty());
    let mut misses: Vec<(bool, usize, Amount, usize)> = refused
        .map(|(at, (node, state))| {
            // Each shortfall counts as a share of the request, so that cores and bytes can be added up.
            let free = suggestions::free(state, pod);
            let lacking = pod.spec().requests.iter().map(|(resource, need)| {
                (need - free.get(&resource)).max(0).saturating_mul(1 << 20).saturating_add(need - 1) / need
            });
            let lacking = lacking.fold(0, Amount::saturating_add);
            (node.is_hopeless, objectors(node) - usize::from(lacking > 0), lacking, at)
        })
        .collect();
    misses.sort_unstable();
    misses.into_iter().map(|(.., at)| at).collect()
}

/// How many plugins refuse the node.
fn objectors(node: &NodeExplanation) -> usize {
    1 + node.further_rejections.chunk_by(|a, b| a.plugin == b.plugin).count()
}
