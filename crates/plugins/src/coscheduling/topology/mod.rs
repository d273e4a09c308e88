//! Keeps a gang's members close together in the network.
//!
//! `filter` has the hard rule: a required domain is never left, whatever way a member comes to be placed. The rest only
//! guides the search. `arrange` finds the tightest nodes with `solver`, and `domains` lists the domains to search or to
//! clear when there are none.

mod arrange;
mod asks;
mod domains;
mod filter;
mod rank;
#[cfg(test)]
mod shortcut_tests;
mod slices;
mod solver;

use std::rc::Rc;
use std::sync::Arc;

pub(super) use asks::{PREFERRED, REQUIRED, SLICE_REQUIRED, SLICE_SIZE};
use stowage_framework::{Arrangement, Cluster, Gang, GangPlacement, GangTrial, Placement};
use stowage_model::{Name, Pod};

pub(crate) use asks::Levels;

/// The plugin's filter and its placement stage.
#[derive(Clone)]
pub(super) struct Topology {
    levels: Levels,
}

impl Topology {
    /// `levels` are node labels from coarse to fine. Without any, those of the clouds are used.
    pub fn new(levels: Option<Vec<Name>>) -> Result<Self, String> {
        Ok(Self { levels: Levels::new(levels)? })
    }
}

impl GangPlacement for Topology {
    fn arrange(&self, trial: &mut dyn GangTrial) -> Arrangement {
        arrange::arrange(&self.levels, trial)
    }

    fn placements(&self, gang: &Gang, members: &[Arc<Pod>], cluster: Cluster<'_>) -> Option<Vec<Placement>> {
        let sets = asks::pod_sets(gang.key(), members, cluster.objects());
        let domains =
            domains::asked_for(&self.levels, &sets, cluster).or_else(|| domains::of_pod_affinity(members, cluster));
        let Some(parts) = slices::parts(&sets, members, gang) else { return domains };
        let mut placements = domains.unwrap_or_else(|| vec![Placement::default()]);
        placements.iter_mut().for_each(|placement| placement.parts = Rc::clone(&parts));
        Some(placements)
    }

    fn describe(&self, trial: &mut dyn GangTrial) -> Option<String> {
        arrange::describe(&self.levels, trial)
    }
}
