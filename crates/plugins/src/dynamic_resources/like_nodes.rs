//! Groups the nodes that reach the same devices, as they do with a pool on the network.

use smallvec::SmallVec;
use stowage_framework::{LabelIndex, LikeNodes, NameIndex};
use stowage_model::devices::{Reach, ResourceSlice};
use stowage_model::{Name, NodeSelector, Shared};

use super::demand::Demand;

/// Pools with more different selectors than this are left to each node.
const MOST_SELECTORS: usize = 32;

/// Returns false if single nodes differ: by devices of their own, or by the extended resources that they offer.
pub(super) fn group(demand: &Demand, names: &NameIndex, labels: &LabelIndex, like: &mut LikeNodes<'_>) -> bool {
    let objects = like.objects();
    let slices = |index| objects.tagged::<ResourceSlice>(index, &Name::default(), &Name::default());
    let wishes = || demand.open.iter().flat_map(|wanted| wanted.wishes());
    // A request for all devices fails beside any pool that is being updated, whoever its driver is.
    if !demand.served.is_empty() || wishes().any(|wish| wish.choice.count.is_none()) {
        return false;
    }

    let mut selectors: SmallVec<[&Shared<NodeSelector>; 4]> = demand.bounds.iter().collect();
    if !demand.open.is_empty() {
        let mut unwanted_drivers = SmallVec::<[&Name; 4]>::new();
        for local in slices(ResourceSlice::ON_SOME_NODE) {
            if !unwanted_drivers.contains(&&local.pool.driver) {
                let sample = local.devices.first();
                if sample.is_none_or(|device| wishes().any(|wish| wish.may_select_kin_of(&device.description))) {
                    return false;
                }
                unwanted_drivers.push(&local.pool.driver);
            }
        }
        for reach in slices(ResourceSlice::BY_NODE).flat_map(|slice| &slice.reaches) {
            if let Reach::Selected(selector) = reach
                && !selectors.contains(&selector)
            {
                selectors.push(selector);
            }
            if selectors.len() > MOST_SELECTORS {
                return false;
            }
        }
    }
    selectors.into_iter().all(|selector| like.split(|nodes| labels.keep_selected(names, selector, nodes)))
}
