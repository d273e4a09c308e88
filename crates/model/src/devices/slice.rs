//! The devices that drivers publish.

use serde::de::IgnoredAny;

use super::description::{WireAttribute, WireCapacity};
use super::{Description, PoolId, api, tag};
use crate::decode::{List, Map, Metadata, Size, Text, from_json, or_default};
use crate::{Api, DecodeError, Interner, Labels, Meta, Name, NodeSelector, Object, Quantity, Shared, Tag, Taint};

const NAME_HASHER: ahash::RandomState = ahash::RandomState::with_seeds(1, 2, 3, 4);

/// The nodes that can use a device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    /// `nodeName`.
    Node(Name),
    /// `nodeSelector`.
    Selected(Shared<NodeSelector>),
    /// `allNodes`.
    All,
    /// None that this version knows how to tell.
    Unknown,
}

impl Reach {
    /// Whether it takes in the node with this name and these labels.
    #[inline]
    pub fn covers(&self, name: &Name, labels: &Labels) -> bool {
        match self {
            Self::Node(own) => own == name,
            Self::Selected(selector) => selector.matches(name, labels),
            Self::All => true,
            Self::Unknown => false,
        }
    }
}

/// Named amounts: those that partitions draw on, or those that one of them draws.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CounterSet {
    /// The set's name.
    pub name: Name,
    /// The amounts, sorted by name.
    pub counters: Box<[(Name, Quantity)]>,
}

/// One device of a slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    /// Its name within the pool.
    pub name: Name,
    /// What selectors see.
    pub description: Shared<Description>,
    /// Its own reach, in a slice with `perDeviceNodeSelection`.
    pub reach: Option<Reach>,
    /// `taints`.
    pub taints: Box<[Taint]>,
    /// `consumesCounters`.
    pub consumes: Box<[Shared<CounterSet>]>,
    /// `bindsToNode`.
    pub binds_to_node: bool,
    /// `bindingConditions`.
    pub conditions: Box<[Name]>,
    /// `bindingFailureConditions`.
    pub failure_conditions: Box<[Name]>,
    /// A field, its own or its slice's, that governs its allocation and is not implemented.
    pub unsupported: Option<&'static str>,
}

/// A ResourceSlice.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceSlice {
    /// Its identity.
    pub meta: Meta,
    /// The pool that it is part of.
    pub pool: PoolId,
    /// Only a pool's slices of the highest one count.
    pub generation: i64,
    /// How many slices that generation has.
    pub slice_count: usize,
    /// Each distinct reach of its devices: one, unless it has `perDeviceNodeSelection`.
    pub reaches: smallvec::SmallVec<[Reach; 1]>,
    /// `devices`. Nodes that are alike share the list.
    pub devices: Shared<Vec<Device>>,
    /// `sharedCounters`.
    pub counter_sets: Box<[Shared<CounterSet>]>,
    /// Two of its devices have one name.
    pub repeats_a_name: bool,
    /// A hash of each device's name, which tells quickly that no other slice of its pool has one of them.
    pub name_hashes: Box<[u32]>,
    /// One of its devices consumes counters.
    pub has_partitions: bool,
    /// One of its devices has binding conditions.
    pub has_conditions: bool,
}

impl ResourceSlice {
    /// The index of slices by a node that they name. Those that reach nodes in another way are under the empty name.
    pub const BY_NODE: &str = "node";

    /// The index, under the empty name, of all slices that name a node.
    pub const ON_SOME_NODE: &str = "on some node";

    /// The field that ties a device to the others of its counter sets.
    pub const COMPATIBILITY_GROUPS: &str = "consumesCounters.compatibilityGroups";
}

wire! {
    struct Wire<'a> { metadata: Metadata<'a>, #[serde(deserialize_with = "or_default")] spec: Spec<'a> }
    struct Spec<'a> {
        driver: Text<'a>,
        #[serde(deserialize_with = "or_default")]
        pool: Pool<'a>,
        node_name: Text<'a>,
        node_selector: Option<NodeSelector>,
        all_nodes: Option<bool>,
        per_device_node_selection: Option<bool>,
        devices: List<WireDevice<'a>>,
        shared_counters: List<Counters<'a>>,
        skip_node_operations: List<IgnoredAny>,
    }
    struct Pool<'a> { name: Text<'a>, generation: Option<i64>, resource_slice_count: Option<usize> }
    struct WireDevice<'a> {
        name: Text<'a>,
        attributes: Map<'a, WireAttribute<'a>>,
        capacity: Map<'a, WireCapacity>,
        allow_multiple_allocations: Option<bool>,
        node_name: Text<'a>,
        node_selector: Option<NodeSelector>,
        all_nodes: Option<bool>,
        taints: List<Taint>,
        consumes_counters: List<Counters<'a>>,
        binds_to_node: Option<bool>,
        binding_conditions: List<Text<'a>>,
        binding_failure_conditions: List<Text<'a>>,
        #[serde(alias = "nodeAllocatableResourceMappings")]
        node_allocatable_resources: Map<'a, IgnoredAny>,
    }
    struct Counters<'a> {
        #[serde(alias = "counterSet")]
        name: Text<'a>,
        counters: Map<'a, Counter>,
        compatibility_groups: List<IgnoredAny>,
    }
    struct Counter { value: Size }
}

fn reach(name: &Text<'_>, selector: Option<NodeSelector>, all: Option<bool>, interner: &Interner) -> Reach {
    match (name.given(), selector) {
        (Some(name), _) => Reach::Node(interner.name(name)),
        (None, Some(selector)) => Reach::Selected(interner.share(selector)),
        (None, None) if all == Some(true) => Reach::All,
        (None, None) => Reach::Unknown,
    }
}

fn counter_sets(sets: &[Counters<'_>], interner: &Interner) -> Box<[Shared<CounterSet>]> {
    let read = |set: &Counters<'_>| {
        let counters = set.counters.iter().map(|(name, counter)| (interner.name(name), counter.value.0)).collect();
        interner.share(CounterSet { name: interner.name(&set.name), counters })
    };
    sets.iter().map(read).collect()
}

impl WireDevice<'_> {
    fn read(self, spec: &Spec<'_>, driver: &Name, interner: &Interner) -> Device {
        let shareable = self.allow_multiple_allocations == Some(true);
        let names = |texts: &[Text<'_>]| texts.iter().map(|text| interner.name(text)).collect();
        let grouped = self.consumes_counters.iter().any(|set| !set.compatibility_groups.is_empty());
        let unsupported = [
            (grouped, ResourceSlice::COMPATIBILITY_GROUPS),
            (!self.node_allocatable_resources.is_empty(), "nodeAllocatableResources"),
            (!spec.skip_node_operations.is_empty(), "skipNodeOperations"),
        ];
        let description = Description::read(driver, shareable, &self.attributes, &self.capacity, interner);
        Device {
            name: interner.name(&self.name),
            description: interner.share(description),
            reach: (spec.per_device_node_selection == Some(true))
                .then(|| reach(&self.node_name, self.node_selector, self.all_nodes, interner)),
            taints: self.taints.0.into(),
            consumes: counter_sets(&self.consumes_counters, interner),
            binds_to_node: self.binds_to_node == Some(true),
            conditions: names(&self.binding_conditions),
            failure_conditions: names(&self.binding_failure_conditions),
            unsupported: unsupported.into_iter().find_map(|(used, field)| used.then_some(field)),
        }
    }
}

impl Object for ResourceSlice {
    const API: Api = api("ResourceSlice", "resourceslices");

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        let Wire { metadata, mut spec } = from_json(json)?;
        let pool = PoolId::new(&spec.driver, &spec.pool.name, interner);
        let listed = std::mem::take(&mut spec.devices).into_iter();
        let mut devices: Vec<_> = listed.map(|device| device.read(&spec, &pool.driver, interner)).collect();
        devices.shrink_to_fit();

        let mut reaches = smallvec::SmallVec::new();
        if spec.per_device_node_selection != Some(true) {
            reaches.push(reach(&spec.node_name, spec.node_selector, spec.all_nodes, interner));
        }
        for reach in devices.iter().filter_map(|device| device.reach.as_ref()) {
            if !reaches.contains(reach) {
                reaches.push(reach.clone());
            }
        }
        let names: ahash::HashSet<_> = devices.iter().map(|device| &device.name).collect();
        Ok(Self {
            meta: metadata.meta(&Self::API),
            pool,
            generation: spec.pool.generation.unwrap_or(0),
            slice_count: spec.pool.resource_slice_count.unwrap_or(1),
            reaches,
            counter_sets: counter_sets(&spec.shared_counters, interner),
            repeats_a_name: names.len() < devices.len(),
            name_hashes: devices.iter().map(|device| NAME_HASHER.hash_one(&device.name) as u32).collect(),
            has_partitions: devices.iter().any(|device| !device.consumes.is_empty()),
            has_conditions: devices.iter().any(|device| !device.conditions.is_empty()),
            devices: interner.share(devices),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        let by_node = self.reaches.iter().map(|reach| match reach {
            Reach::Node(name) => tag(Self::BY_NODE, name),
            _ => tag(Self::BY_NODE, &Name::default()),
        });
        let names_a_node = self.reaches.iter().any(|reach| matches!(reach, Reach::Node(_)));
        let summary = names_a_node.then(|| tag(Self::ON_SOME_NODE, &Name::default()));
        by_node.chain(summary).chain([self.pool.tag()]).collect()
    }
}
