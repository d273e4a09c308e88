//! The stages for a pod or a gang that fits nowhere.

use std::sync::Arc;
use std::time::SystemTime;

use stowage_model::{Name, Pod};

use crate::{Context, GangTrial, Input, Objects, Prepared, Verdict, Write};

/// Gives back what an earlier attempt reserved for a pod, so that the next one has more choice.
pub trait Release: Send + Sync + 'static {
    /// Runs when the pod fits nowhere. `objected` says whether this plugin's filter turned a node down.
    fn release(&self, pod: &Pod, objects: Objects<'_>, objected: bool) -> Relief;
}

/// What a [`Release`] does.
#[derive(Debug, Default)]
pub struct Relief {
    /// Joins the pod's message, unless it is empty.
    pub message: String,
    /// If there are any, nobody is evicted in this attempt.
    pub writes: Vec<Write>,
}

/// Says who may evict whom. A pod may be evicted if some rule of the profile allows it and none forbids it.
///
/// Whatever the rules say, a pod with `preemptionPolicy: Never` evicts nobody, and no member evicts one of its own gang.
pub trait EvictionRule: Send + Sync + 'static {
    /// What it takes from the incoming pod. Pods with equal inputs share their proposals.
    type Input: Input;

    /// Derives the input.
    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input>;

    /// Judges one possible victim.
    fn judge(&self, input: &Self::Input, victim: &Pod, objects: Objects<'_>) -> Consent;

    /// An optional shortcut: a priority such that it allows the eviction of no pod with that priority or a higher one.
    fn priority_ceiling(&self, _input: &Self::Input) -> Option<i32> {
        None
    }
}

/// What an [`EvictionRule`] says of one victim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consent {
    /// It leaves the question to other rules.
    Abstain,
    /// The pod may be evicted, unless another rule forbids it.
    Allow,
    /// It may not.
    Forbid,
}

/// Makes room for one pod, by evicting pods that the [`EvictionRule`]s allow it to.
///
/// The engine asks for a proposal on each node that is not hopeless and holds such a pod, keeps the answers for like
/// pods, and takes the cheapest. It then nominates the pod and evicts the victims.
pub trait PostFilter: Send + Sync + 'static {
    /// Why nobody should be evicted for `pod` now, if so. `nominated` has the pods on its nominated node, unless it has
    /// none or that node has become hopeless. The nomination stays for as long as this gives a reason.
    fn hold_off(&self, pod: &Pod, nominated: Option<&[Arc<Pod>]>) -> Option<String>;

    /// Finds victims on one node, or tells `why_not` why there are none.
    fn propose(&self, trial: &mut dyn Trial<'_>, why_not: &mut Verdict) -> Option<Proposal>;

    /// A cost that no proposal can beat on a node with these `pods`. Nodes that cannot win
    /// are then not tried. The default, which is empty, rules none out.
    fn least_cost(&self, _pods: &[Arc<Pod>]) -> Vec<i64> {
        Vec::new()
    }
}

/// Makes room for a gang that does not fit. Upstream calls this `podGroupPostFilter`.
pub trait GangPostFilter: Send + Sync + 'static {
    /// Until when to wait for earlier victims, if at all. `nominated` has the pods on the members' nominated nodes.
    /// Meanwhile the members keep their nominations, and nobody else is evicted.
    fn wait_for_victims(&self, nominated: &[Arc<Pod>], now: SystemTime) -> Option<SystemTime>;

    /// Evicts pods in the trial and places every member, and returns whether it could. The engine then nominates the
    /// members and really evicts those pods.
    fn make_room(&self, trial: &mut dyn GangTrial) -> bool;
}

/// The victims whose eviction would make room on one node.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// The pods to evict: at least one. Those that must go with a gang may be on other nodes.
    pub victims: Vec<Arc<Pod>>,
    /// Compared in order; the lowest wins.
    pub cost: Vec<i64>,
}

/// Names something that evictions use up, such as a disruption budget, by namespace and name.
pub type Allowance = (Name, Name);

/// A copy of one node, from which pods can be taken to see whether the incoming pod would then fit.
pub trait Trial<'a> {
    /// The pods on the node when the trial began, in no fixed order.
    fn pods(&self) -> &'a [Arc<Pod>];

    /// Other objects, with reads recorded.
    fn objects(&self) -> Objects<'a>;

    /// Whether the incoming pod may evict `pod`.
    fn may_evict(&self, pod: &Pod) -> bool;

    /// Whether the incoming pod is in a queue, so that its victims need not be those of kube-scheduler.
    fn is_for_queued_pod(&self) -> bool {
        false
    }

    /// How much of an allowance the evictions for earlier members of the incoming pod's gang have taken.
    fn drawn(&self, allowance: &Allowance) -> u32;

    /// Takes away one of [`Trial::pods`], or a pod of another node, which then no longer counts in any domain.
    fn remove(&mut self, pod: &Arc<Pod>);

    /// Puts a removed pod back.
    fn restore(&mut self, pod: &Arc<Pod>);

    /// Runs every filter, and returns whether the incoming pod fits. Pass `Verdict::default()` if the reasons do not
    /// matter.
    fn fits(&mut self, verdict: &mut Verdict) -> bool;
}
