//! The three kinds of PodGroup.

use std::time::Duration;

use serde::de::IgnoredAny;

use crate::decode::{List, Map, Metadata, ResourceList, Text, from_json};
use crate::{Amount, Api, DecodeError, Interner, Meta, Name, Object, Queue, Resources};

/// The PodGroup of `scheduling.x-k8s.io`, which pods name in a label.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodGroup {
    /// Its identity.
    pub meta: Meta,
    /// `spec.minMember`, and at least 1.
    pub min_members: usize,
    /// `spec.minResources`.
    pub min_resources: MinResources,
    /// `spec.scheduleTimeoutSeconds`, if it is positive.
    pub timeout: Option<Duration>,
    /// The queue that its label names.
    pub queue: Option<Name>,
    /// `status`.
    pub status: GroupStatus,
}

/// The room that a group needs in the cluster as a whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MinResources {
    /// All but `pods`.
    pub resources: Resources,
    /// `pods`.
    pub pods: Amount,
}

impl MinResources {
    fn decode(list: &ResourceList<'_>, interner: &Interner) -> Self {
        Self { resources: list.resources(interner), pods: list.quantity("pods").units() }
    }
}

fn labelled_queue(metadata: &Metadata<'_>) -> Option<Name> {
    metadata.labels.get(Queue::LABEL)?.given().map(Name::new)
}

wire! {
    struct Status<'a> { phase: Text<'a>, running: Option<usize>, succeeded: Option<usize>, failed: Option<usize> }
}

impl From<Status<'_>> for GroupStatus {
    fn from(status: Status<'_>) -> Self {
        Self {
            phase: GroupPhase::ALL.into_iter().find(|phase| phase.as_str() == &*status.phase),
            running: status.running.unwrap_or(0),
            succeeded: status.succeeded.unwrap_or(0),
            failed: status.failed.unwrap_or(0),
        }
    }
}

/// What a [`PodGroup`] or a [`VolcanoPodGroup`] says of its members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupStatus {
    /// `phase`, if it is one of those known.
    pub phase: Option<GroupPhase>,
    /// How many are running.
    pub running: usize,
    /// How many ended well.
    pub succeeded: usize,
    /// How many ended badly.
    pub failed: usize,
}

/// Where a group is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPhase {
    /// It has too few members.
    Pending,
    /// It has enough, but too few have started.
    Scheduling,
    /// Enough have started.
    Running,
    /// Enough have succeeded.
    Finished,
    /// Enough have started, and one has failed.
    Failed,
    /// Volcano's: its pods may be created.
    Inqueue,
    /// Volcano's: all have succeeded.
    Completed,
}

impl GroupPhase {
    const ALL: [Self; 7] =
        [Self::Pending, Self::Scheduling, Self::Running, Self::Finished, Self::Failed, Self::Inqueue, Self::Completed];

    /// As the API spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Scheduling => "Scheduling",
            Self::Running => "Running",
            Self::Finished => "Finished",
            Self::Failed => "Failed",
            Self::Inqueue => "Inqueue",
            Self::Completed => "Completed",
        }
    }
}

impl Object for PodGroup {
    const API: Api = Api::v1("scheduling.x-k8s.io", "PodGroup", "podgroups").namespaced().optional(&["v1alpha1"]);

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec<'a>>, status: Option<Status<'a>> }
            struct Spec<'a> {
                min_member: Option<usize>,
                min_resources: ResourceList<'a>,
                schedule_timeout_seconds: Option<i32>,
            }
        }
        let Wire { metadata, spec, status } = from_json(json)?;
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let seconds = spec.schedule_timeout_seconds.filter(|seconds| *seconds > 0);
        Ok(Self {
            meta: metadata.meta(&Self::API),
            min_members: spec.min_member.unwrap_or(0).max(1),
            min_resources: MinResources::decode(&spec.min_resources, interner),
            timeout: seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into())),
            queue: labelled_queue(&metadata),
            status: status.into(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// Kubernetes' own PodGroup, which pods name in `spec.schedulingGroup`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NativePodGroup {
    /// Its identity.
    pub meta: Meta,
    /// `spec.schedulingPolicy.gang.minCount`; none if its pods are placed singly.
    pub min_members: Option<usize>,
    /// `spec.schedulingConstraints.topology[0].key`: the node label on which all its pods must agree.
    pub topology_key: Option<Name>,
    /// The queue that its label names.
    pub queue: Option<Name>,
    /// The path of a hard constraint that it sets and that is not implemented.
    pub unsupported: Option<&'static str>,
}

impl Object for NativePodGroup {
    const API: Api = Api::v1("scheduling.k8s.io", "PodGroup", "podgroups")
        .namespaced()
        .optional(&["v1beta1", "v1alpha3", "v1alpha2"]);

    fn decode(json: &str, _: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec<'a>> }
            struct Spec<'a> {
                scheduling_policy: Option<Policy>,
                scheduling_constraints: Option<Constraints<'a>>,
                resource_claims: List<IgnoredAny>,
                parent_composite_pod_group_name: Text<'a>,
            }
            struct Policy { basic: Option<IgnoredAny>, gang: Option<Gang> }
            struct Gang { min_count: usize }
            struct Constraints<'a> { topology: List<Topology<'a>> }
            struct Topology<'a> { key: Text<'a> }
        }
        let Wire { metadata, spec } = from_json(json)?;
        let spec = spec.unwrap_or_default();
        let policy = spec.scheduling_policy.unwrap_or_default();
        let topology = spec.scheduling_constraints.unwrap_or_default().topology;
        let topology_key = topology.first().and_then(|it| it.key.given()).map(Name::new);
        let unsupported = [
            (policy.basic.is_none() && policy.gang.is_none(), "a spec.schedulingPolicy other than basic or gang"),
            (
                topology.len() > usize::from(topology_key.is_some()),
                "spec.schedulingConstraints with other than one key",
            ),
            (!spec.resource_claims.is_empty(), "spec.resourceClaims"),
            (!spec.parent_composite_pod_group_name.is_empty(), "spec.parentCompositePodGroupName"),
        ];
        Ok(Self {
            meta: metadata.meta(&Self::API),
            min_members: policy.gang.map(|gang| gang.min_count.max(1)),
            topology_key,
            queue: labelled_queue(&metadata),
            unsupported: unsupported.into_iter().find_map(|(is_set, field)| is_set.then_some(field)),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// Volcano's PodGroup, which pods name in an annotation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolcanoPodGroup {
    /// Its identity.
    pub meta: Meta,
    /// `spec.minMember`, and at least 1.
    pub min_members: usize,
    /// `spec.minTaskMember`, by task.
    pub min_task_members: Vec<(Name, usize)>,
    /// `spec.queue`, unless that is `default`, which Volcano's definition fills in; else the queue that its label names.
    pub queue: Option<Name>,
    /// `spec.minResources`.
    pub min_resources: MinResources,
    /// The path of a hard constraint that it sets and that is not implemented.
    pub unsupported: Option<&'static str>,
    /// `status`.
    pub status: GroupStatus,
}

impl Object for VolcanoPodGroup {
    const API: Api = Api::v1("scheduling.volcano.sh", "PodGroup", "podgroups").namespaced().optional(&["v1beta1"]);

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec<'a>>, status: Option<Status<'a>> }
            struct Spec<'a> {
                min_member: Option<usize>,
                min_task_member: Map<'a, usize>,
                queue: Text<'a>,
                min_resources: ResourceList<'a>,
                network_topology: Option<NetworkTopology<'a>>,
                sub_group_policy: List<IgnoredAny>,
            }
            struct NetworkTopology<'a> { mode: Text<'a> }
        }
        let Wire { metadata, spec, status } = from_json(json)?;
        let spec = spec.unwrap_or_default();
        let unsupported = [
            // Volcano's definition makes `hard` the default.
            (spec.network_topology.is_some_and(|it| &*it.mode != "soft"), "a hard spec.networkTopology"),
            (!spec.sub_group_policy.is_empty(), "spec.subGroupPolicy"),
        ];
        Ok(Self {
            meta: metadata.meta(&Self::API),
            min_members: spec.min_member.unwrap_or(0).max(1),
            queue: spec.queue.given().filter(|it| *it != "default").map(Name::new).or(labelled_queue(&metadata)),
            min_task_members: spec.min_task_member.iter().map(|(task, least)| (task.into(), *least)).collect(),
            min_resources: MinResources::decode(&spec.min_resources, interner),
            unsupported: unsupported.into_iter().find_map(|(is_set, field)| is_set.then_some(field)),
            status: status.unwrap_or_default().into(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}
