//! NodeVolumeLimits: a node takes only so many volumes of each CSI driver, and some drivers must be installed there.
//!
//! A volume that a node already has costs nothing there, yet naming every volume in the input would give each replica
//! of a StatefulSet its own column. So only those that some node may have are named, and the rest are counted.

use std::sync::Arc;

use smallvec::SmallVec;
use stowage_framework::{Context, Filter, Objects, Plugin, Prepared, Verdict, facet};
use stowage_model::storage::{Attachment, Claim, CsiDriver, CsiNode, Disk, StorageClass, Volume};
use stowage_model::{Name, Pod, Template};

use super::{distinct_claims, watching_drivers};

pub(crate) fn plugin() -> Plugin {
    watching_drivers().watches::<Attachment>().filter(NodeVolumeLimits)
}

struct NodeVolumeLimits;

/// What tells a driver's volumes apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Identity {
    Handle(Name),
    /// It does not exist yet, and goes by its claim's namespace and name.
    Claim(Name, Name),
}

/// What a pod asks of one driver.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Demand {
    driver: Name,
    must_be_installed: bool,
    /// How many of its volumes are on no node.
    fresh: usize,
    /// The others, sorted.
    named: Vec<Identity>,
}

impl Filter for NodeVolumeLimits {
    type Input = SmallVec<[Demand; 1]>;
    type Reads = (facet::Name, facet::Pods, facet::Objects);

    const GUARDS_ROOM: bool = true;

    fn prepare(&self, cx: &Context<'_>) -> Prepared<Self::Input> {
        let objects = cx.objects();
        let mut volumes: SmallVec<[_; 2]> = volumes_of(cx.pod(), objects).collect();
        if volumes.is_empty() {
            return Ok(None);
        }
        objects.need::<CsiNode>()?;
        objects.need::<CsiDriver>()?;
        volumes.sort_unstable();
        volumes.dedup();

        let mut demands = SmallVec::new();
        for volumes in volumes.chunk_by(|a, b| a.0 == b.0) {
            let driver = volumes[0].0;
            let must_be_installed = objects.get::<CsiDriver>("", driver).is_some_and(|it| it.must_be_installed);
            let mut demand = Demand { driver: driver.clone(), must_be_installed, fresh: 0, named: Vec::new() };
            if objects.tagged::<CsiNode>(CsiNode::LIMITING, driver, &Name::default()).next().is_some() {
                objects.need::<Attachment>()?;
                let identities = volumes.iter().map(|(_, identity)| identity);
                demand.named.extend(identities.filter(|identity| may_be_in_use(objects, driver, identity)).cloned());
                demand.fresh = volumes.len() - demand.named.len();
            } else if !must_be_installed {
                continue;
            }
            demands.push(demand);
        }
        Ok((!demands.is_empty()).then_some(demands))
    }

    fn check(
        &self,
        demands: &Self::Input,
        (name, pods, objects): (&Name, &[Arc<Pod>], Objects<'_>),
        verdict: &mut Verdict,
    ) {
        let node = objects.get::<CsiNode>("", name);
        let installed = |demand: &Demand| node.and_then(|node| node.driver(&demand.driver));
        if let Some(missing) = demands.iter().find(|demand| demand.must_be_installed && installed(demand).is_none()) {
            verdict.reject(format_args!("{} CSI driver is not installed on the node", missing.driver));
            return;
        }
        for demand in demands {
            let Some(limit) = installed(demand).and_then(|driver| driver.limit) else { continue };
            let attachments = objects.tagged::<Attachment>(Attachment::ON_NODE, name, &demand.driver);
            // Most nodes have room even if nothing is counted twice, and then no claim need be read.
            let mounts: usize = pods.iter().map(|it| it.template.claims.len() + it.spec().inline_volumes.len()).sum();
            if mounts + attachments.clone().count() + demand.fresh + demand.named.len() <= limit {
                continue;
            }
            let mounted = pods.iter().flat_map(|pod| volumes_of(&pod.template, objects));
            let attached = attachments.filter_map(|it| objects.get::<Volume>("", it.volume.as_ref()?)?.disk.as_ref());
            let mut held: Vec<_> = mounted
                .filter_map(|(driver, identity)| (*driver == demand.driver).then_some(identity))
                .chain(attached.map(|disk| identify(disk).1))
                .collect();
            held.sort_unstable();
            held.dedup();
            let added = demand.fresh + demand.named.iter().filter(|it| held.binary_search(it).is_err()).count();
            if added > 0 && held.len() + added > limit {
                verdict.reject("node(s) exceed max volume count").detail(format_args!(
                    "needs {added} more of {}, has {} of at most {limit}",
                    demand.driver,
                    held.len()
                ));
                return;
            }
        }
    }
}

/// Each volume of `pod` that a CSI driver serves, with that driver.
fn volumes_of<'a>(pod: &'a Template, objects: Objects<'a>) -> impl Iterator<Item = (&'a Name, Identity)> {
    let claimed = distinct_claims(pod).filter_map(move |mounted| {
        let claim = objects.get::<Claim>(&pod.namespace, &mounted.name)?;
        if let Some(volume) = claim.volume.as_ref().and_then(|name| objects.get::<Volume>("", name)) {
            return volume.disk.as_ref().map(identify);
        }
        let class = objects.get::<StorageClass>("", &claim.terms.class)?;
        Some((&class.driver, Identity::Claim(pod.namespace.clone(), mounted.name.clone())))
    });
    claimed.chain(pod.spec.inline_volumes.iter().filter_map(|volume| volume.disk.as_ref().map(identify)))
}

fn identify(disk: &Disk) -> (&Name, Identity) {
    (&disk.driver, Identity::Handle(disk.handle.clone()))
}

/// False only if no node has the volume: through any claim, any other volume with its handle, or an attachment.
fn may_be_in_use(objects: Objects<'_>, driver: &Name, identity: &Identity) -> bool {
    let none = Name::default();
    let handle = match identity {
        Identity::Claim(namespace, name) => return objects.is_claim_mounted(namespace, name),
        Identity::Handle(handle) => handle,
    };
    objects.is_disk_mounted(handle)
        || objects.tagged::<Volume>(Volume::BY_HANDLE, driver, handle).any(|volume| {
            let name = &volume.meta.name;
            objects.tagged::<Attachment>(Attachment::OF_VOLUME, name, &none).next().is_some()
                || objects
                    .tagged::<Claim>(Claim::NAMING, name, &none)
                    .any(|claim| objects.is_claim_mounted(&claim.meta.namespace, &claim.meta.name))
        })
}
