//! The four plugins that keep a pod with its disks.

mod binding;
mod limits;
mod restrictions;
#[cfg(test)]
mod tests;
mod zone;

use stowage_framework::{Objects, Plugin, Refusal, Registry};
use stowage_model::storage::{Claim, CsiDriver, CsiNode, StorageClass, Volume};
use stowage_model::{ClaimRef, Name, Object, Template};

use crate::NoArgs;

pub(crate) fn register(registry: &mut Registry) {
    registry
        .register("VolumeRestrictions", |NoArgs {}| Ok(restrictions::plugin()))
        .register("NodeVolumeLimits", |NoArgs {}| Ok(limits::plugin()))
        .register("VolumeBinding", binding::plugin)
        .register("VolumeZone", |NoArgs {}| Ok(zone::plugin()));
}

/// A plugin that can follow a claim to its volume, its class and its driver on a node.
fn watching_drivers() -> Plugin {
    Plugin::new()
        .ignores_annotations()
        .watches::<Claim>()
        .watches::<Volume>()
        .watches::<StorageClass>()
        .watches::<CsiNode>()
        .watches::<CsiDriver>()
}

/// A pod's claims, each once however often it is mounted.
fn distinct_claims(pod: &Template) -> impl Iterator<Item = &ClaimRef> {
    let is_first = |at: usize, claim: &ClaimRef| pod.claims[..at].iter().all(|earlier| earlier.name != claim.name);
    pod.claims.iter().enumerate().filter(move |(at, claim)| is_first(*at, claim)).map(|(_, claim)| claim)
}

/// An object without which the pod cannot be placed.
fn require<'a, T: Object>(objects: Objects<'a>, namespace: &str, name: &Name) -> Result<&'a T, Refusal> {
    objects.get(namespace, name).ok_or_else(|| {
        let absent = || Refusal::Unschedulable(format!("{} {name:?} not found", T::API.kind.to_lowercase()));
        objects.need::<T>().err().unwrap_or_else(absent)
    })
}
