//! A pod's affinity and spreading rules.

use super::pod_wire::{Affinity, PodTerm, Policy, Spread, WhenUnsatisfiable, WireSpec};
use super::{DecodeError, Metadata};
use crate::{
    AffinityRole, AffinityTerm, Interner, NodeAffinity, PodAffinityRule, Requirement, Selector, Spec, SpreadConstraint,
};

/// Moves the rules of `spec` to `into`.
pub(super) fn fill(
    into: &mut Spec,
    spec: &mut WireSpec<'_>,
    metadata: &Metadata<'_>,
    interner: &Interner,
) -> Result<(), DecodeError> {
    let Affinity { node_affinity, pod_affinity, pod_anti_affinity } =
        spec.affinity.take().map_or_else(Affinity::default, |it| *it);
    let nodes = node_affinity.unwrap_or_default();
    if nodes.required.is_some() || !spec.node_selector.is_empty() {
        let selector = spec.node_selector.requirements().collect();
        into.node_affinity = Some(interner.share(NodeAffinity { selector, required: nodes.required }));
    }
    into.node_preferences = (!nodes.preferred.is_empty()).then(|| interner.share(nodes.preferred.0));

    let mut rules = Vec::new();
    for (field, terms, role, sign) in [
        ("podAffinity", pod_affinity, AffinityRole::Requires, 1),
        ("podAntiAffinity", pod_anti_affinity, AffinityRole::Forbids, -1),
    ] {
        let Some(terms) = terms else { continue };
        let preferred = terms.preferred.into_iter();
        let preferred = preferred.map(|it| (AffinityRole::Prefers(sign * it.weight.0), it.pod_affinity_term));
        for (role, term) in terms.required.into_iter().map(|term| (role, term)).chain(preferred) {
            if term.topology_key.is_empty() {
                return Err(DecodeError(format!("spec.affinity.{field}: a term has no topologyKey")));
            }
            rules.push(interner.share(PodAffinityRule { role, term: affinity_term(term, metadata, interner) }));
        }
    }
    into.pod_affinity = rules.into();

    let constraints = std::mem::take(&mut spec.topology_spread_constraints).into_iter().enumerate();
    let constraint = |(at, wire)| {
        spread(wire, metadata, interner)
            .map_err(|cause| DecodeError(format!("spec.topologySpreadConstraints[{at}].{cause}")))
    };
    into.spread = constraints.map(constraint).collect::<Result<_, _>>()?;
    Ok(())
}

fn affinity_term(term: PodTerm<'_>, metadata: &Metadata<'_>, interner: &Interner) -> AffinityTerm {
    let mut namespaces: Vec<_> = term.namespaces.iter().map(|name| interner.name(name)).collect();
    if namespaces.is_empty() && term.namespace_selector.is_none() {
        namespaces.push(interner.name(metadata.namespace_or_default()));
    }
    namespaces.sort_unstable();
    namespaces.dedup();
    AffinityTerm {
        selector: term.label_selector.unwrap_or_else(Selector::nothing),
        namespaces: namespaces.into(),
        namespace_selector: term.namespace_selector,
        topology_key: interner.name(&term.topology_key),
    }
}

fn spread(wire: Spread<'_>, metadata: &Metadata<'_>, interner: &Interner) -> Result<SpreadConstraint, String> {
    let min_domains = wire.min_domains.unwrap_or(1);
    if let Some((field, value)) = [("maxSkew", wire.max_skew), ("minDomains", min_domains)].iter().find(|it| it.1 < 1) {
        return Err(format!("{field}: {value} is less than 1"));
    }
    let mut selector = wire.label_selector.unwrap_or_else(Selector::nothing);
    // API servers before 1.34 leave these keys to the scheduler. Merging them a second time changes nothing.
    if !wire.match_label_keys.is_empty() {
        let keys = wire.match_label_keys.iter();
        let own = keys.filter_map(|key| Some(Requirement::equals(key.name(), metadata.labels.get(key)?.name())));
        selector = selector.requirements().iter().cloned().chain(own).collect();
    }
    Ok(SpreadConstraint {
        max_skew: wire.max_skew,
        topology_key: interner.name(wire.topology_key.given().ok_or("topologyKey: it is missing")?),
        hard: wire.when_unsatisfiable != Some(WhenUnsatisfiable::ScheduleAnyway),
        selector: interner.share(selector),
        min_domains,
        honors_affinity: wire.node_affinity_policy != Some(Policy::Ignore),
        honors_taints: wire.node_taints_policy == Some(Policy::Honor),
    })
}
