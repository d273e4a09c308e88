//! Storage classes, and the room that their drivers report.

use super::{GROUP, InTree, Nearby};
use crate::decode::{List, Metadata, Size, Text, from_json};
use crate::{
    Amount, Api, DecodeError, Interner, Meta, Name, NodeSelector, NodeTerm, Object, Operator, Requirement, Selector,
    Shared, Tag,
};

/// A StorageClass.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StorageClass {
    /// Its identity.
    pub meta: Meta,
    /// What makes its volumes, if anything does.
    pub provisioner: Option<Name>,
    /// The CSI driver against whose limit they count.
    pub driver: Name,
    /// `volumeBindingMode` is `WaitForFirstConsumer`.
    pub waits_for_consumer: bool,
    /// `allowedTopologies`; none for every node.
    pub topologies: Option<Shared<NodeSelector>>,
}

wire! {
    struct WireClass<'a> {
        metadata: Metadata<'a>,
        provisioner: Text<'a>,
        volume_binding_mode: Text<'a>,
        allowed_topologies: List<Topology<'a>>,
    }
    struct Topology<'a> { match_label_expressions: List<Expression<'a>> }
    struct Expression<'a> { key: Text<'a>, values: List<Text<'a>> }
}

impl Topology<'_> {
    fn term(&self) -> NodeTerm {
        let requirement = |Expression { key, values }: &Expression<'_>| Requirement {
            key: key.name(),
            operator: Operator::In(values.iter().map(Text::name).collect()),
        };
        NodeTerm { labels: self.match_label_expressions.iter().map(requirement).collect(), name: [].into() }
    }
}

impl Object for StorageClass {
    const API: Api = Api::v1(GROUP, "StorageClass", "storageclasses");

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        let WireClass { metadata, provisioner, volume_binding_mode, allowed_topologies } = from_json(json)?;
        let waits_for_consumer = match &*volume_binding_mode {
            "" | "Immediate" => false,
            "WaitForFirstConsumer" => true,
            mode => {
                return Err(DecodeError(format!(
                    "volumeBindingMode: {mode:?} is not Immediate or WaitForFirstConsumer"
                )));
            }
        };
        let topologies = NodeSelector { terms: allowed_topologies.iter().map(Topology::term).collect() };
        Ok(Self {
            meta: metadata.meta(&Self::API),
            provisioner: provisioner.given().filter(|name| *name != "kubernetes.io/no-provisioner").map(Name::new),
            driver: InTree::driver_for(&provisioner).into(),
            waits_for_consumer,
            topologies: (!topologies.terms.is_empty()).then(|| interner.share(topologies)),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// A CSIStorageCapacity. It is filed as [`Nearby`] says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capacity {
    /// Its identity.
    pub meta: Meta,
    /// The StorageClass.
    pub class: Name,
    /// The nodes that can use it.
    pub nodes: Shared<Selector>,
    /// The size of the largest volume that can be made from it.
    pub largest: Amount,
}

wire! {
    struct WireCapacity<'a> {
        metadata: Metadata<'a>,
        storage_class_name: Text<'a>,
        node_topology: Option<Selector>,
        capacity: Option<Size>,
        maximum_volume_size: Option<Size>,
    }
}

impl Object for Capacity {
    const API: Api = Api::v1(GROUP, "CSIStorageCapacity", "csistoragecapacities").namespaced();

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        let wire: WireCapacity<'_> = from_json(json)?;
        Ok(Self {
            meta: wire.metadata.meta(&Self::API),
            class: interner.name(&wire.storage_class_name),
            nodes: interner.share(wire.node_topology.unwrap_or_else(Selector::nothing)),
            largest: wire.maximum_volume_size.or(wire.capacity).unwrap_or_default().0.units(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        Nearby::tags(&self.class, [(&*self.nodes, &[][..])].into_iter())
    }
}
