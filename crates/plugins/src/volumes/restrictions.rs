//! VolumeRestrictions: some disks serve one pod on a node, and a ReadWriteOncePod claim one pod in the cluster.

use std::sync::Arc;

use stowage_framework::{
    Context, Count, CountFilter, Domains, Filter, Plugin, PodQuery, Prepared, Scope, Totals, Verdict, facet,
};
use stowage_model::Pod;
use stowage_model::storage::{AccessModes, Claim, Exclusive};

use super::{distinct_claims, require};

pub(crate) fn plugin() -> Plugin {
    Plugin::new().ignores_annotations().watches::<Claim>().filter(InlineDisks).count_filter(OnePodClaims)
}

struct InlineDisks;

fn exclusive_disks(spec: &stowage_model::Spec) -> impl Iterator<Item = &Exclusive> {
    spec.inline_volumes.iter().filter_map(|volume| volume.exclusive.as_ref())
}

impl Filter for InlineDisks {
    type Input = Vec<Exclusive>;
    type Reads = facet::Pods;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        let disks: Vec<_> = exclusive_disks(cx.spec()).cloned().collect();
        Ok((!disks.is_empty()).then_some(disks))
    }

    fn check(&self, wanted: &Self::Input, pods: &[Arc<Pod>], verdict: &mut Verdict) {
        let is_wanted = |held: &Exclusive| wanted.iter().any(|disk| disk.conflicts_with(held));
        if let Some(holder) = pods.iter().find(|pod| exclusive_disks(pod.spec()).any(is_wanted)) {
            verdict.reject("node(s) had no available disk").detail(format_args!("{holder} uses it"));
        }
    }
}

struct OnePodClaims;

impl CountFilter for OnePodClaims {
    type Input = ();

    fn prepare(&self, cx: &Context<'_>) -> Prepared<((), Vec<Count>)> {
        let namespace = &cx.pod().namespace;
        let mut counts = Vec::new();
        for mounted in distinct_claims(cx.pod()) {
            let claim = match require::<Claim>(cx.objects(), namespace, &mounted.name) {
                // VolumeBinding has better words for a claim that is yet to be made.
                Err(_) if mounted.ephemeral => continue,
                found => found?,
            };
            // A count names its claim, so one that would be 0 is left out for replicas to share their inputs.
            if claim.terms.access.covers(AccessModes::READ_WRITE_ONCE_POD)
                && cx.objects().is_claim_mounted(namespace, &mounted.name)
            {
                let pods = PodQuery::Mounting { namespace: namespace.clone(), claim: mounted.name.clone() };
                counts.push(Count { pods, domains: Domains::Cluster, scope: Scope::default() });
            }
        }
        Ok((!counts.is_empty()).then_some(((), counts)))
    }

    fn check(&self, (): &(), _: usize, users: Option<u32>, _: &[Totals], verdict: &mut Verdict) {
        if users.is_some_and(|users| users > 0) {
            verdict.reject(
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use \
                 by another pod",
            );
        }
    }
}
