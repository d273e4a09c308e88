//! Taking devices on the chosen node, and giving them back.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use smallvec::SmallVec;
use stowage_framework::{
    DevicePreference, Objects, Prepared, Progress, Refusal, Release, Relief, Reservation, Reserve, Step,
};
use stowage_model::devices::{Allocation, DeviceClass, Grant, Reach, Readiness, ResourceClaim};
use stowage_model::{AnyObject, Meta, Name, Node, NodeSelector, NodeTerm, Operator, Pod, Shared, Uid};

use super::demand::{self, Demand, Site};
use super::search::{Failure, Pick, Search, share};
use super::shares::Guide;
use super::{DynamicResources, extended, referee, writes};

/// One attempt to place one pod.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    pod: &'a Pod,
    node: &'a Name,
    /// Since the Unix epoch.
    now: Duration,
}

impl Reserve for DynamicResources {
    fn objection_to(
        &self,
        proposed: &dyn AnyObject,
        objects: Objects<'_>,
        our_pod: &dyn Fn(&Uid) -> Option<Arc<Pod>>,
    ) -> Option<String> {
        referee::objection_to(proposed.downcast_ref()?, objects, our_pod)
    }

    fn reserve(&self, pod: &Pod, node: &Node, objects: Objects<'_>, now: SystemTime) -> Prepared<Reservation> {
        self.reserve_preferring(pod, node, objects, now, &[])
    }

    fn reserve_preferring(
        &self,
        pod: &Pod,
        node: &Node,
        objects: Objects<'_>,
        now: SystemTime,
        preferences: &[&dyn DevicePreference],
    ) -> Prepared<Reservation> {
        let template = &*pod.template;
        if template.device_claims.is_empty() && template.spec.extended_requests.is_empty() {
            return Ok(None);
        }
        let claims = demand::claims(template, || &pod.uid, objects)?;
        let demand = Demand::new(&self.catalog, template, || &pod.uid, &claims, objects)?.unwrap_or_default();
        let site = Site::of(node, objects);
        let attempt =
            Attempt { pod, node: &node.name, now: now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default() };
        let count = demand.open.len() + usize::from(demand.served_at(site).next().is_some());
        let propose = |found: &Search<'_>| (0..count).map(|claim| attempt.propose(found, claim)).collect();
        let guide = (!preferences.is_empty()).then_some(Guide { preferences, node });
        // In another order than the filter's, the search may run out of steps or meet a device whose selector fails.
        let found = demand.allocate_guided(site, guide, propose).or_else(|_| demand.allocate(site, propose));
        let proposals: SmallVec<[_; 2]> = found.map_err(|failure| match failure {
            Failure::Error(error) => Refusal::Error(error),
            other => Refusal::Unschedulable(other.reason().into()),
        })?;

        let mut proposals = proposals.into_iter();
        let mut update = ClaimUpdate { attempt, reservation: Reservation::default(), awaited: Vec::new() };
        for claim in claims {
            if let Some(allocation) = claim.allocation.clone().or_else(|| proposals.next()) {
                update.join(claim, allocation);
            }
        }
        match proposals.next() {
            Some(allocation) => update.create(&demand, site, allocation),
            None if template.extended_resource_claim.is_some() => update.write(writes::set_extended_status(pod, None)),
            None => {}
        }
        Ok(update.finish(self.binding_timeout))
    }
}

impl Attempt<'_> {
    /// Bits that differ between pods, attempts and `purpose`s. The engine has no source of chance to offer.
    fn unique(&self, purpose: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.pod.namespace(), &self.pod.name, &self.pod.uid, self.now, purpose).hash(&mut hasher);
        hasher.finish()
    }

    fn propose(&self, found: &Search<'_>, claim: usize) -> Arc<Allocation> {
        let picks = || found.picks.iter().enumerate().filter(|(_, pick)| pick.claim == claim);
        let mut configured: Vec<(_, Vec<Name>)> = Vec::new();
        for (_, Pick { wish, .. }) in picks().filter(|(_, pick)| !pick.wish.class.config.is_empty()) {
            match configured.iter_mut().find(|(class, _)| *class == wish.class) {
                Some((_, requests)) if requests.contains(&wish.choice.name) => {}
                Some((_, requests)) => requests.push(wish.choice.name.clone()),
                None => configured.push((wish.class.clone(), vec![wish.choice.name.clone()])),
            }
        }
        let offers = picks().map(|(_, pick)| found.inventory.offers[pick.offer]);
        let is_local = offers.clone().any(|it| it.device.binds_to_node || matches!(it.reach, Reach::Node(_)));
        let term = if is_local {
            NodeTerm { name: [Operator::In([self.node.clone()].into())].into(), ..NodeTerm::default() }
        } else {
            joint_term(offers.map(|offer| offer.reach))
        };
        let mut grants = Vec::with_capacity(picks().count());
        grants.extend(picks().map(|(number, pick)| self.grant(found, pick, number)));
        Arc::new(Allocation {
            grants: grants.into(),
            nodes: (!term.is_empty()).then(|| Shared::new(NodeSelector { terms: [term].into() })),
            time: Some(self.now.as_secs().cast_signed()),
            proposed: true,
            configured,
        })
    }

    fn grant(&self, found: &Search<'_>, pick: &Pick<'_>, number: usize) -> Grant {
        let (offer, choice) = (found.inventory.offers[pick.offer], &pick.wish.choice);
        let (device, description) = (offer.device, &*offer.device.description);
        let shared = if description.shareable { &description.capacities[..] } else { &[] };
        Grant {
            request: choice.name.clone(),
            pool: found.inventory.pools[offer.pool].id.clone(),
            device: device.name.clone(),
            admin: choice.admin,
            share: description.shareable.then(|| uuid(self.unique((number, 0)), self.unique((number, 1)))),
            consumed: shared.iter().map(|it| (it.name.clone(), share(choice, description, it))).collect(),
            conditions: device.conditions.clone(),
            failure_conditions: device.failure_conditions.clone(),
        }
    }
}

/// The nodes that all of `reaches` take in. A slice's selector has exactly one term.
fn joint_term<'a>(reaches: impl Iterator<Item = &'a Reach> + Clone) -> NodeTerm {
    let terms = reaches.flat_map(|reach| if let Reach::Selected(it) = reach { &it.terms[..] } else { &[] });
    let mut name: Vec<_> = terms.clone().flat_map(|term| &term.name).cloned().collect();
    name.sort();
    name.dedup();
    NodeTerm { labels: terms.flat_map(|term| term.labels.requirements()).cloned().collect(), name: name.into() }
}

fn uuid(high: u64, low: u64) -> Name {
    let hex = format!("{high:016x}{low:016x}");
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]).into()
}

/// A reservation being put together.
struct ClaimUpdate<'a> {
    attempt: Attempt<'a>,
    reservation: Reservation,
    /// The claims whose binding conditions are not yet true.
    awaited: Vec<(Meta, Arc<Allocation>)>,
}

impl ClaimUpdate<'_> {
    fn write(&mut self, write: stowage_framework::Write) {
        self.reservation.steps.push(Step { write, assumed: None });
    }

    /// The write is made even if the claim already lists the pod, since the watch may lag behind a rollback.
    fn occupy(&mut self, claim: &ResourceClaim, allocation: Arc<Allocation>) {
        let pod = self.attempt.pod;
        let write = writes::reserve(&claim.meta, &allocation, pod);
        let is_new = claim.allocation.is_none();
        let readiness =
            if is_new && allocation.has_conditions() { Readiness::Waiting } else { claim.readiness.clone() };
        let waits = readiness != Readiness::Ready;
        // Kept, such an allocation would tie up its devices, or fail the next attempt in the same way.
        self.reservation.rollback.push(writes::give_back(&claim.meta, &allocation, pod, allocation.proposed || waits));
        self.awaited.extend(waits.then(|| (claim.meta.clone(), Arc::clone(&allocation))));
        let assumed = ResourceClaim {
            readiness,
            allocation: Some(allocation),
            users: claim.users.iter().filter(|user| **user != pod.uid).chain([&pod.uid]).cloned().collect(),
            meta: claim.meta.clone(),
            owner: claim.owner.clone(),
            spec: claim.spec.clone(),
            ..*claim
        };
        self.reservation.steps.push(Step { write, assumed: Some(Arc::new(assumed)) });
    }

    /// Makes the pod a user of a claim that exists.
    fn join(&mut self, claim: &ResourceClaim, allocation: Arc<Allocation>) {
        if allocation.proposed {
            self.write(writes::protect(&claim.meta));
        }
        self.occupy(claim, allocation);
    }

    /// Makes the claim for the pod's extended resources.
    fn create(&mut self, demand: &Demand, site: Site<'_>, allocation: Arc<Allocation>) {
        const MAX_STEM_BYTES: usize = 200;
        let pod = self.attempt.pod;
        let stem = pod.name[..pod.name.floor_char_boundary(MAX_STEM_BYTES)].trim_end_matches(['.', '-']);
        let name = format!("{stem}-extended-resources-{:08x}", self.attempt.unique(()) as u32).into();
        let meta = Meta { namespace: pod.namespace().clone(), name, ..Meta::default() };
        let served: Vec<_> = demand.served_at(site).cloned().collect();

        self.write(writes::create(&meta, pod, &served));
        self.reservation.rollback.push(writes::set_extended_status(pod, None));
        let claim = ResourceClaim { meta, owner: Some(pod.uid.clone()), extended: true, ..ResourceClaim::default() };
        self.occupy(&claim, allocation);
        self.reservation.rollback.extend(writes::delete(&claim.meta));
        self.write(writes::set_extended_status(pod, Some((&claim.meta.name, &served))));
        // A class keeps its `extendedResourceName` only on a server that has the feature. This form proves nothing.
        if served.iter().all(|(resource, _)| resource.starts_with(DeviceClass::RESOURCE_PREFIX)) {
            self.write(writes::confirm_extended_status(pod));
        }
    }

    fn finish(self, timeout: Duration) -> Option<Reservation> {
        let Self { attempt, mut reservation, awaited } = self;
        let age = |time: i64| attempt.now.saturating_sub(Duration::from_secs(time.max(0).unsigned_abs() + 1));
        let oldest = awaited.iter().map(|(_, allocation)| allocation.time.map(age).unwrap_or_default()).max();
        reservation.condition = oldest.map(|age| {
            (Box::new(move |objects: Objects<'_>| progress(&awaited, objects)) as _, timeout.saturating_sub(age))
        });
        (!reservation.steps.is_empty()).then_some(reservation)
    }
}

fn progress(awaited: &[(Meta, Arc<Allocation>)], objects: Objects<'_>) -> Progress {
    let mut progress = Progress::Ready;
    for (meta, allocation) in awaited {
        let is_intact = |claim: &&ResourceClaim| claim.allocation.as_ref().is_some_and(|it| it.is_same(allocation));
        match objects.get(&meta.namespace, &meta.name).filter(is_intact).map(|claim| &claim.readiness) {
            None => return Progress::Failed(format!("claim {meta} lost its allocation")),
            Some(Readiness::Failed(condition)) => {
                return Progress::Failed(format!("claim {meta}: binding failed, since a device reports {condition}"));
            }
            Some(Readiness::Waiting) => progress = Progress::Waiting,
            Some(Readiness::Ready) => {}
        }
    }
    progress
}

impl Release for DynamicResources {
    /// Frees one claim that ties the pod to some nodes and that no other pod uses, so that it is allocated afresh.
    fn release(&self, pod: &Pod, objects: Objects<'_>, objected: bool) -> Relief {
        let relief = |message: &str, writes| Relief { message: message.into(), writes };
        let has_served = extended::served(pod.spec(), objects).next().is_some();
        if let Some(claim) = has_served.then(|| extended::leftovers(&pod.uid, objects).next()).flatten() {
            let unused =
                claim.allocation.iter().map(|allocation| writes::give_back(&claim.meta, allocation, pod, true));
            return relief("deletion of ResourceClaim completed", unused.chain(writes::delete(&claim.meta)).collect());
        }
        let claims = demand::claims(&pod.template, || &pod.uid, objects).unwrap_or_default();
        for claim in claims.iter().filter(|claim| objected && claim.users.iter().all(|user| *user == pod.uid)) {
            if let Some(allocation) = &claim.allocation
                && (allocation.nodes.is_some() || matches!(claim.readiness, Readiness::Failed(_)))
            {
                let write = writes::give_back(&claim.meta, allocation, pod, true);
                return relief("deallocation of ResourceClaim completed", vec![write]);
            }
        }
        let has_claims = has_served || !claims.is_empty();
        relief(if has_claims { "still not schedulable" } else { "no new claims to deallocate" }, Vec::new())
    }
}
