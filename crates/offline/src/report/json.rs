//! A simulation as JSON, for programs.

use std::fmt::Display;
use std::io::{self, Write};

use ahash::AHashMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use stowage_engine::Engine;
use stowage_model::devices::ResourceClaim;
use stowage_model::{Name, Pod, Template};

use super::summary::{self, WorkloadName};
use crate::Simulation;
use crate::disruption::drain::Drained;
use crate::headroom::Headroom;
use crate::rollout::Rolled;
use crate::run::{Decision, Run};
use crate::simulation::depends_on;

struct Shown<T>(T);

impl<T: Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Placement<'a> {
    pod: Shown<&'a Pod>,
    node: &'a Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    workload: Option<Shown<WorkloadName<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gang: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<&'a Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    victims: Vec<Shown<&'a Pod>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<Device<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    depends_on_extender: bool,
}

#[derive(Serialize)]
struct Device<'a> {
    driver: &'a Name,
    pool: &'a Name,
    device: &'a Name,
}

/// The devices of a pod's claims, then those that serve its extended resources.
fn devices<'a>(pod: &Pod, engine: &'a Engine) -> Vec<Device<'a>> {
    let objects = engine.objects();
    let Template { device_claims, spec, .. } = &*pod.template;
    if (device_claims.is_empty() && spec.extended_requests.is_empty()) || !objects.is_watched::<ResourceClaim>() {
        return Vec::new();
    }
    let named = device_claims.iter().filter_map(|claim| objects.get(pod.namespace(), claim.name.as_ref()?));
    let made = objects.tagged(ResourceClaim::BY_EXTENDED_OWNER, &pod.uid.as_str().into(), &Name::default());
    let allocations = named.chain(made).filter_map(|claim: &ResourceClaim| claim.allocation.as_ref());
    let grants = allocations.flat_map(|allocation| &allocation.grants);
    grants.map(|it| Device { driver: &it.pool.driver, pool: &it.pool.name, device: &it.device }).collect()
}

impl Simulation {
    /// Writes the answer as JSON, a pod to a line.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { world, run, .. } = self;
        let mut victims = AHashMap::<_, Vec<_>>::new();
        for eviction in &run.evictions {
            // By name, since a what-if may have moved the preemptor again.
            let preemptor = (eviction.preemptor.namespace(), &eviction.preemptor.name);
            victims.entry(preemptor).or_default().push(Shown(&*eviction.victim));
        }
        out.write_all(b"{\"pods\":[")?;
        for (at, Decision { pod, node, message, from }) in run.decisions.iter().enumerate() {
            out.write_all(if at == 0 { b"\n" } else { b",\n" })?;
            let placement = Placement {
                pod: Shown(pod),
                node,
                message: message.as_deref(),
                workload: pod.template.owner.as_ref().map(|_| Shown(WorkloadName::of(pod, &world.parents))),
                gang: run.engine.gang_of(pod).map(|gang| gang.name),
                from: from.as_ref(),
                victims: victims.remove(&(pod.namespace(), &pod.name)).unwrap_or_default(),
                devices: if node.is_some() { devices(pod, &run.engine) } else { Vec::new() },
                depends_on_extender: depends_on(&self.extenders, pod),
            };
            serde_json::to_writer(&mut *out, &placement)?;
        }
        let gangs = summary::gangs(self)
            .into_iter()
            .map(|(gang, outcome)| json!({"gang": gang, "placed": outcome.placed, "pending": outcome.pending}));
        let rollouts = run.rollouts.iter().map(|Rolled { workload, wanted, updated, remedy, .. }| {
            json!({"workload": workload, "wanted": wanted, "updated": updated, "remedy": remedy})
        });
        let rest = [
            ("gangs", gangs.collect()),
            ("rollouts", rollouts.collect()),
            ("objections", json!(self.objections())),
            ("warnings", json!(world.remarks.warnings)),
            ("notes", json!(world.remarks.notes)),
            ("summary", self.summary_json()),
        ];
        out.write_all(b"]")?;
        rest.iter().try_for_each(|(key, value)| write!(out, ",\n\"{key}\":{value}"))?;
        out.write_all(b"}\n")
    }

    fn summary_json(&self) -> Value {
        let mut summary = json!({
            "placed": self.run.decisions.len() - self.pending(),
            "pending": self.pending(),
            "evicted": self.run.evictions.len(),
            "schedulingSeconds": self.run.took.as_secs_f64(),
        });
        let Run { removed_nodes, unreachable_nodes, drained, headroom, .. } = &self.run;
        for (key, nodes) in [("removedNodes", *removed_nodes), ("unreachableNodes", *unreachable_nodes)] {
            if nodes > 0 {
                summary[key] = nodes.into();
            }
        }
        if let Some(Drained { nodes, emptied }) = drained {
            summary["nodesToDrain"] = (*nodes).into();
            summary["drainedNodes"] = (*emptied).into();
        }
        if let Some(added) = &self.added {
            summary["addedNodes"] = added.copies.len().into();
            summary["addedNodesLike"] = added.like.iter().map(|(node, copies)| (node.as_str(), *copies)).collect();
        }
        if let Some(Headroom { workload, replicas, limit }) = headroom {
            summary["headroom"] = json!({"workload": workload, "replicas": replicas, "limit": limit});
        }
        summary
    }
}
