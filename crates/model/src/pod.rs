//! A pod, in three layers: what is its own, what replicas share, and what even StatefulSet replicas share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use crate::storage::InlineVolume;
use crate::{
    Amount, Labels, Name, NodeAffinity, NodePreference, PodAffinityRule, Resources, Shared, SpreadConstraint,
    Toleration, Uid, Version,
};

/// What scheduling reads of a Pod. It displays as `namespace/name`.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// `metadata.uid`.
    pub uid: Uid,
    /// `metadata.name`.
    pub name: Name,
    /// `metadata.resourceVersion`.
    pub version: Version,
    /// All that it may have in common with its replicas.
    pub template: Shared<Template>,
    /// `spec.nodeName`.
    pub node: Option<Name>,
    /// `status.nominatedNodeName`.
    pub nominated_node: Option<Name>,
    /// `status.phase`.
    pub phase: Phase,
    /// It has a `deletionTimestamp`.
    pub terminating: bool,
    /// Its `deletionTimestamp`, in Unix seconds: when its grace period ends.
    pub grace_ends: Option<i64>,
    /// It has the condition `DisruptionTarget`, with the reason `PreemptionByScheduler`.
    pub preempted: bool,
    /// `metadata.creationTimestamp`, in Unix seconds.
    pub created: Option<i64>,
    /// `status.startTime`, in Unix seconds.
    pub started: Option<i64>,
    /// Its `PodScheduled` condition, if that is false with a scheduler's reason.
    pub condition: Option<Condition>,
    /// The whole object, kept only while it is unbound and an extender needs it.
    pub json: Option<Arc<RawValue>>,
}

impl Pod {
    /// `metadata.namespace`.
    pub fn namespace(&self) -> &Name {
        &self.template.namespace
    }

    /// Its template's spec.
    pub fn spec(&self) -> &Spec {
        &self.template.spec
    }

    /// Whether it has succeeded or failed, and so takes no room.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name)
    }
}

/// Where a pod is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Not yet running, or not known to be.
    #[default]
    Pending,
    /// Running.
    Running,
    /// Ended well.
    Succeeded,
    /// Ended badly.
    Failed,
}

/// Why a pod has no node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The kind of cause.
    pub reason: Reason,
    /// The cause, for people.
    pub message: Arc<str>,
}

/// The reason of a false `PodScheduled` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// It fits nowhere. Autoscalers add nodes for such pods.
    Unschedulable,
    /// Something else is wrong, which a new node would not mend.
    SchedulerError,
}

impl Reason {
    /// As the API spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unschedulable => "Unschedulable",
            Self::SchedulerError => "SchedulerError",
        }
    }
}

/// A pod without its name and status. The replicas of a ReplicaSet share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Template {
    /// `metadata.namespace`.
    pub namespace: Name,
    /// `metadata.labels`.
    pub labels: Shared<Labels>,
    /// `metadata.annotations`, as far as the decoder keeps them.
    pub annotations: Shared<Labels>,
    /// The controlling owner.
    pub owner: Option<Owner>,
    /// `spec.schedulingGroup.podGroupName`.
    pub scheduling_group: Option<Name>,
    /// Its PersistentVolumeClaims, in the order of its volumes.
    pub claims: Box<[ClaimRef]>,
    /// Its ResourceClaims, without those that the status says are not needed.
    pub device_claims: Box<[DeviceClaimRef]>,
    /// `status.extendedResourceClaimStatus.resourceClaimName`.
    pub extended_resource_claim: Option<Name>,
    /// Only if the decoder keeps it, since no scheduler needs it.
    pub quota_use: Option<Shared<QuotaUse>>,
    /// The rest.
    pub spec: Shared<Spec>,
}

/// What a ResourceQuota reads of a pod, besides its requests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct QuotaUse {
    /// Its limits of cpu, memory and ephemeral storage.
    pub limits: Resources,
    /// Those of its requests and limits of cpu and memory that a container leaves out, such as `limits.cpu`.
    pub unspecified: Box<[&'static str]>,
    /// `priorityClassName`.
    pub priority_class: Option<Name>,
    /// It neither requests nor limits cpu or memory.
    pub is_best_effort: bool,
}

/// The object that controls another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    /// Its `apiVersion`.
    pub api_version: Name,
    /// Its kind.
    pub kind: Name,
    /// Its name.
    pub name: Name,
    /// Its UID.
    pub uid: Uid,
}

/// A volume that is backed by a PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClaimRef {
    /// The claim's name, which for an ephemeral volume is `POD-VOLUME`.
    pub name: Name,
    /// A controller makes the claim for this pod alone.
    pub ephemeral: bool,
}

/// One of `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceClaimRef {
    /// What the pod calls it.
    pub alias: Name,
    /// The claim's name, unless a controller has yet to make it.
    pub name: Option<Name>,
    /// It is made from a template, for this pod alone.
    pub generated: bool,
}

/// What one container asks for of the resources that devices may serve.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExtendedRequests {
    /// The container's name.
    pub container: Name,
    /// It is an init container that ends before the others start.
    pub transient: bool,
    /// Its extended resources, and those named after a device class.
    pub resources: Resources,
}

/// A port that a pod takes on its node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// The address; none means every address.
    pub ip: Option<Name>,
    /// `TCP`, `UDP` or `SCTP`.
    pub protocol: Name,
    /// The number.
    pub port: i32,
}

impl HostPort {
    /// Whether the two cannot both be held on one node.
    pub fn collides_with(&self, other: &Self) -> bool {
        let share_an_address = self.ip.is_none() || other.ip.is_none() || self.ip == other.ip;
        self.port == other.port && self.protocol == other.protocol && share_an_address
    }
}

/// What a pod needs from a node. It holds no name that differs between replicas.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    /// `schedulerName`.
    pub scheduler_name: Name,
    /// `priority`.
    pub priority: i32,
    /// `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    /// `restartPolicy` is `Never` or `OnFailure`, so it is a job and not a service.
    pub ends_by_itself: bool,
    /// `activeDeadlineSeconds`: the kubelet ends it this long after its start.
    pub active_deadline: Option<Duration>,
    /// `terminationGracePeriodSeconds`: how long it may keep its room once it is deleted. The API's default is 30.
    pub grace_period: Duration,
    /// The names of its `schedulingGates`.
    pub gates: Box<[Name]>,
    /// The room that it takes, with init containers, overhead and any resize under way.
    pub requests: Resources,
    /// Millicores that it counts for in scores once placed: a container that asks for none counts 100m.
    pub padded_cpu: Amount,
    /// Bytes that it counts for in scores once placed: a container that asks for none counts 200Mi.
    pub padded_memory: Amount,
    /// What it counts for in the NodeResourcesFit score while being placed: padded, and without pod-level requests.
    pub scored_requests: Resources,
    /// Each container's extended resources, init containers first; empty if it has none at all.
    pub extended_requests: Box<[ExtendedRequests]>,
    /// `nodeSelector` and required node affinity.
    pub node_affinity: Option<Shared<NodeAffinity>>,
    /// Preferred node affinity.
    pub node_preferences: Option<Shared<Vec<NodePreference>>>,
    /// `tolerations`.
    pub tolerations: Shared<Vec<Toleration>>,
    /// The host ports of its containers and sidecars.
    pub host_ports: Box<[HostPort]>,
    /// The image of each container and init container, with `:latest` added where there is no tag.
    pub images: Box<[Name]>,
    /// `topologySpreadConstraints`.
    pub spread: Box<[SpreadConstraint]>,
    /// Every term of `podAffinity` and `podAntiAffinity`.
    pub pod_affinity: Box<[Shared<PodAffinityRule>]>,
    /// The disks that it names directly, without a claim.
    pub inline_volumes: Box<[InlineVolume]>,
    /// What the node must list in `status.declaredFeatures`.
    pub required_features: Box<[Name]>,
    /// Why it must not be placed: a field that could not be read, or a hard constraint that is not implemented.
    pub fault: Option<Box<str>>,
}
