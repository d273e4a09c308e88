//! Devices as fractions: how much of each is free, and how much a request takes.
//!
//! Of several capacities the scarcest counts. What is free is rounded up and what is taken down, so that a request that
//! fits a device of one capacity also fits its fraction.

use stowage_framework::{DevicePreference, DeviceShare, Objects, Share};
use stowage_model::devices::{Choice, Description, Device, ResourceClaim, ResourceSlice};
use stowage_model::{Name, Node, Quantity, Shared};

use super::demand::Site;
use super::inventory::{Inventory, Offer, Pool};
use super::search::{Search, share};
use super::wanted::{Wanted, Wish};

fn thousandths_down(part: Quantity, whole: Quantity) -> Share {
    let scaled = part.nanos().clamp(0, Quantity::MAX.nanos()) * i128::from(DeviceShare::WHOLE);
    scaled.checked_div(whole.nanos()).unwrap_or(0).clamp(0, DeviceShare::WHOLE.into()) as Share
}

/// What `choice` takes of a device that suits it.
fn taken(choice: &Choice, device: &Description) -> Share {
    if !device.shareable {
        return DeviceShare::WHOLE;
    }
    let shares = device.capacities.iter().map(|it| thousandths_down(share(choice, device, it), it.value));
    shares.max().unwrap_or(0).max(1)
}

fn free(pool: &Pool<'_>, device: &Device) -> Share {
    let description = &device.description;
    if pool.grants_of(device).is_empty() {
        return if pool.can_draw(device) { DeviceShare::WHOLE } else { 0 };
    }
    if !pool.is_open(device) {
        return 0;
    }
    let used = description.capacities.iter().map(|it| thousandths_down(pool.granted(device, it), it.value));
    DeviceShare::WHOLE - used.max().unwrap_or(0).max(1)
}

/// Shows `visit` each device of the node at `site` whose driver is `of_interest`, with the share that is free.
pub(crate) fn visit_devices(
    site: Site<'_>,
    of_interest: impl Fn(&Name) -> bool,
    mut visit: impl FnMut(&Shared<Description>, Share),
) {
    if !site.objects.is_watched::<ResourceSlice>() || !site.objects.is_watched::<ResourceClaim>() {
        return;
    }
    // Devices that many nodes can reach are the room of none, so slices that name no node are left unread.
    let mut inventory = Inventory::default();
    inventory.gather(site, |device| of_interest(&device.driver));
    for Offer { pool, device, .. } in &inventory.offers {
        visit(&device.description, free(&inventory.pools[*pool], device));
    }
}

/// What one request takes of a node's devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Take {
    /// How many devices; `None` for all.
    pub devices: Option<usize>,
    /// How much of each.
    pub share: Share,
}

impl Wish {
    fn taken_of(&self, device: &Shared<Description>) -> Option<Share> {
        (!self.choice.admin && self.suits(device) == Ok(true)).then(|| taken(&self.choice, device))
    }
}

impl Wanted {
    /// What each request takes of devices that are like one of `samples`, by its first choice that selects any.
    pub(crate) fn takes<'a>(&'a self, samples: &'a [Shared<Description>]) -> impl Iterator<Item = Take> + 'a {
        let take = |wish: &Wish| {
            let share = samples.iter().find_map(|device| wish.taken_of(device))?;
            Some(Take { devices: wish.choice.count, share })
        };
        self.requests.iter().filter_map(move |wishes| wishes.iter().find_map(take))
    }
}

/// A profile's preferences among the devices of the chosen node.
#[derive(Clone, Copy)]
pub(super) struct Guide<'a> {
    pub preferences: &'a [&'a dyn DevicePreference],
    pub node: &'a Node,
}

impl Search<'_> {
    /// Has the cheapest devices tried first. Those that make a pod wait still come last.
    pub(super) fn sort_offers(&mut self, guide: Guide<'_>, objects: Objects<'_>) {
        let Inventory { pools, offers, .. } = &mut self.inventory;
        let describe = |&Offer { pool, device, .. }| {
            let mut wishes = self.tasks.iter().flat_map(|task| task.wishes);
            let taken = wishes.find_map(|wish| wish.taken_of(&device.description)).unwrap_or(0);
            DeviceShare { device, free: free(&pools[pool], device), taken }
        };
        let devices: Vec<_> = offers.iter().map(describe).collect();
        let mut priced: Vec<(i64, Offer<'_>)> = offers.iter().map(|offer| (0, *offer)).collect();
        for preference in guide.preferences {
            let mut costs = vec![0; devices.len()];
            preference.costs(&devices, guide.node, objects, &mut costs);
            priced.iter_mut().zip(costs).for_each(|((total, _), cost)| *total += i64::from(cost));
        }
        priced.sort_by_key(|(cost, offer)| (!offer.device.conditions.is_empty(), *cost));
        *offers = priced.into_iter().map(|(_, offer)| offer).collect();
    }
}
