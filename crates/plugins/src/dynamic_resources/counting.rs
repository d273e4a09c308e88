//! Counts the free devices that could serve an extended resource, for a gang's `minResources`.

use ahash::HashSet;
use stowage_framework::{NodeState, Objects};
use stowage_model::devices::{DeviceClass, ResourceSlice};
use stowage_model::{Amount, Name};

use super::demand::Site;
use super::extended::{RequestLayout, serving_class};
use super::inventory::{Inventory, Rarities};
use super::wanted::Catalog;

/// Keeps the compiled selectors between counts.
#[derive(Default)]
pub(crate) struct DeviceCounter(Catalog);

impl DeviceCounter {
    /// How many devices that `nodes` can reach are free to serve `resource`, counted only until they are `enough`.
    pub fn count_free<'a>(
        &self,
        resource: &Name,
        enough: Amount,
        nodes: impl Iterator<Item = &'a NodeState>,
        objects: Objects<'a>,
    ) -> Amount {
        let has_devices = objects.is_watched::<DeviceClass>() && objects.is_watched::<ResourceSlice>();
        let Some(class) = has_devices.then(|| serving_class(resource, objects)).flatten() else { return 0 };
        let one =
            RequestLayout { requests: vec![(Name::default(), 1)], mappings: Vec::new() }.claim_spec(&class.meta.name);
        let Ok(wanted) = self.0.resolve(&one, objects) else { return 0 };
        let wish = &wanted.requests[0][0];
        let rarities = Rarities::find(objects);

        // Many nodes may reach one pool.
        let mut free = HashSet::default();
        // On a node that offers the resource itself, devices do not serve it.
        for node in nodes.map(NodeState::node).filter(|node| node.allocatable.scalar(resource) == 0) {
            let mut inventory = Inventory { rarities, ..Inventory::default() };
            let site = Site { name: &node.name, labels: &node.labels, allocatable: &node.allocatable, objects };
            inventory.gather(site, |device| wish.may_select_kin_of(device));
            for offer in &inventory.offers {
                let (pool, device) = (&inventory.pools[offer.pool], offer.device);
                if pool.grants_of(device).is_empty()
                    && pool.can_draw(device)
                    && wish.selects(&device.description) == Ok(true)
                {
                    free.insert((pool.id, &device.name));
                }
            }
            if free.len() as Amount >= enough {
                break;
            }
        }
        free.len() as Amount
    }
}
