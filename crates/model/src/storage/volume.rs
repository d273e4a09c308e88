//! PersistentVolumes.

use super::claim::{Status, class_name};
use super::{AccessModes, Disk, InTree, Nearby, Source, Terms};
use crate::decode::{Map, Metadata, ResourceList, Text, from_json};
use crate::{Amount, Api, DecodeError, Interner, Labels, Meta, Name, NodeSelector, Object, Operator, Shared, Tag};

pub(super) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const REGION: &str = "topology.kubernetes.io/region";
pub(super) const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub(super) const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";

/// The labels that tie a volume to zones or regions, each with its current name.
pub const ZONE_LABELS: [(&str, &str); 4] = [(ZONE, ZONE), (REGION, REGION), (BETA_ZONE, ZONE), (BETA_REGION, REGION)];

/// One of a volume's [`ZONE_LABELS`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Zones {
    /// The label's key.
    pub key: &'static str,
    /// What to look for on a node that lacks `key`.
    pub current_key: &'static str,
    /// What it asks of the node's value.
    pub values: Operator,
}

impl Zones {
    /// Those among `labels`. One with an empty part is ignored.
    fn among(labels: &Map<'_>) -> Vec<Self> {
        let parse = |(key, current_key)| {
            let part = |text: &str| Some(Name::new(text.trim())).filter(|zone| !zone.is_empty());
            let mut values: Box<[Name]> = labels.get(key)?.split("__").map(part).collect::<Option<_>>()?;
            values.sort_unstable();
            Some(Self { key, current_key, values: Operator::In(values) })
        };
        ZONE_LABELS.into_iter().filter_map(parse).collect()
    }
}

/// The nodes that can use a volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reach {
    /// `spec.nodeAffinity.required`; none for every node.
    pub affinity: Option<NodeSelector>,
    /// An in-tree plugin, and what takes the place of `affinity` on nodes where it has been migrated to CSI.
    pub migrated: Option<(Name, NodeSelector)>,
}

impl Reach {
    /// Whether it rules out no node.
    pub fn is_everywhere(&self) -> bool {
        self.affinity.is_none() && self.migrated.is_none()
    }

    /// The hostname that a node must have, if that is all that it asks.
    fn only_host(&self) -> Option<Name> {
        let [term] = &*self.affinity.as_ref().filter(|_| self.migrated.is_none())?.terms else { return None };
        let [requirement] = term.labels.requirements() else { return None };
        let Operator::In(hosts) = &requirement.operator else { return None };
        let [host] = &**hosts else { return None };
        (requirement.key == Nearby::HOSTNAME && term.name.is_empty()).then(|| host.clone())
    }
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// Its identity.
    pub meta: Meta,
    /// `metadata.labels`.
    pub labels: Shared<Labels>,
    /// Those of its labels that name zones or regions.
    pub zones: Shared<Vec<Zones>>,
    /// Where it can be used.
    pub reach: Shared<Reach>,
    /// The hostname that its reach comes down to, as a local volume's does. It is much quicker to check.
    pub only_host: Option<Name>,
    /// What a CSI driver attaches for it.
    pub disk: Option<Disk>,
    /// The claim that it is bound to or kept for. The UID may be empty.
    pub claim: Option<Meta>,
    /// The StorageClass, or empty for none.
    pub class: Name,
    /// Its size.
    pub bytes: Amount,
    /// `accessModes`.
    pub access: AccessModes,
    /// `volumeMode` is `Block`.
    pub block: bool,
    /// `volumeAttributesClassName`, or empty.
    pub attributes_class: Name,
    /// Its phase is `Available`. So is that of a manifest, which has none.
    pub available: bool,
    /// It has a `deletionTimestamp`.
    pub terminating: bool,
}

impl Volume {
    /// The index of volumes by their claim's namespace and name. Free ones are filed as [`Nearby`] says.
    pub const CLAIMED: &str = "claimed";
    /// The index of volumes by driver and handle.
    pub const BY_HANDLE: &str = "handle";

    /// Whether it names this very claim.
    pub fn is_kept_for(&self, claim: &Meta) -> bool {
        self.claim.as_ref().is_some_and(|kept| {
            (&kept.namespace, &kept.name) == (&claim.namespace, &claim.name)
                && (kept.uid.is_empty() || kept.uid == claim.uid)
        })
    }

    /// Whether it can be bound to a claim with these terms for which it is kept.
    pub fn can_hold(&self, terms: &Terms) -> bool {
        self.bytes >= terms.bytes
            && (&self.class, self.block, &self.attributes_class) == (&terms.class, terms.block, &terms.attributes_class)
            && !self.terminating
    }

    /// Whether it may be picked for a claim with these terms.
    pub fn suits(&self, terms: &Terms) -> bool {
        self.can_hold(terms) && self.access.covers(terms.access) && terms.selector.matches(&self.labels)
    }
}

wire! {
    struct Wire<'a> { metadata: Metadata<'a>, spec: Option<Spec<'a>>, status: Option<Status<'a>> }
    struct Spec<'a> {
        storage_class_name: Text<'a>,
        capacity: ResourceList<'a>,
        access_modes: AccessModes,
        volume_mode: Text<'a>,
        volume_attributes_class_name: Text<'a>,
        claim_ref: Option<Meta>,
        node_affinity: Option<Affinity>,
        csi: Option<Csi<'a>>,
        aws_elastic_block_store: Option<Source<'a>>,
        gce_persistent_disk: Option<Source<'a>>,
        azure_disk: Option<Source<'a>>,
        cinder: Option<Source<'a>>,
        portworx_volume: Option<Source<'a>>,
    }
    struct Affinity { required: Option<NodeSelector> }
    struct Csi<'a> { driver: Text<'a>, volume_handle: Text<'a> }
}

impl Object for Volume {
    const API: Api = Api::v1("", "PersistentVolume", "persistentvolumes");

    fn decode(json: &str, interner: &Interner) -> Result<Self, DecodeError> {
        let Wire { metadata, spec, status } = from_json(json)?;
        let spec = spec.unwrap_or_default();
        let mut reach = Reach { affinity: spec.node_affinity.and_then(|it| it.required), migrated: None };
        let mut disk = spec.csi.map(|it| Disk { driver: interner.name(&it.driver), handle: it.volume_handle.name() });
        let in_tree = [
            (InTree::AwsEbs, spec.aws_elastic_block_store),
            (InTree::GcePd, spec.gce_persistent_disk),
            (InTree::AzureDisk, spec.azure_disk),
            (InTree::Cinder, spec.cinder),
            (InTree::Portworx, spec.portworx_volume),
        ];
        if let Some((kind, source)) = in_tree.into_iter().find_map(|(kind, source)| Some((kind, source?))) {
            disk = kind.disk(&source, &metadata.labels);
            reach.migrated = kind.migrated_affinity(reach.affinity.as_ref(), &metadata.labels);
        }
        Ok(Self {
            meta: metadata.meta(&Self::API),
            labels: interner.share(metadata.labels.labels(interner)),
            zones: interner.share(Zones::among(&metadata.labels)),
            only_host: reach.only_host(),
            reach: interner.share(reach),
            disk,
            claim: spec.claim_ref,
            class: class_name(&metadata.annotations()?, &spec.storage_class_name, interner),
            bytes: spec.capacity.quantity("storage").units(),
            access: spec.access_modes,
            block: &*spec.volume_mode == "Block",
            attributes_class: spec.volume_attributes_class_name.name(),
            available: matches!(&*status.unwrap_or_default().phase, "" | "Available"),
            terminating: metadata.is_terminating(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn tags(&self) -> Vec<Tag> {
        let mut tags = match (&self.claim, &*self.reach) {
            (Some(claim), _) => vec![Tag(Self::CLAIMED, claim.namespace.clone(), claim.name.clone())],
            (None, _) if !self.available => Vec::new(),
            (None, Reach { affinity: Some(affinity), migrated: None }) => {
                Nearby::tags(&self.class, affinity.terms.iter().map(|term| (&term.labels, &*term.name)))
            }
            (None, _) => vec![Nearby::anywhere(&self.class)],
        };
        tags.extend(self.disk.iter().map(|disk| Tag(Self::BY_HANDLE, disk.driver.clone(), disk.handle.clone())));
        tags
    }
}
