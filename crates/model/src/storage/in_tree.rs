//! The kinds of disk that predate CSI. Pods can name them directly, and CSI drivers now serve most of them.

use super::Disk;
use super::volume::{BETA_REGION, BETA_ZONE, REGION, ZONE};
use crate::decode::{List, Map, Text};
use crate::{Name, NodeSelector, NodeTerm, Operator, Requirement};

/// A disk that a pod names directly.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InlineVolume {
    /// What a CSI driver attaches for it.
    pub disk: Option<Disk>,
    /// What it keeps other pods on the node from using.
    pub exclusive: Option<Exclusive>,
}

/// A use of a disk that two pods on one node may share only if both just read it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Exclusive {
    kind: InTree,
    id: Name,
    /// Two Ceph images of one name are the same if they have a monitor in common.
    monitors: Box<[Name]>,
    shareable: bool,
}

impl Exclusive {
    /// Whether the two cannot be on one node.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.kind, &self.id) == (other.kind, &other.id)
            && !(self.shareable && other.shareable)
            && (self.kind != InTree::Rbd || self.monitors.iter().any(|monitor| other.monitors.contains(monitor)))
    }
}

wire! {
    /// The source of a disk of any of the kinds.
    pub(crate) struct Source<'a> {
        #[serde(rename = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn", alias = "image")]
        id: Text<'a>,
        pool: Text<'a>,
        monitors: List<Text<'a>>,
        read_only: Option<bool>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum InTree {
    AwsEbs,
    GcePd,
    AzureDisk,
    Cinder,
    Portworx,
    Iscsi,
    Rbd,
}

/// A kind, its plugin, the CSI driver that took over, and that driver's own label for a zone.
const MIGRATIONS: [(InTree, &str, &str, Option<&str>); 5] = [
    (InTree::AwsEbs, "kubernetes.io/aws-ebs", "ebs.csi.aws.com", Some("topology.ebs.csi.aws.com/zone")),
    (InTree::GcePd, "kubernetes.io/gce-pd", "pd.csi.storage.gke.io", Some("topology.gke.io/zone")),
    (InTree::AzureDisk, "kubernetes.io/azure-disk", "disk.csi.azure.com", None),
    (
        InTree::Cinder,
        "kubernetes.io/cinder",
        "cinder.csi.openstack.org",
        Some("topology.cinder.csi.openstack.org/zone"),
    ),
    (InTree::Portworx, "kubernetes.io/portworx-volume", "pxd.portworx.com", None),
];

impl InTree {
    /// The CSI driver that does the work of `provisioner`.
    pub(super) fn driver_for(provisioner: &str) -> &str {
        MIGRATIONS.iter().find(|(_, plugin, ..)| *plugin == provisioner).map_or(provisioner, |(_, _, driver, _)| driver)
    }

    /// A pod's direct use of `source`.
    pub(crate) fn inline(self, source: &Source<'_>) -> InlineVolume {
        let id = match self {
            Self::AwsEbs | Self::GcePd | Self::Iscsi => Some(source.id.name()),
            Self::Rbd => Some(format!("{}/{}", source.pool.given().unwrap_or("rbd"), &*source.id).into()),
            Self::AzureDisk | Self::Cinder | Self::Portworx => None,
        };
        let exclusive = id.map(|id| Exclusive {
            kind: self,
            id,
            monitors: source.monitors.iter().map(Text::name).collect(),
            shareable: source.read_only == Some(true) && self != Self::AwsEbs,
        });
        InlineVolume { disk: self.disk(source, &Map::default()), exclusive }
    }

    /// What the CSI driver calls `source`, given the labels of its PersistentVolume.
    pub(super) fn disk(self, source: &Source<'_>, labels: &Map<'_>) -> Option<Disk> {
        let (_, _, driver, _) = MIGRATIONS.iter().find(|(kind, ..)| *kind == self)?;
        let id = &*source.id;
        let handle = match self {
            Self::AwsEbs => id.rsplit('/').next().unwrap_or(id).into(),
            Self::GcePd => {
                let zone = labels.get(BETA_ZONE).or(labels.get(ZONE)).and_then(Text::given);
                format!("projects/UNSPECIFIED/zones/{}/disks/{id}", zone.unwrap_or("UNSPECIFIED")).into()
            }
            _ => id.into(),
        };
        Some(Disk { driver: Name::new_static(driver), handle })
    }

    /// The plugin's name, and a volume's affinity as the CSI driver would have written it, if that differs.
    pub(super) fn migrated_affinity(
        self,
        affinity: Option<&NodeSelector>,
        labels: &Map<'_>,
    ) -> Option<(Name, NodeSelector)> {
        let (_, plugin, _, driver_key) = MIGRATIONS.iter().find(|(kind, ..)| *kind == self)?;
        let driver_key = (*driver_key)?;
        let terms = affinity.map_or(&[][..], |affinity| &affinity.terms);
        let is_tested = |key: &&str| terms.iter().flat_map(|it| it.labels.requirements()).any(|it| it.key == *key);
        let tested = [ZONE, BETA_ZONE].into_iter().find(is_tested);
        let zone_key = tested.or_else(|| [ZONE, BETA_ZONE].into_iter().find(|key| labels.get(key).is_some()))?;
        let from_label = labels.get(zone_key).filter(|_| tested.is_none()).map(|zones| Requirement {
            key: driver_key.into(),
            operator: Operator::In(zones.split("__").map(|zone| zone.trim().into()).collect()),
        });
        let rename = |requirement: &Requirement| {
            let key = match requirement.key.as_str() {
                key if key == zone_key => driver_key,
                BETA_REGION if zone_key == BETA_ZONE => REGION,
                key => key,
            };
            Requirement { key: key.into(), operator: requirement.operator.clone() }
        };
        let translate = |term: &NodeTerm| NodeTerm {
            labels: term.labels.requirements().iter().map(rename).chain(from_label.clone()).collect(),
            name: term.name.clone(),
        };
        let terms = if terms.is_empty() {
            [translate(&NodeTerm::default())].into()
        } else {
            terms.iter().map(translate).collect()
        };
        Some((Name::new_static(plugin), NodeSelector { terms }))
    }
}
