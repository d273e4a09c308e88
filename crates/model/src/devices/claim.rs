//! Requests for devices.

use std::sync::Arc;

use serde::de::IgnoredAny;

use super::allocation::{Report, WireAllocation};
use super::class::{WireSelector, expressions};
use super::{Allocation, QualifiedName, Readiness, api, tag};
use crate::decode::{List, Map, Metadata, Text, from_json, or_default};
use crate::{Api, DecodeError, Interner, Meta, Name, Object, Quantity, Shared, Tag, Toleration, Uid};

/// One way to meet a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Choice {
    /// What results call it: `REQUEST`, or `REQUEST/CHOICE` for one of `firstAvailable`.
    pub name: Name,
    /// `deviceClassName`.
    pub class: Name,
    /// CEL expressions that a device must all satisfy.
    pub selectors: Box<[Name]>,
    /// How many devices it needs; `None` for all that match.
    pub count: Option<usize>,
    /// `adminAccess`.
    pub admin: bool,
    /// `tolerations`.
    pub tolerations: Box<[Toleration]>,
    /// `capacity.requests`.
    pub capacities: Box<[(QualifiedName, Quantity)]>,
}

impl Choice {
    /// Whether a list of `requests`, as constraints and configurations have, takes in the choice called `name`.
    pub fn is_among<'a>(name: &str, mut requests: impl ExactSizeIterator<Item = &'a str>) -> bool {
        let parent = name.split_once('/').map_or(name, |(parent, _)| parent);
        requests.len() == 0 || requests.any(|listed| listed == name || listed == parent)
    }
}

/// One of a claim's `requests`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    /// At least one, best first.
    pub choices: Box<[Choice]>,
    /// It is written with `firstAvailable`.
    pub ranked: bool,
}

/// A rule between the devices of one claim.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Constraint {
    /// The requests that it covers; none means all.
    pub requests: Box<[Name]>,
    /// What each of their devices must have.
    pub attribute: QualifiedName,
    /// The values must all differ. Otherwise they must all be equal.
    pub distinct: bool,
}

/// What a claim asks for. The claims that are made from one template share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// `requests`.
    pub requests: Box<[Request]>,
    /// `constraints`.
    pub constraints: Box<[Constraint]>,
    /// Why it cannot be allocated: a field that is not implemented or not understood.
    pub fault: Option<Box<str>>,
}

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceClaim {
    /// Its identity.
    pub meta: Meta,
    /// The UID of its controlling owner.
    pub owner: Option<Uid>,
    /// It has a `deletionTimestamp`.
    pub terminating: bool,
    /// A scheduler made it for its owner's extended resources.
    pub extended: bool,
    /// `spec.devices`, without `config`.
    pub spec: Shared<ClaimSpec>,
    /// `status.allocation`.
    pub allocation: Option<Arc<Allocation>>,
    /// What `status.devices` says of the allocation's binding conditions.
    pub readiness: Readiness,
    /// The UIDs in `status.reservedFor`.
    pub users: Box<[Uid]>,
}

impl ResourceClaim {
    /// The index of claims for extended resources, by their owner's UID.
    pub const BY_EXTENDED_OWNER: &str = "extended";
    /// Marks a claim for extended resources.
    pub const EXTENDED_ANNOTATION: &str = "resource.kubernetes.io/extended-resource-claim";
    /// The most devices that one claim can have.
    pub const MAX_DEVICES: usize = 32;
    /// The most pods that can use one claim.
    pub const MAX_USERS: usize = 256;
    /// The most choices of a request.
    pub const MAX_CHOICES: usize = 8;
}

wire! {
    struct Wire<'a> {
        metadata: Metadata<'a>,
        #[serde(deserialize_with = "or_default")]
        spec: Spec<'a>,
        #[serde(deserialize_with = "or_default")]
        status: Status<'a>,
    }
    struct Spec<'a> { #[serde(deserialize_with = "or_default")] devices: Devices<'a> }
    struct Devices<'a> { requests: List<WireRequest<'a>>, constraints: List<WireConstraint<'a>> }
    struct WireRequest<'a> { name: Text<'a>, exactly: Option<WireChoice<'a>>, first_available: List<WireChoice<'a>> }
    struct WireChoice<'a> {
        name: Text<'a>,
        device_class_name: Text<'a>,
        selectors: List<WireSelector<'a>>,
        allocation_mode: Text<'a>,
        count: Option<usize>,
        admin_access: Option<bool>,
        tolerations: List<Toleration>,
        #[serde(deserialize_with = "or_default")]
        capacity: Amounts<'a>,
        derived_attributes: List<IgnoredAny>,
    }
    struct Amounts<'a> { requests: Map<'a, Quantity> }
    struct WireConstraint<'a> { requests: List<Text<'a>>, match_attribute: Text<'a>, distinct_attribute: Text<'a> }
    struct Status<'a> { allocation: Option<WireAllocation<'a>>, reserved_for: List<User<'a>>, devices: List<Report<'a>> }
    struct User<'a> { uid: Text<'a> }
}

impl WireChoice<'_> {
    fn read(self, name: Name, interner: &Interner) -> Result<Choice, String> {
        if !self.derived_attributes.is_empty() {
            return Err(format!("request {name}: derivedAttributes is not supported"));
        }
        let count = match &*self.allocation_mode {
            "" | "ExactCount" => Some(self.count.unwrap_or(1).max(1)),
            "All" => None,
            other => return Err(format!("request {name}: allocationMode {other:?} is not supported")),
        };
        let amounts = self.capacity.requests.iter();
        if let Some((capacity, _)) = self.capacity.requests.iter().find(|(_, amount)| **amount < Quantity::ZERO) {
            return Err(format!("request {name}: the capacity {capacity} is negative"));
        }
        Ok(Choice {
            name,
            class: interner.name(&self.device_class_name),
            selectors: expressions(&self.selectors, interner),
            count,
            admin: self.admin_access == Some(true),
            tolerations: self.tolerations.0.into(),
            capacities: amounts.map(|(name, amount)| (QualifiedName::new(name, interner), *amount)).collect(),
        })
    }
}

impl WireRequest<'_> {
    fn read(self, interner: &Interner) -> Result<Request, String> {
        let name = &*self.name;
        match (self.exactly, self.first_available.len()) {
            (Some(only), 0) => Ok(Request { choices: [only.read(name.into(), interner)?].into(), ranked: false }),
            (None, 1..=ResourceClaim::MAX_CHOICES) => {
                let read = |choice: WireChoice<'_>| {
                    let name = format!("{name}/{}", &*choice.name).into();
                    choice.read(name, interner)
                };
                Ok(Request {
                    choices: self.first_available.into_iter().map(read).collect::<Result<_, _>>()?,
                    ranked: true,
                })
            }
            _ => Err(format!("request {name}: needs either exactly, or firstAvailable with up to 8 choices")),
        }
    }
}

impl WireConstraint<'_> {
    fn read(&self, interner: &Interner) -> Result<Constraint, String> {
        let (attribute, distinct) = match (self.match_attribute.given(), self.distinct_attribute.given()) {
            (Some(attribute), None) => (attribute, false),
            (None, Some(attribute)) => (attribute, true),
            _ => return Err("a constraint needs either matchAttribute or distinctAttribute".into()),
        };
        let requests = self.requests.iter().map(Text::name).collect();
        Ok(Constraint { requests, attribute: QualifiedName::new(attribute, interner), distinct })
    }
}

impl Devices<'_> {
    fn read(self, interner: &Interner) -> Result<ClaimSpec, String> {
        Ok(ClaimSpec {
            requests: self.requests.into_iter().map(|request| request.read(interner)).collect::<Result<_, _>>()?,
            constraints: self.constraints.iter().map(|it| it.read(interner)).collect::<Result<_, _>>()?,
            fault: None,
        })
    }
}

impl Object for ResourceClaim {
    const API: Api = api("ResourceClaim", "resourceclaims").namespaced();

    /// A request that is not understood is no error here: whatever the claim already holds must still count.
    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = from_json(json)?;
        let faulty = |fault: String| ClaimSpec { fault: Some(fault.into()), ..ClaimSpec::default() };
        let allocation = status.allocation.map(|allocation| Arc::new(allocation.read(interner)));
        Ok(Self {
            meta: metadata.meta(&Self::API),
            owner: metadata.controller(interner).map(|owner| owner.uid),
            terminating: metadata.is_terminating(),
            extended: metadata.annotations()?.get(Self::EXTENDED_ANNOTATION).is_some_and(|it| &**it == "true"),
            spec: interner.share(spec.devices.read(interner).unwrap_or_else(faulty)),
            readiness: allocation.as_ref().map(|it| it.readiness_by(&status.devices)).unwrap_or_default(),
            allocation,
            users: status.reserved_for.iter().map(|user| user.uid.uid()).collect(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        let grants = self.allocation.iter().flat_map(|allocation| &allocation.grants);
        let mut tags: Vec<_> = grants.filter(|grant| !grant.admin).map(|grant| grant.pool.tag()).collect();
        tags.dedup();
        tags.extend(
            self.owner
                .iter()
                .filter(|_| self.extended)
                .map(|owner| tag(Self::BY_EXTENDED_OWNER, &owner.as_str().into())),
        );
        tags
    }
}
