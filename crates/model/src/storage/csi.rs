//! CSI drivers, where they are installed, and what they have attached.

use super::GROUP;
use crate::decode::{List, Metadata, Text, from_json};
use crate::{Api, DecodeError, Interner, Meta, Name, Object, Shared, Tag};

/// A volume as its CSI driver knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Disk {
    /// The driver.
    pub driver: Name,
    /// What the driver calls it.
    pub handle: Name,
}

/// A CSIDriver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiDriver {
    /// Its identity.
    pub meta: Meta,
    /// `spec.storageCapacity`.
    pub reports_capacity: bool,
    /// `spec.preventPodSchedulingIfMissing`.
    pub must_be_installed: bool,
}

impl Object for CsiDriver {
    const API: Api = Api::v1(GROUP, "CSIDriver", "csidrivers");

    fn decode(json: &str, _: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec> }
            struct Spec { storage_capacity: Option<bool>, prevent_pod_scheduling_if_missing: Option<bool> }
        }
        let Wire { metadata, spec } = from_json(json)?;
        let spec = spec.unwrap_or_default();
        Ok(Self {
            meta: metadata.meta(&Self::API),
            reports_capacity: spec.storage_capacity == Some(true),
            must_be_installed: spec.prevent_pod_scheduling_if_missing == Some(true),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// A driver on one node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct InstalledDriver {
    /// Its name.
    pub name: Name,
    /// The most volumes that it can attach there.
    pub limit: Option<usize>,
}

/// A CSINode, which has its node's name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiNode {
    /// Its identity.
    pub meta: Meta,
    /// `spec.drivers`.
    pub drivers: Shared<Vec<InstalledDriver>>,
    /// The in-tree plugins whose work CSI drivers do there.
    pub migrated: Shared<Vec<Name>>,
}

impl CsiNode {
    /// The index of nodes by each driver for which they have a limit.
    pub const LIMITING: &str = "limiting";

    /// The driver called `name`, if it is installed.
    pub fn driver(&self, name: &Name) -> Option<&InstalledDriver> {
        self.drivers.iter().find(|driver| driver.name == *name)
    }
}

impl Object for CsiNode {
    const API: Api = Api::v1(GROUP, "CSINode", "csinodes");

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec<'a>> }
            struct Spec<'a> { drivers: List<Driver<'a>> }
            struct Driver<'a> { name: Text<'a>, allocatable: Option<Allocatable> }
            struct Allocatable { count: Option<usize> }
        }
        let Wire { metadata, spec } = from_json(json)?;
        let drivers = spec.unwrap_or_default().drivers.into_iter();
        let drivers =
            drivers.map(|it| InstalledDriver { name: it.name.name(), limit: it.allocatable.and_then(|it| it.count) });
        let annotations = metadata.annotations()?;
        let migrated = annotations.get("storage.alpha.kubernetes.io/migrated-plugins").into_iter();
        Ok(Self {
            meta: metadata.meta(&Self::API),
            drivers: interner.share(drivers.collect()),
            migrated: interner.share(migrated.flat_map(|plugins| plugins.split(',')).map(Name::new).collect()),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        let limited = self.drivers.iter().filter(|driver| driver.limit.is_some());
        limited.map(|driver| Tag(Self::LIMITING, driver.name.clone(), Name::default())).collect()
    }
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    /// Its identity.
    pub meta: Meta,
    /// `spec.nodeName`.
    pub node: Name,
    /// `spec.attacher`.
    pub driver: Name,
    /// The PersistentVolume, unless a pod names the disk directly.
    pub volume: Option<Name>,
}

impl Attachment {
    /// The index of attachments by node and driver.
    pub const ON_NODE: &str = "on node";
    /// The index of attachments by volume.
    pub const OF_VOLUME: &str = "of volume";
}

impl Object for Attachment {
    const API: Api = Api::v1(GROUP, "VolumeAttachment", "volumeattachments");

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        wire! {
            struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec<'a>> }
            struct Spec<'a> { node_name: Text<'a>, attacher: Text<'a>, source: Option<Source<'a>> }
            struct Source<'a> { persistent_volume_name: Text<'a> }
        }
        let Wire { metadata, spec } = from_json(json)?;
        let Spec { node_name, attacher, source } = spec.unwrap_or_default();
        Ok(Self {
            meta: metadata.meta(&Self::API),
            node: interner.name(&node_name),
            driver: interner.name(&attacher),
            volume: source.unwrap_or_default().persistent_volume_name.given().map(Name::new),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        let Some(volume) = &self.volume else { return Vec::new() };
        vec![
            Tag(Self::ON_NODE, self.node.clone(), self.driver.clone()),
            Tag(Self::OF_VOLUME, volume.clone(), Name::default()),
        ]
    }
}
