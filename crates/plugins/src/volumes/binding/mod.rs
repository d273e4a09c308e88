//! VolumeBinding: a pod goes where its bound volumes can be reached, and where its waiting claims can get one.

mod like_nodes;
mod needs;
mod reserve;
mod supply;

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use stowage_framework::{Context, Filter, LikeNodes, NodeSet, Plugin, Prepared, Table, Verdict, View, facet};
use stowage_model::storage::Capacity;

use super::watching_drivers;
use needs::Needs;
use supply::Site;

#[derive(Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Args {
    bind_timeout_seconds: u32,
    /// Shapes a score that kube-scheduler 1.34 does not give by default.
    #[serde(rename = "shape")]
    _shape: IgnoredAny,
}

impl Default for Args {
    fn default() -> Self {
        Self { bind_timeout_seconds: 600, _shape: IgnoredAny }
    }
}

pub(crate) fn plugin(args: Args) -> Result<Plugin, String> {
    Ok(watching_drivers()
        .watches::<Capacity>()
        .filter(VolumeBinding)
        .reserve(reserve::Binder { timeout: Duration::from_secs(args.bind_timeout_seconds.into()) }))
}

struct VolumeBinding;

impl Filter for VolumeBinding {
    type Input = Needs;
    type Reads = (facet::Name, facet::Labels, facet::Objects);

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Needs> {
        Needs::of(cx)
    }

    fn check(&self, needs: &Needs, (name, labels, objects): View<'_, Self::Reads>, verdict: &mut Verdict) {
        let site = Site { name, labels, objects };
        if !needs.bound.iter().all(|reach| site.reaches(reach)) {
            verdict.rule_out("node(s) didn't match PersistentVolume's node affinity");
        }
        if let Err(shortage) = site.can_supply(&needs.waiting) {
            verdict.rule_out(shortage.reason()).detail(shortage);
        }
        if needs.lacks_volume {
            verdict.rule_out("node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)");
        }
    }

    fn check_all(&self, needs: &Needs, (names, labels, ()): Table<'_, Self::Reads>, fitting: &mut NodeSet) -> bool {
        let by_labels_alone =
            needs.waiting.is_empty() && !needs.lacks_volume && needs.bound.iter().all(|it| it.migrated.is_none());
        if by_labels_alone {
            let affinities = needs.bound.iter().filter_map(|reach| reach.affinity.as_ref());
            affinities.for_each(|affinity| labels.keep_selected(names, affinity, fitting));
        }
        by_labels_alone
    }

    fn group_nodes(
        &self,
        needs: &Needs,
        (names, labels, ()): Table<'_, Self::Reads>,
        like: &mut LikeNodes<'_>,
    ) -> bool {
        like_nodes::group(needs, names, labels, like)
    }
}
