//! Plugins as bundles of stages.

use std::sync::Arc;

use stowage_model::{Kind, Object};

use crate::host::Stage;
use crate::{
    Admit, Bind, CountFilter, CountScore, EvictionRule, Filter, GangPlacement, GangPostFilter, Grouping, Holding,
    PostFilter, Release, RequestSums, Reserve, Score, Sharing, Sort,
};
use crate::{DevicePreference, Survey};

/// The extension points of a configuration at which stages run, in the order in which they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Point {
    /// [`Sort`].
    QueueSort,
    /// [`Admit`], the [`RequestSums`] that it may read, and [`Sharing`].
    PreEnqueue,
    /// A [`Filter`] that runs before all others.
    PreFilter,
    /// [`Filter`], [`CountFilter`] and [`Holding`].
    Filter,
    /// [`Release`], [`EvictionRule`], [`PostFilter`] and [`GangPostFilter`].
    PostFilter,
    /// [`Score`], [`CountScore`] and [`DevicePreference`], and each [`Survey`] that they may read.
    Score,
    /// [`Reserve`].
    Reserve,
    /// [`Grouping`] and [`GangPlacement`].
    Permit,
    /// [`Bind`].
    Bind,
}

impl Point {
    /// Every point, in order.
    pub const ALL: [Self; 9] = {
        use Point::*;
        [QueueSort, PreEnqueue, PreFilter, Filter, PostFilter, Score, Reserve, Permit, Bind]
    };
}

/// Any number of stages that go by one name, and the kinds that they read.
#[derive(Clone, Default)]
pub struct Plugin {
    pub(crate) stages: Vec<(Point, Stage)>,
    pub(crate) kinds: Vec<Kind>,
    /// The pod annotations that it reads; or `None` if it may read any annotation of a pod or a node.
    pub(crate) annotations: Option<&'static [&'static str]>,
    /// The one point that switches all its stages on or off, if they are of no use apart.
    enabled_at: Option<Point>,
}

impl Plugin {
    /// One with no stage yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has objects of kind `T` watched, or [polled](Object::POLLING), so that the plugin can read them.
    pub fn watches<T: Object>(mut self) -> Self {
        self.kinds.push(Kind::of::<T>());
        self
    }

    /// Promises that it reads no annotation of a pod or node. If all plugins do, those are not kept in memory.
    pub fn ignores_annotations(self) -> Self {
        self.reads_only_pod_annotations(&[])
    }

    /// Promises that it reads no annotation but these, of pods. Unless another plugin needs them, the rest are not kept.
    pub fn reads_only_pod_annotations(self, keys: &'static [&'static str]) -> Self {
        Self { annotations: Some(keys), ..self }
    }

    /// Has all its stages run, each in its usual turn, if a configuration enables the plugin at `point`, and none
    /// otherwise. This is for stages that would give wrong answers without each other.
    pub fn enabled_whole_at(self, point: Point) -> Self {
        Self { enabled_at: Some(point), ..self }
    }

    /// Has the engine keep these sums, so that the plugin can read them.
    pub fn keeps(self, sums: &RequestSums) -> Self {
        self.with(Point::PreEnqueue, Stage::Sums(sums.clone()))
    }

    /// Adds a queue order.
    pub fn sort(self, stage: impl Sort) -> Self {
        self.with(Point::QueueSort, Stage::Sort(Arc::new(stage)))
    }

    /// Adds an admission check.
    pub fn admit(self, stage: impl Admit) -> Self {
        self.with(Point::PreEnqueue, Stage::Admit(Arc::new(stage)))
    }

    /// Adds a way to share the cluster between queues.
    pub fn sharing(self, stage: impl Sharing) -> Self {
        self.with(Point::PreEnqueue, Stage::Sharing(Arc::new(stage)))
    }

    /// Adds a way to hold room for units that wait.
    pub fn holding(self, stage: impl Holding) -> Self {
        self.with(Point::Filter, Stage::Holding(Arc::new(stage)))
    }

    /// Adds a source of gangs.
    pub fn grouping(self, stage: impl Grouping) -> Self {
        self.with(Point::Permit, Stage::Grouping(Arc::new(stage)))
    }

    /// Adds a guide to where gangs go.
    pub fn gang_placement(self, stage: impl GangPlacement) -> Self {
        self.with(Point::Permit, Stage::GangPlacement(Arc::new(stage)))
    }

    /// Adds a filter that runs before every plugin's ordinary ones.
    pub fn pre_filter(self, stage: impl Filter) -> Self {
        self.with(Point::PreFilter, Stage::Filter(Arc::new(Arc::new(stage))))
    }

    /// Adds a filter.
    pub fn filter(self, stage: impl Filter) -> Self {
        self.with(Point::Filter, Stage::Filter(Arc::new(Arc::new(stage))))
    }

    /// Adds a filter on counts.
    pub fn count_filter(self, stage: impl CountFilter) -> Self {
        self.with(Point::Filter, Stage::CountFilter(Arc::new(Arc::new(stage))))
    }

    /// Adds a release of reservations.
    pub fn release(self, stage: impl Release) -> Self {
        self.with(Point::PostFilter, Stage::Release(Arc::new(stage)))
    }

    /// Adds a way to make room.
    pub fn post_filter(self, stage: impl PostFilter) -> Self {
        self.with(Point::PostFilter, Stage::PostFilter(Arc::new(stage)))
    }

    /// Adds a way to make room for a gang.
    pub fn gang_post_filter(self, stage: impl GangPostFilter) -> Self {
        self.with(Point::PostFilter, Stage::GangPostFilter(Arc::new(stage)))
    }

    /// Adds a rule about who may evict whom.
    pub fn eviction_rule(self, stage: impl EvictionRule) -> Self {
        self.with(Point::PostFilter, Stage::EvictionRule(Arc::new(Arc::new(stage))))
    }

    /// Adds a score.
    pub fn score(self, stage: impl Score) -> Self {
        self.with(Point::Score, Stage::Score(Arc::new(Arc::new(stage))))
    }

    /// Adds a score on counts.
    pub fn count_score(self, stage: impl CountScore) -> Self {
        self.with(Point::Score, Stage::CountScore(Arc::new(Arc::new(stage))))
    }

    /// Has the engine take this survey, so that the plugin's scores can read it.
    pub fn surveys<T: Send + Sync + 'static>(self, survey: &Survey<T>) -> Self {
        self.with(Point::Score, Stage::Survey(survey.erased().clone()))
    }

    /// Adds a preference among the devices of the chosen node.
    pub fn device_preference(self, stage: impl DevicePreference) -> Self {
        self.with(Point::Score, Stage::DevicePreference(Arc::new(stage)))
    }

    /// Adds a reservation.
    pub fn reserve(self, stage: impl Reserve) -> Self {
        self.with(Point::Reserve, Stage::Reserve(Arc::new(stage)))
    }

    /// Adds a binder.
    pub fn bind(self, stage: impl Bind) -> Self {
        self.with(Point::Bind, Stage::Bind(Arc::new(stage)))
    }

    /// Whether enabling it at `point` has any effect.
    pub fn serves(&self, point: Point) -> bool {
        self.stages_enabled_at(point).next().is_some()
    }

    /// The stages that enabling it at `point` switches on, each with the point at which it runs.
    pub(crate) fn stages_enabled_at(&self, point: Point) -> impl Iterator<Item = &(Point, Stage)> {
        self.stages.iter().filter(move |(own, _)| self.enabled_at.unwrap_or(*own) == point)
    }

    fn with(mut self, point: Point, stage: Stage) -> Self {
        self.stages.push((point, stage));
        self
    }
}
