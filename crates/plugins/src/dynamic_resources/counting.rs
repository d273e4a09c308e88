//! Counts the free devices that could serve an extended resource, for a gang's `minResources`, and all devices
//! by class, for queues' shares.

use std::sync::Arc;

use ahash::HashSet;
use stowage_framework::{NodeState, Objects};
use stowage_model::devices::{DeviceClass, ResourceSlice};
use stowage_model::{Amount, Name};

use super::demand::Site;
use super::extended::{RequestLayout, serving_class};
use super::inventory::{Inventory, Rarities};
use super::wanted::{Catalog, Wanted};

/// Keeps the compiled selectors between counts.
#[derive(Default)]
pub(crate) struct DeviceCounter(Catalog);

impl DeviceCounter {
    /// How many devices of each class exist, in use or not.
    pub fn count_by_class<'a>(&self, objects: Objects<'a>) -> Vec<(&'a Name, Amount)> {
        let has_devices = objects.is_watched::<DeviceClass>() && objects.is_watched::<ResourceSlice>();
        let classes = if has_devices { objects.all::<DeviceClass>() } else { Vec::new() };
        let slices = if classes.is_empty() { Vec::new() } else { objects.all::<ResourceSlice>() };
        let count = |class: &'a DeviceClass| {
            let wanted = self.one_of(class, objects)?;
            let devices = slices.iter().flat_map(|slice| &*slice.devices);
            let selected = devices.filter(|device| wanted.requests[0][0].selects(&device.description) == Ok(true));
            Some((&class.meta.name, selected.count() as Amount))
        };
        classes.into_iter().filter_map(count).collect()
    }

    /// A request for one device of `class`.
    fn one_of(&self, class: &DeviceClass, objects: Objects<'_>) -> Option<Arc<Wanted>> {
        let layout = RequestLayout { requests: vec![(Name::default(), 1)], mappings: Vec::new() };
        self.0.resolve(&layout.claim_spec(&class.meta.name), objects).ok()
    }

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
        let Some(wanted) = self.one_of(class, objects) else { return 0 };
        let wish = &wanted.requests[0][0];
        let rarities = Rarities::find(objects);

        // Many nodes may reach one pool.
        let mut free = HashSet::default();
        // On a node that offers the resource itself, devices do not serve it.
        for node in nodes.map(NodeState::node).filter(|node| node.allocatable.scalar(resource) == 0) {
            let mut inventory = Inventory { rarities, ..Inventory::default() };
            let site = Site::of(node, objects);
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
