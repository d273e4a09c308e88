//! What a device is like: its attributes and capacities.

use serde::de::IgnoredAny;

use crate::decode::{List, Map, Size, Text};
use crate::{Interner, Name, Quantity};

/// The name of an attribute or a capacity, as it is written: `domain/name`, or a bare name in the driver's domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QualifiedName {
    /// The domain, if it is written.
    pub domain: Option<Name>,
    /// The rest.
    pub name: Name,
}

impl QualifiedName {
    /// Splits `text` at its slash.
    pub fn new(text: &str, interner: &Interner) -> Self {
        match text.split_once('/') {
            Some((domain, name)) => Self { domain: Some(interner.name(domain)), name: interner.name(name) },
            None => Self { domain: None, name: interner.name(text) },
        }
    }

    /// Its domain, on a device of `driver`.
    pub fn domain_or<'a>(&'a self, driver: &'a Name) -> &'a Name {
        self.domain.as_ref().unwrap_or(driver)
    }

    /// Whether the two mean the same on a device of `driver`.
    #[inline]
    pub fn means(&self, other: &Self, driver: &Name) -> bool {
        self.name == other.name && self.domain_or(driver) == other.domain_or(driver)
    }
}

impl std::fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.domain.iter().try_for_each(|domain| write!(f, "{domain}/"))?;
        f.write_str(&self.name)
    }
}

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    /// `int`.
    Int(i64),
    /// `bool`.
    Bool(bool),
    /// `string`.
    Text(Name),
    /// `version`, as it is written.
    Version(Name),
    /// A value that is not understood, and the field that holds it.
    Unsupported(&'static str),
}

/// Which amounts of a capacity a share may take.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    default: Option<Quantity>,
    values: Box<[Quantity]>,
    min: Quantity,
    max: Option<Quantity>,
    step: Option<Quantity>,
}

/// Something that a device has an amount of.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Capacity {
    /// Its name.
    pub name: QualifiedName,
    /// All there is.
    pub value: Quantity,
    /// `requestPolicy`.
    pub policy: Option<Box<Policy>>,
}

impl Capacity {
    /// What a request for `wanted`, or for no amount in particular, takes. `None` if the device can never grant it.
    pub fn share(&self, wanted: Option<Quantity>) -> Option<Quantity> {
        let amount = match (wanted, self.policy.as_deref()) {
            (None, policy) => policy.and_then(|policy| policy.default).unwrap_or(self.value),
            (Some(wanted), None) => wanted,
            (Some(wanted), Some(policy)) if !policy.values.is_empty() => {
                policy.values.iter().copied().filter(|valid| *valid >= wanted).min()?
            }
            (Some(wanted), Some(policy)) => {
                let above = (wanted - policy.min).nanos().max(0).unsigned_abs();
                let step = policy.step.map_or(1, |step| step.nanos().max(1).unsigned_abs());
                let rounded = policy.min + Quantity::from_nanos(above.next_multiple_of(step).cast_signed());
                Some(rounded).filter(|rounded| policy.max.is_none_or(|max| *rounded <= max))?
            }
        };
        (amount <= self.value).then_some(amount)
    }
}

/// All that selectors see of a device. Like devices share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Description {
    /// Its driver.
    pub driver: Name,
    /// `allowMultipleAllocations`.
    pub shareable: bool,
    /// `attributes`.
    pub attributes: Box<[(QualifiedName, Attribute)]>,
    /// `capacity`.
    pub capacities: Box<[Capacity]>,
}

impl Description {
    /// The attribute called `name`.
    pub fn attribute(&self, name: &QualifiedName) -> Option<&Attribute> {
        self.attributes.iter().find(|(known, _)| known.means(name, &self.driver)).map(|(_, value)| value)
    }

    /// The capacity called `name`.
    pub fn capacity(&self, name: &QualifiedName) -> Option<&Capacity> {
        self.capacities.iter().find(|known| known.name.means(name, &self.driver))
    }

    pub(super) fn read(
        driver: &Name,
        shareable: bool,
        attributes: &Map<'_, WireAttribute<'_>>,
        capacities: &Map<'_, WireCapacity>,
        interner: &Interner,
    ) -> Self {
        let named = |name| QualifiedName::new(name, interner);
        Self {
            driver: driver.clone(),
            shareable,
            attributes: attributes.iter().map(|(name, value)| (named(name), value.read(interner))).collect(),
            capacities: capacities.iter().map(|(name, capacity)| capacity.read(named(name))).collect(),
        }
    }
}

wire! {
    pub(super) struct WireAttribute<'a> {
        int: Option<i64>,
        bool: Option<bool>,
        string: Option<Text<'a>>,
        version: Option<Text<'a>>,
        ints: Option<IgnoredAny>,
        bools: Option<IgnoredAny>,
        strings: Option<IgnoredAny>,
        versions: Option<IgnoredAny>,
    }
    pub(super) struct WireCapacity { value: Size, request_policy: Option<WirePolicy> }
    struct WirePolicy { default: Option<Size>, valid_values: List<Size>, valid_range: Option<WireRange> }
    struct WireRange { min: Size, max: Option<Size>, step: Option<Size> }
}

impl WireAttribute<'_> {
    fn read(&self, interner: &Interner) -> Attribute {
        match self {
            Self { int: Some(number), .. } => Attribute::Int(*number),
            Self { bool: Some(holds), .. } => Attribute::Bool(*holds),
            Self { string: Some(text), .. } => Attribute::Text(interner.name(text)),
            Self { version: Some(text), .. } => Attribute::Version(interner.name(text)),
            Self { ints: Some(_), .. } => Attribute::Unsupported("ints"),
            Self { bools: Some(_), .. } => Attribute::Unsupported("bools"),
            Self { strings: Some(_), .. } => Attribute::Unsupported("strings"),
            Self { versions: Some(_), .. } => Attribute::Unsupported("versions"),
            _ => Attribute::Unsupported("an unknown type"),
        }
    }
}

impl WireCapacity {
    fn read(&self, name: QualifiedName) -> Capacity {
        let policy = self.request_policy.as_ref().map(|policy| {
            let range = policy.valid_range.as_ref();
            Box::new(Policy {
                default: policy.default.map(|size| size.0),
                values: policy.valid_values.iter().map(|size| size.0).collect(),
                min: range.map_or(Quantity::ZERO, |range| range.min.0),
                max: range.and_then(|range| range.max).map(|size| size.0),
                step: range.and_then(|range| range.step).map(|size| size.0),
            })
        });
        Capacity { name, value: self.value.0, policy }
    }
}
