//! What a pod counts for against its queue, and what the cluster has.

use ahash::HashMap;
use stowage_framework::{Cluster, Objects};
use stowage_model::devices::{Choice, DeviceClass, ResourceClaim};
use stowage_model::{Amount, Name, Pod, Resource, Resources};

use crate::dynamic_resources::{DeviceCounter, served};

/// Names a claim by its namespace and name.
type ClaimKey = (Name, Name);

/// A pod's requests and its devices.
#[derive(Clone, Default)]
pub(super) struct Charge {
    pub amounts: Resources,
    /// The part of that which is due to claims that other pods may have too.
    shared: Vec<(ClaimKey, Resources)>,
}

/// A sum of charges, in which a shared claim counts once.
#[derive(Clone, Default)]
pub(super) struct Total {
    pub amounts: Resources,
    users: HashMap<ClaimKey, usize>,
}

impl Charge {
    pub fn of(pod: &Pod, counts_pods: bool, objects: Objects<'_>) -> Self {
        let mut charge = Self { amounts: pod.spec().requests.clone(), shared: Vec::new() };
        if counts_pods {
            charge.amounts.add(&Resource::named("pods"), 1);
        }
        if !objects.is_watched::<ResourceClaim>() || !objects.is_watched::<DeviceClass>() {
            return charge;
        }
        // Otherwise a limit on a class could be passed by asking for its devices under their other name.
        for (resource, class) in served(pod.spec(), objects) {
            charge.amounts.add(&devices_of(class), pod.spec().requests.scalar(resource));
        }
        for reference in &pod.template.device_claims {
            let Some(name) = &reference.name else { continue };
            let Some(claim) = objects.get::<ResourceClaim>(pod.namespace(), name) else { continue };
            let key = (pod.namespace().clone(), name.clone());
            if charge.shared.iter().all(|(known, _)| *known != key) {
                let devices = devices_in(claim);
                charge.amounts += &devices;
                charge.shared.extend((!reference.generated).then_some((key, devices)));
            }
        }
        charge
    }
}

impl Total {
    #[inline]
    pub fn get(&self, resource: &Resource) -> Amount {
        self.amounts.get(resource)
    }

    #[inline]
    pub fn add(&mut self, charge: &Charge) {
        self.amounts += &charge.amounts;
        for (claim, devices) in &charge.shared {
            let users = self.users.entry(claim.clone()).or_default();
            *users += 1;
            if *users > 1 {
                self.amounts -= devices;
            }
        }
    }

    #[inline]
    pub fn remove(&mut self, charge: &Charge) {
        self.amounts -= &charge.amounts;
        for (claim, devices) in &charge.shared {
            match self.users.get_mut(claim).filter(|users| **users > 1) {
                Some(users) => {
                    *users -= 1;
                    self.amounts += devices;
                }
                None => _ = self.users.remove(claim),
            }
        }
    }

    /// How much of a resource `charges` would add.
    pub fn growth<'c>(&self, charges: impl Iterator<Item = &'c Charge>, resource: &Resource) -> Amount {
        let mut counted = Vec::new();
        let mut growth = 0;
        for charge in charges {
            growth += charge.amounts.get(resource);
            for (claim, devices) in &charge.shared {
                if self.users.contains_key(claim) || counted.contains(&claim) {
                    growth -= devices.get(resource);
                } else {
                    counted.push(claim);
                }
            }
        }
        growth
    }
}

fn devices_of(class: &Name) -> Resource {
    Resource::Scalar(format!("deviceclass/{class}").into())
}

/// The devices that a claim has, or else the most that it could get of each class, so that no limit is passed.
fn devices_in(claim: &ResourceClaim) -> Resources {
    let count = |choice: &Choice| match &claim.allocation {
        Some(allocation) => allocation.grants.iter().filter(|grant| grant.request == choice.name).count(),
        None => choice.count.unwrap_or(ResourceClaim::MAX_DEVICES),
    };
    let mut devices = Resources::default();
    for request in &claim.spec.requests {
        let mut most = Resources::default();
        for choice in request.choices.iter().filter(|choice| !choice.admin) {
            let class = devices_of(&choice.class);
            most.raise(&class, count(choice) as Amount);
        }
        devices += &most;
    }
    devices
}

/// What all nodes offer, and the devices of each class.
pub(super) fn capacity(cluster: Cluster<'_>, counter: &DeviceCounter) -> Resources {
    let mut capacity = Resources::default();
    cluster.nodes().for_each(|(_, node)| capacity += node.room().resources);
    for (class, devices) in counter.count_by_class(cluster.objects()) {
        capacity.add(&devices_of(class), devices);
    }
    capacity
}
