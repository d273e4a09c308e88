//! The claims that go with their pod, and so must be made again when it is.

use ahash::AHashMap;
use stowage_apiserver::{Store, StoredObject};
use stowage_model::Uid;
use stowage_model::devices::ResourceClaim;
use stowage_model::storage::Claim;

use crate::world::World;
use crate::{Error, edit, kinds};

/// The input's ephemeral volumes and generated device claims, by the UID that their pod has there.
pub struct OwnedClaims<'a>(AHashMap<&'a Uid, Vec<&'a StoredObject>>);

impl<'a> OwnedClaims<'a> {
    pub fn of(world: &'a World) -> Self {
        let mut by_owner = AHashMap::<_, Vec<_>>::new();
        for object in &world.objects {
            let of_devices = object.typed::<ResourceClaim>().and_then(|claim| claim.owner.as_ref());
            let of_volume = object.typed::<Claim>().and_then(|claim| claim.controller.as_ref());
            if let Some(owner) = of_devices.or(of_volume) {
                by_owner.entry(owner).or_default().push(&**object);
            }
        }
        Self(by_owner)
    }

    /// Gives the pod `successor` unused copies of the claims of `original`.
    pub fn remake(&self, original: &Uid, successor: &Uid, store: &mut Store) -> Result<(), Error> {
        for object in self.0.get(original).into_iter().flatten() {
            let mut claim = object.json().clone();
            for used in ["/metadata/uid", "/status"] {
                edit::take(&mut claim, used);
            }
            for owner in claim["metadata"]["ownerReferences"].as_array_mut().into_iter().flatten() {
                if owner["uid"] == **original {
                    owner["uid"] = successor.as_str().into();
                }
            }
            if object.typed::<Claim>().is_some() {
                crate::claims::unbind(&mut claim);
                store.put(&kinds::CLAIMS, claim)?;
            } else {
                store.put(&kinds::DEVICE_CLAIMS, claim)?;
            }
        }
        Ok(())
    }
}
