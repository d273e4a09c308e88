//! The stages for a pod or a gang that fits nowhere.

use std::sync::Arc;
use std::time::SystemTime;

use stowage_model::{Amount, Name, Pod, Resource};

use crate::host::NodeState;
use crate::{Context, GangTrial, Input, Objects, Prepared, Slot, Verdict, Write};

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

    /// An optional shortcut: something that rules nodes out without a trial. Without one, every node is tried.
    fn estimator(&self) -> Option<Box<dyn Estimator>> {
        None
    }

    /// An optional shortcut: whether [`PostFilter::propose`] now gives up with just the filters' objections on a node
    /// that the pod would not fit even without every pod that it may evict.
    fn gives_up_if_no_eviction_helps(&self, _objects: Objects<'_>) -> bool {
        false
    }
}

/// Gives costs that no proposal for a node can beat, so that only the nodes which could win are tried.
///
/// An answer of `None` says that there can be no proposal. It may keep what it works out about a node.
pub trait Estimator {
    /// The node in `slot`, its pods, or an object that was read for it has changed.
    fn forget(&mut self, slot: Slot);

    /// A bound that is quick enough to ask for on every node.
    fn least_cost(&mut self, node: &Crowded<'_>) -> Option<&[i64]>;

    /// Those of `nodes` for which [`Estimator::least_cost`] is known to give no less than `bar`, for a pod that is in no
    /// queue. Bit `n` stands for the slot `first + n`. It may leave any out.
    fn cannot_beat(&self, _bar: &[i64], _needs: &[(Resource, Amount)], _first: Slot, _nodes: u64) -> u64 {
        0
    }

    /// A closer bound, for a node on which [`Crowded::needs`] is all that evictions change. `may_evict` gives the same
    /// answers whenever `rules` is the same.
    fn least_cost_of_room(
        &mut self,
        node: &Crowded<'_>,
        _rules: u64,
        _may_evict: &dyn Fn(&Pod) -> bool,
    ) -> Option<&[i64]> {
        self.least_cost(node)
    }
}

/// A node on which the incoming pod does not fit.
#[derive(Clone, Copy)]
pub struct Crowded<'a> {
    /// Its number.
    pub slot: Slot,
    /// The node and its pods.
    pub node: &'a NodeState,
    /// Other objects, with reads recorded.
    pub objects: Objects<'a>,
    /// What must be free on it.
    pub needs: &'a [(Resource, Amount)],
    /// No pod of this priority or a higher one may be evicted.
    pub priority_ceiling: i64,
    /// See [`Trial::is_for_queued_pod`].
    pub is_for_queued_pod: bool,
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
