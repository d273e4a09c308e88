//! What the volume controller does before a scheduler sees a new claim: binds it, unless it waits for a pod.

use std::collections::BTreeSet;

use ahash::{AHashMap, AHashSet};
use serde_json::Value;
use stowage_apiserver::{mark_claim_bound, mark_volume_bound};
use stowage_model::storage::{Claim, StorageClass, Terms, Volume};
use stowage_model::{Amount, Interner, Meta, Name};

use crate::records::Records;
use crate::{Error, kinds};

/// Binds the new claims, and returns those that need a volume now and have none.
pub fn bind_new_claims(records: &mut Records, interner: &Interner) -> Result<Vec<Meta>, Error> {
    let mut claims = Vec::new();
    for record in records.all(&kinds::CLAIMS).iter().filter(|record| !record.stored) {
        claims.push(Claim { meta: record.meta.clone(), ..record.decode(interner)? });
    }
    if claims.is_empty() {
        return Ok(Vec::new());
    }
    let mut waiting_classes = AHashSet::new();
    for record in records.all(&kinds::STORAGE_CLASSES) {
        if record.decode::<StorageClass>(interner)?.waits_for_consumer {
            waiting_classes.insert(record.meta.name.clone());
        }
    }
    // Claims that name their volume go first, so that no other takes it.
    claims.sort_by_key(|claim| claim.volume.is_none());
    let mut volumes = Volumes::new(records, interner)?;
    let mut unserved = Vec::new();
    for claim in claims {
        let waits = claim.volume.is_none() && waiting_classes.contains(&claim.terms.class);
        let chosen = match &claim.volume {
            Some(name) => volumes.named(name, &claim),
            None if waits => volumes.kept_for(&claim),
            None => volumes.kept_for(&claim).or_else(|| volumes.smallest(&claim.terms)),
        };
        match chosen.map(|volume| volume.meta.name.clone()) {
            Some(volume) => {
                volumes.remove(&volume);
                bind(&claim.meta, &volume, records)?;
            }
            None if waits => {}
            None => unserved.push(claim.meta),
        }
    }
    Ok(unserved)
}

fn bind(claim: &Meta, volume: &str, records: &mut Records) -> Result<(), Error> {
    records.edit(&kinds::CLAIMS, &claim.namespace, &claim.name, |json| mark_claim_bound(json, volume))?;
    records.edit(&kinds::VOLUMES, "", volume, |json| mark_volume_bound(json, claim))
}

/// The volumes that no new claim has taken yet.
#[derive(Default)]
struct Volumes {
    by_name: AHashMap<Name, Volume>,
    /// The class, size and name of those that any claim may take.
    free: BTreeSet<(Name, Amount, Name)>,
    /// The volume that names each claim.
    by_claim: AHashMap<(Name, Name), Name>,
}

impl Volumes {
    fn new(records: &Records, interner: &Interner) -> Result<Self, Error> {
        let mut volumes = Self::default();
        for record in records.all(&kinds::VOLUMES) {
            let mut volume = Volume { meta: record.meta.clone(), ..record.decode(interner)? };
            let name = record.meta.name.clone();
            match &mut volume.claim {
                // A stored volume that has a claim's UID is not for a new claim of that name.
                Some(claim) if record.stored && !claim.uid.is_empty() => continue,
                Some(claim) => {
                    claim.uid = Default::default();
                    volumes.by_claim.insert((claim.namespace.clone(), claim.name.clone()), name.clone());
                }
                // The controller makes a pending volume available before it binds any claim.
                None if volume.available || record.read::<Value>()?["status"]["phase"] == "Pending" => {
                    volumes.free.insert((volume.class.clone(), volume.bytes, name.clone()));
                }
                None => {}
            }
            volumes.by_name.insert(name, volume);
        }
        Ok(volumes)
    }

    /// The volume that a claim names, if it may have it. As upstream, size and class are not checked when the two name
    /// each other, and the claim's selector never is.
    fn named(&self, name: &str, claim: &Claim) -> Option<&Volume> {
        self.by_name.get(name).filter(|volume| match volume.claim {
            Some(_) => volume.is_kept_for(&claim.meta),
            None => claim.bind_completed || serves(volume, &claim.terms),
        })
    }

    /// The volume whose `claimRef` names this claim, if it is large enough. It may be of any class.
    fn kept_for(&self, Claim { meta, terms, .. }: &Claim) -> Option<&Volume> {
        let volume = self.by_name.get(self.by_claim.get(&(meta.namespace.clone(), meta.name.clone()))?)?;
        serves(volume, &Terms { class: volume.class.clone(), ..Terms::clone(terms) }).then_some(volume)
    }

    fn smallest(&self, terms: &Terms) -> Option<&Volume> {
        let large_enough = self.free.range((terms.class.clone(), terms.bytes, Name::default())..);
        let of_class = large_enough.take_while(|(class, ..)| *class == terms.class);
        of_class.filter_map(|(.., name)| self.by_name.get(name)).find(|volume| volume.suits(terms))
    }

    fn remove(&mut self, name: &str) {
        if let Some(Volume { meta, class, bytes, .. }) = self.by_name.remove(name) {
            self.free.remove(&(class, bytes, meta.name));
        }
    }
}

fn serves(volume: &Volume, terms: &Terms) -> bool {
    volume.can_hold(terms) && volume.access.covers(terms.access)
}
