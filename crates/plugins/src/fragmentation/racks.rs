//! Gathers pods in the racks and blocks that are in use already, so that the others stay whole for gangs.

use stowage_framework::{Cluster, Count, Domains, Groups, PodQuery, Scope};
use stowage_model::{Name, Template};

use crate::coscheduling::Levels;

/// The nodes that NVLink joins. It belongs to no hierarchy.
const CLIQUE: &str = "nvidia.com/gpu.clique";

/// What a node scores if all its domains are in use. That outweighs a loss of about a hundredth of an accelerator.
const IN_USE: i64 = 40;

/// What it gains if they are the busiest. That is less than any difference in loss makes, and so only breaks ties.
const BUSIEST: i64 = 8;

/// The labels that may group nodes.
pub(super) struct Racks(Vec<Box<[Name]>>);

impl Racks {
    pub fn new(configured: Option<Vec<Name>>) -> Result<Self, String> {
        let clique = configured.is_none().then_some(Name::new_static(CLIQUE));
        let levels = Levels::new(configured)?;
        Ok(Self(levels.keys().chain(&clique).map(|key| levels.path_to(key).into()).collect()))
    }

    /// The path to each level that some node has.
    pub fn found_in(&self, cluster: Cluster<'_>) -> Vec<Box<[Name]>> {
        self.0.iter().filter(|path| path.last().is_some_and(|key| cluster.has_label(key))).cloned().collect()
    }
}

/// For a pod that uses devices, the counts of its like on each level.
pub(super) fn counts(pod: &Template, paths: &[Box<[Name]>]) -> Option<Vec<Count>> {
    let count = |path| Count { pods: PodQuery::UsingDevices, domains: Domains::ByPath(path), scope: Scope::default() };
    (PodQuery::UsingDevices.weight(pod, false) > 0).then(|| paths.iter().cloned().map(count).collect())
}

/// The mean over the levels. A node that is in no domain of a level breaks none there, and counts as in use.
pub(super) fn score(groups: &Groups<'_>, scores: &mut [i64]) {
    let levels = groups.iter().next().map_or(1, <[_]>::len);
    scores.fill(0);
    for level in 0..levels {
        let most = groups.iter().filter_map(|pods| pods[level]).max().unwrap_or(0);
        for (pods, score) in groups.iter().zip(&mut *scores) {
            *score += match pods[level] {
                None => IN_USE,
                Some(0) => 0,
                Some(pods) => IN_USE + BUSIEST * i64::from(pods) / i64::from(most),
            };
        }
    }
    scores.iter_mut().for_each(|score| *score /= levels as i64);
}
