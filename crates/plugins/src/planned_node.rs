//! PlannedNode: prefers the node to which `stowage rebalance --apply` is moving a pod of this controller.

use stowage_framework::{Context, MAX_SCORE, Plugin, Prepared, Score, facet};
use stowage_model::{Labels, Uid};

use crate::NoArgs;

/// The label of a node that expects a new pod. Its value is the UID of the pod's controller, since a pod that is yet
/// to be made has no name.
pub const EXPECTED_OWNER_LABEL: &str = "stowage.scheduler/expects";

pub fn plugin(_: NoArgs) -> Result<Plugin, String> {
    Ok(Plugin::new().ignores_annotations().score(ExpectedHere))
}

struct ExpectedHere;

impl Score for ExpectedHere {
    type Input = Uid;
    type Reads = facet::Labels;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Uid> {
        let owner = cx.pod().owner.as_ref().map(|owner| &owner.uid);
        Ok(owner.filter(|owner| cx.has_node_labelled(EXPECTED_OWNER_LABEL, owner.as_str())).cloned())
    }

    fn score(&self, owner: &Uid, labels: &Labels) -> i32 {
        let is_expected = labels.get(EXPECTED_OWNER_LABEL).is_some_and(|expected| expected == owner.as_str());
        if is_expected { MAX_SCORE } else { 0 }
    }
}
