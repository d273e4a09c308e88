//! The order of a gang's members, as its training framework numbers them.

use std::cmp::Ordering;

use stowage_model::Pod;

const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const RANK_LABELS: [&str; 4] = [
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-index",
    WORKER_INDEX,
    "apps.kubernetes.io/pod-index",
];

/// Each Job of a JobSet numbers its pods from 0, so this comes first.
const JOB_INDEX: &str = "jobset.sigs.k8s.io/job-index";

/// The position of each of `pods` in rank order.
///
/// If their labels give them distinct ranks, the position follows from a pod's own labels. It then stays the same
/// while other members come and go, so a replacement finds the slice of the pod that it replaces. Otherwise they are
/// numbered in the order of their labels and names.
pub(super) fn positions(pods: &[&Pod]) -> Vec<usize> {
    let ranks: Vec<_> = pods.iter().map(|pod| rank(pod)).collect();
    let mut order: Vec<usize> = (0..pods.len()).collect();
    order.sort_by(|a, b| ranks[*a].cmp(&ranks[*b]).then_with(|| by_name(&pods[*a].name, &pods[*b].name)));
    let are_distinct = order.windows(2).all(|pair| ranks[pair[0]] != ranks[pair[1]]);
    if let Some(ranks) = ranks.iter().copied().collect::<Option<Vec<_>>>().filter(|_| are_distinct) {
        let pods_a_job = ranks.iter().map(|(_, index)| *index as usize + 1).max().unwrap_or(1);
        // A LeaderWorkerSet's workers start at 1, and often ask for a topology that their leader does not.
        let lacks_leader = pods.iter().all(|pod| number(pod, WORKER_INDEX).is_some_and(|index| index > 0));
        let position = |(job, index): &(u32, u32)| *job as usize * pods_a_job + *index as usize;
        return ranks.iter().map(|rank| position(rank).saturating_sub(lacks_leader.into())).collect();
    }
    let mut positions = vec![0; pods.len()];
    order.into_iter().enumerate().for_each(|(position, pod)| positions[pod] = position);
    positions
}

fn rank(pod: &Pod) -> Option<(u32, u32)> {
    let index = RANK_LABELS.iter().find_map(|label| number(pod, label))?;
    Some((number(pod, JOB_INDEX).unwrap_or(0), index))
}

fn number(pod: &Pod, label: &str) -> Option<u32> {
    pod.template.labels.get(label)?.parse().ok()
}

/// Compares names, with numbers compared as numbers: `worker-9` comes before `worker-10`.
fn by_name(a: &str, b: &str) -> Ordering {
    fn parts(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| match run[0].is_ascii_digit() {
            true => {
                let digits = &run[run.iter().take_while(|digit| **digit == b'0').count()..];
                (digits.len(), digits)
            }
            false => (usize::MAX, run),
        })
    }
    parts(a).cmp(parts(b)).then_with(|| a.cmp(b))
}
