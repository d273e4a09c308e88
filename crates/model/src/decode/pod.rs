//! Builds a pod from its wire form.

use std::time::Duration;

use super::pod_wire::{Container, DeviceClaim, Port, Status, Volume, WirePod, WireSpec};
use super::{DecodeError, Decoder, Text, from_json, keep, placement, quota, requests};
use crate::storage::{InTree, InlineVolume};
use crate::{ClaimRef, Condition, DeviceClaimRef, HostPort, Name, Phase, Pod, Reason, Spec, Template};

impl Decoder {
    /// Reads a Pod, and fails on any field that cannot be understood.
    pub fn pod(&self, json: &str) -> Result<Pod, DecodeError> {
        let mut wire: WirePod<'_> = from_json(json)?;
        let spec = self.spec(&mut wire)?;
        let mut pod = self.assemble(&wire, spec)?;
        if self.pod_json && pod.node.is_none() {
            pod.json = Some(keep(json)?);
        }
        Ok(pod)
    }

    /// Checks only that each field of a Pod has its type, which is much less work than reading it.
    pub fn check_pod(json: &str) -> Result<(), DecodeError> {
        from_json::<WirePod<'_>>(json).map(drop)
    }

    pub(super) fn assemble(&self, wire: &WirePod<'_>, spec: Spec) -> Result<Pod, DecodeError> {
        let (WirePod { metadata, status, .. }, interner) = (wire, &self.interner);
        let shared_name = |text: &Text<'_>| text.given().map(|text| interner.name(text));
        let template = Template {
            namespace: interner.name(metadata.namespace_or_default()),
            labels: interner.share(metadata.labels.labels(interner)),
            annotations: self.annotations_of(metadata, &self.pod_annotations)?,
            owner: metadata.controller(interner),
            scheduling_group: wire.spec.scheduling_group.as_ref().and_then(|group| shared_name(&group.pod_group_name)),
            claims: wire.spec.volumes.iter().filter_map(|volume| claim(volume, &metadata.name)).collect(),
            device_claims: wire.spec.resource_claims.iter().filter_map(|it| device_claim(it, status)).collect(),
            extended_resource_claim: status.extended_resource_claim_status.as_ref().and_then(claim_name),
            quota_use: self.quota_use.then(|| interner.share(quota::quota_use(&wire.spec, interner))),
            spec: interner.share(spec),
        };
        let disruption = status.condition("DisruptionTarget");
        Ok(Pod {
            uid: metadata.uid.uid(),
            name: metadata.name.name(),
            version: metadata.version(),
            template: interner.share(template),
            node: shared_name(&wire.spec.node_name),
            nominated_node: shared_name(&status.nominated_node_name),
            phase: match &*status.phase {
                "Running" => Phase::Running,
                "Succeeded" => Phase::Succeeded,
                "Failed" => Phase::Failed,
                _ => Phase::Pending,
            },
            terminating: metadata.is_terminating(),
            grace_ends: metadata.deleted().map(|time| time.0),
            // A time that cannot be read only costs the pod its place among its gang's members.
            created: metadata.created().ok().flatten().map(|time| time.0),
            preempted: disruption.is_some_and(|it| &*it.status == "True" && &*it.reason == "PreemptionByScheduler"),
            started: status.start_time.map(|time| time.0),
            condition: condition(status),
            json: None,
        })
    }

    fn spec(&self, wire: &mut WirePod<'_>) -> Result<Spec, DecodeError> {
        let mut spec = self.plain_spec(&wire.spec);
        spec.fault = unsupported(wire).map(|field| format!("{field} is not supported").into());
        requests::fill(&mut spec, &wire.spec, &wire.status, &self.interner)?;
        placement::fill(&mut spec, &mut wire.spec, &wire.metadata, &self.interner)?;
        Ok(spec)
    }

    /// The fields that cannot be wrong once their types are right.
    pub(super) fn plain_spec(&self, wire: &WireSpec<'_>) -> Spec {
        let name = |text: &str| self.interner.name(text);
        let lasting = wire.init_containers.iter().filter(|it| it.is_sidecar()).chain(&*wire.containers);
        Spec {
            scheduler_name: name(wire.scheduler_name.given().unwrap_or("default-scheduler")),
            priority: wire.priority.unwrap_or(0),
            never_preempts: &*wire.preemption_policy == "Never",
            ends_by_itself: matches!(&*wire.restart_policy, "Never" | "OnFailure"),
            active_deadline: wire.active_deadline_seconds.map(seconds),
            grace_period: seconds(wire.termination_grace_period_seconds.unwrap_or(30)),
            gates: wire.scheduling_gates.iter().map(|gate| name(&gate.name)).collect(),
            requests: Default::default(),
            padded_cpu: 0,
            padded_memory: 0,
            scored_requests: Default::default(),
            extended_requests: Default::default(),
            node_affinity: None,
            node_preferences: None,
            tolerations: self.interner.share(wire.tolerations.iter().map(|it| it.toleration(name)).collect()),
            host_ports: lasting.flat_map(|it| &*it.ports).filter_map(|it| host_port(it, wire)).collect(),
            images: wire.all_containers().map(|container| self.image(&container.image)).collect(),
            spread: Default::default(),
            pod_affinity: Default::default(),
            inline_volumes: inline_volumes(wire),
            required_features: required_features(wire),
            fault: None,
        }
    }

    fn image(&self, image: &str) -> Name {
        let has_tag = image.bytes().rfind(|byte| matches!(byte, b':' | b'/')) == Some(b':');
        if has_tag { self.interner.name(image) } else { self.interner.name(&format!("{image}:latest")) }
    }
}

/// A negative period counts as one second, as in the API server. The cap of 136 years keeps sums of times in range.
fn seconds(count: i64) -> Duration {
    Duration::from_secs(u64::try_from(count).unwrap_or(1).min(u32::MAX.into()))
}

/// A field that would constrain the pod, and that nothing here honours.
fn unsupported(WirePod { spec, status, .. }: &WirePod<'_>) -> Option<&'static str> {
    let unnamed_group = spec.scheduling_group.as_ref().is_some_and(|group| group.pod_group_name.is_empty());
    let fields = [
        ("spec.workloadRef", spec.workload_ref.is_some()),
        ("spec.schedulingGroup without a podGroupName", unnamed_group),
        ("status.nodeAllocatableResourceClaimStatuses", !status.node_allocatable_resource_claim_statuses.is_empty()),
    ];
    fields.into_iter().find(|(_, is_used)| *is_used).map(|(field, _)| field)
}

fn required_features(spec: &WireSpec<'_>) -> Box<[Name]> {
    let restarts_all =
        |it: &Container<'_>| it.restart_policy_rules.iter().any(|it| &*it.action == "RestartAllContainers");
    let has_mount_options = |it: &Container<'_>| it.volume_mounts.iter().any(|it| !it.bind_mount_options.is_empty());
    let features = [
        ("RestartAllContainersOnContainerExits", spec.all_containers().any(restarts_all)),
        ("UserNamespacesHostNetworkSupport", spec.host_network == Some(true) && spec.host_users == Some(false)),
        ("VolumeBindMountOptions", spec.all_containers().any(has_mount_options)),
    ];
    features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| Name::new_static(name)).collect()
}

fn host_port(port: &Port<'_>, spec: &WireSpec<'_>) -> Option<HostPort> {
    let implied = port.container_port.filter(|_| spec.host_network == Some(true));
    Some(HostPort {
        port: [port.host_port, implied].into_iter().flatten().find(|number| *number > 0)?.into(),
        ip: port.host_ip.given().filter(|ip| *ip != "0.0.0.0").map(Name::new),
        protocol: port.protocol.given().unwrap_or("TCP").into(),
    })
}

fn claim(volume: &Volume<'_>, pod: &str) -> Option<ClaimRef> {
    match &volume.persistent_volume_claim {
        Some(source) => Some(ClaimRef { name: source.claim_name.name(), ephemeral: false }),
        None => volume.ephemeral.map(|_| ClaimRef { name: format!("{pod}-{}", &*volume.name).into(), ephemeral: true }),
    }
}

fn inline_volumes(spec: &WireSpec<'_>) -> Box<[InlineVolume]> {
    let inline = |volume: &Volume<'_>| {
        let sources = [
            (InTree::AwsEbs, &volume.aws_elastic_block_store),
            (InTree::GcePd, &volume.gce_persistent_disk),
            (InTree::AzureDisk, &volume.azure_disk),
            (InTree::Cinder, &volume.cinder),
            (InTree::Portworx, &volume.portworx_volume),
            (InTree::Iscsi, &volume.iscsi),
            (InTree::Rbd, &volume.rbd),
        ];
        sources.into_iter().find_map(|(kind, source)| Some(kind.inline(source.as_ref()?)))
    };
    let mut volumes: Box<[_]> = spec.volumes.iter().filter_map(inline).collect();
    volumes.sort_unstable();
    volumes
}

fn claim_name(claim: &DeviceClaim<'_>) -> Option<Name> {
    claim.resource_claim_name.given().map(Name::new)
}

fn device_claim(claim: &DeviceClaim<'_>, status: &Status<'_>) -> Option<DeviceClaimRef> {
    let alias = claim.name.name();
    if let name @ Some(_) = claim_name(claim) {
        return Some(DeviceClaimRef { alias, name, generated: false });
    }
    // An entry in the status that names no claim says that none is needed.
    let name = match status.resource_claim_statuses.iter().find(|made| made.name == claim.name) {
        Some(made) => Some(claim_name(made)?),
        None => None,
    };
    Some(DeviceClaimRef { alias, name, generated: true })
}

fn condition(status: &Status<'_>) -> Option<Condition> {
    let scheduled = status.condition("PodScheduled").filter(|it| &*it.status == "False")?;
    let reason =
        [Reason::Unschedulable, Reason::SchedulerError].into_iter().find(|it| it.as_str() == &*scheduled.reason)?;
    Some(Condition { reason, message: (*scheduled.message).into() })
}
