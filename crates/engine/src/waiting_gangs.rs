//! Counts the gangs that cannot start, for the metrics.

use stowage_framework::MemberState;

use crate::cache::SchedulerCache;
use crate::gang;
use crate::pending::PendingPods;
use crate::stats::Stats;

/// It goes by the members and not by the queue's units, since a gang has no unit while its members back off or ask an
/// extender.
pub(crate) fn add_stats(pods: &PendingPods, cache: &SchedulerCache, stats: &mut Stats) {
    for gang in cache.store().objects().gangs().filter(|gang| gang.count(MemberState::Pending) > 0) {
        let pending = gang.members().iter().filter(|member| member.state == MemberState::Pending);
        let refused = pending.filter_map(|member| Some((pods.refused_since(pods.id(&member.pod.uid)?)?, &member.pod)));
        if let Some((since, pod)) = refused.min_by_key(|(since, _)| *since)
            && !gang::is_placed_singly(pod, cache)
        {
            stats.waiting_gangs += 1;
            stats.oldest_gang_since = Some(stats.oldest_gang_since.map_or(since, |oldest| oldest.min(since)));
        }
    }
}
