//! Resource amounts as one array each, for passes that the compiler can vectorise.
//!
//! A resource has no array while some amount is past the [`LIMIT`], nor if it is a hugepage size or extended resource
//! that is not among the first 32 that nodes offered. A plugin must then go node by node.

use stowage_model::{Amount, Name, Resource, Resources};

use super::vectorized;
use crate::Slot;
use crate::facet::{Load, Room};

/// The slots that a pass handles at a time: one word of a node set. Arrays are a whole number of blocks.
pub const BLOCK: usize = 64;

const MOST_SCALARS: usize = 32;

/// The amounts in a cache line.
const LINE: usize = 8;

/// The largest amount in an array: 32 TiB. Up to there `f64` is exact for sums and differences.
pub const LIMIT: Amount = 1 << 45;

/// `amount` as an array would hold it, if it is within the [`LIMIT`].
#[inline]
pub fn exact(amount: Amount) -> Option<f64> {
    (0..=LIMIT).contains(&amount).then_some(amount as i64 as f64)
}

/// What each slot offers, with 0 for an empty one.
#[derive(Clone, Copy, Debug)]
pub struct Offered<'a>(pub(crate) &'a ResourceArrays);

impl<'a> Offered<'a> {
    /// Add this to an amount before rounding its percentage down, and subtract it before rounding up. It is less than
    /// any gap to the next whole percent and, up to 100%, more than the error of [`Offered::percent_a_unit`].
    pub const NUDGE: f64 = 1.0 / 256.0;

    /// The amounts of `resource`.
    pub fn of(self, resource: &Resource) -> Option<&'a [f64]> {
        self.0.of(resource)?.offered.get()
    }

    /// 100 divided by each amount, or NaN for nothing, to spare divisions. It needs amounts within half the limit.
    pub fn percent_a_unit(self, resource: &Resource) -> Option<&'a [f64]> {
        self.0.of(resource)?.percent_a_unit.get()
    }

    /// What is left of `resource`.
    pub fn spare(self, used: Used<'a>, resource: &Resource) -> Option<Spare<'a>> {
        used.0.of(resource)?.spare()
    }

    /// What is left of the number of pods.
    pub fn spare_pods(self, used: Used<'a>) -> Option<Spare<'a>> {
        used.0.pods.spare()
    }
}

/// What each slot's pods take.
#[derive(Clone, Copy, Debug)]
pub struct Used<'a>(pub(crate) &'a ResourceArrays);

impl<'a> Used<'a> {
    /// The amounts of `resource`.
    pub fn of(self, resource: &Resource) -> Option<&'a [f64]> {
        self.0.of(resource)?.used.get()
    }

    /// The same, but cpu and memory are padded.
    pub fn padded(self, resource: &Resource) -> Option<&'a [f64]> {
        match resource {
            Resource::Cpu => self.0.padded_cpu.get(),
            Resource::Memory => self.0.padded_memory.get(),
            _ => self.of(resource),
        }
    }
}

/// The room for one resource.
#[derive(Clone, Copy, Debug)]
pub struct Spare<'a> {
    /// By slot.
    pub offered: &'a [f64],
    /// By slot.
    pub used: &'a [f64],
    /// The least difference between the two in each [`BLOCK`].
    pub least: &'a [f64],
}

/// The arrays of every resource.
#[derive(Clone, Debug, Default)]
pub(crate) struct ResourceArrays {
    cpu: ResourceArray,
    memory: ResourceArray,
    ephemeral_storage: ResourceArray,
    pods: ResourceArray,
    scalars: Vec<(Name, ResourceArray)>,
    padded_cpu: Values,
    padded_memory: Values,
}

impl ResourceArrays {
    fn of(&self, resource: &Resource) -> Option<&ResourceArray> {
        match resource {
            Resource::Cpu => Some(&self.cpu),
            Resource::Memory => Some(&self.memory),
            Resource::EphemeralStorage => Some(&self.ephemeral_storage),
            Resource::Scalar(name) => self.scalars.iter().find(|(known, _)| known == name).map(|(_, array)| array),
        }
    }

    pub(crate) fn grow(&mut self, slots: usize) {
        let fixed = [&mut self.cpu, &mut self.memory, &mut self.ephemeral_storage, &mut self.pods];
        fixed.into_iter().chain(self.scalars.iter_mut().map(|(_, array)| array)).for_each(|array| array.grow(slots));
        self.padded_cpu.grow(slots, 0.0);
        self.padded_memory.grow(slots, 0.0);
    }

    /// `loads` are those of all slots, for a resource that this node is the first to offer.
    pub(crate) fn set_room<'a>(&mut self, slot: Slot, room: Room<'_>, loads: impl Iterator<Item = &'a Load> + Clone) {
        for (name, _) in room.resources.scalars() {
            if self.scalars.len() < MOST_SCALARS && self.scalars.iter().all(|(known, _)| known != name) {
                let mut array = ResourceArray::default();
                array.grow(self.cpu.least_spare.len() * BLOCK);
                loads.clone().enumerate().for_each(|(slot, load)| array.set_used(slot, load.requested.scalar(name)));
                self.scalars.push((name.clone(), array));
            }
        }
        self.set_each(slot, room.resources, room.pods, ResourceArray::set_offered);
    }

    pub(crate) fn set_load(&mut self, slot: Slot, load: &Load) {
        self.set_each(slot, &load.requested, load.pods, ResourceArray::set_used);
        self.padded_cpu.set(slot, exact(load.padded_cpu));
        self.padded_memory.set(slot, exact(load.padded_memory));
    }

    #[inline]
    fn set_each(
        &mut self,
        slot: Slot,
        amounts: &Resources,
        pods: Amount,
        set: impl Fn(&mut ResourceArray, Slot, Amount),
    ) {
        set(&mut self.cpu, slot, amounts.cpu);
        set(&mut self.memory, slot, amounts.memory);
        set(&mut self.ephemeral_storage, slot, amounts.ephemeral_storage);
        set(&mut self.pods, slot, pods);
        self.scalars.iter_mut().for_each(|(name, array)| set(array, slot, amounts.scalar(name)));
    }
}

/// The arrays of one resource.
#[derive(Clone, Debug, Default)]
struct ResourceArray {
    offered: Values,
    percent_a_unit: Values,
    used: Values,
    /// By block.
    least_spare: Vec<f64>,
}

impl ResourceArray {
    fn spare(&self) -> Option<Spare<'_>> {
        Some(Spare { offered: self.offered.get()?, used: self.used.get()?, least: &self.least_spare })
    }

    fn grow(&mut self, slots: usize) {
        self.offered.grow(slots, 0.0);
        self.percent_a_unit.grow(slots, f64::NAN);
        self.used.grow(slots, 0.0);
        self.least_spare.resize(slots / BLOCK, 0.0);
    }

    fn set_offered(&mut self, slot: Slot, amount: Amount) {
        self.offered.set(slot, exact(amount));
        let percent = |amount: f64| if amount > 0.0 { 100.0 / amount } else { f64::NAN };
        self.percent_a_unit.set(slot, exact(amount).filter(|_| amount <= LIMIT / 2).map(percent));
        self.find_least_spare(slot / BLOCK);
    }

    #[inline]
    fn set_used(&mut self, slot: Slot, amount: Amount) {
        let old = self.used.set(slot, exact(amount));
        let (offered, least) = (self.offered.all()[slot], &mut self.least_spare[slot / BLOCK]);
        let spare = offered - self.used.all()[slot];
        if spare <= *least {
            *least = spare;
        } else if offered - old <= *least {
            self.find_least_spare(slot / BLOCK);
        }
    }

    fn find_least_spare(&mut self, block: usize) {
        let [offered, used] = [&self.offered, &self.used].map(|values| &values.all().as_chunks::<BLOCK>().0[block]);
        self.least_spare[block] = least_difference(offered, used);
    }
}

vectorized! {
    fn least_difference(offered: &[f64; BLOCK], used: &[f64; BLOCK]) -> f64 {
        let mut spares: [f64; BLOCK] = std::array::from_fn(|at| offered[at] - used[at]);
        // By halves, since a running minimum cannot be vectorised.
        for half in [32, 16, 8, 4, 2, 1] {
            for at in 0..half {
                spares[at] = spares[at].min(spares[at + half]);
            }
        }
        spares[0]
    }
}

/// A number for each slot. Those past a limit are held as infinity, and counted.
#[derive(Clone, Debug, Default)]
struct Values {
    /// The numbers are the part of it that starts at a cache line, since a load that spans two costs double.
    buffer: Vec<f64>,
    start: usize,
    inexact: usize,
}

impl Values {
    #[inline]
    fn all(&self) -> &[f64] {
        &self.buffer[self.start..]
    }

    fn get(&self) -> Option<&[f64]> {
        (self.inexact == 0).then(|| self.all())
    }

    fn grow(&mut self, slots: usize, empty: f64) {
        let mut buffer = Vec::<f64>::with_capacity(slots + LINE);
        let start = buffer.as_ptr().align_offset(LINE * size_of::<f64>()).min(LINE);
        buffer.resize(start, empty);
        buffer.extend(self.all());
        buffer.resize(start + slots, empty);
        (self.buffer, self.start) = (buffer, start);
    }

    /// Returns the old number.
    #[inline]
    fn set(&mut self, slot: Slot, value: Option<f64>) -> f64 {
        let old = std::mem::replace(&mut self.buffer[self.start + slot], value.unwrap_or(f64::INFINITY));
        self.inexact = self.inexact + usize::from(value.is_none()) - usize::from(old == f64::INFINITY);
        old
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn the_least_spare_equals_a_recount() {
        let (mut rng, mut array) = (Rng::with_seed(1), ResourceArray::default());
        array.grow(2 * BLOCK);
        let mut amounts = [[0; 2]; 2 * BLOCK];
        let mut change = |slot: Slot, side: usize, amount| {
            amounts[slot][side] = amount;
            [ResourceArray::set_offered, ResourceArray::set_used][side](&mut array, slot, amount);
            assert_eq!(array.spare().is_some(), amounts.as_flattened().iter().all(|amount| *amount <= LIMIT));
            let least =
                |block: &[[Amount; 2]]| block.iter().map(|[offered, used]| offered - used).min().unwrap() as f64;
            assert!(array.spare().is_none_or(|spare| amounts.chunks(BLOCK).map(least).eq(spare.least.iter().copied())));
        };
        for _ in 0..5000 {
            let slots = [rng.usize(..2 * BLOCK), rng.usize(..2 * BLOCK)];
            let places = slots.map(|slot| (if rng.bool() { slot } else { slots[0] }, rng.usize(..2)));
            for most in [LIMIT * 2, 1000] {
                let most = if rng.u8(..4) == 0 { most } else { 1000 };
                places.iter().for_each(|(slot, side)| change(*slot, *side, rng.i128(0..most)));
            }
        }
    }

    #[test]
    fn nudged_percentages_round_as_integers_do() {
        let (mut rng, mut array) = (Rng::with_seed(1), ResourceArray::default());
        array.grow(BLOCK);
        for _ in 0..20_000 {
            let most = LIMIT >> if rng.bool() { 1 } else { rng.u8(1..45) };
            let offered = rng.i128(most / 2..=most);
            array.set_offered(0, offered);
            let percent_a_unit = array.percent_a_unit.get().unwrap()[0];
            let edge = offered * rng.i128(0..=100) / 100;
            for used in [edge, (edge + 1).min(offered)] {
                let percent = |nudge: f64| (used as f64 + nudge) * percent_a_unit;
                assert_eq!(percent(Offered::NUDGE).floor() as Amount, 100 * used / offered);
                assert_eq!(percent(-Offered::NUDGE).ceil() as Amount, (100 * used + offered - 1) / offered);
            }
        }
        array.set_offered(0, LIMIT / 2 + 1);
        assert!(array.percent_a_unit.get().is_none() && array.offered.get().is_some());
    }
}
