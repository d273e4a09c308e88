//! What members ask of the network, and the levels that it has.

use std::sync::Arc;

use stowage_framework::{Cluster, GangKey, Objects, Refusal};
use stowage_model::{Name, Pod, Template};

use crate::coscheduling::sources::Source;

pub(in crate::coscheduling) const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
pub(in crate::coscheduling) const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
pub(in crate::coscheduling) const SLICE_REQUIRED: &str = "kueue.x-k8s.io/podset-slice-required-topology";
pub(in crate::coscheduling) const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";

/// The labels that GKE, EKS and NVIDIA's Topograph put on nodes, each from coarse to fine. A node may have those of
/// several, so they are kept apart. `nvidia.com/gpu.clique` is unique in a cluster, and needs no level above it.
const DEFAULT_HIERARCHIES: [&[&str]; 4] = [
    &[
        "cloud.google.com/gce-topology-block",
        "cloud.google.com/gce-topology-subblock",
        "cloud.google.com/gce-topology-host",
    ],
    &[
        "topology.k8s.aws/network-node-layer-1",
        "topology.k8s.aws/network-node-layer-2",
        "topology.k8s.aws/network-node-layer-3",
        "topology.k8s.aws/network-node-layer-4",
    ],
    &[
        "fabric.topograph.run/tier-3",
        "fabric.topograph.run/tier-2",
        "fabric.topograph.run/tier-1",
        "fabric.topograph.run/tier-0",
    ],
    &["network.topology.nvidia.com/core", "network.topology.nvidia.com/spine", "network.topology.nvidia.com/leaf"],
];

const MOST_LEVELS: usize = 16;

/// Lists of node labels, each from coarse to fine.
#[derive(Clone)]
pub(crate) struct Levels(Arc<[Vec<Name>]>);

impl Levels {
    pub fn new(configured: Option<Vec<Name>>) -> Result<Self, String> {
        let Some(levels) = configured else {
            let names = |keys: &&[&'static str]| keys.iter().copied().map(Name::new_static).collect();
            return Ok(Self(DEFAULT_HIERARCHIES.iter().map(names).collect()));
        };
        if levels.len() > MOST_LEVELS {
            return Err(format!("topologyLevels has {} labels, but may have at most {MOST_LEVELS}", levels.len()));
        }
        match levels.iter().enumerate().find(|(at, key)| key.is_empty() || levels[..*at].contains(key)) {
            Some((at, key)) => Err(format!("topologyLevels[{at}]: {key:?} is empty or repeats an earlier label")),
            None => Ok(Self([levels].into())),
        }
    }

    /// Every label that is listed.
    pub fn keys(&self) -> impl Iterator<Item = &Name> {
        self.0.iter().flatten()
    }

    /// All the levels of the hierarchy that has `key`. A key that is not listed is a level by itself.
    fn around<'a>(&'a self, key: &'a Name) -> &'a [Name] {
        self.0.iter().find(|levels| levels.contains(key)).map_or(std::slice::from_ref(key), Vec::as_slice)
    }

    /// The labels whose values make up a domain of `key`: those above it, and itself.
    pub fn path_to<'a>(&'a self, key: &'a Name) -> &'a [Name] {
        let levels = self.around(key);
        &levels[..=levels.iter().position(|level| level == key).unwrap_or(0)]
    }

    /// The levels of the tree in which members with these `asks` are placed.
    pub(super) fn for_asks(&self, asks: &Asks, cluster: Cluster<'_>) -> Vec<Name> {
        let slice = asks.slice.as_ref().map(|slice| &slice.key);
        let Some(main) = asks.required.first().or(asks.preferred.as_ref()).or(slice) else { return Vec::new() };
        let mut levels = self.around(main).to_vec();
        if let Some(slice) = slice.filter(|slice| !levels.contains(slice)) {
            levels = [self.path_to(main), self.around(slice)].concat();
        }
        levels.retain(|level| level == main || Some(level) == slice || cluster.has_label(level));
        levels
    }
}

/// What one member asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Asks {
    /// It shares a domain of each with the other members that require it: the annotation's key, then its PodGroup's.
    pub required: Vec<Name>,
    pub preferred: Option<Name>,
    pub slice: Option<Slice>,
}

/// Each `size` members, in rank order, share a domain of `key`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Slice {
    pub key: Name,
    pub size: usize,
}

impl Asks {
    /// `group_key` is what the pod's PodGroup requires of all its members.
    pub fn of(pod: &Template, group_key: Option<&Name>) -> Result<Self, Refusal> {
        let key = |annotation: &str| match pod.annotations.get(annotation) {
            Some(key) if key.is_empty() => Err(Refusal::Error(format!("{annotation} must name a node label"))),
            key => Ok(key.cloned()),
        };
        let mut required = Vec::from_iter(key(REQUIRED)?);
        required.extend(group_key.filter(|key| !required.contains(key)).cloned());
        let slice = key(SLICE_REQUIRED)?.map(|key| {
            let size = pod.annotations.get(SLICE_SIZE).and_then(|size| size.parse().ok()).filter(|size| *size > 0);
            let lacks_size = || Refusal::Error(format!("{SLICE_REQUIRED} needs a positive number in {SLICE_SIZE}"));
            Ok(Slice { key, size: size.ok_or_else(lacks_size)? })
        });
        Ok(Self { required, preferred: key(PREFERRED)?, slice: slice.transpose()? })
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The key that a gang's PodGroup requires of all its members.
pub(super) fn group_key<'a>(gang: &GangKey, objects: Objects<'a>) -> Option<&'a Name> {
    match Source::find(gang, objects)? {
        Source::Native(group) => group.topology_key.as_ref(),
        _ => None,
    }
}

/// The members that ask for the same.
pub(super) struct PodSet {
    pub asks: Asks,
    /// Their places among all members, in ascending order.
    pub members: Vec<usize>,
}

/// The sets of members that ask for anything, the largest first. Those whose asks cannot be read are refused elsewhere.
pub(super) fn pod_sets(gang: &GangKey, members: &[Arc<Pod>], objects: Objects<'_>) -> Vec<PodSet> {
    let group_key = group_key(gang, objects);
    let mut sets: Vec<PodSet> = Vec::new();
    for (member, pod) in members.iter().enumerate() {
        if group_key.is_none() && pod.template.annotations.is_empty() {
            continue;
        }
        let Some(asks) = Asks::of(&pod.template, group_key).ok().filter(|asks| !asks.is_empty()) else { continue };
        match sets.iter_mut().find(|set| set.asks == asks) {
            Some(set) => set.members.push(member),
            None => sets.push(PodSet { asks, members: vec![member] }),
        }
    }
    sets.sort_by_key(|set| std::cmp::Reverse(set.members.len()));
    sets
}
