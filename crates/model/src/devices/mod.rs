//! The objects of Dynamic Resource Allocation, in `resource.k8s.io`. A server may lack any of them.

mod allocation;
mod claim;
mod class;
mod description;
mod slice;
#[cfg(test)]
mod tests;

use std::fmt;

pub use allocation::{Allocation, Grant, Readiness};
pub use claim::{Choice, ClaimSpec, Constraint, Request, ResourceClaim};
pub use class::{ClassSpec, DeviceClass, DeviceTaintRule};
pub use description::{Attribute, Capacity, Description, Policy, QualifiedName};
pub use slice::{CounterSet, Device, Reach, ResourceSlice};

use crate::{Api, Interner, Name, Tag};

const GROUP: &str = "resource.k8s.io";

const fn api(kind: &'static str, plural: &'static str) -> Api {
    Api::v1(GROUP, kind, plural).optional(&["v1"])
}

/// What tells a pool from every other. It displays as `driver/name`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PoolId {
    /// The driver that publishes it.
    pub driver: Name,
    /// Its name.
    pub name: Name,
}

impl PoolId {
    /// The index of slices, and of claims, by the driver and name of their pools.
    pub const INDEX: &str = "pool";

    fn new(driver: &str, name: &str, interner: &Interner) -> Self {
        Self { driver: interner.name(driver), name: interner.name(name) }
    }

    fn tag(&self) -> Tag {
        Tag(Self::INDEX, self.driver.clone(), self.name.clone())
    }
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.driver, self.name)
    }
}

fn tag(index: &'static str, word: &Name) -> Tag {
    Tag(index, word.clone(), Name::default())
}
