//! Finds the gang of a pod, whoever schedules it.

use std::sync::Arc;

use stowage_framework::host::Stage;
use stowage_framework::{GangKey, Grouping, Membership, Profile};
use stowage_model::{Name, Template};

use crate::guard::guard;

/// The [`Grouping`] stages of each profile.
#[derive(Clone, Default)]
pub struct Groupings {
    by_profile: Vec<(Name, Vec<Arc<dyn Grouping>>)>,
}

impl Groupings {
    /// Those of `profiles`.
    pub fn new(profiles: &[Profile]) -> Self {
        let groupings = |profile: &Profile| {
            let stages = profile.stages().iter().filter_map(|enabled| match &enabled.stage {
                Stage::Grouping(grouping) => Some(Arc::clone(grouping)),
                _ => None,
            });
            (profile.name().clone(), stages.collect())
        };
        Self { by_profile: profiles.iter().map(groupings).collect() }
    }

    /// The gang that `pod` belongs to.
    pub fn gang_of(&self, pod: &Template) -> Option<GangKey> {
        self.membership(pod).map(|(_, membership)| membership.gang)
    }

    /// Asks the pod's own profile. For another scheduler's pod it asks the first that knows of gangs at all, since
    /// preemption must not break that scheduler's gangs either.
    pub(crate) fn membership(&self, pod: &Template) -> Option<(&Arc<dyn Grouping>, Membership)> {
        let own = self.by_profile.iter().find(|(name, _)| *name == pod.spec.scheduler_name);
        let (_, groupings) = own.or_else(|| self.by_profile.iter().find(|(_, groupings)| !groupings.is_empty()))?;
        groupings.iter().find_map(|grouping| {
            let membership = guard(|| grouping.membership(pod)).unwrap_or_else(|panic| {
                tracing::error!(?panic, "a plugin panicked while it looked for a pod's gang");
                None
            });
            Some((grouping, membership?))
        })
    }

    /// Each stage, with the name of its profile.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Name, &Arc<dyn Grouping>)> {
        self.by_profile.iter().flat_map(|(name, groupings)| groupings.iter().map(move |grouping| (name, grouping)))
    }
}
