//! What a pod's claims ask of a node, with every name resolved to content.

use smallvec::SmallVec;
use stowage_framework::{Context, Objects, Prepared, Refusal};
use stowage_model::storage::{Capacity, Claim, CsiDriver, Nearby, Reach, StorageClass, Terms, Volume};
use stowage_model::{ClaimRef, Name, NodeSelector, Shared};

use crate::volumes::{distinct_claims, require};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Needs {
    /// Where its bound volumes can be used; sorted, and without those that can be anywhere.
    pub bound: SmallVec<[Shared<Reach>; 2]>,
    /// A claim is bound to a volume that does not exist.
    pub lacks_volume: bool,
    /// Its claims that wait for a first consumer, in their [order](Want::order).
    pub waiting: Vec<Want>,
}

/// A claim that waits for its first consumer.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Want {
    pub terms: Shared<Terms>,
    pub progress: ClaimProgress,
    /// None if its class makes no volumes.
    pub provisioner: Option<Provisioner>,
}

/// How far a waiting claim has come.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum ClaimProgress {
    /// Any free volume that meets its terms will do.
    Open(Search),
    /// A volume is kept for it.
    Promised(Shared<Reach>),
    /// A volume is being made for it, for this node.
    Provisioning(Name),
    /// A volume that several nodes can use is being made for it, and the pod is in a gang. A lone pod would wait until it
    /// exists; but a gang cannot wait for its own first member, so the others take their nodes and wait there.
    Shared,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Provisioner {
    pub topologies: Option<Shared<NodeSelector>>,
    /// None if its driver does not report capacity.
    pub capacity: Option<Search>,
}

/// How to look for the objects of a class that a node can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Search {
    /// Some are filed under a label other than the hostname, so each of the node's labels must be tried.
    pub by_every_label: bool,
}

impl Search {
    fn of<T: stowage_model::Object>(class: &Name, objects: Objects<'_>) -> Result<Self, Refusal> {
        objects.need::<T>()?;
        Ok(Self {
            by_every_label: objects.tagged::<T>(Nearby::BY_SOME_LABEL, class, &Name::default()).next().is_some(),
        })
    }
}

impl Needs {
    pub fn of(cx: &Context<'_>) -> Prepared<Self> {
        let objects = cx.objects();
        let mut needs = Self::default();
        let mut awaits_controller = false;
        for mounted in distinct_claims(cx.pod()) {
            let claim = usable(cx, mounted)?;
            if let Some(name) = claim.bound_volume() {
                match objects.get::<Volume>("", name) {
                    Some(volume) if volume.reach.is_everywhere() => {}
                    Some(volume) => needs.bound.push(volume.reach.clone()),
                    None => {
                        objects.need::<Volume>()?;
                        needs.lacks_volume = true;
                    }
                }
            } else if let Some(want) = Want::of(claim, cx.is_in_gang(), objects)? {
                needs.waiting.push(want);
            } else {
                awaits_controller = true;
            }
        }
        if awaits_controller {
            return Err(Refusal::Unschedulable("pod has unbound immediate PersistentVolumeClaims".into()));
        }
        needs.bound.sort_unstable_by(|a, b| Reach::cmp(a, b));
        needs.bound.dedup();
        needs.waiting.sort_by_key(Want::order);
        Ok((!needs.bound.is_empty() || !needs.waiting.is_empty() || needs.lacks_volume).then_some(needs))
    }
}

/// The claim behind a volume, if the pod may use it.
fn usable<'a>(cx: &Context<'a>, mounted: &ClaimRef) -> Result<&'a Claim, Refusal> {
    let (namespace, name) = (&cx.pod().namespace, &mounted.name);
    let cause = match require::<Claim>(cx.objects(), namespace, name) {
        Err(Refusal::Unschedulable(_)) if mounted.ephemeral => {
            format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}")
        }
        Ok(claim) if claim.lost => {
            let volume = claim.volume.as_deref().unwrap_or_default();
            format!("persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}")
        }
        Ok(claim) if claim.terminating => format!("persistentvolumeclaim {name:?} is being deleted"),
        Ok(claim) if mounted.ephemeral && claim.controller.as_ref() != Some(cx.uid()) => {
            format!("PVC {} was not created for pod {namespace}/{} (pod is not owner)", claim.meta, cx.name())
        }
        found => return found,
    };
    Err(Refusal::Unschedulable(cause))
}

impl Want {
    /// What an unbound claim wants, or `None` if it is not for a scheduler to bind.
    pub fn of(claim: &Claim, in_gang: bool, objects: Objects<'_>) -> Prepared<Self> {
        let name = &claim.terms.class;
        if claim.volume.is_some() || name.is_empty() {
            return Ok(None);
        }
        objects.need::<StorageClass>()?;
        let Some(class) = objects.get::<StorageClass>("", name).filter(|class| class.waits_for_consumer) else {
            return Ok(None);
        };
        let progress = match (&claim.selected_node, promised(claim, objects)) {
            (Some(_), _) if in_gang && claim.terms.access.spans_nodes() => ClaimProgress::Shared,
            (Some(node), _) => ClaimProgress::Provisioning(node.clone()),
            (None, Some(volume)) => ClaimProgress::Promised(volume.reach.clone()),
            (None, None) => ClaimProgress::Open(Search::of::<Volume>(name, objects)?),
        };
        let mut provisioner = None;
        if let Some(driver) = &class.provisioner {
            objects.need::<CsiDriver>()?;
            let reports = objects.get::<CsiDriver>("", driver).is_some_and(|driver| driver.reports_capacity);
            let capacity = reports.then(|| Search::of::<Capacity>(name, objects)).transpose()?;
            provisioner = Some(Provisioner { topologies: class.topologies.clone(), capacity });
        }
        Ok(Some(Self { terms: claim.terms.clone(), progress, provisioner }))
    }

    /// Claims that have their node come first, then the others from the smallest, so that none takes a volume that
    /// only a larger one needs.
    pub fn order(&self) -> impl Ord + use<> {
        (!matches!(self.progress, ClaimProgress::Provisioning(_) | ClaimProgress::Shared)).then_some(self.terms.bytes)
    }
}

/// The volume that is kept for `claim`, by a user or by a reservation.
pub(super) fn promised<'a>(claim: &Claim, objects: Objects<'a>) -> Option<&'a Volume> {
    let mut volumes = objects.tagged::<Volume>(Volume::CLAIMED, &claim.meta.namespace, &claim.meta.name);
    volumes.find(|volume| volume.is_kept_for(&claim.meta) && volume.can_hold(&claim.terms))
}
