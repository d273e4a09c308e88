//! Claims, volumes and the objects that describe storage drivers.

mod claim;
mod class;
mod csi;
mod in_tree;
mod nearby;
mod volume;

pub use claim::{AccessModes, Claim, Terms};
pub use class::{Capacity, StorageClass};
pub use csi::{Attachment, CsiDriver, CsiNode, Disk, InstalledDriver};
pub use in_tree::{Exclusive, InlineVolume};
pub(crate) use in_tree::{InTree, Source};
pub use nearby::Nearby;
pub use volume::{Reach, Volume, ZONE_LABELS, Zones};

const GROUP: &str = "storage.k8s.io";
