//! Decides when the plugins' surveys are taken, and takes them.
//!
//! New findings void the columns that rest on the old ones. So surveys grow rarer as the cluster grows, which keeps their
//! cost for each pod level. The moments follow from counts alone, and are the same on the cached and the plain path.

use stowage_framework::Cluster;
use stowage_framework::host::{AnySurvey, Stage};

use crate::evaluator::Evaluator;
use crate::guard::guard;
use crate::pending::{PendingPods, PodState};
use crate::settings::Settings;

/// So many changes call for a new survey, unless the cluster has more than eight times as many pods.
const ENOUGH_CHANGES: u64 = 512;

/// A survey visits every node, so it waits for at least one change for so many of them.
const NODES_A_CHANGE: u64 = 64;

pub(crate) struct Surveys {
    wanted: Vec<AnySurvey>,
    /// The cluster at the last survey.
    last: Tally,
}

#[derive(Default)]
struct Tally {
    pods: u64,
    nodes: u64,
    placements: u64,
}

impl Tally {
    fn is_outdated_by(&self, now: &Self) -> bool {
        let changes =
            now.pods.abs_diff(self.pods) + now.nodes.abs_diff(self.nodes) + now.placements.abs_diff(self.placements);
        let enough = self.pods.min(ENOUGH_CHANGES).max(self.pods / 8);
        changes >= enough.max(self.nodes / NODES_A_CHANGE).max(1)
    }
}

impl Surveys {
    pub fn new(settings: &Settings) -> Self {
        let mut wanted: Vec<AnySurvey> = Vec::new();
        for enabled in settings.profiles.iter().flat_map(|profile| profile.stages()) {
            if let Stage::Survey(survey) = &enabled.stage
                && wanted.iter().all(|known| known.id() != survey.id())
            {
                wanted.push(survey.clone());
            }
        }
        Self { wanted, last: Tally::default() }
    }

    /// Takes the surveys if the cluster has changed enough. One that panics keeps its last findings.
    pub fn take_if_due(&mut self, pending: &PendingPods, evaluator: &mut Evaluator) {
        if self.wanted.is_empty() {
            return;
        }
        let now = Tally {
            pods: (evaluator.cache().bound_pods() + pending.len()) as u64,
            nodes: evaluator.cache().nodes().len() as u64,
            placements: evaluator.decider_mut().placements(),
        };
        if !self.last.is_outdated_by(&now) {
            return;
        }
        self.last = now;
        for survey in &self.wanted {
            let cache = evaluator.cache();
            let waiting = pending.iter().filter(|(_, state)| *state != PodState::Assumed).map(|(pod, _)| pod);
            let pods: Vec<_> = cache.placed_pods().chain(waiting).map(|pod| &**pod).collect();
            match guard(|| survey.take(&pods, Cluster::new(cache.nodes(), cache.store().objects()))) {
                Ok(findings) => evaluator.cache_mut().change_objects(|store| store.set_findings(survey, findings)),
                Err(panic) => {
                    let cause = evaluator.panicked(&panic);
                    tracing::error!(?cause, "a survey failed");
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn surveys_grow_rarer_as_the_cluster_grows() {
        let placements_between = |pods, nodes| {
            let last = Tally { pods, nodes, placements: 0 };
            (0..).find(|placements| last.is_outdated_by(&Tally { placements: *placements, ..last })).unwrap()
        };
        assert_eq!([0, 40, 2_000, 80_000].map(|pods| placements_between(pods, 10)), [1, 40, 512, 10_000]);
        assert_eq!(placements_between(3, 6_400), 100);
    }
}
