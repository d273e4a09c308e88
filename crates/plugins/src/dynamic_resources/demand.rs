//! All that a pod's devices ask of a node: the plugin's input.

use std::sync::Arc;

use smallvec::SmallVec;
use stowage_framework::{Objects, Prepared, Refusal, View, facet};
use stowage_model::devices::{DeviceTaintRule, Readiness, ResourceClaim, ResourceSlice};
use stowage_model::{Labels, Name, Node, NodeSelector, Resources, Shared, Template, Uid};

use super::extended;
use super::inventory::Rarities;
use super::search::{Failure, Search};
use super::shares::Guide;
use super::wanted::{Catalog, Wanted, Wish};

pub(super) type Claims<'a> = SmallVec<[&'a ResourceClaim; 2]>;

/// A pod's claims, each once. Its UID is asked for only if it matters, so that replicas can share the answer.
pub(super) fn claims<'a>(
    pod: &Template,
    uid: impl Fn() -> &'a Uid,
    objects: Objects<'a>,
) -> Result<Claims<'a>, Refusal> {
    let mut claims = Claims::new();
    for reference in &pod.device_claims {
        let Some(name) = &reference.name else {
            return Err(Refusal::Hold(format!("the resourceclaim for {:?} is not created yet", reference.alias)));
        };
        let hold = |cause| Err(Refusal::Hold(format!("resourceclaim {name:?} {cause}")));
        let Some(claim) = objects.get::<ResourceClaim>(&pod.namespace, name) else {
            objects.need::<ResourceClaim>()?;
            return hold("not found");
        };
        if claim.terminating {
            return hold("is being deleted");
        }
        if reference.generated && claim.owner.as_ref() != Some(uid()) {
            return hold("was not created for this pod");
        }
        if !claims.iter().any(|known| std::ptr::eq(*known, claim)) {
            claims.push(claim);
        }
    }
    Ok(claims)
}

/// One node, and the objects around it.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub name: &'a Name,
    pub labels: &'a Labels,
    pub allocatable: &'a Resources,
    pub objects: Objects<'a>,
}

impl<'a> Site<'a> {
    pub fn of(node: &'a Node, objects: Objects<'a>) -> Self {
        Self { name: &node.name, labels: &node.labels, allocatable: &node.allocatable, objects }
    }
}

/// The facets that make up a [`Site`].
pub(super) type Reads = (facet::Name, facet::Labels, facet::Allocatable, facet::Objects);

pub(super) fn site<'a>((name, labels, room, objects): View<'a, Reads>) -> Site<'a> {
    Site { name, labels, allocatable: room.resources, objects }
}

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Demand {
    /// The claims that have no allocation, in the pod's order.
    pub open: SmallVec<[Arc<Wanted>; 1]>,
    /// The nodes on which each of the others can be used.
    pub bounds: Vec<Shared<NodeSelector>>,
    /// A failure that a device of an allocated claim reports.
    pub failed_condition: Option<Name>,
    /// The extended resources that a class serves, each with its requests.
    pub served: Vec<(Name, Arc<Wanted>)>,
    /// The pod owns a claim for extended resources from an earlier attempt.
    pub has_leftover: bool,
    rarities: Rarities,
}

impl Demand {
    pub(super) fn new<'a>(
        catalog: &Catalog,
        pod: &Template,
        uid: impl Fn() -> &'a Uid,
        claims: &Claims<'_>,
        objects: Objects<'_>,
    ) -> Prepared<Self> {
        let mut demand = Self::default();
        for claim in claims {
            if claim.users.len() >= ResourceClaim::MAX_USERS && !claim.users.contains(uid()) {
                let (name, limit) = (&claim.meta.name, ResourceClaim::MAX_USERS);
                return Err(Refusal::Unschedulable(format!("resourceclaim {name:?} is in use by {limit} pods")));
            }
            match &claim.allocation {
                Some(allocation) => demand.bounds.extend(allocation.nodes.clone()),
                None => demand.open.push(resolve(catalog, claim, objects)?),
            }
            if let Readiness::Failed(condition) = &claim.readiness {
                demand.failed_condition = Some(condition.clone());
            }
        }
        for (resource, class) in extended::served(&pod.spec, objects) {
            let spec = extended::RequestLayout::new(&pod.spec, resource).claim_spec(class);
            demand.served.push((resource.clone(), catalog.resolve(&spec, objects)?));
        }
        if !demand.served.is_empty() {
            objects.need::<ResourceClaim>()?;
            demand.has_leftover = extended::leftovers(uid(), objects).next().is_some();
        }
        if !demand.open.is_empty() || !demand.served.is_empty() {
            objects.need::<ResourceSlice>()?;
            objects.need::<DeviceTaintRule>()?;
            demand.rarities = Rarities::find(objects);
        }
        Ok((!claims.is_empty() || !demand.served.is_empty()).then_some(demand))
    }

    /// This and what the pods that are nominated to a node ask for, if there are any. Otherwise a victim's replacement
    /// could take the devices that were freed for them.
    pub(super) fn beside_nominees(&self, catalog: &Catalog, site: Site<'_>) -> Option<Self> {
        let objects = site.objects;
        if objects.nominees().is_empty() || (self.open.is_empty() && self.served_at(site).next().is_none()) {
            return None;
        }
        let mut open = self.open.clone();
        for nominee in objects.nominees() {
            let claims = claims(&nominee.template, || &nominee.uid, objects).unwrap_or_default();
            if let Ok(Some(theirs)) = Self::new(catalog, &nominee.template, || &nominee.uid, &claims, objects) {
                open.extend(theirs.open.iter().chain(theirs.served_at(site).map(|(_, wanted)| wanted)).cloned());
            }
        }
        Some(Self { open, served: self.served.clone(), rarities: self.rarities, ..Self::default() })
    }

    /// Whether it asks for no extended resource, and the cluster has no rarities.
    pub(super) fn is_plain(&self) -> bool {
        self.served.is_empty() && self.rarities == Rarities::default()
    }

    /// Its one way to meet its one request, if that is all that it asks and it is plain.
    pub(super) fn only_wish(&self) -> Option<&Wish> {
        let [wanted] = &self.open[..] else { return None };
        let [wishes] = &wanted.requests[..] else { return None };
        let [wish] = &wishes[..] else { return None };
        self.is_plain().then_some(wish)
    }

    /// The extended resources that devices must provide on a node, because it has none of them itself.
    pub(super) fn served_at<'a>(&'a self, site: Site<'a>) -> impl Iterator<Item = &'a (Name, Arc<Wanted>)> {
        self.served.iter().filter(|(resource, _)| site.allocatable.scalar(resource) == 0)
    }

    /// Finds devices on a node, and shows them to `read`. Claims are numbered as in `open`, and the one for extended
    /// resources comes after them.
    pub(super) fn allocate<T>(&self, site: Site<'_>, read: impl FnOnce(&Search<'_>) -> T) -> Result<T, Failure> {
        self.allocate_guided(site, None, read)
    }

    /// The same, trying the devices in the order that `guide` prefers.
    pub(super) fn allocate_guided<T>(
        &self,
        site: Site<'_>,
        guide: Option<Guide<'_>>,
        read: impl FnOnce(&Search<'_>) -> T,
    ) -> Result<T, Failure> {
        let mut search = Search::default();
        search.inventory.rarities = self.rarities;
        self.open.iter().enumerate().for_each(|(claim, wanted)| search.ask(claim, wanted));
        self.served_at(site).for_each(|(_, wanted)| search.ask(self.open.len(), wanted));
        search.run(site, guide)?;
        Ok(read(&search))
    }
}

fn resolve(catalog: &Catalog, claim: &ResourceClaim, objects: Objects<'_>) -> Result<Arc<Wanted>, Refusal> {
    let error = |cause: &str| Refusal::Error(format!("claim {}: {cause}", claim.meta));
    if let Some(fault) = &claim.spec.fault {
        return Err(error(fault));
    }
    let least = claim.spec.requests.iter().filter_map(|it| it.choices.iter().map(|it| it.count.unwrap_or(1)).min());
    let least = least.fold(0, usize::saturating_add);
    if least > ResourceClaim::MAX_DEVICES {
        return Err(error(&super::search::too_many(least)));
    }
    catalog.resolve(&claim.spec, objects).map_err(|refusal| match refusal {
        Refusal::Error(cause) => error(&cause),
        other => other,
    })
}
