//! Gives a pod's waiting claims their volumes on the chosen node, and holds the pod until they are bound.
//!
//! No write is ever undone. Controllers act on one at once, so taking it back could orphan a disk; the next attempt
//! goes on from what they have done.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use stowage_framework::{Objects, Prepared, Progress, Refusal, Reservation, Reserve, Step, Write};
use stowage_model::storage::{Claim, Volume};
use stowage_model::{Meta, Name, Node, Object, Pod};

use super::needs::{Want, promised};
use super::supply::{Site, Source};
use crate::volumes::{distinct_claims, require};

pub(super) struct Binder {
    pub timeout: Duration,
}

impl Reserve for Binder {
    fn reserve(&self, pod: &Pod, node: &Node, objects: Objects<'_>, _: SystemTime) -> Prepared<Reservation> {
        let mut waiting = Vec::new();
        for mounted in distinct_claims(&pod.template) {
            let claim: &Claim = require(objects, pod.namespace(), &mounted.name)?;
            if claim.bound_volume().is_none() {
                waiting.extend(Want::of(claim, objects.is_in_gang(pod), objects)?.map(|want| (claim, want)));
            }
        }
        if waiting.is_empty() {
            return Ok(None);
        }
        waiting.sort_by_key(|(_, want)| want.order());
        let (claims, wants): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        let site = Site { name: &node.name, labels: &node.labels, objects };
        let sources = site.supply(&wants).map_err(|shortage| Refusal::Unschedulable(shortage.to_string()))?;

        let (mut steps, mut awaited) = (Vec::new(), Vec::new());
        for (claim, source) in claims.into_iter().zip(sources) {
            let is_shared = matches!(source, Source::Shared);
            let volume = match source {
                Source::Free(volume) => Some(volume),
                Source::Promised => promised(claim, objects),
                Source::Provisioner | Source::Shared => None,
            };
            match volume {
                Some(volume) => steps.push(keep_for(volume, &claim.meta)),
                None if is_shared => {}
                None => steps.push(select_node(claim, &node.name)),
            }
            awaited.push(Awaited {
                claim: claim.meta.clone(),
                volume: volume.map(|volume| volume.meta.name.clone()),
                is_shared,
            });
        }
        let (name, labels) = (node.name.clone(), node.labels.clone());
        let condition = move |objects: Objects<'_>| {
            let site = Site { name: &name, labels: &labels, objects };
            match awaited.iter().try_fold(true, |all, awaited| Ok(awaited.is_bound(site)? && all)) {
                Ok(true) => Progress::Ready,
                Ok(false) => Progress::Waiting,
                Err(cause) => Progress::Failed(cause),
            }
        };
        Ok(Some(Reservation { steps, rollback: Vec::new(), condition: Some((Box::new(condition), self.timeout)) }))
    }
}

/// Points `volume` at `claim`, upon which the volume controller binds the two.
fn keep_for(volume: &Volume, claim: &Meta) -> Step {
    let assumed = Volume { claim: Some(claim.clone()), ..volume.clone() };
    let Meta { namespace, name, uid, .. } = claim.clone();
    let write = Write::update(&Volume::API, &volume.meta, move |volume| {
        let holder = &volume["spec"]["claimRef"];
        if holder.is_null() {
            if !volume["metadata"]["deletionTimestamp"].is_null() {
                return Err("it is being deleted".into());
            }
            volume["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"] = "yes".into();
            volume["spec"]["claimRef"] =
                json!({"apiVersion": "v1", "kind": Claim::API.kind, "namespace": namespace, "name": name});
        } else if (text(&holder["namespace"]), text(&holder["name"])) != (&namespace, &name)
            || !["", &uid].contains(&text(&holder["uid"]))
        {
            return Err(format!("claim {}/{} has taken it", text(&holder["namespace"]), text(&holder["name"])));
        }
        volume["spec"]["claimRef"]["uid"] = uid.as_str().into();
        Ok(())
    });
    Step { write, assumed: Some(Arc::new(assumed)) }
}

/// Names the node in `claim`, upon which its provisioner makes a volume.
fn select_node(claim: &Claim, node: &Name) -> Step {
    let node = node.clone();
    let assumed = Claim { selected_node: Some(node.clone()), ..claim.clone() };
    let write = Write::update(&Claim::API, &claim.meta, move |claim| {
        if text(&claim["spec"]["volumeName"]).is_empty() {
            let selected = &mut claim["metadata"]["annotations"][Claim::SELECTED_NODE];
            if !["", &node].contains(&text(selected)) {
                return Err(format!("its volume is being made for node {}", text(selected)));
            }
            *selected = node.as_str().into();
        }
        Ok(())
    });
    Step { write, assumed: Some(Arc::new(assumed)) }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A claim that is to be bound, to this volume or else to a new one.
struct Awaited {
    claim: Meta,
    volume: Option<Name>,
    /// The new volume is being made for the node of another member of the pod's gang.
    is_shared: bool,
}

impl Awaited {
    /// Whether it is bound to a volume that the node can use, or why it never will be.
    fn is_bound(&self, site: Site<'_>) -> Result<bool, String> {
        let wanted = &self.claim;
        let claim = site.objects.get::<Claim>(&wanted.namespace, &wanted.name);
        let Some(claim) = claim.filter(|claim| claim.meta == *wanted && !claim.terminating && !claim.lost) else {
            return Err(format!("persistentvolumeclaim {:?} was deleted or lost", wanted.name));
        };
        let volume = |name| site.objects.get::<Volume>("", name);
        match (&claim.volume, &self.volume) {
            // The watches are independent, so a claim may be seen bound before its volume is seen at all.
            (Some(name), _) => match volume(name) {
                Some(volume) if !site.reaches(&volume.reach) => {
                    Err(format!("pv {name:?} node affinity doesn't match node {:?}", site.name))
                }
                volume => Ok(volume.is_some() && claim.bound_volume().is_some()),
            },
            (None, Some(name)) if !volume(name).is_some_and(|volume| volume.is_kept_for(wanted)) => {
                Err(format!("persistentvolume {name:?} is no longer kept for claim {:?}", wanted.name))
            }
            (None, None) if !claim.selected_node.as_ref().is_some_and(|node| self.is_shared || node == site.name) => {
                Err(format!("provisioning failed for PVC {:?}", wanted.name))
            }
            (None, _) => Ok(false),
        }
    }
}
