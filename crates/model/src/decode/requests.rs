//! How much room a pod takes. Sums are exact, and are rounded up last.

use smallvec::SmallVec;

use super::pod_wire::{Container, Held, Status, WireSpec};
use super::wire::round_up;
use super::{DecodeError, ResourceList};
use crate::{ExtendedRequests, Interner, Quantity, Resource, Spec};

/// The work is this times the containers, so it needs a bound.
const MAX_RESOURCES: usize = 1024;

/// What a container that does not mention `resource` counts for in scores.
fn padding(resource: &str) -> Quantity {
    match resource {
        "cpu" => Quantity::from_millis(100),
        "memory" => Quantity::from_units(200 << 20),
        _ => Quantity::ZERO,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Init,
    Sidecar,
    Main,
}

/// Some lists, of which the largest counts: what is asked for, and while a resize is under way what is still held.
#[derive(Clone, Copy)]
struct Largest<'p>([Option<&'p ResourceList<'p>>; 3]);

impl Largest<'_> {
    fn get(self, resource: &str) -> Option<Quantity> {
        self.0.into_iter().flatten().filter_map(|list| list.get(resource)).map(|size| size.0).max()
    }
}

struct Demand<'p> {
    /// Init containers first.
    containers: SmallVec<[(Role, Largest<'p>); 4]>,
    /// The kubelet's own totals over the containers.
    reported: Largest<'p>,
    /// `spec.resources.requests`.
    pod_level: Option<&'p ResourceList<'p>>,
    /// What is held of those.
    pod_level_held: Largest<'p>,
    /// The kubelet has turned the spec down, so only what is held counts.
    infeasible: bool,
}

impl<'p> Demand<'p> {
    fn new(spec: &'p WireSpec<'p>, status: &'p Status<'p>) -> Self {
        let infeasible = status.condition("PodResizePending").is_some_and(|it| &*it.reason == "Infeasible");
        let mut held: SmallVec<[&Held<'_>; 4]> =
            status.container_statuses.iter().chain(&*status.init_container_statuses).collect();
        held.sort_by(|a, b| (*a.name).cmp(&b.name));
        let part = |container: &'p Container<'p>, role| {
            let held = held.binary_search_by(|it| (*it.name).cmp(&container.name)).ok().map(|at| held[at]);
            let actual = held.and_then(|it| it.resources.as_ref()).map(|it| &it.requests);
            let superseded = infeasible && actual.is_some() && role != Role::Init;
            let asked = (!superseded).then_some(&container.resources.requests);
            (role, Largest([asked, actual, held.map(|it| &it.allocated_resources)]))
        };
        let init = spec.init_containers.iter();
        let containers = init
            .map(|it| part(it, if it.is_sidecar() { Role::Sidecar } else { Role::Init }))
            .chain(spec.containers.iter().map(|it| part(it, Role::Main)))
            .collect();
        let actual = status.resources.as_ref().map(|it| &it.requests);
        let pod_level_held = Largest([actual, actual.map(|_| &status.allocated_resources), None]);
        let has_totals = actual.is_some_and(|it| !it.is_empty()) && !status.allocated_resources.is_empty();
        Self {
            containers,
            reported: if has_totals { pod_level_held } else { Largest([None; 3]) },
            pod_level: spec.resources.as_ref().map(|it| &it.requests).filter(|it| !it.is_empty()),
            pod_level_held,
            infeasible,
        }
    }

    /// The containers' peak use, counting `missing` for each that does not mention `resource`.
    fn peak(&self, resource: &str, missing: Quantity) -> Quantity {
        let (mut running, mut peak) = (Quantity::ZERO, self.reported.get(resource).unwrap_or_default());
        for (role, lists) in &self.containers {
            let with_it = running + lists.get(resource).unwrap_or(missing);
            peak = peak.max(with_it);
            if *role != Role::Init {
                running = with_it;
            }
        }
        peak
    }

    fn pod_level(&self, resource: &str) -> Option<Quantity> {
        let supported = matches!(resource, "cpu" | "memory") || resource.starts_with("hugepages-");
        let asked = self.pod_level?.get(resource).filter(|_| supported)?.0;
        Some(match self.pod_level_held.get(resource) {
            Some(held) if self.infeasible => held,
            held => asked.max(held.unwrap_or_default()),
        })
    }

    fn lists(&self) -> impl Iterator<Item = &'p ResourceList<'p>> {
        let containers = self.containers.iter().flat_map(|(_, lists)| lists.0);
        containers.chain(self.reported.0).chain([self.pod_level]).flatten()
    }
}

/// Fills in the amounts of `into`.
pub(super) fn fill(
    into: &mut Spec,
    spec: &WireSpec<'_>,
    status: &Status<'_>,
    interner: &Interner,
) -> Result<(), DecodeError> {
    let demand = Demand::new(spec, status);
    let mut resources = SmallVec::<[&str; 8]>::from_slice(&["cpu", "memory"]);
    for (resource, _) in demand.lists().chain([&spec.overhead]).flat_map(ResourceList::iter) {
        if !resources.contains(&resource) {
            resources.push(resource);
        }
        if resources.len() > MAX_RESOURCES {
            return Err(DecodeError(format!("spec: more than {MAX_RESOURCES} different resources are requested")));
        }
    }

    let overhead = |resource| spec.overhead.quantity(resource);
    let total = |resource, missing| {
        demand.pod_level(resource).unwrap_or_else(|| demand.peak(resource, missing)) + overhead(resource)
    };
    let padded = |resource| {
        let is_mentioned = || demand.lists().chain([&spec.overhead]).any(|list| list.get(resource).is_some());
        total(resource, if demand.pod_level.is_some() && is_mentioned() { Quantity::ZERO } else { padding(resource) })
    };
    let scored = |resource| demand.peak(resource, padding(resource)) + overhead(resource);
    into.requests = round_up(resources.iter().map(|it| (*it, total(it, Quantity::ZERO))), interner);
    into.scored_requests = round_up(resources.iter().map(|it| (*it, scored(it))), interner);
    into.padded_cpu = padded("cpu").millis();
    into.padded_memory = padded("memory").units();

    if into.requests.scalars().iter().any(|(name, _)| may_name_devices(name)) {
        let extended = |(container, (role, _)): (&Container<'_>, &(Role, _))| {
            let requests = container.resources.requests.iter().filter(|(name, _)| may_name_devices(name));
            let resources = round_up(requests.map(|(name, size)| (name, size.0)), interner);
            ExtendedRequests { container: interner.name(&container.name), transient: *role == Role::Init, resources }
        };
        into.extended_requests = spec.all_containers().zip(&demand.containers).map(extended).collect();
    }
    Ok(())
}

fn may_name_devices(resource: &str) -> bool {
    Resource::is_extended(resource) || resource.starts_with("deviceclass.resource.kubernetes.io/")
}
