//! Coscheduling: gangs from any kind of PodGroup or from a size alone, and where in the network they go.

mod demand;
mod min_resources;
mod sources;
mod status;
#[cfg(test)]
mod tests;
mod topology;

use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use stowage_framework::{
    Admit, Cluster, Context, Gang, GangDemand, GangKey, Grouping, Membership, Minimum, Objects, Plugin, Point,
    Prepared, Refusal, StatusWriter, Write,
};
use stowage_model::groups::{NativePodGroup, PodGroup, VolcanoPodGroup};
use stowage_model::{AnyObject, Api, Meta, Name, Pod, Template};

use crate::dynamic_resources::DeviceCounter;
use sources::Source;
pub(crate) use sources::queue_of_group;
pub(crate) use topology::Levels;
use topology::Topology;

const ANNOTATIONS: &[&str] = &[
    sources::VOLCANO_GROUP,
    sources::VOLCANO_TASK,
    sources::GANG_SIZE,
    topology::REQUIRED,
    topology::PREFERRED,
    topology::SLICE_REQUIRED,
    topology::SLICE_SIZE,
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Args {
    permit_waiting_time_seconds: Option<u32>,
    topology_levels: Option<Vec<Name>>,
    /// These two pace the retries of a scheduler that tries a gang pod by pod. Here it waits for a change instead.
    #[serde(rename = "podGroupBackoffSeconds")]
    _backoff: IgnoredAny,
    #[serde(rename = "podGroupRejectPercentage")]
    _reject_percentage: IgnoredAny,
}

pub(crate) fn plugin(args: Args) -> Result<Plugin, String> {
    let timeout = args.permit_waiting_time_seconds.filter(|seconds| *seconds > 0);
    let timeout = timeout.map(|seconds| Duration::from_secs(seconds.into()));
    let topology = Topology::new(args.topology_levels)?;
    Ok(Plugin::new()
        .reads_only_pod_annotations(ANNOTATIONS)
        .watches::<PodGroup>()
        .watches::<NativePodGroup>()
        .watches::<VolcanoPodGroup>()
        .admit(ValidGang)
        .filter(topology.clone())
        .grouping(Coscheduling { timeout, devices: DeviceCounter::default() })
        .gang_placement(topology)
        // Without its filter, a gang would be let out of the rack that it requires.
        .enabled_whole_at(Point::Permit))
}

/// Refuses a pod whose `gang-size` names no gang, or whose group has a rule that would be ignored.
struct ValidGang;

impl Admit for ValidGang {
    fn admit(&self, cx: &Context<'_>) -> Result<(), Refusal> {
        if cx.pod().annotations.is_empty() && cx.pod().scheduling_group.is_none() {
            return Ok(());
        }
        let source = sources::membership(cx.pod())?.and_then(|membership| Source::find(&membership.gang, cx.objects()));
        source.map_or(Ok(()), Source::check_support)
    }
}

struct Coscheduling {
    /// For groups that set none.
    timeout: Option<Duration>,
    devices: DeviceCounter,
}

impl Grouping for Coscheduling {
    fn membership(&self, pod: &Template) -> Option<Membership> {
        sources::membership(pod).ok()?
    }

    fn minimum(&self, gang: &Gang, objects: Objects<'_>) -> Prepared<Minimum> {
        Ok(Source::of(gang.key(), objects)?.minimum(gang))
    }

    fn demand(
        &self,
        gang: &Gang,
        minimum: &Minimum,
        cluster: Cluster<'_>,
        may_evict: Option<&dyn Fn(&Pod) -> bool>,
    ) -> Result<GangDemand, Refusal> {
        let source = Source::of(gang.key(), cluster.objects())?;
        source.check_support()?;
        let start = demand::start(gang, minimum)?;
        if let Some(wanted) = source.min_resources().filter(|_| start.is_fresh) {
            min_resources::check(gang, wanted, cluster, may_evict, &self.devices)?;
        }
        let mut demand = GangDemand::oldest_first(gang, start.needed);
        demand.timeout = source.timeout().or(self.timeout);
        Ok(demand)
    }

    fn object(&self, gang: &GangKey, objects: Objects<'_>) -> Option<(&'static Api, Meta)> {
        Source::find(gang, objects)?.object().map(|(api, meta)| (api, meta.clone()))
    }

    fn gang_of_object(&self, object: &dyn AnyObject) -> Option<GangKey> {
        let has_status =
            object.downcast_ref::<PodGroup>().is_some() || object.downcast_ref::<VolcanoPodGroup>().is_some();
        let Meta { namespace, name, .. } = object.identity();
        has_status.then(|| GangKey::new(namespace, object.kind().api.group, name))
    }

    fn status(&self, gang: &Gang, writer: StatusWriter<'_>, objects: Objects<'_>) -> Option<Write> {
        match Source::find(gang.key(), objects)? {
            Source::PodGroup(group) => status::of_pod_group(group, gang, writer),
            Source::Volcano(group) => status::of_volcano_group(group, gang, writer),
            Source::Native(_) | Source::Size => None,
        }
    }
}
