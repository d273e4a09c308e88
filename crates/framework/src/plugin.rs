//! Plugins as bundles of stages, the registry that makes them, and the profiles that use them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use stowage_model::{Kind, Name, Object};

use crate::host::{Enabled, Stage};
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
    stages: Vec<(Point, Stage)>,
    kinds: Vec<Kind>,
    ignores_annotations: bool,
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

type Factory = Box<dyn Fn(&Value) -> Result<Plugin, String> + Send + Sync>;

/// The plugins that a configuration can name.
#[derive(Default)]
pub struct Registry {
    factories: BTreeMap<Name, Factory>,
}

impl Registry {
    /// Adds a plugin, or replaces the one of that name. `make` gets its `args` from `pluginConfig`, read from `{}` if
    /// there are none, and runs once for each profile that enables it.
    pub fn register<A: DeserializeOwned>(
        &mut self,
        name: &str,
        make: impl Fn(A) -> Result<Plugin, String> + Send + Sync + 'static,
    ) -> &mut Self {
        let factory =
            move |args: &Value| make(serde_path_to_error::deserialize(args).map_err(|error| error.to_string())?);
        self.factories.insert(name.into(), Box::new(factory));
        self
    }

    /// Makes the plugin called `name`, if there is one.
    pub fn make(&self, name: &str, args: &Value) -> Option<Result<Plugin, String>> {
        self.factories.get(name).map(|factory| factory(args))
    }

    /// The names, sorted.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.factories.keys()
    }
}

/// The stages that serve one `schedulerName`.
#[derive(Clone)]
pub struct Profile {
    name: Name,
    stages: Vec<Enabled>,
    kinds: Vec<Kind>,
    reads_annotations: bool,
}

impl Profile {
    /// The most that the weights of a profile may add up to.
    pub const MAX_TOTAL_WEIGHT: i32 = i32::MAX / crate::MAX_SCORE;

    /// One with no stage yet.
    pub fn new(name: impl Into<Name>) -> Self {
        Self { name: name.into(), stages: Vec::new(), kinds: Vec::new(), reads_annotations: false }
    }

    /// Runs the stages that `plugin` has at `point`, after those enabled there before. `weight` is for scores.
    pub fn enable(&mut self, point: Point, name: &str, plugin: &Plugin, weight: i32) -> Result<(), String> {
        for (_, stage) in plugin.stages.iter().filter(|(own, _)| *own == point) {
            let weight = if point == Point::Score { weight } else { 0 };
            let room = Self::MAX_TOTAL_WEIGHT - self.stages.iter().map(|enabled| enabled.weight).sum::<i32>();
            if !(0..=room).contains(&weight) {
                return Err(format!("the weight of {name} is {weight}, but must be between 0 and {room}"));
            }
            let at = self.stages.partition_point(|enabled| enabled.point <= point);
            self.stages.insert(at, Enabled { plugin: name.into(), point, weight, stage: stage.clone() });
            self.reads_annotations |= !plugin.ignores_annotations;
            for kind in &plugin.kinds {
                if !self.kinds.contains(kind) {
                    self.kinds.push(*kind);
                }
            }
        }
        Ok(())
    }

    /// The `schedulerName`.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Its stages, in the order in which they run.
    pub fn stages(&self) -> &[Enabled] {
        &self.stages
    }

    /// The stages at `point` and after, each with its place among all.
    pub fn stages_from(&self, point: Point) -> impl Iterator<Item = (usize, &Enabled)> {
        self.stages.iter().enumerate().skip(self.stages.partition_point(|enabled| enabled.point < point))
    }

    /// The kinds that its plugins read.
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// Whether the annotations of pods and nodes must be kept for it.
    pub fn reads_annotations(&self) -> bool {
        self.reads_annotations
    }
}
