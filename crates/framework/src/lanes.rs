//! Resource amounts as one array each, for passes that the compiler can vectorise.

use stowage_model::{Amount, Name, Resource};

use crate::Slot;

/// An amount for each slot, resource by resource. Empty slots hold 0.
///
/// A lane is offered only while all its amounts are within [`Lanes::LIMIT`]. Up to there `f64` is exact for a sum of
/// two amounts times 100, and rounding a quotient of such numbers down gives the integer quotient.
#[derive(Debug, Default)]
pub struct Lanes {
    pub(crate) cpu: Lane,
    pub(crate) memory: Lane,
    pub(crate) ephemeral_storage: Lane,
    pub(crate) pods: Lane,
    pub(crate) padded_cpu: Lane,
    pub(crate) padded_memory: Lane,
    pub(crate) scalars: Vec<(Name, Lane)>,
}

impl Lanes {
    /// The largest amount in a lane: 32 TiB.
    pub const LIMIT: Amount = 1 << 45;

    /// Hugepages and extended resources beyond this many get no lane.
    pub(crate) const MAX_SCALARS: usize = 32;

    /// `amount` as a lane would hold it, if it is within the limit.
    #[inline]
    pub fn exact(amount: Amount) -> Option<f64> {
        (0..=Self::LIMIT).contains(&amount).then_some(amount as i64 as f64)
    }

    /// The amounts of `resource`.
    pub fn of(&self, resource: &Resource) -> Option<&[f64]> {
        match resource {
            Resource::Cpu => self.cpu.values(),
            Resource::Memory => self.memory.values(),
            Resource::EphemeralStorage => self.ephemeral_storage.values(),
            Resource::Scalar(name) => self.scalars.iter().find(|(known, _)| known == name)?.1.values(),
        }
    }

    /// Like [`Lanes::of`], but usage of cpu and memory is the padded one.
    pub fn padded(&self, resource: &Resource) -> Option<&[f64]> {
        match resource {
            Resource::Cpu if !self.padded_cpu.buffer.is_empty() => self.padded_cpu.values(),
            Resource::Memory if !self.padded_memory.buffer.is_empty() => self.padded_memory.values(),
            _ => self.of(resource),
        }
    }

    /// The numbers of pods.
    pub fn pods(&self) -> Option<&[f64]> {
        self.pods.values()
    }

    pub(crate) fn grow(&mut self, slots: usize) {
        let fixed = [&mut self.cpu, &mut self.memory, &mut self.ephemeral_storage, &mut self.pods];
        fixed.into_iter().chain(self.scalars.iter_mut().map(|(_, lane)| lane)).for_each(|lane| lane.grow(slots));
    }
}

/// The amounts in a cache line.
const LINE: usize = 8;

/// Amounts past the limit are held as NaN, and counted.
#[derive(Debug, Default)]
pub(crate) struct Lane {
    /// The amounts are the part of it that starts at a cache line, since a load that spans two costs double.
    buffer: Vec<f64>,
    start: usize,
    inexact: usize,
}

impl Lane {
    fn values(&self) -> Option<&[f64]> {
        (self.inexact == 0).then(|| &self.buffer[self.start..])
    }

    pub(crate) fn grow(&mut self, slots: usize) {
        let mut buffer = Vec::<f64>::with_capacity(slots + LINE);
        let start = buffer.as_ptr().align_offset(LINE * size_of::<f64>()).min(LINE);
        buffer.resize(start, 0.0);
        buffer.extend(&self.buffer[self.start..]);
        buffer.resize(start + slots, 0.0);
        (self.buffer, self.start) = (buffer, start);
    }

    #[inline]
    pub(crate) fn set(&mut self, slot: Slot, amount: Amount) {
        let exact = Lanes::exact(amount);
        let old = std::mem::replace(&mut self.buffer[self.start + slot], exact.unwrap_or(f64::NAN));
        self.inexact = self.inexact + usize::from(exact.is_none()) - usize::from(old.is_nan());
    }
}
