//! Whether another scheduler's allocation takes devices that we have given away.

use std::sync::Arc;

use stowage_framework::Objects;
use stowage_model::devices::{Grant, PoolId, ResourceClaim};
use stowage_model::{Pod, Uid};

use super::inventory::{Pool, Slices, current_slices};

/// Objects if a device of `proposed` is free without the claims of our pods, and not with them.
///
/// Other schedulers' claims may have been given back, or never stored, which they would know and we would not. So each
/// device is judged both with those claims and without them.
pub(super) fn objection_to(
    proposed: &ResourceClaim,
    objects: Objects<'_>,
    our_pod: &dyn Fn(&Uid) -> Option<Arc<Pod>>,
) -> Option<String> {
    let wanted = &proposed.allocation.as_ref()?.grants;
    let is_being_written = |claim: &ResourceClaim| claim.allocation.as_ref().is_some_and(|it| it.proposed);
    let user = |claim: &ResourceClaim| claim.users.iter().find_map(our_pod);
    let first = |claim: &ResourceClaim| match user(claim) {
        Some(pod) => format!("pod {pod} came first, with the claim {}", claim.meta),
        None => format!("the claim {} came first", claim.meta),
    };
    // Pods of two schedulers may share one claim. Only one of the two allocations can be stored.
    let same_claim = objects.get::<ResourceClaim>(&proposed.meta.namespace, &proposed.meta.name);
    if let Some(claim) = same_claim.filter(|claim| is_being_written(claim)) {
        return Some(format!("the claim is being allocated already: {}", first(claim)));
    }

    let mut pools: Vec<&PoolId> = wanted.iter().map(|grant| &grant.pool).collect();
    pools.sort_unstable();
    pools.dedup();
    pools.into_iter().find_map(|id| {
        let holders = objects.tagged::<ResourceClaim>(PoolId::INDEX, &id.driver, &id.name);
        let holders = holders.filter(|claim| claim.meta != proposed.meta);
        let is_ours = |claim: &&ResourceClaim| is_being_written(claim) || user(claim).is_some();
        let slices = current_slices(id, objects);
        let taken_beside =
            |counts: &dyn Fn(&&ResourceClaim) -> bool| taken(wanted, &slices, holders.clone().filter(counts));
        let first_new = |with: Vec<_>, without: Vec<_>| with.into_iter().find(|grant| !without.contains(grant));
        // What is free beside all the holders is free beside some of them.
        let beside_all = Some(taken_beside(&|_| true)).filter(|taken| !taken.is_empty())?;
        let taken = first_new(beside_all, taken_beside(&|claim| !is_ours(claim)))
            .or_else(|| first_new(taken_beside(&is_ours), taken_beside(&|_| false)))?;
        // If none holds the device itself, they have used up the counters that it draws on.
        let holds_it = |claim: &&ResourceClaim| {
            claim.allocation.iter().flat_map(|it| &it.grants).any(|it| it.pool == *id && it.device == taken.device)
        };
        let mut ours = holders.filter(is_ours);
        let rival = ours.clone().find(holds_it).or_else(|| ours.next())?;
        Some(format!("device {} of pool {id} is no longer free, since {}", taken.device, first(rival)))
    })
}

/// Those of `wanted` for which the pool of `slices` has no room, beside `holders` and the grants before them.
fn taken<'a>(
    wanted: &'a [Grant],
    slices: &Slices<'a>,
    holders: impl Iterator<Item = &'a ResourceClaim>,
) -> Vec<&'a Grant> {
    let Some(id) = slices.first().map(|slice| &slice.pool) else { return Vec::new() };
    let Ok(mut pool) = Pool::new(id, slices, holders) else { return Vec::new() };
    let is_taken = |grant: &&'a Grant| {
        let device = slices.iter().flat_map(|slice| &*slice.devices).find(|device| device.name == grant.device);
        device.is_some_and(|device| !pool.take(device, grant))
    };
    wanted.iter().filter(|grant| grant.pool == *id && !grant.admin).filter(is_taken).collect()
}
