//! PersistentVolumeClaims.

use serde::{Deserialize, Deserializer};

use crate::decode::{List, Map, Metadata, ResourceList, Text, from_json};
use crate::{Amount, Api, DecodeError, Interner, Meta, Name, Object, Selector, Shared, Tag, Uid};

/// A set of access modes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessModes(u8);

impl AccessModes {
    const NAMES: [&str; 4] = ["ReadWriteOncePod", "ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany"];

    /// `ReadWriteOncePod` alone.
    pub const READ_WRITE_ONCE_POD: Self = Self(1);

    /// Whether it allows use from several nodes at once.
    pub fn spans_nodes(self) -> bool {
        self.0 & 0b1100 != 0
    }

    /// Whether it has every mode of `other`.
    pub fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl<'de> Deserialize<'de> for AccessModes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        List::<Text<'de>>::deserialize(deserializer)?.iter().try_fold(Self(0), |modes, name| {
            let bit = Self::NAMES.iter().position(|known| *known == &**name);
            Ok(Self(modes.0 | 1 << bit.ok_or_else(|| serde::de::Error::unknown_variant(name, &Self::NAMES))?))
        })
    }
}

/// What a claim asks of its volume. The claims of a StatefulSet share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    /// The StorageClass, or empty for none.
    pub class: Name,
    /// The least size.
    pub bytes: Amount,
    /// `accessModes`.
    pub access: AccessModes,
    /// `volumeMode` is `Block`.
    pub block: bool,
    /// `volumeAttributesClassName`, or empty.
    pub attributes_class: Name,
    /// What the volume's labels must match.
    pub selector: Selector,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    /// Its identity.
    pub meta: Meta,
    /// What it asks for.
    pub terms: Shared<Terms>,
    /// `spec.volumeName`.
    pub volume: Option<Name>,
    /// The volume controller has finished binding it.
    pub bind_completed: bool,
    /// The node for which its volume was asked to be made.
    pub selected_node: Option<Name>,
    /// The UID of its controlling owner.
    pub controller: Option<Uid>,
    /// Its volume has gone.
    pub lost: bool,
    /// It has a `deletionTimestamp`.
    pub terminating: bool,
}

impl Claim {
    /// The index of claims by the volume that they name.
    pub const NAMING: &str = "naming";
    /// The annotation that asks a provisioner for a volume that a node can use.
    pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

    /// The name of its volume, once the two are bound.
    pub fn bound_volume(&self) -> Option<&Name> {
        self.volume.as_ref().filter(|_| self.bind_completed)
    }
}

/// The class of a claim or volume. An annotation from before the field still overrides it.
pub(super) fn class_name(annotations: &Map<'_>, field: &Text<'_>, interner: &Interner) -> Name {
    interner.name(annotations.get("volume.beta.kubernetes.io/storage-class").unwrap_or(field))
}

wire! {
    struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec<'a>>, status: Option<Status<'a>> }
    struct Spec<'a> {
        storage_class_name: Text<'a>,
        access_modes: AccessModes,
        volume_mode: Text<'a>,
        volume_attributes_class_name: Text<'a>,
        selector: Option<Selector>,
        resources: Option<Requirements<'a>>,
        volume_name: Text<'a>,
    }
    struct Requirements<'a> { requests: ResourceList<'a> }
    pub(super) struct Status<'a> { pub phase: Text<'a> }
}

impl Object for Claim {
    const API: Api = Api::v1("", "PersistentVolumeClaim", "persistentvolumeclaims").namespaced();

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = from_json(json)?;
        let (spec, annotations) = (spec.unwrap_or_default(), metadata.annotations()?);
        let terms = Terms {
            class: class_name(&annotations, &spec.storage_class_name, interner),
            bytes: spec.resources.unwrap_or_default().requests.quantity("storage").units(),
            access: spec.access_modes,
            block: &*spec.volume_mode == "Block",
            attributes_class: spec.volume_attributes_class_name.name(),
            selector: spec.selector.unwrap_or_default(),
        };
        Ok(Self {
            meta: metadata.meta(&Self::API),
            terms: interner.share(terms),
            volume: spec.volume_name.given().map(Name::new),
            bind_completed: annotations.get("pv.kubernetes.io/bind-completed").is_some(),
            selected_node: annotations.get(Self::SELECTED_NODE).map(|node| interner.name(node)),
            controller: metadata.controller(interner).map(|owner| owner.uid),
            lost: status.is_some_and(|status| &*status.phase == "Lost"),
            terminating: metadata.is_terminating(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        self.volume.iter().map(|volume| Tag(Self::NAMING, volume.clone(), Name::default())).collect()
    }
}
