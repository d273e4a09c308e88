//! What counts as an accelerator, and what a pod asks of them.

use std::sync::Arc;

use smallvec::SmallVec;
use stowage_framework::{DeviceShare, Objects};
use stowage_model::devices::{ClaimSpec, DeviceClass, ResourceClaim};
use stowage_model::{Amount, Name, Resources, Shared, Template};

use super::stock::{Stock, narrow};
use crate::dynamic_resources::{Catalog, Take, Wanted};

const DEFAULT_ACCELERATORS: [&str; 5] = ["gpu", "tpu", "npu", "neuron", "gaudi"];
const MOST_ACCELERATORS: usize = 64;

/// The names of extended resources and of drivers, or the words that they start with.
#[derive(Clone, Debug)]
pub(super) struct Accelerators(Arc<[Name]>);

impl Accelerators {
    pub fn new(configured: Option<Vec<Name>>) -> Result<Self, String> {
        let names = configured.unwrap_or_else(|| DEFAULT_ACCELERATORS.map(Name::new_static).into());
        if !(1..=MOST_ACCELERATORS).contains(&names.len()) || names.iter().any(|name| name.is_empty()) {
            return Err(format!("accelerators must list from 1 to {MOST_ACCELERATORS} names, none of them empty"));
        }
        Ok(Self(names.into()))
    }

    /// Whether an extended resource or a driver is listed. The word of both `nvidia.com/gpu` and `gpu.nvidia.com` is `gpu`.
    pub fn includes(&self, name: &str) -> bool {
        let local = name.split_once('/').map_or(name, |(_, local)| local);
        let word = local.split_once('.').map_or(local, |(word, _)| word);
        self.0.iter().any(|listed| listed == name || listed == word)
    }

    /// Those among the extended resources of `resources`.
    pub fn among<'a>(&'a self, resources: &'a Resources) -> impl Iterator<Item = &'a (Name, Amount)> {
        resources.scalars().iter().filter(|(name, _)| self.includes(name))
    }
}

/// A pod's ResourceClaims, as far as they exist.
pub(super) fn claims<'a>(pod: &'a Template, objects: Objects<'a>) -> impl Iterator<Item = &'a ResourceClaim> {
    let is_served = objects.is_watched::<ResourceClaim>() && objects.is_watched::<DeviceClass>();
    let names = pod.device_claims.iter().filter(move |_| is_served).filter_map(|claim| claim.name.as_ref());
    names.filter_map(move |name| objects.get(&pod.namespace, name))
}

/// What a pod asks for that may be accelerators. Whether a claim is for one shows only on a node.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Gear {
    resources: SmallVec<[(Name, Amount); 1]>,
    claims: SmallVec<[Arc<Wanted>; 1]>,
}

impl Gear {
    /// A claim that cannot be resolved is left out: DynamicResources says what is wrong with it.
    pub fn new<'a>(
        resources: impl Iterator<Item = &'a (Name, Amount)>,
        claims: impl Iterator<Item = &'a Shared<ClaimSpec>>,
        catalog: &Catalog,
        objects: Objects<'_>,
    ) -> Self {
        let claims = claims.filter_map(|spec| catalog.resolve(spec, objects).ok()).collect();
        Self { resources: resources.cloned().collect(), claims }
    }

    /// What each of its requests takes of the accelerators of one node.
    pub fn takes<'a>(&'a self, stock: &'a Stock) -> impl Iterator<Item = Take> + 'a {
        let offered = self.resources.iter().filter(|(name, _)| stock.may_serve(name));
        let whole = offered.map(|(_, count)| Take { devices: usize::try_from(*count).ok(), share: DeviceShare::WHOLE });
        whole.chain(self.claims.iter().flat_map(|claim| claim.takes(&stock.samples)))
    }
}

/// All that a pod would take of a node.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Ask {
    pub cpu: i64,
    pub memory: i64,
    pub gear: Gear,
}

impl Ask {
    pub fn of(pod: &Template, accelerators: &Accelerators, catalog: &Catalog, objects: Objects<'_>) -> Self {
        let requests = &pod.spec.requests;
        let open = claims(pod, objects).filter(|claim| claim.allocation.is_none()).map(|claim| &claim.spec);
        let gear = Gear::new(accelerators.among(requests), open, catalog, objects);
        Self { cpu: narrow(requests.cpu), memory: narrow(requests.memory), gear }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accelerators_are_known_by_their_word_or_their_name() {
        let usual = Accelerators::new(None).unwrap();
        for name in ["nvidia.com/gpu", "gpu.amd.com", "google.com/tpu", "deviceclass.resource.kubernetes.io/gpu.x.io"] {
            assert!(usual.includes(name), "{name}");
        }
        for name in ["nvidia.com/gpumem", "gpu.intel.com/millicores", "rdma/hca", "hugepages-2Mi", "dra.net"] {
            assert!(!usual.includes(name), "{name}");
        }
        let own = Accelerators::new(Some(vec!["gpu.intel.com/i915".into()])).unwrap();
        assert!(own.includes("gpu.intel.com/i915") && !own.includes("nvidia.com/gpu"));
        assert!(Accelerators::new(Some(Vec::new())).is_err());
    }
}
