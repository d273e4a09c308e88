//! Reads a pod that cannot be understood, field by field, since it may still occupy a node.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::pod_wire::{Container, WirePod};
use super::wire::round_up;
use super::{DecodeError, Decoder, List, Map, Text};
use crate::{Pod, Quantity};

/// An object's fields, not yet read.
type Fields<'a> = Map<'a, &'a RawValue>;

/// The field, or the default if it is absent or malformed.
fn read<'a, T: Deserialize<'a> + Default>(fields: &Fields<'a>, name: &str) -> T {
    fields.get(name).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
}

impl Decoder {
    /// Reads what it can of a Pod that [`Decoder::pod`] refused, with the cause in its `fault`. If it is bound, it
    /// takes all of its node's room. Returns nothing if not even its identity can be read.
    pub fn salvage_pod(&self, json: &str, cause: &DecodeError) -> Option<Pod> {
        let object: Fields<'_> = serde_json::from_str(json).ok()?;
        let [metadata, spec, status] = ["metadata", "spec", "status"].map(|part| read::<Fields<'_>>(&object, part));

        let mut wire = WirePod::default();
        wire.metadata.name = Some(read::<Text<'_>>(&metadata, "name")).filter(|name| !name.is_empty())?;
        wire.metadata.uid = read(&metadata, "uid");
        wire.metadata.namespace = read(&metadata, "namespace");
        wire.metadata.labels = read(&metadata, "labels");
        wire.metadata.owner_references = read(&metadata, "ownerReferences");
        wire.spec.node_name = read(&spec, "nodeName");
        wire.spec.scheduler_name = read(&spec, "schedulerName");
        wire.spec.priority = read(&spec, "priority");
        wire.spec.scheduling_gates = read(&spec, "schedulingGates");
        wire.spec.volumes = read(&spec, "volumes");
        wire.status.phase = read(&status, "phase");
        wire.status.conditions = read(&status, "conditions");
        let mut requests = Vec::new();
        for container in ["initContainers", "containers"].into_iter().flat_map(|it| read::<List<Fields<'_>>>(&spec, it))
        {
            wire.spec.containers.0.push(Container { ports: read(&container, "ports"), ..Container::default() });
            requests.push(read::<Fields<'_>>(&read(&container, "resources"), "requests"));
        }

        let mut salvaged = self.plain_spec(&wire.spec);
        salvaged.fault = Some(format!("the pod cannot be read: {cause}").into());
        if !wire.spec.node_name.is_empty() {
            let mut names = vec!["cpu", "memory", "ephemeral-storage"];
            names.extend(requests.iter().flat_map(Fields::iter).map(|(name, _)| name));
            names.sort_unstable();
            names.dedup();
            salvaged.requests = round_up(names.into_iter().map(|name| (name, Quantity::MAX)), &self.interner);
            (salvaged.padded_cpu, salvaged.padded_memory) = (salvaged.requests.cpu, salvaged.requests.memory);
        }
        let terminating = read::<Option<&RawValue>>(&metadata, "deletionTimestamp").is_some();
        let version = read::<Text<'_>>(&metadata, "resourceVersion").parse().unwrap_or(0);
        Some(Pod { version, terminating, ..self.assemble(&wire, salvaged).ok()? })
    }
}
