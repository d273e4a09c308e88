//! The devices that one node can reach, and what is left of them.
//!
//! Only the slices and claims of that node's pools are read, so an allocation changes only the nodes of its pool.

use ahash::{HashSet, HashSetExt};
use smallvec::SmallVec;
use stowage_framework::Objects;
use stowage_model::devices::{
    Capacity, CounterSet, Description, Device, DeviceTaintRule, Grant, PoolId, Reach, ResourceClaim, ResourceSlice,
};
use stowage_model::{Name, Quantity, Shared, Uid};

use super::demand::Site;

static NO_NAME: Name = Name::new_inline("");

pub(super) type Slices<'a> = SmallVec<[&'a ResourceSlice; 2]>;

/// What most clusters have none of. It is asked once for a pod, which spares two reads for each node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Rarities {
    roaming_slices: bool,
    taint_rules: bool,
}

impl Rarities {
    pub(super) fn find(objects: Objects<'_>) -> Self {
        Self { roaming_slices: filed(&NO_NAME, objects).next().is_some(), taint_rules: rules(objects).next().is_some() }
    }
}

/// The slices that name `node`. With no name, those that reach nodes in another way.
fn filed<'a>(node: &Name, objects: Objects<'a>) -> impl Iterator<Item = &'a ResourceSlice> + use<'a> {
    objects.tagged(ResourceSlice::BY_NODE, node, &NO_NAME)
}

fn rules(objects: Objects<'_>) -> impl Iterator<Item = &DeviceTaintRule> {
    objects.tagged(DeviceTaintRule::IN_FORCE, &NO_NAME, &NO_NAME)
}

/// A device that the node can reach.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    /// Its pool's place in the inventory.
    pub pool: usize,
    pub device: &'a Device,
    pub reach: &'a Reach,
}

/// A complete and valid pool.
pub(super) struct Pool<'a> {
    pub id: &'a PoolId,
    /// The taint rules that cover some of it.
    pub rules: Vec<&'a DeviceTaintRule>,
    /// Some of its partitions exclude others in a way that is not implemented.
    pub has_compatibility_groups: bool,
    /// What claims hold of it, sorted by device.
    grants: SmallVec<[&'a Grant; 8]>,
    /// What is left of each counter of each set.
    counters: Vec<(&'a CounterSet, Vec<i128>)>,
}

#[derive(Default)]
pub(super) struct Inventory<'a> {
    pub rarities: Rarities,
    pub pools: SmallVec<[Pool<'a>; 1]>,
    /// In the order in which they are tried.
    pub offers: SmallVec<[Offer<'a>; 8]>,
    /// A pool that its driver is still publishing.
    pub incomplete: Option<&'a PoolId>,
    /// A pool that contradicts itself, and how.
    pub invalid: Option<(&'a PoolId, &'static str)>,
}

impl<'a> Inventory<'a> {
    /// Takes stock. Pools of a driver whose device is not `of_interest` are left unread.
    pub(super) fn gather(&mut self, site: Site<'a>, of_interest: impl Fn(&Shared<Description>) -> bool) {
        let reaches_node = |slice: &&ResourceSlice| slice.reaches.iter().any(|it| it.covers(site.name, site.labels));
        let mut ids: SmallVec<[&PoolId; 4]> = SmallVec::new();
        filed(site.name, site.objects).for_each(|slice| ids.push(&slice.pool));
        if self.rarities.roaming_slices {
            filed(&NO_NAME, site.objects).filter(reaches_node).for_each(|slice| ids.push(&slice.pool));
        }
        ids.sort_unstable();
        ids.dedup();

        // Devices that make a pod wait come last.
        let mut slow = Vec::new();
        for id in ids {
            let slices = current_slices(id, site.objects);
            let mut near = slices.iter().copied().filter(reaches_node).peekable();
            if near.peek().is_some_and(|slice| slice.slice_count != slices.len()) {
                self.incomplete.get_or_insert(id);
            } else if near
                .clone()
                .find_map(|slice| slice.devices.first())
                .is_some_and(|it| of_interest(&it.description))
            {
                if near.any(|slice| slice.has_conditions) {
                    slow.push((id, slices));
                } else {
                    self.add(id, &slices, site);
                }
            }
        }
        slow.iter().for_each(|(id, slices)| self.add(id, slices, site));
    }

    fn add(&mut self, id: &'a PoolId, slices: &Slices<'a>, site: Site<'a>) {
        let claims = site.objects.tagged::<ResourceClaim>(PoolId::INDEX, &id.driver, &id.name);
        let is_freed = |users: &[Uid]| !users.is_empty() && users.iter().all(|it| site.objects.is_supposed_gone(it));
        let mut pool = match Pool::new(id, slices, claims.filter(|claim| !is_freed(&claim.users))) {
            Ok(pool) => pool,
            Err(cause) => return self.invalid = self.invalid.or(Some((id, cause))),
        };
        if self.rarities.taint_rules {
            pool.rules.extend(rules(site.objects).filter(|rule| rule.covers_pool(id)));
        }
        for slice in slices {
            let whole = slice.reaches.first().filter(|reach| reach.covers(site.name, site.labels));
            for device in &*slice.devices {
                let reach =
                    device.reach.as_ref().map_or(whole, |own| own.covers(site.name, site.labels).then_some(own));
                if let Some(reach) = reach {
                    self.offers.push(Offer { pool: self.pools.len(), device, reach });
                }
            }
        }
        self.pools.push(pool);
    }
}

/// A pool's slices of its highest generation, by name.
pub(super) fn current_slices<'a>(id: &PoolId, objects: Objects<'a>) -> Slices<'a> {
    let mut slices: Slices<'_> = objects.tagged(PoolId::INDEX, &id.driver, &id.name).collect();
    let newest = slices.iter().map(|slice| slice.generation).max();
    slices.retain(|slice| Some(slice.generation) == newest);
    slices
}

fn repeats_a_device(slices: &Slices<'_>) -> bool {
    const BUCKETS_A_DEVICE: usize = 32;
    if let [only] = &slices[..] {
        return only.repeats_a_name;
    }
    // Only the few names whose hashes share a bucket need to be compared.
    let devices: usize = slices.iter().map(|slice| slice.name_hashes.len()).sum();
    let mut buckets = vec![0_u8; (devices * BUCKETS_A_DEVICE).next_power_of_two()];
    let last = buckets.len() - 1;
    slices.iter().flat_map(|slice| &slice.name_hashes).for_each(|hash| {
        let bucket = &mut buckets[*hash as usize & last];
        *bucket = bucket.saturating_add(1);
    });
    let mut names = HashSet::with_capacity(2 * devices / BUCKETS_A_DEVICE);
    slices.iter().any(|slice| {
        let mut hashed = slice.name_hashes.iter().zip(&*slice.devices);
        hashed.any(|(hash, device)| buckets[*hash as usize & last] > 1 && !names.insert(&device.name))
    })
}

impl<'a> Pool<'a> {
    /// The pool, less what `claims` hold of it.
    pub(super) fn new(
        id: &'a PoolId,
        slices: &Slices<'a>,
        claims: impl Iterator<Item = &'a ResourceClaim>,
    ) -> Result<Self, &'static str> {
        if repeats_a_device(slices) {
            return Err("two devices have one name");
        }
        let grants = claims.filter_map(|claim| claim.allocation.as_ref()).flat_map(|allocation| &allocation.grants);
        let mut pool = Self {
            id,
            rules: Vec::new(),
            has_compatibility_groups: false,
            grants: grants.filter(|grant| !grant.admin && grant.pool == *id).collect(),
            counters: Vec::new(),
        };
        pool.grants.sort_unstable_by(|a, b| a.device.cmp(&b.device));

        for set in slices.iter().flat_map(|slice| &slice.counter_sets) {
            if pool.counters.iter().any(|(known, _)| known.name == set.name) {
                return Err("two counter sets have one name");
            }
            pool.counters.push((set, set.counters.iter().map(|(_, value)| value.nanos()).collect()));
        }
        // Partitions on other nodes draw on the same counters.
        for device in slices.iter().filter(|slice| slice.has_partitions).flat_map(|slice| &*slice.devices) {
            if draws(device).any(|(set, counter, _)| pool.locate(set, counter).is_none()) {
                return Err("a device consumes a counter that the pool lacks");
            }
            pool.has_compatibility_groups |= device.unsupported == Some(ResourceSlice::COMPATIBILITY_GROUPS);
            if !pool.grants_of(device).is_empty() {
                pool.draw(device, 1);
            }
        }
        Ok(pool)
    }

    /// What claims hold of `device`.
    pub(super) fn grants_of(&self, device: &Device) -> &[&'a Grant] {
        let from = &self.grants[self.grants.partition_point(|grant| grant.device < device.name)..];
        &from[..from.iter().take_while(|grant| grant.device == device.name).count()]
    }

    /// Whether no claim holds `device`, or those that do have only shares of it.
    pub(super) fn is_open(&self, device: &Device) -> bool {
        self.grants_of(device).iter().all(|grant| device.description.shareable && grant.share.is_some())
    }

    /// How much claims hold of one capacity of `device`.
    pub(super) fn granted(&self, device: &Device, capacity: &Capacity) -> Quantity {
        let consumed = self.grants_of(device).iter().flat_map(|grant| &grant.consumed);
        consumed.filter(|(name, _)| name.means(&capacity.name, &device.description.driver)).map(|it| it.1).sum()
    }

    /// Adds a grant of `device` that someone else has chosen. Returns whether there was room for it.
    pub(super) fn take(&mut self, device: &Device, grant: &'a Grant) -> bool {
        let is_first = self.grants_of(device).is_empty();
        let was_free = if is_first { self.can_draw(device) } else { self.is_open(device) };
        if is_first {
            self.draw(device, 1);
        }
        self.grants.insert(self.grants.partition_point(|other| other.device < device.name), grant);
        let has_room = |capacity: &Capacity| self.granted(device, capacity) <= capacity.value;
        was_free && device.description.capacities.iter().all(has_room)
    }

    /// Whether the counters have enough left for `device`.
    pub(super) fn can_draw(&self, device: &Device) -> bool {
        draws(device).all(|(set, counter, amount)| {
            self.locate(set, counter).is_some_and(|(set, at)| amount.nanos() <= self.counters[set].1[at])
        })
    }

    /// Takes what `device` consumes from the counters, or with -1 puts it back.
    pub(super) fn draw(&mut self, device: &Device, times: i128) {
        for (set, counter, amount) in draws(device) {
            if let Some((set, at)) = self.locate(set, counter) {
                self.counters[set].1[at] -= times * amount.nanos();
            }
        }
    }

    fn locate(&self, set: &Name, counter: &Name) -> Option<(usize, usize)> {
        let set = self.counters.iter().position(|(known, _)| known.name == *set)?;
        Some((set, self.counters[set].0.counters.binary_search_by(|(name, _)| name.cmp(counter)).ok()?))
    }
}

/// Each set, counter and amount that `device` consumes.
fn draws(device: &Device) -> impl Iterator<Item = (&Name, &Name, Quantity)> {
    device.consumes.iter().flat_map(|set| set.counters.iter().map(|(counter, amount)| (&set.name, counter, *amount)))
}
