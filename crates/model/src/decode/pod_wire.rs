//! The fields of a Pod that scheduling reads, as the API writes them.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::selectors::{Mark, Weight};
use super::{List, Map, Metadata, ResourceList, Text, Timestamp, or_default};
use crate::storage::Source;
use crate::{NodePreference, NodeSelector, Selector};

wire! {
    pub(super) struct WirePod<'a> {
        #[serde(deserialize_with = "or_default")]
        pub metadata: Metadata<'a>,
        #[serde(deserialize_with = "or_default")]
        pub spec: WireSpec<'a>,
        #[serde(deserialize_with = "or_default")]
        pub status: Status<'a>,
    }

    pub(super) struct WireSpec<'a> {
        pub node_name: Text<'a>,
        pub scheduler_name: Text<'a>,
        pub priority: Option<i32>,
        pub priority_class_name: Text<'a>,
        pub preemption_policy: Text<'a>,
        pub restart_policy: Text<'a>,
        pub active_deadline_seconds: Option<i64>,
        pub termination_grace_period_seconds: Option<i64>,
        pub scheduling_gates: List<Gate<'a>>,
        pub containers: List<Container<'a>>,
        pub init_containers: List<Container<'a>>,
        pub resources: Option<Amounts<'a>>,
        pub overhead: ResourceList<'a>,
        pub node_selector: Map<'a>,
        pub affinity: Option<Box<Affinity<'a>>>,
        pub tolerations: List<Mark<'a>>,
        pub topology_spread_constraints: List<Spread<'a>>,
        pub volumes: List<Volume<'a>>,
        pub resource_claims: List<DeviceClaim<'a>>,
        pub host_network: Option<bool>,
        pub host_users: Option<bool>,
        pub scheduling_group: Option<SchedulingGroup<'a>>,
        pub workload_ref: Option<IgnoredAny>,
    }

    pub(super) struct Gate<'a> { pub name: Text<'a> }

    pub(super) struct SchedulingGroup<'a> { pub pod_group_name: Text<'a> }

    pub(super) struct Container<'a> {
        pub name: Text<'a>,
        pub image: Text<'a>,
        #[serde(deserialize_with = "limits_as_requests")]
        pub resources: Amounts<'a>,
        pub ports: List<Port<'a>>,
        pub restart_policy: Text<'a>,
        pub restart_policy_rules: List<RestartRule<'a>>,
        pub volume_mounts: List<Mount>,
    }

    pub(super) struct Amounts<'a> { pub requests: ResourceList<'a>, pub limits: ResourceList<'a> }

    pub(super) struct Requirements<'a> { pub requests: ResourceList<'a> }

    pub(super) struct Port<'a> {
        pub container_port: Option<u16>,
        pub host_port: Option<u16>,
        #[serde(rename = "hostIP")]
        pub host_ip: Text<'a>,
        pub protocol: Text<'a>,
    }

    pub(super) struct RestartRule<'a> { pub action: Text<'a> }

    pub(super) struct Mount { pub bind_mount_options: List<IgnoredAny> }

    pub(super) struct Volume<'a> {
        pub name: Text<'a>,
        pub persistent_volume_claim: Option<ClaimSource<'a>>,
        pub ephemeral: Option<IgnoredAny>,
        pub aws_elastic_block_store: Option<Box<Source<'a>>>,
        pub gce_persistent_disk: Option<Box<Source<'a>>>,
        pub azure_disk: Option<Box<Source<'a>>>,
        pub cinder: Option<Box<Source<'a>>>,
        pub portworx_volume: Option<Box<Source<'a>>>,
        pub iscsi: Option<Box<Source<'a>>>,
        pub rbd: Option<Box<Source<'a>>>,
    }

    pub(super) struct ClaimSource<'a> { pub claim_name: Text<'a> }

    pub(super) struct DeviceClaim<'a> { pub name: Text<'a>, pub resource_claim_name: Text<'a> }

    pub(super) struct Affinity<'a> {
        pub node_affinity: Option<NodeRules>,
        pub pod_affinity: Option<PodRules<'a>>,
        pub pod_anti_affinity: Option<PodRules<'a>>,
    }

    pub(super) struct NodeRules {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: List<NodePreference>,
    }

    pub(super) struct PodRules<'a> {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: List<PodTerm<'a>>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: List<WeightedPodTerm<'a>>,
    }

    pub(super) struct PodTerm<'a> {
        pub label_selector: Option<Selector>,
        pub namespaces: List<Text<'a>>,
        pub namespace_selector: Option<Selector>,
        pub topology_key: Text<'a>,
    }

    pub(super) struct Spread<'a> {
        pub max_skew: i32,
        pub topology_key: Text<'a>,
        pub when_unsatisfiable: Option<WhenUnsatisfiable>,
        pub label_selector: Option<Selector>,
        pub min_domains: Option<i32>,
        pub node_affinity_policy: Option<Policy>,
        pub node_taints_policy: Option<Policy>,
        pub match_label_keys: List<Text<'a>>,
    }

    pub(super) struct Status<'a> {
        pub phase: Text<'a>,
        pub nominated_node_name: Text<'a>,
        pub start_time: Option<Timestamp>,
        pub conditions: List<WireCondition<'a>>,
        pub container_statuses: List<Held<'a>>,
        pub init_container_statuses: List<Held<'a>>,
        pub resources: Option<Requirements<'a>>,
        pub allocated_resources: ResourceList<'a>,
        pub resource_claim_statuses: List<DeviceClaim<'a>>,
        pub extended_resource_claim_status: Option<DeviceClaim<'a>>,
        pub node_allocatable_resource_claim_statuses: List<IgnoredAny>,
    }

    pub(super) struct WireCondition<'a> {
        pub r#type: Text<'a>,
        pub status: Text<'a>,
        pub reason: Text<'a>,
        pub message: Text<'a>,
    }

    /// What the kubelet has given a container.
    pub(super) struct Held<'a> {
        pub name: Text<'a>,
        pub resources: Option<Requirements<'a>>,
        pub allocated_resources: ResourceList<'a>,
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"), expecting = "a map")]
pub(super) struct WeightedPodTerm<'a> {
    pub weight: Weight,
    pub pod_affinity_term: PodTerm<'a>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum Policy {
    Honor,
    Ignore,
}

/// A limit without a request is the request. Stored pods have that applied already; manifests do not.
fn limits_as_requests<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Amounts<'de>, D::Error> {
    let mut amounts: Amounts<'de> = or_default(deserializer)?;
    amounts.requests.complete(&amounts.limits);
    Ok(amounts)
}

impl Container<'_> {
    /// Whether, as an init container, it goes on running beside the others.
    pub fn is_sidecar(&self) -> bool {
        &*self.restart_policy == "Always"
    }
}

impl<'a> WireSpec<'a> {
    /// Init containers first.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container<'a>> {
        self.init_containers.iter().chain(&*self.containers)
    }
}

impl<'a> Status<'a> {
    pub fn condition(&self, kind: &str) -> Option<&WireCondition<'a>> {
        self.conditions.iter().find(|condition| &*condition.r#type == kind)
    }
}
