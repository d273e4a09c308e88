//! The stages for a pod that fits nowhere.

use std::sync::Arc;

use stowage_model::Pod;

use crate::{Objects, Verdict, Write};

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

/// Makes room by evicting pods of lower priority.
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

/// Victims on one node.
#[derive(Clone, Debug)]
pub struct Proposal {
    /// The pods to evict: at least one, all of lower priority.
    pub victims: Vec<Arc<Pod>>,
    /// Compared in order; the lowest wins.
    pub cost: Vec<i64>,
}

/// A copy of one node, from which pods can be taken to see whether the incoming pod would then fit.
pub trait Trial<'a> {
    /// The incoming pod's priority.
    fn priority(&self) -> i32;

    /// The pods on the node when the trial began, in no fixed order.
    fn pods(&self) -> &'a [Arc<Pod>];

    /// Other objects, with reads recorded.
    fn objects(&self) -> Objects<'a>;

    /// How many members the gang of `pod` can lose and keep its minimum; `None` if the pod does not count towards a
    /// gang that has its minimum.
    fn gang_surplus(&self, pod: &Pod) -> Option<usize>;

    /// Takes one of [`Trial::pods`] off the node.
    fn remove(&mut self, pod: &Arc<Pod>);

    /// Puts a removed pod back.
    fn restore(&mut self, pod: &Arc<Pod>);

    /// Runs every filter, and returns whether the incoming pod fits. Pass `Verdict::default()` if the reasons do not
    /// matter.
    fn fits(&mut self, verdict: &mut Verdict) -> bool;
}
