//! Plugins' stages, in the order in which they run for one scheduler name.

use std::collections::BTreeSet;

use stowage_model::{Decoder, Kind, Name};

use crate::host::Enabled;
use crate::{Plugin, PluginError, Point};

/// The stages that serve one `schedulerName`.
#[derive(Clone)]
pub struct Profile {
    name: Name,
    stages: Vec<Enabled>,
    /// For each point, how many stages come before it.
    starts: [usize; Point::ALL.len()],
    kinds: Vec<Kind>,
    reads_annotations: bool,
    pod_annotations: BTreeSet<&'static str>,
}

impl Profile {
    /// The most that the weights of a profile may add up to.
    const MAX_TOTAL_WEIGHT: i32 = i32::MAX / crate::MAX_SCORE;

    /// One with no stage yet.
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            stages: Vec::new(),
            starts: [0; _],
            kinds: Vec::new(),
            reads_annotations: false,
            pod_annotations: BTreeSet::new(),
        }
    }

    /// Runs the stages that `plugin` has at `point`, after those enabled there before. `weight` is for scores.
    pub fn enable(&mut self, point: Point, name: &str, plugin: &Plugin, weight: i32) -> Result<(), PluginError> {
        for &(point, ref stage) in plugin.stages_enabled_at(point) {
            let weight = if point == Point::Score { weight } else { 0 };
            let room = Self::MAX_TOTAL_WEIGHT - self.stages.iter().map(|enabled| enabled.weight).sum::<i32>();
            if !(0..=room).contains(&weight) {
                return Err(PluginError::Weight { plugin: name.into(), weight, most: room });
            }
            let at = self.stages.partition_point(|enabled| enabled.point <= point);
            self.stages.insert(at, Enabled { plugin: name.into(), point, weight, stage: stage.clone() });
            self.starts[point as usize + 1..].iter_mut().for_each(|start| *start += 1);
            self.reads_annotations |= plugin.annotations.is_none();
            self.pod_annotations.extend(plugin.annotations.unwrap_or_default());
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
    #[doc(hidden)]
    pub fn stages(&self) -> &[Enabled] {
        &self.stages
    }

    /// The stages at `point` and after, each with its place among all.
    #[doc(hidden)]
    #[inline]
    pub fn stages_from(&self, point: Point) -> impl Iterator<Item = (usize, &Enabled)> {
        let start = self.starts[point as usize];
        (start..).zip(&self.stages[start..])
    }

    /// The kinds that its plugins read.
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// A decoder that keeps the annotations that any of `profiles` reads.
    pub fn decoder_for(profiles: &[Self]) -> Decoder {
        let keys: BTreeSet<_> = profiles.iter().flat_map(|profile| &profile.pod_annotations).copied().collect();
        Decoder {
            annotations: profiles.iter().any(|profile| profile.reads_annotations),
            pod_annotations: keys.into_iter().collect(),
            ..Decoder::default()
        }
    }

    /// Whether all the annotations of pods and nodes must be kept for it.
    pub fn reads_annotations(&self) -> bool {
        self.reads_annotations
    }
}
