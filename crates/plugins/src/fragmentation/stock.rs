//! What a node has left. Its accelerators are taken to be alike, be they extended resources or devices.

use smallvec::SmallVec;
use stowage_framework::{DeviceShare, Share};
use stowage_model::devices::Description;
use stowage_model::{Amount, Name, Resources, Shared};

use crate::dynamic_resources::{Site, visit_devices};

/// Requests are matched against so many distinct devices of a node.
const MOST_SAMPLES: usize = 16;

/// More units of an extended resource count as this many, which keeps the arithmetic precise.
const MOST_UNITS: Amount = 1024;

/// An amount in a type that converts to a float quickly.
pub(super) fn narrow(amount: Amount) -> i64 {
    amount.clamp(0, i64::MAX.into()) as i64
}

/// The room that is free on a node.
#[derive(Clone, Debug, Default)]
pub(super) struct Free {
    pub cpu: i64,
    pub memory: i64,
    /// The accelerators that nobody uses.
    pub whole: usize,
    /// What is left of each shared one.
    pub parts: SmallVec<[Share; 8]>,
}

/// A node's accelerators, and its room.
#[derive(Debug, Default)]
pub(super) struct Stock {
    pub free: Free,
    /// What is allocatable in all.
    pub cpu: i64,
    pub memory: i64,
    pub accelerators: usize,
    /// The distinct descriptions of those that are devices.
    pub samples: SmallVec<[Shared<Description>; 1]>,
    /// The names of those that are extended resources.
    resources: SmallVec<[Name; 1]>,
}

impl Stock {
    pub fn of(site: Site<'_>, requested: &Resources, is_accelerator: impl Fn(&Name) -> bool) -> Self {
        let Resources { cpu, memory, .. } = *site.allocatable;
        let mut stock = Self { cpu: narrow(cpu), memory: narrow(memory), ..Self::default() };
        stock.free.cpu = narrow(cpu - requested.cpu);
        stock.free.memory = narrow(memory - requested.memory);
        for (name, units) in site.allocatable.scalars().iter().filter(|(name, _)| is_accelerator(name)) {
            stock.resources.push(name.clone());
            stock.accelerators += (*units).clamp(0, MOST_UNITS) as usize;
            stock.free.whole += (units - requested.scalar(name)).clamp(0, MOST_UNITS) as usize;
        }
        visit_devices(site, is_accelerator, |device, free| {
            stock.accelerators += 1;
            match free {
                0 => {}
                DeviceShare::WHOLE => stock.free.whole += 1,
                part => stock.free.parts.push(part),
            }
            if stock.samples.len() < MOST_SAMPLES && !stock.samples.contains(device) {
                stock.samples.push(device.clone());
            }
        });
        stock
    }

    /// Whether it has an extended resource, or devices that a class could offer under that name.
    pub fn may_serve(&self, resource: &Name) -> bool {
        self.resources.contains(resource) || !self.samples.is_empty()
    }
}
