//! How an engine is set up.

use std::time::Duration;

use stowage_framework::Profile;
use stowage_model::{Decoder, Kind, Name, Pod};

/// All that is fixed for an engine's life.
#[derive(Clone)]
pub struct Settings {
    /// At least one. The first gives the queue its order.
    pub profiles: Vec<Profile>,
    /// The profile of pods that name none of them. Without one, such pods are left to other schedulers.
    pub fallback_profile: Option<usize>,
    /// The extenders, which all profiles share.
    pub extenders: Vec<Extender>,
    /// How many bindings and reservations are written at once, to a server that answers quickly. No decision is made while
    /// all are in use.
    pub binding_slots: usize,
    /// How long a pod waits after its first error. The wait doubles with each further one.
    pub initial_backoff: Duration,
    /// The longest such wait.
    pub max_backoff: Duration,
    /// Whether to use the equivalence cache. The decisions are the same without it.
    pub cached: bool,
    /// The most bytes in columns. By default 2 KiB a node, and at least 4 MiB.
    pub cache_bytes: Option<usize>,
    /// With no more fitting nodes than this, each is scored afresh, which is cheaper than asking columns.
    pub few_nodes: usize,
    /// Picks among nodes of equal score.
    pub seed: u64,
}

impl Settings {
    /// The most binding slots, to which they grow for a server that answers slowly.
    pub fn most_binding_slots(&self) -> usize {
        self.binding_slots.saturating_mul(16)
    }

    /// The defaults, for a cluster.
    pub fn new(profiles: Vec<Profile>) -> Self {
        Self {
            profiles,
            fallback_profile: None,
            extenders: Vec::new(),
            binding_slots: 16,
            initial_backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(10),
            cached: true,
            cache_bytes: None,
            few_nodes: 8,
            seed: 0,
        }
    }

    /// The place of the profile that schedules `pod`, if any does.
    pub fn profile_of(&self, pod: &Pod) -> Option<usize> {
        let named = self.profiles.iter().position(|profile| *profile.name() == pod.spec().scheduler_name);
        named.or(self.fallback_profile)
    }

    /// A decoder that keeps the annotations that some profile reads.
    pub fn decoder(&self) -> Decoder {
        Profile::decoder_for(&self.profiles)
    }

    /// The kinds that some profile reads, each once.
    pub fn kinds(&self) -> Vec<Kind> {
        let mut kinds = Vec::new();
        for kind in self.profiles.iter().flat_map(Profile::kinds) {
            if !kinds.contains(kind) {
                kinds.push(*kind);
            }
        }
        kinds
    }
}

/// What the engine needs to know of an extender.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extender {
    /// It hears only of pods that ask for one of these; if there are none, of all pods.
    pub managed_resources: Vec<Name>,
    /// It has a filter or a prioritize verb.
    pub filters: bool,
    /// It has a preempt verb.
    pub reviews_victims: bool,
    /// It has a bind verb.
    pub binds: bool,
}

impl Extender {
    /// Whether it hears of `pod`.
    pub fn is_interested(&self, pod: &Pod) -> bool {
        self.managed_resources.is_empty()
            || self.managed_resources.iter().any(|name| pod.spec().requests.scalar(name) > 0)
    }
}
