//! What a ResourceQuota reads of a pod.

use super::pod_wire::{Amounts, Container, WireSpec};
use super::wire::round_up;
use crate::{Interner, Quantity, QuotaUse};

pub(super) fn quota_use(spec: &WireSpec<'_>, interner: &Interner) -> QuotaUse {
    let limits = ["cpu", "memory", "ephemeral-storage"].map(|resource| (resource, limit(spec, resource)));
    let is_guaranteed_any = |amounts: &Amounts<'_>| {
        let lists = [&amounts.requests, &amounts.limits];
        lists.iter().any(|list| list.quantity("cpu").max(list.quantity("memory")) > Quantity::ZERO)
    };
    let mut all_amounts = spec.all_containers().map(|container| &container.resources).chain(&spec.resources);
    // Amounts for the whole pod excuse its containers.
    let has_own = spec.resources.as_ref().is_some_and(|own| !own.requests.is_empty() || !own.limits.is_empty());
    let any_lacks = |has: fn(&Container<'_>) -> bool| !has_own && !spec.all_containers().all(has);
    let unspecified = [
        ("limits.cpu", any_lacks(|it| it.resources.limits.get("cpu").is_some())),
        ("limits.memory", any_lacks(|it| it.resources.limits.get("memory").is_some())),
        ("requests.cpu", any_lacks(|it| it.resources.requests.get("cpu").is_some())),
        ("requests.memory", any_lacks(|it| it.resources.requests.get("memory").is_some())),
    ];
    QuotaUse {
        limits: round_up(limits.into_iter(), interner),
        unspecified: unspecified.into_iter().filter_map(|(name, is_lacking)| is_lacking.then_some(name)).collect(),
        priority_class: spec.priority_class_name.given().map(|name| interner.name(name)),
        is_best_effort: !all_amounts.any(is_guaranteed_any),
    }
}

/// The pod's own limit, or else its containers' peak. Overhead counts only if there is a limit at all.
fn limit(spec: &WireSpec<'_>, resource: &str) -> Quantity {
    let mut running = Quantity::ZERO;
    let mut peak = Quantity::ZERO;
    for (position, container) in spec.all_containers().enumerate() {
        let with_it = running + container.resources.limits.quantity(resource);
        peak = peak.max(with_it);
        if position >= spec.init_containers.len() || container.is_sidecar() {
            running = with_it;
        }
    }
    let own = spec.resources.as_ref().and_then(|own| own.limits.get(resource));
    let limit = own.map_or(peak, |size| size.0);
    if limit > Quantity::ZERO { limit + spec.overhead.quantity(resource) } else { limit }
}
