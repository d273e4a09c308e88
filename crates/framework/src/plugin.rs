//! Plugins as bundles of stages.

use std::sync::Arc;

use stowage_model::{Kind, Object};

use crate::host::Stage;
use crate::{Admit, Bind, CountFilter, CountScore, Filter, Grouping, PostFilter, Release, Reserve, Score, Sort};

/// The extension points of a configuration at which stages run, in the order in which they do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Point {
    /// [`Sort`].
    QueueSort,
    /// [`Admit`].
    PreEnqueue,
    /// A [`Filter`] that runs before all others.
    PreFilter,
    /// [`Filter`] and [`CountFilter`].
    Filter,
    /// [`Release`] and [`PostFilter`].
    PostFilter,
    /// [`Score`] and [`CountScore`].
    Score,
    /// [`Reserve`].
    Reserve,
    /// [`Grouping`].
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
    pub(crate) ignores_annotations: bool,
}

impl Plugin {
    /// One with no stage yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has objects of kind `T` watched, so that the plugin can read them.
    pub fn watches<T: Object>(mut self) -> Self {
        self.kinds.push(Kind::of::<T>());
        self
    }

    /// Promises that it reads no annotation of a pod or node. If all plugins do, those are not kept in memory.
    pub fn ignores_annotations(self) -> Self {
        Self { ignores_annotations: true, ..self }
    }

    /// Adds a queue order.
    pub fn sort(self, stage: impl Sort) -> Self {
        self.with(Point::QueueSort, Stage::Sort(Arc::new(stage)))
    }

    /// Adds an admission check.
    pub fn admit(self, stage: impl Admit) -> Self {
        self.with(Point::PreEnqueue, Stage::Admit(Arc::new(stage)))
    }

    /// Adds a source of gangs.
    pub fn grouping(self, stage: impl Grouping) -> Self {
        self.with(Point::Permit, Stage::Grouping(Arc::new(stage)))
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

    /// Adds a score.
    pub fn score(self, stage: impl Score) -> Self {
        self.with(Point::Score, Stage::Score(Arc::new(Arc::new(stage))))
    }

    /// Adds a score on counts.
    pub fn count_score(self, stage: impl CountScore) -> Self {
        self.with(Point::Score, Stage::CountScore(Arc::new(Arc::new(stage))))
    }

    /// Adds a reservation.
    pub fn reserve(self, stage: impl Reserve) -> Self {
        self.with(Point::Reserve, Stage::Reserve(Arc::new(stage)))
    }

    /// Adds a binder.
    pub fn bind(self, stage: impl Bind) -> Self {
        self.with(Point::Bind, Stage::Bind(Arc::new(stage)))
    }

    /// Whether it has a stage at `point`.
    pub fn serves(&self, point: Point) -> bool {
        self.stages.iter().any(|(own, _)| *own == point)
    }

    fn with(mut self, point: Point, stage: Stage) -> Self {
        self.stages.push((point, stage));
        self
    }
}
