//! Amounts of cpu, memory and other resources.

use std::fmt;
use std::ops::{AddAssign, SubAssign};

use crate::Name;

/// Millicores of cpu, or whole units of anything else.
///
/// Decoding clamps each amount far below the type's limit, so sums never overflow and can always be undone.
pub type Amount = i128;

/// The name of a resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    /// `cpu`.
    Cpu,
    /// `memory`.
    Memory,
    /// `ephemeral-storage`.
    EphemeralStorage,
    /// Hugepages, or an extended resource such as `nvidia.com/gpu`.
    Scalar(Name),
}

impl Resource {
    /// The resource that Kubernetes calls `name`.
    pub fn named(name: &str) -> Self {
        match name {
            "cpu" => Self::Cpu,
            "memory" => Self::Memory,
            "ephemeral-storage" => Self::EphemeralStorage,
            _ => Self::Scalar(name.into()),
        }
    }

    /// Whether `name` is that of an extended resource: one with a domain that is not Kubernetes' own.
    pub fn is_extended(name: &str) -> bool {
        name.contains('/') && !name.contains("kubernetes.io/")
    }

    /// What Kubernetes calls it.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::EphemeralStorage => "ephemeral-storage",
            Self::Scalar(name) => name,
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// An amount of each resource; those not mentioned are 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// Millicores.
    pub cpu: Amount,
    /// Bytes.
    pub memory: Amount,
    /// Bytes.
    pub ephemeral_storage: Amount,
    /// Sorted by name, and without zeros, so that equal amounts compare equal.
    scalars: Vec<(Name, Amount)>,
}

impl Resources {
    /// The amount of `resource`.
    #[inline]
    pub fn get(&self, resource: &Resource) -> Amount {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
            Resource::EphemeralStorage => self.ephemeral_storage,
            Resource::Scalar(name) => self.scalar(name),
        }
    }

    /// The amount of the hugepages or extended resource called `name`.
    #[inline]
    pub fn scalar(&self, name: &str) -> Amount {
        self.scalars.iter().find(|(known, _)| known == name).map_or(0, |(_, amount)| *amount)
    }

    /// The hugepages and extended resources that are not 0, by name.
    pub fn scalars(&self) -> &[(Name, Amount)] {
        &self.scalars
    }

    /// Every resource that is not 0.
    pub fn iter(&self) -> impl Iterator<Item = (Resource, Amount)> {
        [
            (Resource::Cpu, self.cpu),
            (Resource::Memory, self.memory),
            (Resource::EphemeralStorage, self.ephemeral_storage),
        ]
        .into_iter()
        .filter(|(_, amount)| *amount != 0)
        .chain(self.scalars.iter().map(|(name, amount)| (Resource::Scalar(name.clone()), *amount)))
    }

    /// Adds `amount`, which may be negative, to `resource`.
    pub fn add(&mut self, resource: &Resource, amount: Amount) {
        match resource {
            Resource::Cpu => self.cpu += amount,
            Resource::Memory => self.memory += amount,
            Resource::EphemeralStorage => self.ephemeral_storage += amount,
            Resource::Scalar(name) => self.add_scalar(name, amount),
        }
    }

    /// Raises `resource` to `least`, if it is below that.
    pub fn raise(&mut self, resource: &Resource, least: Amount) {
        self.add(resource, (least - self.get(resource)).max(0));
    }

    /// A key that orders requests by size: extended resources first, then cpu, then memory.
    pub fn size_key(&self) -> (Amount, Amount, Amount) {
        (self.scalars.iter().map(|(_, amount)| amount).sum(), self.cpu, self.memory)
    }

    fn add_scalar(&mut self, name: &Name, amount: Amount) {
        match self.scalars.binary_search_by(|(known, _)| known.cmp(name)) {
            Ok(at) if self.scalars[at].1 + amount == 0 => drop(self.scalars.remove(at)),
            Ok(at) => self.scalars[at].1 += amount,
            Err(at) if amount != 0 => self.scalars.insert(at, (name.clone(), amount)),
            Err(_) => {}
        }
    }

    #[inline]
    fn add_times(&mut self, other: &Self, sign: Amount) {
        self.cpu += sign * other.cpu;
        self.memory += sign * other.memory;
        self.ephemeral_storage += sign * other.ephemeral_storage;
        other.scalars.iter().for_each(|(name, amount)| self.add_scalar(name, sign * amount));
    }
}

impl AddAssign<&Resources> for Resources {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.add_times(other, 1);
    }
}

impl SubAssign<&Resources> for Resources {
    #[inline]
    fn sub_assign(&mut self, other: &Self) {
        self.add_times(other, -1);
    }
}

impl FromIterator<(Resource, Amount)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Resource, Amount)>>(amounts: I) -> Self {
        let mut total = Self::default();
        amounts.into_iter().for_each(|(resource, amount)| total.add(&resource, amount));
        total.scalars.shrink_to_fit();
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_can_be_undone() {
        let of = |pairs: &[(&str, Amount)]| pairs.iter().map(|(name, n)| (Resource::named(name), *n)).collect();
        let (start, extra): (Resources, Resources) =
            (of(&[("cpu", 5), ("b.io/x", 1)]), of(&[("memory", 1 << 100), ("a.io/y", 2), ("b.io/x", 3)]));
        let mut total = start.clone();
        total += &extra;
        assert_eq!((total.scalar("b.io/x"), total.memory), (4, 1 << 100));
        total -= &extra;
        assert_eq!(total, start);
    }
}
